"""Choose the tier that a mask calls for, and run it."""

import cv2
import numpy as np

from damenet.core.frames import Floats
from damenet.core.picture import Picture
from damenet.core.planes import crisp_bgr
from damenet.core.yuv import JPEG, Yuv
from damenet.runtime.model import IS_FALLING, IS_SPATIAL, Model, Tier
from damenet.runtime.restore.accelerator import render_on_device
from damenet.runtime.restore.blending import IN_FULL, apply_blend, mean_luma
from damenet.runtime.restore.controls import Controls
from damenet.runtime.restore.curves import FINE, apply_curve
from damenet.runtime.restore.order import History, Order, Rendering
from damenet.runtime.restore.specks import put_specks_back
from damenet.runtime.restore.video import video_on_cpu

_MAY_BE_THERE = 0.5  # of a threshold


def wanted_tier(
    model: Model, mask: Floats, scores: Floats, controls: Controls, is_stream: bool
) -> Tier:
    # A network may remove a little of what it was not asked to. The curve alone cannot. A tier that
    # was asked for by name gives way only where there seems to be something to lose.
    off = controls.where("off") * (1 if controls.tier == "auto" else may_be_there(model, scores))
    if off @ IS_SPATIAL and not mask @ IS_SPATIAL and "tone" in model.tiers:
        return "tone"
    tier = model.tier_for(mask, controls.tier)
    wants_video = controls.tier == "video" or (controls.tier == "auto" and tier == "photo")
    return "video" if wants_video and is_stream and "video" in model.tiers else tier


def may_be_there(model: Model, scores: Floats) -> Floats:
    return scores >= _MAY_BE_THERE * model.thresholds


def keeps_specks(model: Model, mask: Floats, scores: Floats, controls: Controls) -> bool:
    """Flakes and streaks cannot be told apart, so they stay only while neither is removed."""
    spared = controls.where("off") * may_be_there(model, scores)
    return bool(spared @ IS_FALLING and not mask @ IS_FALLING)


def workable(picture: Picture) -> Picture:
    """As BGR, unless it is 4:2:0 with even sides, or has more bits than BGR would keep."""
    is_even = not any(side % 2 for side in picture.size_hw)
    return (
        picture
        if is_even and (picture.bits > 8 or picture.steps[-1] == (2, 2))
        else Picture(picture.bgr)
    )


def render(model: Model, raw: Picture, order: Order) -> Rendering:
    """Restore and blend a `workable` picture. Its bars are left as they are."""
    bars, tier = order.condition.perception.bars, order.condition.tier
    picture = bars.inside(raw)
    if tier == "tone" and order.tone is None and order.blend.gain == 1:
        return Rendering(raw, mean_luma(picture), mean_luma(picture))
    if _fits_device(model, picture, order):
        rendering = render_on_device(model, picture, order)
    else:
        restored, history = _restored(model, picture, order)
        rendering = Rendering(restored, mean_luma(picture), mean_luma(restored), history)
        apply_blend(restored, picture, order.blend)
    return rendering._replace(picture=bars.around(rendering.picture, raw))


def _fits_device(model: Model, picture: Picture, order: Order) -> bool:
    """Whether the device can do all of it."""
    has_curve = "tone" in model.manifest.device_graphs
    if not model.backend.accelerated or picture.bits > 8:
        return False
    if order.condition.tier == "tone":
        return has_curve and not order.device_is_busy
    return order.condition.tier == "video" and (has_curve or order.tone is None)


def _restored(model: Model, raw: Picture, order: Order) -> tuple[Picture, History | None]:
    if order.condition.tier == "photo":
        return _photo(model, raw, order).like(raw), None
    picture, history = (raw, None) if order.condition.tier == "tone" else _video(model, raw, order)
    picture = apply_curve(picture, order.tone)
    if raw.coding is None and isinstance(picture.samples, Yuv):
        return Picture(crisp_bgr(picture.samples)), history
    return picture.like(raw), history


def _video(model: Model, raw: Picture, order: Order) -> tuple[Picture, History | None]:
    """Up to the curve. Of a deeper picture the network sees 8 bits, and the rest is put back."""
    seen = Picture(raw.yuv(JPEG)) if raw.bits > 8 else raw
    if model.backend.accelerated:
        shown, _, _, history = render_on_device(
            model, seen, order._replace(tone=None, blend=IN_FULL)
        )
    else:
        shown, history = video_on_cpu(model, seen, order)
    if seen is raw:
        return shown, history
    planes = zip(*(each.yuv(FINE)[:3] for each in (raw, shown, seen)), strict=True)
    luma, cb, cr = (np.minimum(cv2.subtract(a + b, c), (1 << FINE.bits) - 1) for a, b, c in planes)
    return Picture(Yuv(luma, cb, cr, FINE)), history


def _photo(model: Model, raw: Picture, order: Order) -> Picture:
    tone = {} if order.tone is None else {"tone": order.tone}
    restored = model.through("restorer", raw.bgr, {**order.condition.tensors, **tone})
    if order.keeps_specks:
        put_specks_back(restored, apply_curve(Picture(raw.bgr), order.tone).bgr)
    return Picture(restored)
