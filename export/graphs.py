"""Each network with the inputs and outputs of its graph, as docs/bundle.md lists them."""

import torch
from damenet.configs.training import TrainConfig
from damenet.train.models.base import TONE_SHAPE
from damenet.train.models.cdmm import CDMM
from damenet.train.models.edge.spectrum import SPECTRUM_FEATURES
from damenet.train.models.fdpm import FDPM
from damenet.train.models.tensors import from_frames, spatial_mean, to_frames
from damenet.train.models.tokens import Condition
from torch import Tensor, nn

from damenet.bundle.manifest import SizeRule
from damenet.core.factors import FACTORS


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


class RestorerGraph(Graph):
    def __init__(self, restorer: CDMM, config: TrainConfig, size_hw: tuple[int, int]) -> None:
        super().__init__()
        self.restorer = restorer
        side = config.perceiver.thumbnail_size
        self.example = {
            "frame": _picture(1, size_hw),
            "mask": torch.ones(1, len(FACTORS)),
            "scores": torch.ones(1, len(FACTORS)),
            "embedding": torch.zeros(1, config.perceiver.embedding_width),
            "thumbnail": _picture(1, (side, side)),
            "window": torch.tensor([[0.0, 0.0, 1.0, 1.0]]),
            "earlier_tone": torch.zeros(1, *TONE_SHAPE),
            "keep": torch.zeros(1, 1, 1, 1),
            "spectrum": torch.zeros(1, SPECTRUM_FEATURES),
        }
        self.outputs = ["restored", "health", "tone"] if restorer.tone else ["restored", "health"]

    def forward(
        self,
        frame: Tensor,
        mask: Tensor,
        scores: Tensor,
        embedding: Tensor,
        thumbnail: Tensor,
        window: Tensor,
        earlier_tone: Tensor,
        keep: Tensor,
        spectrum: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        condition = Condition(mask, scores, embedding, spectrum)
        restored, _, tone = self.restorer(
            from_frames(frame), condition, from_frames(thumbnail), window, (earlier_tone, keep)
        )
        outputs = to_frames(restored), spatial_mean(restored).mean(1)
        return outputs if tone is None else (*outputs, tone)


def size_rule(config: TrainConfig) -> SizeRule:
    """The sizes that the network takes. Wrap padding needs a map as wide as the kernel's radius."""
    restorer = config.restorer
    radius = restorer.spectrum_terms - 1 if restorer.spectrum == "cosine" else 0
    minimum = max(64, radius * restorer.stride * max(restorer.stage_scales))
    return SizeRule(multiple=restorer.size_multiple, minimum=minimum)
