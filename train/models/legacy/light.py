"""A tone estimator that maps the haze, and judges the light without the perceiver's embedding."""

import torch
import torch.nn.functional as F
from damenet.train.models.base import BLACK, TONE_SHAPE
from damenet.train.models.edge.statistics import (
    CELL_FEATURES,
    HISTOGRAM_FEATURES,
    ThumbnailStatistics,
)
from damenet.train.models.layers import rectified, zeroed
from damenet.train.models.moe import membership
from damenet.train.models.tensors import luma, per_channel, spatial_mean
from damenet.train.models.tokens import Condition
from torch import Tensor, nn

from damenet.core.factors import FACTORS, GLOBAL_FACTORS

_WIDTH = 48
_SCENE_WIDTH = 160
_BLOCKS = 3
_HAZE = FACTORS.index("haze")
_RELATIVE_FEATURES = 12


class _Block(nn.Module):
    """A convolution over the grid that is told about the whole scene, and then tells it more."""

    def __init__(self) -> None:
        super().__init__()
        self.modulation = zeroed(nn.Linear(_SCENE_WIDTH, 2 * _WIDTH))
        self.near = nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1)
        self.back = nn.Conv2d(_WIDTH, _WIDTH, 1)
        self.summary = nn.Sequential(
            nn.Linear(_SCENE_WIDTH + 2 * _WIDTH, 96), nn.GELU(), nn.Linear(96, _SCENE_WIDTH)
        )

    def forward(self, grid: Tensor, scene: Tensor) -> tuple[Tensor, Tensor]:
        scale, shift = per_channel(self.modulation(scene)).split(_WIDTH, 1)
        grid = grid + self.back(F.relu(self.near(grid) * (1 + scale) + shift))
        facts = [scene, spatial_mean(grid), grid.flatten(2).amax(2)]
        return grid, scene + self.summary(torch.cat(facts, 1))


class LightEstimator(nn.Module):
    """Inverts `gain * (x * t + airlight * (1 - t)) ** gamma`, with `t` a smooth map.

    It takes and gives what `ToneEstimator` does, and is the identity without a global factor.
    """

    is_global: Tensor
    is_uneven: Tensor
    heights: Tensor

    def __init__(self, thumbnail_size: int) -> None:
        super().__init__()
        self.statistics = ThumbnailStatistics(thumbnail_size)
        self.scene = nn.Sequential(
            nn.Linear(HISTOGRAM_FEATURES + len(FACTORS) + 4, _SCENE_WIDTH),
            nn.GELU(),
            nn.Linear(_SCENE_WIDTH, _SCENE_WIDTH),
        )
        self.cells = nn.Conv2d(CELL_FEATURES + _RELATIVE_FEATURES + 1, 32, 1)
        self.cell_modulation = zeroed(nn.Linear(_SCENE_WIDTH, 64))
        self.down = rectified(32, _WIDTH, 2, 2)
        self.blocks = nn.ModuleList(_Block() for _ in range(_BLOCKS))
        self.overall = zeroed(nn.Linear(_SCENE_WIDTH, 9))
        self.maps = zeroed(nn.Conv2d(_WIDTH, 2, 3, padding=1))
        self.register_buffer("is_global", membership(GLOBAL_FACTORS), persistent=False)
        self.register_buffer("is_uneven", membership(["haze", "low_light"]), persistent=False)
        heights = torch.linspace(-1, 1, 16).view(1, 1, -1, 1).expand(1, 1, 16, 16)
        self.register_buffer("heights", heights.contiguous(), persistent=False)

    def forward(self, thumbnail: Tensor, condition: Condition) -> Tensor:
        grid, scene = self._read(thumbnail, condition.mask)
        for block in self.blocks:
            grid, scene = block(grid, scene)
        switch, uneven = (
            per_channel((condition.mask * members).amax(1, keepdim=True))
            for members in (self.is_global, self.is_uneven)
        )
        overall = 0.2 * per_channel(self.overall(scene)) * switch
        tone = _curve(thumbnail, overall, 0.05 * self.maps(grid) * uneven)
        hazy = per_channel(condition.mask[:, _HAZE : _HAZE + 1])
        return _with_sky_kept(tone, thumbnail, hazy)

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


def _bounded(logarithm: Tensor, limit: float) -> Tensor:
    return (limit * (logarithm / limit).tanh()).exp()


def _curve(thumbnail: Tensor, overall: Tensor, maps: Tensor) -> Tensor:
    """Each of the network's outputs changes one thing that the eye names; zeros change none."""

    def tint(index: int) -> Tensor:
        blue, red = (0.25 * overall[:, index : index + 2]).split(1, 1)
        return torch.cat([blue, blue * 0, red], 1)

    brightness, contrast, curvature, airlight, saturation = overall[:, :5].split(1, 1)
    exponent = _bounded(0.5 * curvature, 0.8)
    picked = thumbnail[:, :, 1::3, 1::3] + BLACK
    colour = per_channel(spatial_mean((picked.log() * exponent).exp()))
    grey = colour.mean(1, keepdim=True)
    level = per_channel(spatial_mean(picked).mean(1, keepdim=True))
    scale = _bounded(brightness + maps[:, 1:], 4.0) * level / grey
    # Contrast pivots on the mean colour, so raising it does not by itself deepen a cast.
    mean = grey + (colour - grey) * _bounded(saturation, 2.0) + grey * tint(5)
    stretch = _bounded(contrast + tint(7), 2.5)
    # Thicker haze pulls towards the airlight, so the map pivots on that.
    thickness = _bounded(maps[:, :1], 1.5)
    veil = colour * (1 + 0.3 * _bounded(airlight, 3.0))
    gain = scale * stretch * thickness
    offset = scale * (mean + stretch * (veil * (1 - thickness) - colour)) - BLACK
    return torch.cat([gain, offset, exponent.expand(-1, -1, *TONE_SHAPE[1:])], 1)


def _with_sky_kept(tone: Tensor, thumbnail: Tensor, hazy: Tensor) -> Tensor:
    """In haze, cells that come out bright and featureless keep their colour. Luma is unchanged.

    Real haze is blue nearby and white far off, so a curve that suits the ground would tint the sky.
    """
    gain, offset, exponent = tone.split([3, 3, 1], 1)
    cell = thumbnail.shape[2] // TONE_SHAPE[1]
    before = F.avg_pool2d(thumbnail, cell)
    after = gain * ((before + BLACK).log() * exponent).exp() + offset
    grey = luma(thumbnail)
    steps = F.pad(grey[..., 1:] - grey[..., :-1], (0, 1)).abs()
    texture = F.avg_pool2d(steps, cell) * gain[:, 1:2]
    sky = ((luma(after) - 0.35) / 0.15).clamp(0, 1) * ((0.04 - texture) / 0.025).clamp(0, 1)
    dimming = (luma(after) / (luma(before) + BLACK)).clamp(0, 1)
    change = (after - luma(after)) - (before - luma(before)) * dimming
    return torch.cat([gain, offset - hazy * sky * change, exponent], 1)
