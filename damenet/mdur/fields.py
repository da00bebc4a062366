"""Random maps and per-pixel blending, shared by the degradations."""

import cv2
import numpy as np
from numpy.random import Generator

from damenet.core.frames import Floats


def smooth_field(size_hw: tuple[int, ...], rng: Generator, cells: int = 4) -> Floats:
    """(H, W) in [-1, 1], with about `cells` bumps a side."""
    coarse = rng.uniform(-1, 1, (cells, cells)).astype(np.float32)
    rounded = np.clip(cv2.resize(coarse, (32, 32), interpolation=cv2.INTER_CUBIC), -1, 1)
    return cv2.resize(rounded, (size_hw[1], size_hw[0]))


def veil(x: Floats, opacity: Floats, colour_bgr: Floats) -> Floats:
    """Lay a colour over `x`; `opacity` is (H, W)."""
    kept = cv2.cvtColor(1 - opacity, cv2.COLOR_GRAY2BGR)
    return x * kept + cv2.merge([opacity * float(value) for value in colour_bgr])


def tinted(x: Floats, gains_bgr: Floats) -> Floats:
    return cv2.transform(x, np.diag(gains_bgr))


def line_kernel(length_px: float, angle_rad: float, bend: float = 0.0) -> Floats:
    """A motion path through the centre, summing to 1. `angle_rad` is from the x axis."""
    radius = int(length_px / 2) + 2
    along = np.linspace(-0.5, 0.5, 8 * radius) * (length_px - 1)
    across = bend * along**2 / length_px
    across -= across.mean()
    cos, sin = np.cos(angle_rad), np.sin(angle_rad)
    taps = np.arange(-radius, radius + 1)[:, None]
    rows = np.maximum(0, 1 - np.abs(taps - (along * sin + across * cos)))
    columns = np.maximum(0, 1 - np.abs(taps - (along * cos - across * sin)))
    kernel = rows @ columns.T
    return (kernel / kernel.sum()).astype(np.float32)


def crisped(x: Floats, rng: Generator) -> Floats:
    """Sharpened as a drone's camera does it, which makes twigs and gravel look like noise."""
    detail = x - cv2.GaussianBlur(x, (0, 0), rng.uniform(0.8, 2))
    return np.clip(x + float(2.2 * rng.random() ** 1.5) * detail, 0, 1)
