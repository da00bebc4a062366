"""`core.tracks` in tensor operations of fixed shapes, with no weights: the form for a GPU.

Planes are floats in levels, and there is one frame to a batch. Places need FP32.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from damenet.core import tracks as rule
from damenet.core.planes import LUMA_PLANES
from damenet.core.tracks import CELL, MISS, MOST_TRUST, PAIRED, REACH_CELLS, SHOWN, SPOTTED
from damenet.train.models.edge.motion import places

_SIDE = 2 * REACH_CELLS + 1
_LAYOUT = [2, 2, 1, 1]  # place, speed, strength and trust


def keep_tracked(
    planes: Tensor, output: Tensor, flow: Tensor, cells: Tensor, stillness: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The planes to show, and the next frame's `cells` (1, 6, H/8, W/8) and `stillness`."""
    seen, left = (each[:, :LUMA_PLANES].sum(1, keepdim=True) for each in (planes, output))
    removed, white = (seen - left).relu(), seen.amax((2, 3), keepdim=True)
    least = (planes - output)[:, :LUMA_PLANES].amin(1, keepdim=True).relu()
    room = white + LUMA_PLANES * rule.HEADROOM_LEVELS - left.minimum(seen)
    taps = planes.new_tensor([1, 4, 6, 4, 1]) / 16
    kernel = (taps * taps[:, None])[None, None]
    opacity = F.conv2d(0.5 * (removed + LUMA_PLANES * least) / room, kernel, padding=2)

    shift = 0.5 * F.avg_pool2d(flow.permute(0, 3, 1, 2), 2)
    earlier = F.grid_sample(cells, places(shift / CELL), "nearest", align_corners=False)
    earlier = earlier - F.pad(shift, (0, 0, 0, 0, 0, 4))
    corners = CELL * _indices(shift)
    spots = _paired(_spots(opacity, corners), earlier)
    carried = _carried_on(earlier, opacity, corners)
    cells = torch.where(carried[:, rule.TRUST :] > 0, carried, spots)

    (trust, last_luma), luma = stillness.split(1, 1), (seen / LUMA_PLANES).floor()
    is_there = (removed / LUMA_PLANES).floor() > (luma - last_luma).abs() + rule.STILL_LEVELS
    trust = (trust + is_there.float() * (1 + MISS) - MISS).clamp(0, MOST_TRUST)

    own = _own_courses(cells, spots[:, rule.TRUST :].clamp(max=1).sum())
    within = (cells[:, :2] + 0.5).floor() - corners
    marks = own * (within[:, :1] + CELL * within[:, 1:] == _counting(CELL**2, cells)).float()
    patches = F.max_pool2d(F.pixel_shuffle(marks, CELL), rule.PATCH, 1, rule.PATCH // 2)
    kept = ((patches > 0) | (trust >= SHOWN)) & (removed > LUMA_PLANES * rule.REMOVED_LEVELS)
    return torch.where(kept, planes, output), cells, torch.cat([trust, luma], 1)


def _spots(opacity: Tensor, corners: Tensor) -> Tensor:
    faintest = rule.FAINTEST + rule.CLUTTER * opacity.mean()
    is_peak = (opacity >= F.max_pool2d(opacity, 3, 1, 1)) & (opacity > faintest)
    peaks = F.pixel_unshuffle(opacity * is_peak.float(), CELL)
    index = peaks.argmax(1, keepdim=True).float()
    row = (index / CELL).floor()
    place = corners + torch.cat([index - CELL * row, row], 1)
    strength, way = _measured(opacity, place)
    fields = [place + way.clamp(-0.49, 0.49), 0 * place, strength, 0 * strength + SPOTTED]
    return torch.cat(fields, 1) * (peaks.amax(1, keepdim=True) > 0).float()


def _paired(spots: Tensor, earlier: Tensor) -> Tensor:
    place, _, strength, trust = spots.split(_LAYOUT, 1)
    x, y, _, _, last_strength, _ = (_around(field) for field in earlier.split(1, 1))
    across, down = place[:, :1] - x, place[:, 1:] - y
    in_reach = across * across + down * down < rule.FASTEST**2
    likeness = _ratio(last_strength, strength) * in_reach.float()
    is_paired = (likeness.amax(1, keepdim=True) > rule.ALIKE).float()
    speed = _best([across, down], likeness) * is_paired
    return torch.cat([place, speed, strength, trust + is_paired], 1)


def _carried_on(earlier: Tensor, opacity: Tensor, corners: Tensor) -> Tensor:
    place, speed, last_strength, trust = earlier.split(_LAYOUT, 1)
    place = place + speed
    strength, way = _measured(opacity, place)
    is_near = (way * way).sum(1, keepdim=True) < rule.ON_COURSE**2
    is_match = is_near & (_ratio(strength, last_strength) > rule.ALIKE) & (trust >= PAIRED)
    is_there = strength > rule.STILL_THERE * last_strength
    found = torch.where(trust >= SHOWN, is_there.float(), is_match.float())
    way = way.clamp(-rule.ON_COURSE, rule.ON_COURSE) * found
    strength = last_strength + rule.FADING * found * (strength - last_strength)
    trust = (trust + found * (1 + MISS) - MISS).clamp(max=MOST_TRUST)
    trust = trust * found.maximum((trust >= SHOWN).float())

    tracks = torch.cat([place + way, speed + rule.STEERING * way, strength, trust], 1)
    x, y, *_, strength, trust = fields = [_around(field) for field in tracks.split(1, 1)]
    across, down = x + 0.5 - corners[:, :1], y + 0.5 - corners[:, 1:]
    is_here = (across.minimum(down) >= 0) & (across.maximum(down) < CELL) & (trust > 0)
    rank = (trust + strength) * is_here.float()
    return _best(fields, rank) * (rank.amax(1, keepdim=True) > 0).float()


def _own_courses(cells: Tensor, spots: Tensor) -> Tensor:
    _, speed, strength, trust = cells.split(_LAYOUT, 1)
    speeds = cells.new_tensor(rule.SPEEDS.tolist())
    apart = (speed.reshape(2, -1, 1) - speeds) / rule.SPEED_SPREAD
    across, down = (-0.5 * apart * apart).exp().unbind(0)
    counts = (across * (trust > PAIRED).float().reshape(-1, 1)).transpose(0, 1) @ down
    crowd = ((across @ counts) * down).sum(1).reshape_as(trust) / torch.pi
    is_sure = trust + (strength > rule.SOLID).float() >= SHOWN
    is_shown = is_sure & ((speed * speed).sum(1, keepdim=True) < rule.FASTEST_SHOWN**2)
    return (is_shown & (crowd < rule.CROWD + rule.CROWD_SHARE * spots)).float()


def _measured(opacity: Tensor, place: Tensor) -> tuple[Tensor, Tensor]:
    height, width = opacity.shape[2:]

    def beside(across: int, down: int) -> Tensor:
        x, y = 2 * place[:, 0] + (2 * across + 1), 2 * place[:, 1] + (2 * down + 1)
        return F.grid_sample(
            opacity, torch.stack([x / width, y / height], 3) - 1, align_corners=False
        )

    here = beside(0, 0)
    slopes = torch.cat([beside(1, 0) - beside(-1, 0), beside(0, 1) - beside(0, -1)], 1)
    return here, rule.PULL * slopes / (here + 0.01)


def _around(field: Tensor) -> Tensor:
    """(1, 25, h, w): each cell's neighbours within reach, and 0 past the edge."""
    # No convolution: a GPU may round its inputs to ten bits, and these are places.
    padded, steps = F.pad(field, (REACH_CELLS,) * 4), range(_SIDE)
    rows = torch.cat([padded[:, :, step : step - _SIDE + 1 or None] for step in steps], 1)
    shifted = torch.stack([rows[..., step : step - _SIDE + 1 or None] for step in steps], 2)
    return shifted.flatten(1, 2)


def _best(fields: list[Tensor], rank: Tensor) -> Tensor:
    best = rank.argmax(1, keepdim=True)
    return torch.cat([field.gather(1, best) for field in fields], 1)


def _counting(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, dtype=like.dtype, device=like.device).view(1, -1, 1, 1)


def _indices(like: Tensor) -> Tensor:
    """(1, 2, h, w): each cell's column and row."""
    (height, width), zeros = like.shape[2:], 0 * like[:, 0]
    columns = zeros + torch.arange(width, device=like.device)
    return torch.stack([columns, zeros + torch.arange(height, device=like.device)[:, None]], 1)


def _ratio(one: Tensor, other: Tensor) -> Tensor:
    return one.minimum(other) / one.maximum(other).clamp(min=1e-6)
