"""Refuse a network output that is the run's own input.

Sent to the port that it listens on, the video would be restored over and over. Published to the
path that it reads, it would push the camera off the server.
"""

from urllib.parse import urlsplit

from damenet.configs.stream import Endpoint
from damenet.errors import DamenetError
from damenet.runtime.live.inputs.address import LiveAddress
from damenet.runtime.live.transport.receivers import Receiver, RtspServer
from damenet.runtime.live.transport.rtp import read_sdp
from damenet.runtime.live.transport.urls import parse_url

_RTSP_PORT = 554
_ANY_HOST = ("", "0.0.0.0", "::")
_LOOPBACK = "127.0.0.1"


def refuse_loop(source: LiveAddress, receiver: Receiver) -> None:
    if isinstance(receiver, RtspServer):
        if source.kind == "rtsp" and _rtsp_place(source.target) == _rtsp_place(receiver.url):
            raise DamenetError(f"{source.name} is the input of this run: publish to another path")
    elif (heard := _listened_on(source)) and heard.port == receiver.port:
        host = _canonical(receiver.host)
        if host == _canonical(heard.host) or (heard.host in _ANY_HOST and host.startswith("127.")):
            raise DamenetError(
                f"the input, {source.name}, listens on port {heard.port}, so the output would "
                "come back in: send to another port"
            )


def _listened_on(source: LiveAddress) -> Endpoint | None:
    if source.kind in ("udp", "srt"):
        url = parse_url(source.target)
        return Endpoint(url.host, url.port) if source.kind == "udp" or url.listens else None
    if source.kind == "sdp":
        return Endpoint(*read_sdp(source.target)[:2])
    return None


def _rtsp_place(url: str) -> tuple[str, int, str]:
    parts = urlsplit(url)
    return _canonical(parts.hostname or ""), parts.port or _RTSP_PORT, parts.path.strip("/")


def _canonical(host: str) -> str:
    return _LOOPBACK if host.lower() in (*_ANY_HOST, "localhost", "::1") else host.lower()
