"""The part of the perceiver that watches for rain and snow in the change between two frames.

In one frame, sheep look like snow and real rain looks like nothing. In two, what falls has moved.
"""

import torch
from torch import Tensor, nn

from damenet.train.models.layers import normalised
from damenet.train.models.tensors import per_channel, spatial_mean

WATCHED = ("rain", "snow")


class Watcher(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            normalised(3, 16, 4, 2),
            normalised(16, 32, stride=2),
            normalised(32, 32),
            normalised(32, 48, stride=2),
        )
        self.crop = nn.Sequential(nn.Linear(48 + 3, 64), nn.ReLU())
        self.head = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, len(WATCHED)))

    def forward(self, changes: Tensor) -> Tensor:
        """From `core.views.changes` as (B, N, 2, S, S) in [0, 1], logits (B, 2) for `WATCHED`."""
        x = changes.flatten(0, 1)
        mean = spatial_mean(x)
        x = x - per_channel(mean)
        contrast = spatial_mean(x.abs()).mean(1, keepdim=True) + 0.02
        change = x[:, :1] - x[:, 1:]
        unrest = spatial_mean(change.abs()) + 0.004
        x = torch.cat([x / per_channel(contrast), 0.5 * change / per_channel(unrest)], 1)
        facts = [4 * mean[:, :1] - 1.6, contrast.log() + 2.5, unrest.log() + 4]
        each = self.crop(torch.cat([spatial_mean(self.layers(x)), *facts], 1))
        return self.head(each.view(changes.shape[0], changes.shape[1], -1).mean(1))


def shared_out(logits: Tensor) -> Tensor:
    """Logits in which doubt between rain and snow does not count as doubt that something falls."""
    each = logits.sigmoid()
    falling = each.sum(1, keepdim=True).clamp(max=1)
    scores = falling.minimum(2 * each).clamp(0.002, 0.998)
    return scores.log() - (1 - scores).log()
