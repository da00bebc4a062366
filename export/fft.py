"""Exact rewrites of every FFT in the restorer, for TensorRT versions that have no DFT operator."""

import copy
import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from damenet.configs.training import RestorerConfig
from damenet.train.models.cdmm import CDMM
from damenet.train.models.edge.spectrum import RADIUS
from damenet.train.models.edge.video import VideoCDMM
from damenet.train.models.frequency import MASKS, FrequencyBranch, SpectralMasks
from damenet.train.models.tensors import per_channel, spatial_mean

VIDEO_BLOCK_STEP = 16
"""How many pixels of the frame lie along one cell of the video restorer's block."""


class ConvolutionFilter(nn.Module):
    """For cosine-series masks, at any size.

    `cos(2 pi k f)` is the transform of two half-weight taps at -k and +k, so each mask is a small
    depthwise kernel with wrap padding. The kernels stay constant and their outputs are mixed,
    because TensorRT cannot quantise a kernel that is computed for each frame.
    """

    sums: Tensor

    @torch.no_grad()
    def __init__(self, masks: SpectralMasks) -> None:
        super().__init__()
        self.radius = masks.vertical.shape[3] - 1
        kernels = _taps(masks.vertical).transpose(2, 3) @ _taps(masks.horizontal)
        kernels[:, :, self.radius, self.radius] += masks.constant
        width = kernels.shape[1]
        self.masks = nn.ModuleList()
        for kernel in kernels:
            layer = nn.Conv2d(width, width, 2 * self.radius + 1, groups=width, bias=False)
            layer.weight.copy_(kernel[:, None])
            self.masks.append(layer)
        self.register_buffer("sums", kernels.sum((2, 3)))  # each mask's own DC entry

    def forward(self, x: Tensor, mix: Tensor, dc_gain: Tensor | None) -> Tensor:
        r = self.radius
        wrapped = torch.cat([x[:, :, -r:], x, x[:, :, :r]], 2)
        wrapped = torch.cat([wrapped[..., -r:], wrapped, wrapped[..., :r]], 3)
        first, second = per_channel(mix).split(1, 1)
        filtered = first * self.masks[0](wrapped) + second * self.masks[1](wrapped)
        if dc_gain is None:
            return filtered
        return filtered + per_channel((dc_gain - mix @ self.sums) * spatial_mean(x))


def _taps(series: Tensor) -> Tensor:
    side = series[..., 1:] / 2
    return torch.cat([side.flip(-1), series[..., :1], side], -1)


class MatrixFilter(nn.Module):
    """For any of the masks, at one size.

    A mask that is even along each axis multiplies the cosine and the sine parts alike, so one real
    matrix an axis, cosine plus sine, does the work of the FFT and is its own inverse. It is
    orthonormal, and the mean is taken out first, which keeps FP16 from overflowing.
    """

    rows: Tensor
    columns: Tensor
    vertical: Tensor
    horizontal: Tensor

    @torch.no_grad()
    def __init__(self, masks: SpectralMasks, size_hw: tuple[int, int]) -> None:
        super().__init__()
        vertical, horizontal = masks.factors(*size_hw)
        # The constant joins as one more outer product. Masks stay factored: whole, they are huge.
        constant = masks.constant[:, :, None, None].expand(-1, -1, 1, size_hw[0])
        vertical = torch.cat([vertical, constant], 2)
        horizontal = F.pad(horizontal, (0, 0, 0, 1), value=1.0)
        self.register_buffer("vertical", vertical.permute(1, 3, 0, 2).flatten(2))  # (C, H, 2 x 5)
        self.register_buffer("horizontal", horizontal.transpose(0, 1).contiguous())  # (C, 2, 5, W)
        self.register_buffer("rows", _cosine_plus_sine(size_hw[0]))
        self.register_buffer("columns", _cosine_plus_sine(size_hw[1]))

    def forward(self, x: Tensor, mix: Tensor, dc_gain: Tensor | None) -> Tensor:
        mask = self.vertical @ (self.horizontal * mix.view(-1, 1, MASKS, 1, 1)).flatten(2, 3)
        mean = per_channel(spatial_mean(x))
        spectrum = self.rows @ (x - mean) @ self.columns
        gain = mask[:, :, :1, :1] if dc_gain is None else per_channel(dc_gain)
        return self.rows @ (spectrum * mask) @ self.columns + gain * mean


def _cosine_plus_sine(size: int) -> Tensor:
    index = torch.arange(size, dtype=torch.float64)
    angle = 2 * math.pi / size * index[:, None] * index
    return ((angle.cos() + angle.sin()) / math.sqrt(size)).float()


class BlockProduct(nn.Module):
    """For the frame filter, at any size: its taps as one matrix product over 8 x 8 blocks.

    A block of the result depends on 3 x 3 blocks of the padded picture. The taps differ for each
    frame, and TensorRT 10.3 is unproven with a convolution whose kernel is computed.
    """

    places: Tensor

    def __init__(self) -> None:
        super().__init__()
        side = 2 * RADIUS + 1
        block, cell = torch.arange(3), torch.arange(RADIUS)
        # lag[block, cell read, cell written], along one axis
        lag = 2 * RADIUS - (RADIUS * block[:, None, None] + cell[:, None] - cell)
        down = lag.transpose(0, 1).reshape(1, RADIUS, 1, 3, RADIUS, 1)
        across = lag.reshape(3, 1, RADIUS, 1, 1, RADIUS)
        reached = (down >= 0) & (down < side) & (across >= 0) & (across < side)
        places = torch.where(reached, down * side + across, side * side)  # past the taps: a zero
        self.register_buffer("places", places.reshape(3 * RADIUS**2, -1).int())

    def forward(self, padded: Tensor, taps: Tensor) -> Tensor:
        matrix = F.pad(taps.flatten(), (0, 1))[self.places]
        strips = padded.reshape(padded.shape[2], -1, RADIUS)
        columns = strips.shape[1]
        blocks = strips.reshape(-1, RADIUS, columns, RADIUS).transpose(1, 2).flatten(2)
        beside = torch.cat([blocks[:, :-2], blocks[:, 1:-1], blocks[:, 2:]], 2)
        products, cells = beside @ matrix, RADIUS**2
        above, level = products[:-2, :, :cells], products[1:-1, :, cells : 2 * cells]
        summed = above + level + products[2:, :, 2 * cells :]
        rows = summed.reshape(-1, summed.shape[1], RADIUS, RADIUS).transpose(1, 2)
        strips = rows.reshape(-1, summed.shape[1], RADIUS)
        return strips.reshape(1, 1, strips.shape[0], -1)


def without_fft(restorer: CDMM, config: RestorerConfig, size_hw: tuple[int, int]) -> CDMM:
    """A copy with every FFT rewritten. Only matrix products are tied to frames of `size_hw`."""
    lowered = copy.deepcopy(restorer)
    branches = [module for module in lowered.modules() if isinstance(module, FrequencyBranch)]
    for index, branch in enumerate(branches):
        _lower(branch, size_hw, config.stride * config.stage_scales[index // config.blocks])
    if lowered.filter:
        lowered.filter.apply_taps = BlockProduct()
    return lowered


def video_without_fft(video: VideoCDMM, size_hw: tuple[int, int]) -> VideoCDMM:
    lowered = copy.deepcopy(video)
    for branch in [module for module in lowered.modules() if isinstance(module, FrequencyBranch)]:
        _lower(branch, size_hw, VIDEO_BLOCK_STEP)
    return lowered


def _lower(branch: FrequencyBranch, size_hw: tuple[int, int], step: int) -> None:
    masks, map_hw = branch.filter, (size_hw[0] // step, size_hw[1] // step)
    assert isinstance(masks, SpectralMasks)
    branch.filter = ConvolutionFilter(masks) if masks.cosine else MatrixFilter(masks, map_hw)
