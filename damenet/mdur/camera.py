"""Blur, exposure, noise and compression. Each returns the picture and its strengths."""

import av
import cv2
import numpy as np
from numpy.random import Generator

from damenet.core.frames import Floats, Frame
from damenet.mdur import grain
from damenet.mdur.fields import line_kernel, smooth_field

_NIGHT_LEVEL = 0.16


def to_frame(x: Floats) -> Frame:
    return cv2.convertScaleAbs(np.maximum(x, 0), alpha=255)


def to_floats(frame_bgr: Frame) -> Floats:
    return np.multiply(frame_bgr, np.float32(1 / 255), dtype=np.float32)


def blur(x: Floats, rng: Generator, wide: bool) -> tuple[Floats, dict[str, float]]:
    blurred, strengths = _blurred_evenly(x, rng, wide)
    if wide and rng.random() < 0.25:  # a followed subject, a near object or an overlay stays sharp
        sharp = np.clip((smooth_field(x.shape, rng, 12) - rng.uniform(0.5, 0.9)) * 20, 0, 1)
        blurred += (x - blurred) * cv2.cvtColor(sharp, cv2.COLOR_GRAY2BGR)
    return blurred, strengths


def _blurred_evenly(x: Floats, rng: Generator, wide: bool) -> tuple[Floats, dict[str, float]]:
    kind = rng.random()
    if wide and kind < 0.25:  # defocus
        radius_px = rng.uniform(1.7, 4.5)
        distance = np.hypot(*np.ogrid[-5:6, -5:6])
        kernel = np.clip(radius_px + 0.5 - distance, 0, 1).astype(np.float32)
        kernel /= kernel.sum()
    elif kind < 0.5:
        sigma = rng.uniform(0.9, 2.7) if wide else rng.uniform(1, 2.2)
        taps = cv2.getGaussianKernel(2 * int(np.ceil(3 * sigma)) + 1, sigma, cv2.CV_32F)
        return cv2.sepFilter2D(x, -1, taps, taps), _spread(taps @ taps.T)
    elif wide:
        kernel = line_kernel(rng.uniform(5, 16), rng.uniform(0, np.pi), rng.normal(0, 0.3))
    else:
        kernel = line_kernel(rng.uniform(5, 13), rng.uniform(0, np.pi))
    return cv2.filter2D(x, -1, kernel), _spread(kernel)


def _spread(kernel: Floats) -> dict[str, float]:
    """The kernel's size and direction, from its second moments."""
    moments = cv2.moments(kernel)
    size = np.sqrt(moments["mu20"] + moments["mu02"])
    return {
        "blur": size / 2.5,
        "blur_level": (moments["mu20"] - moments["mu02"]) / size / 2.5,
        "blur_slant": 2 * moments["mu11"] / size / 2.5,
    }


def low_light(x: Floats, rng: Generator, wide: bool) -> tuple[Floats, dict[str, float]]:
    if not wide:
        return _expose(x, rng.uniform(0.25, 0.55), rng.uniform(1.2, 1.8))
    dark, strengths = _expose(x, rng.uniform(0.15, 0.6), rng.uniform(0.85, 1.9))
    kind = rng.random()
    if kind < 0.3:  # a night with lamps: pools of light keep the scene's own brightness
        pools = np.maximum(smooth_field(x.shape, rng, 8) - rng.uniform(0.3, 0.7), 0)
        dark += (x - dark) * cv2.cvtColor(np.minimum(pools, 0.4), cv2.COLOR_GRAY2BGR)
        glare = np.zeros(x.shape[:2], np.float32)
        for centre in (rng.random((rng.integers(2, 14), 2)) * x.shape[1::-1]).astype(int).tolist():
            cv2.circle(glare, centre, int(rng.integers(1, 6)), rng.uniform(0.6, 2), -1)
        dark += cv2.cvtColor(cv2.GaussianBlur(glare, (0, 0), 1.5), cv2.COLOR_GRAY2BGR)
    elif kind < 0.5:
        dark *= cv2.cvtColor(1 + 0.35 * smooth_field(x.shape, rng, 3), cv2.COLOR_GRAY2BGR)
    elif kind < 0.75:  # a short exposure: the brightest things still come near white
        dark += rng.uniform(0.1, 0.7) * cv2.pow(np.maximum(x, 1e-6), rng.uniform(4, 9))
    flare = rng.uniform(0, 0.06) if rng.random() < 0.6 else 0.0  # black is seldom zero
    return np.minimum(dark + flare, 1), strengths


def over_exposure(x: Floats, rng: Generator, wide: bool) -> tuple[Floats, dict[str, float]]:
    if not wide:
        bright, strengths = _expose(x, rng.uniform(1.4, 2.0), rng.uniform(0.8, 1.0))
        return np.minimum(bright, 1), strengths
    kind = rng.random()
    if kind < 0.3:  # metered for the ground, under a sky that is far brighter
        bright, strengths = _expose(x, rng.uniform(1.1, 1.5), rng.uniform(0.85, 1.05))
        return np.minimum(bright + rng.uniform(1.5, 4) * cv2.pow(x, 4), 1), strengths
    bright, strengths = _expose(x, rng.uniform(1.35, 2.3), rng.uniform(0.75, 1.15))
    if kind < 0.6:  # a camera's tone curve rolls off before it clips
        knee = rng.uniform(0.55, 0.85)
        bright = np.minimum(bright, knee + (bright - knee) * rng.uniform(0.35, 0.7))
    return np.minimum(bright, 1), strengths


def _expose(x: Floats, gain: float, gamma: float) -> tuple[Floats, dict[str, float]]:
    exposed = gain * cv2.pow(np.maximum(x, 1e-6), gamma)
    return exposed, {"gain": float(np.log(gain)), "gamma": 2 * float(np.log(gamma))}


def noise(x: Floats, rng: Generator, wide: bool) -> tuple[Floats, dict[str, float]]:
    drawn = (grain.any_grain if wide else grain.white)(x.shape[:2], rng)
    sheet = drawn.sheet
    if wide and x[::4, ::4].mean() < _NIGHT_LEVEL:  # once it is lifted, even faint grain shows
        sheet = sheet * float(rng.uniform(0.25, 1))
    return drawn.over(x, sheet), {"noise": grain.strength(sheet)}


def artifact(x: Floats, rng: Generator, wide: bool) -> tuple[Floats, dict[str, float]]:
    frame = to_frame(x)
    if wide and rng.random() < 0.35:
        quantiser = int(rng.integers(36, 46))
        return to_floats(h264(frame, quantiser)), {"artifact": (quantiser - 30) / 11}
    quality = int(rng.integers(6, 36) if wide else rng.integers(10, 31))
    shift = int(rng.integers(8)) if wide and rng.random() < 0.4 else 0  # cropped after saving
    moved = cv2.copyMakeBorder(frame, shift, 0, shift, 0, cv2.BORDER_REPLICATE)
    return to_floats(jpeg(moved, quality)[shift:, shift:]), {
        "artifact": float(np.log(50 / quality))
    }


def jpeg(frame_bgr: Frame, quality: int) -> Frame:
    _, data = cv2.imencode(".jpg", frame_bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return np.asarray(cv2.imdecode(data, cv2.IMREAD_COLOR))


def h264(frame_bgr: Frame, quantiser: int) -> Frame:
    """The frame after a round trip as one H.264 key frame."""
    return h264_clip([frame_bgr], quantiser)[0]


def h264_clip(frames_bgr: list[Frame], quantiser: int) -> list[Frame]:
    """The frames after a round trip as one H.264 stream, each predicted from the one before."""
    height, width = frames_bgr[0].shape[:2]
    encoder = av.CodecContext.create("libx264", "w")
    encoder.height, encoder.width = height + height % 2, width + width % 2
    encoder.pix_fmt = "yuv420p"
    encoder.thread_count = 1
    encoder.options = {"qp": str(quantiser), "preset": "superfast", "tune": "zerolatency"}
    packets = []
    for index, frame_bgr in enumerate(frames_bgr):
        even = cv2.copyMakeBorder(frame_bgr, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        yuv: Frame = cv2.cvtColor(even, cv2.COLOR_BGR2YUV_I420)
        planes = av.VideoFrame.from_ndarray(yuv, "yuv420p")
        planes.pts = index
        packets += encoder.encode(planes)
    decoder = av.CodecContext.create("h264", "r")
    decoder.thread_count = 1
    return [
        cv2.cvtColor(picture.to_ndarray(), cv2.COLOR_YUV2BGR_I420)[:height, :width]
        for packet in [*packets, *encoder.encode(None), None]
        for picture in decoder.decode(packet)
    ]
