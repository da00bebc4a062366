"""One stream, a frame at a time."""

import math
import threading
import time as clocks
from collections.abc import Callable
from dataclasses import replace
from numbers import Real

from damenet.core.frames import Frame
from damenet.core.picture import Picture, as_picture
from damenet.errors import DamenetError
from damenet.runtime.capture import NOMINAL_FPS, Capture
from damenet.runtime.model import IS_GLOBAL
from damenet.runtime.restore.controls import Controls
from damenet.runtime.restore.governor import Governor
from damenet.runtime.restore.guard import Guard, Outcome
from damenet.runtime.restore.memory import NOTHING, Memory
from damenet.runtime.restore.result import Result
from damenet.runtime.restore.steadiness import advance
from damenet.runtime.restore.tiers import workable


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

    def step(self, frame: Frame | Picture | Capture, time: float | None = None) -> Result:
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

    def take_history(self, other: "Session") -> None:
        """Go on from the video tier's state in another session of the same frames, to compare."""
        own, theirs = self._memory, other._memory
        if own and own.correction and theirs and theirs.correction:
            correction = replace(own.correction, history=theirs.correction.history)
            self._memory = replace(own, correction=correction)

    def _captured(self, frame: Frame | Picture, time: float | None) -> Capture:
        if time is None:
            time = clocks.time() if self.live else self._count / NOMINAL_FPS
        elif not isinstance(time, Real) or not math.isfinite(time):
            raise DamenetError(f"a frame's time must be a number of seconds, not {time!r}")
        return Capture(as_picture(frame), self._count, float(time))

    def _advance(self, capture: Capture, controls: Controls) -> Outcome:
        start, governor = self._clock(), self._governing(capture, controls)
        if capture.keeps_light:
            controls = controls.sparing(IS_GLOBAL)
        raw = workable(capture.picture)
        self._memory, shown = advance(
            self._model, self._memory, raw, capture.time, controls, governor
        )
        frame = None if shown is raw else shown
        scores, correction = self._memory.perception.scores, self._memory.correction
        if governor:
            governor.took(correction.tier if correction else None, self._clock() - start)
        if correction is None:
            return Outcome(frame, scores, self._memory.mask, NOTHING)
        tiers = correction.tier, correction.wanted_tier
        fitting_size = governor.fitting_size if governor else None
        return Outcome(frame, scores, self._memory.mask, correction.removed, *tiers, fitting_size)

    def _governing(self, capture: Capture, controls: Controls) -> Governor | None:
        if not (self.live and controls.min_fps and "tone" in self._model.tiers):
            self._governor = None
            return None
        self._governor = self._governor or Governor(self._guard.spare_model, self._clock)
        self._governor.arrives(capture.index, capture.time, controls.min_fps)
        return self._governor
