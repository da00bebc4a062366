"""Both networks on one backend, for frames of any size. Nothing here remembers a frame."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from damenet.runtime.backends.base import Backend, Tensors
from damenet.runtime.capture import check_frame
from damenet.runtime.letterbox import NO_BARS, Bars, find_bars
from damenet.runtime.tiling import Tile, map_tiles

from damenet.bundle.manifest import Views
from damenet.core import views
from damenet.core.factors import FACTORS
from damenet.core.frames import Floats, Frame
from damenet.errors import DamenetError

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


class Restoration(NamedTuple):
    frame: Frame
    tone: Floats | None
    """The tone curve that was applied; None for a model without one."""


class Model:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.manifest = backend.manifest
        self.thresholds = np.array([self.manifest.thresholds[f] for f in FACTORS], np.float32)

    def perceive(self, frame_bgr: Frame, earlier_bars: Bars = NO_BARS) -> Perception:
        """Look at an (H, W, 3) uint8 BGR frame, leaving out any black bars."""
        check_frame(frame_bgr)
        bars = find_bars(frame_bgr, earlier_bars)
        inputs = perceiver_inputs(bars.inside(frame_bgr), self.manifest.views)
        outputs = self.backend.run("perceiver", inputs)
        _check_finite("perceiver", *outputs.values())
        scores, embedding = outputs["scores"][0], outputs["embedding"][0]
        spectrum = outputs["spectrum"][0] if "spectrum" in outputs else None
        return Perception(scores, embedding, inputs["thumbnail"][0], bars, spectrum)

    def mask(self, scores: Floats) -> Floats:
        """(8,) float32: 1 where a score reaches its factor's threshold."""
        return (scores >= self.thresholds).astype(np.float32)

    def restore(self, frame_bgr: Frame, perception: Perception, mask: Floats) -> Frame:
        """A new frame of the same size with the factors in `mask` removed. Bars are untouched."""
        return self.restore_after(frame_bgr, perception, mask, None, 0.0).frame

    def restore_after(
        self,
        frame_bgr: Frame,
        perception: Perception,
        mask: Floats,
        earlier_tone: Floats | None,
        keep: float,
    ) -> Restoration:
        """As `restore`, with the share `keep` of an earlier frame's tone curve mixed in."""
        check_frame(frame_bgr)
        bars, tone = perception.bars, None

        def restore_tile(tile: Tile) -> Frame:
            nonlocal tone
            inputs = restorer_inputs(tile, perception, mask, earlier_tone, keep)
            outputs = self.backend.run("restorer", inputs)
            tone = outputs.get("tone")
            _check_finite("restorer", outputs["health"], _NO_TONE if tone is None else tone)
            return outputs["restored"][0]

        picture = map_tiles(bars.inside(frame_bgr), self.backend.size, restore_tile)
        return Restoration(picture if bars == NO_BARS else bars.around(picture, frame_bgr), tone)


def perceiver_inputs(picture_bgr: Frame, sizes: Views) -> Tensors:
    return {
        "crops": views.crops(picture_bgr, sizes.crop_size, sizes.crop_count),
        "thumbnail": views.thumbnail(picture_bgr, sizes.thumbnail_size)[None],
    }


def restorer_inputs(
    tile: Tile,
    perception: Perception,
    mask: Floats,
    earlier_tone: Floats | None = None,
    keep: float = 0.0,
) -> Tensors:
    """The restorer's feed for one padded tile, which `tiling.cut_tile` makes."""
    return {
        "frame": tile.pixels[None],
        "mask": np.array([mask], np.float32),
        "embedding": np.array([perception.embedding], np.float32),
        "scores": np.array([perception.scores], np.float32),
        "thumbnail": perception.thumbnail[None],
        "window": np.array([tile.window], np.float32),
        "earlier_tone": _NO_TONE if earlier_tone is None else earlier_tone,
        "keep": np.full((1, 1, 1, 1), 0.0 if earlier_tone is None else keep, np.float32),
        "spectrum": _NO_SPECTRUM if perception.spectrum is None else perception.spectrum[None],
    }


def _check_finite(network: str, *outputs: Floats) -> None:
    if not all(np.isfinite(output).all() for output in outputs):
        raise NotFiniteError(f"the {network}'s output is not finite")
