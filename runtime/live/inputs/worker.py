"""The capture process. It reads each address that comes on stdin, until that fails."""

import os
import pickle
import sys
import threading
import time
from contextlib import ExitStack, suppress
from typing import IO

import av
import cv2
import numpy as np

from damenet.core.memory import keep_frame_buffers
from damenet.core.picture import Picture
from damenet.core.queues import BoundedQueue
from damenet.core.sizes import size_within
from damenet.core.video import believable_fps
from damenet.errors import DamenetError
from damenet.runtime.live.inputs.address import LiveAddress
from damenet.runtime.live.inputs.base import LiveFrame, Received
from damenet.runtime.live.inputs.camera import describe_mode, open_camera, read_frames
from damenet.runtime.live.inputs.decoding import Decoder
from damenet.runtime.live.inputs.demuxing import open_network
from damenet.runtime.live.inputs.network import Arrival, read_packets
from damenet.runtime.live.inputs.process import Ended
from damenet.runtime.live.transport.bitstream import COPIED_CODECS, TICKS_PER_S

_SILENCE_S = 3.0


def main() -> None:
    keep_frame_buffers()
    cv2.setNumThreads(1)  # scaling is quick, and a pool of threads would spin on the model's cores
    pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # camera drivers print to stdout
    _Worker(pipe).run()
    os._exit(0)  # without waiting on the libraries' own threads


class _Worker:
    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe = pipe
        self._sending = threading.Lock()
        self._requests = BoundedQueue[LiveAddress](1, live=True)
        self._closed = threading.Event()

    def run(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        for address in self._requests:
            try:
                if address.kind in ("usb", "gstreamer"):
                    self._relay_camera(address)
                else:
                    self._relay_network(address)
                self._send(Ended())
            except DamenetError as error:
                self._send(Ended(str(error), refused=True))
            except (av.ExitError, av.EOFError):  # how PyAV's and SRT's time-outs come
                self._send(Ended("timed out"))
            except (OSError, av.FFmpegError) as error:
                self._send(Ended(error.strerror or ""))

    def _listen(self) -> None:
        """The end of stdin means that the parent closed the source, or died."""
        release_s = 0.0
        with suppress(EOFError, pickle.UnpicklingError):
            while address := pickle.load(sys.stdin.buffer):
                release_s = address.release_s
                self._requests.put(address)
        self._closed.set()
        self._requests.close()
        time.sleep(release_s)
        os._exit(0)

    def _send(self, message: Received | Ended) -> None:
        with self._sending:
            pickle.dump(message, self._pipe, 5)  # which sends a contiguous array without a copy
            self._pipe.flush()

    def _relay_camera(self, address: LiveAddress) -> None:
        camera = open_camera(address)
        try:
            if not camera.isOpened():
                return
            mode = describe_mode(camera)
            for frame_bgr in read_frames(camera, address.name):
                if self._closed.is_set():
                    return
                time_s, ticks = time.time(), round(time.monotonic() * TICKS_PER_S)
                self._send(LiveFrame(*_pictures(Picture(frame_bgr), address), time_s, ticks, mode))
        finally:
            camera.release()

    def _relay_network(self, address: LiveAddress) -> None:
        """This thread only reads, so that a slow decoder costs the raw recording nothing."""
        silence_s = _SILENCE_S + 1 / believable_fps(address.fps)
        with ExitStack() as stack:
            incoming = open_network(address, silence_s, stack)
            self._send(incoming.tracks)
            decoder = Decoder(incoming.extradata)
            showing = threading.Thread(target=self._show, args=(decoder, incoming.codec, address))
            showing.start()
            stack.callback(showing.join)
            stack.callback(decoder.arrivals.close)
            for item in read_packets(incoming, address.name, silence_s):
                if self._closed.is_set():
                    return
                if not isinstance(item, Arrival):
                    self._send(item)
                    continue
                if item.to_decode:
                    decoder.arrivals.put(item)
                if item.to_record:
                    self._send(item.packet)

    def _show(self, decoder: Decoder, codec: str, address: LiveAddress) -> None:
        for frame, arrived_s, skipped in decoder:
            pictures = _pictures(Picture.from_av(frame), address, codec in COPIED_CODECS)
            time_s = time.time() - (time.monotonic() - arrived_s)
            mode = f"{frame.width}x{frame.height} {codec}"
            self._send(LiveFrame(*pictures, time_s, frame.pts or 0, mode, skipped))


def _pictures(
    whole: Picture, address: LiveAddress, copied: bool = False
) -> tuple[Picture, Picture | None]:
    """The one to restore, and the one to record. If they are the same, it is sent once."""
    small = whole.scaled(size_within(whole.size_hw, address.size_wh))
    packed = small.mapped(np.ascontiguousarray)
    if copied:
        return packed, None
    return packed, packed if small is whole else whole.mapped(np.ascontiguousarray)
