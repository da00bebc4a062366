"""Everything that the TensorRT backend holds on the GPU: engines, buffers and streams' state."""

import contextlib
import math
import weakref
from collections import defaultdict, deque
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from damenet.bundle.manifest import Network
from damenet.errors import DamenetError
from damenet.runtime.backends import nvidia
from damenet.runtime.backends.base import Tensors


@dataclass(frozen=True, eq=False)
class DeviceTensor:
    """A tensor in GPU memory. Nothing writes there again until this object is dropped."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    memory: Any

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, slots=True)
class _Buffer:
    is_input: bool
    host: NDArray[Any]
    """Pinned, so that copies to and from it are asynchronous."""
    device: Any


class Device:
    """Only the backend's GPU thread calls it.

    TensorRT frees an object when its last reference goes. They are never put in local variables,
    where a traceback would keep them alive past the context.
    """

    def __init__(self, trt: Any, cuda: Any) -> None:
        self._trt, self._cuda = trt, cuda
        self._logger = nvidia.tensorrt_logger(trt)
        self._context: Any = None
        self._stream: Any = None
        self._runtime: Any = None
        self._engines: dict[Network, Any] = {}
        self._executions: dict[Network, Any] = {}
        self._buffers: dict[Network, dict[str, _Buffer]] = {}
        self._allocations: list[Any] = []
        self._spare: dict[int, deque[Any]] = defaultdict(deque)
        """By size in bytes, the memory of dropped `DeviceTensor`s. Any thread may add to it."""

    def load(self, plans: dict[Network, Path]) -> None:
        # TensorRT works in the primary context; a fresh one gives "invalid resource handle".
        context = self._cuda.Device(0).retain_primary_context()
        context.push()
        self._context = context
        self._stream = self._cuda.Stream()
        self._runtime = self._trt.Runtime(self._logger)
        for network, path in plans.items():
            self._engines[network] = self._runtime.deserialize_cuda_engine(path.read_bytes())
            self._require(self._engines[network] is not None, f"load {path}")
            self._executions[network] = self._engines[network].create_execution_context()
            self._require(self._executions[network] is not None, f"prepare {path}")
            self._bind(network)
            # The first run loads kernels. It should not fall on a frame in flight.
            zeros = {name: buffer.host for name, buffer in self._buffers[network].items()}
            self.run(network, zeros, (), ())

    def tensors(self, network: Network) -> dict[str, tuple[tuple[int, ...], str]]:
        buffers = self._buffers[network].items()
        return {name: (buffer.host.shape, buffer.host.dtype.name) for name, buffer in buffers}

    def run(
        self,
        network: Network,
        inputs: Tensors,
        keep: Collection[str],
        fetch: Collection[str] | None,
    ) -> tuple[Tensors, dict[str, DeviceTensor]]:
        """As `Backend.run_resident`. With no `fetch`, every output is fetched."""
        buffers = self._buffers[network]
        placed: dict[str, DeviceTensor] = {}
        uploads = []
        for name, buffer in buffers.items():
            if not buffer.is_input:
                continue
            given: Any = inputs[name]
            host = buffer.host
            if (given.shape, given.dtype) != (host.shape, host.dtype):
                raise DamenetError(
                    f"the {network}'s engine takes {name} as {host.shape} {host.dtype}, "
                    f"not {given.shape} {given.dtype}"
                )
            if isinstance(given, DeviceTensor):
                placed[name] = given
            else:
                np.copyto(host, given)
                uploads.append(name)
        placed |= {name: self._lend(buffers[name].host) for name in keep if name not in placed}
        if fetch is None:
            fetch = [name for name, buffer in buffers.items() if not buffer.is_input]
        self._execute(network, placed, uploads, fetch)
        fetched = {name: buffers[name].host.copy() for name in fetch}
        return fetched, {name: placed[name] for name in keep}

    def release(self) -> None:
        if self._context is None:
            return
        # After a GPU fault every CUDA call fails, and the context must be popped all the same.
        try:
            with contextlib.suppress(self._cuda.Error):
                if self._stream is not None:
                    self._stream.synchronize()
            self._executions.clear()
            self._engines.clear()
            self._runtime = None
            hosts = [each.host.base for graph in self._buffers.values() for each in graph.values()]
            for memory in (*self._allocations, *hosts):
                with contextlib.suppress(self._cuda.Error):
                    memory.free()  # type: ignore[union-attr]
            self._allocations.clear()
            self._buffers.clear()
            self._stream = None
        finally:
            self._context.pop()
            self._context = None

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
        buffers = self._buffers[network] = {}
        for name in names:
            shape = tuple(self._executions[network].get_tensor_shape(name))
            dtype = self._trt.nptype(self._engines[network].get_tensor_dtype(name))
            device = self._allocate(math.prod(shape) * np.dtype(dtype).itemsize)
            buffers[name] = _Buffer(
                name in inputs, self._cuda.pagelocked_zeros(shape, dtype), device
            )

    def _allocate(self, size: int) -> Any:
        self._allocations.append(self._cuda.mem_alloc(size))
        return self._allocations[-1]

    def _lend(self, like: NDArray[Any]) -> DeviceTensor:
        spare = self._spare[like.nbytes]
        memory = spare.pop() if spare else self._allocate(like.nbytes)
        tensor = DeviceTensor(like.shape, like.dtype, memory)
        weakref.finalize(tensor, spare.append, memory)
        return tensor

    def _execute(
        self,
        network: Network,
        placed: dict[str, DeviceTensor],
        uploads: Collection[str],
        downloads: Collection[str],
    ) -> None:
        """Tensors that are not `placed` use the graph's own buffers."""
        buffers = self._buffers[network]
        places = {n: placed[n].memory if n in placed else b.device for n, b in buffers.items()}
        for name, memory in places.items():
            bound = self._executions[network].set_tensor_address(name, int(memory))
            self._require(bound, f"bind {name}")
        try:
            for name in uploads:
                self._cuda.memcpy_htod_async(places[name], buffers[name].host, self._stream)
            started = self._executions[network].execute_async_v3(self._stream.handle)
            self._require(started, f"run the {network}")
            for name in downloads:
                self._cuda.memcpy_dtoh_async(buffers[name].host, places[name], self._stream)
        finally:
            self._stream.synchronize()

    def _require(self, succeeded: bool, action: str) -> None:
        if not succeeded:
            raise DamenetError(f"TensorRT could not {action} ({self._logger.take_errors()})")
