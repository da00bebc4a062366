"""A live source: always the newest frame, with time-outs, reconnecting until it is closed."""

import logging
import os
import sys
import time
import weakref
from collections.abc import Iterator
from pathlib import Path
from threading import Event, Lock, Thread

import cv2

from damenet.core.queues import BoundedQueue
from damenet.core.video import believable_fps
from damenet.errors import DamenetError
from damenet.runtime.capture import Capture
from damenet.runtime.live.inputs.address import LiveAddress
from damenet.runtime.live.inputs.base import LiveFrame, Received, Source, Tap
from damenet.runtime.live.inputs.process import CaptureProcess, Ended
from damenet.runtime.live.transport.bitstream import NO_TRACKS, Packet, TrackPacket, Tracks
from damenet.runtime.live.transport.rtp import read_sdp
from damenet.runtime.live.transport.srt import load_libsrt
from damenet.runtime.live.transport.udp import buffer_problem

logger = logging.getLogger(__name__)

LOSS_S = 2.0
"""A source that is silent for this long is reported as lost."""
_STALL_S = 4.0
_CONNECT_S = 20.0
_BACKOFF_S = (0.25, 0.5, 1.0, 2.0)
_ARGUS_REST_S = 3.0
_WATCH_S = 0.2
_MOST_HELD_PACKETS = 1000
# Bare RTP says nothing of itself, so a file that describes it wrongly looks just like silence.
_NO_FRAMES = {"sdp": "no frames: check its port, its codec and any sprop-parameter-sets"}


class LiveSource(Source):
    live = True

    def __init__(self, address: LiveAddress) -> None:
        _check_reachable(address)
        self.name = address.name
        self.fps = believable_fps(address.fps)
        self._feed = _Feed(address)
        # The feed's threads do not refer to this object, so dropping it frees the camera too.
        self._close = weakref.finalize(self, self._feed.close)

    @property
    def problem(self) -> str | None:
        return self._feed.last_report or None

    def tap(self, tap: Tap) -> bool:
        self._feed.tap(tap)
        return True

    def __iter__(self) -> Iterator[Capture]:
        while (capture := self._feed.take()) is not None:
            yield capture

    def close(self) -> None:
        self._close()


class _Feed:
    def __init__(self, address: LiveAddress) -> None:
        self._address = address
        self._lock = Lock()
        self._closed = Event()
        self._newest = BoundedQueue[tuple[int, float, LiveFrame]](1, live=True)
        self._refusal: str | None = None
        self._captured = self._taken = self._first = 0
        self._flowing = False
        self._heard_s = time.monotonic()
        self._allowed_s = _CONNECT_S
        self.last_report = ""
        self._tap: Tap | None = None
        self._tracks = NO_TRACKS
        self._since_key: list[Packet | TrackPacket] = []
        self._process = CaptureProcess()
        self._receiver = Thread(target=self._keep_connected, name="capture", daemon=True)
        self._receiver.start()
        Thread(target=self._watch, name="capture-watchdog", daemon=True).start()

    def tap(self, tap: Tap) -> None:
        """It starts at the last key picture, as it could use nothing more until the next."""
        with self._lock:
            for message in (self._tracks, *self._since_key):
                tap(message)
            self._tap, self._since_key = tap, []

    def take(self) -> Capture | None:
        """Wait for a frame that has not been taken yet. None once closed."""
        # One that has lain here since before a loss of signal must not pass for live.
        fresh = (each for each in self._newest if self._silent_s(each[1]) < LOSS_S)
        newest = next(fresh, None)
        if self._refusal:
            raise DamenetError(self._refusal)
        if newest is None or self._closed.is_set():
            return None
        number, _, frame = newest
        if not self._taken:  # counting starts here, and not while a model is still loading
            self._first = number
        index, taken, self._taken = number - self._first, self._taken, self._taken + 1
        return Capture(frame.picture, index, frame.time_s, index - taken)

    def close(self) -> None:
        self._closed.set()
        self._newest.close()
        self._process.stop()

    def _keep_connected(self) -> None:
        failures = 0
        while not self._closed.is_set():
            captured = self._captured
            self._expect(_CONNECT_S)
            started_s = time.monotonic()
            self._process.connect(self._address)
            alive = self._receive()
            failures = 0 if self._captured > captured else failures + 1
            self._report_loss("the stream ended")
            self._expect(_CONNECT_S)
            # The wait also lets the last of the process's stderr arrive.
            if self._closed.wait(self._rest_s(failures, time.monotonic() - started_s)):
                break
            if mistake := self._process.pipeline_mistake:
                self._refuse(
                    f"GStreamer cannot build {self._address.name}: {mistake}; "
                    "check the pipeline and its plugins with gst-launch-1.0"
                )
            elif failures:
                cause = self._process.cause or _NO_FRAMES.get(self._address.kind, "no frames")
                self._report(f"cannot open {self._address.name} ({cause}); still trying")
            if not alive:
                self._process.close()
                self._process = CaptureProcess()
        self._process.close()

    def _rest_s(self, failures: int, tried_s: float) -> float:
        if self._address.uses_argus:
            return _ARGUS_REST_S
        # An attempt that waited out a time-out has backed off already, and a listener is deaf now.
        least_s = 0.0 if self._address.kind in ("udp", "sdp") else _BACKOFF_S[0]
        return max(least_s, _BACKOFF_S[min(failures, len(_BACKOFF_S) - 1)] - tried_s)

    def _receive(self) -> bool:
        """Take in one connection's frames. False if the process has gone."""
        while (message := self._process.receive()) is not None:
            if isinstance(message, Ended):
                if message.refused:
                    self._refuse(message.cause)
                else:
                    self._process.cause = message.cause or self._process.cause
                return True
            self._pass_on(message)
            if isinstance(message, LiveFrame):
                self._expect(_STALL_S)
                if not self._flowing:
                    self._flowing, self.last_report = True, ""
                    logger.info("receiving %s: %s", self._address.name, message.mode)
                self._captured += 1 + message.skipped
                self._newest.put((self._captured, self._heard_s, message))
        return False

    def _pass_on(self, message: Received) -> None:
        with self._lock:
            if self._tap:
                self._tap(message)
            elif isinstance(message, Tracks):
                self._tracks, self._since_key = message, []
            elif not isinstance(message, LiveFrame):
                if len(self._since_key) >= _MOST_HELD_PACKETS:
                    self._since_key = []
                if isinstance(message, Packet) and message.key:  # other tracks may run ahead of it
                    self._since_key = [each for each in self._since_key if each.pts >= message.pts]
                self._since_key.append(message)

    def _refuse(self, reason: str) -> None:
        if self._captured:  # a source that has worked may work again
            self._report(f"{reason}; still trying")
            return
        self._refusal = reason
        self._closed.set()
        self._newest.close()

    def _expect(self, within_s: float) -> None:
        self._heard_s, self._allowed_s = time.monotonic(), within_s

    def _silent_s(self, heard_s: float) -> float:
        return time.monotonic() - heard_s - 1 / believable_fps(self._address.fps)

    def _watch(self) -> None:
        while not self._closed.wait(_WATCH_S):
            silent_s = self._silent_s(self._heard_s)
            if silent_s > LOSS_S:
                self._report_loss(f"no frame for {LOSS_S:g} s")
            if silent_s > self._allowed_s:
                self._process.stop()

    def _report_loss(self, reason: str) -> None:
        if self._flowing:
            self._flowing = False
            self._report(f"lost {self._address.name}: {reason}; reconnecting")

    def _report(self, text: str) -> None:
        if text != self.last_report and not self._closed.is_set():
            self.last_report = text
            logger.warning("%s", text)


def _check_reachable(address: LiveAddress) -> None:
    """Refuse what no amount of waiting would mend, or what is far more likely a slip."""
    if address.kind == "gstreamer" and not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
        raise DamenetError(
            f"{address.name} needs GStreamer, and this OpenCV ({cv2.__version__}) was built "
            "without it: run `pip uninstall opencv-python opencv-python-headless`, and use "
            "JetPack's or the system's OpenCV from a venv made with --system-site-packages"
        )
    if address.kind == "srt":
        load_libsrt()
    if address.kind == "sdp":
        read_sdp(address.target)
    if address.kind in ("udp", "sdp", "srt") and (problem := buffer_problem()):
        logger.warning("%s", problem)
    if address.kind == "usb" and sys.platform == "linux":
        target = address.target
        device = Path(f"/dev/video{int(target)}" if target.isdecimal() else target)
        if not device.exists():
            raise DamenetError(
                f"there is no camera at {device}: plug it in, or pick another from `ls /dev/video*`"
            )
        if not os.access(device, os.R_OK | os.W_OK):
            raise DamenetError(f"no permission to open {device}: add this user to the video group")
