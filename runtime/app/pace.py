"""The rate at which frames really come out, and whether that keeps up with the camera."""

from collections import deque
from typing import NamedTuple

_WINDOW_S = 3.0
_MIN_SPAN_S = 1.0
# Shares of the rate that is asked for. The gap keeps a borderline rate from flapping.
_BEHIND_BELOW, _CAUGHT_UP_AT = 0.8, 0.9


class _Arrival(NamedTuple):
    time_s: float
    captured_s: float
    dropped: int


class Pace:
    def __init__(self) -> None:
        self.fps = 0.0
        self.source_fps = 0.0
        """What the camera really delivers, which counts the frames that were dropped."""
        self.behind = False
        self._arrivals: deque[_Arrival] = deque()

    def add(self, now_s: float, dropped: int, min_fps: float, latency_s: float = 0.0) -> None:
        arrivals = self._arrivals
        arrivals.append(_Arrival(now_s, now_s - latency_s, dropped))
        while len(arrivals) > 2 and now_s - arrivals[1].time_s >= _WINDOW_S:
            arrivals.popleft()
        if not (span_s := now_s - arrivals[0].time_s):
            return
        self.fps = (len(arrivals) - 1) / span_s
        # Between captures, not results: one slow frame would make the camera look faster.
        if (captures_s := arrivals[-1].captured_s - arrivals[0].captured_s) > 0:
            captures = len(arrivals) - 1 + max(0, dropped - arrivals[0].dropped)
            self.source_fps = captures / captures_s
        if span_s >= _MIN_SPAN_S:
            asked_fps = min(self.source_fps, min_fps or self.source_fps)
            self.behind = self.fps < asked_fps * (_CAUGHT_UP_AT if self.behind else _BEHIND_BELOW)
