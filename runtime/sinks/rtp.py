"""RTP over UDP, as QGroundControl takes it: payload type 96, parameter sets in each key."""

import av

from damenet.configs.stream import Endpoint
from damenet.runtime.sinks.link import MuxedLink
from damenet.runtime.sources.urls import bracketed, ip_of

_PACKET_BYTES = 1200  # leaves room for a radio's or a VPN's own headers
_OPTIONS = {"payload_type": "96", "rtpflags": "skip_rtcp"}


class RtpSender(MuxedLink):
    def __init__(self, receiver: Endpoint, live: bool) -> None:
        super().__init__(f"rtp://{bracketed(receiver.host)}:{receiver.port}", live)
        self._receiver = receiver

    def _open(self) -> av.container.OutputContainer:
        host, port = self._receiver
        url = f"rtp://{bracketed(ip_of(host))}:{port}?pkt_size={_PACKET_BYTES}"
        return av.open(url, "w", "rtp", container_options=_OPTIONS)
