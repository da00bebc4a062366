"""Join the pieces that RTP carries into pictures, without waiting for the next picture.

FFmpeg does not pass on RTP's end-of-picture mark, so its parser holds each picture until the next
one starts: a whole frame of delay. But a sender fills every fragment of a slice except the last,
and cuts each picture into as many slices as the one before. That guess is checked against every
picture, and acted on only after a run of successes. What is recorded never rests on it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from damenet.runtime.live.transport.bitstream import units

_TRIAL_PICTURES = 15
_SURELY_NOT_FULL_BYTES = 400  # IPv4 carries at least 576
_HEADER_SLACK_BYTES = 16  # a slice's first fragment comes with a start code and a header
_MOST_PICTURE_BYTES = 64 << 20


class Piece(NamedTuple):
    data: bytes
    pts: int | None
    """On the camera's clock."""
    arrived_s: float
    """On the monotonic clock."""
    key: bool = False


class Joined(NamedTuple):
    picture: Piece
    to_decode: bool = True
    to_record: bool = True
    """A guessed picture comes twice: early to be decoded, and once certain to be recorded."""


@dataclass
class _Partial:
    """The picture under way."""

    pieces: list[bytes] = field(default_factory=list)
    pts: int | None = None
    arrived_s: float = 0.0
    size: int = 0
    slices: int = 0
    key: bool = False
    guessed: bool = False
    """It has looked whole."""
    misjudged: bool = False
    """More of it came after that."""
    sent: bool = False

    @property
    def picture(self) -> Piece:
        return Piece(b"".join(self.pieces), self.pts, self.arrived_s, self.key)


class Assembler:
    def __init__(self, codec: str) -> None:
        self._codec = codec
        self._trial = _TRIAL_PICTURES
        self._usual_slices = self._successes = 0
        self._seen_key = False
        self._full_bytes: int | None = None
        self._partial = _Partial()

    def join(self, pieces: Iterable[Piece]) -> Iterator[Joined]:
        for piece in pieces:
            yield from self.add(piece)
        yield from self.finish()

    def add(self, piece: Piece) -> Iterator[Joined]:
        found = list(units(self._codec, piece.data))
        continues = not found or found[0].offset > 1
        opens = not continues and found[0].opens_picture
        if self._partial.slices and (opens or piece.pts not in (None, self._partial.pts)):
            yield from self.finish()
        if self._partial.size > _MOST_PICTURE_BYTES:
            self._partial = _Partial()
        partial = self._partial
        if continues and partial.pieces:
            size = len(partial.pieces[-1]) - _HEADER_SLACK_BYTES
            self._full_bytes = min(size, self._full_bytes or size)
        slices = sum(unit.is_slice for unit in found)
        partial.misjudged |= partial.guessed and (continues or slices > 0)
        partial.key |= any(unit.is_key for unit in found)
        if not partial.slices:
            partial.pts = piece.pts
        partial.pieces.append(piece.data)
        partial.size += len(piece.data)
        partial.slices += slices
        partial.arrived_s = piece.arrived_s
        is_last = len(piece.data) < (self._full_bytes or _SURELY_NOT_FULL_BYTES)
        if is_last and not partial.guessed and 0 < partial.slices == self._usual_slices:
            partial.guessed = True
            if self._successes >= self._trial and self._seen_key:
                partial.sent = True
                yield Joined(partial.picture, to_record=False)

    def finish(self) -> Iterator[Joined]:
        """End the picture under way."""
        ended, self._partial = self._partial, _Partial()
        if ended.slices:
            yield Joined(ended.picture, to_decode=not ended.sent)
        if ended.misjudged or ended.slices != self._usual_slices:
            if ended.misjudged and ended.sent:
                self._trial *= 8
            self._successes, self._seen_key, self._full_bytes = 0, False, None
        else:
            self._successes += 1
            self._seen_key |= ended.key
        self._usual_slices = ended.slices
