"""The rival without learning: a textbook OpenCV filter for each factor, undone in reverse order."""

from collections.abc import Collection

import cv2
import numpy as np

from damenet.core import views
from damenet.core.frames import Frame
from damenet.mdur.camera import to_floats, to_frame

_MID_GREY = 0.45
_OVERVIEW_PX = 96


def restore_classically(frame_bgr: Frame, factors: Collection[str]) -> Frame:
    for factor, undo in _CHAIN.items():
        if factor in factors:
            frame_bgr = undo(frame_bgr)
    return frame_bgr


def _deblock(frame_bgr: Frame) -> Frame:
    return cv2.bilateralFilter(frame_bgr, 5, 25, 1.5)


def _denoise(frame_bgr: Frame) -> Frame:
    """A bilateral filter set by Immerkaer's noise estimate, and a blur of the colour planes."""
    luma, *chroma = cv2.split(cv2.cvtColor(frame_bgr, cv2.COLOR_BGR2YCrCb))
    second = np.array([1, -2, 1], np.float32)
    response = cv2.sepFilter2D(luma, cv2.CV_32F, second, second)
    sigma = float(np.abs(response).mean()) * np.sqrt(np.pi / 2) / 6
    planes = [cv2.bilateralFilter(luma, 5, 2.2 * sigma, 1.5)]
    planes += [cv2.GaussianBlur(plane, (0, 0), 2) for plane in chroma]
    return cv2.cvtColor(cv2.merge(planes), cv2.COLOR_YCrCb2BGR)


def _expose(frame_bgr: Frame) -> Frame:
    """The gamma that takes the mean to mid grey."""
    mean = np.clip(np.mean(cv2.mean(frame_bgr)[:3]) / 255, 0.01, 0.99)
    curve = np.linspace(0, 1, 256) ** (np.log(_MID_GREY) / np.log(mean))
    return cv2.LUT(frame_bgr, (255 * curve).round().astype(np.uint8))


def _brighten(frame_bgr: Frame) -> Frame:
    """Stretch the highlights back up, then set the gamma."""
    highlight = max(float(np.percentile(views.thumbnail(frame_bgr, _OVERVIEW_PX), 99.5)), 8)
    return _expose(cv2.convertScaleAbs(frame_bgr, alpha=max(1, 220 / highlight)))


def _darken(frame_bgr: Frame) -> Frame:
    mean = max(float(np.mean(cv2.mean(frame_bgr)[:3])) / 255, _MID_GREY)
    return cv2.convertScaleAbs(frame_bgr, alpha=_MID_GREY / mean)


def _sharpen(frame_bgr: Frame) -> Frame:
    return cv2.addWeighted(frame_bgr, 2, cv2.GaussianBlur(frame_bgr, (0, 0), 1.5), -1, 0)


def _remove_specks(frame_bgr: Frame, step_px: int) -> Frame:
    """Put the median of 5x5 pixels, `step_px` apart, in place of whatever is much brighter."""
    sparse = cv2.medianBlur(np.ascontiguousarray(frame_bgr[::step_px, ::step_px]), 5)
    median = cv2.resize(sparse, frame_bgr.shape[1::-1])
    excess = cv2.cvtColor(cv2.subtract(frame_bgr, median), cv2.COLOR_BGR2GRAY)
    return cv2.copyTo(median, (excess > 20).astype(np.uint8), frame_bgr.copy())


def _dehaze(frame_bgr: Frame) -> Frame:
    """He et al.'s dark channel prior, with the transmission found on a thumbnail."""
    overview = to_floats(views.thumbnail(frame_bgr, _OVERVIEW_PX))
    # A drone looking down sees no sky to measure the airlight by, hence the floor.
    airlight = max(float(np.percentile(overview, 99.9)), 0.8)
    dark = cv2.erode(overview.min(2), np.ones((15, 15), np.uint8))
    transmission = np.maximum(1 - 0.85 * cv2.GaussianBlur(dark, (0, 0), 8) / airlight, 0.2)
    gain = cv2.cvtColor(cv2.resize(1 / transmission, frame_bgr.shape[1::-1]), cv2.COLOR_GRAY2BGR)
    return to_frame((to_floats(frame_bgr) - airlight) * gain + airlight)


_CHAIN = {
    "artifact": _deblock,
    "noise": _denoise,
    "over_exposure": _darken,
    "low_light": _brighten,
    "blur": _sharpen,
    "snow": lambda frame_bgr: _remove_specks(frame_bgr, 3),
    "rain": lambda frame_bgr: _remove_specks(frame_bgr, 1),
    "haze": _dehaze,
}
