"""What every source offers, and the largest frame that any of them accepts."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from damenet.runtime.capture import Capture

from damenet.errors import DamenetError

MAX_FRAME_PIXELS = 36_000_000  # 8K fits
MAX_FRAME_SIDE = 16384  # the most that the H.264 encoder takes
MAX_FPS = 1000.0
DEFAULT_FPS = 30.0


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

    @abstractmethod
    def __iter__(self) -> Iterator[Capture]: ...

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> "Source":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def check_frame_size(name: str, width: int, height: int) -> None:
    if width * height > MAX_FRAME_PIXELS or max(width, height) > MAX_FRAME_SIDE:
        raise DamenetError(
            f"{name} is {width}x{height}, past the limit for video of "
            f"{MAX_FRAME_PIXELS // 10**6} megapixels and {MAX_FRAME_SIDE} px a side: scale it down"
        )


def believable_fps(*rates: float | None) -> float:
    """The first rate that could be true: sources report 0, NaN and their clock's frequency."""
    return next((rate for rate in rates if rate and 0.01 <= rate < MAX_FPS), DEFAULT_FPS)
