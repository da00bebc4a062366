"""What the perceiver sees of a frame. Training and the runtime cut the same views."""

import math

import cv2
import numpy as np
from numpy.random import Generator

from damenet.core.frames import Frame

_BLOCK_PX = 8  # crops start on the compression grid, so that blocking always lines up


def thumbnail(frame_bgr: Frame, size: int) -> Frame:
    """(size, size, 3) pixels picked evenly from the frame.

    Picking, unlike averaging, keeps the frame's histogram whatever its size: the darkest and the
    clipped pixels are what tell haze and exposure.
    """
    return cv2.resize(frame_bgr, (size, size), interpolation=cv2.INTER_NEAREST_EXACT)


def crops(frame_bgr: Frame, size: int, count: int) -> Frame:
    """(count, size, size, 3) native-size crops, from the centres of a grid over the frame."""
    height, width = frame_bgr.shape[:2]
    if min(height, width) < size:
        below, right = max(0, size - height), max(0, size - width)
        frame_bgr = cv2.copyMakeBorder(frame_bgr, 0, below, 0, right, cv2.BORDER_REFLECT)
    rows = math.isqrt(count)
    tops = _starts(frame_bgr.shape[0], size, rows)
    lefts = _starts(frame_bgr.shape[1], size, math.ceil(count / rows))
    return np.stack([frame_bgr[y : y + size, x : x + size] for y in tops for x in lefts][:count])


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
