"""Give a network stream's packets their sizes and one steady clock. It runs in `worker`."""

import math
import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import av

from damenet.core.video import check_frame_size
from damenet.runtime.live.inputs.demuxing import Incoming
from damenet.runtime.live.transport.assembly import Joined, Piece
from damenet.runtime.live.transport.bitstream import (
    COPIED_CODECS,
    TICKS_PER_S,
    Packet,
    ParameterSets,
    Track,
    TrackPacket,
    is_key,
    probe,
)

_LEAST_STEP = TICKS_PER_S // 1000
_MOST_SKEW = 10 * TICKS_PER_S
_MOST_EARLY_PACKETS = 1000
_TIMED_OUT_SHARE = 0.9
_MOST_HELD_BACK = 2  # pictures: one in the demuxer, and one in its parser


class Arrival(NamedTuple):
    packet: Packet
    arrived_s: float
    """On the monotonic clock."""
    to_decode: bool
    to_record: bool
    stale: bool = False
    """It was held back through a silence, so it must not be shown as live."""


def read_packets(
    incoming: Incoming, name: str, silence_s: float
) -> Iterator[Arrival | TrackPacket]:
    """H.264 and H.265 start at a key picture: before one, a decoder has only grey to show.

    A demuxer holds a picture back until the next one starts, or the stream times out. What it gives
    up then is seconds old, so it is recorded but not shown.
    """
    codec, heard_s, stale = incoming.codec, math.inf, 0
    sets = ParameterSets(codec, incoming.extradata or b"") if codec in COPIED_CODECS else None
    clock, number = CameraClock(), 0
    size_wh, probed = (0, 0), b""
    others: deque[tuple[Track, Piece]] = deque(maxlen=_MOST_EARLY_PACKETS)
    for item in incoming.pieces:
        if time.monotonic() - heard_s > _TIMED_OUT_SHARE * silence_s:
            stale = _MOST_HELD_BACK
        heard_s = time.monotonic()
        if not isinstance(item, Joined):
            others.append(item)
        elif item.to_decode:
            clock.advance(item.picture.pts, item.picture.arrived_s)
        while others and clock.ticks:
            track, piece = others.popleft()
            yield TrackPacket(track, piece.data, clock.ticks_of(piece.pts))
        if not isinstance(item, Joined):
            continue
        piece, to_decode, to_record = item
        is_stale, stale = stale > 0 or incoming.ended, max(0, stale - 1)
        if sets is None:
            packet = Packet(piece.data, piece.key, number, clock.ticks, clock.duration, codec)
            yield Arrival(packet, piece.arrived_s, to_decode, False, is_stale)
            continue
        data = sets.complete(piece.data)
        key = is_key(codec, data)
        if key and (sets.data != probed or not all(size_wh)):
            size_wh, probed = _size_wh(codec, data), sets.data
            check_frame_size(name, *size_wh)
        if all(size_wh):
            packet = Packet(data, key, number, clock.ticks, clock.duration, codec, size_wh)
            yield Arrival(packet, piece.arrived_s, to_decode, to_record, is_stale)
        number += to_record


def _size_wh(codec: str, key: bytes) -> tuple[int, int]:
    """Zeros for a key picture that is damaged."""
    try:
        with probe(codec, key) as container:
            return container.streams.video[0].width, container.streams.video[0].height
    except av.FFmpegError:
        return 0, 0


class CameraClock:
    """The camera's own spacing of its frames, on our monotonic clock.

    Arrivals jitter and come in bursts. They count only where the camera's time jumps or is missing.
    """

    def __init__(self) -> None:
        self.ticks = 0
        self.duration = TICKS_PER_S // 30
        self._pts: int | None = None
        self._arrived_s = 0.0

    def advance(self, pts: int | None, arrived_s: float) -> None:
        waited = round((arrived_s - self._arrived_s) * TICKS_PER_S)
        step = 0 if pts is None or self._pts is None else pts - self._pts
        # B-frames step back a little.
        if not step or not -TICKS_PER_S < step < waited + TICKS_PER_S:
            step = max(waited, _LEAST_STEP)
        elif abs(step) < TICKS_PER_S:
            self.duration = abs(step)
        self.ticks += step
        self._pts, self._arrived_s = pts, arrived_s

    def ticks_of(self, pts: int | None) -> int:
        """For another track's packet. With no time of its own, it goes with the last frame."""
        skew = 0 if pts is None or self._pts is None else pts - self._pts
        return self.ticks + (skew if abs(skew) < _MOST_SKEW else 0)
