"""Apply a task's factors to a clean frame."""

import zlib
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from damenet.core.frames import Floats, Frame
from damenet.mdur import camera, weather
from damenet.mdur.tasks import Task, task_name

_STEPS = {  # in the order in which light meets them
    "haze": weather.haze,
    "rain": weather.rain,
    "snow": weather.snow,
    "blur": camera.blur,
    "low_light": camera.low_light,
    "over_exposure": camera.over_exposure,
    "noise": camera.noise,
    "artifact": camera.artifact,
}
_DARK_SCENE_ORDER = (
    "low_light",
    "rain",
    "snow",
    "haze",
    "blur",
    "over_exposure",
    "noise",
    "artifact",
)

STRENGTHS = (
    *("rain", "snow", "haze", "airlight", "gain", "gamma"),
    *("blur", "blur_level", "blur_slant", "noise", "artifact"),
)
"""How strongly each factor was applied: 0 when absent, about 1 when typical."""


class Degraded(NamedTuple):
    frame: Frame
    strengths: Floats


def degrade(clean_bgr: Frame, task: Task, rng: Generator, wide_share: float = 0.0) -> Degraded:
    """Each factor leaves the benchmark's range for a wider kind with probability `wide_share`."""
    order = _order(rng, wide_share)
    x = camera.to_floats(clean_bgr)
    strengths = dict.fromkeys(STRENGTHS, 0.0)
    for factor in order:
        if factor in task:
            x, applied = _STEPS[factor](x, rng, _is_wide(factor, wide_share, rng))
            strengths.update(applied)
    frame = as_it_arrives(camera.to_frame(x), task, rng, wide_share)
    return Degraded(frame, np.array(list(strengths.values()), np.float32))


def as_it_arrives(frame_bgr: Frame, task: Task, rng: Generator, wide_share: float) -> Frame:
    """Real weather arrives compressed. Grain nearly always does, and hard: it costs many bits."""
    share, least_quality = (1.4, 45) if "noise" in task else (0.4, 65)
    if not (wide_share and task) or "artifact" in task or rng.random() >= share * wide_share:
        return frame_bgr
    if "noise" in task and rng.random() < 0.5:
        frame_bgr = camera.h264(frame_bgr, int(rng.integers(18, 31)))
    return camera.jpeg(frame_bgr, int(rng.integers(least_quality, 96)))


class Step(NamedTuple):
    """One drawn factor, which does the same to every picture of one size."""

    factor: str
    wide: bool
    seed: int

    def __call__(self, x: Floats) -> Floats:
        return _STEPS[self.factor](x, np.random.default_rng(self.seed), self.wide)[0]


def plan(task: Task, rng: Generator, wide_share: float) -> list[Step]:
    """Draw as `degrade` does, for a caller that applies some steps and leaves others out."""
    present = [factor for factor in _order(rng, wide_share) if factor in task]
    return [Step(f, _is_wide(f, wide_share, rng), int(rng.integers(2**32))) for f in present]


def with_twin(
    x: Floats, steps: Iterable[tuple[str, Callable[[Floats], Floats]]], removed: Collection[str]
) -> tuple[Floats, Floats]:
    """The picture after each factor's step, and after all but those of the `removed` factors."""
    twin = x
    for factor, step in steps:
        alike, x = twin is x, step(x)
        if factor not in removed:
            twin = x if alike else step(twin)
    return x, twin


def _is_wide(factor: str, wide_share: float, rng: Generator) -> bool:
    """No camera gives the benchmark's white noise, so grain leaves its range more often."""
    return rng.random() < wide_share * (1.6 if factor == "noise" else 1)


def _order(rng: Generator, wide_share: float) -> tuple[str, ...]:
    # Some generators darken the scene first and then lay bright weather over it.
    return _DARK_SCENE_ORDER if rng.random() < 0.12 * wide_share else tuple(_STEPS)


def benchmark_frame(clean_bgr: Frame, task: Task, name: str, seed: int = 0) -> Frame:
    """The benchmark's picture for this photo name, task and seed: the same on every run."""
    key = [
        seed,
        zlib.crc32(name.encode(errors="surrogateescape")),
        zlib.crc32(task_name(task).encode()),
    ]
    return degrade(clean_bgr, task, np.random.default_rng(key)).frame
