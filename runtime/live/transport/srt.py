"""SRT through the system's libsrt, as a file for PyAV, whose wheels are built without it."""

import atexit
import ctypes
import ctypes.util
import errno
import platform
import socket
import struct
import sys
import time
from contextlib import suppress
from functools import cache

from damenet.errors import DamenetError
from damenet.runtime.live.transport.urls import Url, ip_of

PACKET_BYTES = 1316  # seven MPEG-TS packets
_LIBRARIES = ("srt-gnutls", "srt-openssl", "srt")
# SRT_SOCKOPT, and two of SRT_ERRNO, as srt.h numbers them
_RECEIVE_BLOCKS, _SEND_TIMEOUT, _RECEIVE_TIMEOUT, _IPV6_ONLY = 2, 13, 14, 54
_NUMBERS = {"latency": 23, "pbkeylen": 27}
_TEXTS = {"passphrase": 26, "streamid": 46}
_NO_CALLER_YET, _REJECTED = 6002, 1002
_POLL_S = 0.05
_DEFAULT_LATENCY_MS = 120


@cache
def load_libsrt() -> ctypes.CDLL:
    name = next(filter(None, map(ctypes.util.find_library, _LIBRARIES)), None)
    if name is None:
        raise DamenetError(f"srt:// needs the libsrt library: {_how_to_install()}")
    library = ctypes.CDLL(name)
    library.srt_getlasterror_str.restype = library.srt_rejectreason_str.restype = ctypes.c_char_p
    library.srt_setloglevel(0)  # it writes to stderr, which may block, and quotes stream IDs
    library.srt_startup()
    # libsrt counts its starts, and its destructor hangs the exit if more than one is outstanding.
    atexit.register(library.srt_cleanup)
    return library


def _how_to_install() -> str:
    release: dict[str, str] = {}
    with suppress(OSError):
        release = platform.freedesktop_os_release()
    if "debian" not in f"{release.get('ID')} {release.get('ID_LIKE')}":
        return "install your system's srt package"
    # Ubuntu 22.04, which JetPack 6 is, and Debian 11
    older = release.get("VERSION_CODENAME") in ("jammy", "bullseye")
    return f"run `sudo apt install libsrt1.{4 if older else 5}-gnutls`"


class SrtSocket:
    """One peer at a time. Trouble is an OSError."""

    def __init__(self, url: Url, timeout_s: float) -> None:
        self._srt, self._url, self._timeout_s = load_libsrt(), url, timeout_s
        self._peer: int | None = None
        self._listener: int | None = None
        self._buffer = ctypes.create_string_buffer(1500)

    def connect(self, wait_s: float) -> None:
        """Call the peer, or as a listener wait up to `wait_s` for its call."""
        if not self._url.listens:
            self._peer, address = self._create()
            self._check(self._srt.srt_connect(self._peer, address, len(address)))
            return
        if self._listener is None:
            self._listen()
        deadline_s = time.monotonic() + wait_s
        while (peer := self._srt.srt_accept(self._listener, None, None)) < 0:
            if self._srt.srt_getlasterror(None) != _NO_CALLER_YET:
                self._check(peer)
            if time.monotonic() >= deadline_s:
                raise OSError(errno.ENOTCONN, "nobody has called")
            time.sleep(_POLL_S)
        self._peer = peer
        self._set(peer, _RECEIVE_BLOCKS, struct.pack("i", True))

    def receive(self) -> bytes:
        """Empty once the peer has gone or fallen silent."""
        count = self._srt.srt_recv(self._peer, self._buffer, len(self._buffer))
        return self._buffer.raw[: max(count, 0)]

    def write(self, data: bytes) -> int:
        """Sends one packet, and says how many of the bytes it held."""
        size = min(len(data), PACKET_BYTES, int(self._url.options.get("pkt_size", PACKET_BYTES)))
        return self._check(self._srt.srt_send(self._peer, data, size))

    def drain(self) -> None:
        """SRT holds packets back for its latency, and drops those still held at a hang-up."""
        time.sleep(2 * int(self._url.options.get("latency", _DEFAULT_LATENCY_MS)) / 1000 + 0.25)

    def hang_up(self) -> None:
        """A listener goes on listening."""
        peer, self._peer = self._peer, None
        if peer is not None:
            self._srt.srt_close(peer)

    def release(self) -> None:
        self.hang_up()
        listener, self._listener = self._listener, None
        if listener is not None:
            self._srt.srt_close(listener)

    def _listen(self) -> None:
        self._listener, address = self._create()
        try:
            self._set(self._listener, _RECEIVE_BLOCKS, struct.pack("i", False))
            self._check(self._srt.srt_bind(self._listener, address, len(address)))
            self._check(self._srt.srt_listen(self._listener, 1))
        except OSError:
            self.release()
            raise

    def _create(self) -> tuple[int, bytes]:
        """A socket with the URL's options, and the URL's address as a C `sockaddr`."""
        host, port = ip_of(self._url.host), self._url.port
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        packed = socket.inet_pton(family, host)
        body = packed + bytes(8) if family == socket.AF_INET else bytes(4) + packed + bytes(4)
        head = (
            bytes([len(body) + 4, family]) if sys.platform == "darwin" else struct.pack("H", family)
        )
        handle = self._check(self._srt.srt_create_socket())
        for option in (_SEND_TIMEOUT, _RECEIVE_TIMEOUT):
            self._set(handle, option, struct.pack("i", round(self._timeout_s * 1000)))
        if family == socket.AF_INET6:
            self._set(handle, _IPV6_ONLY, struct.pack("i", True))
        for key, value in self._url.options.items():
            if key in _NUMBERS:
                self._set(handle, _NUMBERS[key], struct.pack("i", int(value)))
            elif key in _TEXTS:
                self._set(handle, _TEXTS[key], value.encode())
        return handle, head + struct.pack("!H", port) + body

    def _set(self, handle: int, option: int, value: bytes) -> None:
        self._check(self._srt.srt_setsockflag(handle, option, value, len(value)))

    def _check(self, returned: int) -> int:
        if returned >= 0:
            return returned
        if self._srt.srt_getlasterror(None) == _REJECTED:
            words = self._srt.srt_rejectreason_str(self._srt.srt_getrejectreason(self._peer))
        else:
            words = self._srt.srt_getlasterror_str()
        raise OSError(errno.EIO, words.decode(errors="replace"))
