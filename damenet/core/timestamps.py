"""Give each frame of a file its time, though the file's own stamps repeat, stray, jump or lack."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")

LEAST_STEP_S = 0.001
JUMP_S = 10.0
"""In a format whose clock may restart, a longer gap is taken for that, as FFmpeg takes it."""
_LOOK_AHEAD = 4  # each is a decoded frame that is held back


def mend_times(
    stamped: Iterable[tuple[T, float | None]], step_s: float, clock_may_jump: bool
) -> Iterator[tuple[T, float, float | None]]:
    """Each item with its time, rising from 0, and the stamp that stands for time 0 at that point.

    Stamps that can be true are kept, gaps included, so that the sound stays in step. Any other
    frame is put between its neighbours, or `step_s` after the last.
    """
    longest_s = max(JUMP_S, 3 * step_s) if clock_may_jump else math.inf
    items = iter(stamped)
    window = deque(islice(items, _LOOK_AHEAD + 1))
    last_s: float | None = None
    origin_s: float | None = None
    earlier_origin_s: float | None = None
    while window:
        item, stamp_s = window.popleft()
        ahead = [stamp for _, stamp in window]
        time_s = 0.0 if last_s is None else last_s + step_s
        if stamp_s is not None and origin_s is None:
            origin_s = stamp_s - time_s
        elif last_s is not None and origin_s is not None:
            if (
                stamp_s is not None
                and earlier_origin_s is not None
                and abs(stamp_s - earlier_origin_s - time_s) < step_s / 2
            ):  # the jump was a long run of strays
                origin_s, earlier_origin_s = earlier_origin_s, None
            steps = [None if s is None else s - origin_s - last_s for s in (stamp_s, *ahead)]
            if (step := _believable_step(steps, longest_s)) is not None:
                time_s = last_s + step
            elif stamp_s is not None and stamp_s not in ahead[:1]:
                earlier_origin_s, origin_s = origin_s, stamp_s - time_s
        yield item, time_s, origin_s
        last_s = time_s
        window.extend(islice(items, 1))


def _believable_step(steps: list[float | None], longest_s: float) -> float | None:
    """`steps` go from the last frame to this one and those after it. None if none can be true."""
    possible = [
        (step, frames)
        for frames, step in enumerate(steps, 1)
        if step is not None and frames * LEAST_STEP_S < step <= longest_s
    ]
    if not possible:
        return None
    step, frames = min(possible)  # a stamp that a later frame undercuts is a stray
    return step / frames
