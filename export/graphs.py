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
from damenet.core.planes import LUMA_PLANES
from damenet.export import photo
from damenet.export.device_graphs import FinishGraph, MotionGraph, ToneGraph, planes_of
from damenet.export.fft import VIDEO_BLOCK_STEP
from damenet.export.graph import Graph
from damenet.train.models.base import TONE_SHAPE
from damenet.train.models.cdmm import CDMM
from damenet.train.models.damenet import DameNet
from damenet.train.models.edge.spectrum import SPECTRUM_FEATURES
from damenet.train.models.edge.video import SIZE_MULTIPLE
from damenet.train.models.fdpm import FDPM
from damenet.train.models.tensors import from_frames, spatial_mean, thumbnail_level, to_frames
from damenet.train.models.tokens import Condition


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
        has = {"spectrum": perceiver.spectrum, "grain": views.has_gauge}
        self.outputs = ["scores", "embedding", *filter(has.get, has)]

    def compute(self, given: dict[str, Tensor]) -> tuple[Tensor, ...]:
        pairs = from_frames(given["changes"])[None] if "changes" in given else None
        crops, thumbnail = from_frames(given["crops"])[None], from_frames(given["thumbnail"])
        percept = self.perceiver(crops, thumbnail, pairs, given.get("moving"))
        return tuple(getattr(percept, name) for name in self.outputs)


def _told(config: TrainConfig, *names: str) -> dict[str, Tensor]:
    """The condition graph's inputs, or those that are named."""
    side = config.perceiver.thumbnail_size
    told = {
        "mask": torch.ones(1, len(FACTORS)),
        "scores": torch.ones(1, len(FACTORS)),
        "embedding": torch.zeros(1, config.perceiver.embedding_width),
        "thumbnail": _picture(1, (side, side)),
        "spectrum": torch.zeros(1, SPECTRUM_FEATURES),
        "grain": torch.zeros(1, 1),
    }
    return {name: told[name] for name in names or told}


def _condition(given: dict[str, Tensor], restorer: CDMM | None = None) -> Condition:
    """Given the restorer, with the embedding normalised as that would do it."""
    embedding = given["embedding"]
    if restorer:
        embedding = restorer.embedding_norm(embedding) * restorer.embedding_gain
    return Condition(given["mask"], given["scores"], embedding, given["spectrum"])


def _tone(config: TrainConfig) -> Tensor:
    return torch.zeros(1, *(TABLE_SHAPE if config.restorer.has_table else TONE_SHAPE))


def _with_health(restored: Tensor) -> tuple[Tensor, Tensor]:
    """The cast to uint8 would hide a NaN, so a mean goes with the picture."""
    return to_frames(restored), spatial_mean(restored).mean(1)


class CurveGraph(Graph):
    """The part of the condition graph that makes the tone curve."""

    def __init__(self, restorer: CDMM, config: TrainConfig) -> None:
        super().__init__()
        self.restorer = restorer
        self.example, self.outputs = _told(config), ["tone"]

    def compute(self, given: dict[str, Tensor]) -> tuple[Tensor]:
        restorer = self.restorer
        assert restorer.tone is not None
        return (restorer.tone(from_frames(given["thumbnail"]), _condition(given, restorer)),)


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
        self.example = {"frame": _picture(1, size_hw)}
        if restorer.tone is not None:
            self.restorer.tone = _GivenTone()
            self.example["tone"] = _tone(config)
        self.example |= {"window": torch.tensor([[0.0, 0.0, 1.0, 1.0]])} | _told(config)
        self.outputs = ["restored", "health"]

    def compute(self, given: dict[str, Tensor]) -> tuple[Tensor, ...]:
        if self.restorer.tone is not None:
            self.restorer.tone.tone = given["tone"]
        frame, thumbnail = from_frames(given["frame"]), from_frames(given["thumbnail"])
        restoration = self.restorer(frame, _condition(given), thumbnail, given["window"])
        return _with_health(restoration.restored)


class ParedGraph(RestorerGraph):
    def __init__(self, restorer: CDMM, config: TrainConfig, size_hw: tuple[int, int]) -> None:
        super().__init__(restorer, config, size_hw)
        self.pared = photo.ParedRestorer(restorer)

    def compute(self, given: dict[str, Tensor]) -> tuple[Tensor, ...]:
        frame, condition = given["frame"].float(), _condition(given, self.restorer)
        levels = self.pared(frame.permute(0, 3, 1, 2), given["tone"], given["window"], condition)
        return levels.clamp(0, 255).permute(0, 2, 3, 1).byte(), spatial_mean(levels).mean(1)


class SharpenGraph(Graph):
    def __init__(self, restorer: CDMM, config: TrainConfig, size_hw: tuple[int, int]) -> None:
        super().__init__()
        self.restorer = restorer
        self.example = {"frame": _picture(1, size_hw), **_told(config, "spectrum", "mask")}
        self.outputs = ["restored", "health"]

    def compute(self, given: dict[str, Tensor]) -> tuple[Tensor, ...]:
        frame = from_frames(given["frame"])
        return _with_health(self.restorer.sharpened(frame, given["spectrum"], given["mask"]))


class VideoGraph(Graph):
    """It computes a change in levels.

    FP16 has steps of an eighth of a level near white, and this network's output is its next input.
    A change is small, so it rounds as it would in FP32, and adding it to whole levels is exact.
    """

    def __init__(self, model: DameNet, size_hw: tuple[int, int]) -> None:
        super().__init__()
        assert model.video is not None
        self.model, self.video, self.reach = model, model.video, model.video.reach
        self.example = {
            "planes": planes_of(size_hw),
            "earlier_output": planes_of(size_hw),
            "earlier_input": planes_of(size_hw, LUMA_PLANES),
            **_told(model.config, "mask", "thumbnail", "embedding", "grain"),
        }
        self.outputs = ["output", "health"]

    def compute(self, given: dict[str, Tensor]) -> tuple[Tensor, ...]:
        now, output, seen = (each.float() for each in list(given.values())[:3])
        level = thumbnail_level(from_frames(given["thumbnail"]))
        noise = self.model.noise_strength(given["embedding"])
        if self.model.config.perceiver.has_gauge:
            noise = torch.where(given["grain"] > 0, given["grain"], noise)
        change = self.video.change(now, output, seen, given["mask"], level, noise, white=255)
        return (now + change.round()).clamp(0, 255).byte(), spatial_mean(change).mean(1)


def graphs_of(
    model: DameNet, size_hw: tuple[int, int], to_export: bool = False
) -> dict[Network, Graph]:
    """The model's networks, with examples for a padded frame of this size.

    `to_export` picks the photo tier's quicker form, if it has one, in place of training's own.
    """
    config = model.config
    graphs: dict[Network, Graph] = {"perceiver": PerceiverGraph(model.perceiver, config)}
    if model.restorer.tone is not None:
        graphs["condition"] = CurveGraph(model.restorer, config)
    restorer = ParedGraph if to_export and photo.suits(model.restorer, config) else RestorerGraph
    graphs["restorer"] = restorer(model.restorer, config, size_hw)
    if model.video is not None:
        if model.restorer.filter is not None:
            graphs["sharpen"] = SharpenGraph(model.restorer, config, size_hw)
        graphs["video"] = VideoGraph(model, size_hw)
    return graphs


def device_graphs_of(model: DameNet, size_hw: tuple[int, int]) -> dict[Network, Graph]:
    graphs: dict[Network, Graph] = {}
    if model.restorer.tone is not None:
        graphs["tone"] = ToneGraph(size_hw, _tone(model.config))
    if model.video is not None:
        graphs["motion"] = MotionGraph(size_hw)
        if model.restorer.filter is not None:
            told = _told(model.config, "spectrum", "mask")
            graphs["sharpen_motion"] = MotionGraph(size_hw, model.restorer, **told)
        graphs["finish"] = FinishGraph(size_hw, _tone(model.config))
    return graphs


def curve_of(model: DameNet) -> Literal["power", "table"] | None:
    if model.restorer.tone is None:
        return None
    return "table" if model.config.restorer.has_table else "power"


def size_rule(config: TrainConfig) -> SizeRule:
    """The sizes that the network takes. Wrap padding needs a map as wide as the kernel's radius."""
    restorer = config.restorer
    radius = restorer.spectrum_terms - 1 if restorer.spectrum == "cosine" else 0
    minimum = max(64, radius * restorer.stride * max(restorer.stage_scales))
    if not restorer.video:
        return SizeRule(multiple=restorer.size_multiple, minimum=minimum)
    multiple = math.lcm(restorer.size_multiple, SIZE_MULTIPLE)
    return SizeRule(multiple=multiple, minimum=max(minimum, radius * VIDEO_BLOCK_STEP))
