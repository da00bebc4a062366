"""One picture, with no memory of others."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from damenet.core.frames import Floats, Frame
from damenet.core.picture import Picture
from damenet.errors import DamenetError
from damenet.runtime.model import IS_FALLING, IS_GLOBAL, Model, Perception
from damenet.runtime.restore.blending import Blend, protect
from damenet.runtime.restore.controls import Controls
from damenet.runtime.restore.guard import Outcome
from damenet.runtime.restore.hiding import Hidden
from damenet.runtime.restore.memory import NOTHING
from damenet.runtime.restore.order import Order
from damenet.runtime.restore.perceiving import hidden_by
from damenet.runtime.restore.tiers import keeps_specks, may_be_there, render, wanted_tier


@dataclass(frozen=True, slots=True)
class Decision:
    """What is to be done to a picture. Pictures that share one come out alike."""

    scores: Floats
    """(8,)"""
    embedding: Floats
    """(d,)"""
    mask: Floats
    """(8,): 1 for each factor to remove."""
    tone: Floats | None
    """The tone curve. None if the mask is empty, or the model has no curve."""


def check_valid(valid: object, frame: Frame) -> None:
    if valid is not None and getattr(valid, "shape", None) != frame.shape[:2]:
        raise DamenetError(f"valid must be an array of the frame's shape, {frame.shape[:2]}")


def decide(
    model: Model,
    frame: Frame,
    controls: Controls,
    valid: NDArray[Any] | None,
    scores: Floats | None,
) -> Decision:
    perception = _perceived(model, frame, controls, valid)
    if scores is not None:
        perception = replace(perception, scores=np.asarray(scores, np.float32))
    mask = _for_one(model, perception.scores, controls).overriding(model.mask(perception.scores))
    tone = model.condition(perception, mask, "tone").tone if mask.any() else None
    return Decision(perception.scores, perception.embedding, mask, tone)


def restore_picture(
    model: Model,
    frame: Frame,
    controls: Controls,
    valid: NDArray[Any] | None,
    decision: Decision | None,
) -> Outcome:
    perception = _perceived(model, frame, controls, valid)
    if decision:
        scores, embedding = (
            np.asarray(v, np.float32) for v in (decision.scores, decision.embedding)
        )
        perception = replace(perception, scores=scores, embedding=embedding)
    scores, seen = perception.scores, model.mask(perception.scores)
    controls = _for_one(model, scores, controls)
    mask = np.asarray(decision.mask, np.float32) if decision else controls.overriding(seen)
    tier = wanted_tier(model, mask, scores, controls, is_stream=False)
    removed = mask * IS_GLOBAL if tier == "tone" else mask
    if not (removed.any() and controls.strength):
        return Outcome(None, scores, seen, NOTHING)
    condition = model.condition(perception, mask, tier)
    tone = condition.tone
    if decision and decision.tone is not None and tone is not None:
        tone = np.asarray(decision.tone, np.float32)
    specks = keeps_specks(model, mask, scores, controls)
    order = Order(condition, tone, Blend(controls.strength), specks)
    restored = render(model, Picture(frame), order).picture
    if perception.margin:
        perception.margin.put_back(*map(perception.bars.inside, (restored, Picture(frame))))
    protect(restored, Picture(frame), dict.fromkeys(controls.protected, 1.0))
    return Outcome(restored, scores, seen, removed, tier, tier)


def _for_one(model: Model, scores: Floats, controls: Controls) -> Controls:
    """In one picture a wire looks like rain and a white figure like snow, so they stay."""
    if controls.tier == "photo":
        return controls
    return controls.sparing(IS_FALLING * may_be_there(model, scores))


def _perceived(
    model: Model, frame: Frame, controls: Controls, valid: NDArray[Any] | None
) -> Perception:
    hidden: Hidden | None = hidden_by(controls.protected, frame.shape[:2])
    if valid is not None:
        no_data = np.logical_not(valid).view(np.uint8)
        hidden = no_data if hidden is None else hidden | no_data
    return model.perceive(frame, hidden=hidden)
