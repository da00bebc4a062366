"""RTP/H.264 over UDP, as QGroundControl takes it: payload type 96, parameter sets in each key."""

import logging
import time
from contextlib import suppress

import av
from damenet.configs.stream import Endpoint
from damenet.runtime.sinks.h264 import KeyGate, Muxer, Picture
from damenet.runtime.sinks.timeline import TICKS_PER_S

logger = logging.getLogger(__name__)

_PACKET_BYTES = 1200  # leaves room for a radio's or a VPN's own headers
_OPTIONS = {"payload_type": "96", "rtpflags": "skip_rtcp"}


class RtpSender:
    def __init__(self, receiver: Endpoint, live: bool) -> None:
        host = f"[{receiver.host}]" if ":" in receiver.host else receiver.host
        self.name = f"rtp://{host}:{receiver.port}"
        self._live = live
        self._gate = KeyGate()
        self._muxer: Muxer | None = None
        self._started_s = 0.0
        self._unreachable = False

    def write(self, picture: Picture) -> None:
        try:
            self._send(picture)
        except (OSError, av.FFmpegError) as error:
            if not self._live:
                raise
            # In flight a link comes and goes. That is no failure, and the next key tries again.
            if not self._unreachable:
                logger.warning("cannot reach %s (%s); still trying", self.name, error.strerror)
            self._unreachable = True
            self.close()

    def close(self) -> None:
        muxer, self._muxer, self._gate = self._muxer, None, KeyGate()
        if muxer is not None:
            # RTP has no trailer: closing can only repeat an error that sending has reported.
            with suppress(OSError, av.FFmpegError):
                muxer.close()

    def _send(self, picture: Picture) -> None:
        if not self._gate.admits(picture):
            return
        if self._muxer is None:
            url = f"{self.name}?pkt_size={_PACKET_BYTES}"
            self._muxer = Muxer(av.open(url, "w", "rtp", container_options=_OPTIONS), picture)
            self._started_s = time.monotonic()
        if not self._live:  # a file may be restored faster than it plays
            due_s = self._started_s + (picture.pts - self._muxer.start_pts) / TICKS_PER_S
            time.sleep(max(0.0, due_s - time.monotonic()))
        self._muxer.write(picture)
        self._unreachable = False
