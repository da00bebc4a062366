"""A bundle's graphs on one backend, for frames of any size. Nothing here remembers a frame."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import numpy as np

from damenet.bundle.manifest import Network, Views
from damenet.configs.controls import TierChoice
from damenet.core import views
from damenet.core.factors import FACTORS, FALLING, GLOBAL_FACTORS
from damenet.core.frames import Floats, Frame
from damenet.core.picture import Picture
from damenet.errors import DamenetError
from damenet.runtime.backends.base import Backend, Tensors
from damenet.runtime.capture import check_frame
from damenet.runtime.restore.curves import apply_curve
from damenet.runtime.restore.hiding import Hidden, blanked, clear_crops, filled
from damenet.runtime.restore.letterbox import NO_BARS, Bars, find_bars
from damenet.runtime.restore.margins import Margin, find_margin
from damenet.runtime.restore.screens import is_scene
from damenet.runtime.restore.tiling import Tile, map_tiles

Tier = Literal["tone", "video", "photo"]

IS_GLOBAL = np.array([factor in GLOBAL_FACTORS for factor in FACTORS], np.float32)
IS_SPATIAL = 1 - IS_GLOBAL
IS_FALLING = np.array([factor in FALLING for factor in FACTORS], np.float32)
"""The factors that a perceiver which takes `changes` tells from two frames."""
IS_WATCHED = IS_FALLING + np.equal(FACTORS, "noise")
"""And those that two frames show far better than one."""

_NO_SPECTRUM = np.zeros((1, 436), np.float32)


class NotFiniteError(DamenetError):
    """A network gave NaN or infinity."""


@dataclass(frozen=True, slots=True)
class Perception:
    scores: Floats
    """(8,): a probability for each factor."""
    embedding: Floats
    """(d,)"""
    thumbnail: Frame
    """(T, T, 3) uint8 BGR, of the picture between the bars."""
    bars: Bars = NO_BARS
    spectrum: Floats | None = None
    """For the frame filter, if the model has one. Blur changes too quickly to smooth this."""
    margin: Margin | None = None
    grain: float = 0.0
    """The noise's strength, as the change between two frames shows it. 0 if it was not measured."""


class View(NamedTuple):
    """The part of a frame that is judged."""

    picture: Picture
    """What lies between the bars."""
    bars: Bars
    margin: Margin | None
    hidden: Hidden | None
    """Of `picture`, the margin included."""


class Condition(NamedTuple):
    """What a tier's graphs are told besides the pixels. It may serve many frames."""

    perception: Perception
    mask: Floats
    tier: Tier
    tensors: Tensors
    """The condition graph's inputs and outputs, by name."""

    @property
    def tone(self) -> Floats | None:
        """The curve; None for a model without one."""
        return self.tensors.get("tone")


class Model:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.manifest = backend.manifest
        self.thresholds = np.array([self.manifest.thresholds[f] for f in FACTORS], np.float32)
        has = {"tone": self.manifest.curve, "video": "video" in self.manifest.graphs, "photo": True}
        self.tiers: tuple[Tier, ...] = tuple(tier for tier in get_args(Tier) if has[tier])
        self.takes_changes = "changes" in self.manifest.graphs["perceiver"].inputs

    def perceive(self, frame_bgr: Frame, hidden: Hidden | None = None) -> Perception:
        """Look at an (H, W, 3) uint8 BGR frame, without its black borders and what is `hidden`."""
        check_frame(frame_bgr)
        return self.look(framed(Picture(frame_bgr), hidden))

    def look(self, view: View, earlier: Picture | None = None) -> Perception:
        """In a video, `earlier` is the frame before, against which rain and snow are told.

        What is no camera's view of a scene, such as a no-signal screen, scores 0 for every factor.
        """
        picture, bars, margin, hidden = view
        earlier = bars.inside(earlier) if self.takes_changes and earlier else None
        inputs = perceiver_inputs(picture, self.manifest.views, hidden, earlier)
        outputs = self.run("perceiver", inputs)
        scores, embedding = outputs["scores"][0], outputs["embedding"][0]
        if not is_scene(inputs["thumbnail"][0], picture.size_hw):
            scores = np.zeros_like(scores)
        spectrum = outputs["spectrum"][0] if "spectrum" in outputs else None
        grain = outputs["grain"].item() if "grain" in outputs else 0.0
        return Perception(scores, embedding, inputs["thumbnail"][0], bars, spectrum, margin, grain)

    def mask(self, scores: Floats) -> Floats:
        """(8,) float32: 1 where a score reaches its factor's threshold."""
        return (scores >= self.thresholds).astype(np.float32)

    def tier_for(self, mask: Floats, choice: TierChoice = "auto") -> Tier:
        """The tier that restores one picture."""
        if choice in ("tone", "photo"):
            return "tone" if choice == "tone" else "photo"
        is_light_alone = "tone" in self.tiers and not np.dot(mask, IS_SPATIAL)
        return self.manifest.light_tier if is_light_alone else "photo"

    def restore(
        self, frame_bgr: Frame, perception: Perception, mask: Floats, tier: TierChoice = "auto"
    ) -> Frame:
        """A new frame of that size with the factors in `mask` removed. Borders are untouched."""
        check_frame(frame_bgr)
        condition = self.condition(perception, mask, self.tier_for(mask, tier))
        picture = perception.bars.inside(Picture(frame_bgr))
        if condition.tier == "photo":
            restored = Picture(self.through("restorer", picture.bgr, condition.tensors))
        elif condition.tone is None:
            raise DamenetError("this model has no tone curve: use the photo tier")
        else:
            restored = apply_curve(picture, condition.tone)
        if perception.margin:
            perception.margin.put_back(restored, picture)
        return perception.bars.around(restored, Picture(frame_bgr)).bgr

    def condition(self, perception: Perception, mask: Floats, tier: Tier) -> Condition:
        tensors = {
            "mask": np.array([mask], np.float32),
            "embedding": np.array([perception.embedding], np.float32),
            "scores": np.array([perception.scores], np.float32),
            "thumbnail": perception.thumbnail[None],
            "spectrum": _NO_SPECTRUM if perception.spectrum is None else perception.spectrum[None],
            "grain": np.full((1, 1), perception.grain, np.float32),
        }
        if "condition" in self.manifest.graphs:
            tensors |= self.run("condition", tensors)
        return Condition(perception, mask, tier, tensors)

    def through(self, graph: Network, frame_bgr: Frame, tensors: Tensors) -> Frame:
        """A picture of any size, through a graph that takes `frame` and gives `restored`."""

        def restore_tile(tile: Tile) -> Picture:
            place = {"frame": tile.picture.bgr[None], "window": np.array([tile.window], np.float32)}
            return Picture(self.run(graph, {**tensors, **place})["restored"][0])

        return map_tiles(Picture(frame_bgr), self.backend.size, restore_tile).bgr

    def run(self, graph: Network, inputs: Tensors) -> Tensors:
        outputs = self.backend.run(graph, inputs)
        check_finite(graph, outputs)
        return outputs


def framed(
    frame: Picture, hidden: Hidden | None, earlier_bars: Bars = NO_BARS, had_margin: bool = False
) -> View:
    bars = find_bars(frame, earlier_bars)
    picture = bars.inside(frame)
    hidden = None if hidden is None else bars.inside(Picture(hidden)).arrays[0]
    if margin := find_margin(picture, had_margin):
        hidden = margin.near if hidden is None else hidden | margin.near
    return View(picture, bars, margin, hidden)


def thumbnail_of(picture: Picture, sizes: Views, hidden: Hidden | None = None) -> Frame:
    thumbnail = views.thumbnail(picture, sizes.thumbnail_size)
    if hidden is None:
        return thumbnail
    return filled(thumbnail, views.thumbnail(hidden, sizes.thumbnail_size))


def perceiver_inputs(
    picture: Picture, sizes: Views, hidden: Hidden | None = None, earlier: Picture | None = None
) -> Tensors:
    grid = sizes.crop_size, sizes.crop_count
    crops = views.crops(picture, *grid)
    thumbnail = thumbnail_of(picture, sizes, hidden)
    if hidden is not None:
        crops = clear_crops(crops, views.crops(hidden, *grid))
    if earlier is None:
        changes = np.zeros((*crops.shape[:3], 2), np.uint8)
    elif hidden is None:
        changes = views.changes(picture, earlier, *grid)
    else:
        changes = views.changes(blanked(picture, hidden), blanked(earlier, hidden), *grid)
        # A blank that stands still would pull the match off the ground.
        changes = clear_crops(changes, views.crops(hidden, *grid), most_hidden=0)
    moving = np.full((1, 1), earlier is not None, np.float32)
    return {"crops": crops, "thumbnail": thumbnail[None], "changes": changes, "moving": moving}


def check_finite(graph: str, outputs: Tensors) -> None:
    """A picture is whole numbers, so its graph's `health` output speaks for it."""
    if not all(np.isfinite(out).all() for out in outputs.values() if out.dtype.kind == "f"):
        raise NotFiniteError(f"the {graph}'s output is not finite")
