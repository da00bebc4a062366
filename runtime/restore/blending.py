"""Let the raw picture show through the restored one: everywhere, or in protected regions."""

from collections.abc import Mapping
from typing import NamedTuple

import cv2
import numpy as np

from damenet.configs.controls import Region
from damenet.core.picture import DITHER_LEVELS, Picture

_SAMPLED_ROWS = 45


class Blend(NamedTuple):
    """`strength` of the restored picture times `gain`, and the rest of the raw one."""

    strength: float = 1.0
    gain: float = 1.0


IN_FULL = Blend()


def apply_blend(restored: Picture, raw: Picture, blend: Blend) -> None:
    """In place."""
    if blend == IN_FULL:
        return
    strength, gain = blend
    for array, raw_array, black in zip(restored.arrays, raw.arrays, raw.blacks, strict=True):
        # Rows round at different points, or a flat scene would step by whole levels.
        for phase, dither in enumerate(DITHER_LEVELS[: len(array)]):
            rows, raw_rows = (each[phase :: len(DITHER_LEVELS)] for each in (array, raw_array))
            offset = dither + black * strength * (1 - gain)
            cv2.addWeighted(rows, strength * gain, raw_rows, 1 - strength, offset, dst=rows)
        if raw.bits > 8:
            np.minimum(array, (1 << raw.bits) - 1, out=array)


def protect(restored: Picture, raw: Picture, shares: Mapping[Region, float]) -> None:
    """In place: give the raw picture its share of each region. A share of 1 is bit for bit."""
    for (x, y, width, height), share in sorted(shares.items(), key=lambda item: item[1]):
        # A pixel's colour is read from the chroma beside it too.
        for index, rim in enumerate([0, 1, 1][: len(raw.arrays)]):
            edges = max(0, y - rim), y + height + rim, max(0, x - rim), x + width + rim
            part, raw_part = (each.cropped(*edges).arrays[index] for each in (restored, raw))
            if share == 1:
                part[:] = raw_part
            elif part.size:
                apply_blend(Picture(part), Picture(raw_part), Blend(1 - share))


def mean_luma(picture: Picture) -> float:
    # An odd step does not lock on to the compression grid.
    rows = slice(None, None, picture.size_hw[0] // _SAMPLED_ROWS | 1)
    return cv2.mean(picture.grey(rows, slice(None)))[0]
