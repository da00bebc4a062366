"""Time each tier as a stream meets it: through a `Session`, perceiving and motion included."""

from collections.abc import Iterator, Sequence
from itertools import cycle
from pathlib import Path

import numpy as np

from damenet.bundle.manifest import Manifest, Network
from damenet.core.factors import FACTORS
from damenet.core.frames import Frame
from damenet.errors import DamenetError
from damenet.evaluation.speed.stopwatch import Budget, Timing, measure, timed
from damenet.runtime.backends.base import Backend
from damenet.runtime.backends.choose import BackendName, open_backend
from damenet.runtime.model import Tier
from damenet.runtime.restorer import Restorer

TIER_TASKS: dict[Tier, tuple[str, ...]] = {
    "tone": ("haze", "low_light"),
    "video": ("rain", "haze", "noise"),
    "photo": ("rain", "haze", "noise"),
}
"""Switched on, and the other factors off, whatever the perceiver makes of the frames."""

_GRAPHS: dict[str, tuple[Network, ...]] = {
    "tone": ("tone",),
    "video": ("warp", "video", "tone"),
    "video with blur": ("sharpen", "warp", "video", "tone"),
    "photo": ("restorer",),
}
_PAN_PX = (0, 3, 6, 9, 6, 3)


def switches(tier: Tier) -> dict[str, str]:
    return {factor: "on" if factor in TIER_TASKS[tier] else "off" for factor in FACTORS}


def tiers_of(manifest: Manifest) -> list[Tier]:
    has = {"tone": manifest.curve is not None, "video": "video" in manifest.graphs, "photo": True}
    return [tier for tier in TIER_TASKS if has[tier]]


def tier_graphs(manifest: Manifest) -> dict[str, list[Network]]:
    """The graphs that a GPU runs for one frame of each tier, if that frame is also perceived."""
    judging = [name for name in ("perceiver", "condition") if name in manifest.graphs]
    return {
        tier: [*judging, *graphs]
        for tier, graphs in _GRAPHS.items()
        if manifest.graphs.keys() >= set(graphs)
    }


def time_tier(
    bundle: Path, name: BackendName, tier: Tier, frame_bgr: Frame, budget: Budget
) -> Timing:
    with open_backend(bundle, name) as backend:
        return measure(tier_laps(backend, tier, frame_bgr), budget)


def tier_laps(backend: Backend, tier: Tier, frame_bgr: Frame) -> Iterator[dict[str, float]]:
    with Restorer(backend=backend, tier=tier) as restorer:
        restorer.factors = switches(tier)
        results = restorer.stream(cycle(_panned(frame_bgr)))
        while True:
            result, seconds = timed(lambda: next(results))
            if result.tier != tier:
                raise DamenetError(f"a frame was not restored: {result.fault or result.mode}")
            yield {"step": seconds}


def _panned(frame_bgr: Frame) -> Sequence[Frame]:
    """To and fro. A frame that came twice in a row would cost the video tier almost nothing."""
    frames = {px: np.roll(frame_bgr, (px // 3, px), (0, 1)) for px in set(_PAN_PX)}
    return [frames[px] for px in _PAN_PX]
