"""Clips to train on: virtual flights over photos, and small windows of a user's own video."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from damenet.configs.training import TrainConfig
from damenet.core.factors import FALLING
from damenet.core.frames import Floats, Frame
from damenet.core.motion import FLOW_STEP
from damenet.mdur.camera import to_floats
from damenet.mdur.decoys import any_decoys
from damenet.mdur.fields import veil
from damenet.mdur.flights import Flight, fly
from damenet.train.data.batches import Batches, PhotoPool, Pool, Turns
from damenet.train.data.material import Material
from damenet.train.data.shots import Reel, Shot, window

_MOST_FILMED = 0.4  # virtual flights have the most decoys
_REEL_HW = (256, 384)
_WINDOWS = 4
_GRID_PX = 8
_MARGIN_PX = 24
_THINGS_SHARE, _FASTEST_THING_PX = 0.6, 3.8


class _BusyPool(PhotoPool):
    size, uses = 48, 12


class ReelPool(Pool[tuple[Shot, int], Reel]):
    size, uses = 10, 160

    def __init__(self, shots: Sequence[Shot], seed: int, turns: Turns) -> None:
        super().__init__([(shot, n) for shot in shots for n in range(_WINDOWS)], seed, turns)

    def read(self, item: tuple[Shot, int]) -> Reel:
        shot, number = item
        place = np.random.default_rng([shot.start, number]).random(2)
        return Reel(shot, window(shot.read(), _REEL_HW, place.tolist()))


class FlightBatches(Batches):
    pool_kind = _BusyPool

    def __init__(self, config: TrainConfig, material: Material, size: int, process: int) -> None:
        super().__init__(config, material, size, process)
        self.good = ReelPool(material.good_shots, config.seed + process, self.turns)
        self.speckled = ReelPool(material.speckled_shots, config.seed + process, self.turns)
        filmed = sum(photo.video_index is not None for photo in material.photos)
        self._filmed_share = min(filmed / max(len(material.photos), 1), _MOST_FILMED)

    def flight(
        self,
        position: int,
        size_hw: tuple[int, int],
        count: int,
        rng: Generator,
        grid: int = 2,
        named: Collection[str] = FALLING,
    ) -> Flight:
        if rng.random() < self._filmed_share:
            reel = self.good.draw(position, rng)
            if np.greater_equal(reel.frames[0].shape[:2], size_hw).all():
                return filmed(reel, size_hw, count, rng).flight
        return fly(self.scene(position, rng), size_hw, count, rng, grid, named)


class Filmed(NamedTuple):
    flight: Flight
    """The scene, with small things drawn in that must stay."""
    weather: list[Floats]
    """What each frame had on top of the scene."""
    trusted: list[Frame]


def filmed(reel: Reel, size_hw: tuple[int, int], count: int, rng: Generator) -> Filmed:
    """A window that follows the ground, as a virtual flight's does, on the codec's grid."""
    frames = reel.frames
    ones = np.ones(frames[0].shape[:2], np.uint8)
    twins = reel.twins if reel.shot.task else [(frame, ones) for frame in frames]
    first = int(rng.integers(len(twins) - count + 1))
    room = np.subtract(ones.shape, size_hw)[::-1] // _GRID_PX
    place = earlier = _GRID_PX * rng.integers(room + 1)  # x and y, as are all that follow
    layer = any_decoys((size_hw[0] + 2 * _MARGIN_PX, size_hw[1] + 2 * _MARGIN_PX), rng)
    ink = layer.opacity * (rng.random() < _THINGS_SHARE)
    drift = rng.uniform(-0.7, 0.7, 2) * _FASTEST_THING_PX * rng.choice([0, 0.4, 1])
    clip = Filmed(Flight([], [], []), [], [])
    for index in range(first, first + count):
        if index > first:
            place = place - _cut(reel.flows[index], earlier, size_hw, FLOW_STEP).mean((0, 1))
        corner = _GRID_PX * np.clip(np.round(place / _GRID_PX), 0, room).astype(int)
        flow = _cut(reel.flows[index], corner, size_hw, FLOW_STEP) + (corner - earlier)
        seen, scene, trusted = (_cut(x, corner, size_hw) for x in (frames[index], *twins[index]))
        shift = place - corner + drift * (index - first - count // 2) - _MARGIN_PX
        decoys = cv2.warpAffine(ink, np.column_stack([np.eye(2), shift]), size_hw[::-1])
        clip.flight.frames.append(veil(to_floats(scene), decoys, layer.colour_bgr))
        clip.flight.flows.append(flow.astype(np.float32))
        clip.flight.decoys.append(decoys)
        clip.weather.append(to_floats(seen) - to_floats(scene))
        clip.trusted.append(trusted)
        earlier = corner
    return clip


def _cut(x: Frame, corner_xy: Floats, size_hw: tuple[int, int], step: int = 1) -> Frame:
    left, top = corner_xy // step
    return x[top : top + size_hw[0] // step, left : left + size_hw[1] // step]
