"""The tone curve as a table, in a form that cannot blow out, crush, grey or tint a picture.

The network proposes the inverse of haze and exposure. Bounds, which come from the frame's own
histogram, are part of the curve and of its training. Each is monotone, so the curve is too.
`damenet.core.curve` has the table's layout.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from damenet.core.curve import MAP_PLANE, TABLE_SHAPE, TOP
from damenet.train.models.edge.grid import BLACK, window_weights
from damenet.train.models.edge.light import SCENE_WIDTH, LightReader, bounded
from damenet.train.models.layers import zeroed
from damenet.train.models.tensors import luma, per_channel, spatial_mean
from damenet.train.models.tokens import Condition

BOUNDS = {
    "steepest": 12.0,  # from black: any more shows the camera's blocks, not the scene
    "shoulder": 0.36,  # of the range is kept for what is brighter, by the root of its share
    "toe": 0.2,  # and for what is darker
    "white": 0.885,  # the least that white becomes
    "white_slope": 3.2,
    "glare": 0.5,  # a frame with more white than this may be dimmed whole
    "dimmest_ratio": 0.74,  # the mean stays above this share of what it was,
    "dimmest": 0.39,  # or above this level
    "colour_gain": 3.4,
    "dark_colour": 0.1,  # below this luma, colour is mostly noise and gets less gain
    "tint": 0.022,
}
DEPTH = 1.5
"""The logarithm of the last row's contrast, against the middle one's."""
_SOFTNESS = 0.02
_BENDS = 6
_FROM_CHROMA = [[0, -0.714, 1.402], [1.772, -0.344, 0]]  # Cr and Cb, to BGR


class Reading(NamedTuple):
    """What `LightReader.read` makes of a frame."""

    scene: Tensor
    overall: Tensor
    maps: Tensor


def _at_least(x: Tensor, bound: Tensor) -> Tensor:
    return 0.5 * (x + bound + ((x - bound) ** 2 + _SOFTNESS**2).sqrt())


class TableEstimator(LightReader):
    """From a thumbnail and a mask to a tone (B, 5, 16, 64): the identity with no global factor."""

    bounds: Tensor
    """Stored with the weights, which are trained against them."""
    lumas: Tensor
    rows: Tensor
    bumps: Tensor

    def __init__(self, thumbnail_size: int) -> None:
        super().__init__(thumbnail_size)
        self.shape = zeroed(nn.Linear(SCENE_WIDTH, 6 + _BENDS))
        self.register_buffer("bounds", torch.tensor(list(BOUNDS.values())))
        roots = torch.linspace(0, 1, TABLE_SHAPE[2])
        self.register_buffer("lumas", roots.square().view(1, 1, 1, -1), persistent=False)
        rows = torch.linspace(-1, 1, TABLE_SHAPE[1]).view(1, 1, -1, 1)
        self.register_buffer("rows", rows, persistent=False)
        distance = (roots[1:] * (_BENDS - 1) - torch.arange(_BENDS)[:, None]).abs()
        self.register_buffer("bumps", (1 - distance).clamp(min=0), persistent=False)

    def forward(self, thumbnail: Tensor, condition: Condition) -> Tensor:
        *facts, switch = self.read(thumbnail, condition.mask)
        with torch.autocast(thumbnail.device.type, enabled=False):  # bfloat16 would band the table
            scene, overall, maps = (each.float() for each in facts)
            return self._tone(thumbnail.float(), Reading(scene, overall, maps), switch)

    def _proposed(
        self, thumbnail: Tensor, picked: Tensor, reading: Reading, shape: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The map, and for each of its values the curve and the logarithm of its contrast."""
        thickness = 0.5 + 0.5 * (reading.maps[:, :1] / 1.5).tanh()
        return thickness, *self._wanted(picked, reading.overall, shape, DEPTH)

    def _black_tint(self, thumbnail: Tensor, picked: Tensor, reading: Reading) -> Tensor | float:
        """The Cr and Cb that the gain on colour leaves as they are."""
        return 0.0

    def _tone(self, thumbnail: Tensor, reading: Reading, switch: Tensor) -> Tensor:
        bound = dict(zip(BOUNDS, self.bounds.split(1), strict=True))
        shape = 0.2 * per_channel(self.shape(reading.scene))
        evidence, _, colour_gain, by_slope = shape[:, :4].split(1, 1)
        evidence = switch * (3 + 4 * evidence).sigmoid()
        picked = luma(thumbnail[:, :, 1::3, 1::3])
        thickness, wanted, stretch = self._proposed(thumbnail, picked, reading, shape)
        lit = self._out_of_gloom(self._bounded(wanted, picked, bound), picked, thickness, bound)

        # Colour follows the lift and the contrast, so a scene keeps its saturation.
        ratio = ((lit + 0.03) / (self.lumas + 0.03)).log()
        gain = (0.7 * ratio.clamp(min=0) + (0.7 + by_slope) * stretch + colour_gain).exp()
        most = 1 + (bound["colour_gain"] - 1) * (
            0.4 + 0.6 * self.lumas / bound["dark_colour"]
        ).clamp(max=1)
        gain = gain / (1 + (gain / most) ** 4) ** 0.25
        # A veil's own colour goes as far as the veil does.
        unveiled = ((self.lumas - lit) / 0.15).clamp(0, 1)
        offsets = bound["tint"] * (3 * shape[:, 4:6]).tanh() * unveiled
        offsets = offsets - self._black_tint(thumbnail, picked, reading) * (gain - 1)
        tables = [self.lumas + evidence * (lit - self.lumas), 1 + evidence * (gain - 1)]
        whole = F.interpolate(thickness, TABLE_SHAPE[1:], mode="bilinear")
        return torch.cat([*tables, evidence * offsets, whole], 1)

    def _wanted(
        self, picked: Tensor, overall: Tensor, shape: Tensor, depth: Tensor | float
    ) -> tuple[Tensor, Tensor]:
        """The inverse of haze and exposure for each row, and the logarithm of its contrast."""
        brightness, contrast, curvature, airlight = overall[:, :4].split(1, 1)
        tilt, bends = shape[:, 1:2], shape[:, 6:]
        exponent = bounded(0.5 * curvature, 0.8)
        powers = ((self.lumas + BLACK).log() * exponent).exp()
        grey = per_channel(spatial_mean(((picked + BLACK).log() * exponent).exp()))
        level = per_channel(spatial_mean(picked)) + BLACK
        stretch, thickness = bounded(contrast, 2.5), (depth * self.rows).exp()
        # Thicker haze pulls towards the airlight, so the rows pivot on that.
        veil = grey * (1 + 0.3 * bounded(airlight, 3.0))
        scale = bounded(brightness + 2 * tilt * self.rows, 4.0) * level / grey
        bent = self._bent(powers, bends)
        wanted = scale * (grey + stretch * (thickness * (bent - veil) + veil - grey)) - BLACK
        return wanted, (stretch * thickness).log().clamp(-1, 2)

    def _bent(self, curve: Tensor, bends: Tensor) -> Tensor:
        """Each stretch of the curve made steeper or flatter, but never turned round."""
        steeper = bounded(bends.flatten(1) @ self.bumps, 2.0)[:, None, None]
        steps = (curve[..., 1:] - curve[..., :-1]) * steeper
        count = TABLE_SHAPE[2]
        return curve[..., :1] + steps @ curve.new_ones(count - 1, count).triu(1)

    def _bounded(self, wanted: Tensor, picked: Tensor, bound: dict[str, Tensor]) -> Tensor:
        y = self.lumas
        roots = picked.clamp(min=0).sqrt().flatten(2)[..., None]
        above = (20 * (roots - y.sqrt()) + 0.5).clamp(0, 1).mean(2, keepdim=True)
        shoulder = 0.93 + 0.04 * y - bound["shoulder"] * (above + 1e-6).sqrt()
        ceiling = shoulder.maximum(0.12 + 0.88 * y).minimum(0.02 + bound["steepest"] * y)
        toe = (0.6 * y).minimum(0.03 + 0.03 * y + bound["toe"] * (1.000001 - above).sqrt())
        white = bound["white"] - (1.5 * (above[..., -3:-2] - bound["glare"])).clamp(0, 0.35)
        floor = toe.maximum(white - bound["white_slope"] * (1 - y))
        return _at_least(-_at_least(-wanted, -ceiling), floor).clamp(max=1)

    def _out_of_gloom(
        self, lit: Tensor, picked: Tensor, thickness: Tensor, bound: dict[str, Tensor]
    ) -> Tensor:
        """A camera exposes fog like any other scene, so taking the fog off must not dim it much."""
        rows = F.interpolate(thickness, picked.shape[2:], mode="bilinear")
        after = looked_up(lit, picked, rows)
        least = (bound["dimmest_ratio"] * spatial_mean(picked)).minimum(bound["dimmest"])
        lift = (least - spatial_mean(after)) / (spatial_mean(_room(after)) + 0.01)
        return lit + per_channel(lift.clamp(0, 0.9)) * _room(lit)


def _room(lit: Tensor) -> Tensor:
    return lit * (TOP - lit).clamp(min=0)


def looked_up(tables: Tensor, lumas: Tensor, rows: Tensor) -> Tensor:
    places = torch.cat([lumas.clamp(0, 1).sqrt(), rows], 1).permute(0, 2, 3, 1)
    return F.grid_sample(tables, 2 * places - 1, padding_mode="border", align_corners=True)


def apply_table(x: Tensor, tone: Tensor, window: Tensor | None = None) -> Tensor:
    """`core.curve.apply_table`, for the part `x` of the frame at `window`."""
    with torch.autocast(x.device.type, enabled=False):
        rows = tone[:, MAP_PLANE:]
        if window is not None:
            down = window_weights(window[:, 0], window[:, 2], TABLE_SHAPE[1])
            across = window_weights(window[:, 1], window[:, 3], TABLE_SHAPE[2])
            rows = down @ rows @ across.transpose(2, 3)
        rows = F.interpolate(rows, x.shape[2:], mode="bilinear")
        blue, green, red = x.split(1, 1)
        grey = 0.114 * blue + 0.587 * green + 0.299 * red
        offsets = tone[:, 2:MAP_PLANE].permute(0, 2, 3, 1) @ tone.new_tensor(_FROM_CHROMA)
        tables = torch.cat([tone[:, :2], offsets.permute(0, 3, 1, 2)], 1)
        lit, gain, offset = looked_up(tables, grey, rows).split([1, 1, 3], 1)
        highest = blue.maximum(green).maximum(red)
        used, top = highest - grey + 1 / 255, highest.clamp(min=TOP)
        lit = lit.minimum((lit * top / (lit + gain * used).clamp(min=TOP)).maximum(grey))
        gain = gain.minimum(((top - lit).clamp(min=0) + 1 / 255) / used)
        return lit + gain * (x - grey) + offset
