"""A stream's last two distinct frames. Video made from film or by a rate change repeats some."""

from typing import NamedTuple

import cv2
import numpy as np

from damenet.core.picture import Picture

_MOST_LEVELS = 16  # by which an encoder's second go at the same picture differs from its first
_MOST_SHARE = 0.1  # of the change between the two frames before
_USUAL_CHANGE = 2.0
_SAMPLED_STEP = 9


class Recent(NamedTuple):
    latest: Picture
    """A copy, since a camera may write its next frame into the same array."""
    earlier: Picture | None = None
    change: float = _USUAL_CHANGE
    """The mean difference between the two, in levels."""
    is_repeat: bool = False
    """Whether the present frame shows `latest` again."""


def noted(recent: Recent | None, picture: Picture) -> Recent:
    if recent is None:
        return Recent(picture.mapped(np.copy))
    now, last = picture.arrays[0], recent.latest.arrays[0]
    level = 1 << picture.bits - 8
    rows, last_rows = now[::_SAMPLED_STEP], last[::_SAMPLED_STEP]
    change = cv2.norm(rows, last_rows, cv2.NORM_L1) / rows.size / level
    if change <= _MOST_SHARE * recent.change:
        # A still camera's frames differ as little as this all the time, and are no repeats.
        most = _MOST_LEVELS if change < _MOST_SHARE * recent.change else 0
        if cv2.norm(now, last, cv2.NORM_INF) <= most * level:
            return recent._replace(is_repeat=True)
    return Recent(picture.mapped(np.copy), recent.latest, change)
