"""The table curve for the photo tier, on levels from 0 to 255, in few full-size passes.

Every sum and scale that can be is folded into the table, which is tiny. It gathers from the table,
because ONNX Runtime is slow at `GridSample`, and TensorRT gets that wrong inside an FP16 engine.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from damenet.core.curve import MAP_PLANE, TABLE_SHAPE, TOP
from damenet.train.models.edge.grid import window_weights

_LUMA = [0.114, 0.587, 0.299]
_FROM_CHROMA = [[0, 1.772], [-0.714, -0.344], [1.402, 0]]  # Cr and Cb, to BGR
_, _ROWS, _COLUMNS = TABLE_SHAPE
_STEPS = 128  # between two columns


def _mixed(weights: list[list[float]], x: Tensor) -> Tensor:
    """Weighted sums of the channels of one picture. A convolution would pad them to 8 or 16."""
    return (x.new_tensor(weights) @ x.flatten(2)).reshape(1, len(weights), x.shape[2], x.shape[3])


def gathered(x: Tensor, tone: Tensor, window: Tensor, added: float) -> Tensor:
    """`apply_table` for one picture, with `added` on top."""
    grey, length = _mixed([_LUMA], x), (_COLUMNS - 1) * _STEPS
    rows = (_map(tone, window) * (_ROWS - 1)).clamp(max=_ROWS - 1.001)
    rows = F.interpolate(rows, x.shape[2:], mode="bilinear")
    row = rows.floor()
    column = (grey * ((length - 0.1) ** 2 / 255)).sqrt()
    step = column.floor()
    places, share = (step + row * length).long().flatten(1), (rows - row).flatten(1)
    between = (torch.arange(_STEPS) + 0.5) / _STEPS

    def at_places(knots: Tensor) -> Tensor:
        fine = knots[:, :-1, None] + (knots[:, 1:] - knots[:, :-1])[:, :, None] * between
        return fine.reshape(1, -1).gather(1, places)

    def looked_up(table: Tensor) -> Tensor:
        return (at_places(table[:-1]) + at_places(table[1:] - table[:-1]) * share).view_as(grey)

    lit, gain, red, blue = tone[0, :MAP_PLANE]
    # Luma alone is steep enough for the way to the nearest step to matter.
    slopes = (lit[:-1, 1:] - lit[:-1, :-1] + lit[1:, 1:] - lit[1:, :-1]) * (255 / 2 / _STEPS)
    slope = (slopes[:, :, None] * torch.ones(_STEPS)).reshape(1, -1).gather(1, places)
    wanted = looked_up(255 * lit) + slope.view_as(grey) * (column - step - 0.5)
    tint = _mixed(_FROM_CHROMA, torch.cat([looked_up(255 * red), looked_up(255 * blue)], 1))
    lit, gain = _within_top(x, grey, wanted, looked_up(gain))
    return tint + (lit + added) + gain * (x - grey)


def _map(tone: Tensor, window: Tensor) -> Tensor:
    down = window_weights(window[:, 0], window[:, 2], _ROWS)
    across = window_weights(window[:, 1], window[:, 3], _COLUMNS)
    return (down @ tone[:, MAP_PLANE:] @ across.transpose(2, 3)).clamp(0, 1)


def _within_top(x: Tensor, grey: Tensor, lit: Tensor, gain: Tensor) -> tuple[Tensor, Tensor]:
    """The new luma and colour gain, held so that no channel passes the top."""
    blue, green, red = x.split(1, 1)
    highest = blue.maximum(green).maximum(red)
    used, top = highest - grey + 1, highest.clamp(min=255 * TOP)
    lit = lit.minimum((lit * (top / (lit + gain * used).clamp(min=255 * TOP))).maximum(grey))
    return lit, gain.minimum(((top - lit).clamp(min=0) + 1) / used)
