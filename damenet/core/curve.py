"""The tone curve in its table form, and its application in OpenCV.

`tone` is (5, 16, 64). The first four planes are tables over a map's value (rows, 0 to 1) and the
square root of luma (columns, 0 to 1): the new luma, a gain on colour, and offsets of Cr and Cb.
The fifth is that map, over the whole frame. Any mix of two tones is a tone.
"""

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
_STRIP_PX = 60_000  # a strip's planes stay in the cache, and in memory that is used again


def _interpolation(places: Floats, knots: int) -> Floats:
    distance = places[:, None] * (knots - 1) - np.arange(knots)
    return np.maximum(0, 1 - np.abs(distance)).astype(np.float32)


_DOWN = _interpolation(np.linspace(0, 1, _ROWS), TABLE_SHAPE[1])
_ACROSS = _interpolation(np.sqrt(np.linspace(0, 1, 256)), TABLE_SHAPE[2]).T.copy()
_SCALES = np.array([255, _GAIN_STEPS, 255, 255], np.float32)[:, None, None]
_BIASES = np.array([0, 0, 128, 128], np.float32)[:, None, None]


def apply_table(frame_bgr: Frame, tone: Floats) -> Frame:
    """A new frame under `tone` (5, 16, 64). Every full-size pass is in 8 or 16 bits."""
    height, width = frame_bgr.shape[:2]
    # The map is enlarged in two steps: rounded at its own size, it would show its cells.
    coarse = cv2.resize(tone[MAP_PLANE], (min(width, 256), min(height, 128)))
    rows = cv2.resize(cv2.convertScaleAbs(coarse, alpha=_ROWS - 1), (width, height))
    table, toned = _table(tone), np.empty(frame_bgr.shape, np.uint8)
    step = max(1, _STRIP_PX // width)
    strips = [slice(top, top + step) for top in range(0, height, step)]
    share_out(lambda strip: _apply(frame_bgr[strip], rows[strip], table, toned[strip]), strips)
    return toned


def _apply(strip_bgr: Frame, rows: Frame, table: Frame, toned: Frame) -> None:
    luma, *chroma = cv2.split(cv2.cvtColor(strip_bgr, cv2.COLOR_BGR2YCrCb))
    places = cv2.merge([luma, rows]).view("<u2")
    lit, gain, *offsets = cv2.split(table.take(places, mode="wrap").view(np.uint8))  # unchecked

    blue, green, red = cv2.split(strip_bgr)
    highest = cv2.max(cv2.max(blue, green), red)
    room = cv2.subtract(cv2.max(highest, np.full_like(luma, round(255 * TOP))), lit)
    used = cv2.max(cv2.subtract(highest, luma), np.ones_like(luma))
    gain = cv2.min(gain, cv2.divide(room, used, scale=_GAIN_STEPS))
    coloured = []
    for plane, offset in zip(chroma, offsets, strict=True):
        signed = np.bitwise_xor(plane, 128).view(np.int8)
        scaled = cv2.multiply(signed, gain, None, 1 / _GAIN_STEPS, cv2.CV_8S)
        coloured.append(cv2.add(scaled, offset.view(np.int8)).view(np.uint8) ^ 128)
    cv2.cvtColor(cv2.merge([lit, *coloured]), cv2.COLOR_YCrCb2BGR, toned)


def _table(tone: Floats) -> Frame:
    """(256 * 256,) uint32, by map value and luma: a byte for each plane, the offsets signed."""
    planes = _DOWN @ (np.maximum(tone[:MAP_PLANE] * _SCALES + _BIASES, 0) @ _ACROSS)
    lit, gain, *offsets = (cv2.convertScaleAbs(plane) for plane in planes)
    signed = (np.bitwise_xor(offset, 128) for offset in offsets)
    return cv2.merge([lit, gain, *signed]).view(np.uint32).ravel()
