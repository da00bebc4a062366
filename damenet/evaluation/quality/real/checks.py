"""Judge a restored picture that has no clean twin: did it help, and what did it spoil?"""

from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np

from damenet.core.frames import Floats, Frame

HARMS = {
    "blown highlights": "over 2% of the picture reached white from well below it",
    "crushed shadows": "over 1% went black where it had shown something",
    "grey whites": "smooth white areas lost over 15% of their brightness",
    "blotches": "smooth white areas became patchy",
    "colour cast": "over 3% went from neutral to coloured",
    "gloom": "the picture lost over 30% of its brightness, and ended dark",
}
HELPS = {
    "haze": "local contrast rose by 30% in the hazier half",
    "low_light": "the median level rose by 60% and 4 levels, or reached 70",
    "over_exposure": "the median level fell by 15",
    "rain": "in a clip, half of the specks that last one frame are gone",
    "snow": "as for rain",
}
SPECK_FRAMES = 3


class Measures:
    """Of one picture, in levels, each worked out when it is first wanted."""

    def __init__(self, frame_bgr: Frame) -> None:
        self.bgr = frame_bgr
        self._yuv = cv2.cvtColor(frame_bgr, cv2.COLOR_BGR2YCrCb)
        self.luma = self._yuv[..., 0].astype(np.float32)

    @cached_property
    def median(self) -> float:
        return float(np.median(self.luma))

    @cached_property
    def colour(self) -> Floats:
        """How far from neutral each neighbourhood is."""
        chroma = cv2.blur(self._yuv[..., 1:].astype(np.float32), (9, 9))
        return np.linalg.norm(chroma - 128, axis=2)

    @cached_property
    def contrast(self) -> Floats:
        """Of each neighbourhood, in features too large to be noise."""
        fine, coarse = (cv2.GaussianBlur(self.luma, (0, 0), sigma) for sigma in (1.5, 6))
        return cv2.blur(cv2.absdiff(fine, coarse), (25, 25))


def find_harms(before: Measures, after: Measures) -> tuple[str, ...]:
    white = (before.luma >= 225) & (before.contrast < 4)
    was_white, is_white = (np.median(x.luma[white]) if white.any() else 0 for x in (before, after))
    shares = {  # of the picture that shows the fault, and the share that is let pass
        "blown highlights": ((before.bgr.max(axis=2) < 225) & (after.bgr.max(axis=2) >= 254), 0.02),
        "crushed shadows": ((before.luma > 20) & (after.luma <= 6), 0.01),
        "grey whites": (white & (is_white < 0.85 * was_white), 0.005),
        "blotches": (white & (after.contrast > 3 * before.contrast + 2), 0.003),
        "colour cast": ((before.colour <= 2.5) & (after.colour > 10), 0.03),
    }
    found = tuple(name for name, (where, limit) in shares.items() if where.mean() > limit)
    is_gloomy = after.luma.mean() < min(0.7 * before.luma.mean(), 95)
    return (*found, "gloom") if is_gloomy else found


def was_helped(factor: str, before: Sequence[Measures], after: Sequence[Measures]) -> bool | None:
    """From a photo, or a clip's last frames. None where only a clean twin could tell."""
    old, new = before[-1], after[-1]
    if factor == "haze":
        veil = cv2.erode(old.bgr.min(axis=2), np.ones((15, 15), np.uint8))
        hazier = (veil >= np.median(veil)) & (old.contrast > 0.3)
        return bool(new.contrast[hazier].sum() >= 1.3 * old.contrast[hazier].sum() > 0)
    if factor == "low_light":
        return new.median > old.median and new.median >= min(1.6 * old.median + 4, 70)
    if factor == "over_exposure":
        return old.median - new.median >= 15
    if factor in ("rain", "snow") and len(before) == SPECK_FRAMES:
        specks = _count_specks(before)
        return 2 * _count_specks(after) <= specks if specks else None
    return None


def _count_specks(frames: Sequence[Measures]) -> int:
    """Pixels of the middle frame that outshine the same ground in the frames on either side."""
    first, middle, last = (each.luma.astype(np.uint8) for each in frames)
    places = np.indices(middle.shape, np.float32)[::-1].transpose(1, 2, 0)
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    ground = np.zeros_like(middle)
    for other in (first, last):
        flow = search.calc(middle, other, None)  # type: ignore[call-overload]
        moved = np.ascontiguousarray(places + cv2.GaussianBlur(flow, (0, 0), 8))
        aligned = cv2.remap(other, moved, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
        ground = np.maximum(ground, aligned)
    excess = cv2.subtract(middle, cv2.dilate(ground, np.ones((3, 3), np.uint8)))
    return int(np.count_nonzero(excess > middle.std() / 4))
