"""What all of a restorer's streams and pictures share, and the rule that no frame is ever lost."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from damenet.core.factors import FACTORS
from damenet.core.frames import Floats, Frame
from damenet.errors import DamenetError
from damenet.runtime.backends.base import Backend
from damenet.runtime.capture import Capture, check_frame
from damenet.runtime.model import Model, Tier
from damenet.runtime.session.controls import AUTOMATIC, Controls
from damenet.runtime.session.result import Mode, Result, named
from damenet.runtime.watchdog import ClosedError, Patience, Watchdog, WatchedBackend

_log = logging.getLogger(__name__)
_FAULT_LOG_INTERVAL_S = 10.0


class Outcome(NamedTuple):
    frame: Frame
    """The input itself, if nothing was done to it."""
    scores: Floats
    removed: Floats
    tier: Tier | None = None
    wanted_tier: Tier | None = None


class Guard:
    def __init__(self, backend: Backend, live: Patience, file: Patience) -> None:
        self.controls = AUTOMATIC
        self.faults = 0
        self._fault_logged_at = -math.inf
        self._watchdog = Watchdog(backend)
        self._spare_watchdog = Watchdog(backend) if backend.thread_safe else self._watchdog
        self.live_model = Model(WatchedBackend(self._watchdog, live))
        self.file_model = Model(WatchedBackend(self._watchdog, file))
        self.spare_model = Model(WatchedBackend(self._spare_watchdog, live))
        """For the governor's trials. Where the backend allows it, they hold up no other call."""

    def result(
        self, capture: Capture, work: Callable[[Controls], Outcome], age_s: float = 0.0
    ) -> Result:
        """Do the `work` for one frame, unless it is bypassed. If that fails, it goes out raw."""
        start, controls = time.perf_counter(), self.controls
        if self._watchdog.is_closed:
            raise ClosedError
        check_frame(capture.frame)
        outcome, fault = None, None
        mode: Mode = "bypass"
        if not controls.bypass:
            try:
                outcome = work(controls)
                mode = "clean" if outcome.frame is capture.frame else "restored"
            except Exception as error:  # whatever it is, a pilot needs the picture more
                if self._watchdog.is_closed:
                    raise ClosedError from None
                mode, fault = "fault", _one_line(error)
                self.faults += 1
        scores = outcome.scores.tolist() if outcome else [0.0] * len(FACTORS)
        touched = outcome if mode == "restored" else None
        is_held = outcome is not None and outcome.tier != outcome.wanted_tier
        return Result(
            frame=outcome.frame if outcome else capture.frame,
            raw=capture.frame,
            scores=dict(zip(FACTORS, scores, strict=True)),
            active=named(touched.removed) if touched else (),
            mode=mode,
            index=capture.index,
            time=capture.time,
            latency_ms=1000 * (age_s + time.perf_counter() - start),
            dropped=capture.dropped,
            fault=fault,
            tier=touched.tier if touched else None,
            wanted_tier=outcome.wanted_tier if outcome and (touched or is_held) else None,
        )

    @contextmanager
    def raising(self) -> Iterator[None]:
        """For work that has no raw frame to fall back on: any fault becomes a `DamenetError`."""
        try:
            yield
        except DamenetError:
            raise
        except Exception as error:
            raise DamenetError(_one_line(error)) from error

    def log_fault(self, result: Result) -> None:
        if time.monotonic() - self._fault_logged_at >= _FAULT_LOG_INTERVAL_S:
            self._fault_logged_at = time.monotonic()
            _log.warning(
                "frame %d goes out raw (fault %d): %s", result.index, self.faults, result.fault
            )

    def close(self, with_backend: bool) -> None:
        self._watchdog.refuse()
        if self._spare_watchdog is not self._watchdog:
            self._spare_watchdog.close(with_backend=False)
        self._watchdog.close(with_backend)


def _one_line(error: Exception) -> str:
    text = " ".join(str(error).split())
    return text if isinstance(error, DamenetError) else f"{type(error).__name__}: {text}"
