"""CDCB's spatial branch: Swin window attention."""

import torch
from torch import Tensor, nn

from damenet.train.models.tokens import EXCLUDED


class WindowAttention(nn.Module):
    offsets: Tensor

    def __init__(self, width: int, head_width: int, window: int, shifted: bool) -> None:
        super().__init__()
        self.heads, self.head_width, self.window = width // head_width, head_width, window
        self.shift = window // 2 if shifted else 0
        self.qkv = nn.Conv2d(width, 3 * width, 1)
        self.output = nn.Conv2d(width, width, 1)
        self.position_bias = nn.Parameter(torch.zeros(self.heads, (2 * window - 1) ** 2))
        cells = torch.arange(window**2)
        rows, columns = cells // window, cells % window
        down, across = rows[:, None] - rows + window - 1, columns[:, None] - columns + window - 1
        self.register_buffer("offsets", down * (2 * window - 1) + across, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        size, heads, channels = self.window, self.heads, self.heads * self.head_width
        batch, (height, width) = len(x), x.shape[2:]
        if self.shift:
            x = x.roll((-self.shift, -self.shift), (2, 3))
        # With channels last, every later shuffle moves whole runs of memory, not single values.
        cells = self.qkv(x).permute(0, 2, 3, 1).reshape(batch, height, -1, size * 3 * channels)
        columns = cells.shape[2]  # not `width // size`: ONNX's shape inference cannot divide
        cells = cells.reshape(-1, size, columns, size * 3 * channels)
        windows = cells.transpose(1, 2).reshape(-1, size**2, 3 * heads, self.head_width)
        queries, keys, values = windows.transpose(1, 2).split(
            heads, 1
        )  # (windows, heads, cells, d)
        logits = queries @ keys.transpose(2, 3) * self.head_width**-0.5
        logits = logits + self.position_bias[:, self.offsets]
        if self.shift:
            logits = logits + self._seams(height // size, columns).repeat(batch, 1, 1, 1)
        mixed = (logits.softmax(3) @ values).transpose(1, 2)
        cells = mixed.reshape(-1, columns, size, size * channels).transpose(1, 2)
        x = self.output(cells.reshape(batch, -1, width, channels).permute(0, 3, 1, 2))
        return x.roll((self.shift, self.shift), (2, 3)) if self.shift else x

    def _seams(self, rows: int, columns: int) -> Tensor:
        """(windows, 1, cells, cells): keeps apart the opposite edges that the shift joined."""

        def wrapped(count: int) -> Tensor:
            cells = torch.arange(count * self.window, device=self.offsets.device)
            return (cells >= count * self.window - self.shift).float().view(-1, self.window)

        regions = 2 * wrapped(rows)[:, None, :, None] + wrapped(columns)[None, :, None, :]
        regions = regions.reshape(-1, 1, self.window**2)
        return (regions[..., None] - regions[:, :, None]).abs().clamp(max=1) * EXCLUDED
