"""A picture as luma and two planes of chroma, and the arithmetic between its codings and BGR."""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from damenet.core.frames import Floats, Frame

# Matrices as ITU-T H.273 numbers them, and the share of red and of blue in their luma.
BT709, BT601, BT2020 = 1, 6, 9
RED_BLUE = {
    BT709: (0.2126, 0.0722),
    5: (0.299, 0.114),
    BT601: (0.299, 0.114),
    BT2020: (0.2627, 0.0593),
}
_FIXED_POINT = 1024  # cv2.transform rounds its weights for 8 bits to this
_TINT_STEPS = 3  # to a level of what colour adds to luma, which then still fits a sample


class Coding(NamedTuple):
    """What a video's samples mean."""

    matrix: int = BT601
    full_range: bool = False
    bits: int = 8

    @property
    def dtype(self) -> type[np.uint8 | np.uint16]:
        return np.uint8 if self.bits == 8 else np.uint16


JPEG = Coding(BT601, full_range=True)
"""The coding in which the video network and the tone curve work."""


class Yuv(NamedTuple):
    """Three planes of the coding's `dtype`. The chroma may be smaller than the luma."""

    luma: Frame
    cb: Frame
    cr: Frame
    coding: Coding


def yuv_to_bgr(yuv: Yuv) -> Frame:
    chroma = [resized(plane, yuv.luma.shape) for plane in (yuv.cb, yuv.cr)]
    bgr = cv2.transform(cv2.merge([yuv.luma, *chroma]), decoding(yuv.coding))
    return bgr if yuv.coding.bits == 8 else cv2.convertScaleAbs(bgr)


def bgr_to_yuv(frame_bgr: Frame, coding: Coding, chroma_hw: tuple[int, ...]) -> Yuv:
    samples = cv2.transform(frame_bgr.astype(coding.dtype, copy=False), encoding(coding))
    luma, cb, cr = cv2.split(_limited(samples, coding))
    return Yuv(luma, resized(cb, chroma_hw), resized(cr, chroma_hw), coding)


def recoded(yuv: Yuv, coding: Coding, chroma_hw: tuple[int, ...]) -> Yuv:
    """The same picture in another coding. Planes that need no change are shared."""
    cb, cr = (resized(plane, chroma_hw) for plane in (yuv.cb, yuv.cr))
    if coding == yuv.coding:
        return Yuv(yuv.luma, cb, cr, coding)
    # Grey stays grey, so the new chroma depends on the old chroma alone.
    (gain, *to_luma), (_, *to_cb), (_, *to_cr) = recoding(yuv.coding, coding).tolist()
    depth = cv2.CV_8U if coding.bits == 8 else cv2.CV_16U
    cb_new, cr_new = (
        cv2.addWeighted(cb, of_cb, cr, of_cr, offset, dtype=depth)
        for of_cb, of_cr, offset in (to_cb, to_cr)
    )
    of_cb, of_cr, offset = to_luma
    middle, scale = 1 << yuv.coding.bits - 1, _TINT_STEPS / gain
    centre = middle * (1 - scale * (of_cb + of_cr))
    tint = resized(cv2.addWeighted(cb, scale * of_cb, cr, scale * of_cr, centre), yuv.luma.shape)
    luma = cv2.addWeighted(yuv.luma, gain, tint, 1 / scale, offset - centre / scale, dtype=depth)
    return Yuv(_limited(luma, coding), _limited(cb_new, coding), _limited(cr_new, coding), coding)


def resized(plane: Frame, size_hw: tuple[int, ...]) -> Frame:
    """The plane itself, if it has that size."""
    if plane.shape[:2] == size_hw:
        return plane
    method = cv2.INTER_AREA if size_hw[1] < plane.shape[1] else cv2.INTER_LINEAR
    return cv2.resize(plane, size_hw[::-1], interpolation=method)


@cache
def recoding(old: Coding, new: Coding) -> Floats:
    """(3, 4): for each of the new Y, Cb and Cr, the weights of the old three and an offset."""
    return (np.linalg.inv(_exact(new)) @ _exact(old))[:3]


@cache
def decoding(coding: Coding) -> Floats:
    """(3, 4): for each of blue, green and red, the weights of Y, Cb and Cr and an offset."""
    weights = _exact(coding)[:3, :3]
    if coding.bits == 8:  # rounded first, so that grey stays grey
        weights = np.round(weights * _FIXED_POINT) / _FIXED_POINT
    return np.column_stack([weights, -weights @ black(coding)])


@cache
def encoding(coding: Coding) -> Floats:
    """(3, 4): for each of Y, Cb and Cr, the weights of blue, green and red and an offset."""
    exact = np.linalg.inv(_exact(coding))[:3, :3]
    weights = np.round(exact * _FIXED_POINT) / _FIXED_POINT
    weights[:, 1] += np.round((exact - weights).sum(axis=1) * _FIXED_POINT) / _FIXED_POINT
    return np.column_stack([weights, black(coding)])


@cache
def _exact(coding: Coding) -> Floats:
    """(4, 4), from (Y, Cb, Cr, 1) to (blue, green, red, 1) in levels of 255."""
    red, blue = RED_BLUE[coding.matrix]
    green, from_u, from_v = 1 - red - blue, 2 * (1 - blue), 2 * (1 - red)
    weights = np.array(
        [[1, from_u, 0], [1, -from_u * blue / green, -from_v * red / green], [1, 0, from_v]]
    )
    limited = np.array([219, 224, 224]) << coding.bits - 8
    weights *= 255 / ((1 << coding.bits) - 1 if coding.full_range else limited)
    return np.vstack([np.column_stack([weights, -weights @ black(coding)]), [0, 0, 0, 1]])


def black(coding: Coding) -> Floats:
    """Its Y, Cb and Cr."""
    return np.array([0 if coding.full_range else 16, 128, 128]) << coding.bits - 8


def _limited(samples: Frame, coding: Coding) -> Frame:
    return samples if coding.bits == 8 else np.minimum(samples, (1 << coding.bits) - 1, out=samples)
