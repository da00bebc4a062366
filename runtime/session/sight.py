"""Keep up with what is in the picture: catch cuts, smooth the scores and switch the mask."""

import functools
import math
from dataclasses import replace

import numpy as np
from damenet.runtime.capture import NOMINAL_FPS
from damenet.runtime.hiding import Hidden
from damenet.runtime.letterbox import NO_BARS, find_bars
from damenet.runtime.model import Model, thumbnail_of
from damenet.runtime.session.controls import Region
from damenet.runtime.session.cuts import is_cut, light_change, light_grid
from damenet.runtime.session.memory import Memory

from damenet.core.frames import Floats, Frame

TONE_MEMORY_S = 0.8
LOOK_EVERY_S = 0.13
"""A quarter of the scores' time constant, so that looking more often would change little."""

_PERCEPTION_MEMORY_S = 0.5
_ON_MARGIN = 0.2  # of the way from a threshold up to 1
_OFF_MARGIN = 0.4  # of the way from a threshold down to 0
_LONGEST_STEP_S = 0.25  # a slow stream still averages over several frames
_FORGET_AFTER_S = 5.0
_HURRY_AT = 0.2  # the change in light, as a logarithm, at which smoothing is twice as quick
_LOOK_AT = 0.05  # the change in light, as a logarithm, that cannot wait for the next look


def watch(
    model: Model,
    memory: Memory | None,
    frame: Frame,
    time: float,
    protected: tuple[Region, ...],
    look_every_s: float,
) -> tuple[Memory, float | None]:
    """The memory after seeing this frame, and the seconds by which fades are to move on.

    Those are None where the stream starts afresh. The light is checked in every frame, but the
    perceiver runs only when that has changed, or when a look is due.
    """
    if memory and (memory.shape != frame.shape or abs(time - memory.time) > _FORGET_AFTER_S):
        memory = None
    hidden = hidden_by(protected, frame.shape[:2])
    earlier_bars = memory.perception.bars if memory else NO_BARS
    bars = find_bars(frame, earlier_bars)
    hidden_inside = None if hidden is None else bars.inside(hidden)
    grid = light_grid(thumbnail_of(bars.inside(frame), model.manifest.views, hidden_inside))
    if memory and memory.hidden != protected:  # hiding another part of the scene is no cut
        memory = replace(memory, grid=grid, settled_grid=grid, seen_grid=None, hidden=protected)
    if memory is None or is_cut(memory.grid, grid):
        seen = model.perceive(frame, earlier_bars, hidden)
        mask = model.mask(seen.scores)
        return Memory(time, frame.shape, grid, grid, seen, mask, None, grid, 0.0, protected), None

    step_s = min(time - memory.time, _LONGEST_STEP_S) if time > memory.time else 1 / NOMINAL_FPS
    # Leaving a tunnel with the gain of the tunnel would white the picture out.
    step_s *= 1 + (light_change(memory.settled_grid, grid) / _HURRY_AT) ** 4
    memory = replace(
        memory,
        time=time,
        grid=grid,
        settled_grid=_mixed(memory.settled_grid, grid, math.exp(-step_s / TONE_MEMORY_S)),
        unseen_s=memory.unseen_s + step_s,
    )
    if (
        memory.unseen_s < look_every_s
        and bars == earlier_bars
        and memory.seen_grid is not None
        and light_change(memory.seen_grid, grid) < _LOOK_AT
    ):
        return memory, step_s

    seen = model.perceive(frame, earlier_bars, hidden)
    keep = math.exp(-memory.unseen_s / _PERCEPTION_MEMORY_S)
    perception = replace(
        seen,
        scores=_mixed(memory.perception.scores, seen.scores, keep),
        embedding=_mixed(memory.perception.embedding, seen.embedding, keep),
    )
    mask = _switched(memory.mask, perception.scores, model.thresholds)
    return replace(memory, perception=perception, mask=mask, seen_grid=grid, unseen_s=0.0), step_s


@functools.lru_cache(maxsize=2)
def hidden_by(regions: tuple[Region, ...], size_hw: tuple[int, ...]) -> Hidden | None:
    """Callers share the array, and must not write to it."""
    if not regions:
        return None
    hidden = np.zeros(size_hw, np.uint8)
    for region in regions:
        hidden[region.slices] = 1
    return hidden


def _switched(mask: Floats, scores: Floats, thresholds: Floats) -> Floats:
    to_start, to_stay = thresholds + _ON_MARGIN * (1 - thresholds), thresholds * (1 - _OFF_MARGIN)
    return (scores >= np.where(mask, to_stay, to_start)).astype(np.float32)


def _mixed(old: Floats, new: Floats, keep: float) -> Floats:
    return old * keep + new * (1 - keep)
