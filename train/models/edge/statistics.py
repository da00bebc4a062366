"""Fixed statistics of a thumbnail, from which haze and exposure are judged."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from damenet.train.models.tensors import spatial_mean

CELLS = 16
CELL_FEATURES = 21
_LEVELS = 20
HISTOGRAM_FEATURES = 3 * _LEVELS + CELL_FEATURES


class ThumbnailStatistics(nn.Module):
    levels: Tensor

    def __init__(self, thumbnail_size: int) -> None:
        super().__init__()
        self.cell = thumbnail_size // CELLS
        levels = torch.linspace(0.1, 0.98, _LEVELS).view(1, 1, _LEVELS, 1)
        self.register_buffer("levels", levels, persistent=False)

    def forward(self, thumbnail: Tensor) -> tuple[Tensor, Tensor]:
        """Per-cell features (B, 21, 16, 16), and features (B, 81) of the whole histogram."""
        thumbnail = thumbnail.contiguous()  # pooling three interleaved channels is slow
        mean = F.avg_pool2d(thumbnail, self.cell)
        highest = F.max_pool2d(thumbnail, self.cell)
        lowest = -F.max_pool2d(-thumbnail, self.cell)
        apart = (thumbnail - F.interpolate(mean, scale_factor=float(self.cell))).abs()
        contrast = F.avg_pool2d(apart, self.cell)
        levels = torch.cat([mean, highest, lowest], 1)
        logs = (torch.cat([levels, 4 * contrast], 1) + 0.02).log()
        cells = torch.cat([4 * levels - 1.6, logs + 1.2], 1)

        # The share of pixels above each level. Its root magnifies the thin dark and bright tails.
        roots = thumbnail[:, :, ::2, ::2].sqrt().flatten(2).contiguous()[:, :, None]
        above = (25 * roots - (25 * self.levels - 0.5)).clamp_(0, 1).mean(3).flatten(1)
        tails = (above + 1e-3).sqrt() - (1.001 - above).sqrt()
        return cells, torch.cat([tails, spatial_mean(cells)], 1)
