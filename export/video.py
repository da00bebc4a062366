"""What `VideoCDMM.forward` computes, as a change in whole levels. Parity holds it to that.

FP16 has steps of an eighth of a level near white, and this network's output is its next input. A
change is small, so it rounds as it would in FP32, and adding it to whole levels is exact.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from damenet.core.factors import FACTORS
from damenet.train.models.edge.video import VideoCDMM
from damenet.train.models.tensors import MID_GREY, per_channel
from damenet.train.models.tokens import Condition

_NOISE = FACTORS.index("noise")


def change_in_levels(
    video: VideoCDMM,
    planes: Tensor,
    earlier_output: Tensor,
    earlier_input: Tensor,
    mask: Tensor,
    level: Tensor,
    noise: Tensor,
) -> Tensor:
    """The three pictures are floats from 0 to 255."""
    light = (0.35 / (level + 0.04)).clamp(1, 4)
    gain = light + mask[:, _NOISE : _NOISE + 1] * (0.8 / noise.clamp(0.2, 1.6) - light)
    g = video.tokens(Condition(mask, mask, gain.log()))
    centre = 255 * (0.5 + video.is_luma * (MID_GREY / light - 0.5))
    x = torch.cat([planes, earlier_output, earlier_input], 1)
    fine = video.stem((x - per_channel(centre)) * per_channel(gain / 255))
    near = video.near(video.down(fine) * (1 + per_channel(video.gain(g[:, 0]))))
    far = video.far(near)
    far = far + video.from_block(video.block(video.to_block(far), g[:, 2], mask))
    x = near + video.from_far(far)
    x = x + video.experts(x, g[:, 3], mask)
    skip = fine * (1 + per_channel(video.skip_gain(g[:, 4])))
    shares, residual = video.head(F.relu(F.pixel_shuffle(video.up(x), 2) + skip)).split(6, 1)
    remembered = (3 * shares - 1).sigmoid() * (earlier_output - planes)
    return remembered + residual * per_channel(255 * 0.05 / gain)
