"""Hold a live stream's frame rate, by falling back to the tone tier while a heavier one is slow.

The heavier tier is tried on another thread, on a frame whose result is thrown away. So the pilot's
video never waits to find out whether there is room.
"""

import logging
import math
import statistics
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait

from damenet.runtime.model import Model, Tier
from damenet.runtime.watchdog import ClosedError, HungError

_log = logging.getLogger(__name__)

_TO_STAY = 0.9  # of a frame's time; the rest is for reading it and sending it on
_TO_RETURN = 0.75
_MOST_LATE_S = 0.25
_MOST_LATE_A_FRAME_S = 0.1  # one hiccup, however long, is no reason to fall back
_TRIALS_TO_RETURN = 3
_FIRST_REST_S = 1.0
_LONGEST_REST_S = 8.0
_FIRST_HOLD_S = 2.0
_LONGEST_HOLD_S = 120.0
_PROVEN_AFTER_S = 30.0
_INTERVALS = 9


class Governor:
    """One stream's. `spare` is the model that trials run on."""

    def __init__(self, spare: Model, clock: Callable[[], float]) -> None:
        self._spare, self._clock = spare, clock
        self._min_fps = 1.0
        self._intervals_s = deque[float](maxlen=_INTERVALS)
        self._last: tuple[int, float, float] | None = None
        self._work: tuple[Tier, tuple[int, ...]] | None = None
        self._trial: Future[float] | None = None
        self._tried: object = None
        self._start_over()

    @property
    def is_trying(self) -> bool:
        return self._trial is not None and not self._trial.done()

    @property
    def frame_s(self) -> float:
        """The time that a frame may take: never less than the source leaves between two."""
        source_s = statistics.median_low(self._intervals_s) if self._intervals_s else 0.0
        return max(1 / self._min_fps, source_s)

    def arrives(self, index: int, time: float, min_fps: float) -> None:
        """Call before each frame."""
        self._min_fps = min_fps
        if self._last and index > self._last[0] and time > self._last[1]:
            interval_s = (time - self._last[1]) / (index - self._last[0])
            # A camera that is read in turn with a slow tier only seems slow.
            if self._last[2] < interval_s / 2 or interval_s < self.frame_s:
                self._intervals_s.append(interval_s)
        self._last = index, time, math.inf

    def allows(self, tier: Tier, shape: tuple[int, ...]) -> bool:
        if self._work != (tier, shape):
            self._work = tier, shape
            self._start_over()
        return self._allowed_at is not None

    def tries(self, job: Callable[[Model], object]) -> bool:
        """While a tier is not allowed: try it when that is due, and say whether it now is."""
        if self._trial and self._trial.done():
            trial, self._trial = self._trial, None
            if self._tried == self._work:
                self._judge(trial)
        if self._allowed_at is None and self._trial is None and self._clock() >= self._try_at:
            self._trial, self._tried = self._started(job), self._work
            # A machine with room to spare shows the wanted tier from its very first frame.
            is_first, self._is_new = self._is_new, False
            if is_first and wait([self._trial], _TO_RETURN * self.frame_s).done:
                trial, self._trial = self._trial, None
                if error := trial.exception():
                    self._is_new = True
                    raise error
                self._passes = _TRIALS_TO_RETURN - 1
                self._judge(trial)
        return self._allowed_at is not None

    def took(self, tier: Tier | None, busy_s: float) -> None:
        """Call after each frame that did not fail."""
        if self._last:
            self._last = self._last[0], self._last[1], busy_s
        if self._allowed_at is None or self._work is None or tier != self._work[0]:
            return
        over_s = min(busy_s - _TO_STAY * self.frame_s, _MOST_LATE_A_FRAME_S)
        self._late_s = max(0.0, self._late_s + over_s)
        if self._late_s > _MOST_LATE_S:
            # Each return that does not last makes the next wait longer, so that it cannot flap.
            lasted = self._clock() - self._allowed_at >= _PROVEN_AFTER_S
            self._hold_s = _FIRST_HOLD_S if lasted else min(4 * self._hold_s, _LONGEST_HOLD_S)
            self._allowed_at, self._late_s, self._passes = None, 0.0, 0
            self._try_at, self._rest_s = self._clock() + self._hold_s, _FIRST_REST_S

    def _start_over(self) -> None:
        self._allowed_at: float | None = None
        self._is_new = True
        self._late_s, self._passes = 0.0, 0
        self._try_at, self._hold_s = -math.inf, _FIRST_HOLD_S / 4
        self._rest_s = 0.0  # the first call at a size is slow, so one failure is forgiven

    def _started(self, job: Callable[[Model], object]) -> "Future[float]":
        future: Future[float] = Future()
        start = self._clock()

        def run() -> None:
            try:
                job(self._spare)
                future.set_result(self._clock() - start)
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=run, name="damenet-trial", daemon=True).start()
        return future

    def _judge(self, trial: "Future[float]") -> None:
        error = trial.exception()
        if error and not isinstance(error, HungError | ClosedError):
            _log.warning("staying on the tone tier, because the heavier one failed: %s", error)
        if error or trial.result() > _TO_RETURN * self.frame_s:
            self._passes, self._try_at = 0, self._clock() + self._rest_s
            self._rest_s = min(max(2 * self._rest_s, _FIRST_REST_S), _LONGEST_REST_S)
            return
        self._passes += 1
        if self._passes >= _TRIALS_TO_RETURN:
            self._allowed_at = self._clock()
