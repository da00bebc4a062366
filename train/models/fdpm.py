"""FDPM, the perceiver: which factors are in a frame, and an embedding that says more."""

from typing import NamedTuple

import torch
from damenet.configs.training import PerceiverConfig
from damenet.train.models.edge.statistics import (
    CELL_FEATURES,
    HISTOGRAM_FEATURES,
    ThumbnailStatistics,
)
from damenet.train.models.tensors import per_channel, spatial_mean
from torch import Tensor, nn

from damenet.core.factors import FACTORS


class Percept(NamedTuple):
    logits: Tensor
    """(B, 9): the eight factors, then the clean bit."""
    embedding: Tensor
    """(B, d): the paper's f_i, which the restorer knows as p."""
    spectrum: Tensor | None = None
    """(B, features) for the restorer's frame filter, if it has one."""

    @property
    def scores(self) -> Tensor:
        return self.logits[:, : len(FACTORS)].sigmoid()


def _layer(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class CompactEncoder(nn.Module):
    """Texture from native-size crops, and light from a thumbnail of the whole frame."""

    def __init__(self, config: PerceiverConfig) -> None:
        super().__init__()
        self.texture = nn.Sequential(
            _layer(3, 24, 4, 2),
            _layer(24, 40, stride=2),
            _layer(40, 40),
            _layer(40, 64, stride=2),
            _layer(64, 64),
            _layer(64, 128, stride=2),
        )
        self.crop = nn.Sequential(nn.Linear(128 + 4, 192), nn.ReLU())
        self.statistics = ThumbnailStatistics(config.thumbnail_size)
        self.light = nn.Sequential(
            _layer(CELL_FEATURES, 32, 1), _layer(32, 48, stride=2), _layer(48, 64, stride=2)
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

    def __init__(self, encoder: nn.Module, width: int, spectrum: nn.Module | None = None) -> None:
        super().__init__()
        self.encoder, self.spectrum = encoder, spectrum
        self.head = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 2 * width),
            nn.GELU(),
            nn.Linear(2 * width, len(FACTORS) + 1),
        )

    def forward(self, crops: Tensor, thumbnail: Tensor) -> Percept:
        embedding = self.encoder(crops, thumbnail)
        spectrum = self.spectrum(crops) if self.spectrum and not self.training else None
        return Percept(self.head(embedding), embedding, spectrum)
