"""Turn a decoded video frame into BGR, with the colours that a player shows."""

from functools import cache

import av
import cv2
import numpy as np
from av.video.plane import VideoPlane
from av.video.reformatter import ColorRange

from damenet.core.frames import Floats, Frame

EXACT_SCALING = 0x2 | 0x40000 | 0x2000
"""swscale's bilinear, accurate_rnd and full_chroma_int. Its fast path darkens by a level or two."""

# Matrices as ITU-T H.273 numbers them, and the share of red and of blue in their luma.
_BT709, _UNSTATED, _BT601 = 1, 2, 6
_RED_BLUE = {_BT709: (0.2126, 0.0722), 5: (0.299, 0.114), _BT601: (0.299, 0.114)}
_PLANAR = frozenset(f"yuv{j}{chroma}p" for j in ("", "j") for chroma in (420, 422, 444))
_FIXED_POINT = 1024  # cv2.transform rounds its weights to this


def to_bgr(frame: av.VideoFrame) -> Frame:
    """(H, W, 3) uint8 BGR, in memory of its own. The frame is not turned upright.

    The usual 8-bit formats go through OpenCV, which at 720p on one x86-64 core takes a third of
    the time of swscale's exact path.
    """
    name, matrix = frame.format.name, frame.colorspace
    full_range = frame.color_range == ColorRange.JPEG or name.startswith("yuvj")
    guess = None
    if matrix == _UNSTATED:  # players go by the size, but JPEG is BT.601 at any
        is_hd = (frame.width >= 1280 or frame.height > 576) and not name.startswith("yuvj")
        matrix, guess = (_BT709, "itu709") if is_hd else (_BT601, "itu601")
    if name not in _PLANAR or matrix not in _RED_BLUE or frame.interlaced_frame:
        converted = frame.reformat(
            format="bgr24", src_colorspace=guess, interpolation=EXACT_SCALING, threads=1
        )
        return converted.to_ndarray().copy()
    luma, *chroma = (_samples(plane) for plane in frame.planes)
    if chroma[0].shape != luma.shape:
        chroma = [cv2.resize(plane, (frame.width, frame.height)) for plane in chroma]
    return cv2.transform(cv2.merge([luma, *chroma]), _yuv_to_bgr(matrix, full_range))


def _samples(plane: VideoPlane) -> Frame:
    rows = np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, -1)
    return rows[:, : plane.width]


@cache
def _yuv_to_bgr(matrix: int, full_range: bool) -> Floats:
    """(3, 4): the weights of Y, U and V, and an offset."""
    red, blue = _RED_BLUE[matrix]
    green, from_u, from_v = 1 - red - blue, 2 * (1 - blue), 2 * (1 - red)
    weights = np.array(
        [[1, from_u, 0], [1, -from_u * blue / green, -from_v * red / green], [1, 0, from_v]]
    )
    if not full_range:
        weights *= [255 / 219, 255 / 224, 255 / 224]
    weights = np.round(weights * _FIXED_POINT) / _FIXED_POINT  # first, so that grey stays grey
    return np.column_stack([weights, -weights @ [0 if full_range else 16, 128, 128]])
