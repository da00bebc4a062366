"""Let the raw picture show through the restored one: everywhere, or in protected regions."""

from collections.abc import Mapping

import cv2

from damenet.core.frames import Frame
from damenet.runtime.letterbox import Bars
from damenet.runtime.session.controls import Region

_SAMPLED_ROWS = 45
_DITHER_LEVELS = (-0.375, 0.125, -0.125, 0.375)


def weaken(restored: Frame, raw: Frame, bars: Bars, strength: float, gain: float = 1.0) -> None:
    """In place: `strength` of the restored picture times `gain`, and the rest of the raw one."""
    if strength < 1 or gain != 1:
        _blend(bars.inside(restored), gain * strength, bars.inside(raw), 1 - strength)


def shield(restored: Frame, raw: Frame, shields: Mapping[Region, float]) -> None:
    """In place: give the raw picture its share of each region. A share of 1 is bit for bit."""
    for region, share in sorted(shields.items(), key=lambda item: item[1]):
        part, raw_part = restored[region.slices], raw[region.slices]
        if share == 1:
            part[:] = raw_part
        elif part.size:
            _blend(part, 1 - share, raw_part, share)


def mean_luma(frame_bgr: Frame, bars: Bars) -> float:
    picture = bars.inside(frame_bgr)
    # An odd step does not lock on to the compression grid.
    blue, green, red, _ = cv2.mean(picture[:: len(picture) // _SAMPLED_ROWS | 1])
    return 0.114 * blue + 0.587 * green + 0.299 * red


def _blend(picture: Frame, weight: float, raw: Frame, raw_weight: float) -> None:
    """In place. Rows round at different points, or a flat scene would step by whole levels."""
    for phase, bias in enumerate(_DITHER_LEVELS[: len(picture)]):
        rows = slice(phase, None, len(_DITHER_LEVELS))
        cv2.addWeighted(picture[rows], weight, raw[rows], raw_weight, bias, dst=picture[rows])
