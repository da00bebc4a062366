"""The tone curve in its table form, and its application in OpenCV.

`tone` is (5, 16, 64). The first four planes are tables over a map's value (rows, 0 to 1) and the
square root of luma (columns, 0 to 1): the new luma, a gain on colour, and offsets of Cr and Cb.
The fifth is that map, over the whole frame. Any mix of two tones is a tone.
"""

import math
import threading

import cv2
import numpy as np

from damenet.core.frames import Floats, Frame
from damenet.core.threads import share_out

TABLE_SHAPE = (5, 16, 64)
MAP_PLANE = 4
TOP = 242 / 255
"""Colour gain stops where it would take a channel past this, so that nothing new is clipped."""

_GAIN_STEPS = 32  # to a unit of colour gain
_ROWS = 256
_TOP_LEVEL = round(255 * TOP)
_ROUNDING_LEVELS = 2  # by which a channel may differ from what its rounded chroma says
_STRIP_PX = 90_000  # stays in the cache, and OpenCV does not wake its own threads for it


_COLUMNS = np.sqrt(np.linspace(0, 1, 256, dtype=np.float32)) * (TABLE_SHAPE[2] - 1)
_LEFT = np.minimum(_COLUMNS.astype(int), TABLE_SHAPE[2] - 2)
_RIGHT_SHARE = (_COLUMNS - _LEFT).astype(np.float32)
_ROWS_A_KNOT = (_ROWS - 1) // (TABLE_SHAPE[1] - 1)
_SCALES = np.array([255, _GAIN_STEPS, 255, 255], np.float32)[:, None, None]
_BIASES = np.array([0, 0, 128, 128], np.float32)[:, None, None]
_MOST = np.array([np.inf, 127, np.inf, np.inf], np.float32)[:, None, None]
"""A gain of almost 4, which no model reaches, fits a signed byte: those multiply twice as fast."""


def apply_table(frame_bgr: Frame, tone: Floats) -> Frame:
    """A new frame under `tone` (5, 16, 64). Every full-size pass is in 8 or 16 bits."""
    height, width = frame_bgr.shape[:2]
    # The map is enlarged in two steps: rounded at its own size, it would show its cells.
    coarse = cv2.resize(tone[MAP_PLANE], (min(width, 256), min(height, 128)))
    rows = cv2.resize(cv2.convertScaleAbs(coarse, alpha=_ROWS - 1), (width, height))
    table, toned = _table(tone), np.empty(frame_bgr.shape, np.uint8)
    step = max(1, _STRIP_PX // width)
    strips = [slice(top, top + step) for top in range(0, height, step)]
    benches: dict[tuple[int, int], _Bench] = {}

    def work(strip: slice) -> None:
        key = threading.get_ident(), len(rows[strip])
        if key not in benches:
            benches[key] = _Bench(rows[strip].shape)
        benches[key].apply(frame_bgr[strip], rows[strip], table, toned[strip])

    share_out(work, strips)
    return toned


class _Bench:
    """The planes in which one thread works on strip after strip, so that they stay in the cache."""

    def __init__(self, size_hw: tuple[int, ...]) -> None:
        planes = _staggered(10, size_hw)
        self._given, self._found, self._spare = planes[:3], planes[3:7], planes[7:]
        self._pairs = np.empty((*size_hw, 2), np.uint8)
        self._entries = np.empty((*size_hw, 1), np.uint32)
        (self._merged,) = _staggered(1, (*size_hw, 3))

    def apply(self, strip_bgr: Frame, rows: Frame, table: Frame, toned: Frame) -> None:
        ycrcb = cv2.cvtColor(strip_bgr, cv2.COLOR_BGR2YCrCb, self._merged)
        luma, *chroma = cv2.split(ycrcb, self._given)
        places = cv2.merge([luma, rows], self._pairs).view("<u2")
        table.take(places, out=self._entries, mode="clip")  # the quickest mode
        lit, gain, *offsets = cv2.split(self._entries.view(np.uint8), self._found)
        if _may_pass_top(lit, gain, *chroma):
            cv2.min(gain, self._most_gain(strip_bgr, luma, lit), gain)

        for plane, offset in zip(chroma, offsets, strict=True):
            signed = np.bitwise_xor(plane, 128, plane).view(np.int8)
            cv2.multiply(signed, gain.view(np.int8), signed, 1 / _GAIN_STEPS)
            cv2.add(signed, offset.view(np.int8), signed)
            np.bitwise_xor(plane, 128, plane)
        cv2.cvtColor(cv2.merge([lit, *chroma], self._merged), cv2.COLOR_YCrCb2BGR, toned)

    def _most_gain(self, strip_bgr: Frame, luma: Frame, lit: Frame) -> Frame:
        highest, room, used = cv2.split(strip_bgr, self._spare)
        cv2.max(cv2.max(highest, room, highest), used, highest)
        cv2.addWeighted(highest, 1, luma, -1, 1, used)
        room.fill(_TOP_LEVEL)
        cv2.addWeighted(cv2.max(highest, room, room), 1, lit, -1, 1, room)
        return cv2.divide(room, used, room, _GAIN_STEPS)


def _may_pass_top(lit: Frame, gain: Frame, cr: Frame, cb: Frame) -> bool:
    """Whether the most light, gain and colour of a strip would pass `TOP`, were they one pixel."""
    room = _TOP_LEVEL - int(lit.max())
    if room <= 0:
        return True
    red, blue = 1.403 * (int(cr.max()) - 128), 1.773 * (int(cb.max()) - 128)
    green = 0.714 * (128 - int(cr.min())) + 0.344 * (128 - int(cb.min()))
    return (max(red, green, blue) + _ROUNDING_LEVELS) * int(gain.max()) > room * _GAIN_STEPS


def _staggered(count: int, shape: tuple[int, ...]) -> list[Frame]:
    """Empty arrays that are not aligned in memory, either with each other or with a vector.

    Into aligned ones, OpenCV's `split` and `merge` write past the cache, up to ten times as slowly.
    """
    size = math.prod(shape)
    return [row[1 : size + 1].reshape(shape) for row in np.empty((count, size + 1 | 1), np.uint8)]


def _table(tone: Floats) -> Frame:
    """(256 * 256,) uint32, by map value and luma: a byte for each plane, all but luma signed."""
    knots = np.clip(tone[:MAP_PLANE] * _SCALES + _BIASES, 0, _MOST)
    # No matrix products: they would wake BLAS's threads, which then spin on every core.
    wide = knots[..., _LEFT] + np.diff(knots)[..., _LEFT] * _RIGHT_SHARE
    tall = (cv2.resize(plane, (256, _ROWS_A_KNOT * len(plane))) for plane in wide)
    lit, gain, *offsets = (cv2.convertScaleAbs(p[_ROWS_A_KNOT // 2 :][:_ROWS]) for p in tall)
    signed = (np.bitwise_xor(offset, 128) for offset in offsets)
    return cv2.merge([lit, gain, *signed]).view(np.uint32).ravel()
