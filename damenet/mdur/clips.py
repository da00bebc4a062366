"""Weather over a clip: steady in strength, with flakes that fall and grain that is always new."""

import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import Protocol

import cv2
import numpy as np
from numpy.random import Generator

from damenet.core.frames import Floats, Frame
from damenet.mdur import camera, grain, weather
from damenet.mdur.degrade import Step, plan, with_twin
from damenet.mdur.fields import line_kernel, veil
from damenet.mdur.tasks import Task, task_name

_LEAST_SHEET_PX = 144
_FALLS_PX = (7, 40)


class Effect(Protocol):
    def __call__(self, x: Floats, index: int) -> Floats:
        """What one factor does to the frame of this number."""


class ClipWeather:
    """One draw of a task, for frames of `size_hw`. A frame's number decides its flakes and grain.

    Each factor leaves the benchmark's range for a wider kind with probability `wide_share`.
    """

    def __init__(
        self, task: Task, size_hw: tuple[int, int], rng: Generator, wide_share: float = 0.0
    ) -> None:
        sheet_hw = max(size_hw[0] + 37, _LEAST_SHEET_PX), max(size_hw[1] + 53, _LEAST_SHEET_PX)
        steps = plan(task, rng, wide_share)
        self.effects = {s.factor: _MOVING.get(s.factor, _steady)(s, sheet_hw) for s in steps}
        self.wide = {step.factor for step in steps if step.wide}

    def fade(self, factors: Collection[str], share: float) -> None:
        """Leave only this share of what each of these factors does."""
        for factor in self.effects.keys() & factors:
            self.effects[factor] = partial(_faded, self.effects[factor], share)

    def __call__(self, frame_bgr: Frame, index: int) -> Frame:
        return camera.to_frame(self.with_twin(camera.to_floats(frame_bgr), index)[0])

    def with_twin(
        self, x: Floats, index: int, removed: Collection[str] = ()
    ) -> tuple[Floats, Floats]:
        """The frame under every factor, and under all but the `removed` ones."""
        steps = ((factor, partial(effect, index=index)) for factor, effect in self.effects.items())
        return with_twin(x, steps, removed)

    def grain_in(self, arrived: Floats, x: Floats, index: int) -> float:
        """The strength of the grain that is left in frame `x`, as it `arrived` through a codec."""
        if "noise" not in self.effects:
            return 0.0
        seen, twin = self.with_twin(x, index, ("noise",))
        return min(grain.strength(seen - twin), grain.strength(arrived - twin))


def benchmark_clip(
    frames: Iterable[Frame], task: Task, name: str, seed: int = 0
) -> Iterator[Frame]:
    """The benchmark's clip for this name, task and seed: the same on every run."""
    texts = (name.encode(errors="surrogateescape"), task_name(task).encode())
    rng, conditions = np.random.default_rng([seed, *map(zlib.crc32, texts)]), None
    for index, frame in enumerate(frames):
        conditions = conditions or ClipWeather(task, (frame.shape[0], frame.shape[1]), rng)
        yield conditions(frame, index)


def _faded(effect: Effect, share: float, x: Floats, index: int) -> Floats:
    return x + share * (effect(x, index) - x)


def _steady(step: Step, sheet_hw: tuple[int, int]) -> Effect:
    return lambda x, index: step(x)


def _rain(step: Step, sheet_hw: tuple[int, int]) -> Effect:
    """A drop crosses the picture within a frame or two, so each frame has its own."""
    rng = np.random.default_rng(step.seed)
    sheet = _sheet(weather.rain, sheet_hw, rng, step.wide)
    colour = np.full(3, rng.uniform(0.75, 1) if step.wide else 1.0)
    if step.wide and rng.random() < 0.6:
        sheet = _drops(sheet_hw, rng)
    return lambda x, index: veil(x, _anywhere(sheet, x.shape, step.seed, index), colour)


def _drops(sheet_hw: tuple[int, int], rng: Generator) -> Floats:
    """Rain as a camera shows it: faint and short, and often sparse."""
    length_px = np.exp(rng.uniform(np.log(4), np.log(70)))
    per_pixel = np.exp(rng.uniform(np.log(0.008), np.log(0.15))) / length_px
    drops = (rng.random(sheet_hw, np.float32) < per_pixel) * rng.random(sheet_hw, np.float32)
    sheet = cv2.filter2D(drops, -1, line_kernel(length_px, rng.normal(np.pi / 2, 0.5)))
    sheet = cv2.GaussianBlur(sheet, (0, 0), np.exp(rng.uniform(-0.9, 0.9)))
    return np.minimum(sheet * float(rng.uniform(0.15, 0.7) / (sheet.max() + 1e-6)), 1)


def _snow(step: Step, sheet_hw: tuple[int, int]) -> Effect:
    rng = np.random.default_rng(step.seed)
    sheets = [_sheet(weather.snow, sheet_hw, rng, step.wide)]
    speed = np.exp(rng.uniform(*np.log(_FALLS_PX)))
    angle = rng.normal(np.pi / 2, 0.7 if step.wide else 0.3)
    falls = [speed * np.array([np.sin(angle), np.cos(angle)])]
    colour = np.full(3, rng.uniform(0.8, 1) if step.wide else 1.0)
    if step.wide and rng.random() < 0.7:
        falls.append(falls[0] * max(1.5, 16 / speed) + rng.normal(0, 2, 2))
        sheets = [sheets[0] * float(rng.uniform(0.3, 1)), _near_flakes(sheet_hw, angle, rng)]
    if rng.random() < 0.3:  # so fast, or filmed so slowly, that no flake is seen twice
        falls = [rng.uniform(0.3, 0.7, 2) * sheet_hw for _ in falls]

    def effect(x: Floats, index: int) -> Floats:
        for sheet, fall in zip(sheets, falls, strict=True):
            x = veil(x, _window(sheet, x.shape, -fall * index), colour)
        return x

    return effect


def _near_flakes(sheet_hw: tuple[int, int], angle: float, rng: Generator) -> Floats:
    """Large, out of focus and smeared by the shutter."""
    sheet = np.zeros(sheet_hw, np.float32)
    for _ in range(1 + int(sheet.size * rng.uniform(1e-4, 9e-4))):
        centre = int(rng.integers(sheet_hw[1])), int(rng.integers(sheet_hw[0]))
        cv2.circle(sheet, centre, int(2 + 7.9 * rng.random() ** 2), rng.uniform(0.15, 0.95), -1)
    smeared = cv2.filter2D(sheet, -1, line_kernel(rng.uniform(2, 16), angle))
    return cv2.GaussianBlur(smeared, (0, 0), rng.uniform(0.6, 2))


def _noise(step: Step, sheet_hw: tuple[int, int]) -> Effect:
    rng = np.random.default_rng(step.seed)
    drawn = grain.any_grain(sheet_hw, rng) if step.wide else grain.white(sheet_hw, rng)
    if not step.wide:  # the benchmark's sheet is drawn on mid-grey, and clips there
        drawn = drawn._replace(sheet=np.clip(drawn.sheet + 0.5, 0, 1) - 0.5)
    return lambda x, index: drawn.over(x, _anywhere(drawn.sheet, x.shape, step.seed, index))


def _artifact(step: Step, sheet_hw: tuple[int, int]) -> Effect:
    """Each frame as a JPEG. H.264 needs the whole clip: see `camera.h264_clip`."""
    return _steady(step._replace(wide=False), sheet_hw)


_MOVING = {"rain": _rain, "snow": _snow, "noise": _noise, "artifact": _artifact}


def _sheet(
    falling: Callable[[Floats, Generator, bool], tuple[Floats, dict[str, float]]],
    sheet_hw: tuple[int, int],
    rng: Generator,
    wide: bool,
) -> Floats:
    return falling(np.zeros((*sheet_hw, 3), np.float32), rng, wide)[0][..., 0].copy()


def _anywhere(sheet: Floats, shape: tuple[int, ...], seed: int, index: int) -> Floats:
    """A window far from the last frame's. Irrational steps never come back to one place."""
    shares = (np.array([0.382, 0.4142]) * (index + seed % 1000) + 0.1 * np.sin(index * 7.0)) % 1
    return _window(sheet, shape, shares * sheet.shape[:2])


def _window(sheet: Floats, shape: tuple[int, ...], corner: Floats) -> Floats:
    """Of the sheet repeated without end."""
    top, left = corner.round().astype(int)
    rows = sheet.take(np.arange(top, top + shape[0]), 0, mode="wrap")
    return rows.take(np.arange(left, left + shape[1]), 1, mode="wrap")
