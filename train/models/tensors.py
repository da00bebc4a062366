"""Tensor operations shared by both networks, each safe in FP16."""

import torch
from torch import Tensor

MID_GREY = 0.45


def from_frames(frames_bgr: Tensor) -> Tensor:
    """(B, H, W, 3) uint8 to (B, 3, H, W) floats in [0, 1]."""
    return frames_bgr.float().permute(0, 3, 1, 2) * (1 / 255)  # TensorRT cannot transpose uint8


def to_frames(x: Tensor) -> Tensor:
    """(B, 3, H, W) floats to (B, H, W, 3) uint8."""
    return (x * 255 + 0.5).clamp(0, 255).permute(0, 2, 3, 1).byte()


def luma(x: Tensor) -> Tensor:
    """(B, 3, H, W) BGR to (B, 1, H, W), by BT.601."""
    return (x * x.new_tensor([0.114, 0.587, 0.299]).view(1, 3, 1, 1)).sum(1, keepdim=True)


def spatial_mean(x: Tensor) -> Tensor:
    """(B, C, H, W) to (B, C), an axis at a time so that no FP16 sum runs over a whole frame."""
    return x.mean(2).mean(2)


def per_channel(values: Tensor) -> Tensor:
    """(B, C) to (B, C, 1, 1)."""
    return values.reshape(len(values), -1, 1, 1)


def channel_norm(x: Tensor) -> Tensor:
    """Scale each pixel's features to unit RMS. The layers that follow supply the gain."""
    return x / ((x * x).mean(1, keepdim=True) + 1e-3).sqrt()


def thumbnail_level(thumbnail: Tensor) -> Tensor:
    """(B, 1): the frame's mean brightness."""
    return spatial_mean(thumbnail).mean(1, keepdim=True)


def chroma(x: Tensor) -> Tensor:
    """(B, 2, H, W): Cr and Cb, round 0."""
    blue, _, red = (x - luma(x)).split(1, 1)
    return torch.cat([0.713 * red, 0.564 * blue], 1)
