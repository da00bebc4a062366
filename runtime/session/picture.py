"""One picture, with no memory of others."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from damenet.core.frames import Floats, Frame
from damenet.errors import DamenetError
from damenet.runtime.hiding import Hidden
from damenet.runtime.model import IS_GLOBAL, Model, Perception, Tier
from damenet.runtime.session.blending import shield, weaken
from damenet.runtime.session.controls import Controls
from damenet.runtime.session.guard import Outcome
from damenet.runtime.session.memory import NOTHING
from damenet.runtime.session.sight import hidden_by
from damenet.runtime.session.tiers import Order, render, wanted_tier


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
    mask, tone = controls.overriding(model.mask(perception.scores)), None
    if mask.any() and "tone" in model.tiers:
        tone = model.condition(perception, mask, "tone").tensors["tone"]
    return Decision(perception.scores, perception.embedding, mask, tone)


def restore_picture(
    model: Model,
    frame: Frame,
    controls: Controls,
    valid: NDArray[Any] | None,
    decision: Decision | None,
) -> Outcome:
    perception = _perceived(model, frame, controls, valid)
    mask, tone = controls.overriding(model.mask(perception.scores)), None
    if decision:
        scores, embedding, mask = (
            np.asarray(values, np.float32)
            for values in (decision.scores, decision.embedding, decision.mask)
        )
        perception = replace(perception, scores=scores, embedding=embedding)
        tone = None if decision.tone is None else np.asarray(decision.tone, np.float32)
    tier: Tier = wanted_tier(model, mask, perception.scores, controls, is_stream=False)
    removed = mask * IS_GLOBAL if tier == "tone" else mask
    if not (removed.any() and controls.strength):
        return Outcome(frame, perception.scores, NOTHING)
    order = Order(model.condition(perception, mask, tier), controls, tone, keep=1.0)
    restored = render(model, frame, order).frame
    weaken(restored, frame, perception.bars, controls.strength)
    shield(restored, frame, dict.fromkeys(controls.protected, 1.0))
    return Outcome(restored, perception.scores, removed, tier, tier)


def _perceived(
    model: Model, frame: Frame, controls: Controls, valid: NDArray[Any] | None
) -> Perception:
    hidden: Hidden | None = hidden_by(controls.protected, frame.shape[:2])
    if valid is not None:
        no_data = np.logical_not(valid).view(np.uint8)
        hidden = no_data if hidden is None else hidden | no_data
    return model.perceive(frame, hidden=hidden)
