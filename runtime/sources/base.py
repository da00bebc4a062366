"""What every source offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Protocol

from damenet.core.frames import Frame
from damenet.core.video import (
    DEFAULT_FPS,
    MAX_FPS,
    MAX_FRAME_PIXELS,
    MAX_FRAME_SIDE,
    believable_fps,
    check_frame_size,
)
from damenet.runtime.capture import Capture
from damenet.runtime.sources.bitstream import Picture

__all__ = [
    "DEFAULT_FPS",
    "MAX_FPS",
    "MAX_FRAME_PIXELS",
    "MAX_FRAME_SIDE",
    "Source",
    "Tap",
    "believable_fps",
    "check_frame_size",
]


class Tap(Protocol):
    """Is told of all that a live source receives, on the source's thread, so it must not wait."""

    def on_picture(self, picture: Picture) -> None:
        """An H.264 or H.265 picture as the camera sent it."""

    def on_frame(self, frame_bgr: Frame, time_s: float, ticks: int, copied: bool) -> None:
        """`time_s` is its capture's time, and `ticks` its place on the pictures' clock.

        If `copied`, it also goes to `on_picture`, a little before or after.
        """


class Source(ABC):
    """An iterable of `Capture`s. Any thread may close it, which ends the iteration."""

    name: str
    """Safe to log: passwords are hidden."""
    live: bool
    fps: float
    """The nominal rate. Each capture's `time` is the authority."""
    frame_count: int | None = None
    takes_size = False
    """Whether a size can be asked of it."""

    @property
    def problem(self) -> str | None:
        """Why a live source gives no frames just now. Safe to show."""
        return None

    def tap(self, tap: Tap) -> bool:
        """Tell `tap` of every frame from now on. False if there is no need: none is dropped."""
        return False

    @abstractmethod
    def __iter__(self) -> Iterator[Capture]: ...

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> "Source":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
