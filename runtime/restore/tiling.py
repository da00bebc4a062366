"""Fit a picture of any size to a graph: pad it, or cut it into tiles and feather them together."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from damenet.bundle.manifest import SizeRule
from damenet.core.picture import Picture

_WHOLE_HW = (1080, 1920)  # a frame of up to this area goes through in one piece
_TILE_PX = 1024
_OVERLAP_PX = 128
_BLOCK_PX = 8  # tiles start on the compression grid, as training crops do

Window = tuple[float, float, float, float]
"""Top, left, bottom and right, padding included, as shares of the whole picture."""


class Tile(NamedTuple):
    picture: Picture
    """Padded to a size that the graph takes."""
    window: Window
    corner: tuple[int, int]
    """Its top and left, in pixels."""


def tile_size(size_hw: tuple[int, int], rule: SizeRule) -> tuple[int, int]:
    """The size in which a picture goes through the graph: padded whole, or as equal tiles."""
    if rule.fixed_hw:
        return rule.fixed_hw
    whole = rule.padded(size_hw)
    if np.prod(whole) <= np.prod(rule.padded(_WHOLE_HW)):
        return whole

    def side(length: int) -> int:
        count = max(1, -(-(length - _OVERLAP_PX) // (_TILE_PX - _OVERLAP_PX)))
        return -(-(length + (count - 1) * _OVERLAP_PX) // count)

    return rule.padded((side(size_hw[0]), side(size_hw[1])))


def cut_tile(picture: Picture, tile_hw: tuple[int, int], top: int = 0, left: int = 0) -> Tile:
    """The tile at this corner. Where it passes the picture's edge, the picture is mirrored."""
    height, width = picture.size_hw
    bottom, right = top + tile_hw[0], left + tile_hw[1]
    part, arrays = picture.cropped(top, bottom, left, right), []
    for each, (down, across) in zip(part.arrays, picture.steps, strict=True):
        below, beside = tile_hw[0] // down - len(each), tile_hw[1] // across - each.shape[1]
        if below or beside:
            arrays.append(cv2.copyMakeBorder(each, 0, below, 0, beside, cv2.BORDER_REFLECT))
        else:
            arrays.append(np.ascontiguousarray(each))
    window = (top / height, left / width, bottom / height, right / width)
    return Tile(picture.holding(arrays), window, (top, left))


def map_tiles(picture: Picture, rule: SizeRule, process: Callable[[Tile], Picture]) -> Picture:
    """Apply `process` to every tile, and join the results into a picture of the same size."""
    height, width = picture.size_hw
    tile_hw = tile_size((height, width), rule)

    def strip(top: int) -> Picture:
        def tile(left: int) -> Picture:
            return process(cut_tile(picture, tile_hw, top, left))

        return _joined(tile, width, tile_hw[1], axis=1)

    return _joined(strip, height, tile_hw[0], axis=0).mapped(np.ascontiguousarray)


def _joined(piece_at: Callable[[int], Picture], length: int, size: int, axis: int) -> Picture:
    """Lay overlapping pieces of `size` along one axis until they cover `length`."""

    def part(picture: Picture, start: int, end: int) -> Picture:
        across = 0, picture.size_hw[1 - axis]
        return picture.cropped(*((start, end, *across) if axis == 0 else (*across, start, end)))

    first = piece_at(0)
    if length <= size:
        return part(first, 0, length)
    shapes = [list(each.shape) for each in first.arrays]
    for shape, steps in zip(shapes, first.steps, strict=True):
        shape[axis] = -(-length // steps[axis])
    whole = first.holding(np.empty(shape, np.uint8) for shape in shapes)
    part(whole, 0, size).fill(first)

    overlap = min(_OVERLAP_PX, max(_BLOCK_PX, size // 4 // _BLOCK_PX * _BLOCK_PX), size // 2)
    last_start = -(-(length - size) // _BLOCK_PX) * _BLOCK_PX
    covered = size
    while covered < length:
        seam = covered - overlap
        start = min(seam, last_start)
        piece = part(piece_at(start), seam - start, length - start)
        _feather(part(whole, seam, covered), part(piece, 0, overlap), axis)
        part(whole, covered, start + size).fill(part(piece, overlap, size))
        covered = start + size
    return whole


def _feather(old: Picture, new: Picture, axis: int) -> None:
    """In place. A piece is least sure near its own edge, so its outer eighth gets no weight."""
    for before, after in zip(old.arrays, new.arrays, strict=True):
        count = before.shape[axis]
        weight = np.clip(((np.arange(count, dtype=np.float32) + 0.5) / count - 0.125) / 0.75, 0, 1)
        weight = weight.reshape(-1, *[1] * (before.ndim - axis - 1))
        before[:] = np.rint(before * (1 - weight) + after * weight)
