"""Draw a result for people: the eight scores on the picture, or input and output side by side."""

from collections.abc import Callable
from functools import lru_cache

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from damenet.core.factors import FACTORS
from damenet.core.frames import Frame
from damenet.core.picture import Picture
from damenet.runtime.restorer import Result

View = Callable[[Result], Picture]
"""What an output shows of a result."""
Colour = tuple[int, int, int]
_PANEL: Colour = (28, 22, 17)
_TRACK: Colour = (66, 55, 46)
_DIM: Colour = (170, 156, 143)
_WHITE: Colour = (250, 246, 242)
_ACCENT: Colour = (190, 214, 52)
_CAUTION: Colour = (60, 190, 250)
_MODES: dict[str, tuple[str, Colour]] = {
    "restored": ("Restored", _ACCENT),
    "clean": ("Clean: left as it is", _WHITE),
    "unrestored": ("Not restored", _CAUTION),
    "bypass": ("Bypass: raw picture", _CAUTION),
    "fault": ("Fault: raw picture", (100, 100, 255)),
}
_MAX_HALF_WIDTH = 1920  # two of them are as wide as common decoders go
_MIN_WIDTH = 320


def overlay(result: Result) -> Frame:
    """The output at its own size, with the scores along its lower edge."""
    canvas = result.frame.copy()
    if canvas.shape[1] >= _MIN_WIDTH:
        unit = _unit(canvas)
        strip = canvas[-_panel_height(unit) :]
        strip //= 4
        _draw_scores(strip, result, unit)
        _draw_label(canvas, *_label(result), 0, unit)
    return canvas


def side_by_side(result: Result, caption: str = "Input", credit: str = "") -> Frame:
    """Input on the left, output on the right, the scores in a panel below."""
    height, width = result.picture.size_hw
    half = min(max(width, _MIN_WIDTH), _MAX_HALF_WIDTH)
    height = min(max(2, round(height * half / width / 2) * 2), 2 * _MAX_HALF_WIDTH)
    pair = np.hstack(
        [each.scaled((height, half)).bgr for each in (result.raw_picture, result.picture)]
    )
    unit = _unit(pair)
    canvas: Frame = cv2.copyMakeBorder(
        pair, 0, _panel_height(unit), 0, 0, cv2.BORDER_CONSTANT, value=_PANEL
    )
    canvas[:height, half - 1 : half + 1] = _PANEL
    _draw_scores(canvas[height:], result, unit)
    if credit:
        size_px = 10 * unit
        line = _lettering(credit, round(size_px))
        corner = canvas[:height][-line.shape[0] - 2 :, -line.shape[1] - 8 :]
        corner //= 3
        _draw_text(corner, credit, 4, 1, size_px, _WHITE)
    _draw_label(canvas, caption, _WHITE, 0, unit)
    _draw_label(canvas, *_label(result), half, unit)
    return canvas


VIEWS: dict[str, View] = {
    "restored": lambda result: result.picture,
    "overlay": lambda result: Picture(overlay(result)),
    "side-by-side": lambda result: Picture(side_by_side(result)),
}


def _label(result: Result) -> tuple[str, Colour]:
    if result.wanted_tier not in (None, result.tier):
        done = "Light only" if result.tier else "Raw picture"
        return f"{done}: the {result.wanted_tier} tier is too slow", _CAUTION
    text, colour = _MODES[result.mode]
    text += f": {result.tier} tier" if result.tier else ""
    if result.left:
        return f"{text}; left in: {', '.join(result.left).replace('_', ' ')}", _CAUTION
    return text, colour


def _draw_text(
    canvas: Frame, text: str, x: float, y: float, size_px: float, colour: Colour
) -> None:
    """`x` and `y` are the top left corner. What does not fit is cut off."""
    coverage = _lettering(text, round(size_px))
    area = canvas[round(y) :, round(x) :][: coverage.shape[0], : coverage.shape[1]]
    coverage = coverage[: area.shape[0], : area.shape[1]]
    area[:] = area * (1 - coverage) + coverage * np.array(colour, np.float32)


def _draw_scores(strip: Frame, result: Result, unit: float) -> None:
    margin, gap = 14 * unit, 16 * unit
    pitch = (strip.shape[1] - 2 * margin + gap) / len(FACTORS)
    for column, factor in enumerate(FACTORS):
        active, score = factor in result.active, result.scores.get(factor, 0.0)
        left, width = margin + column * pitch, pitch - gap
        name = factor.replace("over_", "over-").replace("_", " ").capitalize()
        _draw_text(strip, name, left, 11 * unit, 14 * unit, _WHITE if active else _DIM)
        colour = _ACCENT if active else _DIM
        figure = "-" if result.mode in ("bypass", "fault") else f"{score:.2f}"
        _draw_text(strip, figure, left + width - 25 * unit, 31 * unit, 12 * unit, colour)
        bar = strip[
            round(35 * unit) : round(43 * unit), round(left) : round(left + width - 31 * unit)
        ]
        bar[:] = _TRACK
        bar[:, : round(bar.shape[1] * score)] = colour


def _draw_label(canvas: Frame, text: str, colour: Colour, left: int, unit: float) -> None:
    height, width = _lettering(text, round(16 * unit)).shape[:2]
    inset, pad_x, pad_y = round(12 * unit), round(10 * unit), round(5 * unit)
    chip = canvas[inset:, left + inset :][: height + 2 * pad_y, : width + 2 * pad_x]
    chip[:] = 0.15 * chip + 0.85 * np.array(_PANEL)
    _draw_text(chip, text, pad_x, pad_y, 16 * unit, colour)


@lru_cache(maxsize=256)
def _lettering(text: str, size_px: int) -> Frame:
    """(H, W, 1) coverage in [0, 1]. Pillow's font looks the same under every OpenCV."""
    font = ImageFont.load_default(max(1, size_px))
    image = Image.new("L", (int(font.getlength(text)) + 1, round(1.25 * size_px) + 1))
    ImageDraw.Draw(image).text((0, 0), text, 255, font)
    return np.asarray(image, np.float32)[..., None] / 255


def _unit(canvas: Frame) -> float:
    """The layout is drawn for 1024 px across, and scales from there."""
    return canvas.shape[1] / 1024


def _panel_height(unit: float) -> int:
    return 2 * round(29 * unit)
