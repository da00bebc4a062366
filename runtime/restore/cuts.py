"""Tell a scene cut from motion, noise or a blinking lamp, on a coarse grid of the picture."""

import cv2
import numpy as np

from damenet.core.frames import Floats, Frame

_CELLS = 8
_DARK = 16  # added before a ratio, so that noise near black is no change
_LIGHT_JUMP = 0.35  # as a natural logarithm: 42% brighter, or 30% darker
_EDGE_CAP = 8  # levels: no lamp outvotes the rest of the picture
_EDGE_NOISE = 1
_FLIPPED_SHARE = 0.25


def light_grid(thumbnail_bgr: Frame) -> Floats:
    """(8, 8) float32: the mean grey level of each part of the picture."""
    grey = cv2.cvtColor(thumbnail_bgr, cv2.COLOR_BGR2GRAY).astype(np.float32)
    return cv2.resize(grey, (_CELLS, _CELLS), interpolation=cv2.INTER_AREA)


def light_change(before: Floats, after: Floats) -> float:
    """The logarithm of the ratio by which most of the picture has brightened or darkened."""
    ratios = np.sort((after + _DARK) / (before + _DARK), axis=None)
    return abs(float(np.log(ratios[ratios.size // 2])))


def is_cut(before: Floats, after: Floats) -> bool:
    """Whether the light has jumped everywhere, or the layout has nothing to do with the last.

    Between unrelated pictures, half the edges between cells change direction. A lamp, haze or
    motion of part of a cell turns few.
    """
    if light_change(before, after) > _LIGHT_JUMP:
        return True
    old, new = _edges(before), _edges(after)
    weight = np.minimum(np.minimum(np.abs(old), np.abs(new)), _EDGE_CAP)
    flipped = weight[old * new < 0].sum()
    return bool(flipped > _FLIPPED_SHARE * (weight.sum() + _EDGE_NOISE * weight.size))


def _edges(grid: Floats) -> Floats:
    return np.concatenate([grid[1:] - grid[:-1], grid[:, 1:] - grid[:, :-1]], axis=None)
