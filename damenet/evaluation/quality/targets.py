"""Small things that a searcher must still see: draw them on a clip, and measure what is left."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from damenet.core.frames import Floats, Frame

FIRST_COUNTED = 5
"""A target counts from this frame of its own on."""
_CELL_PX = 44
_COPIES = 2
_SURROUND_PX = (2, 6)
_LEAST_CONTRAST = 20  # levels; white on white has none to keep
_WHITE, _ORANGE, _LAMP, _DARK = (245, 245, 245), (20, 110, 250), (225, 250, 255), (20, 20, 20)
_PACES_PX = {"still": 0.0, "walking": 0.7, "driving": 3.0}
_TO_YUV = np.array([[0.114, 0.587, 0.299], [0.5, -0.331, -0.169], [-0.081, -0.419, 0.5]])


class Kind(NamedTuple):
    """A line with round ends."""

    name: str
    bgr: tuple[int, int, int]
    length_px: float
    width_px: float
    pace_px: float = 0.0
    """Over the ground, in a frame."""
    is_upright: bool = True


KINDS = (
    *(
        Kind(f"{colour} {height} px {gait}", bgr, height, width, pace)
        for colour, bgr in (("white", _WHITE), ("orange", _ORANGE))
        for gait, pace in _PACES_PX.items()
        for height, width in ((5, 3), (8, 4), (12, 5))
    ),
    Kind("torch still", _LAMP, 3, 3),
    Kind("torch walking", _LAMP, 3, 3, _PACES_PX["walking"]),
    Kind("bright wire", _WHITE, 30, 1, is_upright=False),
    Kind("bright wire upright", _WHITE, 30, 1),  # as rain falls
    Kind("dark wire", _DARK, 30, 1, is_upright=False),
)


class Sighting(NamedTuple):
    """One target in one frame."""

    kind: str
    box: tuple[slice, slice]
    signal: Floats
    """(h, w, 3): what the target adds to the clean frame."""
    surround: NDArray[np.bool_]

    def kept(self, marked: Frame, unmarked: Frame) -> float:
        """The share of its contrast that is left, from two outputs: with the target and without.

        A target that is smeared or moved counts only for what still lies where it should.
        """
        added = marked[self.box].astype(np.float32) - unmarked[self.box]
        added -= added[self.surround].mean(axis=0)
        return float((added * self.signal).sum() / (self.signal**2).sum())


@dataclass(slots=True)
class _Target:
    kind: Kind
    home_xy: Floats
    place_xy: Floats
    heading: Floats
    age: int = 1


def with_targets(frames: Sequence[Frame], rng: Generator) -> Iterator[tuple[Frame, list[Sighting]]]:
    """Each frame with targets that follow the ground, and those that count in it."""
    size_wh = np.array(frames[0].shape[1::-1])
    targets = _scattered(size_wh, rng)
    yield _drawn(frames[0], targets)
    for earlier, frame in pairwise(frames):
        flow = _ground_flow(earlier, frame)
        for target in targets:
            x, y = target.place_xy.astype(int) // 2
            target.place_xy = target.place_xy + flow[y, x] + target.kind.pace_px * target.heading
            target.age += 1
            margin = _reach(target.kind)
            if (target.place_xy < margin).any() or (target.place_xy >= size_wh - margin).any():
                # It starts afresh on the far side, where the ground comes into view.
                target.home_xy = target.place_xy = size_wh - target.home_xy
                target.heading, target.age = -target.heading, 1
        yield _drawn(frame, targets)


def _scattered(size_wh: NDArray[Any], rng: Generator) -> list[_Target]:
    """One to a cell. Those that move head for the middle, so that they stay in view."""
    cells = np.argwhere(np.ones(size_wh // _CELL_PX, bool))
    kinds = [KINDS[index] for _ in range(_COPIES) for index in rng.permutation(len(KINDS))]
    targets = []
    for kind, cell in zip(kinds, rng.permutation(cells), strict=False):
        home = (cell + 0.5) * _CELL_PX + size_wh % _CELL_PX / 2 + rng.uniform(-0.5, 0.5, 2)
        across, down = size_wh / 2 - home
        angle = np.arctan2(down, across) + rng.uniform(-0.6, 0.6)
        targets.append(_Target(kind, home, home, np.array([np.cos(angle), np.sin(angle)])))
    return targets


def _ground_flow(earlier: Frame, frame: Frame) -> Floats:
    """(H/2, W/2, 2), in the frames' own pixels. It is found on the clean frames."""
    halves = [cv2.pyrDown(cv2.cvtColor(each, cv2.COLOR_BGR2GRAY)) for each in (earlier, frame)]
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    return 2 * cv2.GaussianBlur(search.calc(*halves, None), (0, 0), 3)  # type: ignore[call-overload]


def _reach(kind: Kind) -> int:
    return int(kind.length_px / 2) + _SURROUND_PX[1]


def _drawn(frame: Frame, targets: list[_Target]) -> tuple[Frame, list[Sighting]]:
    marked, shapes = frame.copy(), [_shape(target) for target in targets]
    for target, (box, outside_px) in zip(targets, shapes, strict=True):
        _paint(marked[box], np.clip(0.5 - outside_px, 0, 1), target.kind.bgr)
    sightings = []
    for target, (box, outside_px) in zip(targets, shapes, strict=True):
        added = marked[box].astype(np.float32) - frame[box]
        is_near = outside_px <= _SURROUND_PX[0]
        surround = ~is_near & (outside_px <= _SURROUND_PX[1]) & ~added.any(axis=2)
        contrast = np.sqrt(np.mean(added[outside_px < 0.25] ** 2))
        if target.age >= FIRST_COUNTED and contrast >= _LEAST_CONTRAST and surround.any():
            sightings.append(Sighting(target.kind.name, box, added * is_near[..., None], surround))
    return marked, sightings


def _shape(target: _Target) -> tuple[tuple[slice, slice], Floats]:
    """A box on even pixels, and how far outside the target each of its pixels is."""
    kind, reach = target.kind, _reach(target.kind)
    left, top = (target.place_xy.astype(int) - reach) // 2 * 2
    box = slice(top, top + 2 * reach), slice(left, left + 2 * reach)
    offsets = np.mgrid[box][::-1].transpose(1, 2, 0) - target.place_xy
    axis = np.array([0.0, 1.0]) if kind.is_upright else target.heading
    half = (kind.length_px - kind.width_px) / 2
    nearest = np.clip(offsets @ axis, -half, half)[..., None] * axis
    return box, np.linalg.norm(offsets - nearest, axis=2) - kind.width_px / 2


def _paint(patch: Frame, cover: Floats, bgr: tuple[int, int, int]) -> None:
    """In place. Colour is added at half size, as in the 4:2:0 video that a camera gives."""
    change = (cover[..., None] * (np.array(bgr) - patch)) @ _TO_YUV.T
    half = cv2.resize(change[..., 1:].copy(), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    change[..., 1:] = half.repeat(2, axis=0).repeat(2, axis=1)
    patch[:] = np.clip(np.rint(patch + change @ np.linalg.inv(_TO_YUV).T), 0, 255)
