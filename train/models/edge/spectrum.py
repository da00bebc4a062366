"""The frame's spectrum as the perceiver measures it, and the filter that the restorer makes of it.

Blur, noise and compression each leave a plain mark on a frame's spectrum, and most of the cure is
one linear filter. A small network cannot hold a deconvolution for every length and direction of
blur, but it can write the taps of the one that is needed.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from damenet.core.factors import FACTORS
from damenet.train.models.layers import zeroed
from damenet.train.models.moe import membership
from damenet.train.models.tensors import MID_GREY, per_channel, spatial_mean

FILTERED_FACTORS = ("blur", "noise", "artifact")
RADIUS = 8
_REACH = 14  # the longest lag in the cepstrum, and so the longest motion that shows as a peak
SPECTRUM_FEATURES = (_REACH + 1) * (2 * _REACH + 1) + 1
_WIDTH = 192
_BLUR, _NOISE = FACTORS.index("blur"), FACTORS.index("noise")
_PLAUSIBLE, _RINGING = 0.14, 0.22  # chosen on the training photos: they cost blur about 0.1 dB


def to_grey(x: Tensor) -> Tensor:
    """The channels' plain mean, which holds 1.3 dB less sensor noise than their luma does."""
    blue, green, red = x.split(1, 1)  # ONNX Runtime is slow to reduce over channels
    return (blue + green + red) * (1 / 3)


def _angles(first: Tensor, second: Tensor, period: int) -> Tensor:
    return 2 * math.pi / period * first[:, None] * second


class Cepstrum(nn.Module):
    """From crops (B, N, 3, S, S) to the transform of their mean log spectrum (B, features).

    In it a blur adds to the scene instead of multiplying it. Only matrix products are used, and
    no squares, so it exports to any runtime and holds in FP16.
    """

    waves: Tensor
    lags: Tensor
    emphasis: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        index, lag = torch.arange(size), torch.arange(-_REACH, _REACH + 1)
        angles, back = _angles(index, index, size), _angles(lag, index, size)
        window = torch.hann_window(size) * 4
        waves = torch.cat([angles.cos(), angles.sin()]) * window / math.sqrt(size)
        self.register_buffer("waves", waves, persistent=False)
        self.register_buffer("lags", torch.cat([back.cos(), back.sin()]) / size, persistent=False)
        distance = torch.hypot(lag[_REACH:, None].float(), lag.float())
        self.register_buffer("emphasis", (0.5 + 4 * distance).clamp(max=24), persistent=False)

    def forward(self, crops: Tensor) -> Tensor:
        with torch.autocast(crops.device.type, enabled=False):  # bfloat16 is noisier than 8 bits
            grey = to_grey(crops.flatten(0, 1).float())
            grey = (grey - per_channel(spatial_mean(grey))).flatten(0, 1)
            real, imaginary = _transform(self.waves, grey)
            amplitudes = (real.abs() + imaginary.abs()).unflatten(0, crops.shape[:2]).mean(1)
            logs = (amplitudes + 1e-3).log() + 2
            cepstrum = _transform(self.lags, logs)[0][:, _REACH:] * self.emphasis
            level = crops.flatten(3).mean(3).flatten(1).mean(1, keepdim=True)
            return torch.cat([cepstrum.flatten(1), (level + 0.02).log() + 1], 1)


def _transform(waves: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """The real and imaginary parts of a 2-D DFT, given its cosines above its sines."""
    n = waves.shape[0] // 2
    both = waves @ x @ waves.T
    return both[:, :n, :n] - both[:, n:, n:], both[:, :n, n:] + both[:, n:, :n]


def inside_border(x: Tensor) -> Tensor:
    return x[..., RADIUS:-RADIUS, RADIUS:-RADIUS]


class SpectralProduct(nn.Module):
    """Filters each (B, 1, H + 2R, W + 2R) by its own taps, and gives the middle (B, 1, H, W)."""

    def forward(self, padded: Tensor, taps: Tensor) -> Tensor:
        size = padded.shape[2:]
        with torch.autocast(padded.device.type, enabled=False):
            spectrum = torch.fft.rfft2(padded.float()) * torch.fft.rfft2(taps.float(), size)
            return torch.fft.irfft2(spectrum, size)[:, :, 2 * RADIUS :, 2 * RADIUS :]


class FrameFilter(nn.Module):
    """The grey detail to add to a frame.

    It is zero without blur, noise or compression, and for a spectrum of zeros, which means none.
    """

    basis: Tensor
    is_filtered: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Linear(SPECTRUM_FEATURES + len(FACTORS), _WIDTH)
        self.hidden = nn.ModuleList(nn.Linear(_WIDTH, 2 * _WIDTH) for _ in range(2))
        self.register_buffer("basis", _even_kernels(), persistent=False)
        self.response = zeroed(nn.Linear(_WIDTH, len(self.basis)))
        self.apply_taps: nn.Module = SpectralProduct()
        self.register_buffer("is_filtered", membership(FILTERED_FACTORS), persistent=False)

    def forward(self, padded: Tensor, spectrum: Tensor, mask: Tensor) -> Tensor:
        """`padded` is grey, (B, 1, H, W) with `RADIUS` more pixels on every side."""
        x = self.first(torch.cat([spectrum, 3 * mask], 1))
        for layer in self.hidden:
            values, gates = layer(F.layer_norm(x, [_WIDTH])).split(_WIDTH, 1)
            x = x + values * F.gelu(gates)
        switch = (mask * self.is_filtered).amax(1, keepdim=True)
        measured = (1e3 * spectrum.abs().amax(1, keepdim=True)).clamp(max=1)
        response = 0.1 * self.response(x) * switch * measured
        with torch.autocast(x.device.type, enabled=False):  # the taps must sum to zero
            taps = (response.float() @ self.basis).view(-1, 1, 2 * RADIUS + 1, 2 * RADIUS + 1)
        detail = self.apply_taps(padded - MID_GREY, taps)
        # Noise keeps the filter mild, and what it removes then may be large with good reason.
        bold = per_channel(mask[:, _BLUR : _BLUR + 1] * (1 - mask[:, _NOISE : _NOISE + 1]))
        return detail * _trust(detail, inside_border(padded), bold)


def _trust(detail: Tensor, grey: Tensor, bold: Tensor) -> Tensor:
    """1 where the detail is in scale with the contrast round it, and 0 where it is far larger.

    There the picture was not blurred: it is an overlay or a followed subject, and would ring.
    """

    def nearby(blocks: Tensor) -> Tensor:
        return F.avg_pool2d(blocks, 3, 1, 1, count_include_pad=False)

    contrast = nearby(F.max_pool2d(grey, RADIUS) + F.max_pool2d(-grey, RADIUS))
    ratio = nearby(F.avg_pool2d(detail.abs(), RADIUS)) / (contrast + 0.2) * bold
    trust = ((_RINGING - F.max_pool2d(ratio, 3, 1, 1)) / (_RINGING - _PLAUSIBLE)).clamp(0, 1)
    return F.interpolate(trust, scale_factor=float(RADIUS), mode="bilinear")


def _even_kernels() -> Tensor:
    """(frequencies, taps): for each frequency of a half plane but zero, the kernel that passes it.

    The low frequencies hold most of a picture's energy, so theirs are scaled down.
    """
    side = 2 * RADIUS + 1
    lag = torch.arange(side) - RADIUS
    points = torch.cartesian_prod(lag, lag).float()
    frequencies = points[len(points) // 2 + 1 :]
    waves = torch.cos(2 * math.pi / side * frequencies @ points.T) * 2 / side**2
    return waves * (frequencies.norm(dim=1, keepdim=True) / 4).clamp(max=1)
