"""Shots: short runs of a user's own video, with their motion and the scene behind their weather.

Grain, streaks and flakes differ from frame to frame, and the ground does not. So later frames,
moved into place, are a target that needs no clean twin (Noise2Noise).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from damenet.core import motion
from damenet.core.factors import FALLING
from damenet.core.frames import Floats, Frame
from damenet.core.planes import to_planes
from damenet.core.video import read_frames
from damenet.mdur.grain import STRENGTH_PER_SIGMA
from damenet.mdur.tasks import Task

SHOT_FRAMES = 16
LATER_FRAMES = 3
_MULTIPLE_PX = 32  # as `motion.follow` needs
_BLOCK_PX = 16
_STIFF_PX = 24
_SPREADS, _SLACK_LEVELS = 6.5, 3.0
"""What differs by more than this many times the median difference, and the slack, is not grain."""


@dataclass(frozen=True, slots=True)
class Shot:
    path: Path
    start: int
    task: Task = ()
    """The factors that it really has."""
    grain: float = 0.0
    """The grain's standard deviation, in levels."""

    @property
    def noise_strength(self) -> float:
        """As `mdur.grain.strength` counts it. About five sixths of a camera's grain is in luma."""
        return STRENGTH_PER_SIGMA * self.grain / 255 / 1.2

    def read(self) -> list[Frame]:
        return read_frames(self.path, self.start, SHOT_FRAMES)


class Twin(NamedTuple):
    frame: Frame
    trusted: Frame
    """(H, W): 1 where it shows the same scene as its frame, and else 0."""


class Reel:
    """One window of a shot, decoded. Its sides are multiples of 32 px."""

    def __init__(self, shot: Shot, frames: list[Frame]) -> None:
        self.shot, self.frames = shot, frames

    @cached_property
    def flows(self) -> list[Floats]:
        """From each frame to the one before."""
        return list(map(_ground_flow, self.frames, self.frames[:1] + self.frames))

    @cached_property
    def twins(self) -> list[Twin]:
        """For all but the last few frames. A restorer has seen no frame that a twin is made of."""
        falls = bool(FALLING & set(self.shot.task))
        return [
            _twin(frame, self.frames[index + 1 :][:LATER_FRAMES], falls)
            for index, frame in enumerate(self.frames[:-LATER_FRAMES])
        ]


def window(
    frames: Sequence[Frame], most_hw: tuple[int, int], place: Sequence[float] = (0.5, 0.5)
) -> list[Frame]:
    """The same part of each frame, on the codec's grid. `place` is in shares of the room."""
    cuts = []
    for side, most, share in zip(frames[0].shape, most_hw, place, strict=False):
        length = min(side, most) // _MULTIPLE_PX * _MULTIPLE_PX
        start = int(share * (side - length)) // 8 * 8
        cuts.append(slice(start, start + length))
    return [frame[cuts[0], cuts[1]].copy() for frame in frames]


def grain_levels(earlier: Frame, frame: Frame, later: Frame) -> float:
    """What is fine and new in each frame, in the calmest blocks that are not clipped.

    Grain is everywhere, and twigs or waves that do not align are not. It takes three frames,
    because the bands of interference in any two coincide somewhere.
    """
    now = frame.astype(np.float32)
    before, after = (now - _aligned(other, frame)[0] for other in (earlier, later))
    changes = (x - cv2.blur(x, (_BLOCK_PX, _BLOCK_PX)) for x in (before, after, after - before))
    spread, level = np.sqrt(np.mean([_blocks(x * x) for x in changes], 0) / 2), _blocks(now)
    lit = spread[(level > 4) & (level < 250)]
    return float(np.percentile(lit, 5)) if lit.size else 0.0


def stacked(frames: Sequence[Frame]) -> Frame:
    """A still without the frames' grain, rain or snow: their median, at half their size."""
    scale = 0.5 if min(frames[0].shape[:2]) >= 4 * _MULTIPLE_PX else 1
    small = [cv2.resize(x, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) for x in frames]
    small = window(small, (576, 1024))
    middle = small[len(small) // 2]
    aligned = (_aligned(x, middle) for x in small)
    layers = [np.where(inside[..., None], x, middle) for x, inside in aligned]
    return np.sort(layers, 0)[len(layers) // 2]


def _twin(frame: Frame, later: Sequence[Frame], falls: bool) -> Twin:
    """The median of three later frames. Whatever moves by itself is left out, or it would fade."""
    (first, second, third), insides = zip(*(_aligned(x, frame) for x in later), strict=True)
    median = cv2.max(cv2.min(first, second), cv2.min(cv2.max(first, second), third))
    change, unrest = _difference(frame, median), _difference(first, median)
    limit = _SPREADS * np.median(np.abs(change[::4, ::4])) + _SLACK_LEVELS
    if falls:  # a flake only brightens. A bright thing that stays in view shows in `unrest`.
        change = np.minimum(change, 0)
    blue, green, red = cv2.split(np.maximum(np.abs(change), np.abs(unrest)))
    doubtful = (cv2.max(cv2.max(blue, green), red) > limit) | ~np.all(insides, 0)
    return Twin(median, 1 - cv2.dilate(doubtful.astype(np.uint8), np.ones((5, 5), np.uint8)))


def _difference(first: Frame, second: Frame) -> Floats:
    return cv2.blur(cv2.subtract(first, second, dtype=cv2.CV_32F), (3, 3))


def _aligned(other: Frame, frame: Frame) -> tuple[Frame, Frame]:
    """`other` moved on to `frame`, and (H, W) bool: where it has the ground in view."""
    height, width = frame.shape[:2]
    flow = cv2.resize(_ground_flow(frame, other), (width, height))
    across = flow[..., 0] + np.arange(width, dtype=np.float32)
    down = flow[..., 1] + np.arange(height, dtype=np.float32)[:, None]
    inside = (across > -0.5) & (across < width - 0.5) & (down > -0.5) & (down < height - 0.5)
    return cv2.remap(other, across, down, cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE), inside


def _ground_flow(frame: Frame, other: Frame) -> Floats:
    """Smoothed, or over plain ground it would bend to fit one frame's grain to the other's."""
    flow = motion.follow(to_planes(frame), to_planes(other))
    return cv2.GaussianBlur(flow, (0, 0), _STIFF_PX / motion.FLOW_STEP)


def _blocks(x: Floats) -> Floats:
    means = cv2.resize(x, None, fx=1 / _BLOCK_PX, fy=1 / _BLOCK_PX, interpolation=cv2.INTER_AREA)
    return means.mean(2)
