"""Where each frame landed in a recording, passed from the recorder's thread to the telemetry's."""

from collections import deque
from threading import Condition
from typing import NamedTuple

_REMEMBERED = 4096


class Place(NamedTuple):
    file: str
    frame: int
    time: float


class Places:
    def __init__(self) -> None:
        self._changed = Condition()
        self._places: deque[tuple[int, Place]] = deque(maxlen=_REMEMBERED)
        self._settled_pts = float("-inf")

    def add(self, pts: int, place: Place) -> None:
        with self._changed:
            self._places.append((pts, place))
            self.settle(pts)

    def settle(self, pts: float) -> None:
        """No frame up to `pts` is still to come."""
        with self._changed:
            self._settled_pts = max(self._settled_pts, pts)
            self._changed.notify_all()

    def find(self, pts: int, timeout_s: float | None) -> Place | None:
        """None if the recording does not hold the frame. Ask in rising order."""
        with self._changed:
            self._changed.wait_for(lambda: self._settled_pts >= pts, timeout_s)
            while self._places and self._places[0][0] < pts:
                self._places.popleft()
            return self._places[0][1] if self._places and self._places[0][0] == pts else None
