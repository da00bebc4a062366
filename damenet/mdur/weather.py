"""Haze, rain and snow. Each returns the picture and its strengths; `wide` draws training kinds."""

import cv2
import numpy as np
from numpy.random import Generator

from damenet.core.frames import Floats
from damenet.mdur.fields import line_kernel, smooth_field, tinted, veil

_OPACITY_STEPS = 5


def haze(x: Floats, rng: Generator, wide: bool) -> tuple[Floats, dict[str, float]]:
    field = smooth_field(x.shape, rng, int(rng.integers(2, 6)) if wide else 4)
    if not wide:
        transmission = rng.uniform(0.35, 0.7) + 0.1 * field
        airlight = rng.uniform(0.7, 0.95) + rng.uniform(-0.02, 0.02, 3)
    else:
        if rng.random() < 0.55:  # an oblique view: distance grows towards the top
            rows = np.linspace(1, 0, x.shape[0], dtype=np.float32)[:, None]
            depth = rng.uniform(0, 0.7) + rng.uniform(0.5, 2.0) * rows ** rng.uniform(1, 2.5)
            transmission = np.exp(-depth * (1 + 0.2 * field))
        else:
            transmission = rng.uniform(0.25, 0.78) + rng.uniform(0, 0.15) * field
        blue_to_brown = rng.normal(0.005, 0.04) * np.array([1, 0.1, -1])
        airlight = rng.uniform(0.42, 1.0) + blue_to_brown + rng.uniform(-0.015, 0.015, 3)
        if rng.random() < 0.45:  # smog dims and colours the light that reaches the ground, too
            colour = np.exp(2 * blue_to_brown + rng.normal(0, 0.03, 3))
            airlight *= colour
            x = tinted(x, colour * rng.uniform(0.45, 1))
    opacity = 1 - transmission
    density = float(opacity.mean())
    strengths = {"haze": 2 * density, "airlight": 2.5 * density * float(airlight.mean())}
    hazy = veil(x, opacity, np.minimum(airlight, 1))
    if wide and rng.random() < 0.6:
        hazy = _with_glow(hazy, opacity, rng)
    return hazy, strengths


def _with_glow(hazy: Floats, opacity: Floats, rng: Generator) -> Floats:
    """Real airlight is uneven: brighter and of another hue towards the sky and the sun."""
    rows = np.linspace(1, -1, len(hazy), dtype=np.float32)[:, None]
    glow = opacity * (rng.uniform(0, 1) * rows + 0.6 * smooth_field(hazy.shape, rng, 2))
    colour = rng.uniform(0.05, 0.25) + rng.normal(0, 0.05) * np.array([1, 0, -1])
    return np.clip(hazy + cv2.merge([glow * float(value) for value in colour]), 0, 1)


def rain(x: Floats, rng: Generator, wide: bool) -> tuple[Floats, dict[str, float]]:
    size_hw = x.shape[:2]
    if not wide:
        angle = np.radians(rng.uniform(-30, 30))
        layer = _streaks(size_hw, rng, rng.uniform(0.002, 0.007), (12, 35), angle, 0.03, 1)
        opacity = 0.8 * cv2.GaussianBlur(layer, (3, 3), 0.5)
        return _precipitation(x, opacity, 1.0, "rain")
    angle = np.radians(rng.uniform(-40, 40))
    length_px = float(np.exp(rng.uniform(np.log(10), np.log(70))))
    per_pixel = rng.uniform(0.025, 0.2) / length_px
    kind = rng.random()
    if kind < 0.45:  # a downpour: countless faint streaks merge into a grain, under a few near ones
        length_px *= rng.choice([0.6, 1, 2, 3])
        drops = rng.random(size_hw, np.float32) ** np.float32(rng.uniform(3, 40))
        grain = cv2.filter2D(drops, -1, line_kernel(length_px * 0.7, np.pi / 2 - angle))
        grain = cv2.GaussianBlur(grain, (0, 0), rng.uniform(0.3, 1.1))
        grain = np.maximum((grain - grain.mean()) / (grain.std() + 1e-6) + rng.uniform(0, 1.2), 0)
        lengths = (0.4 * length_px, 1.2 * length_px)
        near = _streaks(size_hw, rng, per_pixel * rng.uniform(0, 0.2), lengths, angle, 0.05, 1)
        layer = grain * rng.uniform(0.04, 0.17) + near * rng.uniform(0, 0.5)
        layer *= np.maximum(1 + rng.uniform(0, 1.6) * smooth_field(size_hw, rng), 0)
        return _precipitation(x, np.minimum(layer, 0.9), rng.uniform(0.8, 1), "rain")
    if kind < 0.6:  # drops smeared by the shutter
        drops = (rng.random(size_hw, np.float32) < per_pixel) * rng.random(size_hw, np.float32)
        kernel = line_kernel(length_px, np.pi / 2 - angle)
        layer = cv2.filter2D(drops, -1, kernel * length_px * rng.uniform(1, 1.8))
    else:
        width_px = int(rng.choice([1, 1, 1, 2, 3]))
        spread = rng.uniform(0, 0.6)
        lengths = (length_px * (1 - spread), length_px * (1 + spread))
        scatter = rng.uniform(0, 0.09)
        layer = _streaks(size_hw, rng, per_pixel / width_px**1.5, lengths, angle, scatter, width_px)
    layer = cv2.GaussianBlur(layer, (0, 0), rng.uniform(0.2, 0.9))
    opacity = np.clip(layer * rng.uniform(0.4, 1), 0, 0.9)
    if rng.random() < 0.25:  # many generators add their streaks
        added = cv2.cvtColor(0.7 * opacity, cv2.COLOR_GRAY2BGR)
        return np.minimum(x + added, 1), {"rain": 12 * float(opacity.mean())}
    return _precipitation(x, opacity, rng.uniform(0.8, 1), "rain")


def snow(x: Floats, rng: Generator, wide: bool) -> tuple[Floats, dict[str, float]]:
    height, width = x.shape[:2]
    per_pixel, largest_px, skew, softness, faintest = rng.uniform(0.001, 0.003), 5.0, 3.0, 0.8, 0.6
    if wide:
        largest_px = float(np.exp(rng.uniform(np.log(1.5), np.log(9))))
        per_pixel = rng.uniform(0.0007, 0.004) * min(2, 5 / largest_px)
        skew, softness, faintest = rng.uniform(1.5, 6), rng.uniform(0.4, 1.5), rng.uniform(0.3, 1)
    count = max(1, round(per_pixel * height * width))
    centres = (rng.random((count, 2)) * (width, height) * 4).astype(int).tolist()
    radii = ((1 + (largest_px - 1) * rng.random(count) ** skew) * 4).astype(int).tolist()
    levels = (
        rng.uniform(faintest, 1, count) * 255 * (rng.uniform(0.55, 1) if wide else 1)
    ).tolist()
    edge = cv2.LINE_8 if wide and rng.random() < 0.5 else cv2.LINE_AA
    flakes = np.zeros((height, width), np.uint8)
    for centre, radius, level in zip(centres, radii, levels, strict=True):
        cv2.circle(flakes, centre, radius, level, -1, edge, 2)  # quarter-pixel coordinates
    opacity = cv2.GaussianBlur(flakes.astype(np.float32) / 255, (0, 0), softness)
    if wide and rng.random() < 0.35:  # wind
        opacity = cv2.filter2D(opacity, -1, line_kernel(rng.uniform(3, 9), rng.uniform(0.5, 2.6)))
    return _precipitation(x, opacity, rng.uniform(0.88, 1) if wide else 1.0, "snow")


def _precipitation(
    x: Floats, opacity: Floats, brightness: float, name: str
) -> tuple[Floats, dict[str, float]]:
    return veil(x, opacity, np.full(3, brightness)), {name: 12 * float(opacity.mean())}


def _streaks(
    size_hw: tuple[int, ...],
    rng: Generator,
    per_pixel: float,
    lengths_px: tuple[float, float],
    angle_rad: float,
    scatter_rad: float,
    width_px: int,
) -> Floats:
    count = max(_OPACITY_STEPS, round(per_pixel * size_hw[0] * size_hw[1]))
    centres = rng.random((count, 2)) * size_hw[::-1]
    angles = angle_rad + rng.normal(0, scatter_rad, count)
    halves = (
        np.stack([np.sin(angles), np.cos(angles)], 1) * rng.uniform(*lengths_px, (count, 1)) / 2
    )
    lines = np.stack([centres - halves, centres + halves], 1).round().astype(np.int32)
    layer = np.zeros(size_hw, np.uint8)
    edge = cv2.LINE_AA if rng.random() < 0.6 else cv2.LINE_8
    for step, level in enumerate(np.linspace(90, 255, _OPACITY_STEPS)):
        cv2.polylines(layer, list(lines[step::_OPACITY_STEPS]), False, level, width_px, edge)
    return layer.astype(np.float32) / 255
