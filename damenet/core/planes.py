"""A frame in 4:2:0, as the video restorer takes it: six half-size planes of uint8.

The first four hold the luma of each 2x2 cell, row by row. Cr and Cb follow, in JPEG's full range.
"""

from typing import Any, TypeAlias

import cv2
import numpy as np
from numpy.typing import NDArray

from damenet.core.frames import Frame
from damenet.core.yuv import JPEG, Yuv

Planes: TypeAlias = NDArray[Any]
"""(6, H/2, W/2) uint8."""
LUMA_PLANES = 4
UNBLUR = np.array([-1, 8, -1], np.float32) / 6  # enlarging would take colour from small things


def to_planes(frame_bgr: Frame) -> Planes:
    """Both sides must be even."""
    height, width = frame_bgr.shape[:2]
    half = cv2.resize(frame_bgr, (width // 2, height // 2), interpolation=cv2.INTER_AREA)
    planes = np.empty((6, height // 2, width // 2), np.uint8)
    cv2.split(cv2.cvtColor(half, cv2.COLOR_BGR2YCrCb), list(planes[3:]))
    pack_luma(cv2.cvtColor(frame_bgr, cv2.COLOR_BGR2GRAY), planes)
    return planes


def from_planes(planes: Planes) -> Frame:
    return crisp_bgr(unpacked(planes))


def packed(yuv: Yuv) -> Planes:
    """From 4:2:0 in the JPEG coding, with even sides."""
    planes = np.empty((6, *yuv.cr.shape), np.uint8)
    planes[LUMA_PLANES], planes[LUMA_PLANES + 1] = yuv.cr, yuv.cb
    pack_luma(yuv.luma, planes)
    return planes


def unpacked(planes: Planes) -> Yuv:
    """In memory of its own."""
    cr, cb = planes[LUMA_PLANES:].copy()
    return Yuv(unpack_luma(planes), cb, cr, JPEG)


def crisp_bgr(yuv: Yuv) -> Frame:
    """From 4:2:0 in the JPEG coding, for a frame that came as BGR and should keep its colour."""
    height, width = yuv.luma.shape
    crisp = (cv2.sepFilter2D(plane, -1, UNBLUR, UNBLUR) for plane in (yuv.cr, yuv.cb))
    chroma = [cv2.resize(plane, None, fx=2, fy=2)[:height, :width] for plane in crisp]
    return cv2.cvtColor(cv2.merge([yuv.luma, *chroma]), cv2.COLOR_YCrCb2BGR)


def pack_luma(luma: Frame, planes: Planes) -> None:
    """Write an (H, W) picture into the first four of `planes`."""
    cells = luma.reshape(len(luma) // 2, 2, -1, 2)
    for row in (0, 1):
        cv2.split(cells[:, row], list(planes[2 * row : 2 * row + 2]))


def unpack_luma(planes: Planes) -> Frame:
    """(H, W) uint8."""
    height, width = planes.shape[1:]
    cells = np.empty((height, 2, width, 2), np.uint8)
    for row in (0, 1):
        cv2.merge(list(planes[2 * row : 2 * row + 2]), cells[:, row])
    return cells.reshape(2 * height, 2 * width)
