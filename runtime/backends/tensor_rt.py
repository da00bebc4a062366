"""Run a bundle's engines with TensorRT 10.3 or later and pycuda.

A CUDA context is current only on the thread that pushed it. So one thread makes, uses and frees
everything on the GPU, and any other thread may call the backend. Ctrl-C reaches only the main
thread, and therefore never lands between a copy and its synchronisation.
"""

import contextlib
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from damenet.runtime.backends import nvidia
from damenet.runtime.backends.base import Backend, Tensors
from damenet.runtime.backends.engine_files import rebuild_advice, usable_engines
from damenet.runtime.backends.worker import Worker
from numpy.typing import NDArray

from damenet.bundle.manifest import Network, load_manifest
from damenet.errors import DamenetError

_CLOSE_WAIT_S = 1.0


class TensorRTBackend(Backend):
    name = "tensorrt"
    slow_s_per_megapixel = 0.2

    def __init__(self, bundle: Path) -> None:
        self.manifest = load_manifest(bundle)
        trt, cuda = nvidia.import_tensorrt(), nvidia.import_cuda()
        self.gpu = nvidia.describe_gpu(cuda)
        records = usable_engines(bundle, self.manifest, trt.__version__, self.gpu)
        self.size = self.manifest.size.model_copy(update={"fixed_hw": records["restorer"].size_hw})
        plans = {network: bundle / record.file for network, record in records.items()}

        self._device = device = _Device(trt, cuda)
        self._worker = Worker("damenet-gpu")
        # A context that is still pushed when its thread ends aborts the process.
        self._release = weakref.finalize(self, _release, self._worker, device)
        try:
            self._worker.submit(lambda: device.load(plans)).result()
        except BaseException as error:
            self.close()
            if isinstance(error, DamenetError):
                raise DamenetError(f"{error}: {rebuild_advice(bundle, self.manifest)}") from error
            if isinstance(error, cuda.Error):
                raise DamenetError(
                    f"CUDA failed while loading {bundle} ({error}): free some GPU memory, or "
                    "export for a smaller --size"
                ) from error
            raise

    def run(self, network: Network, inputs: Tensors) -> Tensors:
        if not self._release.alive:
            raise DamenetError("the TensorRT backend is closed")
        device = self._device
        return self._worker.submit(lambda: device.run(network, inputs)).result()

    def close(self) -> None:
        self._release()


def _release(worker: Worker, device: "_Device") -> None:
    worker.submit(device.release)
    worker.stop(_CLOSE_WAIT_S)


@dataclass(frozen=True, slots=True)
class _Buffer:
    network: Network
    name: str
    is_input: bool
    host: NDArray[Any]
    """Pinned, so that copies to and from it are asynchronous."""
    device: Any


class _Device:
    """Everything on the GPU. Only the worker's thread calls it.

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
        self._buffers: list[_Buffer] = []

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
            self._execute(network)

    def run(self, network: Network, inputs: Tensors) -> Tensors:
        for name, host in self._hosts(network, inputs=True).items():
            if (inputs[name].shape, inputs[name].dtype) != (host.shape, host.dtype):
                raise DamenetError(
                    f"the {network}'s engine takes {name} as {host.shape} {host.dtype}, "
                    f"not {inputs[name].shape} {inputs[name].dtype}"
                )
            np.copyto(host, inputs[name])
        self._execute(network)
        return {name: host.copy() for name, host in self._hosts(network, inputs=False).items()}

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
            while self._buffers:
                with contextlib.suppress(self._cuda.Error):
                    self._buffers[-1].device.free()
                    self._buffers[-1].host.base.free()  # type: ignore[union-attr]
                self._buffers.pop()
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
        for name in names:
            shape = tuple(self._executions[network].get_tensor_shape(name))
            dtype = self._trt.nptype(self._engines[network].get_tensor_dtype(name))
            host = self._cuda.pagelocked_zeros(shape, dtype)
            device = self._cuda.mem_alloc(host.nbytes)
            self._buffers.append(_Buffer(network, name, name in inputs, host, device))
            bound = self._executions[network].set_tensor_address(name, int(device))
            self._require(bound, f"bind {name}")

    def _execute(self, network: Network) -> None:
        try:
            for buffer in self._buffers:
                if buffer.network == network and buffer.is_input:
                    self._cuda.memcpy_htod_async(buffer.device, buffer.host, self._stream)
            started = self._executions[network].execute_async_v3(self._stream.handle)
            self._require(started, f"run the {network}")
            for buffer in self._buffers:
                if buffer.network == network and not buffer.is_input:
                    self._cuda.memcpy_dtoh_async(buffer.host, buffer.device, self._stream)
        finally:
            self._stream.synchronize()

    def _hosts(self, network: Network, inputs: bool) -> dict[str, NDArray[Any]]:
        return {
            buffer.name: buffer.host
            for buffer in self._buffers
            if buffer.network == network and buffer.is_input == inputs
        }

    def _require(self, succeeded: bool, action: str) -> None:
        if not succeeded:
            raise DamenetError(f"TensorRT could not {action} ({self._logger.take_errors()})")
