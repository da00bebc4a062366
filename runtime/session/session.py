"""One stream, a frame at a time."""

import math
import threading
import time as clocks
from collections.abc import Callable
from numbers import Real

from damenet.core.frames import Frame
from damenet.errors import DamenetError
from damenet.runtime.capture import NOMINAL_FPS, Capture
from damenet.runtime.session.controls import Controls
from damenet.runtime.session.governor import Governor
from damenet.runtime.session.guard import Guard, Outcome
from damenet.runtime.session.memory import NOTHING, Memory
from damenet.runtime.session.result import Result
from damenet.runtime.session.steadiness import advance


class Session:
    """Owns one stream's memory and tier. `Restorer.session` makes one. Any thread may step it."""

    def __init__(
        self,
        guard: Guard,
        live: bool,
        owner: object = None,
        clock: Callable[[], float] = clocks.perf_counter,
    ) -> None:
        self.live = live
        self._owner = owner  # a Restorer closes when nothing refers to it
        self._guard, self._clock = guard, clock
        self._model = guard.live_model if live else guard.file_model
        self._governor: Governor | None = None
        self._memory: Memory | None = None
        self._count = 0
        self._turn = threading.Lock()

    def step(self, frame: Frame | Capture, time: float | None = None) -> Result:
        """Restore the next (H, W, 3) uint8 BGR frame, or a source's `Capture`.

        `time` is in seconds, on any clock. Without it a live frame counts as captured now, and any
        other as part of a 30 fps file.
        """
        with self._turn:
            capture = frame if isinstance(frame, Capture) else self._captured(frame, time)
            age_s = capture.age_s() if self.live else None
            result = self._guard.result(
                capture, lambda controls: self._advance(capture, controls), age_s or 0.0
            )
            self._count += 1
            if result.mode == "bypass":
                self._memory = None
        if result.fault:
            self._guard.log_fault(result)
        return result

    def _captured(self, frame: Frame, time: float | None) -> Capture:
        if time is None:
            time = clocks.time() if self.live else self._count / NOMINAL_FPS
        elif not isinstance(time, Real) or not math.isfinite(time):
            raise DamenetError(f"a frame's time must be a number of seconds, not {time!r}")
        return Capture(frame, self._count, float(time))

    def _advance(self, capture: Capture, controls: Controls) -> Outcome:
        start, governor = self._clock(), self._governing(capture, controls)
        self._memory, frame = advance(
            self._model, self._memory, capture.frame, capture.time, controls, governor
        )
        scores, correction = self._memory.perception.scores, self._memory.correction
        if governor:
            governor.took(correction.tier if correction else None, self._clock() - start)
        if correction is None:
            return Outcome(frame, scores, NOTHING)
        return Outcome(frame, scores, correction.removed, correction.tier, correction.wanted_tier)

    def _governing(self, capture: Capture, controls: Controls) -> Governor | None:
        if not (self.live and controls.min_fps and self._model.has_cheap_tone):
            self._governor = None
            return None
        self._governor = self._governor or Governor(self._guard.spare_model, self._clock)
        self._governor.arrives(capture.index, capture.time, controls.min_fps)
        return self._governor
