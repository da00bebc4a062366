"""Give each result its place on the recordings' clock."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

from damenet.runtime.live.transport.bitstream import (
    LEAST_TICKS,
    NO_TRACKS,
    TICKS_PER_S,
    TrackPacket,
    Tracks,
)
from damenet.runtime.restorer import Result

_CLOCK_STEP_S = 0.5


@dataclass(frozen=True, slots=True)
class Shot:
    result: Result
    pts: int
    """Ticks since the first frame."""
    duration: int
    """In ticks. It matters only for a file's last frame. Unless stated, it is the gap before."""
    pixel_aspect: Fraction | None = None
    tracks: Tracks = NO_TRACKS
    others: tuple[TrackPacket, ...] = ()


class Timeline:
    """Frames are placed by when they were taken, so that no stated rate has to be true."""

    def __init__(
        self,
        live: bool,
        fps: float,
        clock_offset_s: Callable[[], float] = lambda: time.time() - time.monotonic(),
    ) -> None:
        self._live = live
        self._clock_offset_s = clock_offset_s
        self._offset_s = clock_offset_s()
        self._duration = round(TICKS_PER_S / fps)
        self._origin_s: float | None = None
        self._pts = 0
        self._step_s = 0.0

    def place(self, result: Result, duration_s: float | None = None) -> Shot:
        stated = round((duration_s or 0) * TICKS_PER_S)
        if self._live:
            offset_s = self._clock_offset_s()
            self._step_s += offset_s - self._offset_s
            self._offset_s = offset_s
        if self._origin_s is None:
            self._origin_s = result.time
            return Shot(result, 0, stated or self._duration)
        gap_s = result.time - self._origin_s - self._pts / TICKS_PER_S
        # A board with no battery sets its clock in flight, from GPS or NTP. The step is taken out
        # at the first frame that shows it, as frames already on their way bear the old time.
        if abs(self._step_s) > _CLOCK_STEP_S and abs(gap_s - self._step_s) < abs(gap_s):
            self._origin_s += self._step_s
            gap_s, self._step_s = gap_s - self._step_s, 0.0
        gap = max(LEAST_TICKS, round(gap_s * TICKS_PER_S))
        self._pts += gap
        if not self._live or gap < TICKS_PER_S:  # a longer gap is an outage, not a frame's length
            self._duration = gap
        return Shot(result, self._pts, stated or self._duration)
