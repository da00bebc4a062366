"""MPEG-TS over UDP and over SRT."""

import av

from damenet.runtime.sinks.link import MuxedLink
from damenet.runtime.sources.srt import PACKET_BYTES, SrtSocket
from damenet.runtime.sources.urls import Url, bracketed, ip_of

# Told a picture's length, a receiver need not wait for the next one to know that it has ended.
_OPTIONS = {"flush_packets": "1", "omit_video_pes_length": "0"}
_SEND_TIMEOUT_S = 1.0
_CALLER_WAIT_S = 60.0


class UdpSender(MuxedLink):
    def __init__(self, url: Url, live: bool) -> None:
        super().__init__(url.name, live)
        self._url = url

    def _open(self) -> av.container.OutputContainer:
        target = f"udp://{bracketed(ip_of(self._url.host))}:{self._url.port}"
        options = _OPTIONS | {"pkt_size": str(PACKET_BYTES)} | self._url.options
        return av.open(target, "w", "mpegts", container_options=options)


class SrtSender(MuxedLink):
    def __init__(self, url: Url, live: bool) -> None:
        super().__init__(url.name, live)
        self._socket = SrtSocket(url, _SEND_TIMEOUT_S)
        self._packet_bytes = min(PACKET_BYTES, int(url.options.get("pkt_size", PACKET_BYTES)))

    def close(self) -> None:
        if self._muxer and not self._live:
            self._socket.drain()
        super().close()
        self._socket.release()

    def _open(self) -> av.container.OutputContainer:
        self._socket.connect(0 if self._live else _CALLER_WAIT_S)
        return av.open(
            self._socket, "w", "mpegts", container_options=_OPTIONS, buffer_size=self._packet_bytes
        )

    def _disconnect(self) -> None:
        try:
            super()._disconnect()
        finally:
            self._socket.hang_up()
