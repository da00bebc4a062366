"""The parts of the perceiver that read the change between two frames: the watcher and the gauge.

In one frame, sheep look like snow, twigs look like grain, and real rain looks like nothing. In two,
what falls has moved, and grain is new. Both take `core.views.changes`: (B, N, 2, S, S) in [0, 1].
"""

import torch
from torch import Tensor, nn

from damenet.train.models.layers import normalised, zeroed
from damenet.train.models.tensors import per_channel, spatial_mean, thumbnail_level

WATCHED = ("rain", "snow")
GRAIN_FLOOR = 0.04
"""Grain is learnt as a logarithm, in which this much is added to it."""
_FEATURES = 48 + 3
_PLAIN_GRAIN = 0.125  # by day. Above it, nine in ten readings of training clips are real grain.
_SHORTFALL = 0.08  # it learns to guess low, and on those clips its median is this far off
_MOST_LIFT = 3.0
_THICKET = 5.0  # grain counts in full from this strength, against the mean slope of its crop


class _PairReader(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            normalised(3, 16, 4, 2),
            normalised(16, 32, stride=2),
            normalised(32, 32),
            normalised(32, 48, stride=2),
        )

    def features(self, changes: Tensor) -> Tensor:
        """(B, N, 51). The last is a logarithm of how much the two frames differ."""
        x = changes.flatten(0, 1)
        mean = spatial_mean(x)
        x = x - per_channel(mean)
        contrast = spatial_mean(x.abs()).mean(1, keepdim=True) + 0.02
        change = x[:, :1] - x[:, 1:]
        unrest = spatial_mean(change.abs()) + 0.004
        x = torch.cat([x / per_channel(contrast), 0.5 * change / per_channel(unrest)], 1)
        facts = [4 * mean[:, :1] - 1.6, contrast.log() + 2.5, unrest.log() + 4]
        features = torch.cat([spatial_mean(self.layers(x)), *facts], 1)
        return features.view(changes.shape[0], changes.shape[1], -1)


class Watcher(_PairReader):
    def __init__(self) -> None:
        super().__init__()
        self.crop = nn.Sequential(nn.Linear(_FEATURES, 64), nn.ReLU())
        self.head = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, len(WATCHED)))

    def forward(self, changes: Tensor) -> Tensor:
        """Logits (B, 2) for `WATCHED`."""
        return self.head(self.crop(self.features(changes)).mean(1))


def shared_out(logits: Tensor) -> Tensor:
    """Logits in which doubt between rain and snow does not count as doubt that something falls."""
    each = logits.sigmoid()
    falling = each.sum(1, keepdim=True).clamp(max=1)
    scores = falling.minimum(2 * each).clamp(0.002, 0.998)
    return scores.log() - (1 - scores).log()


class Gauge(_PairReader):
    """It has layers of its own: a watcher that shared them was less sure of real rain and snow."""

    def __init__(self) -> None:
        super().__init__()
        self.head = nn.Sequential(nn.Linear(_FEATURES, 64), nn.ReLU(), zeroed(nn.Linear(64, 1)))

    def forward(self, changes: Tensor) -> Tensor:
        """(B, N): the logarithm of the grain's strength in each crop, and `GRAIN_FLOOR`."""
        features = self.features(changes)
        return (self.head(features) + features[..., -1:] - 2)[..., 0]

    def of_frame(self, changes: Tensor, thumbnail: Tensor) -> tuple[Tensor, Tensor]:
        """(B, 1) each: the frame's grain, and the logit that it shows once a night is lifted."""
        each, grey = (self(changes).exp() - GRAIN_FLOOR).relu(), changes[:, :, 0]
        slopes = (grey[..., 1:, 1:] - grey[..., :-1, :-1]).abs()
        # In a thicket, grain cannot be told from the twigs' own flicker, and little of it shows.
        each = each * (each / (_THICKET * spatial_mean(slopes) + 0.01)).clamp(max=1)
        # Grain is everywhere, so for its name the calm crops count most.
        common = ((each + GRAIN_FLOOR).log().mean(1, keepdim=True).exp() - GRAIN_FLOOR).relu()
        lift = (0.3 / (thumbnail_level(thumbnail) + 0.04)).clamp(1, _MOST_LIFT)
        shown = 5 * ((common + 1e-3) * lift / _PLAIN_GRAIN).log()
        return each.mean(1, keepdim=True) + _SHORTFALL, shown
