"""Cut varied clean frames from photos, so that the networks cannot learn the sites by heart."""

import cv2
import numpy as np
from numpy.random import Generator

from damenet.core.frames import Frame
from damenet.core.views import random_window
from damenet.mdur.camera import h264, jpeg, to_floats, to_frame
from damenet.mdur.fields import crisped


def cut_frame(
    photo: Frame,
    size_hw: tuple[int, int],
    rng: Generator,
    vary: bool,
    whole_share: float = 0.7,
    regrade: bool = True,
) -> Frame:
    """A random window of the photo. Varied, `whole_share` of them show most of the photo."""
    height, width = size_hw
    if vary and rng.random() < 0.15:
        photo = cv2.rotate(photo, int(rng.integers(3)))
    widest = min(photo.shape[0] / height, photo.shape[1] / width)
    zoom = min(1.0, widest)
    if vary and rng.random() < whole_share:
        zoom = max(zoom, widest * rng.uniform(0.7, 1))
    elif vary and rng.random() < 0.3:
        zoom *= rng.uniform(0.7, 1)  # video is softer than a downscaled photo
    window = random_window(photo.shape, (int(height * zoom), int(width * zoom)), rng)
    method = cv2.INTER_AREA if zoom > 1 else cv2.INTER_CUBIC
    frame = cv2.resize(photo[window], (width, height), interpolation=method)
    if rng.random() < 0.5:
        frame = cv2.flip(frame, 1)
    return _softened(graded(frame, rng) if regrade else frame, rng) if vary else frame


def graded(frame: Frame, rng: Generator) -> Frame:
    """Another camera's colour and exposure: still clean."""
    saturation = rng.uniform(0.75, 1.15)
    gains = np.exp(rng.normal(0, 0.025, 3) + rng.normal(0, 0.06))
    frame = cv2.transform(frame, gains[:, None] * (saturation * np.eye(3) + (1 - saturation) / 3))
    black = rng.uniform(0, 0.05) if rng.random() < 0.3 else 0.0
    curve = black + (1 - black) * np.linspace(0, 1, 256) ** np.exp(rng.normal(0, 0.08))
    if rng.random() < 0.12:
        return punchy(frame, rng.uniform(0, 2.5), rng)
    return cv2.LUT(frame, (255 * curve).round().astype(np.uint8))


def punchy(frame: Frame, lift: float, rng: Generator) -> Frame:
    """A grade that clips some shadows as well as some highlights, and lifts what lies between."""
    low, high = np.percentile(frame[::8, ::8], [rng.uniform(2, 12), rng.uniform(93, 99.5)])
    stretched = np.clip((np.arange(256) - low) / max(high - low, 100), 0, 1)
    curve = stretched * (1 + lift) / (1 + lift * stretched)
    return cv2.LUT(frame, (255 * curve).round().astype(np.uint8))


def _softened(frame: Frame, rng: Generator) -> Frame:
    """Another camera's sharpness and mild compression: still clean."""
    if (sharpness := rng.random()) < 0.3:
        frame = cv2.GaussianBlur(frame, (3, 3), rng.uniform(0.3, 0.65))
    elif sharpness > 0.8:
        frame = to_frame(crisped(to_floats(frame), rng))
    kind = rng.random()
    if kind < 0.2:
        return jpeg(frame, int(rng.integers(60, 96)))
    return h264(frame, int(rng.integers(20, 31))) if kind < 0.3 else frame
