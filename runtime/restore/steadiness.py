"""Move a stream on by one frame, so that neither the scene nor the pilot makes the picture jump."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from damenet.configs.controls import Region
from damenet.core.frames import Floats
from damenet.core.picture import Picture
from damenet.runtime.model import IS_GLOBAL, IS_WATCHED, Condition, Model, Tier
from damenet.runtime.restore.blending import IN_FULL, Blend, apply_blend, protect
from damenet.runtime.restore.controls import AUTOMATIC, Controls
from damenet.runtime.restore.governor import Governor
from damenet.runtime.restore.memory import NOTHING, Correction, Memory
from damenet.runtime.restore.order import BLUR, Order
from damenet.runtime.restore.perceiving import LOOK_EVERY_S, TONE_MEMORY_S, watch
from damenet.runtime.restore.tiers import keeps_specks, render, wanted_tier

_FADE_LEVELS_A_FRAME = 0.3
_SHORTEST_FADE_S = 0.3
_LONGEST_FADE_S = 2.0


def advance(
    model: Model,
    memory: Memory | None,
    frame: Picture,
    time: float,
    controls: Controls = AUTOMATIC,
    governor: Governor | None = None,
) -> tuple[Memory, Picture]:
    """The next memory and the frame to show: `frame` itself if nothing is done to it."""
    look_every_s = _look_every_s(memory, governor)
    had_moved = memory is not None and memory.has_moved
    memory, step_s = watch(model, memory, frame, time, controls.protected, look_every_s)
    # A stream's second frame is the first to show rain, snow or faint grain, so it is a start.
    # Under a curve it does not: that would magnify the step in brightness as they go.
    watched = memory.mask * controls.where("auto") @ IS_WATCHED
    curved = memory.correction and memory.correction.mask @ IS_GLOBAL
    at_once = step_s is None or bool(memory.has_moved and not had_moved and watched and not curved)
    correction, output = _corrected(
        model, memory, frame, step_s or 0.0, at_once, controls, governor
    )
    raw_shares = dict.fromkeys(controls.protected, 1.0)
    if correction and memory.correction and step_s is not None:
        pace = _pace(correction.lift * correction.strength, step_s)
        raw_shares = _moved(memory.raw_shares, raw_shares, pace)
    if output is not frame:
        protect(output, frame, raw_shares)
        if memory.margin:
            memory.margin.put_back(*map(memory.perception.bars.inside, (output, frame)))
    return replace(memory, correction=correction, raw_shares=raw_shares), output


def _look_every_s(memory: Memory | None, governor: Governor | None) -> float:
    if governor and governor.is_trying:
        return math.inf  # a look would queue behind the trial, or spoil its timing
    last = memory.correction if memory else None
    usual_s = max(LOOK_EVERY_S, governor.look_every_s if governor else 0.0)
    if last is None:
        return usual_s
    # Blur changes from frame to frame, and the filter against it is made at a look.
    has_filter = last.tier == "photo" or (last.tier == "video" and last.mask[BLUR])
    return 0.0 if has_filter else usual_s


def _corrected(
    model: Model,
    memory: Memory,
    frame: Picture,
    step_s: float,
    at_once: bool,
    controls: Controls,
    governor: Governor | None,
) -> tuple[Correction | None, Picture]:
    """Move one step towards what the scores and the controls ask for, or all the way `at_once`."""
    asked, last = controls.overriding(memory.mask), memory.correction
    goal = controls.strength if asked.any() else 0.0
    if last is None and not goal:
        return None, frame
    mask = asked if last is None or asked.any() else last.mask  # a fade-out keeps its mask
    wanted = wanted_tier(model, mask, memory.perception.scores, controls, is_stream=True)
    condition = _granted(model, memory, frame, mask, wanted, governor)
    # How much this frame is lifted is not known yet, so a fade starts at its slowest.
    pace = _pace(last.lift if last else math.inf, step_s)
    last = last or Correction(mask, None, 0.0, 0.0, condition=condition)
    strength = goal if at_once else _towards(last.strength, goal, pace)
    if not strength:
        return None, frame

    changed = not at_once and (not np.array_equal(mask, last.mask) or condition.tier != last.tier)
    settling_s = _LONGEST_FADE_S if changed else max(0.0, last.settling_s - step_s)
    leaving, tone = NOTHING, condition.tone
    if tone is not None and last.tone is not None:
        leaving = last.removed * IS_GLOBAL * (1 - mask) if settling_s else NOTHING
        keep = _tone_kept(mask, step_s, settling_s)
        tone = (tone * (1 - keep) + last.tone * keep).astype(np.float32)

    # Only the tone curve can be mixed between frames. The step that the rest of the network makes
    # at a change of mask or tier is cancelled by a gain, which then fades.
    carry = last.carry
    blend = Blend(strength, _gain(carry * settling_s / _LONGEST_FADE_S, last.luma))
    order = Order(
        condition,
        tone if mask @ IS_GLOBAL or leaving.any() else None,
        IN_FULL if changed else blend,
        keeps_specks(model, mask, memory.perception.scores, controls),
        device_is_busy=governor is not None and governor.is_trying,
        recent=memory.recent,
        history=last.history,
    )
    restored, raw_luma, luma, history = render(model, frame, order)
    if changed:  # the step is known only now, so the host blends this one frame
        carry = last.lift - (luma - raw_luma)
        blend, bars = Blend(strength, _gain(carry, luma)), memory.perception.bars
        if restored is frame and blend.gain != 1:
            restored = frame.mapped(np.copy)
        if restored is not frame:
            apply_blend(bars.inside(restored), bars.inside(frame), blend)
    fades = strength, luma * blend.gain - raw_luma, luma, carry, settling_s, leaving
    return Correction(mask, tone, *fades, wanted, condition, history), restored


def _gain(added_levels: float, luma: float) -> float:
    return min(max(1 + added_levels / max(luma, 1.0), 0.5), 2.0)


def _granted(
    model: Model,
    memory: Memory,
    frame: Picture,
    mask: Floats,
    wanted: Tier,
    governor: Governor | None,
) -> Condition:
    """The condition for the wanted tier, or for the tone tier while the governor holds it down."""
    if governor is None or wanted == "tone" or governor.allows(wanted, frame.size_hw):
        return _condition(model, memory, mask, wanted)
    fallback = _condition(model, memory, mask, "tone")  # first, or it would queue behind a trial

    def trial(spare: Model) -> None:
        tone = fallback.tone if mask @ IS_GLOBAL else None
        render(spare, frame, Order(fallback._replace(tier=wanted), tone, recent=memory.recent))

    return _condition(model, memory, mask, wanted) if governor.tries(trial) else fallback


def _condition(model: Model, memory: Memory, mask: Floats, tier: Tier) -> Condition:
    last = memory.correction.condition if memory.correction else None
    if last and last.perception is memory.perception and np.array_equal(last.mask, mask):
        return last._replace(tier=tier)
    return model.condition(memory.perception, mask, tier)


def _tone_kept(mask: Floats, step_s: float, settling_s: float) -> float:
    """Closing the gap over the time that is left moves the tone curve at an even pace."""
    if mask @ IS_GLOBAL:
        return math.exp(-step_s / max(TONE_MEMORY_S, settling_s))
    return settling_s / (settling_s + step_s) if settling_s else 0.0  # nothing of it may linger


def _pace(lift: float, step_s: float) -> float:
    """The share of a fade that one frame covers."""
    pace = _FADE_LEVELS_A_FRAME / max(abs(lift), 1.0)
    return min(max(pace, step_s / _LONGEST_FADE_S), step_s / _SHORTEST_FADE_S)


def _towards(value: float, goal: float, pace: float) -> float:
    return min(goal, value + pace) if goal > value else max(goal, value - pace)


def _moved(
    raw_shares: Mapping[Region, float], goals: Mapping[Region, float], pace: float
) -> dict[Region, float]:
    shares = {
        region: _towards(raw_shares.get(region, 0.0), goals.get(region, 0.0), pace)
        for region in (*raw_shares, *goals)
    }
    return {region: share for region, share in shares.items() if share}
