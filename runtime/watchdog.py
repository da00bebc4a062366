"""Stop waiting for a backend that has hung, without mistaking a slow one for it."""

import statistics
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from typing import Any, NamedTuple, TypeVar

from damenet.bundle.manifest import Network
from damenet.core.frames import Floats
from damenet.core.planes import Planes
from damenet.errors import DamenetError
from damenet.runtime.backends.base import Backend, Resident, Tensors
from damenet.runtime.backends.worker import Worker


class Patience(NamedTuple):
    """A call has hung once it takes both `least_s` and `times` its usual time."""

    least_s: float
    times: float


LIVE_PATIENCE = Patience(least_s=1.0, times=5)
FILE_PATIENCE = Patience(least_s=15.0, times=30)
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

    def run(self, network: Network, inputs: Tensors, patience: Patience) -> Tensors:
        return self.call(network, inputs, patience, lambda: self.backend.run(network, inputs))

    def call(self, network: str, inputs: Tensors, patience: Patience, job: Callable[[], T]) -> T:
        """Do a `job` that runs this graph on these inputs."""
        with self._turn:
            if self.is_closed:
                raise ClosedError
            if self._hung and self._call and not self._call.done():
                raise HungError("the backend is still not answering")
            pixels = _pixels(inputs)
            if len(self._times_s) > _MOST_SIZES:
                self._times_s.clear()
            times_s = self._times_s.setdefault((network, pixels), deque(maxlen=5))
            limit_s = max(patience.least_s, patience.times * self._usual_s(times_s, pixels))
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


def _pixels(inputs: Tensors) -> int:
    return max(getattr(tensor, "size", 0) for tensor in inputs.values()) // 3


def _timed(job: Callable[[], T], times_s: deque[float]) -> T:
    # Late answers are timed too: that is how a machine that has slowed down is learnt.
    start = time.monotonic()
    outputs = job()
    times_s.append(time.monotonic() - start)
    return outputs


class WatchedBackend(Backend):
    """The watchdog's backend, as a caller with this much patience sees it."""

    def __init__(self, watchdog: Watchdog, patience: Patience) -> None:
        backend = watchdog.backend
        self.name, self.manifest, self.size = backend.name, backend.manifest, backend.size
        self.on_gpu = backend.on_gpu
        self._watchdog, self._patience = watchdog, patience

    def run(self, network: Network, inputs: Tensors) -> Tensors:
        return self._watchdog.run(network, inputs, self._patience)

    def follow(self, planes: Planes, last_output: Planes) -> Floats:
        return self._watchdog.backend.follow(planes, last_output)

    def run_resident(
        self, name: Network, inputs: Tensors, keep: Collection[str], fetch: Collection[str]
    ) -> tuple[Tensors, Mapping[str, Resident]]:
        job = partial(self._watchdog.backend.run_resident, name, inputs, keep, fetch)
        return self._watchdog.call(name, inputs, self._patience, job)
