"""The one place where a CPU applies the tone curve."""

import functools

import cv2
import numpy as np

from damenet.core.curve import TABLE_SHAPE, apply_table, apply_table_yuv
from damenet.core.frames import Floats, Frame
from damenet.core.picture import Picture
from damenet.core.threads import share_out
from damenet.core.yuv import JPEG

FINE = JPEG._replace(bits=12)
"""Video of more than 8 bits is lifted in this coding. Rounded first, a sky would show bands."""

_BLACK = 0.004  # part of the curve's definition, as in train/models/base.py
_LEVELS = np.arange(256, dtype=np.float32) / 255 + _BLACK
# The floats of a strip stay in the cache, and BLAS does so small a product on one thread.
_STRIP_VALUES = 48_000


def apply_curve(picture: Picture, tone: Floats | None) -> Picture:
    """A new picture: BGR, or 4:2:0 in the JPEG coding, with more bits if it came with more."""
    if tone is not None and tone.shape[1:] != TABLE_SHAPE:
        return Picture(apply_power_curve(picture.bgr, tone))
    if picture.coding is None:
        return Picture(picture.bgr.copy() if tone is None else apply_table(picture.bgr, tone[0]))
    yuv = picture.yuv(JPEG if picture.bits == 8 else FINE)
    return Picture(yuv).mapped(np.copy) if tone is None else Picture(apply_table_yuv(yuv, tone[0]))


def apply_power_curve(picture: Frame, tone: Floats) -> Frame:
    """`gain * x ** exponent + offset`. `tone` is (1, 7, h, w): 3 gains, 3 offsets, the exponent."""
    height, width = picture.shape[:2]
    table = _LEVELS ** tone[0, 6, 0, 0]
    gains, offsets = (_widened(255 * grid, width) for grid in (tone[0, :3], tone[0, 3:6]))
    strips = _strips(height, len(gains), max(1, _STRIP_VALUES // (3 * width)))
    source = np.ascontiguousarray(picture).reshape(height, -1)
    toned = np.empty_like(source)

    def apply(strip: tuple[slice, slice, Floats]) -> None:
        rows, cells, weights = strip
        levels = cv2.LUT(source[rows], table)
        cv2.multiply(levels, weights @ gains[cells], dst=levels)
        cv2.add(levels, weights @ offsets[cells], dst=toned[rows], dtype=cv2.CV_8U)

    share_out(apply, strips)
    return toned.reshape(picture.shape)


def _widened(grid: Floats, width: int) -> Floats:
    """(3, h, w) to (h, 3 * width): each row of cells, interpolated along a row of pixels."""
    cells = np.ascontiguousarray(grid.transpose(1, 2, 0), np.float32)
    return cv2.resize(cells, (width, len(cells))).reshape(len(cells), -1)


@functools.lru_cache(maxsize=4)
def _strips(height: int, cells: int, most_rows: int) -> list[tuple[slice, slice, Floats]]:
    """For each strip: its rows, the two rows of cells that it lies between, and their weights."""
    position = np.clip((np.arange(height) + 0.5) * cells / height - 0.5, 0, cells - 1)
    above = np.minimum(position.astype(int), cells - 2)
    weights = np.stack([above + 1 - position, position - above], axis=1).astype(np.float32)
    strips = []
    for cell in range(cells - 1):
        first, end = np.searchsorted(above, [cell, cell + 1])
        for top in range(first, end, most_rows):
            rows = slice(top, min(top + most_rows, end))
            strips.append((rows, slice(cell, cell + 2), weights[rows]))
    return strips
