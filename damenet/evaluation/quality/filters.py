"""The rivals without learning: textbook filters from OpenCV and FFmpeg."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from itertools import islice

import av
import av.filter
import cv2
import numpy as np

from damenet.core import views
from damenet.core.factors import FACTORS
from damenet.core.frames import Floats, Frame
from damenet.mdur.camera import to_floats, to_frame

CHAIN = "chain"
TREATS = {
    "clahe": ("haze", "low_light"),
    "dark_channel": ("haze",),
    "gamma": ("low_light", "over_exposure"),
    "nlmeans": ("noise", "artifact"),
    CHAIN: FACTORS,
    "tmedian": ("rain", "snow", "noise"),
    "atadenoise": ("rain", "snow", "noise"),
}
"""Every filter, and the factors that it is meant for."""
TEMPORAL = {
    "tmedian": "radius=1",
    # The default thresholds, 0.02 and 0.04, would leave the benchmark's noise as it is.
    "atadenoise": "0a=0.2:1a=0.2:2a=0.2:0b=0.5:1b=0.5:2b=0.5",
}
"""FFmpeg's filters that look across frames, later ones too, and their options."""
_MID_GREY = 0.45
_OVERVIEW_PX = 96


def filter_photo(name: str, frame_bgr: Frame, factors: Collection[str] = ()) -> Frame:
    """Only the chain is told the `factors`: it undoes each, in reverse order."""
    if name != CHAIN:
        return _SINGLE[name](frame_bgr)
    for factor, undo in _CHAIN.items():
        if factor in factors:
            frame_bgr = undo(frame_bgr)
    return frame_bgr


def filter_clip(name: str, frames: Sequence[Frame], factors: Collection[str]) -> Iterator[Frame]:
    """A frame for each but the first and the last, which a temporal filter cannot filter."""
    if name not in TEMPORAL:
        return (filter_photo(name, frame, factors) for frame in frames[1:-1])
    outputs = through_ffmpeg(frames, name, TEMPORAL[name])
    # The median gives nothing for those two by itself.
    return outputs if name == "tmedian" else islice(outputs, 1, len(frames) - 1)


def through_ffmpeg(frames: Sequence[Frame], name: str, options: str) -> Iterator[Frame]:
    height, width = frames[0].shape[:2]
    graph = av.filter.Graph()
    graph.link_nodes(
        graph.add_buffer(width=width, height=height, format="bgr24", time_base=Fraction(1, 30)),
        graph.add("format", "gbrp"),
        graph.add(name, options),
        graph.add("format", "bgr24"),
        graph.add("buffersink"),
    ).configure()
    for index, frame in enumerate([*frames, None]):
        picture = None if frame is None else av.VideoFrame.from_ndarray(frame, "bgr24")
        if picture:
            picture.pts = index
        graph.vpush(picture)
        with suppress(av.BlockingIOError, av.EOFError):
            while True:
                yield graph.vpull().to_ndarray().astype(np.uint8)


def _clahe(frame_bgr: Frame) -> Frame:
    lightness, *colour = cv2.split(cv2.cvtColor(frame_bgr, cv2.COLOR_BGR2Lab))
    equalised = cv2.createCLAHE(2.0, (8, 8)).apply(lightness)
    return cv2.cvtColor(cv2.merge([equalised, *colour]), cv2.COLOR_Lab2BGR)


def _noise_map(picture: Frame) -> Floats:
    """(H, W): Immerkaer's estimate of the noise around each pixel, in levels."""
    second = np.array([1, -2, 1], np.float32)
    response = np.atleast_3d(cv2.sepFilter2D(picture, cv2.CV_32F, second, second))
    return cv2.blur(np.abs(response).mean(axis=2), (9, 9)) * np.sqrt(np.pi / 2) / 6


def _nlmeans(frame_bgr: Frame) -> Frame:
    """As strong as the noise in the flatter parts, and stronger if its grain is coarse."""
    fine, coarse = (
        np.percentile(_noise_map(frame_bgr[::step, ::step].copy()), 25) for step in (1, 2)
    )
    strength = np.clip(0.6 * coarse * np.sqrt(coarse / max(fine, 1)), 1, 30)
    return next(through_ffmpeg([frame_bgr], "nlmeans", f"s={strength:.2f}"))


def _deblock(frame_bgr: Frame) -> Frame:
    return cv2.bilateralFilter(frame_bgr, 5, 25, 1.5)


def _denoise(frame_bgr: Frame) -> Frame:
    """A bilateral filter set by the noise, and a blur of the colour planes."""
    luma, *chroma = cv2.split(cv2.cvtColor(frame_bgr, cv2.COLOR_BGR2YCrCb))
    planes = [cv2.bilateralFilter(luma, 5, 2.2 * float(_noise_map(luma).mean()), 1.5)]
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


_SINGLE = {"clahe": _clahe, "dark_channel": _dehaze, "gamma": _expose, "nlmeans": _nlmeans}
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
