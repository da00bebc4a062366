"""The video tier: restore a frame with the help of the one before."""

from collections.abc import Callable

import numpy as np

from damenet.core import motion
from damenet.core.picture import Picture
from damenet.core.planes import Planes, packed, to_planes, unpacked
from damenet.core.tracks import Tracks, keep_tracked, no_tracks
from damenet.core.yuv import JPEG
from damenet.runtime.backends.base import State
from damenet.runtime.model import Model
from damenet.runtime.restore.order import History, Order
from damenet.runtime.restore.tiling import Tile, cut_tile, map_tiles

Step = Callable[[Tile, State, bool], tuple[Picture, State]]
"""Restores a tile from its state. It is told whether the frame repeats the last."""


def stepped(model: Model, picture: Picture, order: Order, step: Step) -> tuple[Picture, History]:
    """Take each tile one frame on, from its own history."""
    assert order.recent is not None
    bars, mask, history = order.condition.perception.bars, order.condition.mask, order.history
    is_repeat = order.recent.is_repeat
    if history and (history.bars != bars or (is_repeat and (history.mask != mask).any())):
        history = None
    tiles = {}

    def restore_tile(tile: Tile) -> Picture:
        if history:
            state = history.tiles[tile.window]
        elif order.recent and order.recent.earlier:  # the tier starts in mid-stream
            earlier = bars.inside(order.recent.earlier).like(picture)
            state = _first_state(cut_tile(earlier, tile.picture.size_hw, *tile.corner).picture)
        else:
            state = _first_state(tile.picture)
        restored, tiles[tile.window] = step(tile, state, is_repeat and history is not None)
        return restored

    restored = map_tiles(picture, model.backend.size, restore_tile)
    # Rain that stood still would pass for part of the scene, so a repeat leaves no trace.
    return restored, history if history and is_repeat else History(mask, bars, tiles)


def video_on_cpu(model: Model, picture: Picture, order: Order) -> tuple[Picture, History]:
    """Up to the curve, in 4:2:0. OpenCV does the work of the `motion` and `finish` graphs."""
    tensors = order.condition.tensors
    if order.sharpens and "sharpen" in model.manifest.graphs:
        picture = Picture(model.through("sharpen", picture.bgr, tensors))

    def step(tile: Tile, state: State, is_repeat: bool) -> tuple[Picture, State]:
        planes = _planes(tile.picture)
        last = {name.removeprefix("last_"): each[0] for name, each in state.items()}
        if is_repeat:  # whatever did change is kept
            changed = last["shown"] + np.subtract(planes, last["planes"], dtype=np.int16)
            return Picture(unpacked(changed.clip(0, 255).astype(np.uint8))), state
        flow = motion.follow(planes, last["output"])
        earlier_output, earlier_input = motion.moved(last["output"], last["planes"], flow)
        earlier = {"earlier_output": earlier_output[None], "earlier_input": earlier_input[None]}
        output = model.run("video", {**tensors, **earlier, "planes": planes[None]})["output"][0]
        shown, tracks = output, no_tracks(planes)
        if order.tracks:
            tracks = Tracks(last["tracks"], last["stillness"])
            shown, tracks = keep_tracked(planes, output, flow, tracks)
        return Picture(unpacked(shown)), _state(planes, output, shown, tracks)

    return stepped(model, picture, order, step)


def _planes(picture: Picture) -> Planes:
    return packed(picture.yuv(JPEG)) if picture.coding else to_planes(picture.bgr)


def _first_state(unrestored: Picture) -> State:
    planes = _planes(unrestored)
    return _state(planes, planes, planes, no_tracks(planes))


def _state(planes: Planes, output: Planes, shown: Planes, tracks: Tracks) -> State:
    names = ("last_planes", "last_output", "last_shown", "last_tracks", "last_stillness")
    arrays = planes, output, shown, *tracks
    return {name: each[np.newaxis] for name, each in zip(names, arrays, strict=True)}
