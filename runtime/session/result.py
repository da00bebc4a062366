"""What comes out of the runtime for each frame."""

from dataclasses import dataclass
from typing import Literal

from damenet.core.factors import FACTORS
from damenet.core.frames import Floats, Frame
from damenet.runtime.model import Tier

Mode = Literal["restored", "clean", "bypass", "fault"]


@dataclass(frozen=True, slots=True)
class Result:
    frame: Frame
    """(H, W, 3) uint8 BGR. Unless `mode` is "restored" this is `raw` itself, not a copy."""
    raw: Frame
    scores: dict[str, float]
    """A probability for each factor; all 0 in bypass and on a fault, when nothing was measured."""
    active: tuple[str, ...]
    """The factors really being removed."""
    mode: Mode
    index: int
    time: float
    """Seconds: the Unix time of capture when live, else the position in the file."""
    latency_ms: float
    """Until this result: from capture when live, else from when the frame was handed over."""
    dropped: int
    fault: str | None = None
    """What went wrong, when `mode` is "fault"."""
    tier: Tier | None = None
    """None if the frame is untouched."""
    wanted_tier: Tier | None = None
    """Differs from `tier` only while the governor holds it down."""


def named(mask: Floats) -> tuple[str, ...]:
    return tuple(factor for factor, on in zip(FACTORS, mask, strict=True) if on)
