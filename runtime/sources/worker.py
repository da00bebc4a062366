"""The capture process. Each line on stdin is an address to open and read until it fails."""

import dataclasses
import json
import os
import queue
import sys
import threading
import time
from typing import IO, Any

import av

from damenet.core.colour import to_bgr
from damenet.core.frames import Frame
from damenet.core.memory import keep_frame_buffers
from damenet.errors import DamenetError
from damenet.runtime.sources.address import LiveAddress
from damenet.runtime.sources.bitstream import COPIED_CODECS, TICKS_PER_S
from damenet.runtime.sources.camera import describe_mode, open_camera, read_frames
from damenet.runtime.sources.decoding import Decoder
from damenet.runtime.sources.network import open_stream, read_pictures
from damenet.runtime.sources.wire import send


def main() -> None:
    keep_frame_buffers()
    pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # camera drivers print to stdout
    _Worker(pipe).run()
    os._exit(0)  # without waiting on the libraries' own threads


class _Worker:
    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe = pipe
        self._sending = threading.Lock()
        self._requests: queue.SimpleQueue[LiveAddress | None] = queue.SimpleQueue()
        self._closed = threading.Event()

    def run(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        while (address := self._requests.get()) is not None:
            try:
                if address.kind in ("usb", "gstreamer"):
                    self._relay_camera(address)
                else:
                    self._relay_network(address)
                self._send(event="ended", cause="")
            except DamenetError as error:
                self._send(event="refused", reason=str(error))
            except (av.ExitError, av.EOFError):  # how PyAV's and SRT's time-outs come
                self._send(event="ended", cause="timed out")
            except (OSError, av.FFmpegError) as error:
                self._send(event="ended", cause=error.strerror or "")

    def _listen(self) -> None:
        """The end of stdin means that the parent closed the source, or died."""
        release_s = 0.0
        for line in sys.stdin.buffer:
            address = LiveAddress(**json.loads(line))
            release_s = address.release_s
            self._requests.put(address)
        self._closed.set()
        self._requests.put(None)
        time.sleep(release_s)
        os._exit(0)

    def _send(self, frame_bgr: Frame | None = None, **fields: Any) -> None:
        with self._sending:
            send(self._pipe, frame_bgr, **fields)

    def _relay_camera(self, address: LiveAddress) -> None:
        camera = open_camera(address)
        try:
            if not camera.isOpened():
                return
            self._send(event="opened", mode=describe_mode(camera), copied=False)
            for frame_bgr in read_frames(camera, address.name):
                if self._closed.is_set():
                    return
                ticks = round(time.monotonic() * TICKS_PER_S)
                self._send(frame_bgr, event="frame", time=time.time(), ticks=ticks, skipped=0)
        finally:
            camera.release()

    def _relay_network(self, address: LiveAddress) -> None:
        """This thread only reads, so that a slow decoder costs the raw recording nothing."""
        with open_stream(address) as stream:
            decoder = Decoder(stream.codec_context.extradata)
            codec = stream.codec_context.codec.canonical_name
            showing = threading.Thread(target=self._show, args=(decoder, codec))
            showing.start()
            try:
                for arrival in read_pictures(stream, address.name, self._closed):
                    if arrival.to_decode:
                        decoder.put(arrival)
                    if arrival.to_record:
                        self._send(event="picture", **dataclasses.asdict(arrival.picture))
            finally:
                decoder.end()
                showing.join()

    def _show(self, decoder: Decoder, codec: str) -> None:
        for count, (frame, arrived_s, skipped) in enumerate(decoder):
            if not count:
                mode = f"{frame.width}x{frame.height} {codec}"
                self._send(event="opened", mode=mode, copied=codec in COPIED_CODECS)
            time_s = time.time() - (time.monotonic() - arrived_s)
            self._send(to_bgr(frame), event="frame", time=time_s, ticks=frame.pts, skipped=skipped)
