"""What comes out of the runtime for each frame."""

from dataclasses import dataclass
from typing import Literal

from damenet.core.factors import FACTORS
from damenet.core.frames import Floats, Frame
from damenet.core.picture import Picture, as_picture
from damenet.runtime.capture import Capture
from damenet.runtime.model import Tier

Mode = Literal["restored", "clean", "unrestored", "bypass", "fault"]


@dataclass(frozen=True, slots=True)
class Result:
    picture: Picture
    """Unless `mode` is "restored" this is `raw_picture` itself. Both are held in one coding."""
    raw_picture: Picture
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
    left: tuple[str, ...] = ()
    """The factors that were seen and are still in the picture."""
    fitting_size: tuple[int, int] | None = None
    """While held down: a width and height at which the wanted tier would keep up."""

    def __post_init__(self) -> None:
        is_untouched = self.picture is self.raw_picture
        object.__setattr__(self, "raw_picture", raw := as_picture(self.raw_picture))
        object.__setattr__(self, "picture", raw if is_untouched else as_picture(self.picture))

    @property
    def frame(self) -> Frame:
        """(H, W, 3) uint8 BGR. Unless `mode` is "restored" this is `raw` itself, not a copy."""
        return self.picture.bgr

    @property
    def raw(self) -> Frame:
        return self.raw_picture.bgr


def raw_result(capture: Capture, mode: Mode, latency_ms: float, fault: str | None = None) -> Result:
    """For a frame that goes out as it came, with nothing measured."""
    picture, scores = capture.picture, dict.fromkeys(FACTORS, 0.0)
    place = capture.index, capture.time
    return Result(picture, picture, scores, (), mode, *place, latency_ms, capture.dropped, fault)


def named(mask: Floats) -> tuple[str, ...]:
    return tuple(factor for factor, on in zip(FACTORS, mask, strict=True) if on)
