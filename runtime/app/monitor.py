"""The state of a running stream, for whoever is watching it: the preview, a window, the pilot."""

import time
from collections import Counter, deque

from damenet.runtime.restorer import Restorer, Result
from damenet.runtime.sources.live import LOSS_S

_RATE_FRAMES = 30


class Monitor:
    """One thread updates it, and any may read it or switch `bypass`."""

    def __init__(self, restorer: Restorer) -> None:
        self.latest: Result | None = None
        self.modes: Counter[str] = Counter()
        self.fps = 0.0
        self._restorer = restorer
        self._arrivals_s: deque[float] = deque(maxlen=_RATE_FRAMES)
        self._expires_s = 0.0

    def update(self, result: Result) -> None:
        now_s = time.monotonic()
        if not self.has_signal:
            self._arrivals_s.clear()
        self._arrivals_s.append(now_s)
        if span_s := now_s - self._arrivals_s[0]:
            self.fps = (len(self._arrivals_s) - 1) / span_s
        self.latest = result
        self.modes[result.mode] += 1
        # A slow model is not a lost camera.
        self._expires_s = now_s + LOSS_S + result.latency_ms / 1000

    @property
    def has_signal(self) -> bool:
        return time.monotonic() < self._expires_s

    @property
    def bypass(self) -> bool:
        return self._restorer.bypass

    @bypass.setter
    def bypass(self, on: bool) -> None:
        self._restorer.bypass = on
