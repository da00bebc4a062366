"""Hold a live stream's frame rate, by falling back to the tone tier while a heavier one is slow.

The heavier tier is tried on another thread, on a frame whose result is thrown away. So the pilot's
video never waits to find out whether there is room. But a trial shares the cores with the stream,
and takes longer than the tier would. How much longer is learnt from the tier's first real frames.
"""

import logging
import math
import statistics
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field

from damenet.runtime.backends.worker import Worker
from damenet.runtime.model import Model, Tier
from damenet.runtime.restore.watchdog import ClosedError, HungError

_log = logging.getLogger(__name__)

TO_STAY = 0.9  # of a frame's time; the rest is for reading it and sending it on
_TO_RETURN = 0.75
_MOST_LATE_S = 0.25
_MOST_LATE_A_FRAME_S = 0.1  # one hiccup, however long, is no reason to fall back
_TRIALS = 3
_HOPELESS = 1.5  # of a frame's time: one such trial ends its round
_LEAST_SHARE = 0.5  # of a trial's time that the tier itself may need
_LIKELY_SHARE = 0.75
_FRAMES_TO_LEARN = 9
_KEPT_COST = 0.7  # in the running mean of real frames' times
_SCALES = (3 / 4, 2 / 3, 1 / 2, 3 / 8, 1 / 3, 1 / 4, 1 / 6, 1 / 8)
_LEAST_SIDE_PX = 64
_FIRST_REST_S = 1.0
_LONGEST_REST_S = 8.0
_FIRST_HOLD_S = 2.0
_LONGEST_HOLD_S = 120.0
_HOLD_GROWTH = 4
_PROVEN_AFTER_S = 30.0
_INTERVALS = 9
_LIGHT_FRAMES = 30
_LOOKING_SHARE = 0.25
_LONGEST_BLIND_S = 1.0


@dataclass
class _Standing:
    """How one tier stands at one frame size."""

    tier: Tier | None = None
    shape: tuple[int, ...] = ()
    is_new: bool = True
    allowed_at: float | None = None
    late_s: float = 0.0
    has_fallen: bool = False
    trials_s: list[float] = field(default_factory=list)
    """The present round's, or while the tier is allowed, those of the round that let it in."""
    first_frames_s: list[float] = field(default_factory=list)
    """Since the tier was let in."""
    cost_s: float | None = None
    """The best guess at what a frame would take now."""
    try_at: float = -math.inf
    hold_s: float = _FIRST_HOLD_S / _HOLD_GROWTH
    rest_s: float = 0.0  # the first call at a size is slow, so one failure is forgiven


def fitting_size(size_hw: tuple[int, ...], cost_s: float, frame_s: float) -> tuple[int, int] | None:
    """The largest smaller (width, height) at which a frame should fit, with room to spare."""
    room = _TO_RETURN * frame_s / cost_s
    for scale in _SCALES if room < 1 else ():
        height, width = (int(side * scale) // 2 * 2 for side in size_hw)
        if scale**2 <= room and min(height, width) >= _LEAST_SIDE_PX:
            return width, height
    return None


class Governor:
    """One stream's. `spare` is the model that trials run on."""

    def __init__(self, spare: Model, clock: Callable[[], float]) -> None:
        self._spare, self._clock = spare, clock
        self._min_fps = 1.0
        self._intervals_s = deque[float](maxlen=_INTERVALS)
        self._light_s = deque([0.0], maxlen=_LIGHT_FRAMES)
        self._last: tuple[int, float, float] | None = None
        self._trial: Future[float] | None = None
        self._standing = self._tried = _Standing()
        self._share: float | None = None
        """A real frame's time over a trial's, once a tier has run."""

    @property
    def is_trying(self) -> bool:
        return self._trial is not None and not self._trial.done()

    @property
    def frame_s(self) -> float:
        """The time that a frame may take: never less than the source leaves between two."""
        source_s = statistics.median_low(self._intervals_s) if self._intervals_s else 0.0
        return max(1 / self._min_fps, source_s)

    @property
    def look_every_s(self) -> float:
        """How often there is time to perceive. A look so slow that the next is due would starve."""
        return min(max(self._light_s) / _LOOKING_SHARE, _LONGEST_BLIND_S)

    @property
    def fitting_size(self) -> tuple[int, int] | None:
        """While a tier is held down: a (width, height) at which it should fit."""
        standing = self._standing
        if standing.allowed_at is not None or standing.cost_s is None:
            return None
        return fitting_size(standing.shape[:2], standing.cost_s, self.frame_s)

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
        if (self._standing.tier, self._standing.shape) != (tier, shape):
            self._standing = _Standing(tier, shape)
        return self._standing.allowed_at is not None

    def tries(self, job: Callable[[Model], object]) -> bool:
        """While a tier is not allowed: try it when that is due, and say whether it now is."""
        standing = self._standing
        if self._trial and self._trial.done():
            trial, self._trial = self._trial, None
            if self._tried is standing:
                self._judge(trial)
        if standing.allowed_at is None and self._trial is None and self._clock() >= standing.try_at:
            self._trial, self._tried = self._started(job), standing
            # A machine with room to spare shows the wanted tier from its very first frame.
            is_first, standing.is_new = standing.is_new, False
            if is_first and wait([self._trial], _TO_RETURN * self.frame_s).done:
                trial, self._trial = self._trial, None
                if error := trial.exception():
                    standing.is_new = True
                    raise error
                standing.trials_s = [trial.result()] * (_TRIALS - 1)
                self._judge(trial)
        return standing.allowed_at is not None

    def took(self, tier: Tier | None, busy_s: float) -> None:
        """Call after each frame that did not fail."""
        standing = self._standing
        if self._last:
            self._last = self._last[0], self._last[1], busy_s
        self._light_s.append(busy_s if tier in (None, "tone") else 0.0)
        if standing.allowed_at is None or tier != standing.tier:
            return
        if len(standing.first_frames_s) < _FRAMES_TO_LEARN:
            standing.first_frames_s.append(busy_s)
            share = statistics.median(standing.first_frames_s) / max(standing.trials_s[-1], 1e-9)
            self._share = min(max(share, _LEAST_SHARE), 1.0)
        standing.cost_s = busy_s + _KEPT_COST * ((standing.cost_s or busy_s) - busy_s)
        over_s = min(busy_s - TO_STAY * self.frame_s, _MOST_LATE_A_FRAME_S)
        standing.late_s = max(0.0, standing.late_s + over_s)
        if standing.late_s > _MOST_LATE_S:
            # Each return that does not last makes the next wait longer, so that it cannot flap.
            lasted = self._clock() - standing.allowed_at >= _PROVEN_AFTER_S
            standing.hold_s = (
                _FIRST_HOLD_S if lasted else min(_HOLD_GROWTH * standing.hold_s, _LONGEST_HOLD_S)
            )
            standing.allowed_at, standing.late_s, standing.has_fallen = None, 0.0, True
            standing.trials_s, standing.first_frames_s = [], []
            standing.try_at, standing.rest_s = self._clock() + standing.hold_s, _FIRST_REST_S

    def _started(self, job: Callable[[Model], object]) -> "Future[float]":
        start, worker = self._clock(), Worker("damenet-trial")

        def timed() -> float:
            job(self._spare)
            return self._clock() - start

        trial = worker.submit(timed)
        worker.stop(0)
        return trial

    def _judge(self, trial: "Future[float]") -> None:
        standing, error = self._standing, trial.exception()
        if error and not isinstance(error, HungError | ClosedError):
            _log.warning("staying on the tone tier, because the heavier one failed: %s", error)
        trial_s = math.inf if error else trial.result()
        standing.trials_s.append(trial_s)
        # Until the share is known the tier has the benefit of the doubt: its real frames decide.
        share = self._share or _LEAST_SHARE
        if len(standing.trials_s) < _TRIALS and trial_s * share <= _HOPELESS * self.frame_s:
            return
        room_s = (_TO_RETURN if standing.has_fallen else TO_STAY) * self.frame_s
        if len(standing.trials_s) == _TRIALS and max(standing.trials_s[1:]) * share <= room_s:
            standing.allowed_at = self._clock()
            return
        if standing.rest_s and not error:
            standing.cost_s = min(standing.trials_s) * (self._share or _LIKELY_SHARE)
        standing.trials_s, standing.try_at = [], self._clock() + standing.rest_s
        standing.rest_s = min(max(2 * standing.rest_s, _FIRST_REST_S), _LONGEST_REST_S)
