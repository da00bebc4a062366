"""UDP sockets, to listen for video and to send it."""

import ipaddress
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread

from damenet.core.queues import BoundedQueue
from damenet.runtime.live.transport.urls import ip_of

SOCKET_BYTES = 4 << 20  # a key picture comes as one burst
_QUEUE_BYTES = 32 << 20
_POLL_S = 0.1
_GROUP_HOPS = 16
_SYSTEM_LIMIT = Path("/proc/sys/net/core/rmem_max")


def buffer_problem() -> str | None:
    """Linux gives a socket less than it asks for without a word."""
    with suppress(OSError):
        if (limit := int(_SYSTEM_LIMIT.read_text())) < SOCKET_BYTES:
            return (
                f"the system limits a socket's buffer to {limit // 1024} KiB, so a large key frame "
                f"over UDP may lose packets: run `sudo sysctl net.core.rmem_max={SOCKET_BYTES}`, "
                "and keep that setting in /etc/sysctl.d/"
            )
    return None


@contextmanager
def listen(host: str, port: int, interface: str, silence_s: float) -> Iterator[Iterator[bytes]]:
    """Gives the datagrams until none has come for `silence_s`.

    A thread does nothing but take them in, so that a busy reader does not overflow the socket.
    """
    queue, closed = BoundedQueue[bytes](_QUEUE_BYTES, live=True, size=len), Event()
    address = ipaddress.ip_address(ip_of(host))
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6

    def receive() -> None:
        heard_s = time.monotonic()
        while not closed.is_set() and time.monotonic() - heard_s < silence_s:
            with suppress(OSError):
                if data := receiver.recv(1 << 16):
                    heard_s = time.monotonic()
                    queue.put(data)
        queue.close()

    with socket.socket(family, socket.SOCK_DGRAM) as receiver:
        with suppress(OSError):  # macOS refuses what Linux trims
            receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, SOCKET_BYTES)
        receiver.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, address.is_multicast)
        receiver.bind((str(address), port))
        if address.is_multicast and address.version == 4:
            group = address.packed + socket.inet_aton(interface or "0.0.0.0")
            receiver.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, group)
        elif address.is_multicast:
            group = address.packed + bytes(4)
            receiver.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP, group)
        receiver.settimeout(_POLL_S)
        thread = Thread(target=receive, name="udp", daemon=True)
        thread.start()
        try:
            yield iter(queue)
        finally:
            closed.set()
            thread.join()


@contextmanager
def sending_socket(ip: str, options: dict[str, str]) -> Iterator[socket.socket]:
    """With a URL's `ttl`, which is for a multicast group, and its `localaddr`."""
    hops, interface = int(options.get("ttl", _GROUP_HOPS)), options.get("localaddr", "")
    family = socket.AF_INET6 if ":" in ip else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM) as sender:
        sender.bind((interface, 0))
        if family == socket.AF_INET6:
            sender.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_HOPS, hops)
        else:
            source = socket.inet_aton(interface or "0.0.0.0")
            sender.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, source)
            sender.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_TTL, hops)
        yield sender
