"""Encoded pictures, and the little that must be read of H.264 and H.265 to copy them."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import av

TICKS_PER_S = 90_000  # RTP's clock; a frame at 29.97 fps is a whole number of them
TICK = Fraction(1, TICKS_PER_S)
LEAST_TICKS = 90  # Matroska counts milliseconds
COPIED_CODECS = ("h264", "hevc")
_UNIT_START = re.compile(rb"\x00\x00\x01(?=.)", re.DOTALL)
_PARAMETER_TYPES = {"h264": (7, 8), "hevc": (32, 33, 34)}
_OPENING_TYPES = {"h264": (6, 7, 8, 9), "hevc": (32, 33, 34, 35, 39)}


class Track(NamedTuple):
    """One that MPEG-TS carries beside the video, such as sound or KLV metadata."""

    number: int
    kind: str
    codec: str
    pid: int = 0

    def __str__(self) -> str:
        return f"track {self.number} ({self.kind.replace('audio', 'sound')}, {self.codec})"


class Tracks(NamedTuple):
    listed: tuple[Track, ...] = ()
    opening: bytes = b""
    """The stream's first bytes, from which a muxer can take each track's description."""


NO_TRACKS = Tracks()


class TrackPacket(NamedTuple):
    track: Track
    data: bytes
    pts: int
    """On the video's clock."""


@dataclass(frozen=True, slots=True)
class Packet:
    """One encoded frame in Annex B form. A key picture carries the parameter sets."""

    data: bytes
    key: bool
    number: int
    """Counts up by one, so that a sink can tell when it has missed a picture."""
    pts: int
    duration: int
    codec: str = "h264"
    """As FFmpeg names it: "h264" or "hevc"."""
    size_wh: tuple[int, int] | None = None
    """Given for a camera's own pictures, which may change size at a key."""
    tracks: Tracks = NO_TRACKS
    others: tuple[TrackPacket, ...] = ()
    """What those tracks have brought since the last frame."""


class Unit(NamedTuple):
    """What the first bytes of a NAL unit say."""

    offset: int
    type: int
    is_slice: bool
    opens_picture: bool
    is_key: bool


def units(codec: str, data: bytes) -> Iterator[Unit]:
    for start in _UNIT_START.finditer(data):
        first, second, third = data[start.end() : start.end() + 3].ljust(3, b"\0")
        if codec == "hevc":
            kind = first >> 1 & 63
            is_slice, is_first, is_key = kind < 32, third >= 0x80, 16 <= kind <= 23
        else:
            kind = first & 31
            is_slice, is_first = kind in (1, 5), second >= 0x80
            # Some cameras send no IDR, only I slices or recovery points.
            intra = kind == 1 and (second == 0x88 or second >> 4 == 0xB)
            is_key = kind == 5 or intra or (kind, second) == (6, 6)
        opens = is_first if is_slice else kind in _OPENING_TYPES[codec]
        yield Unit(start.start(), kind, is_slice, opens, is_key)


def is_key(codec: str, data: bytes) -> bool:
    return any(unit.is_key for unit in _head(codec, data))


def _head(codec: str, data: bytes) -> Iterator[Unit]:
    """Up to and with the first slice."""
    for unit in units(codec, data):
        yield unit
        if unit.is_slice:
            return


def probe(codec: str, key: bytes) -> "av.container.InputContainer":
    """Read back as a stream of its own, a key picture tells its size and parameters."""
    return av.open(io.BytesIO(key), "r", format=codec)


class ParameterSets:
    """A camera may send them only once, or only in its session description."""

    def __init__(self, codec: str, extradata: bytes) -> None:
        self._codec = codec
        self._sets = self._find(extradata)

    @property
    def data(self) -> bytes:
        return b"".join(self._sets[kind] for kind in sorted(self._sets))

    def complete(self, picture: bytes) -> bytes:
        """Note any sets in `picture`. A key picture that lacks some is given them."""
        found = self._find(picture)
        self._sets |= found
        lacking = len(found) < len(self._sets) and is_key(self._codec, picture)
        return self.data + picture if lacking else picture

    def _find(self, data: bytes) -> dict[int, bytes]:
        head = list(_head(self._codec, data))
        ends = [unit.offset for unit in head[1:]] + [len(data)]
        found: dict[int, bytes] = {}
        for unit, end in zip(head, ends, strict=False):
            if unit.type in _PARAMETER_TYPES[self._codec]:
                whole = b"\0" + data[unit.offset : end].rstrip(b"\0")
                found[unit.type] = found.get(unit.type, b"") + whole
        return found
