"""Find a dead margin of any shape, such as a fisheye's surround or a stabiliser's black corners.

Left in, it would make a day look like night, and hide fog behind its perfect black.
"""

from typing import NamedTuple

import cv2
import numpy as np

from damenet.core.picture import Picture
from damenet.runtime.restore.hiding import Hidden
from damenet.runtime.restore.letterbox import LIT_MARGIN, MAX_BLACK

_SAMPLES = 128  # along the shorter side
_LEAST_RIM_SHARE = 0.08
_LEAST_LIVE_SHARE = 0.2  # a moon is no picture in a margin
_EDGE_LEVELS = 16
_SHARP_TO_START, _SHARP_TO_STAY = 0.9, 0.7
_NEIGHBOURS = np.ones((3, 3), np.uint8)


class Margin(NamedTuple):
    near: Hidden
    """The margin, and its soft edge."""
    level: int
    """Its pixels are those near it that are no brighter than this."""

    def put_back(self, restored: Picture, raw: Picture) -> None:
        """In place."""
        is_black = raw.grey(slice(None), slice(None)) <= self.level
        dead = self.near & is_black.view(np.uint8)
        for array, raw_array in zip(restored.arrays, raw.arrays, strict=True):
            cv2.copyTo(raw_array, _at_size(dead, array.shape[:2]), array)


def find_margin(picture: Picture, had_one: bool = False) -> Margin | None:
    """A margin is flat black, reaches the frame's edge, and ends sharply all along.

    A night's black fades into its picture. The test is milder if the last frame `had_one`.
    """
    step = max(1, min(picture.size_hw) // _SAMPLES)
    height, width = picture.size_hw
    across, down = slice(None, None, max(1, width - 1)), slice(None, None, max(1, height - 1))
    every = slice(None, None, step)
    rim = np.concatenate([picture.grey(down, every), picture.grey(every, across)], axis=None)
    rank = int(_LEAST_RIM_SHARE * rim.size)
    black = int(np.partition(rim, rank)[rank])
    if black > MAX_BLACK:
        return None
    grey = picture.grey(every, every)
    is_black = np.pad((grey <= black + LIT_MARGIN).view(np.uint8), 1, constant_values=1)
    cv2.floodFill(is_black, None, (0, 0), (2,))  # type: ignore[call-overload]
    dead = (is_black[1:-1, 1:-1] == 2).view(np.uint8)
    near = cv2.dilate(dead, _NEIGHBOURS)
    edge = cv2.dilate(near, _NEIGHBOURS) > near
    if not edge.any() or 1 - near.mean() < _LEAST_LIVE_SHARE:
        return None
    sharp_share = (grey[edge] > black + _EDGE_LEVELS).mean()
    if sharp_share < (_SHARP_TO_STAY if had_one else _SHARP_TO_START):
        return None
    return Margin(_at_size(near, picture.size_hw), black + LIT_MARGIN)


def _at_size(mask: Hidden, size_hw: tuple[int, ...]) -> Hidden:
    return cv2.resize(mask, size_hw[::-1], interpolation=cv2.INTER_NEAREST)
