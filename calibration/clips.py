"""Short clips, and the way to run one through a `Session` with its factors forced."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from damenet.configs.controls import only
from damenet.core.frames import Frame
from damenet.errors import DamenetError
from damenet.mdur.clips import benchmark_clip
from damenet.mdur.tasks import Task
from damenet.runtime.backends.base import Backend
from damenet.runtime.restorer import Restorer, Result

_SWAY_PX = 12
_SWAY_FRAMES = 48


@dataclass(frozen=True)
class Clip:
    frames: list[Frame]
    clean: Frame
    """What the last frame should become."""
    task: Task


def swaying(scene: Frame, count: int) -> list[Frame]:
    """The scene as a hovering camera sees it, drifting by up to 2 px a frame."""
    angles = 2 * np.pi * np.arange(count) / _SWAY_FRAMES
    return [
        cv2.warpAffine(
            scene,
            np.array([[1, 0, _SWAY_PX * np.sin(angle)], [0, 1, _SWAY_PX / 4 * np.sin(2 * angle)]]),
            scene.shape[1::-1],
            flags=cv2.INTER_CUBIC,
            borderMode=cv2.BORDER_REFLECT,
        )
        for angle in angles
    ]


def degraded(clip: Sequence[Frame], task: Task) -> list[Frame]:
    return list(benchmark_clip(clip, task, "calibration"))


def played(backend: Backend, tier: str, clip: Sequence[Frame], task: Task) -> Iterator[Result]:
    """Each frame's result, with exactly the task's factors switched on."""
    with Restorer(backend=backend, tier=tier) as restorer:
        restorer.factors = only(task)
        for result in restorer.stream(clip, live=False):
            if result.fault:
                raise DamenetError(f"{backend.name} fails in the {tier} tier: {result.fault}")
            yield result
