"""Training batches. A batch depends only on the seed, the step and the process, so runs resume."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator
from torch import Tensor
from torch.utils.data import Dataset, default_collate

from damenet.configs.training import TrainConfig
from damenet.core.frames import Floats, Frame
from damenet.core.photos import Photo
from damenet.mdur import grounds
from damenet.mdur.camera import to_frame
from damenet.mdur.tasks import (
    CLEAN,
    FACTORS,
    MIXES,
    SEEN,
    Task,
    task_mask,
)
from damenet.train.data.material import Material
from damenet.train.data.scenes import cut_frame

Batch = dict[str, Tensor]
Sample = dict[str, Floats]

_LONGEST_SIDE = 2048
_MASK_ERRORS = 0.08
_DRAWN_SHARE = 0.4  # of `data.camera_share`
_GROUND_HW = (256, 352)


class PhotoPool:
    """Draws from a window that slides over a shuffled list, to bound memory and decoding."""

    size = 32
    """Decoded photos to draw from, whatever the size of the collection."""
    uses = 4
    """Frames cut from a photo for each time it is decoded."""

    def __init__(self, photos: Sequence[Photo], seed: int) -> None:
        self.photos = photos
        self.order = np.random.default_rng(seed).permutation(len(photos))
        self.decoded: dict[int, Frame] = {}

    def draw(self, position: int, rng: Generator) -> Frame:
        place = position // self.uses + rng.integers(self.size)
        index = int(self.order[place % len(self.photos)])
        photo = self.decoded.pop(index, None)
        if photo is None:
            photo = self.shrunk(self.photos[index].read())
        self.decoded[index] = photo
        if len(self.decoded) > self.size + self.size // 2:
            del self.decoded[next(iter(self.decoded))]
        return photo

    def shrunk(self, photo: Frame) -> Frame:
        if (shrink := _LONGEST_SIDE / max(photo.shape)) >= 1:
            return photo
        return cv2.resize(photo, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)


class Batches(Dataset[Batch]):
    """Item i is the batch of step i for one process."""

    size_shares: tuple[float, ...]
    """How often a sample has 0, 1, 2, 3 and 4 factors."""
    pool_kind: type[PhotoPool] = PhotoPool

    def __init__(self, config: TrainConfig, material: Material, size: int, process: int) -> None:
        self.config, self.material, self.size, self.process = config, material, size, process
        self.pool = self.pool_kind(material.photos, config.seed + process)
        self.unpaired = {
            factor: self.pool_kind(photos, config.seed + process)
            for factor, photos in material.unpaired.items()
        }
        self.tasks = (CLEAN, *SEEN) if config.data.tasks == "seen" else MIXES
        sizes = np.array([len(task) for task in self.tasks])
        weights = np.array([self.weight(task) for task in self.tasks])
        shares = np.array(self.size_shares)[sizes] * weights / np.bincount(sizes, weights)[sizes]
        self.task_shares = shares / shares.sum()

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
            return to_frame(grounds.any_ground(photo, _GROUND_HW, rng))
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
