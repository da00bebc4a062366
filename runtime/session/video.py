"""The video tier, up to the tone curve: restore a frame with the help of the one before."""

from collections.abc import Mapping
from typing import NamedTuple

import cv2
import numpy as np

from damenet.core import motion
from damenet.core.factors import FACTORS
from damenet.core.frames import Floats, Frame
from damenet.core.planes import LUMA_PLANES, Planes, from_planes, to_planes
from damenet.runtime.backends.base import Resident
from damenet.runtime.letterbox import Bars
from damenet.runtime.model import Condition, Model, check_finite
from damenet.runtime.session.recent import Recent
from damenet.runtime.tiling import Tile, cut_tile, map_tiles

BLUR = FACTORS.index("blur")
_EARLIER = ("earlier_output", "earlier_input")


class _Past(NamedTuple):
    """One tile's last frame. On a GPU the planes stay there."""

    output: Resident
    input: Resident
    output_on_host: Planes


class History(NamedTuple):
    picture: Frame
    """What the tier made of the stream's latest frame, between the bars. Never written to."""
    mask: Floats
    bars: Bars
    tiles: Mapping[tuple[float, float, float, float], _Past]
    """By each tile's window."""


def restore_video(
    model: Model, frame: Frame, condition: Condition, recent: Recent, history: History | None
) -> tuple[Frame, History]:
    """The picture between the bars, not to be written to, and the history for the next frame."""
    bars, earlier = condition.perception.bars, recent.earlier
    if history and history.bars != bars:
        history = None
    if history and recent.is_repeat:
        if np.array_equal(history.mask, condition.mask):
            # Rain that stood still would pass for part of the scene. Whatever did change is kept.
            change = cv2.subtract(bars.inside(frame), bars.inside(recent.latest), dtype=cv2.CV_16S)
            return cv2.add(history.picture, change, dtype=cv2.CV_8U), history
        history = None
    picture, tiles = bars.inside(frame), {}
    if condition.mask[BLUR] and "sharpen" in model.manifest.graphs:
        picture = model.through("sharpen", picture, condition.tensors)

    def restore_tile(tile: Tile) -> Frame:
        past = history.tiles[tile.window] if history else None
        if past is None and earlier is not None:
            past = _unrestored(_same_tile(bars.inside(earlier), tile))
        output, tiles[tile.window] = _step(model, to_planes(tile.pixels), condition, past)
        return from_planes(output)

    restored = map_tiles(picture, model.backend.size, restore_tile)
    return restored, History(restored, condition.mask, bars, tiles)


def _step(
    model: Model, planes: Planes, condition: Condition, past: _Past | None
) -> tuple[Planes, _Past]:
    if past is None:
        earlier = [planes[None], planes[None, :LUMA_PLANES]]
    else:
        earlier = _moved(model, past, model.backend.follow(planes, past.output_on_host))
    inputs = {**condition.tensors, **dict(zip(_EARLIER, earlier, strict=True))}
    outputs, kept = model.backend.run_resident(
        "video", {**inputs, "planes": planes[None]}, ("planes", "output"), ("output", "health")
    )
    check_finite("video restorer", outputs)
    output = outputs["output"][0]
    return output, _Past(kept["output"], kept["planes"], output)


def _moved(model: Model, past: _Past, flow: Floats) -> list[Resident]:
    if not model.backend.on_gpu:
        return [planes[None] for planes in motion.moved(past.output[0], past.input[0], flow)]
    inputs = {"last_output": past.output, "last_input": past.input, "flow": flow[None]}
    _, kept = model.backend.run_resident("warp", inputs, _EARLIER, ())
    return [kept[name] for name in _EARLIER]


def _unrestored(pixels: Frame) -> _Past:
    """The past of a tier that starts in mid-stream: the frame before, as it came."""
    planes = to_planes(pixels)
    return _Past(planes[None], planes[None], planes)


def _same_tile(picture: Frame, tile: Tile) -> Frame:
    top, left = (
        round(share * side) for share, side in zip(tile.window, picture.shape[:2], strict=False)
    )
    height, width = tile.pixels.shape[:2]
    return cut_tile(picture, (height, width), top, left).pixels
