"""Keep up with what is in the picture: catch cuts, smooth the scores and switch the mask."""

import functools
import math
from dataclasses import replace

import numpy as np

from damenet.configs.controls import Region
from damenet.core.frames import Floats
from damenet.core.picture import Picture
from damenet.runtime.capture import NOMINAL_FPS
from damenet.runtime.model import IS_FALLING, IS_WATCHED, Model, Perception, framed, thumbnail_of
from damenet.runtime.restore.cuts import is_cut, light_change, light_grid
from damenet.runtime.restore.hiding import Hidden
from damenet.runtime.restore.letterbox import NO_BARS
from damenet.runtime.restore.memory import Memory
from damenet.runtime.restore.recent import Recent, noted

TONE_MEMORY_S = 0.8
LOOK_EVERY_S = 0.19
"""Well under half the scores' time constant, so that looking more often would change little."""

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
    frame: Picture,
    time: float,
    protected: tuple[Region, ...],
    look_every_s: float,
) -> tuple[Memory, float | None]:
    """The memory after seeing this frame, and the seconds by which fades are to move on.

    Those are None where the stream starts afresh. The light is checked in every frame, but the
    perceiver runs only when that has changed, or when a look is due.
    """
    form = frame.coding, [each.shape for each in frame.arrays]
    if memory and (memory.form != form or abs(time - memory.time) > _FORGET_AFTER_S):
        memory = None
    earlier_bars = memory.perception.bars if memory else NO_BARS
    had_margin = bool(memory and memory.margin)
    view = framed(frame, hidden_by(protected, frame.size_hw), earlier_bars, had_margin)
    grid = light_grid(thumbnail_of(view.picture, model.manifest.views, view.hidden))
    if memory and memory.hidden != protected:  # hiding another part of the scene is no cut
        memory = replace(memory, grid=grid, settled_grid=grid, seen_grid=None, hidden=protected)
    if memory is None or is_cut(memory.grid, grid):
        seen = model.look(view)
        if model.takes_changes:  # in one frame, sheep look like snow
            seen = replace(seen, scores=seen.scores * (1 - IS_FALLING))
        fresh = Memory(time, form, grid, grid, seen, model.mask(seen.scores), None, seen_grid=grid)
        recent = _recent(model, None, frame)
        return replace(fresh, hidden=protected, margin=view.margin, recent=recent), None

    step_s = min(time - memory.time, _LONGEST_STEP_S) if time > memory.time else 1 / NOMINAL_FPS
    # Leaving a tunnel with the gain of the tunnel would white the picture out.
    step_s *= 1 + (light_change(memory.settled_grid, grid) / _HURRY_AT) ** 4
    memory = replace(
        memory,
        time=time,
        grid=grid,
        margin=view.margin,
        settled_grid=_mixed(memory.settled_grid, grid, math.exp(-step_s / TONE_MEMORY_S)),
        unseen_s=memory.unseen_s + step_s,
        recent=_recent(model, memory.recent, frame),
    )
    earlier = memory.recent.earlier if memory.recent and model.takes_changes else None
    if (
        memory.unseen_s >= look_every_s
        or (earlier is not None and not memory.has_moved)
        or view.bars != earlier_bars
        or memory.seen_grid is None
        or light_change(memory.seen_grid, grid) >= _LOOK_AT
    ):
        seen = model.look(view, earlier)
        memory = _after_look(model, memory, seen, has_moved=earlier is not None)
    return memory, step_s


def _recent(model: Model, recent: Recent | None, frame: Picture) -> Recent | None:
    return noted(recent, frame) if model.takes_changes or "video" in model.tiers else None


def _after_look(model: Model, memory: Memory, seen: Perception, has_moved: bool) -> Memory:
    keep = math.exp(-memory.unseen_s / _PERCEPTION_MEMORY_S)
    scores = _mixed(memory.perception.scores, seen.scores, keep)
    mask = _switched(memory.mask, scores, model.thresholds)
    if model.takes_changes and not memory.has_moved:
        # Rain, snow and faint grain wait for two frames. Their first scores then stand.
        waiting = IS_WATCHED if has_moved else IS_FALLING
        scores = np.where(waiting, seen.scores * np.float32(has_moved), scores)
        mask = np.where(waiting, model.mask(scores), mask)
    grain = seen.grain + keep * ((memory.perception.grain or seen.grain) - seen.grain)
    embedding = _mixed(memory.perception.embedding, seen.embedding, keep)
    return replace(
        memory,
        perception=replace(seen, scores=scores, embedding=embedding, grain=grain),
        mask=mask,
        seen_grid=memory.grid,
        unseen_s=0.0,
        has_moved=has_moved,
    )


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
