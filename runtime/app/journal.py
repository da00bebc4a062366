"""Put a flight's status in the log: when its problems change, and now and then besides."""

import logging
import time
from collections.abc import Callable

from damenet.runtime.app.status import Status

logger = logging.getLogger(__name__)

_SOONEST_S, _LATEST_S = 2.0, 60.0


class Journal:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._logged_s = clock()
        self._logged: set[str] | None = None

    def report(self, status: Status) -> None:
        problems = {problem.title for problem in status.problems}
        wait_s = _LATEST_S if problems == self._logged else _SOONEST_S
        if self._clock() - self._logged_s >= wait_s:
            self._logged_s, self._logged = self._clock(), problems
            logger.log(logging.WARNING if problems else logging.INFO, "status: %s", status.line)
