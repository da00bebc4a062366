"""Apply a task's factors to a clean frame."""

import zlib
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from damenet.mdur import camera, weather
from damenet.mdur.arrays import Floats, Frame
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
    # Some generators darken the scene first and then lay bright weather over it.
    order = _DARK_SCENE_ORDER if rng.random() < 0.12 * wide_share else tuple(_STEPS)
    x = camera.to_floats(clean_bgr)
    strengths = dict.fromkeys(STRENGTHS, 0.0)
    for factor in order:
        if factor in task:
            x, applied = _STEPS[factor](x, rng, rng.random() < wide_share)
            strengths.update(applied)
    frame = camera.to_frame(x)
    if wide_share and task and "artifact" not in task and rng.random() < 0.4 * wide_share:
        frame = camera.jpeg(frame, int(rng.integers(65, 96)))  # real weather arrives compressed
    return Degraded(frame, np.array(list(strengths.values()), np.float32))


def benchmark_frame(clean_bgr: Frame, task: Task, name: str, seed: int = 0) -> Frame:
    """The benchmark's picture for this photo name, task and seed: the same on every run."""
    key = [
        seed,
        zlib.crc32(name.encode(errors="surrogateescape")),
        zlib.crc32(task_name(task).encode()),
    ]
    return degrade(clean_bgr, task, np.random.default_rng(key)).frame
