"""Draw small targets on a clip or a photo, and measure what is left of one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from damenet.core.frames import Floats, Frame
from damenet.core.yuv import JPEG, encoding

FIRST_COUNTED = 5
"""In a clip, a target counts from this frame of its own on."""
_CELL_PX = 44
_COPIES = 2
_SURROUND_PX = (2, 6)
_LEAST_CONTRAST = 20  # levels; white on white has none to keep
_WHITE, _ORANGE, _LAMP, _DARK = (245, 245, 245), (20, 110, 250), (225, 250, 255), (20, 20, 20)
_PACES_PX = {"still": 0.0, "walking": 0.7, "driving": 3.0}
_TO_YUV = encoding(JPEG)[:, :3]


Strokes = tuple[tuple[float, float, float, float], ...]
"""Lines with round ends, each from (x, y) to (x, y) about the target's middle."""


class Kind(NamedTuple):
    name: str
    bgr: tuple[int, int, int]
    strokes: Strokes
    width_px: float
    pace_px: float = 0.0
    """Over the ground, in a frame."""
    is_upright: bool = True
    """Otherwise its y axis points where it is heading."""
    is_overlay: bool = False
    """It stays put in the frame while the ground moves."""

    @property
    def reach_px(self) -> int:
        return int(np.abs(self.strokes).max() + self.width_px / 2) + _SURROUND_PX[1]


def _bar(length_px: float, width_px: float) -> tuple[Strokes, float]:
    half = (length_px - width_px) / 2
    return ((0, -half, 0, half),), width_px


_CROSS = ((-9, 0, 9, 0), (0, -9, 0, 9))
_LETTERS_ALT = (
    *((-12, 5, -8, -5), (-8, -5, -4, 5), (-10, 1, -6, 1)),
    *((-1, -5, -1, 5), (-1, 5, 4, 5)),
    *((5, -5, 12, -5), (8.5, -5, 8.5, 5)),
)
KINDS = (
    *(
        Kind(f"{colour} {height} px {gait}", bgr, *_bar(height, width), pace)
        for colour, bgr in (("white", _WHITE), ("orange", _ORANGE))
        for gait, pace in _PACES_PX.items()
        for height, width in ((5, 3), (8, 4), (12, 5))
    ),
    *(
        Kind(f"white {thing} at {pace} px a frame", _WHITE, *shape, pace, thing == "figure")
        for thing, shape in (("figure", _bar(8, 4)), ("car", _bar(16, 7)))
        for pace in (6, 8, 10)
    ),
    Kind("torch still", _LAMP, *_bar(3, 3)),
    Kind("torch walking", _LAMP, *_bar(3, 3), _PACES_PX["walking"]),
    Kind("bright wire", _WHITE, *_bar(30, 1), is_upright=False),
    Kind("bright wire upright", _WHITE, *_bar(30, 1)),  # as rain falls
    Kind("dark wire", _DARK, *_bar(30, 1), is_upright=False),
    Kind("crosshair overlay", _WHITE, _CROSS, 1.5, is_overlay=True),
    Kind("text overlay", _WHITE, _LETTERS_ALT, 1.5, is_overlay=True),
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


def photo_with_targets(frame: Frame, rng: Generator) -> tuple[Frame, list[Sighting]]:
    """Only the kinds that keep still: in one photo the others look the same."""
    kinds = [kind for kind in KINDS if not kind.pace_px]
    return _drawn(frame, _scattered(kinds, np.array(frame.shape[1::-1]), rng), first_counted=1)


def clip_with_targets(
    frames: Sequence[Frame], rng: Generator
) -> Iterator[tuple[Frame, list[Sighting]]]:
    """Each frame with targets that follow the ground, and those that count in it."""
    size_wh = np.array(frames[0].shape[1::-1])
    targets = _scattered(KINDS, size_wh, rng)
    yield _drawn(frames[0], targets)
    for earlier, frame in pairwise(frames):
        flow = _ground_flow(earlier, frame)
        for target in targets:
            target.age += 1
            if target.kind.is_overlay:
                continue
            x, y = target.place_xy.astype(int) // 2
            target.place_xy = target.place_xy + flow[y, x] + target.kind.pace_px * target.heading
            margin = target.kind.reach_px
            if (target.place_xy < margin).any() or (target.place_xy >= size_wh - margin).any():
                # It starts afresh on the far side, where the ground comes into view.
                target.home_xy = target.place_xy = size_wh - target.home_xy
                target.heading, target.age = -target.heading, 1
        yield _drawn(frame, targets)


def _scattered(kinds: Sequence[Kind], size_wh: NDArray[Any], rng: Generator) -> list[_Target]:
    """One to a cell. Those that move head for the middle, so that they stay in view."""
    cells = np.argwhere(np.ones(size_wh // _CELL_PX, bool))
    drawn = [kinds[index] for _ in range(_COPIES) for index in rng.permutation(len(kinds))]
    targets = []
    for kind, cell in zip(drawn, rng.permutation(cells), strict=False):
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


def _drawn(
    frame: Frame, targets: list[_Target], first_counted: int = FIRST_COUNTED
) -> tuple[Frame, list[Sighting]]:
    marked, shapes = frame.copy(), [_shape(target) for target in targets]
    for target, (box, outside_px) in zip(targets, shapes, strict=True):
        _paint(marked[box], np.clip(0.5 - outside_px, 0, 1), target.kind.bgr)
    sightings = []
    for target, (box, outside_px) in zip(targets, shapes, strict=True):
        added = marked[box].astype(np.float32) - frame[box]
        is_near = outside_px <= _SURROUND_PX[0]
        surround = ~is_near & (outside_px <= _SURROUND_PX[1]) & ~added.any(axis=2)
        contrast = np.sqrt(np.mean(added[outside_px < 0.25] ** 2))
        if target.age >= first_counted and contrast >= _LEAST_CONTRAST and surround.any():
            sightings.append(Sighting(target.kind.name, box, added * is_near[..., None], surround))
    return marked, sightings


def _shape(target: _Target) -> tuple[tuple[slice, slice], Floats]:
    """A box on even pixels, and how far outside the target each of its pixels is."""
    kind, reach = target.kind, target.kind.reach_px
    left, top = (target.place_xy.astype(int) - reach) // 2 * 2
    box = slice(top, top + 2 * reach), slice(left, left + 2 * reach)
    offsets = np.mgrid[box][::-1].transpose(1, 2, 0) - target.place_xy
    if not kind.is_upright:
        across, down = target.heading
        offsets = offsets @ np.array([[down, across], [-across, down]])
    starts, ends = np.array(kind.strokes).reshape(-1, 2, 2).transpose(1, 0, 2)
    offsets, lines = offsets[:, :, None] - starts, ends - starts  # (h, w, stroke, 2)
    along = (offsets * lines).sum(axis=3) / np.maximum((lines**2).sum(axis=1), 1e-9)
    distances = np.linalg.norm(offsets - np.clip(along, 0, 1)[..., None] * lines, axis=3)
    return box, distances.min(axis=2) - kind.width_px / 2


def _paint(patch: Frame, cover: Floats, bgr: tuple[int, int, int]) -> None:
    """In place. Colour is added at half size, as in the 4:2:0 video that a camera gives."""
    change = (cover[..., None] * (np.array(bgr) - patch)) @ _TO_YUV.T
    half = cv2.resize(change[..., 1:].copy(), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    change[..., 1:] = half.repeat(2, axis=0).repeat(2, axis=1)
    patch[:] = np.clip(np.rint(patch + change @ np.linalg.inv(_TO_YUV).T), 0, 255)
