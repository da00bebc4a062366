"""Publish to an RTSP server, from a process of its own.

PyAV holds Python's global lock while it connects and while it hangs up. In this process a server
that does not answer would freeze every thread, and the pilot's packet with them.
"""

import errno
import os
import subprocess
from contextlib import suppress
from dataclasses import replace
from multiprocessing import Pipe
from multiprocessing.connection import Connection

import av

from damenet.runtime.live.inputs.process import start_child
from damenet.runtime.live.outputs.muxer import Muxer
from damenet.runtime.live.outputs.outlet import reason_for
from damenet.runtime.live.transport.bitstream import NO_TRACKS, Packet
from damenet.runtime.live.transport.link import Link, Send
from damenet.runtime.live.transport.urls import shown_url

_START_TIMEOUT_S, _ANSWER_TIMEOUT_S, _HANG_UP_TIMEOUT_S = 30.0, 5.0, 0.5
_OPTIONS = {"rtsp_transport": "tcp", "timeout": "4000000"}


class RtspPublisher(Link):
    def __init__(self, url: str, live: bool) -> None:
        super().__init__(shown_url(url), live, "rtsp")
        self._url = url
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None

    def close(self) -> None:
        super().close()
        self._kill()

    def _connect(self, key: Packet) -> Send:
        if self._child is None:
            ours, theirs = Pipe()
            with theirs:
                quiet = subprocess.DEVNULL  # FFmpeg's messages quote the password
                process = start_child(__name__, stdin=theirs.fileno(), stdout=quiet, stderr=quiet)
            self._child = process, ours
            self._ask(self._url, _START_TIMEOUT_S)  # not on a command line, which anyone can read
        self._opened.callback(self._hang_up)
        return lambda packet: self._ask(
            replace(packet, tracks=NO_TRACKS, others=()), _ANSWER_TIMEOUT_S
        )

    def _hang_up(self) -> None:
        if self._child:
            self._ask(None, _HANG_UP_TIMEOUT_S)

    def _ask(self, request: str | Packet | None, timeout_s: float) -> None:
        assert self._child
        pipe = self._child[1]
        try:
            pipe.send(request)
            if not pipe.poll(timeout_s):
                raise TimeoutError
            trouble = pipe.recv()
        except (OSError, EOFError):
            self._kill()
            trouble = "the server does not answer"
        if trouble:
            raise OSError(errno.EIO, trouble)

    def _kill(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            process, pipe = child
            pipe.close()
            process.kill()
            process.wait()


def main() -> None:
    """Takes the URL, then pictures, and None to hang up. Answers each with None or the trouble."""
    pipe, muxer = Connection(0), None
    with suppress(EOFError, OSError):
        url = pipe.recv()
        pipe.send(None)
        while True:
            packet, trouble = pipe.recv(), None
            try:
                if packet is not None:
                    muxer = muxer or Muxer(
                        av.open(url, "w", "rtsp", container_options=_OPTIONS), packet
                    )
                    muxer.write(packet)
                elif muxer is not None:
                    ended, muxer = muxer, None
                    ended.close()
            except av.FFmpegError as error:
                trouble = reason_for(error)
            pipe.send(trouble)
    os._exit(0)
