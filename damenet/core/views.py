"""What the perceiver sees of a frame. Training and the runtime cut the same views.

A frame is a BGR array or a `Picture`, of which only the pixels in the view are converted.
"""

import math
from functools import partial

import cv2
import numpy as np
from numpy.random import Generator

from damenet.core.frames import Floats, Frame
from damenet.core.picture import Picture, as_picture

_BLOCK_PX = 8  # crops start on the compression grid, so that blocking always lines up
_REACH_PX = 48


def thumbnail(frame_bgr: Frame | Picture, size: int) -> Frame:
    """(size, size, 3) pixels picked evenly from the frame.

    Picking, unlike averaging, keeps the frame's histogram whatever its size: the darkest and the
    clipped pixels are what tell haze and exposure.
    """
    pick = partial(cv2.resize, dsize=(size, size), interpolation=cv2.INTER_NEAREST_EXACT)
    return as_picture(frame_bgr).mapped(pick).bgr


def crops(frame_bgr: Frame | Picture, size: int, count: int) -> Frame:
    """(count, size, size, 3) native-size crops, from the centres of a grid over the frame."""
    picture = _at_least(frame_bgr, size)
    corners = _corners(picture.size_hw, size, count)
    return np.stack([picture.cropped(y, y + size, x, x + size).bgr for y, x in corners])


def changes(
    frame_bgr: Frame | Picture, earlier_bgr: Frame | Picture, size: int, count: int
) -> Frame:
    """(count, size, size, 2): each crop in grey, and the same ground in the frame before.

    Each crop is matched on its own, up to 48 px away, which costs far less than a flow.
    """
    picture, earlier = _at_least(frame_bgr, size), _at_least(earlier_bgr, size)
    pairs = []
    for y, x in _corners(picture.size_hw, size, count):
        now = picture.grey(slice(y, y + size), slice(x, x + size))
        around = (slice(max(0, start - _REACH_PX), start + size + _REACH_PX) for start in (y, x))
        pairs.append(cv2.merge([now, _matched(now, earlier.grey(*around))]))
    return np.stack(pairs)


def random_window(
    shape: tuple[int, ...], size_hw: tuple[int, int], rng: Generator, step: int = 1
) -> tuple[slice, slice]:
    """Rows and columns that start at a multiple of `step`. A smaller picture is taken whole."""
    spare = (max(0, shape[axis] - size_hw[axis]) for axis in (0, 1))
    top, left = (step * int(rng.integers(room // step + 1)) for room in spare)
    return slice(top, top + size_hw[0]), slice(left, left + size_hw[1])


def _starts(length: int, size: int, count: int) -> list[int]:
    centred = ((index + 0.5) * length / count - size / 2 for index in range(count))
    return [int(min(max(start, 0), length - size)) // _BLOCK_PX * _BLOCK_PX for start in centred]


def _at_least(frame_bgr: Frame | Picture, size: int) -> Picture:
    picture = as_picture(frame_bgr)
    below, right = (max(0, size - side) for side in picture.size_hw)
    if not below and not right:
        return picture
    return Picture(cv2.copyMakeBorder(picture.bgr, 0, below, 0, right, cv2.BORDER_REFLECT))


def _corners(shape: tuple[int, ...], size: int, count: int) -> list[tuple[int, int]]:
    rows = math.isqrt(count)
    lefts = _starts(shape[1], size, math.ceil(count / rows))
    return [(y, x) for y in _starts(shape[0], size, rows) for x in lefts][:count]


def _matched(crop: Frame, around: Frame) -> Frame:
    """The part of `around` that is most like `crop`: found at a quarter size, then refined."""
    size = len(crop)
    # Smoothed well, or rows of crops would turn into a moire that moves another way.
    wide, small = (cv2.pyrDown(cv2.pyrDown(grey)) for grey in (around, crop))
    inside = np.s_[1:-1, 1:-1] if size >= 16 else np.s_[:, :]  # the rim was smoothed on one side
    x, y = cv2.minMaxLoc(cv2.matchTemplate(wide[inside], small[inside], cv2.TM_SQDIFF))[2]
    middle = np.array([4 * x, 4 * y]) + (size - 1) / 2
    near = cv2.getRectSubPix(around, (size + 8, size + 8), middle.tolist())
    errors = cv2.matchTemplate(near, crop, cv2.TM_SQDIFF)
    x, y = np.add(cv2.minMaxLoc(errors[1:-1, 1:-1])[2], 1)
    middle += x - 4 + _vertex(errors[y, x - 1 : x + 2]), y - 4 + _vertex(errors[y - 1 : y + 2, x])
    return cv2.getRectSubPix(around, (size, size), middle.tolist())


def _vertex(errors: Floats) -> float:
    """Where a parabola through three errors is lowest, from the middle one."""
    before, at, after = errors.tolist()
    return min(0.5, max(-0.5, (before - after) / max(2 * (before + after - 2 * at), 1e-6)))
