"""The table curve in fewer full-size passes than training's form takes, on levels from 0 to 255.

Every sum and scale that can be is folded into the table, which is tiny. A GPU looks the table up
with `GridSample`. ONNX Runtime is slow at that, so the photo tier, which a CPU runs too, gathers.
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


def sampled(x: Tensor, tone: Tensor, window: Tensor, added: float) -> Tensor:
    """`apply_table` for one picture, with `added` on top."""
    # With the darkest column in the middle, the root of luma is itself a place in the table.
    tables = F.pad(tone[:, :MAP_PLANE], (_COLUMNS, 1, 1, 1), "replicate")
    reach = 2 * (_COLUMNS - 1) / (2 * _COLUMNS + 1)
    rows = (2 * _map(tone, window) - 1) * (_ROWS - 1) / (_ROWS + 2)
    grey = _mixed([_LUMA], x)
    places = [(grey * (reach**2 / 255)).sqrt(), F.interpolate(rows, x.shape[2:], mode="bilinear")]
    grid, lit = torch.cat(places, 1).permute(0, 2, 3, 1), 255 * tables[:, :1]
    under, gain, neutral = (
        F.grid_sample(table, grid, align_corners=False)
        for table in (
            lit - 1,
            tables[:, 1:2],
            255 * _mixed(_FROM_CHROMA, tables[:, 2:]) + lit + added,
        )
    )
    return neutral + _colour(x, grey, under, gain)


def gathered(x: Tensor, tone: Tensor, window: Tensor, added: float) -> Tensor:
    """The same as `sampled`."""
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
    under = looked_up(255 * lit - 1) + slope.view_as(grey) * (column - step - 0.5)
    tint = _mixed(_FROM_CHROMA, torch.cat([looked_up(255 * red), looked_up(255 * blue)], 1))
    return tint + (under + (1 + added)) + _colour(x, grey, under, looked_up(gain))


def _map(tone: Tensor, window: Tensor) -> Tensor:
    down = window_weights(window[:, 0], window[:, 2], _ROWS)
    across = window_weights(window[:, 1], window[:, 3], _COLUMNS)
    return (down @ tone[:, MAP_PLANE:] @ across.transpose(2, 3)).clamp(0, 1)


def _colour(x: Tensor, grey: Tensor, under: Tensor, gain: Tensor) -> Tensor:
    """What colour adds to the new luma, which is one level above `under`."""
    highest = x.flatten(2).amax(1).view_as(grey)
    room = (highest.clamp(min=255 * TOP) - under).clamp(min=1)
    return gain.minimum(room / (highest - grey + 1)) * (x - grey)
