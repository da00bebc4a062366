"""The power curve with a haze map, as checkpoints of format 2 have it. Its constants are theirs."""

import torch
import torch.nn.functional as F
from torch import Tensor

from damenet.core.factors import FACTORS
from damenet.train.models.edge.grid import BLACK, TONE_SHAPE
from damenet.train.models.edge.light import LightReader, bounded
from damenet.train.models.tensors import luma, per_channel, spatial_mean
from damenet.train.models.tokens import Condition

_HAZE = FACTORS.index("haze")


class LightEstimator(LightReader):
    """Inverts `gain * (x * t + airlight * (1 - t)) ** gamma`, with `t` a smooth map.

    It takes and gives what `ToneEstimator` does, and is the identity without a global factor.
    """

    def forward(self, thumbnail: Tensor, condition: Condition) -> Tensor:
        _, overall, maps, _ = self.read(thumbnail, condition.mask)
        hazy = per_channel(condition.mask[:, _HAZE : _HAZE + 1])
        return _with_sky_kept(_curve(thumbnail, overall, maps), thumbnail, hazy)


def _curve(thumbnail: Tensor, overall: Tensor, maps: Tensor) -> Tensor:
    """Each of the network's outputs changes one thing that the eye names; zeros change none."""

    def tint(index: int) -> Tensor:
        blue, red = (0.25 * overall[:, index : index + 2]).split(1, 1)
        return torch.cat([blue, blue * 0, red], 1)

    brightness, contrast, curvature, airlight, saturation = overall[:, :5].split(1, 1)
    exponent = bounded(0.5 * curvature, 0.8)
    picked = thumbnail[:, :, 1::3, 1::3] + BLACK
    colour = per_channel(spatial_mean((picked.log() * exponent).exp()))
    grey = colour.mean(1, keepdim=True)
    level = per_channel(spatial_mean(picked).mean(1, keepdim=True))
    scale = bounded(brightness + maps[:, 1:], 4.0) * level / grey
    # Contrast pivots on the mean colour, so raising it does not by itself deepen a cast.
    mean = grey + (colour - grey) * bounded(saturation, 2.0) + grey * tint(5)
    stretch = bounded(contrast + tint(7), 2.5)
    # Thicker haze pulls towards the airlight, so the map pivots on that.
    thickness = bounded(maps[:, :1], 1.5)
    veil = colour * (1 + 0.3 * bounded(airlight, 3.0))
    gain = scale * stretch * thickness
    offset = scale * (mean + stretch * (veil * (1 - thickness) - colour)) - BLACK
    return torch.cat([gain, offset, exponent.expand(-1, -1, *TONE_SHAPE[1:])], 1)


def _with_sky_kept(tone: Tensor, thumbnail: Tensor, hazy: Tensor) -> Tensor:
    """In haze, cells that come out bright and featureless keep their colour. Luma is unchanged.

    Real haze is blue nearby and white far off, so a curve that suits the ground would tint the sky.
    """
    gain, offset, exponent = tone.split([3, 3, 1], 1)
    cell = thumbnail.shape[2] // TONE_SHAPE[1]
    before = F.avg_pool2d(thumbnail, cell)
    after = gain * ((before + BLACK).log() * exponent).exp() + offset
    grey = luma(thumbnail)
    steps = F.pad(grey[..., 1:] - grey[..., :-1], (0, 1)).abs()
    texture = F.avg_pool2d(steps, cell) * gain[:, 1:2]
    sky = ((luma(after) - 0.35) / 0.15).clamp(0, 1) * ((0.04 - texture) / 0.025).clamp(0, 1)
    dimming = (luma(after) / (luma(before) + BLACK)).clamp(0, 1)
    change = (after - luma(after)) - (before - luma(before)) * dimming
    return torch.cat([gain, offset - hazy * sky * change, exponent], 1)
