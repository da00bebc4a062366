"""What every source offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple

from damenet.core.picture import Picture
from damenet.runtime.capture import Capture
from damenet.runtime.live.transport.bitstream import Packet, TrackPacket, Tracks

NO_SIGNAL = "no signal from the camera"


class LiveFrame(NamedTuple):
    picture: Picture
    """Scaled down to the size that was asked for."""
    original: Picture | None
    """None if the source's own H.264 or H.265 comes as a `Packet`, a little before or after."""
    time_s: float
    ticks: int
    """Its place on the packets' clock."""
    mode: str
    """What the source delivers, in words."""
    skipped: int = 0
    """Frames passed over since the last one, to catch up."""


Received = LiveFrame | Packet | Tracks | TrackPacket
Tap = Callable[[Received], None]
"""Is told of all that a live source receives, on the source's thread, so it must not wait."""


class Source(ABC):
    """An iterable of `Capture`s. Any thread may close it, which ends the iteration."""

    name: str
    """Safe to log: passwords are hidden."""
    live: bool
    fps: float
    """The nominal rate. Each capture's `time` is the authority."""
    frame_count: int | None = None

    @property
    def problem(self) -> str | None:
        """Why a live source gives no frames just now. Safe to show."""
        return None

    @property
    def loss(self) -> str:
        """What to call it while no frames come."""
        return NO_SIGNAL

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
