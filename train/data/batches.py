"""Training batches. A batch depends only on the seed, the step and the process, so runs resume."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import cv2
import numpy as np
from numpy.random import Generator
from torch import Tensor
from torch.utils.data import default_collate

from damenet.configs.training import TrainConfig
from damenet.core.frames import Floats, Frame
from damenet.core.photos import Photo
from damenet.mdur import terrain
from damenet.mdur.camera import to_frame
from damenet.mdur.tasks import CLEAN, FACTORS, MIXES, SEEN, Task, task_mask
from damenet.train.data.loading import in_workers
from damenet.train.data.material import Material
from damenet.train.data.scenes import cut_frame

Batch = dict[str, Tensor]
Sample = dict[str, Floats]
Stored = TypeVar("Stored")
Decoded = TypeVar("Decoded")

_LONGEST_SIDE = 2048
_MASK_ERRORS = 0.08
_DRAWN_SHARE = 0.5  # of `data.camera_share`
_GROUND_HW = (256, 352)


@dataclass
class Turns:
    """Which of the loaders that take turns is drawing. It is the same in a run that resumed."""

    count: int = 1
    current: int = 0


class Pool(Generic[Stored, Decoded]):
    """Draws from a window that slides over a shuffled list, to bound memory and decoding.

    Each loader has a window of its own, or all of them would decode every photo.
    """

    size = 32
    """Decoded items to draw from, whatever the size of the collection."""
    uses = 4
    """Samples cut from an item for each time it is decoded."""

    def __init__(self, items: Sequence[Stored], seed: int, turns: Turns | None = None) -> None:
        self.items, self.turns = items, turns or Turns()
        self.order = np.random.default_rng(seed).permutation(len(items))
        self.decoded: dict[int, Decoded] = {}

    def draw(self, position: int, rng: Generator) -> Decoded:
        start = (position // self.uses + self.turns.current * len(self.items)) // self.turns.count
        index = int(self.order[(start + rng.integers(self.size)) % len(self.items)])
        item = self.decoded.pop(index) if index in self.decoded else self.read(self.items[index])
        self.decoded[index] = item
        if len(self.decoded) > self.size + self.size // 2:
            del self.decoded[next(iter(self.decoded))]
        return item

    def read(self, item: Stored) -> Decoded:
        raise NotImplementedError


class PhotoPool(Pool[Photo, Frame]):
    def read(self, item: Photo) -> Frame:
        return self.shrunk(item.read())

    def shrunk(self, photo: Frame) -> Frame:
        if (shrink := _LONGEST_SIDE / max(photo.shape)) >= 1:
            return photo
        return cv2.resize(photo, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)


class Batches:
    """Item i is the batch of step i for one process."""

    size_shares: tuple[float, ...]
    """How often a sample has 0, 1, 2, 3 and 4 factors."""
    pool_kind: type[PhotoPool] = PhotoPool

    def __init__(self, config: TrainConfig, material: Material, size: int, process: int) -> None:
        self.config, self.material, self.size, self.process = config, material, size, process
        self.turns = Turns()
        self.pool = self.pool_kind(material.photos, config.seed + process, self.turns)
        self.unpaired = {
            factor: self.pool_kind(photos, config.seed + process, self.turns)
            for factor, photos in material.unpaired.items()
        }
        self.tasks = (CLEAN, *SEEN) if config.data.tasks == "seen" else MIXES
        sizes = np.array([len(task) for task in self.tasks])
        weights = np.array([self.weight(task) for task in self.tasks])
        shares = np.array(self.size_shares)[sizes] * weights / np.bincount(sizes, weights)[sizes]
        self.task_shares = shares / shares.sum()

    def loaded(self, steps: range, workers: int = 0, pinned: bool = False) -> Iterator[Batch]:
        self.turns.count = max(1, workers)
        return in_workers(self._in_turn, steps, workers, pinned)

    def _in_turn(self, step: int) -> Batch:
        self.turns.current = step % self.turns.count
        return self[step]

    def __getitem__(self, step: int) -> Batch:
        rng = np.random.default_rng([self.config.seed, self.process, step])
        return default_collate([self.sample(step * self.size + i, rng) for i in range(self.size)])

    def sample(self, position: int, rng: Generator) -> Sample:
        raise NotImplementedError

    def weight(self, task: Task) -> float:
        """How often the task is drawn, among those with as many factors."""
        return 1.0

    def clean_frame(self, position: int, rng: Generator) -> Frame:
        data = self.config.data
        return cut_frame(self.scene(position, rng), data.frame_hw, rng, data.vary_scenes)

    def scene(self, position: int, rng: Generator) -> Frame:
        """A clean photo, or now and then ground of a kind that few photos show."""
        photo, data = self.pool.draw(position, rng), self.config.data
        if data.camera_share and rng.random() < _DRAWN_SHARE * data.camera_share:
            return to_frame(terrain.any_terrain(photo, _GROUND_HW, rng))
        return photo

    def draw_tasks(self, count: int, rng: Generator) -> list[Task]:
        count = min(count, len(self.tasks))
        return [self.tasks[i] for i in rng.choice(len(self.tasks), count, False, self.task_shares)]


def mask_with_errors(task: Task, factors: Sequence[str], rng: Generator) -> Floats:
    """The task's mask, with one bit of `factors` wrong now and then, and always if it has none.

    A part that acts on those factors then learns to follow the picture, and not the mask alone.
    """
    mask = task_mask(task)
    if rng.random() < _MASK_ERRORS or not set(task) & set(factors):
        mask[FACTORS.index(rng.choice(factors))] += 1
    return mask % 2
