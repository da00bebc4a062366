"""Each network with the inputs and outputs of its graph, as docs/bundle.md lists them."""

import copy
from typing import Literal

import torch
from damenet.configs.training import TrainConfig
from damenet.train.models.base import TONE_SHAPE, apply_tone
from damenet.train.models.cdmm import CDMM
from damenet.train.models.damenet import DameNet
from damenet.train.models.edge.spectrum import SPECTRUM_FEATURES
from damenet.train.models.fdpm import FDPM
from damenet.train.models.tensors import from_frames, spatial_mean, to_frames
from damenet.train.models.tokens import Condition
from torch import Tensor, nn

from damenet.bundle.manifest import Network, SizeRule
from damenet.core.factors import FACTORS

_FRAME = {1: "height", 2: "width"}
SIDES = {"frame": _FRAME, "restored": _FRAME}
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
        self.outputs = ["scores", "embedding", "spectrum"][: 3 if perceiver.spectrum else 2]

    def forward(self, crops: Tensor, thumbnail: Tensor) -> tuple[Tensor, ...]:
        percept = self.perceiver(from_frames(crops)[None], from_frames(thumbnail))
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


def _toned(size_hw: tuple[int, int]) -> dict[str, Tensor]:
    return {
        "frame": _picture(1, size_hw),
        "tone": torch.zeros(1, *TONE_SHAPE),
        "window": torch.tensor([[0.0, 0.0, 1.0, 1.0]]),
    }


def _with_health(restored: Tensor) -> tuple[Tensor, Tensor]:
    """The cast to uint8 would hide a NaN, so a mean goes with the picture."""
    return to_frames(restored), spatial_mean(restored).mean(1)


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
        embedding = restorer.embedding_norm(embedding) * restorer.embedding_gain
        return (
            restorer.tone(from_frames(thumbnail), Condition(mask, scores, embedding, spectrum)),
        )


class ToneGraph(Graph):
    def __init__(self, size_hw: tuple[int, int]) -> None:
        super().__init__()
        self.example, self.outputs = _toned(size_hw), ["restored", "health"]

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
        self.example = _toned(size_hw) | _told(config)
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


def graphs_of(model: DameNet, size_hw: tuple[int, int]) -> dict[Network, Graph]:
    """Every graph of the model, with examples for a padded frame of this size."""
    config = model.config
    graphs: dict[Network, Graph] = {"perceiver": PerceiverGraph(model.perceiver, config)}
    if model.restorer.tone is not None:
        graphs |= {"condition": CurveGraph(model.restorer, config), "tone": ToneGraph(size_hw)}
    graphs["restorer"] = RestorerGraph(model.restorer, config, size_hw)
    return graphs


def curve_of(model: DameNet) -> Literal["power", "table"] | None:
    return None if model.restorer.tone is None else "power"


def size_rule(config: TrainConfig) -> SizeRule:
    """The sizes that the network takes. Wrap padding needs a map as wide as the kernel's radius."""
    restorer = config.restorer
    radius = restorer.spectrum_terms - 1 if restorer.spectrum == "cosine" else 0
    minimum = max(64, radius * restorer.stride * max(restorer.stage_scales))
    return SizeRule(multiple=restorer.size_multiple, minimum=minimum)
