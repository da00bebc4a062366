"""A live source: always the newest frame, with time-outs, reconnecting until it is closed."""

import logging
import os
import re
import sys
import time
import weakref
from collections.abc import Iterator
from pathlib import Path
from threading import Condition, Event, Thread

import cv2

from damenet.core.frames import Frame
from damenet.errors import DamenetError
from damenet.runtime.capture import Capture
from damenet.runtime.sources.address import LiveAddress
from damenet.runtime.sources.base import Source, Tap, believable_fps
from damenet.runtime.sources.bitstream import Picture
from damenet.runtime.sources.process import CaptureProcess
from damenet.runtime.sources.srt import load_libsrt

logger = logging.getLogger(__name__)

LOSS_S = 2.0
"""A source that is silent for this long is reported as lost."""
_STALL_S = 4.0
_CONNECT_S = 20.0
_BACKOFF_S = (0.25, 0.5, 1.0, 2.0)
_ARGUS_REST_S = 3.0
_WATCH_S = 0.2
_MOST_HELD_PICTURES = 300
_MOST_SDP_BYTES = 16384  # what FFmpeg reads
# Bare RTP says nothing of itself, so a file that describes it wrongly looks just like silence.
_NO_FRAMES = {"sdp": "no frames: check its port, its codec and any sprop-parameter-sets"}


class LiveSource(Source):
    live = True

    def __init__(self, address: LiveAddress) -> None:
        _check_reachable(address)
        self.name = address.name
        self.fps = believable_fps(address.fps)
        self.takes_size = address.size_wh is not None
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
        self._changed = Condition()
        self._closed = Event()
        self._newest: Capture | None = None
        self._refusal: str | None = None
        self._captured = self._taken = self._dropped = 0
        self._flowing = False
        self._heard_s = time.monotonic()
        self._patience_s = _CONNECT_S
        self.last_report = ""
        self._tap: Tap | None = None
        self._since_key: list[Picture] = []
        self._process = CaptureProcess()
        self._receiver = Thread(target=self._keep_connected, name="capture", daemon=True)
        self._receiver.start()
        Thread(target=self._watch, name="capture-watchdog", daemon=True).start()

    def tap(self, tap: Tap) -> None:
        """It starts at the last key picture, as it could use nothing more until the next."""
        with self._changed:
            for picture in self._since_key:
                tap.on_picture(picture)
            self._tap, self._since_key = tap, []

    def take(self) -> Capture | None:
        """Wait for a frame that has not been taken yet. None once closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._newest or self._refusal or self._closed.is_set())
            if self._refusal:
                raise DamenetError(self._refusal)
            capture, self._newest = self._newest, None
            self._taken += 1
            return None if self._closed.is_set() else capture

    def close(self) -> None:
        with self._changed:
            self._closed.set()
            self._changed.notify_all()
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
        return max(_BACKOFF_S[0], _BACKOFF_S[min(failures, len(_BACKOFF_S) - 1)] - tried_s)

    def _receive(self) -> bool:
        """Take in one connection's frames. False if the process has gone."""
        mode, copied = "", False
        while (message := self._process.receive()) is not None:
            event = message.pop("event")
            if event == "opened":
                mode, copied = message["mode"], message["copied"]
            elif event == "picture":
                message["size_wh"] = tuple(message["size_wh"])
                self._pass_on(Picture(**message))
            elif event == "frame":
                self._expect(_STALL_S)
                if not self._flowing:
                    self._flowing, self.last_report = True, ""
                    logger.info("receiving %s: %s", self._address.name, mode)
                if self._tap:
                    self._tap.on_frame(message["frame"], message["time"], message["ticks"], copied)
                self._offer(message["frame"], message["time"], message["skipped"])
            else:
                if event == "refused":
                    self._refuse(message["reason"])
                else:
                    self._process.cause = message["cause"] or self._process.cause
                return True
        return False

    def _pass_on(self, picture: Picture) -> None:
        with self._changed:
            if self._tap:
                self._tap.on_picture(picture)
            elif picture.key or len(self._since_key) >= _MOST_HELD_PICTURES:
                self._since_key = [picture]
            else:
                self._since_key.append(picture)

    def _offer(self, frame_bgr: Frame, time_s: float, skipped: int = 0) -> None:
        with self._changed:
            # Counting starts with the first frame taken, not while a model is still loading.
            if self._taken:
                self._dropped += skipped + (self._newest is not None)
            self._newest = Capture(frame_bgr, self._taken + self._dropped, time_s, self._dropped)
            self._captured += 1
            self._changed.notify_all()

    def _refuse(self, reason: str) -> None:
        if self._captured:  # a source that has worked may work again
            self._report(f"{reason}; still trying")
            return
        with self._changed:
            self._refusal = reason
            self._closed.set()
            self._changed.notify_all()

    def _expect(self, within_s: float) -> None:
        self._heard_s, self._patience_s = time.monotonic(), within_s

    def _watch(self) -> None:
        slack_s = 1 / believable_fps(self._address.fps)
        while not self._closed.wait(_WATCH_S):
            silent_s = time.monotonic() - self._heard_s - slack_s
            if silent_s > LOSS_S:
                self._report_loss(f"no frame for {LOSS_S:g} s")
            if silent_s > self._patience_s:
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
        _check_sdp(address)
    if address.kind == "usb" and sys.platform == "linux":
        target = address.target
        device = Path(f"/dev/video{int(target)}" if target.isdecimal() else target)
        if not device.exists():
            raise DamenetError(
                f"there is no camera at {device}: plug it in, or pick another from `ls /dev/video*`"
            )
        if not os.access(device, os.R_OK | os.W_OK):
            raise DamenetError(f"no permission to open {device}: add this user to the video group")


def _check_sdp(address: LiveAddress) -> None:
    if not os.path.isfile(address.target):  # noqa: PTH113 (Path.is_file raises on a long name)
        raise DamenetError(f"{address.name} does not exist")
    try:
        with Path(address.target).open("rb") as file:
            text = file.read(_MOST_SDP_BYTES)
    except OSError as error:
        raise DamenetError(f"cannot read {address.name}: {error.strerror}") from error
    if not re.search(rb"^m=video [1-9]", text, re.M) or not re.search(rb"^c=IN IP", text, re.M):
        raise DamenetError(
            f"{address.name} describes no RTP video: it needs lines such as "
            "`c=IN IP4 0.0.0.0` and `m=video 5600 RTP/AVP 96`"
        )
