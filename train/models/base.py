"""The base branch of equation 15, which corrects coarse light so that the backbone need not."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from damenet.core.curve import TABLE_SHAPE
from damenet.core.factors import FACTORS, GLOBAL_FACTORS
from damenet.train.models.edge.curve import apply_table
from damenet.train.models.edge.grid import BLACK, TONE_SHAPE, window_weights
from damenet.train.models.edge.statistics import (
    CELL_FEATURES,
    HISTOGRAM_FEATURES,
    ThumbnailStatistics,
)
from damenet.train.models.layers import rectified, zeroed
from damenet.train.models.moe import membership
from damenet.train.models.tensors import per_channel, spatial_mean
from damenet.train.models.tokens import Condition


def low_pass(x: Tensor, layers: nn.Module | None = None) -> Tensor:
    """Down four times, through `layers` as a residual, and back up."""
    small = F.interpolate(x, scale_factor=0.25, mode="bilinear")
    return F.interpolate(
        small + layers(small) if layers else small, scale_factor=4.0, mode="bilinear"
    )


class LayerBase(nn.Module):
    """The paper's form: a small CNN at quarter size gives the low-frequency layer itself."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            rectified(3, 32), rectified(32, 32), zeroed(nn.Conv2d(32, 3, 3, padding=1))
        )

    def forward(self, degraded: Tensor) -> Tensor:
        return low_pass(degraded, self.layers)


class ToneEstimator(nn.Module):
    """The edge form: from the whole frame's thumbnail to a smooth `gain * x ** exponent + offset`.

    A training crop, a tile and a full frame therefore all get the same correction. Without a
    global factor in the mask the correction is the identity.
    """

    is_global: Tensor

    def __init__(self, thumbnail_size: int, embedding_width: int) -> None:
        super().__init__()
        self.statistics = ThumbnailStatistics(thumbnail_size)
        self.local = nn.Sequential(rectified(CELL_FEATURES, 32, 1), rectified(32, 48, stride=2))
        self.scene = nn.Sequential(
            nn.Linear(48 + HISTOGRAM_FEATURES + len(FACTORS) + embedding_width, 192),
            nn.GELU(),
            nn.Linear(192, 96),
            nn.GELU(),
        )
        self.overall = zeroed(nn.Linear(96, 7))
        self.context = nn.Linear(96, 48)
        self.variation = nn.Sequential(rectified(48, 48), zeroed(nn.Conv2d(48, 2, 1)))
        self.register_buffer("is_global", membership(GLOBAL_FACTORS), persistent=False)

    def forward(self, thumbnail: Tensor, condition: Condition) -> Tensor:
        """(B, 7, 8, 8), as `TONE_SHAPE` describes."""
        cells, histogram = self.statistics(thumbnail)
        local = self.local(cells)
        facts = [spatial_mean(local), histogram, 2 * condition.mask, condition.embedding]
        scene = self.scene(torch.cat(facts, 1))
        switch = per_channel((condition.mask * self.is_global).amax(1, keepdim=True))
        overall = per_channel(self.overall(scene)) * switch
        variation = 0.1 * self.variation(local + per_channel(self.context(scene))) * switch

        def bounded(index: int, limit: float) -> Tensor:
            # Colours share one value, and may leave it only slowly: casts are worse than errors.
            shared = overall[:, index : index + 1] + variation[:, index : index + 1]
            blue_red = 0.1 * overall[:, 3 + 2 * index : 5 + 2 * index]
            tint = torch.cat([blue_red[:, :1], blue_red[:, :1] * 0, blue_red[:, 1:]], 1)
            return (limit * ((shared + tint) / limit).tanh()).exp()

        # Pivoting on the frame's mean makes brightness, contrast and curve independent to learn.
        brightness, contrast = bounded(0, 4.0), bounded(1, 2.5)
        exponent = (0.8 * (0.5 * overall[:, 2:3]).tanh()).exp()
        pivot = per_channel(spatial_mean(thumbnail).mean(1, keepdim=True)) + BLACK
        gain = brightness * contrast * ((1 - exponent) * pivot.log()).exp()
        offset = pivot * brightness * (1 - contrast) - BLACK
        return torch.cat([gain, offset, exponent.expand(-1, -1, *TONE_SHAPE[1:])], 1)


def apply_tone(x: Tensor, tone: Tensor, window: Tensor | None = None) -> Tensor:
    """Correct `x`, the part of the frame at `window` (B, 4): top, left, bottom, right as shares."""
    if tone.shape[1] == TABLE_SHAPE[0]:
        return apply_table(x, tone, window)
    grid = tone[:, :6]
    if window is not None:
        rows = window_weights(window[:, 0], window[:, 2])
        columns = window_weights(window[:, 1], window[:, 3])
        with torch.autocast(x.device.type, enabled=False):  # bfloat16 would band the gain
            grid = rows @ grid.float() @ columns.transpose(2, 3)
    gain, offset = (F.interpolate(part, x.shape[2:], mode="bilinear") for part in grid.split(3, 1))
    return gain * ((x + BLACK).log() * tone[:, 6:, :1, :1]).exp() + offset
