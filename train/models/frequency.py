"""CDCB's frequency branch: a conditioned mix of low-rank spectral masks, with DC correction."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from damenet.train.models.tensors import per_channel, spatial_mean

MASKS = 2
RANK = 4


class SpectralMasks(nn.Module):
    """Two masks a channel, each `constant + sum_r v_h[r] (x) v_w[r]`, applied with `torch.fft`.

    A factor is a function of |frequency|, so a mask is real and even and suits any size. Its
    `terms` values are cosine-series coefficients, or else samples from 0 to Nyquist.
    """

    def __init__(self, width: int, terms: int, cosine: bool) -> None:
        super().__init__()
        self.cosine = cosine
        self.constant = nn.Parameter(torch.ones(MASKS, width))
        self.vertical = nn.Parameter(0.2 * torch.randn(MASKS, width, RANK, terms))
        self.horizontal = nn.Parameter(0.2 * torch.randn(MASKS, width, RANK, terms))

    def factors(self, height: int, width: int) -> tuple[Tensor, Tensor]:
        """v_h (2, C, 4, H) and v_w (2, C, 4, W), in the FFT's unshifted order."""
        return self.vertical @ self._basis(height), self.horizontal @ self._basis(width)

    def _basis(self, size: int) -> Tensor:
        frequency = torch.fft.fftfreq(size, device=self.constant.device).abs()
        terms = self.vertical.shape[3]
        index = torch.arange(terms, device=frequency.device)[:, None]
        if self.cosine:
            return torch.cos(2 * math.pi * index * frequency)
        return (1 - (2 * (terms - 1) * frequency - index).abs()).clamp(min=0)

    def forward(self, x: Tensor, mix: Tensor, dc_gain: Tensor | None) -> Tensor:
        """Filter by the masks, mixed by `mix` (B, 2). `dc_gain` (B, C) replaces the DC entry."""
        height, width = x.shape[2:]
        with torch.autocast(x.device.type, enabled=False):  # half-precision FFTs need powers of two
            vertical, horizontal = self.factors(height, width)
            masks = vertical.transpose(2, 3) @ horizontal[..., : width // 2 + 1]
            mask = torch.einsum(
                "bm,mchw->bchw", mix.float(), masks + self.constant[..., None, None]
            )
            if dc_gain is not None:
                mask = mask.clone()
                mask[:, :, 0, 0] = dc_gain
            spectrum = torch.fft.rfft2(x.float(), norm="ortho")
            return torch.fft.irfft2(spectrum * mask, s=(height, width), norm="ortho")


class DcCorrection(nn.Module):
    """`1 + b + 0.1 tanh(MLP([g, mean, std]))`, for each channel."""

    def __init__(self, width: int, token_width: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(width))
        self.mlp = nn.Sequential(
            nn.Linear(token_width + 2 * width, width), nn.GELU(), nn.Linear(width, width)
        )

    def forward(self, x: Tensor, mean: Tensor, g: Tensor) -> Tensor:
        centred = x - per_channel(mean)
        std = (spatial_mean(centred * centred) + 1e-4).sqrt()
        return 1 + self.bias + 0.1 * self.mlp(torch.cat([g, mean, std], 1)).tanh()


class FrequencyBranch(nn.Module):
    def __init__(self, masks: SpectralMasks, token_width: int, correct_dc: bool) -> None:
        super().__init__()
        width = masks.constant.shape[1]
        self.filter: nn.Module = masks
        self.pooled = nn.Linear(width, token_width)
        self.mix = nn.Linear(token_width, MASKS)
        self.dc = DcCorrection(width, token_width) if correct_dc else None
        self.output = nn.Conv2d(width, width, 1)

    def forward(self, x: Tensor, g: Tensor) -> Tensor:
        mean = spatial_mean(x)
        mix = F.softmax(self.mix(g + self.pooled(mean)), 1)
        return self.output(self.filter(x, mix, self.dc(x, mean, g) if self.dc else None))
