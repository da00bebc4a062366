"""Restore a stream so that the picture does not flicker.

All that a stream remembers is one immutable `Memory`. A frame that fails makes no new one, so a
fault cannot poison the frames after it.
"""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np
from damenet.runtime.capture import NOMINAL_FPS
from damenet.runtime.letterbox import NO_BARS
from damenet.runtime.model import Model, Perception
from damenet.runtime.session.cuts import is_cut, light_change, light_grid

from damenet.core.frames import Floats, Frame

_PERCEPTION_MEMORY_S = 0.5
_TONE_MEMORY_S = 0.8
_ON_MARGIN = 0.2  # of the way from a threshold up to 1
_OFF_MARGIN = 0.4  # of the way from a threshold down to 0
_FADE_LEVELS_A_FRAME = 0.3
_SHORTEST_FADE_S = 0.3
_LONGEST_FADE_S = 2.0
_LONGEST_STEP_S = 0.25  # a slow stream still averages over several frames
_FORGET_AFTER_S = 5.0
_HURRY_AT = 0.2  # the change in light, as a logarithm, at which smoothing is twice as quick
_SAMPLED_ROWS = 45
_DITHER_LEVELS = (-0.375, 0.125, -0.125, 0.375)


@dataclass(frozen=True, slots=True)
class Correction:
    """What the restorer is doing to the picture."""

    mask: Floats
    tone: Floats | None
    strength: float
    """The restored picture's share of the output; the rest is the raw one."""
    lift: float
    """The levels of mean luma that the restored picture adds to the raw one."""
    carry: float = 0.0
    """The step in mean luma that the last mask change would have made, with its sign turned."""
    settling_s: float = 0.0
    """What is left of the fade after that change."""


@dataclass(frozen=True, slots=True)
class Memory:
    time: float
    shape: tuple[int, ...]
    grid: Floats
    settled_grid: Floats
    """The light that the smoothed values belong to."""
    perception: Perception
    """With smoothed scores and embedding."""
    mask: Floats
    """What the scores ask for. The correction keeps the last mask while it fades out."""
    correction: Correction | None


def advance(model: Model, memory: Memory | None, frame: Frame, time: float) -> tuple[Memory, Frame]:
    """The next memory and the frame to show: `frame` itself if there is no correction."""
    if memory and (memory.shape != frame.shape or abs(time - memory.time) > _FORGET_AFTER_S):
        memory = None
    seen = model.perceive(frame, memory.perception.bars if memory else NO_BARS)
    grid = light_grid(seen.thumbnail)
    if memory is None or is_cut(memory.grid, grid):
        mask = model.mask(seen.scores)
        fresh = Memory(time, frame.shape, grid, grid, seen, mask, None)
        if not mask.any():
            return fresh, frame
        restored, tone = model.restore_after(frame, seen, mask, None, 0.0)
        lift = _mean_luma(restored, seen) - _mean_luma(frame, seen)
        return replace(fresh, correction=Correction(mask, tone, 1.0, lift)), restored

    step_s = min(time - memory.time, _LONGEST_STEP_S) if time > memory.time else 1 / NOMINAL_FPS
    # Leaving a tunnel with the gain of the tunnel would white the picture out.
    step_s *= 1 + (light_change(memory.settled_grid, grid) / _HURRY_AT) ** 4
    keep = math.exp(-step_s / _PERCEPTION_MEMORY_S)
    perception = replace(
        seen,
        scores=_mixed(memory.perception.scores, seen.scores, keep),
        embedding=_mixed(memory.perception.embedding, seen.embedding, keep),
    )
    mask = _switched(memory.mask, perception.scores, model.thresholds)
    settled_grid = _mixed(memory.settled_grid, grid, math.exp(-step_s / _TONE_MEMORY_S))
    correction, output = _corrected(model, frame, perception, mask, memory.correction, step_s)
    return Memory(time, frame.shape, grid, settled_grid, perception, mask, correction), output


def _switched(mask: Floats, scores: Floats, thresholds: Floats) -> Floats:
    to_start, to_stay = thresholds + _ON_MARGIN * (1 - thresholds), thresholds * (1 - _OFF_MARGIN)
    return (scores >= np.where(mask, to_stay, to_start)).astype(np.float32)


def _corrected(
    model: Model,
    frame: Frame,
    perception: Perception,
    wanted: Floats,
    last: Correction | None,
    step_s: float,
) -> tuple[Correction | None, Frame]:
    """Move one step towards the `wanted` mask, running the restorer at most once."""
    fading_in = bool(wanted.any())
    if last is None:
        if not fading_in:
            return None, frame
        last = Correction(wanted, None, strength=0.0, lift=0.0)
    mask = wanted if fading_in else last.mask
    changed = not np.array_equal(mask, last.mask)
    settling_s = _LONGEST_FADE_S if changed else max(0.0, last.settling_s - step_s)
    # Closing the gap over the time that is left moves the tone curve at an even pace.
    keep = math.exp(-step_s / max(_TONE_MEMORY_S, settling_s))
    restored, tone = model.restore_after(frame, perception, mask, last.tone, keep)

    # Only the tone curve can be mixed inside the graph. The step that the rest of the network makes
    # at a mask change is cancelled by a gain, which then fades.
    raw_luma, luma = _mean_luma(frame, perception), _mean_luma(restored, perception)
    carry = last.lift - (luma - raw_luma) if changed else last.carry
    carried = carry * settling_s / _LONGEST_FADE_S
    gain = min(max(1 + carried / max(luma, 1.0), 0.5), 2.0)
    lift = luma * gain - raw_luma

    pace = _FADE_LEVELS_A_FRAME / max(abs(lift), 1.0)
    pace = min(max(pace, step_s / _LONGEST_FADE_S), step_s / _SHORTEST_FADE_S)
    strength = min(1.0, last.strength + pace) if fading_in else last.strength - pace
    if strength <= 0:
        return None, frame
    if strength < 1 or gain != 1:
        inside = perception.bars.inside
        _blend(inside(restored), gain * strength, inside(frame), 1 - strength)
    return Correction(mask, tone, strength, lift, carry, settling_s), restored


def _blend(picture: Frame, weight: float, raw: Frame, raw_weight: float) -> None:
    """In place. Rows round at different points, or a flat scene would step by whole levels."""
    for phase, bias in enumerate(_DITHER_LEVELS[: len(picture)]):
        rows = slice(phase, None, len(_DITHER_LEVELS))
        cv2.addWeighted(picture[rows], weight, raw[rows], raw_weight, bias, dst=picture[rows])


def _mixed(old: Floats, new: Floats, keep: float) -> Floats:
    return old * keep + new * (1 - keep)


def _mean_luma(frame_bgr: Frame, perception: Perception) -> float:
    picture = perception.bars.inside(frame_bgr)
    # An odd step does not lock on to the compression grid.
    blue, green, red, _ = cv2.mean(picture[:: len(picture) // _SAMPLED_ROWS | 1])
    return 0.114 * blue + 0.587 * green + 0.299 * red
