"""Move a stream on by one frame, so that neither the scene nor the pilot makes the picture jump."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from damenet.core.frames import Floats, Frame
from damenet.runtime.model import IS_FALLING, IS_GLOBAL, Condition, Model, Tier
from damenet.runtime.session.blending import mean_luma, shield, weaken
from damenet.runtime.session.controls import AUTOMATIC, Controls, Region
from damenet.runtime.session.governor import Governor
from damenet.runtime.session.memory import NOTHING, Correction, Memory
from damenet.runtime.session.sight import LOOK_EVERY_S, TONE_MEMORY_S, watch
from damenet.runtime.session.tiers import Order, render, wanted_tier
from damenet.runtime.session.video import BLUR

_FADE_LEVELS_A_FRAME = 0.3
_SHORTEST_FADE_S = 0.3
_LONGEST_FADE_S = 2.0


def advance(
    model: Model,
    memory: Memory | None,
    frame: Frame,
    time: float,
    controls: Controls = AUTOMATIC,
    governor: Governor | None = None,
) -> tuple[Memory, Frame]:
    """The next memory and the frame to show: `frame` itself if nothing is done to it."""
    look_every_s = _look_every_s(model, memory, governor)
    had_moved = memory is not None and memory.has_moved
    memory, step_s = watch(model, memory, frame, time, controls.protected, look_every_s)
    # A stream's second frame is the first that can show rain or snow, so it counts as a start.
    # Under a curve it does not: that would magnify the step in brightness as they go.
    falling = memory.mask * controls.where("auto") @ IS_FALLING
    curved = memory.correction and memory.correction.mask @ IS_GLOBAL
    at_once = step_s is None or bool(memory.has_moved and not had_moved and falling and not curved)
    correction, output = _corrected(
        model, memory, frame, step_s or 0.0, at_once, controls, governor
    )
    shields = dict.fromkeys(controls.protected, 1.0)
    if correction and memory.correction and step_s is not None:
        pace = _pace(correction.lift * correction.strength, step_s)
        shields = _moved(memory.shields, shields, pace)
    if output is not frame:
        shield(output, frame, shields)
    return replace(memory, correction=correction, shields=shields), output


def _look_every_s(model: Model, memory: Memory | None, governor: Governor | None) -> float:
    if governor and governor.is_trying:
        return math.inf  # a look would queue behind the trial, or spoil its timing
    last = memory.correction if memory else None
    usual_s = max(LOOK_EVERY_S, governor.look_every_s if governor else 0.0)
    if last is None:
        return usual_s if model.is_split else 0.0
    # Blur changes from frame to frame, and the filter against it is made at a look.
    has_filter = last.tier == "photo" or (last.tier == "video" and last.mask[BLUR])
    return 0.0 if has_filter else usual_s


def _corrected(
    model: Model,
    memory: Memory,
    frame: Frame,
    step_s: float,
    at_once: bool,
    controls: Controls,
    governor: Governor | None,
) -> tuple[Correction | None, Frame]:
    """Move one step towards what the scores and the controls ask for, or all the way `at_once`."""
    asked, last = controls.overriding(memory.mask), memory.correction
    goal = controls.strength if asked.any() else 0.0
    if last is None and not goal:
        return None, frame
    mask = asked if last is None or asked.any() else last.mask  # a fade-out keeps its mask
    wanted = wanted_tier(model, mask, memory.perception.scores, controls, is_stream=True)
    condition = _granted(model, memory, frame, mask, wanted, controls, governor)
    if last is None:
        last = Correction(mask, None, 0.0, 0.0, condition=condition)

    changed = not at_once and (not np.array_equal(mask, last.mask) or condition.tier != last.tier)
    settling_s = _LONGEST_FADE_S if changed else max(0.0, last.settling_s - step_s)
    leaving = NOTHING
    if settling_s and last.tone is not None:
        leaving = last.removed * IS_GLOBAL * (1 - mask)
    order = Order(
        condition,
        controls,
        last.tone,
        keep=_tone_kept(mask, step_s, settling_s),
        needs_curve=bool(mask @ IS_GLOBAL or leaving.any()),
        gpu_is_busy=governor is not None and governor.is_trying,
        recent=memory.recent,
        history=last.history,
    )
    restored, tone, history = render(model, frame, order)

    # Only the tone curve can be mixed between frames. The step that the rest of the network makes
    # at a change of mask or tier is cancelled by a gain, which then fades.
    bars = memory.perception.bars
    raw_luma, luma = mean_luma(frame, bars), mean_luma(restored, bars)
    carry = last.lift - (luma - raw_luma) if changed else last.carry
    carried = carry * settling_s / _LONGEST_FADE_S
    gain = min(max(1 + carried / max(luma, 1.0), 0.5), 2.0)
    lift = luma * gain - raw_luma

    strength = goal if at_once else _towards(last.strength, goal, _pace(lift, step_s))
    if not strength:
        return None, frame
    if restored is frame and gain != 1:
        restored = frame.copy()
    if restored is not frame:
        weaken(restored, frame, bars, strength, gain)
    fades = strength, lift, carry, settling_s, leaving
    return Correction(mask, tone, *fades, wanted, condition, history), restored


def _granted(
    model: Model,
    memory: Memory,
    frame: Frame,
    mask: Floats,
    wanted: Tier,
    controls: Controls,
    governor: Governor | None,
) -> Condition:
    """The condition for the wanted tier, or for the tone tier while the governor holds it down."""
    if governor is None or wanted == "tone" or governor.allows(wanted, frame.shape):
        return _condition(model, memory, mask, wanted)
    fallback = _condition(model, memory, mask, "tone")  # first, or it would queue behind a trial

    def trial(spare: Model) -> None:
        condition = fallback._replace(tier=wanted)
        needs_curve = bool(mask @ IS_GLOBAL)
        render(spare, frame, Order(condition, controls, None, 0, needs_curve, recent=memory.recent))

    return _condition(model, memory, mask, wanted) if governor.tries(trial) else fallback


def _condition(model: Model, memory: Memory, mask: Floats, tier: Tier) -> Condition:
    last = memory.correction.condition if memory.correction else None
    is_current = last and last.perception is memory.perception and np.array_equal(last.mask, mask)
    if last and is_current and (last.tier == tier or model.is_split):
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
    shields: Mapping[Region, float], goals: Mapping[Region, float], pace: float
) -> dict[Region, float]:
    shares = {
        region: _towards(shields.get(region, 0.0), goals.get(region, 0.0), pace)
        for region in (*shields, *goals)
    }
    return {region: share for region, share in shares.items() if share}
