"""The tone curve in its table form, and its application in OpenCV.

`tone` is (5, 16, 64). The first four planes are tables over a map's value (rows, 0 to 1) and the
square root of luma (columns, 0 to 1): the new luma, a gain on colour, and offsets of Cr and Cb.
The fifth is that map, over the whole frame. Any mix of two tones is a tone.
"""

import math
from functools import partial

import cv2
import numpy as np

from damenet.core.frames import Floats, Frame
from damenet.core.threads import share_out
from damenet.core.yuv import Yuv, resized

TABLE_SHAPE = (5, 16, 64)
MAP_PLANE = 4
TOP = 242 / 255
"""No channel is taken past this, so that nothing new is clipped.

A pixel that would pass it is lifted less, so an orange vest stays orange. What is still too much
then comes off its colour gain.
"""

_GAIN_STEPS = 24  # to a unit of colour gain
_ROWS = 256
_TOP_LEVEL = round(255 * TOP)
_ROUNDING_LEVELS = 2  # by which a channel may differ from what its rounded chroma says
_STRIP_PX = 45_000  # stays in the cache, and OpenCV does not wake its own threads for it


_COLUMNS = np.sqrt(np.linspace(0, 1, 256, dtype=np.float32)) * (TABLE_SHAPE[2] - 1)
_LEFT = np.minimum(_COLUMNS.astype(int), TABLE_SHAPE[2] - 2)
_RIGHT_SHARE = (_COLUMNS - _LEFT).astype(np.float32)
_ROWS_A_KNOT = (_ROWS - 1) // (TABLE_SHAPE[1] - 1)
_SCALES = np.array([255, _GAIN_STEPS, 255, 255], np.float32)[:, None, None]
_BIASES = np.array([0, 0, 128, 128], np.float32)[:, None, None]
_MOST = np.array([np.inf, 127, np.inf, np.inf], np.float32)[:, None, None]
"""A gain of over 5, which no model reaches, fits a signed byte: those multiply twice as fast."""


def apply_table(frame_bgr: Frame, tone: Floats) -> Frame:
    """A new frame under `tone` (5, 16, 64). Every full-size pass is in 8 or 16 bits."""
    rows, table = _rows(tone, frame_bgr.shape), _table(tone)
    toned = np.empty(frame_bgr.shape, np.uint8)

    def work(strip: slice) -> None:
        ycrcb = cv2.cvtColor(frame_bgr[strip], cv2.COLOR_BGR2YCrCb)
        luma, cr, cb = cv2.split(ycrcb, _staggered(3, ycrcb.shape[:2]))
        lit = _toned(luma, cr, cb, rows[strip], table)[1]
        (merged,) = _staggered(1, ycrcb.shape)
        cv2.cvtColor(cv2.merge([lit, cr, cb], merged), cv2.COLOR_YCrCb2BGR, toned[strip])

    share_out(work, _strips(frame_bgr.shape))
    return toned


def apply_table_yuv(yuv: Yuv, tone: Floats) -> Yuv:
    """The same for planes in the JPEG coding, or in that coding with more bits."""
    if yuv.coding.bits > 8:
        return _in_floats(yuv, tone)
    table, small_hw = _table(tone), yuv.cr.shape
    rows, small_rows = _rows(tone, yuv.luma.shape), _rows(tone, small_hw)
    lumas, small = table.view(np.uint8)[::4].copy(), resized(yuv.luma, small_hw)
    luma, cr, cb, dimming = np.empty_like(rows), yuv.cr.copy(), yuv.cb.copy(), small_rows.copy()

    def light(strip: slice) -> None:
        lumas.take(_places(yuv.luma[strip], rows[strip]), out=luma[strip], mode="clip")

    def colour(strip: slice) -> None:
        wanted, lit = _toned(small[strip], cr[strip], cb[strip], small_rows[strip], table)
        np.subtract(wanted, lit, dimming[strip])

    jobs = [partial(colour, strip) for strip in _strips(small_hw)]
    share_out(lambda job: job(), jobs + [partial(light, strip) for strip in _strips(luma.shape)])
    if dimming.any():
        luma -= np.minimum(luma, resized(dimming, luma.shape))
    return Yuv(luma, cb, cr, yuv.coding)


def _toned(luma: Frame, cr: Frame, cb: Frame, rows: Frame, table: Frame) -> tuple[Frame, Frame]:
    """The chroma is changed in place. Gives the table's luma, and that which leaves colour room."""
    entries = table.take(_places(luma, rows), mode="clip")[..., None]  # the quickest mode
    wanted, gain, *offsets = cv2.split(entries.view(np.uint8), _staggered(4, luma.shape))
    lit = wanted
    if _may_pass_top(wanted, gain, cr, cb):
        lit, gain = _levels_within_top(luma, _above_luma(cr, cb, 128), wanted, gain)
    for plane, offset in zip((cr, cb), offsets, strict=True):
        signed = np.bitwise_xor(plane, 128, plane).view(np.int8)
        cv2.multiply(signed, gain.view(np.int8), signed, 1 / _GAIN_STEPS)
        cv2.add(signed, offset.view(np.int8), signed)
        np.bitwise_xor(plane, 128, plane)
    return wanted, lit


def _places(luma: Frame, rows: Frame) -> Frame:
    return cv2.merge([luma, rows], *_staggered(1, (*luma.shape, 2))).view("<u2")[..., 0]


def _in_floats(yuv: Yuv, tone: Floats) -> Yuv:
    white, middle = np.float32((1 << yuv.coding.bits) - 1), np.float32(1 << yuv.coding.bits - 1)
    luma = yuv.luma / white
    cr, cb = ((resized(plane, luma.shape) - middle) / white for plane in (yuv.cr, yuv.cb))
    rows = cv2.resize(tone[MAP_PLANE], luma.shape[::-1]) * (TABLE_SHAPE[1] - 1)
    columns = np.sqrt(luma) * (TABLE_SHAPE[2] - 1)
    wanted, gain, *offsets = (
        cv2.remap(plane, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        for plane in tone[:MAP_PLANE]
    )
    lit, gain = _within_top(luma, _above_luma(cr, cb, 0), wanted, gain)
    cr, cb = (
        resized(gain * plane + offset, yuv.cr.shape) + middle / white
        for plane, offset in zip((cr, cb), offsets, strict=True)
    )
    luma, cb, cr = (np.rint(x.clip(0, 1) * white).astype(np.uint16) for x in (lit, cb, cr))
    return Yuv(luma, cb, cr, yuv.coding)


def _within_top(luma: Floats, used: Floats, lit: Floats, gain: Floats) -> tuple[Floats, Floats]:
    """The new luma and colour gain of pixels whose highest channel is `used` above their luma."""
    top, used = np.maximum(luma + used, TOP), used + 1 / 255
    lit = np.minimum(lit, np.maximum(lit * top / np.maximum(lit + gain * used, TOP), luma))
    return lit, np.minimum(gain, (np.maximum(top - lit, 0) + 1 / 255) / used)


def _levels_within_top(luma: Frame, used: Frame, lit: Frame, gain: Frame) -> tuple[Frame, Frame]:
    """`_within_top` in 8 bits. Only the few pixels that are lifted too far go through floats."""
    highest = cv2.add(luma, used)
    used, top = highest - luma, np.maximum(highest, _TOP_LEVEL)
    coloured = cv2.multiply(gain, used, scale=1 / _GAIN_STEPS)
    at = np.flatnonzero((coloured > cv2.subtract(top, lit)) & (lit > luma))
    if at.size:
        units = (luma, 255), (used, 255), (lit, 255), (gain, _GAIN_STEPS)
        dimmed, _ = _within_top(*(x.take(at) * np.float32(1 / unit) for x, unit in units))
        lit = lit.copy()
        lit.put(at, dimmed * 255 + 0.5)
    room = cv2.addWeighted(top, 1, lit, -1, 1)
    most = cv2.divide(room, cv2.addWeighted(highest, 1, luma, -1, 1), scale=_GAIN_STEPS)
    return lit, np.minimum(gain, most)


def _above_luma(cr: Frame, cb: Frame, middle: float) -> Frame:
    """How far the highest of red, green and blue lies above luma."""
    red, green, blue = (
        cv2.addWeighted(cr, of_cr, cb, of_cb, -middle * (of_cr + of_cb))
        for of_cr, of_cb in ((1.403, 0), (-0.714, -0.344), (0, 1.773))
    )
    return np.maximum(np.maximum(red, green, out=red), blue, out=red)


def _may_pass_top(lit: Frame, gain: Frame, cr: Frame, cb: Frame) -> bool:
    """Whether the most light, gain and colour of a strip would pass `TOP`, were they one pixel."""
    room = _TOP_LEVEL - int(lit.max())
    if room <= 0:
        return True
    red, blue = 1.403 * (int(cr.max()) - 128), 1.773 * (int(cb.max()) - 128)
    green = 0.714 * (128 - int(cr.min())) + 0.344 * (128 - int(cb.min()))
    return (max(red, green, blue) + _ROUNDING_LEVELS) * int(gain.max()) > room * _GAIN_STEPS


def _rows(tone: Floats, shape: tuple[int, ...]) -> Frame:
    """The map, enlarged in two steps: rounded at its own size, it would show its cells."""
    height, width = shape[:2]
    coarse = cv2.resize(tone[MAP_PLANE], (min(width, 256), min(height, 128)))
    return cv2.resize(cv2.convertScaleAbs(coarse, alpha=_ROWS - 1), (width, height))


def _strips(shape: tuple[int, ...]) -> list[slice]:
    step = max(1, _STRIP_PX // shape[1])
    return [slice(top, top + step) for top in range(0, shape[0], step)]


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
