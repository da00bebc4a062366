"""What every form of the tone curve shares: its grid over the frame, and its black level."""

import torch
from torch import Tensor

from damenet.train.models.edge.statistics import CELLS

TONE_SHAPE = (7, CELLS // 2, CELLS // 2)
"""A gain and an offset for each colour, then one exponent, on a grid over the whole frame."""
BLACK = 0.004  # keeps the power curve's slope finite at zero
_WINDOW_KNOTS = 36


def window_weights(start: Tensor, end: Tensor, cells: int = TONE_SHAPE[1]) -> Tensor:
    """(B, 1, knots, cells): linear weights that sample the tone grid from `start` to `end`."""
    knots = (torch.arange(_WINDOW_KNOTS, device=start.device) + 0.5) / _WINDOW_KNOTS
    position = (start[:, None] + (end - start)[:, None] * knots) * cells - 0.5
    distance = position.clamp(0, cells - 1)[:, None, :, None] - torch.arange(cells).to(start)
    return (1 - distance.abs()).clamp(min=0)
