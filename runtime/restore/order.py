"""What a tier is asked to do with one frame, and what it gives back, on a CPU or an accelerator."""

from collections.abc import Mapping
from typing import NamedTuple

from damenet.core.factors import FACTORS
from damenet.core.frames import Floats
from damenet.core.picture import Picture
from damenet.runtime.backends.base import State
from damenet.runtime.model import IS_FALLING, Condition
from damenet.runtime.restore.blending import IN_FULL, Blend
from damenet.runtime.restore.letterbox import Bars
from damenet.runtime.restore.recent import Recent
from damenet.runtime.restore.tiling import Window

BLUR = FACTORS.index("blur")


class History(NamedTuple):
    """What the video tier keeps of a stream's latest frame."""

    mask: Floats
    bars: Bars
    tiles: Mapping[Window, State]


class Order(NamedTuple):
    condition: Condition
    tone: Floats | None
    """The curve, mixed with the last frame's. None if it is known to change nothing."""
    blend: Blend = IN_FULL
    keeps_specks: bool = False
    """Whether flakes and streaks that the photo tier takes are to be put back."""
    device_is_busy: bool = False
    recent: Recent | None = None
    history: History | None = None

    @property
    def sharpens(self) -> bool:
        return bool(self.condition.mask[BLUR])

    @property
    def tracks(self) -> bool:
        return bool(self.condition.mask @ IS_FALLING)


class Rendering(NamedTuple):
    picture: Picture
    """Held as the raw one is. It is new, or the raw one itself where there was nothing to do."""
    raw_luma: float
    luma: float
    """The restored picture's mean, before the blend."""
    history: History | None = None
