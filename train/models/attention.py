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
        size, heads = self.window, self.heads
        batch, channels, height, width = x.shape
        rows, columns = height // size, width // size
        if self.shift:
            x = x.roll((-self.shift, -self.shift), (2, 3))
        windows = self.qkv(x).reshape(batch, 3 * channels, rows, size, columns, size)
        windows = windows.permute(0, 2, 4, 3, 5, 1).reshape(-1, size**2, 3 * heads, self.head_width)
        queries, keys, values = windows.transpose(1, 2).split(
            heads, 1
        )  # (windows, heads, cells, d)
        logits = queries @ keys.transpose(2, 3) * self.head_width**-0.5
        logits = logits + self.position_bias[:, self.offsets]
        if self.shift:
            logits = logits + self._seams(rows, columns).repeat(batch, 1, 1, 1)
        mixed = (logits.softmax(3) @ values).transpose(1, 2)
        mixed = mixed.reshape(batch, rows, columns, size, size, channels).permute(0, 5, 1, 3, 2, 4)
        x = self.output(mixed.reshape(batch, channels, height, width))
        return x.roll((self.shift, self.shift), (2, 3)) if self.shift else x

    def _seams(self, rows: int, columns: int) -> Tensor:
        """(windows, 1, cells, cells): keeps apart the opposite edges that the shift joined."""

        def wrapped(count: int) -> Tensor:
            cells = torch.arange(count * self.window, device=self.offsets.device)
            return (cells >= count * self.window - self.shift).float().view(-1, self.window)

        regions = 2 * wrapped(rows)[:, None, :, None] + wrapped(columns)[None, :, None, :]
        regions = regions.reshape(-1, 1, self.window**2)
        return (regions[..., None] - regions[:, :, None]).abs().clamp(max=1) * EXCLUDED
