"""What all of a restorer's streams and pictures share, and the rule that no frame is ever lost."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from damenet.core.factors import FACTORS
from damenet.core.frames import Floats
from damenet.core.picture import Picture
from damenet.errors import one_line
from damenet.runtime.backends.base import Backend
from damenet.runtime.capture import Capture, check_frame
from damenet.runtime.model import Model, Tier
from damenet.runtime.restore.controls import AUTOMATIC, Controls
from damenet.runtime.restore.result import Mode, Result, named, raw_result
from damenet.runtime.restore.watchdog import ClosedError, Timeout, Watchdog, WatchedBackend

_log = logging.getLogger(__name__)
_FAULT_LOG_INTERVAL_S = 10.0


class Outcome(NamedTuple):
    picture: Picture | None
    """None if nothing was done."""
    scores: Floats
    seen: Floats
    """(8,): 1 for each factor that the perceiver names, whatever its switch."""
    removed: Floats
    tier: Tier | None = None
    wanted_tier: Tier | None = None
    fitting_size: tuple[int, int] | None = None


class Guard:
    def __init__(self, backend: Backend, live: Timeout, file: Timeout) -> None:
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
        check_frame(capture.picture)

        def latency_ms() -> float:
            return 1000 * (age_s + time.perf_counter() - start)

        if controls.bypass:
            return raw_result(capture, "bypass", latency_ms())
        try:
            picture, scores, seen, removed, tier, wanted_tier, fitting_size = work(controls)
        except Exception as error:  # whatever it is, a pilot needs the picture more
            if self._watchdog.is_closed:
                raise ClosedError from None
            self.faults += 1
            return raw_result(capture, "fault", latency_ms(), one_line(error))
        mode: Mode = "restored" if picture else "unrestored" if seen.any() else "clean"
        active, is_held = named(removed) if picture else (), tier != wanted_tier
        return replace(
            raw_result(capture, mode, latency_ms()),
            picture=picture or capture.picture,
            scores=dict(zip(FACTORS, scores.tolist(), strict=True)),
            active=active,
            tier=tier if picture else None,
            wanted_tier=wanted_tier if picture or is_held else None,
            left=tuple(factor for factor in named(seen) if factor not in active),
            fitting_size=fitting_size if is_held else None,
        )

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
