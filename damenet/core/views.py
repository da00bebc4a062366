"""What the perceiver sees of a frame. Training and the runtime cut the same views."""

import math

import cv2
import numpy as np
from numpy.random import Generator

from damenet.core.frames import Floats, Frame

_BLOCK_PX = 8  # crops start on the compression grid, so that blocking always lines up
_REACH_PX = 48


def thumbnail(frame_bgr: Frame, size: int) -> Frame:
    """(size, size, 3) pixels picked evenly from the frame.

    Picking, unlike averaging, keeps the frame's histogram whatever its size: the darkest and the
    clipped pixels are what tell haze and exposure.
    """
    return cv2.resize(frame_bgr, (size, size), interpolation=cv2.INTER_NEAREST_EXACT)


def crops(frame_bgr: Frame, size: int, count: int) -> Frame:
    """(count, size, size, 3) native-size crops, from the centres of a grid over the frame."""
    frame_bgr = _at_least(frame_bgr, size)
    corners = _corners(frame_bgr.shape, size, count)
    return np.stack([frame_bgr[y : y + size, x : x + size] for y, x in corners])


def changes(frame_bgr: Frame, earlier_bgr: Frame, size: int, count: int) -> Frame:
    """(count, size, size, 2): each crop in grey, and the same ground in the frame before.

    Each crop is matched on its own, up to 48 px away, which costs far less than a flow.
    """
    frame_bgr, earlier_bgr = _at_least(frame_bgr, size), _at_least(earlier_bgr, size)
    pairs = []
    for y, x in _corners(frame_bgr.shape, size, count):
        now = cv2.cvtColor(frame_bgr[y : y + size, x : x + size], cv2.COLOR_BGR2GRAY)
        top, left = max(0, y - _REACH_PX), max(0, x - _REACH_PX)
        around = earlier_bgr[top : y + size + _REACH_PX, left : x + size + _REACH_PX]
        pairs.append(cv2.merge([now, _matched(now, cv2.cvtColor(around, cv2.COLOR_BGR2GRAY))]))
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


def _at_least(frame_bgr: Frame, size: int) -> Frame:
    below, right = (max(0, size - side) for side in frame_bgr.shape[:2])
    if not below and not right:
        return frame_bgr
    return cv2.copyMakeBorder(frame_bgr, 0, below, 0, right, cv2.BORDER_REFLECT)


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
