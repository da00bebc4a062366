"""Send RTP, as QGroundControl takes it, and MPEG-TS over UDP and over SRT.

Their muxers run in this process, because opening them never waits on the network.
"""

from contextlib import closing

import av

from damenet.runtime.live.outputs.muxer import Muxer, TsMuxer
from damenet.runtime.live.transport.bitstream import Packet
from damenet.runtime.live.transport.link import Link, Send
from damenet.runtime.live.transport.srt import PACKET_BYTES, SrtSocket
from damenet.runtime.live.transport.udp import sending_socket
from damenet.runtime.live.transport.urls import Url, bracketed, ip_of

# Told a picture's length, a receiver need not wait for the next one to know that it has ended.
_MPEG_TS = {"flush_packets": "1", "omit_video_pes_length": "0"}
_RTP = {"payload_type": "96", "rtpflags": "skip_rtcp"}
_RTP_PACKET_BYTES = 1200  # leaves room for a radio's or a VPN's own headers
_SEND_TIMEOUT_S = 1.0
_CALLER_WAIT_S = 60.0


class UdpSender(Link):
    def __init__(self, url: Url, live: bool) -> None:
        super().__init__(url.name, live, "rtp" if url.scheme == "rtp" else "mpegts")
        self._url = url

    def _connect(self, key: Packet) -> Send:
        ip, port, options = ip_of(self._url.host), self._url.port, self._url.options
        if self.format == "rtp":
            target = f"rtp://{bracketed(ip)}:{port}?pkt_size={_RTP_PACKET_BYTES}"
            muxer = Muxer(av.open(target, "w", "rtp", container_options=_RTP), key)
        else:
            sender = self._opened.enter_context(sending_socket(ip, options))
            size = int(options.get("pkt_size", PACKET_BYTES))
            muxer = TsMuxer(lambda data: sender.sendto(data[:size], (ip, port)), _MPEG_TS, key)
        return self._opened.enter_context(closing(muxer)).write


class SrtSender(Link):
    def __init__(self, url: Url, live: bool) -> None:
        super().__init__(url.name, live, "mpegts")
        self._socket = SrtSocket(url, _SEND_TIMEOUT_S)

    def close(self) -> None:
        if self._send and not self._live:
            self._socket.drain()
        super().close()
        self._socket.release()

    def _connect(self, key: Packet) -> Send:
        self._opened.callback(self._socket.hang_up)
        self._socket.connect(0 if self._live else _CALLER_WAIT_S)
        return self._opened.enter_context(closing(TsMuxer(self._socket.write, _MPEG_TS, key))).write
