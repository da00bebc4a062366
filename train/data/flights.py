"""Clean clips to train on: virtual flights over photos, and runs of a user's own flight video."""

import numpy as np
from numpy.random import Generator

from damenet.configs.training import TrainConfig
from damenet.core import motion
from damenet.core.photos import Photo
from damenet.core.planes import to_planes
from damenet.core.video import read_frames
from damenet.core.views import random_window
from damenet.mdur.camera import to_floats
from damenet.mdur.flights import Flight, fly
from damenet.train.data.batches import Batches, PhotoPool
from damenet.train.data.material import Material

_MOST_FILMED = 0.6  # only virtual flights have figures that are known, to be kept
_CONTEXT_PX = 48


class _BusyPool(PhotoPool):
    size, uses = 48, 12


class FlightBatches(Batches):
    pool_kind = _BusyPool

    def __init__(self, config: TrainConfig, material: Material, size: int, process: int) -> None:
        super().__init__(config, material, size, process)
        self._filmed = [photo for photo in material.photos if photo.video_index is not None]

    def flight(
        self, position: int, size_hw: tuple[int, int], count: int, rng: Generator, grid: int = 2
    ) -> Flight:
        if rng.random() < min(len(self._filmed) / len(self.material.photos), _MOST_FILMED):
            start = self._filmed[int(rng.integers(len(self._filmed)))]
            if flight := filmed(start, size_hw, count, rng):
                return flight
        return fly(self.scene(position, rng), size_hw, count, rng, grid)


def filmed(start: Photo, size_hw: tuple[int, int], count: int, rng: Generator) -> Flight | None:
    """With the flow that the runtime would find. None if the video is too short or too small."""
    frames = read_frames(start.path, start.video_index or 0, count)
    wide_hw = size_hw[0] + 2 * _CONTEXT_PX, size_hw[1] + 2 * _CONTEXT_PX
    if len(frames) < count or any(np.less(frame.shape[:2], wide_hw).any() for frame in frames):
        return None
    window = random_window(frames[0].shape, wide_hw, rng, 8)
    planes = [to_planes(frame[window]) for frame in frames]
    inside = np.s_[_CONTEXT_PX:-_CONTEXT_PX, _CONTEXT_PX:-_CONTEXT_PX]
    edge = _CONTEXT_PX // motion.FLOW_STEP
    return Flight(
        [to_floats(frame[window][inside]) for frame in frames],
        [
            motion.follow(now, earlier)[edge:-edge, edge:-edge]
            for now, earlier in zip(planes, planes[:1] + planes, strict=False)
        ],
        [np.zeros(size_hw, np.float32) for _ in frames],
    )
