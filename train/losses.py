"""The losses of both stages."""

import torch
import torch.nn.functional as F
from torch import Tensor

from damenet.train.models.tensors import luma

TEMPERATURE = 0.07
ALPHA = 2.0


def label_similarity(labels: Tensor) -> Tensor:
    """Equation 4: S (..., K, K) from multi-hot labels (..., K, 9)."""
    unit = F.normalize(labels, dim=-1)
    return unit @ unit.mT


def alignment_loss(images: Tensor, prompts: Tensor, labels: Tensor) -> Tensor:
    """Equations 5 and 6, for embeddings (..., K, d) of K views of a scene and of their prompts."""
    affinity = F.normalize(images, dim=-1) @ F.normalize(prompts, dim=-1).mT / TEMPERATURE
    log_q = (ALPHA * label_similarity(labels)).log_softmax(-1)  # S is symmetric: one Q serves both

    def divergence(logits: Tensor) -> Tensor:
        log_p = logits.float().log_softmax(-1)
        return (log_p.exp() * (log_p - log_q)).sum(-1).mean()

    return (divergence(affinity) + divergence(affinity.mT)) / 2


def log_mse_loss(restored: Tensor, clean: Tensor) -> Tensor:
    """Each sample's squared error in decibels, so that dark samples do not drown mild ones.

    Half of it is taken with the error's mean removed, so that a miss in brightness, which often
    cannot be helped, does not hide errors of detail. Luma counts double. The scale gives gradients
    the size of L1's at an error of 0.04, which keeps the other losses' weights meaningful; the
    floor stops near-perfect samples from taking over.
    """
    error = restored - clean
    grey = luma(error)
    total = (error.square().mean((1, 2, 3)) + 2 * grey.square().mean((1, 2, 3))) / 3
    bias = (error.mean((2, 3)).square().mean(1) + 2 * grey.mean((1, 2, 3)).square()) / 3
    return 0.01 * ((total / 1e-4).log1p() + ((total - bias) / 1e-4).log1p()).mean()


def gain_db(before: Tensor, after: Tensor, clean: Tensor, floor: float = 1e-5) -> Tensor:
    """The mean gain in PSNR. Errors below the squared error `floor` count for little."""
    old, new = ((x - clean).square().mean((1, 2, 3)) + floor for x in (before, after))
    return 10 * (old / new).log10().mean()


def frequency_loss(restored: Tensor, clean: Tensor) -> Tensor:
    """L1 of orthonormal FFT magnitudes, outside a centre square of 0.2 x the short side."""
    height, width = restored.shape[2:]
    rows, columns = (
        torch.fft.fftfreq(n, 1 / n, device=clean.device).abs().round() for n in (height, width)
    )
    outside = torch.maximum(rows[:, None], columns) >= 0.1 * min(height, width)
    # A real picture's spectrum is symmetric, so each column of its half stands for its mirror too.
    mirrored = 2 - ((columns == 0) | (2 * columns == width)).float()
    weights = (outside * mirrored)[:, : width // 2 + 1]
    ours, theirs = (torch.fft.rfft2(x.float(), norm="ortho").abs() for x in (restored, clean))
    return ((ours - theirs).abs() * weights).mean() / weights.mean()


def guided_filter(x: Tensor, radius: int = 15, eps: float = 1e-3) -> Tensor:
    """He et al.'s edge-preserving filter, each channel guiding itself."""

    def averaging(size: int) -> Tensor:
        index = torch.arange(size, device=x.device)
        near = ((index[:, None] - index).abs() <= radius).float()
        return near / near.sum(1, keepdim=True)

    rows, columns = averaging(x.shape[2]), averaging(x.shape[3]).T

    def box(values: Tensor) -> Tensor:
        # In half precision, the variance below would drown in rounding.
        with torch.autocast(x.device.type, enabled=False):
            return rows @ values @ columns

    mean = box(x)
    variance = (box(x * x) - mean * mean).clamp(min=0)
    slope = variance / (variance + eps)
    return box(slope) * x + box(mean - slope * mean)
