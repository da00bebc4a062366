"""The edge profile's shell: plain convolutions that let the stages run on small maps."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from damenet.train.models.layers import Resample, rectified, zeroed
from damenet.train.models.tensors import per_channel


class Stem(nn.Module):
    """A 4x4 convolution to half size, and a gain on its features that depends on the frame.

    Fine detail has a small part of a photo's energy, so a plain convolution is slow to learn from
    it. This one holds its kernel with the high frequencies emphasised, which export folds away.
    """

    emphasis: Tensor

    def __init__(self, inputs: int, width: int, token_width: int) -> None:
        super().__init__()
        self.plain = nn.Conv2d(inputs, width, 4)
        self.gain = zeroed(nn.Linear(token_width, width))
        index = torch.arange(4.0)
        dct = F.normalize(torch.cos(math.pi / 4 * index[:, None] * (index + 0.5)), dim=1)
        basis, frequency = torch.kron(dct, dct), torch.hypot(index[:, None], index).flatten()
        emphasis = basis.T @ torch.diag(2 + 12 * frequency) @ basis
        self.register_buffer("emphasis", emphasis, persistent=False)

    def forward(self, x: Tensor, g: Tensor) -> Tensor:
        kernel = (self.plain.weight.flatten(2) @ self.emphasis).unflatten(2, (4, 4))
        return F.conv2d(x, kernel, self.plain.bias, 2, 1) * (1 + per_channel(self.gain(g)))


class ShellLevel(nn.Module):
    """Plain convolutions before and after `inner`, which works at half this size."""

    def __init__(self, width: int, inner: nn.Module, inner_width: int, token_width: int) -> None:
        super().__init__()
        self.before = rectified(width, width)
        self.down = rectified(width, inner_width, 2, 2)
        self.inner = inner
        self.up = Resample(inner_width, width, 0.5)
        self.skip_gain = zeroed(nn.Linear(token_width, width))
        self.after = rectified(width, width)

    def forward(self, x: Tensor, stage_vectors: Tensor, mask: Tensor) -> Tensor:
        skip = self.before(x)
        context = self.up(self.inner(self.down(skip), stage_vectors, mask))
        # The gain sets how hard fine detail is sharpened or smoothed for this frame.
        gain = 1 + per_channel(self.skip_gain(stage_vectors[:, -1]))
        return self.after(context + skip * gain) + x
