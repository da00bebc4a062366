"""The video restorer: a small CDMM that also sees the frames before, moved into place.

It works on 4:2:0 planes, before the tone curve. Its memory then does not change when the curve
does, and rain is taken off the haze that it lies on. Of the perceiver's findings it reads
only the noise's strength: through the embedding, a factor that was switched off would be removed.
"""

from collections.abc import Collection

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from damenet.configs.training import Ablation, RestorerConfig, VideoConfig
from damenet.core.factors import FACTORS, FALLING, SPATIAL_FACTORS
from damenet.core.planes import LUMA_PLANES
from damenet.train.models.backbone import Block
from damenet.train.models.layers import Resample, rectified, zeroed
from damenet.train.models.moe import Gate
from damenet.train.models.tensors import MID_GREY, per_channel
from damenet.train.models.tokens import Condition, TokenEncoder

SIZE_MULTIPLE = 32
_REACH = 8
"""Without attention, an output depends only on this many rows of the planes on either side."""
_PLANES = 6
_INPUTS = 2 * _PLANES + LUMA_PLANES
_NOISE = FACTORS.index("noise")
_FALLING = sorted(map(FACTORS.index, FALLING))
_BRIGHTEST_HISTORY = 0.3  # above the present frame, after the gain: about 7 times the grain
_SPATIAL = [FACTORS.index(factor) for factor in SPATIAL_FACTORS]


class _Stem(nn.Module):
    """One convolution, held as if it read detail and differences, which export folds away."""

    mix: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.plain = nn.Conv2d(_INPUTS, width, 3)
        signs = torch.tensor([[1.0, 1], [1, -1]])
        mix = 5 * torch.eye(_INPUTS)
        mix[:4, :4] = torch.kron(signs, signs) * torch.tensor([0.4, 3, 3, 3])[:, None]
        mix[_PLANES : 2 * _PLANES, :_PLANES] = -5 * torch.eye(_PLANES)
        mix[2 * _PLANES :, :LUMA_PLANES] = -5 * torch.eye(LUMA_PLANES)
        self.register_buffer("mix", mix, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        kernel = (self.plain.weight.permute(0, 2, 3, 1) @ self.mix).permute(0, 3, 1, 2)
        return F.relu(F.conv2d(x, kernel, self.plain.bias, padding=1))


class _Smoother(nn.Module):
    """What a learnt blur adds to the luma planes. The narrow head could not carry that much."""

    def __init__(self) -> None:
        super().__init__()
        apart = torch.arange(-2.0, 4) - torch.arange(2.0)[:, None]
        taps = (-(apart**2) / 4).softmax(1)
        blurs = torch.kron(taps, taps).view(LUMA_PLANES, 1, 6, 6)
        own = F.pad(torch.eye(LUMA_PLANES)[..., None, None], (1, 1, 1, 1))
        self.kernel = nn.Parameter(F.pixel_unshuffle(blurs, 2) - own)

    def forward(self, luma: Tensor) -> Tensor:
        kernel = self.kernel - self.kernel.mean((1, 2, 3), keepdim=True)  # flat ground stays
        return F.conv2d(F.pad(luma, (1, 1, 1, 1), "replicate"), kernel)


class SpatialExperts(nn.Module):
    """The five spatial experts and the base branch, as 3x3 convolutions where the detail is."""

    def __init__(self, width: int, expert_width: int, token_width: int) -> None:
        super().__init__()
        self.expert_width = expert_width
        self.gate = Gate(token_width, [SPATIAL_FACTORS], masked=True)
        self.expand = rectified(width, (len(_SPATIAL) + 1) * expert_width)
        self.project = nn.Conv2d((len(_SPATIAL) + 1) * expert_width, width, 1)

    def forward(self, x: Tensor, g: Tensor, mask: Tensor) -> Tensor:
        weights = F.pad(self.gate(g, mask)[:, _SPATIAL], (0, 1), value=1.0)
        routing = weights[:, :, None].expand(-1, -1, self.expert_width)
        return self.project(self.expand(x) * per_channel(routing))


class VideoCDMM(nn.Module):
    """Takes planes in [0, 1], of a frame whose sides are multiples of `SIZE_MULTIPLE`."""

    is_luma: Tensor

    def __init__(
        self, config: VideoConfig, restorer: RestorerConfig, ablations: Collection[Ablation]
    ) -> None:
        super().__init__()
        fine, width, tokens = config.fine_width, config.width, config.token_width
        self.tokens = TokenEncoder(1, tokens, ablations)
        self.stem = _Stem(fine)
        self.down = rectified(fine, width, 2, 2)
        self.gain = zeroed(nn.Linear(tokens, width))
        self.near = rectified(width, width)
        self.block, self.reach = None, None if config.attention else _REACH
        if config.attention:
            self.far = nn.Sequential(rectified(width, width, 2, 2), rectified(width, width))
            self.to_block = Resample(width, width, 2)
            sizes = {"stage_widths": (width,) * 5, "stage_windows": (2,) * 5, "token_width": tokens}
            self.block = Block(restorer.model_copy(update=sizes), 0, False, ablations)
            self.from_block = Resample(width, width, 0.5)
            self.from_far = Resample(width, width, 0.5)
        self.experts = SpatialExperts(width, config.expert_width, tokens)
        self.up = nn.Conv2d(width, 4 * fine, 1)
        self.skip_gain = zeroed(nn.Linear(tokens, fine))
        self.smoother = _Smoother() if config.smoothing else None
        self.head_widths = [_PLANES, _PLANES, *[LUMA_PLANES] * config.smoothing]
        self.head = zeroed(nn.Conv2d(fine, sum(self.head_widths), 3, padding=1))
        is_luma = (torch.arange(_INPUTS) % _PLANES < LUMA_PLANES).float()
        self.register_buffer("is_luma", is_luma, persistent=False)

    def forward(
        self,
        planes: Tensor,
        earlier_output: Tensor,
        earlier_input: Tensor,
        mask: Tensor,
        level: Tensor,
        noise: Tensor | None = None,
    ) -> Tensor:
        """(B, 6, H/2, W/2), not yet clamped. With no history, pass the frame's own planes.

        `noise` (B, 1) is the strength that the perceiver finds, about 1 when typical.
        """
        return planes + self.change(planes, earlier_output, earlier_input, mask, level, noise)

    def change(
        self,
        planes: Tensor,
        earlier_output: Tensor,
        earlier_input: Tensor,
        mask: Tensor,
        level: Tensor,
        noise: Tensor | None = None,
        white: float = 1.0,
    ) -> Tensor:
        """What `forward` adds to the planes, for pictures that run from 0 to `white`."""
        gain = light = (0.35 / (level + 0.04)).clamp(1, 4)  # a night then has the range of a day
        if noise is not None:  # and all noise one size, by which texture is told from it
            gain = light + mask[:, _NOISE : _NOISE + 1] * (0.8 / noise.clamp(0.2, 1.6) - light)
        g = self.tokens(Condition(mask, mask, gain.log()))
        centre = white * (0.5 + self.is_luma * (MID_GREY / light - 0.5))
        if self.smoother:  # or a strobe that has gone out would swamp the features round it
            falls = mask[:, _FALLING].sum(1, keepdim=True)
            ceiling = planes + per_channel(white * (_BRIGHTEST_HISTORY / gain + falls))
            earlier_output = earlier_output.minimum(ceiling)
            earlier_input = earlier_input.minimum(ceiling[:, :LUMA_PLANES])
        x = torch.cat([planes, earlier_output, earlier_input], 1)
        x = x.contiguous(memory_format=torch.channels_last)
        fine = self.stem((x - per_channel(centre)) * per_channel(gain / white))
        x = self.near(self.down(fine) * (1 + per_channel(self.gain(g[:, 0]))))
        if self.block:
            far = self.far(x)
            far = far + self.from_block(self.block(self.to_block(far), g[:, 2], mask))
            x = x + self.from_far(far)
        x = x + self.experts(x, g[:, 3], mask)
        skip = fine * (1 + per_channel(self.skip_gain(g[:, 4])))
        x = self.head(F.relu(F.pixel_shuffle(self.up(x), 2) + skip))
        shares, residual, *gates = x.split(self.head_widths, 1)
        change = (3 * shares - 1).sigmoid() * (earlier_output - planes)
        if self.smoother:
            luma, colour = change.split(LUMA_PLANES, 1)
            smoothed = self.smoother(planes[:, :LUMA_PLANES] + luma)
            change = torch.cat([luma + (3 * gates[0] - 1.5).sigmoid() * smoothed, colour], 1)
        return change + residual * per_channel(white * 0.05 / gain)
