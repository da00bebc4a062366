"""A bundle's graphs on one backend, for frames of any size. Nothing here remembers a frame."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import numpy as np

from damenet.bundle.manifest import Network, Views
from damenet.core import views
from damenet.core.curve import apply_table
from damenet.core.factors import FACTORS, GLOBAL_FACTORS
from damenet.core.frames import Floats, Frame
from damenet.errors import DamenetError
from damenet.runtime.backends.base import Backend, Tensors
from damenet.runtime.capture import check_frame
from damenet.runtime.hiding import Hidden, blanked, clear_crops, filled
from damenet.runtime.letterbox import NO_BARS, Bars, find_bars
from damenet.runtime.power_curve import apply_power_curve
from damenet.runtime.screens import is_scene
from damenet.runtime.tiling import Tile, cut_tile, map_tiles, tile_size

Tier = Literal["tone", "video", "photo"]
TierChoice = Literal["auto", "tone", "video", "photo"]

IS_GLOBAL = np.array([factor in GLOBAL_FACTORS for factor in FACTORS], np.float32)
IS_SPATIAL = 1 - IS_GLOBAL
IS_FALLING = np.array([factor in ("rain", "snow") for factor in FACTORS], np.float32)
"""The factors that a perceiver which takes `changes` tells from two frames."""

_NO_TONE = np.zeros((1, 7, 8, 8), np.float32)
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


class Condition(NamedTuple):
    """What a tier's graphs are told besides the pixels. It may serve many frames."""

    perception: Perception
    mask: Floats
    tier: Tier
    tensors: Tensors
    """The condition graph's inputs and outputs, by name."""


class Restoration(NamedTuple):
    frame: Frame
    tone: Floats | None
    """The tone curve that was applied; None for a model without one."""


class Model:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.manifest = backend.manifest
        self.thresholds = np.array([self.manifest.thresholds[f] for f in FACTORS], np.float32)
        self.is_split = "condition" in self.manifest.graphs
        """False for formats 1 and 2, whose one restorer graph also makes the tone curve."""
        # A caller's own backend may describe no graphs. It is then taken at its word.
        self._is_known = bool(self.manifest.graphs["restorer"].outputs)
        has_tone = bool(self.manifest.curve) if self._is_known else self.manifest.profile != "paper"
        has = {"tone": has_tone, "video": "video" in self.manifest.graphs, "photo": True}
        self.tiers: tuple[Tier, ...] = tuple(tier for tier in get_args(Tier) if has[tier])
        self.takes_changes = "changes" in self.manifest.graphs["perceiver"].inputs
        self.has_cheap_tone = has_tone and (self.is_split or backend.size.fixed_hw is None)
        """An engine of format 1 or 2 gives its curve only for the price of a whole frame."""

    def perceive(
        self,
        frame_bgr: Frame,
        earlier_bars: Bars = NO_BARS,
        hidden: Hidden | None = None,
        earlier_bgr: Frame | None = None,
    ) -> Perception:
        """Look at an (H, W, 3) uint8 BGR frame, leaving out black bars and what is `hidden`.

        In a video, `earlier_bgr` is the frame before, against which rain and snow are told.
        What is no camera's view of a scene, such as a no-signal screen, scores 0 for every factor.
        """
        check_frame(frame_bgr)
        bars = find_bars(frame_bgr, earlier_bars)
        hidden = None if hidden is None else bars.inside(hidden)
        earlier = (
            bars.inside(earlier_bgr) if self.takes_changes and earlier_bgr is not None else None
        )
        inputs = perceiver_inputs(bars.inside(frame_bgr), self.manifest.views, hidden, earlier)
        outputs = self._run("perceiver", inputs)
        scores, embedding = outputs["scores"][0], outputs["embedding"][0]
        size_hw = bars.inside(frame_bgr).shape[:2]
        if self._is_known and not is_scene(inputs["thumbnail"][0], size_hw):
            scores = np.zeros_like(scores)
        spectrum = outputs["spectrum"][0] if "spectrum" in outputs else None
        return Perception(scores, embedding, inputs["thumbnail"][0], bars, spectrum)

    def mask(self, scores: Floats) -> Floats:
        """(8,) float32: 1 where a score reaches its factor's threshold."""
        return (scores >= self.thresholds).astype(np.float32)

    def tier_for(self, mask: Floats, choice: TierChoice = "auto") -> Tier:
        """The tier that restores one picture. Formats 1 and 2 keep the pictures that they gave."""
        is_enough = self.is_split and "tone" in self.tiers and not np.dot(mask, IS_SPATIAL)
        return "tone" if choice == "tone" or (is_enough and choice != "photo") else "photo"

    def restore(
        self, frame_bgr: Frame, perception: Perception, mask: Floats, tier: TierChoice = "auto"
    ) -> Frame:
        """A new frame of the same size with the factors in `mask` removed. Bars are untouched."""
        return self.restore_after(frame_bgr, perception, mask, None, 0.0, tier).frame

    def restore_after(
        self,
        frame_bgr: Frame,
        perception: Perception,
        mask: Floats,
        earlier_tone: Floats | None,
        keep: float,
        tier: TierChoice = "auto",
    ) -> Restoration:
        """As `restore`, with the share `keep` of an earlier frame's tone curve mixed in."""
        check_frame(frame_bgr)
        condition = self.condition(perception, mask, self.tier_for(mask, tier))
        return self.apply(frame_bgr, condition, earlier_tone, keep)

    def condition(self, perception: Perception, mask: Floats, tier: Tier) -> Condition:
        tensors = _condition_inputs(perception, mask)
        if self.is_split:
            tensors = {**tensors, **self._run("condition", tensors)}
        elif tier == "tone":
            # The curve comes from the thumbnail, so the smallest tile gives the frame's own.
            corner = perception.thumbnail[:1, :1]
            tile = cut_tile(corner, tile_size((1, 1), self.backend.size))
            outputs = self._run("restorer", restorer_inputs(tile, perception, mask))
            if "tone" not in outputs:
                raise DamenetError("this model has no tone curve: use the photo tier")
            tensors = {**tensors, "tone": outputs["tone"]}
        return Condition(perception, mask, tier, tensors)

    def apply(
        self,
        frame_bgr: Frame,
        condition: Condition,
        earlier_tone: Floats | None = None,
        keep: float = 0.0,
    ) -> Restoration:
        """Run the tone or the photo tier, as the condition says."""
        bars, tone = condition.perception.bars, mixed_tone(condition, earlier_tone, keep)
        picture = bars.inside(frame_bgr)
        if condition.tier == "tone":
            assert tone is not None
            picture = self.toned(picture, tone)
        elif self.is_split:
            tensors = condition.tensors if tone is None else {**condition.tensors, "tone": tone}
            picture = self.through("restorer", picture, tensors)
        else:
            picture, tone = self._through_one_graph(picture, condition, earlier_tone, keep)
        return Restoration(picture if bars == NO_BARS else bars.around(picture, frame_bgr), tone)

    def toned(self, picture: Frame, tone: Floats, on_cpu: bool = False) -> Frame:
        """The curve alone: on the GPU if there is one, unless `on_cpu` says that it is busy."""
        if self.is_split and self.backend.on_gpu and not on_cpu:
            return self.through("tone", picture, {"tone": tone})
        if self.manifest.curve == "table":
            return apply_table(picture, tone[0])
        return apply_power_curve(picture, tone)

    def through(self, graph: Network, picture: Frame, tensors: Tensors) -> Frame:
        """A picture of any size, through a graph that takes `frame` and gives `restored`."""

        def restore_tile(tile: Tile) -> Frame:
            return self._run(graph, {**tensors, **_tile_inputs(tile)})["restored"][0]

        return map_tiles(picture, self.backend.size, restore_tile)

    def _through_one_graph(
        self, picture: Frame, condition: Condition, earlier_tone: Floats | None, keep: float
    ) -> Restoration:
        tone = None

        def restore_tile(tile: Tile) -> Frame:
            nonlocal tone
            inputs = restorer_inputs(tile, condition.perception, condition.mask, earlier_tone, keep)
            outputs = self._run("restorer", inputs)
            tone = outputs.get("tone")
            return outputs["restored"][0]

        picture = map_tiles(picture, self.backend.size, restore_tile)
        return Restoration(picture, tone)

    def _run(self, graph: Network, inputs: Tensors) -> Tensors:
        outputs = self.backend.run(graph, inputs)
        check_finite(graph, outputs)
        return outputs


def mixed_tone(condition: Condition, earlier_tone: Floats | None, keep: float) -> Floats | None:
    tone = condition.tensors.get("tone")
    if tone is None or earlier_tone is None:
        return tone
    return (tone * (1 - keep) + earlier_tone * keep).astype(np.float32)


def thumbnail_of(picture_bgr: Frame, sizes: Views, hidden: Hidden | None = None) -> Frame:
    thumbnail = views.thumbnail(picture_bgr, sizes.thumbnail_size)
    if hidden is None:
        return thumbnail
    return filled(thumbnail, views.thumbnail(hidden, sizes.thumbnail_size))


def perceiver_inputs(
    picture_bgr: Frame, sizes: Views, hidden: Hidden | None = None, earlier_bgr: Frame | None = None
) -> Tensors:
    grid = sizes.crop_size, sizes.crop_count
    crops = views.crops(picture_bgr, *grid)
    thumbnail = thumbnail_of(picture_bgr, sizes, hidden)
    if hidden is not None:
        crops = clear_crops(crops, views.crops(hidden, *grid))
    if earlier_bgr is None:
        changes = np.zeros((*crops.shape[:3], 2), np.uint8)
    elif hidden is None:
        changes = views.changes(picture_bgr, earlier_bgr, *grid)
    else:
        changes = views.changes(blanked(picture_bgr, hidden), blanked(earlier_bgr, hidden), *grid)
        # A blank that stands still would pull the match off the ground.
        changes = clear_crops(changes, views.crops(hidden, *grid), most_hidden=0)
    moving = np.full((1, 1), earlier_bgr is not None, np.float32)
    return {"crops": crops, "thumbnail": thumbnail[None], "changes": changes, "moving": moving}


def restorer_inputs(
    tile: Tile,
    perception: Perception,
    mask: Floats,
    earlier_tone: Floats | None = None,
    keep: float = 0.0,
) -> Tensors:
    """The feed of a format 1 or 2 restorer for one padded tile, which `tiling.cut_tile` makes."""
    return {
        **_tile_inputs(tile),
        **_condition_inputs(perception, mask),
        "earlier_tone": _NO_TONE if earlier_tone is None else earlier_tone,
        "keep": np.full((1, 1, 1, 1), 0.0 if earlier_tone is None else keep, np.float32),
    }


def check_finite(graph: str, outputs: Tensors) -> None:
    """A picture is whole numbers, so its graph's `health` output speaks for it."""
    if not all(np.isfinite(out).all() for out in outputs.values() if out.dtype.kind == "f"):
        raise NotFiniteError(f"the {graph}'s output is not finite")


def _tile_inputs(tile: Tile) -> Tensors:
    return {"frame": tile.pixels[None], "window": np.array([tile.window], np.float32)}


def _condition_inputs(perception: Perception, mask: Floats) -> Tensors:
    return {
        "mask": np.array([mask], np.float32),
        "embedding": np.array([perception.embedding], np.float32),
        "scores": np.array([perception.scores], np.float32),
        "thumbnail": perception.thumbnail[None],
        "spectrum": _NO_SPECTRUM if perception.spectrum is None else perception.spectrum[None],
    }
