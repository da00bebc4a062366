"""Stop waiting for a backend that has hung, without mistaking a slow one for it."""

import statistics
import threading
import time
from collections import deque
from concurrent.futures import Future, wait
from typing import NamedTuple

from damenet.runtime.backends.base import Backend, Tensors
from damenet.runtime.backends.worker import Worker

from damenet.bundle.manifest import NETWORKS, Network
from damenet.errors import DamenetError


class Patience(NamedTuple):
    """A call has hung once it takes both `least_s` and `times` its usual time."""

    least_s: float
    times: float


LIVE_PATIENCE = Patience(least_s=1.0, times=5)
FILE_PATIENCE = Patience(least_s=15.0, times=30)
_START_UP_S = 0.4
_SLICES = 10
_CLOSE_WAIT_S = 1.2


class HungError(DamenetError):
    """The backend has not answered in time."""


class Watchdog:
    """Runs a backend's calls on one thread.

    A thread cannot be killed, and a second one would meet the same stuck GPU. So while a call that
    was given up on is still running, others fail at once; when it returns, work resumes.
    """

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._worker = Worker("damenet-inference")
        self._turn = threading.Lock()
        self._call: Future[Tensors] | None = None
        self._hung = False
        self._pixels = dict.fromkeys(NETWORKS, 0)
        self._times_s = {network: deque[float](maxlen=5) for network in NETWORKS}

    def run(self, network: Network, inputs: Tensors, patience: Patience) -> Tensors:
        with self._turn:
            if self._hung and self._call and not self._call.done():
                raise HungError("the backend is still not answering")
            limit_s = max(patience.least_s, patience.times * self._usual_s(network, inputs))
            self._hung = False
            self._call = call = self._worker.submit(lambda: self._timed(network, inputs))
            # In slices, so that time spent suspended (Ctrl-Z, a closed lid) uses up only one.
            for _ in range(_SLICES):
                if wait([call], limit_s / _SLICES).done:
                    self._call = None
                    return call.result()
            self._hung = True
            raise HungError(f"the {network} did not answer within {limit_s:.1f} s")

    def close(self, with_backend: bool) -> None:
        """Returns promptly even if the backend is hung; it is then closed if it ever returns."""
        if self._call:
            self.backend.interrupt()
        if with_backend:
            self._worker.submit(self.backend.close)
        self._worker.stop(_CLOSE_WAIT_S)

    def _usual_s(self, network: Network, inputs: Tensors) -> float:
        pixels = inputs["frame" if network == "restorer" else "crops"].size // 3
        if pixels != self._pixels[network]:
            self._pixels[network] = pixels
            self._times_s[network].clear()
        if self._times_s[network]:
            return statistics.median_low(self._times_s[network])
        return _START_UP_S + self.backend.slow_s_per_megapixel * pixels / 1e6

    def _timed(self, network: Network, inputs: Tensors) -> Tensors:
        # Late answers are timed too: that is how a machine that has slowed down is learnt.
        start = time.monotonic()
        outputs = self.backend.run(network, inputs)
        self._times_s[network].append(time.monotonic() - start)
        return outputs


class WatchedBackend(Backend):
    """The watchdog's backend, as a caller with this much patience sees it."""

    def __init__(self, watchdog: Watchdog, patience: Patience) -> None:
        backend = watchdog.backend
        self.name, self.manifest, self.size = backend.name, backend.manifest, backend.size
        self._watchdog, self._patience = watchdog, patience

    def run(self, network: Network, inputs: Tensors) -> Tensors:
        return self._watchdog.run(network, inputs, self._patience)
