"""The network that judges a frame's light, from its thumbnail and the mask alone."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from damenet.core.factors import FACTORS, GLOBAL_FACTORS
from damenet.train.models.edge.statistics import (
    CELL_FEATURES,
    HISTOGRAM_FEATURES,
    ThumbnailStatistics,
)
from damenet.train.models.layers import rectified, zeroed
from damenet.train.models.moe import membership
from damenet.train.models.tensors import per_channel, spatial_mean

_WIDTH = 48
SCENE_WIDTH = 160
_BLOCKS = 3
_RELATIVE_FEATURES = 12


class _Block(nn.Module):
    """A convolution over the grid that is told about the whole scene, and then tells it more."""

    def __init__(self) -> None:
        super().__init__()
        self.modulation = zeroed(nn.Linear(SCENE_WIDTH, 2 * _WIDTH))
        self.near = nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1)
        self.back = nn.Conv2d(_WIDTH, _WIDTH, 1)
        self.summary = nn.Sequential(
            nn.Linear(SCENE_WIDTH + 2 * _WIDTH, 96), nn.GELU(), nn.Linear(96, SCENE_WIDTH)
        )

    def forward(self, grid: Tensor, scene: Tensor) -> tuple[Tensor, Tensor]:
        scale, shift = per_channel(self.modulation(scene)).split(_WIDTH, 1)
        grid = grid + self.back(F.relu(self.near(grid) * (1 + scale) + shift))
        facts = [scene, spatial_mean(grid), grid.flatten(2).amax(2)]
        return grid, scene + self.summary(torch.cat(facts, 1))


class LightReader(nn.Module):
    """Judges exposure, and maps the haze on an 8x8 grid."""

    is_global: Tensor
    is_uneven: Tensor
    heights: Tensor

    def __init__(self, thumbnail_size: int) -> None:
        super().__init__()
        self.statistics = ThumbnailStatistics(thumbnail_size)
        self.scene = nn.Sequential(
            nn.Linear(HISTOGRAM_FEATURES + len(FACTORS) + 4, SCENE_WIDTH),
            nn.GELU(),
            nn.Linear(SCENE_WIDTH, SCENE_WIDTH),
        )
        self.cells = nn.Conv2d(CELL_FEATURES + _RELATIVE_FEATURES + 1, 32, 1)
        self.cell_modulation = zeroed(nn.Linear(SCENE_WIDTH, 64))
        self.down = rectified(32, _WIDTH, 2, 2)
        self.blocks = nn.ModuleList(_Block() for _ in range(_BLOCKS))
        self.overall = zeroed(nn.Linear(SCENE_WIDTH, 9))
        self.maps = zeroed(nn.Conv2d(_WIDTH, 2, 3, padding=1))
        self.register_buffer("is_global", membership(GLOBAL_FACTORS), persistent=False)
        self.register_buffer("is_uneven", membership(["haze", "low_light"]), persistent=False)
        heights = torch.linspace(-1, 1, 16).view(1, 1, -1, 1).expand(1, 1, 16, 16)
        self.register_buffer("heights", heights.contiguous(), persistent=False)

    def read(self, thumbnail: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The scene's features, a curve's parameters and maps, and 1 if a factor is global."""
        grid, scene = self._read(thumbnail, mask)
        for block in self.blocks:
            grid, scene = block(grid, scene)
        switch, uneven = (
            per_channel((mask * members).amax(1, keepdim=True))
            for members in (self.is_global, self.is_uneven)
        )
        overall = 0.2 * per_channel(self.overall(scene)) * switch
        return scene, overall, 0.05 * self.maps(grid) * uneven, switch

    def _read(self, thumbnail: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Features of each grid cell and of the scene, both absolute and relative to the frame.

        Haze in the dark leaves a range of a few levels, which only the relative ones resolve.
        """
        cells, histogram = self.statistics(thumbnail)
        levels = cells[:, :9]
        colour = per_channel(spatial_mean(levels[:, :3]))
        relative = levels - colour.repeat(1, 3, 1, 1)
        spread = per_channel(spatial_mean(relative.abs()).mean(1, keepdim=True)) + 0.02
        logs = cells[:, 9:12] - cells[:, 10:11]
        cast = 5 * spatial_mean(logs)
        scene = self.scene(torch.cat([histogram, 2 * mask, cast, spread.log().flatten(1) + 1], 1))
        contrast = cells[:, 18:] - spread.log()
        heights = self.heights.expand(len(cells), -1, -1, -1)
        features = self.cells(torch.cat([cells, relative / spread, contrast, heights], 1))
        scale, shift = per_channel(self.cell_modulation(scene)).split(32, 1)
        return self.down(F.relu(features * (1 + scale) + shift)), scene


def bounded(logarithm: Tensor, limit: float) -> Tensor:
    return (limit * (logarithm / limit).tanh()).exp()
