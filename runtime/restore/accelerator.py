"""The tone and video tiers on an accelerator: the host only copies a frame in and out."""

import numpy as np

from damenet.bundle.manifest import Network
from damenet.core.picture import Picture
from damenet.core.yuv import JPEG, recoding
from damenet.runtime.backends.base import Chain, State, Tensors
from damenet.runtime.model import Model, check_finite
from damenet.runtime.restore.order import Order, Rendering
from damenet.runtime.restore.tiling import Tile, map_tiles
from damenet.runtime.restore.video import stepped


def render_on_device(model: Model, picture: Picture, order: Order) -> Rendering:
    """`picture` is BGR or 8-bit 4:2:0."""
    is_video, has_filter = order.condition.tier == "video", "sharpen" in model.manifest.graphs
    first = "sharpen_motion" if order.sharpens and has_filter else "motion"
    graphs: tuple[Network, ...] = (first, "video", "finish") if is_video else ("tone",)
    pixels = ("restored_luma", "restored_chroma") if picture.coding else ("restored",)
    fetch = (*pixels, "lumas", "health") if is_video else (*pixels, "lumas")
    settings, lumas = _settings(picture, order), []

    def step(tile: Tile, state: State, is_repeat: bool) -> tuple[Picture, State]:
        inputs = {**settings, **_pixels(tile.picture), "is_repeat": _number(is_repeat)}
        inputs["window"] = np.array([tile.window], np.float32)
        chain = Chain(graphs, fetch, tile.picture.size_hw)
        outputs, state = model.backend.run_chain(chain, inputs, state)
        check_finite("video" if is_video else "curve", outputs)
        lumas.append(outputs["lumas"])
        if picture.coding is None:
            return Picture(outputs["restored"][0]), state
        return picture.holding(plane for name in pixels for plane in outputs[name][0]), state

    if is_video:
        restored, history = stepped(model, picture, order, step)
    else:
        restored = map_tiles(picture, model.backend.size, lambda tile: step(tile, {}, False)[0])
    raw_luma, luma = np.mean(lumas, axis=0).tolist()
    return Rendering(restored, raw_luma, luma, history if is_video else None)


def _settings(picture: Picture, order: Order) -> Tensors:
    coding = picture.coding or JPEG
    tensors = {name: each for name, each in order.condition.tensors.items() if name != "tone"}
    return tensors | {
        **({} if order.tone is None else {"tone": order.tone}),
        "has_curve": _number(order.tone is not None),
        "is_yuv": _number(picture.coding is not None),
        "to_jpeg": recoding(coding, JPEG).astype(np.float32),
        "from_jpeg": recoding(JPEG, coding).astype(np.float32),
        "is_tracking": _number(order.tracks),
        "strength": _number(order.blend.strength),
        "gain": _number(order.blend.gain),
    }


def _pixels(picture: Picture) -> Tensors:
    first, *chroma = picture.arrays
    if not chroma:
        return {"frame": first[None]}
    return {"luma": first[None, None], "chroma": np.stack(chroma)[None]}


def _number(value: float) -> np.ndarray:
    return np.array([value], np.float32)
