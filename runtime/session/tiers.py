"""Choose the tier that a mask calls for, and run it."""

from damenet.runtime.model import IS_SPATIAL, Condition, Model, Restoration, Tier, mixed_tone
from damenet.runtime.session.controls import Controls

from damenet.core.frames import Floats, Frame


def wanted_tier(model: Model, mask: Floats, controls: Controls, is_stream: bool) -> Tier:
    # A network may remove a little of what it was not asked to. The curve alone cannot.
    spares_one = controls.where("off") @ IS_SPATIAL and not mask @ IS_SPATIAL
    if spares_one and "tone" in model.tiers:
        return "tone"
    tier = model.tier_for(mask, controls.tier)
    wants_video = controls.tier == "video" or (controls.tier == "auto" and tier == "photo")
    return "video" if wants_video and is_stream and "video" in model.tiers else tier


def render(
    model: Model,
    frame: Frame,
    condition: Condition,
    earlier_tone: Floats | None,
    keep: float,
    needs_curve: bool = True,
    on_cpu: bool = False,
) -> Restoration:
    """A new frame, or `frame` itself where the tier has nothing to do."""
    if condition.tier == "tone" and not needs_curve:
        return Restoration(frame, mixed_tone(condition, earlier_tone, keep))
    return model.apply(frame, condition, earlier_tone, keep, on_cpu)
