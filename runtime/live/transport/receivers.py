"""Read the addresses that video is sent to, and make the sender for each."""

import re
import socket
from dataclasses import dataclass
from urllib.parse import urlsplit

from damenet.errors import DamenetError
from damenet.runtime.live.transport.link import Link
from damenet.runtime.live.transport.rtsp import RtspPublisher
from damenet.runtime.live.transport.senders import SrtSender, UdpSender
from damenet.runtime.live.transport.srt import load_libsrt
from damenet.runtime.live.transport.urls import Url, parse_url, rtsp_url, shown_url

_RTP_PORT = 5600


@dataclass(frozen=True, repr=False)
class RtspServer:
    url: str
    """It may hold a password."""

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def public_url(self) -> str:
        parts = urlsplit(self.url)
        return shown_url(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}")


Receiver = Url | RtspServer


def parse_receiver(text: str) -> Receiver:
    try:
        return _parse(text)
    except ValueError as error:
        raise DamenetError(f"cannot send to {shown_url(text)}: {error}") from None


def check_host(host: str) -> None:
    try:
        socket.getaddrinfo(host or "0.0.0.0", None)
    except (OSError, UnicodeError) as error:
        raise DamenetError(f"cannot send to {host}: no such host, so check its name") from error


def sender_for(receiver: Receiver, live: bool) -> Link:
    if isinstance(receiver, RtspServer):
        return RtspPublisher(receiver.url, live)
    return (SrtSender if receiver.scheme == "srt" else UdpSender)(receiver, live)


def _parse(text: str) -> Receiver:
    scheme = text.partition("://")[0].lower()
    if scheme == "rtp":
        return _rtp_url(text)
    if scheme in ("rtsp", "rtsps"):
        server = RtspServer(rtsp_url(text))
        if not urlsplit(server.url).path.strip("/"):
            raise ValueError("a server needs a path to publish to, as in rtsp://HOST:8554/drone")
        return server
    if scheme not in ("udp", "srt"):
        raise ValueError(
            "expected rtp://HOST:PORT, udp://HOST:PORT, srt://HOST:PORT or rtsp://HOST:PORT/PATH"
        )
    url = parse_url(text)
    if scheme == "srt":
        load_libsrt()
    elif not url.host:
        raise ValueError("expected udp://HOST:PORT, with the receiver's address")
    return url


def _rtp_url(url: str) -> Url:
    match = re.fullmatch(r"rtp://(?:([\w.-]+)|\[([0-9a-f:]+)\])(?::([0-9]{1,5}))?/?", url, re.I)
    if match is None or not 0 < int(match[3] or _RTP_PORT) < 65535:
        raise ValueError(f"expected rtp://HOST:PORT, such as rtp://192.168.1.10:{_RTP_PORT}")
    return Url("rtp", match[1] or match[2], int(match[3] or _RTP_PORT))
