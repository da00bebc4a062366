"""What FFmpeg loses of MPEG-TS: its service's names, and that its KLV is synchronous.

The tables are those of ISO/IEC 13818-1 and ETSI EN 300 468, and KLV's carriage is MISB ST 1402.
"""

import struct
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import av

_PACKET_BYTES = 188
WRITE_BYTES = 256 * _PACKET_BYTES
"""A muxer with a buffer of this size hands over whole packets."""
_SEARCHED_BYTES = 8 << 20  # each table comes at least every 2 s
_PROGRAM_TABLE, _SERVICE_TABLE = 0x02, 0x42
_SERVICE_DESCRIPTOR, _METADATA_DESCRIPTOR = 0x48, 0x26
_METADATA_STREAM, _METADATA_STREAM_ID = 0x15, b"\xfc"
_WHOLE_CELL = 0xDF  # unfragmented, and a point at which decoding can start
_KLV_KEY, _KEY_BYTES = b"\x06\x0e\x2b\x34", 16
_PLACEHOLDERS = (b"", b"FFmpeg", b"Service01")
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def opening_of(path: Path) -> bytes:
    """Enough of a file to hold its tables."""
    with path.open("rb") as file:
        return file.read(_SEARCHED_BYTES)


def service_tags(opening: bytes) -> dict[str, str]:
    """The first service's provider and name, as FFmpeg's muxer takes them.

    They are not decoded: a name's first byte may state its alphabet, and the muxer passes that on.
    """
    descriptors = next(_sections(opening, _SERVICE_TABLE), b"")[16:]
    provider, rest = _counted(_descriptor(descriptors, _SERVICE_DESCRIPTOR)[1:])
    name, _ = _counted(rest)
    return {
        key: value.decode(errors="surrogateescape")
        for key, value in (("service_provider", provider), ("service_name", name))
        if value not in _PLACEHOLDERS
    }


class KlvTrack:
    """Synchronous metadata. Each of its packets starts with a header, which FFmpeg drops."""

    def __init__(self, entry: bytes) -> None:
        self.entry = entry
        """Its entry in the program table."""
        # The service's number follows two formats, each of which may have four more bytes.
        described = _descriptor(entry[5:], _METADATA_DESCRIPTOR)
        described = described[6 if described.startswith(b"\xff\xff") else 2 :]
        self._service = described[5 if described.startswith(b"\xff") else 1 :][:1] or b"\0"
        self._count = 0

    def headed(self, data: bytes) -> bytes:
        header = struct.pack(">BBH", self._count % 256, _WHOLE_CELL, _first_cell_bytes(data))
        self._count += 1
        return self._service + header + data

    def with_header(self, packet: av.Packet) -> av.Packet:
        stream_id = packet.get_sidedata("mpegts_stream_id")
        if bytes(stream_id) != _METADATA_STREAM_ID:
            return packet
        headed = av.Packet(self.headed(bytes(packet)))
        headed.set_sidedata(stream_id)
        headed.pts, headed.dts, headed.duration = packet.pts, packet.dts, packet.duration
        headed.stream, headed.time_base = packet.stream, packet.time_base
        return headed


def synchronous_klv(opening: bytes) -> dict[int, KlvTrack]:
    """By PID."""
    return {
        _pid(entry): KlvTrack(entry)
        for table in set(_sections(opening, _PROGRAM_TABLE))
        for entry in _entries(table)[1]
        if entry[0] == _METADATA_STREAM and b"KLVA" in entry
    }


class KlvFile:
    """Takes a muxer's output, and gives these tracks their own entries in its program table."""

    def __init__(self, write: Callable[[bytes], int], tracks: dict[int, KlvTrack]) -> None:
        """`write` says how many of the bytes it took. `tracks` are by their PIDs in the output."""
        self._write, self._tracks = write, tracks
        self._swap: tuple[bytes, bytes] | None = None

    def write(self, data: bytes) -> int:
        if self._tracks and not self._swap and (old := next(_sections(data, _PROGRAM_TABLE), None)):
            head, entries = _entries(old)
            body = head[3:] + b"".join(map(self._mended, entries))
            new = struct.pack(">BH", _PROGRAM_TABLE, 0xB000 | len(body) + 4) + body
            before, after = (
                each.ljust(_PACKET_BYTES - 5, b"\xff") for each in (old, new + _crc(new))
            )
            self._swap = before, after if len(after) == len(before) else before
        left = data.replace(*self._swap) if self._swap else data
        while left:
            left = left[self._write(left) :]
        return len(data)

    def _mended(self, entry: bytes) -> bytes:
        track = self._tracks.get(_pid(entry))
        return track.entry[:1] + entry[1:3] + track.entry[3:] if track else entry


def _sections(data: bytes, table: int) -> Iterator[bytes]:
    """Those of one table, each as far as its first packet holds it."""
    at = data.find(b"\x47")
    while 0 <= at <= len(data) - _PACKET_BYTES:
        packet = data[at : at + _PACKET_BYTES]
        if packet[1] & 0x40:  # something starts in it
            payload = _counted(packet[4:])[1] if packet[3] & 0x20 else packet[4:]
            section = _counted(payload)[1]
            if len(section) > 12 and section[0] == table and section[1] & 0x80:
                yield section[: 3 + _twelve_bits(section[1:])]
        at = data.find(b"\x47", at + _PACKET_BYTES)


def _entries(table: bytes) -> tuple[bytes, list[bytes]]:
    """A program table's head, and the entry of each track."""
    at = 12 + _twelve_bits(table[10:])
    head, entries = table[:at], []
    while at + 5 <= len(table) - 4:
        entries.append(table[at : at + 5 + _twelve_bits(table[at + 3 :])])
        at += len(entries[-1])
    return head, entries


def _first_cell_bytes(data: bytes) -> int:
    """A packet may hold further cells, with their headers. The first ends with its last KLV."""
    at = 0
    while data.startswith(_KLV_KEY, at) and (at := at + _KEY_BYTES + 1) <= len(data):
        length = data[at - 1]
        if length & 0x80:  # it says how many bytes the length has
            at += length & 0x7F
            length = int.from_bytes(data[at - (length & 0x7F) : at], "big")
        at += length
    return min(at or len(data), len(data))


def _descriptor(descriptors: bytes, tag: int) -> bytes:
    while descriptors and descriptors[0] != tag:
        _, descriptors = _counted(descriptors[1:])
    return _counted(descriptors[1:])[0]


def _counted(data: bytes) -> tuple[bytes, bytes]:
    """As many bytes as the first one says, and those after them."""
    end = 1 + data[0] if data else 0
    return data[1:end], data[end:]


def _pid(entry: bytes) -> int:
    return int.from_bytes(entry[1:3], "big") & 0x1FFF


def _twelve_bits(data: bytes) -> int:
    return int.from_bytes(data[:2], "big") & 0xFFF


def _crc(data: bytes) -> bytes:
    """MPEG's is zlib's with the bits of each byte mirrored, and not inverted at the end."""
    mirrored = zlib.crc32(data.translate(_MIRRORED)) ^ 0xFFFFFFFF
    return mirrored.to_bytes(4, "little").translate(_MIRRORED)
