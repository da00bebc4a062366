"""Tell what is no camera's view of a scene: a blank or no-signal screen, or false colour.

The networks have never seen one, and would lift a black screen to grey or wash a thermal picture
out. Each rule reads only the thumbnail.
"""

import functools
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from damenet.core.frames import Frame

_SMALLEST_PX = 16
_FLAT_SHARE = 0.85
_EDGE_LEVELS = 24
_STATIC_SPREAD = 35
_STATIC_CHROMA = 8
_STATIC_SHAPE = 0.11  # pure noise keeps a twelfth of its spread in cells of 12x12

_BIN_LEVELS = 8
_NEAR_LEVELS = 20  # compression smears colour this far off a palette
_ON_PALETTE_SHARE = 0.75
_VIVID_LEVELS = 50
_VIVID_SHARE = 0.25
_COLOUR_MAPS = ("INFERNO", "MAGMA", "PLASMA", "HOT", "JET", "TURBO", "RAINBOW", "VIRIDIS")
_IRON_BGR = (
    *((0, 0, 0), (120, 0, 20), (155, 0, 100), (150, 5, 175), (95, 45, 210)),
    *((10, 95, 235), (0, 145, 250), (0, 200, 255), (90, 238, 255), (255, 255, 255)),
)


def is_scene(thumbnail_bgr: Frame, size_hw: tuple[int, ...]) -> bool:
    """`size_hw` is the picture's own. One that is too small to tell counts as a scene."""
    height, width = (min(side, len(thumbnail_bgr)) for side in size_hw)
    if min(height, width) < _SMALLEST_PX:
        return True
    # A small picture's thumbnail repeats pixels, which would look flat.
    view = cv2.resize(thumbnail_bgr, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
    grey = cv2.cvtColor(view, cv2.COLOR_BGR2GRAY)
    return not (_is_drawn(grey) or _is_static(view, grey) or _is_false_colour(view))


def _is_drawn(grey: Frame) -> bool:
    """Flat areas that meet in hard edges. Even thick fog or a black night has more soft steps."""
    steps = np.maximum(
        cv2.absdiff(grey[1:, 1:], grey[1:, :-1]), cv2.absdiff(grey[1:, 1:], grey[:-1, 1:])
    )
    flat, hard = np.count_nonzero(steps == 0), np.count_nonzero(steps > _EDGE_LEVELS)
    return bool(flat >= _FLAT_SHARE * steps.size and steps.size - flat - hard <= hard)


def _is_static(view_bgr: Frame, grey: Frame) -> bool:
    """An analogue receiver with no signal: strong noise, with no shapes and no colour in it."""
    cells = cv2.resize(grey, (8, 8), interpolation=cv2.INTER_AREA)
    spread = cv2.meanStdDev(grey)[1].item()
    return bool(
        spread > _STATIC_SPREAD
        and cells.std() < _STATIC_SHAPE * spread
        and _chroma(view_bgr).mean() < _STATIC_CHROMA
    )


def _is_false_colour(view_bgr: Frame) -> bool:
    """Nearly every colour lies on one of the palettes of thermal cameras, and many are vivid."""
    colours = np.ascontiguousarray(view_bgr[::2, ::2])
    is_vivid = _chroma(colours) > _VIVID_LEVELS
    if is_vivid.mean() < _VIVID_SHARE:
        return False
    is_near = _palettes()[tuple(cv2.split(colours // _BIN_LEVELS))]
    shares = np.minimum(is_near.mean(axis=(0, 1)), is_near[is_vivid].mean(axis=0))
    return bool(shares.max() >= _ON_PALETTE_SHARE)


def _chroma(view_bgr: Frame) -> Frame:
    blue, green, red = cv2.split(view_bgr)
    return cv2.subtract(cv2.max(cv2.max(blue, green), red), cv2.min(cv2.min(blue, green), red))


@functools.cache
def _palettes() -> NDArray[Any]:
    """(blue, green, red, palette) bool: whether a bin of colours is near that palette."""
    ramp = np.arange(256, dtype=np.uint8)[None]
    palettes = [cv2.applyColorMap(ramp, getattr(cv2, f"COLORMAP_{name}")) for name in _COLOUR_MAPS]
    palettes.append(cv2.resize(np.array([_IRON_BGR], np.uint8), (256, 1)))
    centres = np.arange(_BIN_LEVELS // 2, 256, _BIN_LEVELS, dtype=np.int32)
    is_near = np.zeros((len(palettes), *[len(centres)] * 3), bool)
    for near, palette in zip(is_near, palettes, strict=True):
        for blue, green, red in (centres - palette[0, ::3, :, None]) ** 2:
            near |= blue[:, None, None] + green[:, None] + red <= _NEAR_LEVELS**2
    return np.ascontiguousarray(np.moveaxis(is_near, 0, -1))
