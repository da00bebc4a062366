"""The few CUDA calls that engines need, through either of two bindings.

One thread makes every call. Copies and launches are queued in order, and `wait` sleeps until they
are done, where a plain synchronisation would spin on a core.
"""

import ctypes
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Replay = Callable[[], None]


class Cuda(ABC):
    """The first visible GPU. TensorRT works in its primary context, and fails in a fresh one."""

    Error: type[Exception]
    gpu: str
    """Every Orin calls itself "Orin", so the name alone would not say where an engine belongs."""
    stream: int

    def __init__(self) -> None:
        self._freeing: list[Callable[[], object]] = []

    @abstractmethod
    def open(self) -> None: ...

    @abstractmethod
    def allocate(self, size: int) -> int: ...

    @abstractmethod
    def pinned(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Zeros in the host's memory, to and from which copies are asynchronous."""

    @abstractmethod
    def upload(self, address: int, pinned: NDArray[Any]) -> None: ...

    @abstractmethod
    def download(self, pinned: NDArray[Any], address: int) -> None: ...

    @abstractmethod
    def copy(self, address: int, source: int, size: int) -> None: ...

    @abstractmethod
    def wait(self) -> None: ...

    def recorded(self, queue: Callable[[], None]) -> Replay:
        """A call that queues the same work: as one CUDA graph, where the bindings have them."""
        return queue

    def close(self) -> None:
        """Frees all, last first. After a fault every call fails, and the context must still go."""
        while self._freeing:
            with suppress(self.Error):
                self._freeing.pop()()

    def _describe(self, name: str, major: int, minor: int, multiprocessors: int) -> None:
        self.gpu = f"{name} (SM {major}.{minor}, {multiprocessors} multiprocessors)"


class CudaPython(Cuda):
    class Error(Exception):
        pass

    def __init__(self, driver: Any) -> None:
        super().__init__()
        self._driver = driver
        self._call("cuInit", 0)
        self._device = self._call("cuDeviceGet", 0)
        name = self._call("cuDeviceGetName", 256, self._device).partition(b"\0")[0].decode()
        keys = ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "MULTIPROCESSOR_COUNT")
        kinds = (getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{key}") for key in keys)
        self._describe(name, *(self._call("cuDeviceGetAttribute", k, self._device) for k in kinds))

    def open(self) -> None:
        driver = self._driver
        self._call("cuCtxPushCurrent", self._call("cuDevicePrimaryCtxRetain", self._device))
        self._freeing.append(lambda: self._call("cuCtxPopCurrent"))
        flags = driver.CUstream_flags.CU_STREAM_NON_BLOCKING
        self.stream = int(self._made("cuStreamCreate", "cuStreamDestroy", flags))
        flags = driver.CUevent_flags.CU_EVENT_BLOCKING_SYNC
        self._done = self._made("cuEventCreate", "cuEventDestroy", flags)

    def allocate(self, size: int) -> int:
        return int(self._made("cuMemAlloc", "cuMemFree", size))

    def pinned(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        address = int(self._made("cuMemAllocHost", "cuMemFreeHost", size))
        ctypes.memset(address, 0, size)
        return np.ndarray(shape, dtype, memoryview((ctypes.c_char * size).from_address(address)))

    def upload(self, address: int, pinned: NDArray[Any]) -> None:
        self._call("cuMemcpyHtoDAsync", address, pinned.ctypes.data, pinned.nbytes, self.stream)

    def download(self, pinned: NDArray[Any], address: int) -> None:
        self._call("cuMemcpyDtoHAsync", pinned.ctypes.data, address, pinned.nbytes, self.stream)

    def copy(self, address: int, source: int, size: int) -> None:
        self._call("cuMemcpyDtoDAsync", address, source, size, self.stream)

    def wait(self) -> None:
        self._call("cuEventRecord", self._done, self.stream)
        self._call("cuEventSynchronize", self._done)

    def recorded(self, queue: Callable[[], None]) -> Replay:
        # By default a capture would make other threads' CUDA calls fail, a detector's included.
        mode = self._driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        self._call("cuStreamBeginCapture", self.stream, mode)
        try:
            queue()
        finally:
            graph = self._made("cuStreamEndCapture", "cuGraphDestroy", self.stream)
        ready = self._made("cuGraphInstantiate", "cuGraphExecDestroy", graph, 0)
        return lambda: self._call("cuGraphLaunch", ready, self.stream)

    def _made(self, making: str, freeing: str, *arguments: Any) -> Any:
        made = self._call(making, *arguments)
        self._freeing.append(lambda: self._call(freeing, made))
        return made

    def _call(self, function: str, *arguments: Any) -> Any:
        try:
            status, *results = getattr(self._driver, function)(*arguments)
        except RuntimeError as error:  # the driver's library is missing, or lacks the function
            raise self.Error(str(error)) from error
        if status != self._driver.CUresult.CUDA_SUCCESS:
            raise self.Error(f"{function} failed with {status.name}")
        return results[0] if results else None


class PyCuda(Cuda):
    def __init__(self, driver: Any) -> None:
        super().__init__()
        self._driver, self.Error = driver, driver.Error
        driver.init()
        self._device = device = driver.Device(0)
        count = device.get_attribute(driver.device_attribute.MULTIPROCESSOR_COUNT)
        self._describe(device.name(), *device.compute_capability(), count)  # type: ignore[call-arg]

    def open(self) -> None:
        context = self._device.retain_primary_context()
        context.push()
        self._freeing.append(context.pop)
        self._freeing.append(self._drop_stream)
        self._stream = self._driver.Stream()
        self.stream = self._stream.handle
        self._done = self._driver.Event(self._driver.event_flags.BLOCKING_SYNC)

    def allocate(self, size: int) -> int:
        memory = self._driver.mem_alloc(size)
        self._freeing.append(memory.free)
        return int(memory)

    def pinned(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        array = self._driver.pagelocked_zeros(shape, dtype)
        self._freeing.append(array.base.free)
        return array

    def upload(self, address: int, pinned: NDArray[Any]) -> None:
        self._driver.memcpy_htod_async(address, pinned, self._stream)

    def download(self, pinned: NDArray[Any], address: int) -> None:
        self._driver.memcpy_dtoh_async(pinned, address, self._stream)

    def copy(self, address: int, source: int, size: int) -> None:
        self._driver.memcpy_dtod_async(address, source, size, self._stream)

    def wait(self) -> None:
        self._done.record(self._stream)
        self._done.synchronize()

    def _drop_stream(self) -> None:
        self._done = self._stream = None
