"""Training batches. A batch depends only on the seed, the step and the process, so runs resume."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from damenet.configs.training import TrainConfig
from damenet.train.data.material import Material
from damenet.train.data.scenes import cut_frame, punchy
from damenet.train.models.edge.spectrum import RADIUS
from numpy.random import Generator
from torch import Tensor
from torch.utils.data import Dataset, default_collate

from damenet.core import views
from damenet.core.frames import Floats, Frame
from damenet.core.photos import Photo
from damenet.mdur.degrade import degrade
from damenet.mdur.tasks import (
    CLEAN,
    FACTORS,
    GLOBAL_FACTORS,
    MIXES,
    SEEN,
    Task,
    task_label,
    task_mask,
)

Batch = dict[str, Tensor]
Sample = dict[str, Floats]

_LONGEST_SIDE = 2048
_MASK_ERRORS = 0.08
_SUNLIT_SHARE = 0.08  # bright with deep shadows: easily mistaken for over-exposure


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
        return cut_frame(self.pool.draw(position, rng), data.frame_hw, rng, data.vary_scenes)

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


class PerceiverBatches(Batches):
    """Aligned views: one scene and one set of windows under several tasks."""

    size_shares = (0.14, 0.3, 0.24, 0.17, 0.15)

    def sample(self, position: int, rng: Generator) -> Sample:
        perceiver, stage = self.config.perceiver, self.config.stage1
        clean = self.clean_frame(position, rng)
        if self.config.data.vary_scenes and rng.random() < _SUNLIT_SHARE:
            clean = punchy(clean, rng.uniform(1, 3.5), rng)
        size_hw = (perceiver.crop_size, perceiver.crop_size)
        windows = [
            views.random_window(clean.shape, size_hw, rng, 8) for _ in range(stage.crop_count)
        ]
        tasks = self.draw_tasks(stage.views, rng)
        degraded = [degrade(clean, task, rng, self.config.data.wide_share) for task in tasks]
        frames = [view.frame for view in degraded]
        return {
            "crops": np.array([[frame[window] for window in windows] for frame in frames]),
            "thumbnail": np.array([views.thumbnail(f, perceiver.thumbnail_size) for f in frames]),
            "label": np.array([task_label(task) for task in tasks]),
            "mix": np.array([MIXES.index(task) for task in tasks]),
            "strengths": np.array([view.strengths for view in degraded]),
        }


def is_bordered(config: TrainConfig) -> bool:
    """Whether the restorer's crops bring a border for the frame filter to read."""
    return bool(config.restorer.frame_filter) and "no_dual_branch" not in config.ablations


class RestorerBatches(Batches):
    """Small crops to restore, with the views that the perceiver takes of the whole frame."""

    size_shares = (0.02, 0.4, 0.27, 0.15, 0.16)

    @property
    def side(self) -> int:
        return self.config.stage2.crop_size + (2 * RADIUS if is_bordered(self.config) else 0)

    def __getitem__(self, step: int) -> Batch:
        """Each scene's crops follow one another, along the first axis."""
        batch = super().__getitem__(step)
        return batch | {key: batch[key].flatten(0, 1) for key in ("degraded", "clean", "window")}

    def weight(self, task: Task) -> float:
        return math.prod(self.config.data.emphasis.get(factor, 1.0) for factor in task)

    def sample(self, position: int, rng: Generator) -> Sample:
        perceiver, count = self.config.perceiver, self.config.stage2.crops
        degraded, clean, task = self._frames(position, rng)
        cuts = [
            views.random_window(clean.shape, (self.side, self.side), rng, 8) for _ in range(count)
        ]
        corners = np.array(
            [[down.start, across.start, down.stop, across.stop] for down, across in cuts]
        )
        return {
            "degraded": np.array([degraded[cut] for cut in cuts]),
            "clean": np.array([clean[cut] for cut in cuts]),
            "window": (corners / (2 * clean.shape[:2])).astype(np.float32),
            "crops": views.crops(degraded, perceiver.crop_size, self.config.stage2.perceiver_crops),
            "thumbnail": views.thumbnail(degraded, perceiver.thumbnail_size),
            "clean_thumbnail": views.thumbnail(clean, perceiver.thumbnail_size),
            "mask": task_mask(task or CLEAN),
            "predict": np.array(task is None or rng.random() < self.config.stage2.predicted_masks),
            "overload": self._overload(task, rng),
        }

    def _frames(self, position: int, rng: Generator) -> tuple[Frame, Frame, Task | None]:
        pairs, data = self.material.pairs, self.config.data
        if pairs and (not self.material.photos or rng.random() < data.pair_share):
            pair = pairs[int(rng.integers(len(pairs)))]
            degraded, clean = (self._big_enough(frame) for frame in pair.read())
            return degraded, clean, pair.task
        clean = self._big_enough(self.clean_frame(position, rng))
        (task,) = self.draw_tasks(1, rng)
        return degrade(clean, task, rng, data.wide_share).frame, clean, task

    def _big_enough(self, frame: Frame) -> Frame:
        below, right = (max(0, self.side - side) for side in frame.shape[:2])
        return cv2.copyMakeBorder(frame, 0, below, 0, right, cv2.BORDER_REFLECT)

    def _overload(self, task: Task | None, rng: Generator) -> Floats:
        """(8,): the false global bit that a rain-only or snow-only sample sometimes gets."""
        chance = (
            0 if "no_mask_overload" in self.config.ablations else self.config.stage2.mask_overload
        )
        drawn, factor = rng.random(), GLOBAL_FACTORS[rng.integers(len(GLOBAL_FACTORS))]
        return task_mask([factor] if task in (("rain",), ("snow",)) and drawn < chance else [])
