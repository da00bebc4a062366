"""A stream's last two distinct frames. Video made from film or by a rate change repeats some."""

from typing import NamedTuple

import cv2

from damenet.core.frames import Frame

_MOST_LEVELS = 16  # by which an encoder's second go at the same picture differs from its first
_MOST_SHARE = 0.1  # of the change between the two frames before
_USUAL_CHANGE = 2.0
_SAMPLED_STEP = 9


class Recent(NamedTuple):
    latest: Frame
    """A copy, since a camera may write its next frame into the same array."""
    earlier: Frame | None = None
    change: float = _USUAL_CHANGE
    """The mean difference between the two, in levels."""
    is_repeat: bool = False
    """Whether the present frame shows `latest` again."""


def noted(recent: Recent | None, frame: Frame) -> Recent:
    if recent is None:
        return Recent(frame.copy())
    rows, last_rows = frame[::_SAMPLED_STEP], recent.latest[::_SAMPLED_STEP]
    change = cv2.norm(rows, last_rows, cv2.NORM_L1) / rows.size
    if change <= _MOST_SHARE * recent.change:
        # A still camera's frames differ as little as this all the time, and are no repeats.
        most = _MOST_LEVELS if change < _MOST_SHARE * recent.change else 0
        if cv2.norm(frame, recent.latest, cv2.NORM_INF) <= most:
            return recent._replace(is_repeat=True)
    return Recent(frame.copy(), recent.latest, change)
