"""The network addresses that video both comes from and goes to."""

import errno
import ipaddress
import re
import socket
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import quote, unquote, urlsplit

from damenet.errors import hide_secrets

_URL = re.compile(
    r"(udp|srt)://@?(?:([a-z0-9_.-]*)|\[([0-9a-f:.]+)\]):([0-9]{1,5})/?(?:\?(.*))?", re.I | re.S
)
_LOGIN = re.compile(r"(\w+://[^:/]*:)(?!\d+/)(.*)(@[^@]*)", re.DOTALL)
_MISTYPED = re.compile(
    r"(?:rtp|rtsps?|udp|srt)(?::|//).*|(?:[a-z][\w.-]*|[0-9]+(?:\.[0-9]+){3}):[0-9]{4,5}", re.I
)
_SRT_OPTIONS = ("mode", "latency", "passphrase", "pbkeylen", "streamid", "pkt_size")
_UDP_OPTIONS = ("localaddr", "ttl", "pkt_size")
_MOST_LATENCY_MS = 8000


@dataclass(frozen=True)
class Url:
    scheme: str
    host: str
    """Empty for every address of this machine."""
    port: int
    options: dict[str, str] = field(default_factory=dict, repr=False, hash=False)

    @property
    def name(self) -> str:
        """Without the options, where the secrets are."""
        return f"{self.scheme}://{bracketed(self.host)}:{self.port}"

    @property
    def listens(self) -> bool:
        return self.options.get("mode", "caller" if self.host else "listener") == "listener"


def bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def escape_password(url: str) -> str:
    """Let a password be typed as it is: a bare `#`, `/` or `?` would end the host's name."""
    login = _LOGIN.fullmatch(url)
    return url if login is None else login[1] + quote(unquote(login[2]), safe="") + login[3]


def looks_like_address(text: str) -> bool:
    """Taken for a path, a mistyped address would name a folder with its password."""
    holds_secret = hide_secrets(text) != text and not text.startswith((".", "/"))
    return holds_secret or _MISTYPED.fullmatch(text) is not None


def shown_url(text: str) -> str:
    """In a message a space ends a query. Here it is known to be part of one."""
    return hide_secrets(re.sub(r"\s", "%20", text))


def rtsp_url(text: str) -> str:
    """As FFmpeg takes it. Raises ValueError, whose words never quote `text`."""
    scheme, _, rest = text.partition("://")
    url = escape_password(f"{scheme.lower()}://{rest}")
    with suppress(ValueError):
        parts = urlsplit(url)
        if (
            re.fullmatch(r"[\w.:%-]+", parts.hostname or "")
            and parts.port != 0
            and url.isprintable()
        ):
            return url
    raise ValueError("expected rtsp://HOST:PORT/PATH, such as rtsp://192.168.1.10:8554/drone")


def parse_url(text: str) -> Url:
    """A `udp://` or `srt://` address. Raises ValueError, whose words never quote `text`."""
    scheme = text[:3].lower()
    match = _URL.fullmatch(text)
    if match is None or not 0 < int(match[4]) < 65536:
        raise ValueError(f"expected {scheme}://HOST:PORT, such as {scheme}://192.168.1.10:5600")
    # Not urllib's parser: stream IDs start with #, and passphrases hold +.
    pairs = [part.partition("=") for part in (match[5] or "").split("&") if part]
    options = {key: unquote(value) for key, _, value in pairs}
    known = _SRT_OPTIONS if scheme == "srt" else _UDP_OPTIONS
    if options.keys() - set(known):
        raise ValueError(f"the options are {', '.join(known)}, and & in a value is written %26")
    url = Url(scheme, match[2] or match[3] or "", int(match[4]), options)
    _check_number(options, "pkt_size", 188, 1456, "bytes")
    if scheme == "srt":
        _check_srt(url)
    else:
        _check_number(options, "ttl", 1, 255, "hops")
        if not is_ip(options.get("localaddr", "0.0.0.0")):
            raise ValueError("localaddr is the IP address of one of this machine's interfaces")
    return url


def ip_of(host: str) -> str:
    """IPv4 if it has one. Left to FFmpeg, a slow look-up would hold Python's global lock."""
    try:
        return str(min(socket.getaddrinfo(host or "0.0.0.0", None))[4][0])
    except UnicodeError as error:
        raise OSError(errno.EINVAL, "not a host's name") from error


def is_ip(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def _check_srt(url: Url) -> None:
    options = url.options
    if options.get("mode", "caller") not in ("caller", "listener"):
        raise ValueError("mode is caller or listener")
    if not url.host and not url.listens:
        raise ValueError("a caller needs a host to call")
    if "passphrase" in options and not 10 <= len(options["passphrase"].encode()) <= 79:
        raise ValueError("an SRT passphrase has 10 to 79 characters")
    if options.get("pbkeylen", "16") not in ("16", "24", "32"):
        raise ValueError("pbkeylen is 16, 24 or 32")
    if len(options.get("streamid", "").encode()) > 512:
        raise ValueError("an SRT stream ID has up to 512 characters")
    _check_number(options, "latency", 0, _MOST_LATENCY_MS, "ms (FFmpeg counts in microseconds)")


def _check_number(options: dict[str, str], key: str, least: int, most: int, unit: str) -> None:
    text = options.get(key, str(least))
    if not re.fullmatch(r"[0-9]{1,9}", text) or not least <= int(text) <= most:
        raise ValueError(f"{key} is from {least} to {most} {unit}")
