"""Everything that the TensorRT backend holds on the GPU: engines, buffers and streams' state.

Each tensor has one buffer, which all engines share by name, so they hand tensors on with no copy.
An engine's addresses never change, which makes it safe to record in several CUDA graphs.
"""

import contextlib
import logging
import math
import weakref
from collections import defaultdict, deque
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from damenet.bundle.manifest import Network
from damenet.bundle.tensors import LAST
from damenet.errors import DamenetError
from damenet.runtime.backends import nvidia
from damenet.runtime.backends.base import OPTIONAL_INPUTS, Chain, State, Tensors
from damenet.runtime.backends.cuda import Cuda, Replay

_MOST_RECORDINGS = 256

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class DeviceState:
    """A block of GPU memory with a stream's `last_` tensors, unwritten until this is dropped.

    A frame reads one block and writes another, so a stream alternates between two.
    """

    address: int


@dataclass(frozen=True, eq=False)
class _Buffer:
    host: NDArray[Any]
    address: int


class _Job(NamedTuple):
    """All that one submission does. A job that comes again is replayed."""

    graphs: tuple[Network, ...]
    uploads: tuple[_Buffer, ...]
    copies_in: tuple[tuple[int, int, int], ...]
    copies_out: tuple[tuple[int, int, int], ...]
    downloads: tuple[_Buffer, ...]


class Device:
    """Only the backend's GPU thread calls it.

    TensorRT frees an object when its last reference goes. They are never put in local variables,
    where a traceback would keep them alive past the context.
    """

    def __init__(self, trt: Any, cuda: Cuda) -> None:
        self._trt, self._cuda = trt, cuda
        self._logger = nvidia.tensorrt_logger(trt)
        self._runtime: Any = None
        self._engines: dict[Network, Any] = {}
        self._executions: dict[Network, Any] = {}
        self._buffers: dict[tuple[str, tuple[int, ...], Any], _Buffer] = {}
        self._inputs: dict[Network, dict[str, _Buffer]] = {}
        self._outputs: dict[Network, dict[str, _Buffer]] = {}
        self._replays: dict[_Job, Replay] = {}
        self._spare: dict[int, deque[int]] = defaultdict(deque)
        """By size in bytes, the blocks of dropped states. Any thread may add to it."""

    def load(self, plans: dict[Network, Path]) -> None:
        self._cuda.open()
        self._runtime = self._trt.Runtime(self._logger)
        for network, path in plans.items():
            self._engines[network] = self._runtime.deserialize_cuda_engine(path.read_bytes())
            self._require(self._engines[network] is not None, f"load {path}")
            self._executions[network] = self._engines[network].create_execution_context()
            self._require(self._executions[network] is not None, f"prepare {path}")
            self._bind(network)
            # The first run loads kernels. It cannot be recorded, and should not fall on a frame.
            self._queue(_Job((network,), tuple(self._inputs[network].values()), (), (), ()))
            self._cuda.wait()

    def tensors(self, network: Network) -> dict[str, tuple[tuple[int, ...], str]]:
        buffers = (self._inputs[network] | self._outputs[network]).items()
        return {name: (buffer.host.shape, buffer.host.dtype.name) for name, buffer in buffers}

    def run(self, chain: Chain, inputs: Tensors, state: State) -> tuple[Tensors, State]:
        """As `Backend.run_chain`, with one submission and one wait."""
        taken: dict[str, _Buffer] = {}
        made: dict[str, _Buffer] = {}
        for graph in chain.graphs:
            taken |= {name: each for name, each in self._inputs[graph].items() if name not in made}
            made |= self._outputs[graph]
        kept = [name for name in taken if name.startswith(LAST) and state]
        is_resident = isinstance(state, DeviceState)
        given = inputs if is_resident else {**inputs, **state}
        absent = (OPTIONAL_INPUTS - given.keys()) | set(kept if is_resident else ())
        uploads = [_staged(name, given[name], taken[name]) for name in taken if name not in absent]

        sizes = [taken[name].host.nbytes for name in kept]
        new_state = self._lent(sum(sizes)) if kept else state
        copies_in, copies_out, offset = [], [], 0
        for name, size in zip(kept, sizes, strict=True):
            if is_resident:
                copies_in.append((taken[name].address, state.address + offset, size))
            source = made[name.removeprefix(LAST)].address
            copies_out.append((new_state.address + offset, source, size))
            offset += size
        downloads = tuple(made[name] for name in chain.fetch)
        job = _Job(chain.graphs, tuple(uploads), tuple(copies_in), tuple(copies_out), downloads)
        try:
            self._replay(job)()
        finally:
            self._cuda.wait()
        return {name: made[name].host.copy() for name in chain.fetch}, new_state

    def release(self) -> None:
        try:
            if self._runtime is not None:
                with contextlib.suppress(self._cuda.Error):
                    self._cuda.wait()
            for held in (self._replays, self._executions, self._engines, self._buffers):
                held.clear()
            self._runtime, self._inputs, self._outputs = None, {}, {}
        finally:
            self._cuda.close()

    def _bind(self, network: Network) -> None:
        count = self._engines[network].num_io_tensors
        names = [self._engines[network].get_tensor_name(index) for index in range(count)]
        mode = self._trt.TensorIOMode.INPUT
        inputs = [name for name in names if self._engines[network].get_tensor_mode(name) == mode]
        for name in inputs:
            if -1 in tuple(self._engines[network].get_tensor_shape(name)):
                largest = self._engines[network].get_tensor_profile_shape(name, 0)[-1]
                shaped = self._executions[network].set_input_shape(name, largest)
                self._require(shaped, f"set the shape of {name}")
        self._inputs[network], self._outputs[network] = {}, {}
        for name in names:
            shape = tuple(self._executions[network].get_tensor_shape(name))
            dtype = np.dtype(self._trt.nptype(self._engines[network].get_tensor_dtype(name)))
            if (key := (name, shape, dtype)) not in self._buffers:
                address = self._cuda.allocate(math.prod(shape) * dtype.itemsize)
                self._buffers[key] = _Buffer(self._cuda.pinned(shape, dtype), address)
            (self._inputs if name in inputs else self._outputs)[network][name] = self._buffers[key]
            bound = self._executions[network].set_tensor_address(name, self._buffers[key].address)
            self._require(bound, f"bind {name}")

    def _lent(self, size: int) -> DeviceState:
        spare = self._spare[size]
        state = DeviceState(spare.pop() if spare else self._cuda.allocate(size))
        weakref.finalize(state, spare.append, state.address)
        return state

    def _replay(self, job: _Job) -> Replay:
        queue = partial(self._queue, job)
        if job not in self._replays and len(self._replays) < _MOST_RECORDINGS:
            try:
                self._replays[job] = self._cuda.recorded(queue)
            except (self._cuda.Error, DamenetError) as error:
                _log.info("%s cannot be replayed as a CUDA graph: %s", job.graphs[0], error)
                self._replays[job] = queue
        return self._replays.get(job, queue)

    def _queue(self, job: _Job) -> None:
        for buffer in job.uploads:
            self._cuda.upload(buffer.address, buffer.host)
        for copy in job.copies_in:
            self._cuda.copy(*copy)
        for graph in job.graphs:
            started = self._executions[graph].execute_async_v3(self._cuda.stream)
            self._require(started, f"run the {graph}")
        for copy in job.copies_out:
            self._cuda.copy(*copy)
        for buffer in job.downloads:
            self._cuda.download(buffer.host, buffer.address)

    def _require(self, succeeded: bool, action: str) -> None:
        if not succeeded:
            raise DamenetError(f"TensorRT could not {action} ({self._logger.take_errors()})")


def _staged(name: str, given: NDArray[Any], buffer: _Buffer) -> _Buffer:
    host = buffer.host
    if (given.shape, given.dtype) != (host.shape, host.dtype):
        raise DamenetError(
            f"the engine takes {name} as {host.shape} {host.dtype}, not {given.shape} {given.dtype}"
        )
    np.copyto(host, given)
    return buffer
