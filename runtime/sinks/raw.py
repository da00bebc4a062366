"""Feed the raw recording straight from a live source, so that it holds every frame."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from damenet.core.frames import Frame
from damenet.runtime.sinks.encoder import Encoder
from damenet.runtime.sinks.outlet import Outlet
from damenet.runtime.sources.bitstream import TICKS_PER_S, Picture

_FRAMES_QUEUED = 10
_FRAMES_REMEMBERED = 1024


class _RawFrame(NamedTuple):
    frame_bgr: Frame
    pts: int
    duration: int


class _RawEncoder:
    def __init__(self, encoder: Encoder) -> None:
        self.name, self._encoder = encoder.name, encoder

    def write(self, frame: _RawFrame) -> None:
        self._encoder.write_frame(*frame)

    def close(self) -> None:
        self._encoder.close()


class RawFeed:
    """A source's `Tap`. H.264 and H.265 are copied, and anything else goes through `encoder`."""

    def __init__(self, encoder: Encoder, targets: Sequence[Callable[[Picture], None]]) -> None:
        self.outlet = Outlet(_RawEncoder(encoder), _FRAMES_QUEUED, live=True)
        self._targets = targets
        self._pts_by_time: OrderedDict[float, int] = OrderedDict()
        self._pts, self._duration = 0, TICKS_PER_S // 30

    def on_picture(self, picture: Picture) -> None:
        for target in self._targets:
            target(picture)

    def on_frame(self, frame_bgr: Frame, time_s: float, ticks: int, copied: bool) -> None:
        self._pts_by_time[time_s] = ticks
        if len(self._pts_by_time) > _FRAMES_REMEMBERED:
            self._pts_by_time.popitem(last=False)
        if 0 < ticks - self._pts < TICKS_PER_S:  # a longer gap is an outage
            self._duration = ticks - self._pts
        self._pts = ticks
        if not copied:
            self.outlet.put(_RawFrame(frame_bgr, ticks, self._duration))

    def pts_of(self, time_s: float) -> int | None:
        """Where the frame captured at `time_s` is on the raw recording's clock."""
        return self._pts_by_time.get(time_s)
