"""Put back what the video restorer took for rain or snow, but what keeps a course of its own.

A small white car is a flake to any one pair of frames. But flakes come and go, or all fall one way,
and a real object holds its speed and heading. So the spots that were removed are tracked, one to
a cell of 8 px. A spot is put back once it has kept for three or four frames to a course that few
others share, and so is whatever stays at one place in the picture, such as a crosshair.

Places and speeds count the planes' pixels, which are two of the frame's.
`train.models.edge.tracks` is the form that flies on a GPU, and this is its twin for a CPU.
"""

import functools
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from damenet.core.frames import Floats
from damenet.core.planes import LUMA_PLANES, Planes

CELL = 4
REACH_CELLS = 2
FIELDS = X, Y, ACROSS, DOWN, STRENGTH, TRUST = range(6)
SPOTTED, PAIRED, SHOWN, MOST_TRUST = 1, 2, 4, 7
"""Trust grows by one with each frame in which a track is found where it was expected."""
SOLID = 0.3
"""A track that is stronger than this is no streak, and is shown a frame sooner."""
MISS = 2
FASTEST, FASTEST_SHOWN = 6.3, 5.5
"""Tracks are followed a little past the speed that is shown, so that a crowd is counted whole."""
HEADROOM_LEVELS = 20
FAINTEST, CLUTTER = 0.09, 3.2
"""A spot is stronger than this, and than this many times the mean besides."""
ALIKE, STILL_THERE = 0.45, 0.15
"""The least ratio of strengths from frame to frame, before and after a track is shown."""
PULL, ON_COURSE = 1.1, 1.0
"""From a spot's slope to the way to its middle, and how far off a new track may be."""
STEERING, FADING = 0.4, 0.3
"""How much of a frame's news a track's speed and its strength take in."""
SPEEDS = np.linspace(-7, 7, 41, dtype=np.float32)
SPEED_SPREAD = 0.35
CROWD, CROWD_SHARE = 5.0, 0.014
"""A course is the weather's if this many tracks keep it, and this share of all spots besides."""
PATCH = 9
REMOVED_LEVELS, STILL_LEVELS = 4, 12

_AFTER_A_MISS = np.clip(np.arange(256) - MISS, 0, MOST_TRUST).astype(np.uint8)
_STEPS = np.mgrid[-REACH_CELLS : REACH_CELLS + 1, -REACH_CELLS : REACH_CELLS + 1].reshape(2, -1)
_AROUND = np.array([[0, 1, -1, 0, 0], [0, 0, 0, 1, -1]], np.float32)


class Tracks(NamedTuple):
    cells: Floats
    """(6, H/8, W/8): the `FIELDS` of each cell's track. Speeds are over the ground."""
    stillness: NDArray[np.uint8]
    """(2, H/2, W/2): the trust that something stays put there, and the last frame's luma."""


def no_tracks(planes: Planes) -> Tracks:
    height, width = planes.shape[1:]
    cells = np.zeros((len(FIELDS), height // CELL, width // CELL), np.float32)
    return Tracks(cells, np.zeros((2, height, width), np.uint8))


def keep_tracked(
    planes: Planes, output: Planes, flow: Floats, tracks: Tracks
) -> tuple[Planes, Tracks]:
    """The planes to show, and the tracks for the next frame. `flow` is `motion.follow`'s."""
    seen = _luma_sum(planes)
    left = cv2.min(_luma_sum(output), seen)
    removed: Planes = cv2.subtract(seen, left)
    opacity = _opacity(planes, output, removed, left, float(seen.max()))

    earlier = _over_the_ground(tracks.cells, flow)
    cells = _paired(_spots(opacity), earlier)
    spots = int(np.count_nonzero(cells[TRUST]))
    _carry_on(earlier, opacity, cells)

    (stillness, last_luma), luma = tracks.stillness, (seen >> 2).astype(np.uint8)
    is_there = removed >> 2 > cv2.absdiff(luma, last_luma) + np.uint16(STILL_LEVELS)
    stillness = cv2.LUT(stillness + is_there * np.uint8(1 + MISS), _AFTER_A_MISS)

    kept = np.zeros(removed.shape, np.uint8)
    x, y = np.floor(_own_courses(cells, spots)[[X, Y]] + 0.5).astype(int)
    kept[y, x] = 1
    kept = cv2.dilate(kept, np.ones((PATCH, PATCH), np.uint8)).view(bool) | (stillness >= SHOWN)
    places = np.flatnonzero(kept & (removed > LUMA_PLANES * REMOVED_LEVELS))
    shown = output.copy()
    shown.reshape(len(shown), -1)[:, places] = planes.reshape(len(shown), -1)[:, places]
    return shown, Tracks(cells, np.stack([stillness, luma]))


def _luma_sum(planes: Planes) -> Planes:
    upper, lower = (cv2.add(planes[i], planes[i + 1], dtype=cv2.CV_16U) for i in (0, 2))
    return cv2.add(upper, lower)


def _opacity(planes: Planes, output: Planes, removed: Planes, left: Planes, white: float) -> Floats:
    """Of what was removed, were it as bright as `white`, so it hardly changes with the ground.

    Half of it is by each cell's least changed pixel, in which a thin streak counts for little.
    """
    least = functools.reduce(cv2.min, map(cv2.subtract, planes[:LUMA_PLANES], output))
    both: Planes = cv2.addWeighted(removed, 0.5, least, LUMA_PLANES / 2, 0, dtype=cv2.CV_32F)
    both /= np.subtract(white + LUMA_PLANES * HEADROOM_LEVELS, left, dtype=np.float32)
    return cv2.GaussianBlur(both, (5, 5), 0, borderType=cv2.BORDER_CONSTANT)


def _over_the_ground(cells: Floats, flow: Floats) -> Floats:
    """The last frame's tracks, where the ground under them now is."""
    shift = cv2.split(cv2.resize(flow, cells.shape[:0:-1], interpolation=cv2.INTER_AREA) * 0.5)
    rows, columns = np.indices(cells.shape[1:], np.float32)
    places = columns + shift[X] / CELL, rows + shift[Y] / CELL
    moved = np.stack([cv2.remap(field, *places, cv2.INTER_NEAREST) for field in cells])
    moved[[X, Y]] -= np.array(shift)
    return moved


def _spots(opacity: Floats) -> Floats:
    """Cells that hold their strongest peak, as a track with no speed."""
    faintest = FAINTEST + CLUTTER * cv2.mean(opacity)[0]
    is_peak = (opacity >= cv2.dilate(opacity, np.ones((3, 3), np.uint8))) & (opacity > faintest)
    y, x = np.divmod(np.flatnonzero(is_peak), opacity.shape[1])
    spots = np.zeros((len(FIELDS), len(x)), np.float32)
    spots[[X, Y]], spots[TRUST] = (x, y), SPOTTED
    spots[STRENGTH], way = _measured(opacity, spots[[X, Y]])
    spots[[X, Y]] += way.clip(-0.49, 0.49)
    cells = np.zeros((len(FIELDS), len(opacity) // CELL, opacity.shape[1] // CELL), np.float32)
    _place(spots, spots[STRENGTH], cells)
    return cells


def _paired(cells: Floats, earlier: Floats) -> Floats:
    """In place: each spot takes its speed from the likest one that was within reach."""
    rows, columns = np.nonzero(cells[TRUST])
    spots, width = cells[:, rows, columns], cells.shape[2] + 2 * REACH_CELLS
    padded = np.pad(earlier[[X, Y, STRENGTH]], ((0, 0), *[(REACH_CELLS, REACH_CELLS)] * 2))
    near = (rows * width + columns)[:, None] + (width, 1) @ (_STEPS + REACH_CELLS)
    x, y, strength = (field.take(near) for field in padded)
    across, down = spots[X, :, None] - x, spots[Y, :, None] - y
    likeness = _ratio(strength, spots[STRENGTH, :, None]) * (across**2 + down**2 < FASTEST**2)
    best = np.arange(len(near)), likeness.argmax(1)
    is_paired = likeness[best] > ALIKE
    spots[[ACROSS, DOWN]] = across[best] * is_paired, down[best] * is_paired
    spots[TRUST] += is_paired
    cells[:, rows, columns] = spots
    return cells


def _carry_on(earlier: Floats, opacity: Floats, cells: Floats) -> None:
    """In place: a track that is found on its course, or was only just, takes its new cell."""
    tracks = earlier[:, earlier[TRUST] >= PAIRED]
    tracks[[X, Y]] += tracks[[ACROSS, DOWN]]
    strength, way = _measured(opacity, tracks[[X, Y]])
    is_shown = tracks[TRUST] >= SHOWN
    is_match = (_ratio(strength, tracks[STRENGTH]) > ALIKE) & ((way**2).sum(0) < ON_COURSE**2)
    is_found = np.where(is_shown, strength > STILL_THERE * tracks[STRENGTH], is_match)
    way = way.clip(-ON_COURSE, ON_COURSE) * is_found
    tracks[[X, Y]] += way
    tracks[[ACROSS, DOWN]] += STEERING * way
    tracks[STRENGTH] += FADING * is_found * (strength - tracks[STRENGTH])
    tracks[TRUST] = np.minimum(tracks[TRUST] + np.where(is_found, 1, -MISS), MOST_TRUST)
    tracks = tracks[:, is_found | (tracks[TRUST] >= SHOWN)]
    _place(tracks, tracks[TRUST] + tracks[STRENGTH], cells)


def _own_courses(cells: Floats, spots: int) -> Floats:
    """(6, N): the tracks to show."""
    tracks = cells[:, cells[TRUST] > PAIRED]
    across, down = (
        np.exp(-0.5 * ((tracks[axis, :, None] - SPEEDS) / SPEED_SPREAD) ** 2)
        for axis in (ACROSS, DOWN)
    )
    # No matrix products: they would wake BLAS's threads, which then spin on every core.
    counts = np.einsum("ni,nj->ij", across, down)
    crowd = (np.einsum("ni,ij->nj", across, counts) * down).sum(1) / np.pi
    trust = tracks[TRUST] + (tracks[STRENGTH] > SOLID)
    is_shown = (trust >= SHOWN) & (np.hypot(*tracks[[ACROSS, DOWN]]) < FASTEST_SHOWN)
    return tracks[:, is_shown & (crowd < CROWD + CROWD_SHARE * spots)]


def _measured(opacity: Floats, places_xy: Floats) -> tuple[Floats, Floats]:
    """The opacity at (2, N) places, and the way from each to the middle of its spot."""
    if not places_xy.size:
        return places_xy[X], places_xy
    x, y = places_xy[:, None] + _AROUND[..., None]
    parts = (slice(start, start + 2**14) for start in range(0, x.shape[1], 2**14))  # remap's limit
    here, right, left, below, above = np.hstack(
        [cv2.remap(opacity, x[:, part], y[:, part], cv2.INTER_LINEAR) for part in parts]
    )
    return here, PULL * np.stack([right - left, below - above]) / (here + 0.01)


def _place(tracks: Floats, rank: Floats, cells: Floats) -> None:
    """In place: write each track into its cell. Where several meet, the highest in rank stays."""
    tracks = tracks[:, np.argsort(rank)]
    columns, rows = np.floor((tracks[[X, Y]] + 0.5) / CELL).astype(int)
    inside = (columns >= 0) & (rows >= 0) & (rows < cells.shape[1]) & (columns < cells.shape[2])
    cells[:, rows[inside], columns[inside]] = tracks[:, inside]


def _ratio(one: NDArray[Any], other: NDArray[Any]) -> Floats:
    return np.minimum(one, other) / np.maximum(one, other)
