"""Read the names in an MPEG-TS file's service table (ETSI EN 300 468), which PyAV does not give."""

import re
from pathlib import Path

_SEARCHED_BYTES = 8 << 20  # the table comes at least every 2 s
_PACKET_BYTES = 188
# A packet of PID 0x11 that starts a section: its header, a pointer of 0, and the table's ID.
_TABLE = re.compile(rb"\x47[\x40\x60]\x11[\x10-\x1f]\x00\x42")
_FIRST_DESCRIPTOR_AT, _SERVICE_DESCRIPTOR = 21, 0x48
_PLACEHOLDERS = (b"", b"FFmpeg", b"Service01")


def service_tags(path: Path) -> dict[str, str]:
    """The first service's provider and name, as FFmpeg's muxer takes them.

    They are not decoded: a name's first byte may state its alphabet, and the muxer passes that on.
    """
    with path.open("rb") as file:
        start = file.read(_SEARCHED_BYTES)
    if not (table := _TABLE.search(start)):
        return {}
    rest = start[table.start() + _FIRST_DESCRIPTOR_AT : table.start() + _PACKET_BYTES]
    while rest and rest[0] != _SERVICE_DESCRIPTOR:
        _, rest = _counted(rest[1:])
    descriptor, _ = _counted(rest[1:])
    provider, rest = _counted(descriptor[1:])
    name, _ = _counted(rest)
    return {
        key: value.decode(errors="surrogateescape")
        for key, value in (("service_provider", provider), ("service_name", name))
        if value not in _PLACEHOLDERS
    }


def _counted(data: bytes) -> tuple[bytes, bytes]:
    """As many bytes as the first one says, and those after them."""
    end = 1 + data[0] if data else 0
    return data[1:end], data[end:]
