"""Choose the tier that a mask calls for, and run it."""

from typing import NamedTuple

from damenet.core.frames import Floats, Frame
from damenet.runtime.letterbox import NO_BARS
from damenet.runtime.model import IS_FALLING, IS_SPATIAL, Condition, Model, Tier, mixed_tone
from damenet.runtime.session.controls import Controls
from damenet.runtime.session.recent import Recent
from damenet.runtime.session.specks import put_specks_back
from damenet.runtime.session.video import History, restore_video

_MAY_BE_THERE = 0.5  # of a threshold


class Order(NamedTuple):
    """How one frame is to be restored."""

    condition: Condition
    controls: Controls
    earlier_tone: Floats | None = None
    keep: float = 0.0
    """The share of `earlier_tone` in this frame's curve."""
    needs_curve: bool = True
    """False if the curve is known to change nothing."""
    gpu_is_busy: bool = False
    recent: Recent | None = None
    history: History | None = None


class Rendering(NamedTuple):
    frame: Frame
    """A new frame, or the input itself where the tier has nothing to do."""
    tone: Floats | None
    history: History | None = None


def wanted_tier(
    model: Model, mask: Floats, scores: Floats, controls: Controls, is_stream: bool
) -> Tier:
    # A network may remove a little of what it was not asked to. The curve alone cannot. A tier that
    # was asked for by name gives way only where there seems to be something to lose.
    off = controls.where("off") if controls.tier == "auto" else _at_risk(model, scores, controls)
    if off @ IS_SPATIAL and not mask @ IS_SPATIAL and "tone" in model.tiers:
        return "tone"
    tier = model.tier_for(mask, controls.tier)
    wants_video = controls.tier == "video" or (controls.tier == "auto" and tier == "photo")
    return "video" if wants_video and is_stream and "video" in model.tiers else tier


def render(model: Model, frame: Frame, order: Order) -> Rendering:
    condition, history = order.condition, None
    if condition.tier == "photo":
        return _photo(model, frame, order)
    bars, tone = condition.perception.bars, mixed_tone(condition, order.earlier_tone, order.keep)
    picture = bars.inside(frame)
    if condition.tier == "video":
        assert order.recent is not None
        picture, history = restore_video(model, frame, condition, order.recent, order.history)
    if order.needs_curve and tone is not None:
        picture = model.toned(picture, tone, order.gpu_is_busy)
    elif history:
        picture = picture.copy()
    else:
        return Rendering(frame, tone)
    return Rendering(picture if bars == NO_BARS else bars.around(picture, frame), tone, history)


def _photo(model: Model, frame: Frame, order: Order) -> Rendering:
    perception, mask = order.condition.perception, order.condition.mask
    restored, tone = model.apply(frame, order.condition, order.earlier_tone, order.keep)
    spared = _at_risk(model, perception.scores, order.controls) @ IS_FALLING
    if spared and not mask @ IS_FALLING:  # flakes and streaks cannot be told apart here
        picture = perception.bars.inside(frame)
        toned = picture if tone is None else model.toned(picture, tone)
        put_specks_back(perception.bars.inside(restored), toned)
    return Rendering(restored, tone)


def _at_risk(model: Model, scores: Floats, controls: Controls) -> Floats:
    """(8,): 1 for each factor that is switched off, and may be in the picture."""
    return controls.where("off") * (scores >= _MAY_BE_THERE * model.thresholds)
