"""Batches that train the tone curve alone. Made at a thumbnail's size, they cost very little."""

from functools import cache

import cv2
import numpy as np
from damenet.train.data.batches import Batches, PhotoPool, Sample, mask_with_errors
from damenet.train.data.scenes import graded
from numpy.random import Generator
from numpy.typing import NDArray

from damenet.core import views
from damenet.core.frames import Floats, Frame
from damenet.mdur.camera import to_floats, to_frame
from damenet.mdur.degrade import Step, plan
from damenet.mdur.tasks import GLOBAL_FACTORS, Task

_SHUFFLES = 16


class ThumbnailPool(PhotoPool):
    size, uses = 400, 64

    def shrunk(self, photo: Frame) -> Frame:
        return views.thumbnail(photo, 320)


class OverviewBatches(Batches):
    """A thumbnail under every factor of a task, its twin under the global ones, and the scene."""

    size_shares = (0.02, 0.32, 0.33, 0.18, 0.15)
    pool_kind = ThumbnailPool

    def weight(self, task: Task) -> float:
        lit = sum(factor in GLOBAL_FACTORS for factor in task)
        return (1e-3, 1.0, 2.5)[lit] * (1.0 if "low_light" in task else 1.3)

    def sample(self, position: int, rng: Generator) -> Sample:
        (task,) = self.draw_tasks(1, rng)
        neighbours = self._neighbours(position, 3 if "blur" in task else 1, rng)
        seen = [to_floats(pixels) for pixels in neighbours]
        twin = seen[0]
        for step in plan(task, rng, self.config.data.wide_share):
            if step.factor in GLOBAL_FACTORS:
                alike = twin is seen[0]
                seen = [step(x) for x in seen]
                twin = seen[0] if alike else step(twin)
            else:
                seen = _as_picked(step, seen, rng)
        return {
            "thumbnail": to_frame(seen[0]),
            "twin": to_frame(twin[1::3, 1::3]),
            "clean": neighbours[0][1::3, 1::3].copy(),
            "mask": mask_with_errors(task, GLOBAL_FACTORS, rng),
        }

    def _neighbours(self, position: int, count: int, rng: Generator) -> list[Frame]:
        """Thumbnails of one window of a photo, each picked a few pixels from the last."""
        photo = self.pool.draw(position, rng)
        if self.config.data.vary_scenes and rng.random() < 0.3:
            photo = cv2.rotate(photo, int(rng.integers(3)))
        height, width = (len(photo) - count) * rng.uniform(0.4, 1) ** rng.uniform(0.6, 1, 2)
        rows, columns = views.random_window(
            (len(photo) - count,) * 2, (int(height), int(width)), rng
        )
        size = self.config.perceiver.thumbnail_size
        picked = np.vstack(
            [views.thumbnail(photo[i // 2 :, i % 2 :][rows, columns], size) for i in range(count)]
        )
        if rng.random() < 0.5:
            picked = cv2.flip(picked, 1)
        return np.split(graded(picked, rng) if self.config.data.vary_scenes else picked, count)


def _as_picked(step: Step, neighbours: list[Floats], rng: Generator) -> list[Floats]:
    """What a spatial factor does to pixels that were picked far apart from a whole frame."""
    if step.factor == "blur":
        return [np.mean(neighbours, 0)]
    if step.factor == "artifact":
        (x,) = neighbours  # enlarged, so that a block covers few of the picked pixels
        return [step(cv2.resize(x, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST))[::2, ::2]]
    return [_shuffled(step, x, rng) for x in neighbours]


def _shuffled(step: Step, x: Floats, rng: Generator) -> Floats:
    """The step on shuffled pixels, so that a streak or a flake covers no two neighbours."""
    there, back = _shuffle(len(x), int(rng.integers(_SHUFFLES)))
    shuffled = step(cv2.remap(x, there, np.empty(0), cv2.INTER_NEAREST))
    return cv2.remap(shuffled, back, np.empty(0), cv2.INTER_NEAREST)


@cache
def _shuffle(size: int, seed: int) -> list[NDArray[np.int16]]:
    """A map for `cv2.remap` that shuffles a square's pixels, and the one that undoes it."""
    order = np.random.default_rng(seed).permutation(size * size)
    orders = (each.reshape(size, size) for each in (order, order.argsort()))
    return [np.dstack([each % size, each // size]).astype(np.int16) for each in orders]
