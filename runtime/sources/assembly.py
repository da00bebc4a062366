"""Join the pieces that RTP carries into pictures, without waiting for the next picture.

FFmpeg does not pass on RTP's end-of-picture mark, so its parser holds each picture until the next
one starts: a whole frame of delay. But a sender fills every fragment of a slice except the last,
and cuts each picture into as many slices as the one before. That guess is checked against every
picture, and acted on only after a run of successes. What is recorded never rests on it.
"""

from collections.abc import Iterator
from typing import NamedTuple

from damenet.runtime.sources.bitstream import units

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


class Joined(NamedTuple):
    picture: Piece
    to_decode: bool = True
    to_record: bool = True
    """A guessed picture comes twice: early to be decoded, and once certain to be recorded."""


class Assembler:
    def __init__(self, codec: str) -> None:
        self._codec = codec
        self._trial = _TRIAL_PICTURES
        self._usual_slices = self._successes = 0
        self._seen_key = False
        self._full_bytes: int | None = None
        self._begin()

    def add(self, piece: Piece) -> Iterator[Joined]:
        found = list(units(self._codec, piece.data))
        continues = not found or found[0].offset > 1
        opens = not continues and found[0].opens_picture
        if self._slices and (opens or piece.pts not in (None, self._pts)):
            yield from self.finish()
        if self._size > _MOST_PICTURE_BYTES:
            self._begin()
        if continues and self._pieces:
            size = len(self._pieces[-1]) - _HEADER_SLACK_BYTES
            self._full_bytes = min(size, self._full_bytes or size)
        slices = sum(unit.is_slice for unit in found)
        self._misjudged |= self._guessed and (continues or slices > 0)
        self._key |= any(unit.is_key for unit in found)
        if not self._slices:
            self._pts = piece.pts
        self._pieces.append(piece.data)
        self._size += len(piece.data)
        self._slices += slices
        self._arrived_s = piece.arrived_s
        is_last = len(piece.data) < (self._full_bytes or _SURELY_NOT_FULL_BYTES)
        if is_last and not self._guessed and 0 < self._slices == self._usual_slices:
            self._guessed = True
            if self._successes >= self._trial and self._seen_key:
                self._sent = True
                yield Joined(self._picture(), to_record=False)

    def finish(self) -> Iterator[Joined]:
        """End the picture under way."""
        if self._slices:
            yield Joined(self._picture(), to_decode=not self._sent)
        if self._misjudged or self._slices != self._usual_slices:
            if self._misjudged and self._sent:
                self._trial *= 8
            self._successes, self._seen_key, self._full_bytes = 0, False, None
        else:
            self._successes += 1
            self._seen_key |= self._key
        self._usual_slices = self._slices
        self._begin()

    def _begin(self) -> None:
        self._pieces: list[bytes] = []
        self._pts: int | None = None
        self._arrived_s = 0.0
        self._slices = self._size = 0
        self._key = self._guessed = self._misjudged = self._sent = False

    def _picture(self) -> Piece:
        return Piece(b"".join(self._pieces), self._pts, self._arrived_s)
