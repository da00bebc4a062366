"""Clean ground that drones often fly over, that photographers pass by, and that looks like weather.

Open water is as flat as fog and glitters like noise. Crops stand in rows, as rain falls.
Bare twigs are as fine as grain, asphalt is as grey as haze, and snow is as bright as glare.
"""

import cv2
import numpy as np
from numpy.random import Generator

from damenet.core.frames import Floats, Frame
from damenet.mdur.camera import to_floats
from damenet.mdur.fields import line_kernel, smooth_field, veil

_WATERS_BGR = ((1, 0.55, 0.15), (0.95, 1, 0.35), (0.65, 0.9, 0.8), (0.7, 0.85, 1), (1, 0.95, 0.9))
_CROPS_BGR = ((0.25, 0.95, 0.55), (0.35, 0.95, 0.95), (0.55, 0.8, 1))
_TWIGS_BGR = ((1, 0.98, 1), (0.6, 0.82, 1))


def any_terrain(photo: Frame, size_hw: tuple[int, int], rng: Generator) -> Floats:
    """Water, crops, or the photo with twigs, a road, snow, a lake or a far horizon."""
    kind = rng.random()
    if kind < 0.17:
        return open_water(size_hw, rng)
    x = to_floats(cv2.resize(photo, size_hw[::-1]))
    if kind < 0.29:
        return in_rows(x, rng)
    if kind < 0.48:
        return under_twigs(x, rng)
    if kind < 0.7:
        return (paved if kind < 0.6 else under_snow)(x, rng)
    x = with_lake(x, rng) if kind < 0.91 else x
    return to_the_horizon(x, rng) if kind > 0.78 else x


def open_water(size_hw: tuple[int, int], rng: Generator) -> Floats:
    """Sea or a lake, from above: one colour, ripples, and often the sun's glitter."""
    hue = rng.dirichlet([0.3, 0.3, 0.3, 0.2, 0.6]) @ np.array(_WATERS_BGR)
    level = rng.uniform(0.22, 0.5) * (1 + rng.uniform(0.03, 0.45) * smooth_field(size_hw, rng, 3))
    crest = line_kernel(rng.uniform(2, 9), rng.normal(0, 0.7))
    ripples = _grain(size_hw, rng.uniform(0.4, 1.3), crest, rng)
    swell = _grain(size_hw, rng.uniform(1.5, 4), crest, rng)
    rough = np.exp(rng.uniform(-5, -2.3, 2)).tolist()
    shade = level * (1 + rough[0] * ripples + rough[1] * swell)
    # The sky's reflection gives way to the bed's colour where the view is steep.
    bed = rng.uniform(0, 0.15) * smooth_field(size_hw, rng, 3)
    hue = (hue + rng.uniform(0, 1) ** 2 * (1 - hue)) * np.exp(rng.normal(0, 0.04, 3))
    x = cv2.merge([shade * float(hue[i]) * (1 + (i - 1) * bed) for i in range(3)])
    if rng.random() < 0.65:
        down, across = (np.linspace(0, 1, side) - rng.random() for side in size_hw)
        reach = rng.uniform(0.1, 0.45)
        sun = np.exp(-(down[:, None] ** 2 + across**2) / (2 * reach**2)).astype(np.float32)
        facets = np.maximum(ripples - 3 + float(rng.uniform(1.5, 4)) * sun, 0)
        sheen = sun * float(rng.uniform(0, 0.5)) + facets * float(rng.uniform(0.1, 0.7))
        x = veil(x, np.minimum(sheen, 1), np.ones(3))
    return np.clip(x, 0, 1)


def with_lake(x: Floats, rng: Generator) -> Floats:
    """The scene with water in it. Unlike a bank of fog, that has a sharp shore."""
    height, width = x.shape[:2]
    depth = smooth_field(x.shape, rng, 3) + 0.15 * smooth_field(x.shape, rng, 24)
    wet = np.clip(60 * (depth - float(np.quantile(depth[::8, ::8], rng.uniform(0.2, 0.7)))), 0, 1)
    # Seen at a slant, it mirrors more of the sky the farther away it is.
    far = np.linspace(1, 0, height, dtype=np.float32)[:, None] ** 2 * np.ones_like(wet)
    water = veil(open_water((height, width), rng), far * float(rng.random()), np.full(3, 0.6))
    return cv2.blendLinear(water, x, wet, 1 - wet)


def paved(x: Floats, rng: Generator) -> Floats:
    """The scene with a wide road across it. The cars and their shadows show clear air."""
    size_hw = x.shape[0], x.shape[1]
    angle, lane_px = rng.uniform(0, np.pi), np.exp(rng.uniform(np.log(10), np.log(60)))
    down, right = (np.arange(side, dtype=np.float32) - side * rng.random() for side in size_hw)
    cos, sin = float(np.cos(angle) / lane_px), float(np.sin(angle) / lane_px)
    along, across = right * cos + down[:, None] * sin, down[:, None] * cos - right * sin
    wear = smooth_field(size_hw, rng, 5) + 0.4 * smooth_field(size_hw, rng, 24)
    shade = rng.uniform(0.3, 0.62) * (1 + rng.uniform(0.03, 0.15) * wear)
    road = (shade[..., None] * np.exp(rng.normal(0.02, 0.03) * np.array([1, 0, -1]))).astype("f4")
    paint = (across % 1 < 0.06) & (along % 3 < 1.3) | (np.abs(along) < 0.6) & (across % 0.3 < 0.13)
    road[paint] = rng.uniform(0.65, 0.95)
    for _ in range(2 + rng.poisson(rng.uniform(0.02, 0.2) * road.size / 3 / lane_px**2)):
        centre = rng.random(2) * size_hw[::-1]
        body = rng.choice([0.1, 0.9]) * np.exp(rng.normal(0, rng.choice([0.02, 0.4]), 3))
        for shift, length, colour in ((0.12, 1.3, 0.07), (0, 1.25, body), (0, 0.5, 0.1)):
            box = (centre + shift * lane_px).tolist(), (length * lane_px, 0.5 * lane_px)
            corners = cv2.boxPoints((*box, np.degrees(angle))).astype(np.int32)
            cv2.fillConvexPoly(road, corners, (colour * np.ones(3)).tolist())
    cover = np.clip((rng.uniform(50, 350) - np.abs(across) * lane_px), 0, 1).astype(np.float32)
    road = cv2.GaussianBlur(np.minimum(road, 1), (3, 3), 0.55)
    return cv2.blendLinear(road, x, cover, 1 - cover)


def under_snow(x: Floats, rng: Generator) -> Floats:
    """Winter: little colour, and snow on the open ground. It is bright, but it does not clip."""
    grey = cv2.cvtColor(x, cv2.COLOR_BGR2GRAY)
    lie = (grey - grey.mean()) / (grey.std() + 0.01)
    rows = np.linspace(-1, 1, len(x), dtype=np.float32)[:, None] * rng.choice([0, 1.5, 4])
    depth = rng.uniform(0.5, 1.3) * lie + 1.5 * smooth_field(x.shape, rng, 5) + rows
    cover = np.clip(12 * (depth - np.quantile(depth[::4, ::4], rng.uniform(0.2, 0.7))), 0, 1)
    shade = 0.05 * smooth_field(x.shape, rng, 6) + rng.uniform(0.005, 0.03) * lie.clip(-2, 2)
    hue = np.exp(-rng.uniform(0, 0.06) * np.array([0, 1, rng.uniform(0.5, 2)]))
    snow = np.minimum(rng.uniform(0.74, 0.93) + shade, 0.98)[..., None] * hue
    bare = x + rng.uniform(0.3, 0.9) * (grey[..., None] - x)
    return (bare + cover[..., None] * (snow - bare)).astype(np.float32)


def to_the_horizon(x: Floats, rng: Generator) -> Floats:
    """Even on a clear day, the farthest ground fades into a pale sky."""
    rows = np.linspace(0, 1, len(x), dtype=np.float32)[:, None] + 0.01 * smooth_field(x.shape, rng)
    below = np.maximum(rows - float(rng.uniform(0, 0.14)), 0)
    opacity = np.exp(-below / float(rng.uniform(0.02, 0.1)))
    blueness = np.exp(rng.uniform(0, 0.12) * np.array([1, 0, -1]))
    return np.minimum(veil(x, opacity, rng.uniform(0.55, 0.85) * blueness), 1)


def in_rows(x: Floats, rng: Generator) -> Floats:
    """A field in ragged rows a few pixels apart, with a trace of the scene's light and shade."""
    size_hw = x.shape[0], x.shape[1]
    angle, period_px = rng.uniform(0, np.pi), np.exp(rng.uniform(np.log(2.6), np.log(14)))
    down, across = (np.arange(side, dtype=np.float32) for side in size_hw)
    place = across * float(np.cos(angle)) + down[:, None] * float(np.sin(angle))
    rows = np.sin((place + 2 * smooth_field(size_hw, rng, 6)) * float(2 * np.pi / period_px))
    along = line_kernel(rng.uniform(2, 5), angle + np.pi / 2)
    plants = _grain(size_hw, rng.uniform(0.3, 0.8), along, rng) * float(rng.uniform(0.2, 1.2))
    depth = rng.uniform(0.05, 0.28) * (1 + 0.6 * smooth_field(size_hw, rng, 5))
    lie = cv2.cvtColor(x, cv2.COLOR_BGR2GRAY) - float(x.mean())
    shade = (0.3 * lie + float(rng.uniform(0.38, 0.62))) * (1 + depth * (rows + plants))
    hue = rng.dirichlet([0.7] * len(_CROPS_BGR)) @ np.array(_CROPS_BGR)
    return np.clip(cv2.merge([shade * float(value) for value in hue]), 0, 1)


def under_twigs(x: Floats, rng: Generator) -> Floats:
    """Bare trees or dry grass: a tangle of lit and shaded strokes, each under a pixel wide."""
    height, width = x.shape[:2]
    lie, thickness = (smooth_field(x.shape, rng, cells) for cells in (4, 5))
    cover = np.clip(thickness + float(rng.uniform(0.5, 1.5)), 0, 1)
    hue = rng.dirichlet([1, 1]) @ np.array(_TWIGS_BGR)
    heading, length_px = rng.uniform(0, np.pi), np.exp(rng.uniform(np.log(2), np.log(14)))
    for level in (rng.uniform(0.03, 0.2), rng.uniform(0.5, 0.95)):
        count = int(height * width * rng.uniform(0.15, 0.6) / length_px)
        starts = rng.integers([width, height], size=(count, 2))
        angles = heading + lie[starts[:, 1], starts[:, 0]] + rng.normal(0, 0.7, count)
        reach = np.column_stack([np.cos(angles), np.sin(angles)]) * length_px
        ends = starts + reach * rng.exponential(1, (count, 1))
        strokes = (2 * np.stack([starts, ends], 1) + rng.random((count, 1, 2)) * 2).astype(np.int32)
        doubled = np.zeros((2 * height, 2 * width), np.uint8)
        cv2.polylines(doubled, list(strokes), False, 255)
        opacity = cv2.resize(doubled, (width, height), interpolation=cv2.INTER_AREA)
        x = veil(x, opacity * cover / 255, level * hue)
    return x


def _grain(size_hw: tuple[int, int], size_px: float, along: Floats, rng: Generator) -> Floats:
    """(H, W) with a spread of 1."""
    grain = cv2.filter2D(rng.standard_normal(size_hw, np.float32), -1, along)
    grain = cv2.GaussianBlur(grain, (0, 0), size_px)
    return grain / float(grain.std())
