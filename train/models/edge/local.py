"""The table curve made local: it lifts dark ground under a bright sky, and raises flat detail.

The map follows the brightness around each place as well as the haze, so a row of the table serves
places that are alike. Each row is made steeper round its own mean, and only there: detail gains,
while an edge, whose sides lie far from that mean, gains little and gets no halo to speak of.
It is still one table, so it costs a frame nothing more.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from damenet.core.curve import TABLE_SHAPE
from damenet.train.models.edge.curve import BOUNDS, DEPTH, Reading, TableEstimator, looked_up
from damenet.train.models.edge.light import SCENE_WIDTH, bounded
from damenet.train.models.layers import zeroed
from damenet.train.models.tensors import chroma, luma, per_channel, spatial_mean

_BOUNDS = BOUNDS | {
    "steepest": 22.0,
    "shoulder": 0.26,
    "toe": 0.14,
    "dimmest_ratio": 0.6,
    "dimmest": 0.33,
    "colour_gain": 8.0,
    "dark_colour": 0.05,
    "tint": 0.05,
}
_KNOTS = 4
_MOST_DETAIL_GAIN = 4.0
_DETAIL_RANGE = 0.12
"""What differs from its row's mean by more than this is an edge."""
_TYPICAL_SPREAD = 0.08


class LocalEstimator(TableEstimator):
    knots: Tensor

    def __init__(self, thumbnail_size: int) -> None:
        super().__init__(thumbnail_size)
        self.bounds.copy_(torch.tensor(list(_BOUNDS.values())))
        self.local = zeroed(nn.Linear(SCENE_WIDTH, 3 + 2 * _KNOTS))
        self.tint = zeroed(nn.Linear(SCENE_WIDTH, 1))
        places = torch.linspace(0, _KNOTS - 1, TABLE_SHAPE[1])
        knots = (1 - (places - torch.arange(_KNOTS)[:, None]).abs()).clamp(min=0)
        self.register_buffer("knots", knots, persistent=False)

    def _proposed(
        self, thumbnail: Tensor, picked: Tensor, reading: Reading, shape: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        settings = 0.4 * self.local(reading.scene)
        following, depth, levelling = per_channel(settings[:, :3]).split(1, 1)
        gains, details = (
            (each @ self.knots)[:, None, :, None] for each in settings[:, 3:].split(_KNOTS, 1)
        )
        haze = F.interpolate(reading.maps[:, :1], scale_factor=2.0, mode="bilinear")
        map_ = (haze / 0.75 + (0.3 + following) * self._brightness(thumbnail)).sigmoid()
        wanted, stretch = self._wanted(picked, reading.overall, shape, DEPTH + depth.clamp(-3, 1))
        wanted = wanted * bounded(gains, 1.5)

        middle, spread = self._of_each_row(wanted, picked, map_)
        flatness = (_TYPICAL_SPREAD / (spread + 0.01)).log()
        more = (_MOST_DETAIL_GAIN - 1) * (2 * details - 2.5 + (1 + levelling) * flatness).sigmoid()
        wanted = wanted + more * _DETAIL_RANGE * ((wanted - middle) / _DETAIL_RANGE).tanh()
        return map_, wanted, stretch + 0.5 * (1 + more).log()

    def _black_tint(self, thumbnail: Tensor, picked: Tensor, reading: Reading) -> Tensor:
        """A night's black is seldom neutral, and lifted with the rest it turns trees violet."""
        level = per_channel(spatial_mean(picked)).clamp(max=0.2) + 0.01
        darkness = (-4 * picked / level).exp()
        tint = spatial_mean(darkness * chroma(thumbnail[:, :, 1::3, 1::3]))
        share = (0.4 * self.tint(reading.scene)).sigmoid()
        return per_channel(share * (tint / (spatial_mean(darkness) + 1e-3)).clamp(-0.04, 0.04))

    def _brightness(self, thumbnail: Tensor) -> Tensor:
        """(B, 1, 16, 16), against the frame's. It is smooth, since a stream's map lags a little."""
        cells = F.avg_pool2d((luma(thumbnail) + 0.01).sqrt(), self.statistics.cell)
        around = F.avg_pool2d(cells, 3, 1, 1, count_include_pad=False)
        around = around - per_channel(spatial_mean(around))
        return around / (per_channel(spatial_mean(around.abs())) + 0.03)

    def _of_each_row(self, wanted: Tensor, picked: Tensor, map_: Tensor) -> tuple[Tensor, Tensor]:
        """The mean of what the row's pixels become, and how far they lie from it."""
        rows = F.interpolate(map_, picked.shape[2:], mode="bilinear")
        after = looked_up(wanted, picked, rows).clamp(0, 1).flatten(2)[:, :, None]
        apart = (2 * rows.detach().flatten(2)[:, :, None] - 1 - self.rows).abs()
        shares = (1 - 4 * apart).clamp(min=1e-3)
        shares = shares / shares.sum(3, keepdim=True)
        middle = (shares * after).sum(3, keepdim=True)
        return middle, (shares * (after - middle).abs()).sum(3, keepdim=True).detach()
