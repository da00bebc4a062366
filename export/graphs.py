"""Each network with the inputs and outputs of its graph, as docs/bundle.md lists them."""

import copy
import math
from typing import Literal

import torch
from torch import Tensor, nn

from damenet.bundle.manifest import Network, SizeRule
from damenet.configs.training import TrainConfig
from damenet.core.curve import TABLE_SHAPE
from damenet.core.factors import FACTORS
from damenet.core.motion import FLOW_STEP
from damenet.core.planes import LUMA_PLANES
from damenet.export import photo
from damenet.export.fft import VIDEO_BLOCK_STEP
from damenet.export.table import sampled
from damenet.export.video import change_in_levels
from damenet.train.models.base import TONE_SHAPE, apply_tone
from damenet.train.models.cdmm import CDMM
from damenet.train.models.damenet import DameNet
from damenet.train.models.edge.spectrum import SPECTRUM_FEATURES
from damenet.train.models.edge.video import SIZE_MULTIPLE, moved, thumbnail_level
from damenet.train.models.fdpm import FDPM
from damenet.train.models.tensors import from_frames, spatial_mean, to_frames
from damenet.train.models.tokens import Condition

_FRAME = {1: "height", 2: "width"}
_PLANES = {2: "height/2", 3: "width/2"}
SIDES = {
    **dict.fromkeys(["frame", "restored"], _FRAME),
    **dict.fromkeys(["planes", "output", "last_output", "last_input"], _PLANES),
    **dict.fromkeys(["earlier_output", "earlier_input"], _PLANES),
    "flow": {1: f"height/{FLOW_STEP}", 2: f"width/{FLOW_STEP}"},
}
"""For each tensor that grows with the frame, the axes that do."""


class Graph(nn.Module):
    example: dict[str, Tensor]
    """An input for each argument of `forward`, in order."""
    outputs: list[str]


def _picture(count: int, size_hw: tuple[int, int]) -> Tensor:
    return torch.zeros(count, *size_hw, 3, dtype=torch.uint8)


class PerceiverGraph(Graph):
    def __init__(self, perceiver: FDPM, config: TrainConfig) -> None:
        super().__init__()
        self.perceiver = perceiver
        views = config.perceiver
        self.example = {
            "crops": _picture(views.crop_count, (views.crop_size, views.crop_size)),
            "thumbnail": _picture(1, (views.thumbnail_size, views.thumbnail_size)),
        }
        if perceiver.watcher:
            changes = self.example["crops"][..., :2].clone()
            self.example |= {"changes": changes, "moving": torch.zeros(1, 1)}
        self.outputs = ["scores", "embedding", "spectrum"][: 3 if perceiver.spectrum else 2]

    def forward(
        self,
        crops: Tensor,
        thumbnail: Tensor,
        changes: Tensor | None = None,
        moving: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        pairs = None if changes is None else from_frames(changes)[None]
        percept = self.perceiver(from_frames(crops)[None], from_frames(thumbnail), pairs, moving)
        outputs = percept.scores, percept.embedding
        return outputs if percept.spectrum is None else (*outputs, percept.spectrum)


def _told(config: TrainConfig) -> dict[str, Tensor]:
    side = config.perceiver.thumbnail_size
    return {
        "mask": torch.ones(1, len(FACTORS)),
        "scores": torch.ones(1, len(FACTORS)),
        "embedding": torch.zeros(1, config.perceiver.embedding_width),
        "thumbnail": _picture(1, (side, side)),
        "spectrum": torch.zeros(1, SPECTRUM_FEATURES),
    }


def _toned(config: TrainConfig, size_hw: tuple[int, int]) -> dict[str, Tensor]:
    return {
        "frame": _picture(1, size_hw),
        "tone": torch.zeros(1, *(TABLE_SHAPE if config.restorer.curve == "table" else TONE_SHAPE)),
        "window": torch.tensor([[0.0, 0.0, 1.0, 1.0]]),
    }


def _with_health(restored: Tensor) -> tuple[Tensor, Tensor]:
    """The cast to uint8 would hide a NaN, so a mean goes with the picture."""
    return to_frames(restored), spatial_mean(restored).mean(1)


def _normalised(restorer: CDMM, embedding: Tensor) -> Tensor:
    return restorer.embedding_norm(embedding) * restorer.embedding_gain


class CurveGraph(Graph):
    """The part of the condition graph that makes the tone curve."""

    def __init__(self, restorer: CDMM, config: TrainConfig) -> None:
        super().__init__()
        self.restorer = restorer
        self.example, self.outputs = _told(config), ["tone"]

    def forward(
        self, mask: Tensor, scores: Tensor, embedding: Tensor, thumbnail: Tensor, spectrum: Tensor
    ) -> tuple[Tensor]:
        restorer = self.restorer
        assert restorer.tone is not None
        embedding = _normalised(restorer, embedding)
        return (
            restorer.tone(from_frames(thumbnail), Condition(mask, scores, embedding, spectrum)),
        )


class ToneGraph(Graph):
    def __init__(self, config: TrainConfig, size_hw: tuple[int, int]) -> None:
        super().__init__()
        self.example, self.outputs = _toned(config, size_hw), ["restored", "health"]

    def forward(self, frame: Tensor, tone: Tensor, window: Tensor) -> tuple[Tensor, ...]:
        return _with_health(apply_tone(from_frames(frame), tone, window))


class _GivenTone(nn.Module):
    """Stands in for the estimator, since a stream smooths the curve before it is applied."""

    tone: Tensor

    def forward(self, thumbnail: Tensor, condition: Condition) -> Tensor:
        return self.tone


class RestorerGraph(Graph):
    """With its share of the condition graph still in it, as are the other picture graphs."""

    def __init__(self, restorer: CDMM, config: TrainConfig, size_hw: tuple[int, int]) -> None:
        super().__init__()
        self.restorer = copy.deepcopy(restorer)
        if restorer.tone is not None:
            self.restorer.tone = _GivenTone()
        self.example = _toned(config, size_hw) | _told(config)
        self.outputs = ["restored", "health"]

    def forward(
        self,
        frame: Tensor,
        tone: Tensor,
        window: Tensor,
        mask: Tensor,
        scores: Tensor,
        embedding: Tensor,
        thumbnail: Tensor,
        spectrum: Tensor,
    ) -> tuple[Tensor, ...]:
        if self.restorer.tone is not None:
            self.restorer.tone.tone = tone
        condition = Condition(mask, scores, embedding, spectrum)
        restoration = self.restorer(from_frames(frame), condition, from_frames(thumbnail), window)
        return _with_health(restoration.restored)


def _from_levels(levels: Tensor) -> tuple[Tensor, Tensor]:
    return levels.clamp(0, 255).permute(0, 2, 3, 1).byte(), spatial_mean(levels).mean(1)


class TableGraph(ToneGraph):
    """As it is exported. PyTorch runs `ToneGraph`, so parity holds the one to the other."""

    def forward(self, frame: Tensor, tone: Tensor, window: Tensor) -> tuple[Tensor, ...]:
        return _from_levels(sampled(frame.float().permute(0, 3, 1, 2), tone, window, added=0.5))


class ParedGraph(RestorerGraph):
    def __init__(self, restorer: CDMM, config: TrainConfig, size_hw: tuple[int, int]) -> None:
        super().__init__(restorer, config, size_hw)
        self.pared = photo.ParedRestorer(restorer)

    def forward(
        self,
        frame: Tensor,
        tone: Tensor,
        window: Tensor,
        mask: Tensor,
        scores: Tensor,
        embedding: Tensor,
        thumbnail: Tensor,
        spectrum: Tensor,
    ) -> tuple[Tensor, ...]:
        condition = Condition(mask, scores, _normalised(self.restorer, embedding), spectrum)
        return _from_levels(self.pared(frame.float().permute(0, 3, 1, 2), tone, window, condition))


class SharpenGraph(Graph):
    def __init__(self, restorer: CDMM, config: TrainConfig, size_hw: tuple[int, int]) -> None:
        super().__init__()
        self.restorer, told = restorer, _told(config)
        self.example = {"frame": _picture(1, size_hw), **{n: told[n] for n in ("spectrum", "mask")}}
        self.outputs = ["restored", "health"]

    def forward(self, frame: Tensor, spectrum: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
        return _with_health(self.restorer.sharpened(from_frames(frame), spectrum, mask))


def _planes(size_hw: tuple[int, int], count: int = 6) -> Tensor:
    return torch.zeros(1, count, size_hw[0] // 2, size_hw[1] // 2, dtype=torch.uint8)


def _to_levels(x: Tensor) -> Tensor:
    return x.clamp(0, 255).round().byte()


class VideoGraph(Graph):
    def __init__(self, model: DameNet, size_hw: tuple[int, int]) -> None:
        super().__init__()
        assert model.video is not None
        self.model, self.video, told = model, model.video, _told(model.config)
        self.example = {
            "planes": _planes(size_hw),
            "earlier_output": _planes(size_hw),
            "earlier_input": _planes(size_hw, LUMA_PLANES),
            **{name: told[name] for name in ("mask", "thumbnail", "embedding")},
        }
        self.outputs = ["output", "health"]

    def forward(
        self,
        planes: Tensor,
        earlier_output: Tensor,
        earlier_input: Tensor,
        mask: Tensor,
        thumbnail: Tensor,
        embedding: Tensor,
    ) -> tuple[Tensor, ...]:
        pictures = (each.float() * (1 / 255) for each in (planes, earlier_output, earlier_input))
        output = self.video(*pictures, mask, *self._facts(thumbnail, embedding))
        return _to_levels(output * 255), spatial_mean(output).mean(1)

    def _facts(self, thumbnail: Tensor, embedding: Tensor) -> tuple[Tensor, Tensor]:
        return thumbnail_level(from_frames(thumbnail)), self.model.noise_strength(embedding)


class VideoLevelsGraph(VideoGraph):
    def forward(
        self,
        planes: Tensor,
        earlier_output: Tensor,
        earlier_input: Tensor,
        mask: Tensor,
        thumbnail: Tensor,
        embedding: Tensor,
    ) -> tuple[Tensor, ...]:
        now, output, seen = planes.float(), earlier_output.float(), earlier_input.float()
        level, noise = self._facts(thumbnail, embedding)
        change = change_in_levels(self.video, now, output, seen, mask, level, noise)
        return (now + change.round()).clamp(0, 255).byte(), spatial_mean(change).mean(1)


class WarpGraph(Graph):
    """The reference for `export.warp`, which is not traced."""

    def __init__(self, size_hw: tuple[int, int]) -> None:
        super().__init__()
        flow = torch.zeros(1, size_hw[0] // FLOW_STEP, size_hw[1] // FLOW_STEP, 2)
        self.example = {
            "last_output": _planes(size_hw),
            "last_input": _planes(size_hw),
            "flow": flow,
        }
        self.outputs = ["earlier_output", "earlier_input"]

    def forward(self, last_output: Tensor, last_input: Tensor, flow: Tensor) -> tuple[Tensor, ...]:
        return tuple(map(_to_levels, moved(last_output.float(), last_input.float(), flow)))


def graphs_of(
    model: DameNet, size_hw: tuple[int, int], to_export: bool = False
) -> dict[Network, Graph]:
    """Every graph of the model, with examples for a padded frame of this size.

    `to_export` picks the quicker forms, where there are any, in place of training's own.
    """
    config = model.config
    graphs: dict[Network, Graph] = {"perceiver": PerceiverGraph(model.perceiver, config)}
    tone = TableGraph if to_export and curve_of(model) == "table" else ToneGraph
    restorer = ParedGraph if to_export and photo.suits(model.restorer, config) else RestorerGraph
    if model.restorer.tone is not None:
        graphs |= {
            "condition": CurveGraph(model.restorer, config),
            "tone": tone(config, size_hw),
        }
    graphs["restorer"] = restorer(model.restorer, config, size_hw)
    if model.video is not None:
        if model.restorer.filter is not None:
            graphs["sharpen"] = SharpenGraph(model.restorer, config, size_hw)
        video = VideoLevelsGraph if to_export else VideoGraph
        graphs |= {"video": video(model, size_hw), "warp": WarpGraph(size_hw)}
    return graphs


def curve_of(model: DameNet) -> Literal["power", "table"] | None:
    if model.restorer.tone is None:
        return None
    return "table" if model.config.restorer.curve == "table" else "power"


def size_rule(config: TrainConfig) -> SizeRule:
    """The sizes that the network takes. Wrap padding needs a map as wide as the kernel's radius."""
    restorer = config.restorer
    radius = restorer.spectrum_terms - 1 if restorer.spectrum == "cosine" else 0
    minimum = max(64, radius * restorer.stride * max(restorer.stage_scales))
    if not restorer.video:
        return SizeRule(multiple=restorer.size_multiple, minimum=minimum)
    multiple = math.lcm(restorer.size_multiple, SIZE_MULTIPLE)
    return SizeRule(multiple=multiple, minimum=max(minimum, radius * VIDEO_BLOCK_STEP))
