"""What goes into the runtime: a frame, and where it stands in its stream."""

import time
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from damenet.core.frames import Frame
from damenet.core.photos import MAX_PHOTO_PIXELS
from damenet.core.picture import Picture, as_picture
from damenet.errors import DamenetError

NOMINAL_FPS = 30
"""The rate assumed for frames that carry no usable time."""
_LIVE_WITHIN_S = 30


@dataclass(frozen=True, slots=True)
class Capture:
    picture: Picture
    """An (H, W, 3) uint8 BGR array may be given in its place."""
    index: int
    time: float
    """Seconds: the Unix time of capture when live, else the position in the file."""
    dropped: int = 0
    """Frames dropped so far."""
    duration_s: float | None = None
    """How long the frame is shown, where a file says."""
    pixel_aspect: Fraction | None = None
    """A pixel's width over its height, where a file says."""
    keeps_light: bool = False
    """Whether its file declares a log or HDR curve, which `auto` then leaves as it is."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "picture", as_picture(self.picture))

    @property
    def frame(self) -> Frame:
        """(H, W, 3) uint8 BGR."""
        return self.picture.bgr

    def age_s(self) -> float | None:
        """How long ago a live frame was captured. None if `time` is a position in a file."""
        age_s = time.time() - self.time
        return max(age_s, 0.0) if abs(age_s) < _LIVE_WITHIN_S else None


def check_frame(frame: object) -> None:
    """Refuse any array but (H, W, 3) uint8 within the size limit."""
    if isinstance(frame, Picture):
        if frame.coding:  # its decoder has a limit of its own
            return
        frame = frame.bgr
    expected = "a frame must be an (H, W, 3) uint8 BGR array"
    if not isinstance(frame, np.ndarray):
        raise DamenetError(f"{expected}, not {type(frame).__name__}")
    if frame.dtype != np.uint8:
        raise DamenetError(f"{expected}, not {frame.dtype}: scale it to 0-255 and cast it")
    if frame.ndim != 3 or frame.shape[2] != 3 or not frame.size:
        raise DamenetError(
            f"{expected}, not of shape {frame.shape}: pass one whole picture with its channels "
            "last, and convert grey or BGRA with cv2.cvtColor"
        )
    height, width = frame.shape[:2]
    if height * width > MAX_PHOTO_PIXELS:
        limit = MAX_PHOTO_PIXELS // 10**6
        raise DamenetError(f"the frame is {width}x{height}, past the limit of {limit} megapixels")
