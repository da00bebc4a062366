"""Stop waiting for a backend that has hung, without mistaking a slow one for it."""

import math
import statistics
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from typing import Any, NamedTuple, TypeVar

from damenet.bundle.manifest import Network
from damenet.errors import DamenetError
from damenet.runtime.backends.base import Backend, Chain, State, Tensors
from damenet.runtime.backends.worker import Worker


class Timeout(NamedTuple):
    """A call has hung once it takes both `least_s` and `times` its usual time."""

    least_s: float
    times: float


LIVE_TIMEOUT = Timeout(least_s=1.0, times=5)
FILE_TIMEOUT = Timeout(least_s=15.0, times=30)
_START_UP_S = 0.4
_SLICES = 10
_CLOSE_WAIT_S = 1.2
_MOST_SIZES = 64

T = TypeVar("T")


class HungError(DamenetError):
    """The backend has not answered in time."""


class ClosedError(DamenetError):
    def __init__(self, message: str = "this Restorer is closed: make a new one") -> None:
        super().__init__(message)


class Watchdog:
    """Runs a backend's calls on one thread.

    A thread cannot be killed, and a second one would meet the same stuck GPU. So while a call that
    was given up on is still running, others fail at once; when it returns, work resumes.
    """

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._worker = Worker("damenet-inference")
        self._turn = threading.Lock()
        self._call: Future[Any] | None = None
        self._closed: Future[Any] = Future()
        self._hung = False
        self._times_s: dict[tuple[str, int], deque[float]] = {}

    @property
    def is_closed(self) -> bool:
        return self._closed.done()

    def call(self, network: str, pixels: int, timeout: Timeout, job: Callable[[], T]) -> T:
        """Do a `job` that runs this graph on so many pixels."""
        with self._turn:
            if self.is_closed:
                raise ClosedError
            if self._hung and self._call and not self._call.done():
                raise HungError("the backend is still not answering")
            if len(self._times_s) > _MOST_SIZES:
                self._times_s.clear()
            times_s = self._times_s.setdefault((network, pixels), deque(maxlen=5))
            limit_s = max(timeout.least_s, timeout.times * self._usual_s(times_s, pixels))
            self._hung = False
            self._call = call = self._worker.submit(lambda: _timed(job, times_s))
            # In slices, so that time spent suspended (Ctrl-Z, a closed lid) uses up only one.
            for _ in range(_SLICES):
                wait([call, self._closed], limit_s / _SLICES, FIRST_COMPLETED)
                if self.is_closed:
                    raise ClosedError
                if call.done():
                    self._call = None
                    return call.result()
            self._hung = True
            raise HungError(f"the {network} did not answer within {limit_s:.1f} s")

    def refuse(self) -> None:
        """Make every caller raise `ClosedError`, now and from now on."""
        if not self.is_closed:
            self._closed.set_result(None)

    def close(self, with_backend: bool) -> None:
        """Returns promptly even if the backend is hung; it is then closed if it ever returns."""
        self.refuse()
        if self._call:
            self.backend.interrupt()
        if with_backend:
            self._worker.submit(self.backend.close)
        self._worker.stop(_CLOSE_WAIT_S)

    def _usual_s(self, times_s: deque[float], pixels: int) -> float:
        if times_s:
            return statistics.median_low(times_s)
        return _START_UP_S + self.backend.slow_s_per_megapixel * pixels / 1e6


def _timed(job: Callable[[], T], times_s: deque[float]) -> T:
    # Late answers are timed too: that is how a machine that has slowed down is learnt.
    start = time.monotonic()
    outputs = job()
    times_s.append(time.monotonic() - start)
    return outputs


class WatchedBackend(Backend):
    """The watchdog's backend, as a caller with this timeout sees it."""

    def __init__(self, watchdog: Watchdog, timeout: Timeout) -> None:
        backend = watchdog.backend
        self.name, self.manifest, self.size = backend.name, backend.manifest, backend.size
        self.accelerated = backend.accelerated
        self._watchdog, self._timeout = watchdog, timeout

    def run(self, network: Network, inputs: Tensors) -> Tensors:
        pixels = max(tensor.size for tensor in inputs.values()) // 3
        job = partial(self._watchdog.backend.run, network, inputs)
        return self._watchdog.call(network, pixels, self._timeout, job)

    def run_chain(self, chain: Chain, inputs: Tensors, state: State) -> tuple[Tensors, State]:
        job = partial(self._watchdog.backend.run_chain, chain, inputs, state)
        name, pixels = " and ".join(chain.graphs), math.prod(chain.size_hw)
        return self._watchdog.call(name, pixels, self._timeout, job)
