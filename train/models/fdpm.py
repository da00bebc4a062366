"""FDPM, the perceiver: which factors are in a frame, and an embedding that says more."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from damenet.configs.training import PerceiverConfig
from damenet.core.factors import FACTORS
from damenet.train.models.edge.statistics import (
    CELL_FEATURES,
    HISTOGRAM_FEATURES,
    ThumbnailStatistics,
)
from damenet.train.models.edge.watcher import WATCHED, Gauge, Watcher, shared_out
from damenet.train.models.layers import normalised
from damenet.train.models.tensors import per_channel, spatial_mean

_NOISE = FACTORS.index("noise")


class Percept(NamedTuple):
    logits: Tensor
    """(B, 9): the eight factors, then the clean bit."""
    embedding: Tensor
    """(B, d): the paper's f_i, which the restorer knows as p."""
    spectrum: Tensor | None = None
    """(B, features) for the restorer's frame filter, if it has one."""
    grain: Tensor | None = None
    """(B, 1): the noise's strength, if there is a gauge. It is 0 without two frames."""

    @property
    def scores(self) -> Tensor:
        return self.logits[:, : len(FACTORS)].sigmoid()


class CompactEncoder(nn.Module):
    """Texture from native-size crops, and light from a thumbnail of the whole frame."""

    def __init__(self, config: PerceiverConfig) -> None:
        super().__init__()
        self.texture = nn.Sequential(
            normalised(3, 24, 4, 2),
            normalised(24, 40, stride=2),
            normalised(40, 40),
            normalised(40, 64, stride=2),
            normalised(64, 64),
            normalised(64, 128, stride=2),
        )
        self.crop = nn.Sequential(nn.Linear(128 + 4, 192), nn.ReLU())
        self.statistics = ThumbnailStatistics(config.thumbnail_size)
        self.light = nn.Sequential(
            normalised(CELL_FEATURES, 32, 1),
            normalised(32, 48, stride=2),
            normalised(48, 64, stride=2),
        )
        self.fuse = nn.Sequential(
            nn.Linear(192 + 64 + HISTOGRAM_FEATURES, 256),
            nn.ReLU(),
            nn.Linear(256, config.embedding_width),
        )

    def forward(self, crops: Tensor, thumbnail: Tensor) -> Tensor:
        x = crops.flatten(0, 1)
        # Standardised, a dark or hazy crop shows its blur and blocking as plainly as a bright one.
        mean = spatial_mean(x)
        x = x - per_channel(mean)
        contrast = spatial_mean(x.abs()).mean(1, keepdim=True) + 0.01
        texture = spatial_mean(self.texture(x / per_channel(contrast)))
        each = self.crop(torch.cat([texture, 4 * mean - 1.6, contrast.log() + 2.7], 1))
        pooled = each.view(crops.shape[0], crops.shape[1], -1).mean(1)
        cells, histogram = self.statistics(thumbnail)
        return self.fuse(torch.cat([pooled, spatial_mean(self.light(cells)), histogram], 1))


class FDPM(nn.Module):
    """Takes crops (B, N, 3, S, S) and a thumbnail (B, 3, T, T)."""

    def __init__(
        self,
        encoder: nn.Module,
        width: int,
        spectrum: nn.Module | None = None,
        watcher: Watcher | None = None,
        gauge: Gauge | None = None,
    ) -> None:
        super().__init__()
        self.encoder, self.spectrum, self.watcher, self.gauge = encoder, spectrum, watcher, gauge
        self.head = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 2 * width),
            nn.GELU(),
            nn.Linear(2 * width, len(FACTORS) + 1),
        )

    def forward(
        self,
        crops: Tensor,
        thumbnail: Tensor,
        changes: Tensor | None = None,
        moving: Tensor | None = None,
    ) -> Percept:
        """Where `moving` (B, 1) is 1, `changes` (B, N, 2, S, S) alone decide rain and snow.

        Noise is named there if one frame or the change shows it.
        """
        embedding = self.encoder(crops, thumbnail)
        spectrum = self.spectrum(crops) if self.spectrum and not self.training else None
        logits = self.head(embedding)
        if not self.watcher or changes is None or moving is None:
            return Percept(logits, embedding, spectrum)
        noise, grain = logits[:, _NOISE : _NOISE + 1], None
        if self.gauge:
            strength, shown = self.gauge.of_frame(changes, thumbnail)
            grain, noise = moving * strength, noise.maximum(shown)
        between, rest = logits[:, len(WATCHED) : _NOISE], logits[:, _NOISE + 1 :]
        in_video = torch.cat([shared_out(self.watcher(changes)), between, noise, rest], 1)
        return Percept(logits + moving * (in_video - logits), embedding, spectrum, grain)
