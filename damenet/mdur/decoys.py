"""Decoys, which a restorer must keep: people, vehicles, torches, wires and lettering."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from damenet.core.frames import Floats
from damenet.mdur import weather
from damenet.mdur.fields import smooth_field

_LETTERS = list("ABCDEHKLMNPRSTm0123456789  .:%-")
_ORANGE = (0.05, 0.45, 1.0)
_LAMPS = ((0.15, 0.15, 1), (0.3, 1, 0.2), (1, 0.4, 0.15), (0.1, 0.7, 1), (0.7, 0.92, 1))


class Layer(NamedTuple):
    """Something flat and of one colour."""

    opacity: Floats
    """(H, W) in [0, 1]."""
    colour_bgr: Floats


def any_decoys(size_hw: tuple[int, int], rng: Generator) -> Layer:
    """Some look just like flakes or streaks, so that only their motion tells them from weather."""
    kind = rng.random()
    if kind < 0.55:
        return people(size_hw, rng)
    if kind < 0.78:
        return Layer(_wires(size_hw, rng), np.full(3, rng.choice([0.05, 0.8, 0.9, 1, 1])))
    falling = weather.snow if kind < 0.91 else weather.rain
    black = np.zeros((*size_hw, 3), np.float32)
    patch = np.clip(8 * smooth_field(size_hw, rng), 0, 1)
    return Layer(falling(black, rng, rng.random() < 0.4)[0][..., 0] * patch, np.ones(3))


def people(size_hw: tuple[int, int], rng: Generator) -> Layer:
    """Most are white, so they look like flakes, but not like streaks."""
    return Layer(_figures(size_hw, rng), _clothing(rng))


def poles(size_hw: tuple[int, int], rng: Generator) -> Layer:
    """Masts and hanging wires: as thin, short and upright as rain."""
    ink = np.zeros((4 * size_hw[0], 4 * size_hw[1]), np.uint8)
    for _ in range(1 + rng.poisson(size_hw[0] * size_hw[1] / 2000)):
        middle, angle = rng.random(2) * ink.shape[::-1], rng.normal(np.pi / 2, 0.2)
        half = 4 * rng.uniform(6, 30) * np.array([np.cos(angle), np.sin(angle)])
        start, end = np.array([middle - half, middle + half]).round().astype(int).tolist()
        cv2.line(ink, start, end, 255, int(rng.integers(2, 6)))
    opacity = cv2.resize(ink, size_hw[::-1], interpolation=cv2.INTER_AREA) / np.float32(255)
    return Layer(opacity, np.full(3, rng.uniform(0.8, 1)))


def small_things(size_hw: tuple[int, int], rng: Generator) -> Layer:
    """Figures, most of them in colour, or wires."""
    if rng.random() < 0.35:
        return Layer(_wires(size_hw, rng), np.full(3, rng.choice([0.05, 0.15, 0.9])))
    colour = np.array(_ORANGE) * rng.uniform(0.7, 1) if rng.random() < 0.4 else rng.random(3) ** 2
    return Layer(_figures(size_hw, rng), colour)


def unlike_weather(size_hw: tuple[int, int], rng: Generator) -> Layer:
    """What one frame tells from flakes: dark wires, figures in colour, or angular vehicles."""
    if rng.random() < 0.25:
        return Layer(_wires(size_hw, rng), np.full(3, rng.uniform(0.03, 0.2)))
    if rng.random() < 0.4:
        colour = np.array(_ORANGE) if rng.random() < 0.5 else rng.permutation([1, 0.2, 0.5])
        return Layer(_figures(size_hw, rng), colour * rng.uniform(0.1, 1))
    ink = np.zeros(size_hw, np.uint8)
    for _ in range(1 + rng.poisson(size_hw[0] * size_hw[1] / 9000)):
        width, centre = rng.uniform(5, 13), (rng.random(2) * size_hw[::-1]).tolist()
        corners = cv2.boxPoints(
            (centre, (width, width * rng.uniform(1.8, 2.8)), rng.uniform(0, 180))
        )
        cv2.fillConvexPoly(ink, (4 * corners).astype(np.int32), 255, cv2.LINE_AA, 2)
    return Layer(cv2.GaussianBlur(ink / np.float32(255), (3, 3), 0.5), _clothing(rng))


def lamp(size_hw: tuple[int, int], rng: Generator, in_snow: bool) -> Layer:
    """A beacon or a strobe. Most are far brighter than white, so they clip even in a dark frame.

    In snow it has a colour or a glow that no flake has.
    """
    down, across = np.ogrid[: size_hw[0], : size_hw[1]]
    y, x = rng.uniform(0.25, 0.75, 2) * size_hw
    distance, radius = np.hypot(down - y, across - x).astype(np.float32), rng.uniform(1.2, 7)
    is_white = rng.random() < 0.5
    brightness = rng.choice([1, rng.uniform(2, 8)], p=[0.3, 0.7])
    glow = rng.uniform(0.25 * is_white, 0.6) / brightness * (in_snow or rng.random() < 0.5)
    glow = glow * np.exp(-distance / (radius * rng.uniform(1, 2.5)))
    opacity = np.minimum(np.clip(radius + 0.5 - distance, 0, 1) + glow, 1).astype(np.float32)
    colour = np.ones(3) if is_white else np.array(_LAMPS[rng.integers(len(_LAMPS))])
    return Layer(opacity, colour * brightness ** (colour**2))


def lettering(size_hw: tuple[int, int], rng: Generator, lines: int = 1) -> Layer:
    """A camera's overlay."""
    ink = np.zeros(size_hw, np.uint8)
    scale, thickness = rng.uniform(0.35, 0.8), int(rng.choice([1, 1, 2]))
    for _ in range(lines):
        corner = int(rng.uniform(-0.1, 0.5) * size_hw[1]), int(rng.integers(size_hw[0]))
        text = "".join(rng.choice(_LETTERS, rng.integers(4, 40)))
        cv2.putText(ink, text, corner, cv2.FONT_HERSHEY_SIMPLEX, scale, 255, thickness, cv2.LINE_AA)
    colour = np.array([(1, 1, 1), (1, 1, 1), (0, 1, 0), (0, 1, 1), (0, 0, 0)][rng.integers(5)])
    return Layer(ink / np.float32(255), colour)


def outline(text: Layer, rng: Generator) -> Layer:
    """The dark edge or shadow that most overlays put under their lettering."""
    reach = int(rng.integers(2, 6))
    return Layer(cv2.dilate(text.opacity, np.ones((reach, reach), np.uint8)), np.zeros(3))


def _clothing(rng: Generator) -> Floats:
    kind = rng.random()
    if kind < 0.6:
        return np.minimum(rng.uniform(0.82, 1.02) + rng.normal(0, 0.015, 3), 1)
    return np.array(_ORANGE) * rng.uniform(0.8, 1) if kind < 0.8 else rng.random(3) ** 2


def _figures(size_hw: tuple[int, int], rng: Generator) -> Floats:
    ink = np.zeros(size_hw, np.uint8)
    tallest = rng.choice([7, 14])  # beside a large figure, a small one would count for little
    for _ in range(1 + rng.poisson(size_hw[0] * size_hw[1] / 3000)):
        x, y = int(rng.integers(size_hw[1])), int(rng.integers(size_hw[0]))
        tall = int(rng.integers(3, tallest))
        wide, kind = max(1, round(tall * rng.uniform(0.25, 1))), rng.random()
        if kind < 0.3:
            cv2.rectangle(ink, (x, y), (x + wide - 1, y + tall - 1), 255, -1)
        elif kind < 0.5:  # a torch
            cv2.circle(ink, (x, y), int(rng.integers(1, 4)), 255, -1, cv2.LINE_AA)
        else:
            angle = rng.choice([0, rng.uniform(0, 180)])
            cv2.ellipse(ink, ((x, y), (wide, tall), angle), 255, -1, cv2.LINE_AA)
    return cv2.GaussianBlur(ink / np.float32(255), (5, 5), rng.uniform(0.1, 0.8))


def _wires(size_hw: tuple[int, int], rng: Generator) -> Floats:
    ink = np.zeros(size_hw, np.uint8)
    for _ in range(rng.integers(1, 4)):
        middle, angle = rng.uniform(0.2, 0.8, 2) * size_hw[::-1], rng.uniform(0, np.pi)
        angle = rng.normal(np.pi / 2, 0.3) if rng.random() < 0.4 else angle  # as rain falls
        half = max(size_hw) * np.array([np.cos(angle), np.sin(angle)])
        start, end = np.array([middle - half, middle + half]).round().astype(int).tolist()
        cv2.line(ink, start, end, 255, 1, cv2.LINE_AA if rng.random() < 0.6 else cv2.LINE_8)
    return ink / np.float32(255)
