"""Fit a picture of any size to a graph: pad it, or cut it into tiles and feather them together."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from damenet.bundle.manifest import SizeRule
from damenet.core.frames import Frame

_WHOLE_HW = (1080, 1920)  # a frame of up to this area goes through in one piece
_TILE_PX = 1024
_OVERLAP_PX = 128
_BLOCK_PX = 8  # tiles start on the compression grid, as training crops do


class Tile(NamedTuple):
    pixels: Frame
    """(h, w, 3), padded to a size that the graph takes."""
    window: tuple[float, float, float, float]
    """Top, left, bottom and right, padding included, as shares of the whole picture."""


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


def cut_tile(picture: Frame, tile_hw: tuple[int, int], top: int = 0, left: int = 0) -> Tile:
    """The tile at this corner. Where it passes the picture's edge, the picture is mirrored."""
    height, width = picture.shape[:2]
    bottom, right = top + tile_hw[0], left + tile_hw[1]
    pixels = picture[top:bottom, left:right]
    if pixels.shape[:2] != tile_hw:
        below, beside = max(0, bottom - height), max(0, right - width)
        pixels = cv2.copyMakeBorder(pixels, 0, below, 0, beside, cv2.BORDER_REFLECT)
    window = (top / height, left / width, bottom / height, right / width)
    return Tile(np.ascontiguousarray(pixels), window)


def map_tiles(picture: Frame, rule: SizeRule, process: Callable[[Tile], Frame]) -> Frame:
    """Apply `process` to every tile, and join the results into a picture of the same size."""
    height, width = picture.shape[:2]
    tile_hw = tile_size((height, width), rule)

    def strip(top: int) -> Frame:
        def tile(left: int) -> Frame:
            return process(cut_tile(picture, tile_hw, top, left))

        return _joined(tile, width, tile_hw[1], axis=1)

    return np.ascontiguousarray(_joined(strip, height, tile_hw[0], axis=0))


def _joined(piece_at: Callable[[int], Frame], length: int, size: int, axis: int) -> Frame:
    """Lay overlapping pieces of `size` along one axis until they cover `length`."""
    piece = piece_at(0).swapaxes(0, axis)
    if length <= size:
        return piece[:length].swapaxes(0, axis)
    shape = list(piece.swapaxes(0, axis).shape)
    shape[axis] = length
    whole = np.empty(shape, np.uint8)
    along = whole.swapaxes(0, axis)
    along[:size] = piece

    overlap = min(_OVERLAP_PX, max(_BLOCK_PX, size // 4 // _BLOCK_PX * _BLOCK_PX), size // 2)
    # A piece is least sure near its own edge, so the outer eighth of the overlap gets no weight.
    position = (np.arange(overlap, dtype=np.float32) + 0.5) / overlap
    weight = np.clip((position - 0.125) / 0.75, 0, 1)[:, None, None]
    last_start = -(-(length - size) // _BLOCK_PX) * _BLOCK_PX
    covered = size
    while covered < length:
        seam = covered - overlap
        start = min(seam, last_start)
        piece = piece_at(start).swapaxes(0, axis)[seam - start : length - start]
        along[seam:covered] = np.rint(along[seam:covered] * (1 - weight) + piece[:overlap] * weight)
        along[covered : start + size] = piece[overlap:]
        covered = start + size
    return whole
