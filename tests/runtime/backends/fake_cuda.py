"""Stand-ins for `cuda.bindings.driver` and `pycuda.driver` that are as strict as the real ones.

Copies and launches wait in the stream until it is synchronised, and every use of the GPU notes
whether the context was current.
"""

import ctypes
import enum
import functools
import threading
from collections import Counter
from types import ModuleType, SimpleNamespace

import numpy as np

_APART = 1 << 32


class Gpu:
    """What both fakes share, and what a test reads and sets."""

    def __init__(self):
        self.name = "Orin"
        self.multiprocessors = 8
        self.memory = {}
        self.queue = []
        self.copied = []
        """The size of each copy between the host and the GPU."""
        self.made = Counter()
        self.events = []
        self.misuses = []
        self.threads = set()
        self.failing = set()
        """Names of calls that fail."""
        self.before_launch = self.during_build = lambda: None
        self.builds = []
        self._current = threading.local()

    def use(self, event):
        self.events.append(event)
        self.threads.add(threading.get_ident())
        if not getattr(self._current, "depth", 0):
            self.misuses.append(f"{event} without a current context")

    def push(self, step):
        self._current.depth = getattr(self._current, "depth", 0) + step

    def allocate(self, size):
        self.use("allocate")
        self.made["device"] += 1
        address = self.made["device"] * _APART
        self.memory[address] = bytearray(size)
        return address

    def free(self, address):
        self.use("free buffer")
        del self.memory[address]

    def at(self, address, size):
        block, offset = divmod(address, _APART)
        return memoryview(self.memory[block * _APART])[offset : offset + size]

    def copy(self, to, source, crosses=True):
        self.use("copy")
        assert len(to) == len(source)

        def copy():
            to[:] = source
            self.copied += [len(to)] * crosses

        self.queue.append(copy)

    def synchronize(self):
        """Whether it succeeds."""
        self.use("synchronize")
        queue, self.queue = self.queue, []
        for operation in () if "synchronize" in self.failing else queue:
            operation()
        return "synchronize" not in self.failing


def fake_pycuda(gpu):
    class Error(Exception):
        pass

    def check(call):
        if call in gpu.failing:
            raise Error(f"{call} failed")

    class Context:
        def push(self):
            gpu.push(1)

        @staticmethod
        def pop():
            gpu.use("pop")
            gpu.push(-1)

    class Device:
        def __init__(self, number):
            assert number == 0

        def name(self):
            return gpu.name

        def compute_capability(self):
            return 8, 7

        def get_attribute(self, attribute):
            return {16: gpu.multiprocessors}[attribute]

        def retain_primary_context(self):
            return Context()

    class Stream:
        def __init__(self):
            gpu.use("stream")
            self.handle = 7

        def __del__(self):
            gpu.use("free stream")

    class Event:
        def __init__(self, flags):
            assert flags == 1

        def record(self, stream):
            assert isinstance(stream, Stream)

        @staticmethod
        def synchronize():
            if not gpu.synchronize():
                check("synchronize")

    class DeviceAllocation:
        def __init__(self, size):
            check("mem_alloc")
            self._address = gpu.allocate(size)

        def __int__(self):
            return self._address

        def free(self):
            gpu.free(self._address)

    class PagelockedHostAllocation(bytearray):
        def free(self):
            gpu.use("free buffer")

    def pagelocked_zeros(shape, dtype):
        gpu.use("allocate")
        gpu.made["pinned"] += 1
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        return np.ndarray(shape, dtype, buffer=PagelockedHostAllocation(size))

    def memcpy_htod_async(dest, src, stream):
        assert isinstance(src.base, PagelockedHostAllocation) and isinstance(stream, Stream)
        gpu.copy(gpu.at(dest, src.nbytes), memoryview(src.base))

    def memcpy_dtoh_async(dest, src, stream):
        assert isinstance(dest.base, PagelockedHostAllocation) and isinstance(stream, Stream)
        gpu.copy(memoryview(dest.base), gpu.at(src, dest.nbytes))

    def memcpy_dtod_async(dest, src, size, stream):
        gpu.copy(gpu.at(dest, size), gpu.at(src, size), crosses=False)

    module = ModuleType("pycuda.driver")
    vars(module).update(
        Error=Error,
        Device=Device,
        Stream=Stream,
        Event=Event,
        event_flags=SimpleNamespace(BLOCKING_SYNC=1),
        memcpy_dtod_async=memcpy_dtod_async,
        init=lambda: check("init"),
        device_attribute=SimpleNamespace(MULTIPROCESSOR_COUNT=16),
        mem_alloc=DeviceAllocation,
        pagelocked_zeros=pagelocked_zeros,
        memcpy_htod_async=memcpy_htod_async,
        memcpy_dtoh_async=memcpy_dtoh_async,
    )
    return module


CUDA_ENUMS = {
    "CUresult": {"CUDA_SUCCESS": 0, "CUDA_ERROR_UNKNOWN": 999},
    "CUdevice_attribute": {
        "CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT": 16,
        "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR": 75,
        "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR": 76,
    },
    "CUstream_flags": {"CU_STREAM_NON_BLOCKING": 1},
    "CUevent_flags": {"CU_EVENT_BLOCKING_SYNC": 1},
    "CUstreamCaptureMode": {"CU_STREAM_CAPTURE_MODE_THREAD_LOCAL": 1},
}


def fake_cuda_python(gpu):
    """Each function gives a status and then its results. A capture takes work off the queue."""
    module, pinned, graphs = ModuleType("cuda.bindings.driver"), {}, {}
    vars(module).update({name: enum.IntEnum(name, values) for name, values in CUDA_ENUMS.items()})

    def allocate_pinned(bytesize):
        gpu.use("allocate")
        gpu.made["pinned"] += 1
        memory = ctypes.create_string_buffer(bytesize)
        pinned[ctypes.addressof(memory)] = memoryview(memory).cast("B")
        return ctypes.addressof(memory)

    def end_capture(stream):
        gpu.use("capture")
        gpu.made["graph"] += 1
        graphs[gpu.made["graph"]], gpu.queue = gpu.queue, []
        return gpu.made["graph"]

    def launch(graph, stream):
        gpu.use("replay")
        gpu.before_launch()
        gpu.queue += () if "launch" in gpu.failing else graphs[graph]

    def synchronize(event):
        gpu.synchronize()

    functions = {
        "cuInit": lambda flags: None,
        "cuDeviceGet": lambda ordinal: ordinal,
        "cuDeviceGetName": lambda length, dev: gpu.name.encode().ljust(length, b"\0"),
        "cuDeviceGetAttribute": lambda kind, dev: {16: gpu.multiprocessors, 75: 8, 76: 7}[kind],
        "cuDevicePrimaryCtxRetain": lambda dev: 3,
        "cuCtxPushCurrent": lambda ctx: gpu.push(1),
        "cuCtxPopCurrent": lambda: gpu.use("pop") or gpu.push(-1),
        "cuStreamCreate": lambda flags: gpu.use("stream") or 7,
        "cuStreamDestroy": lambda stream: gpu.use("free stream"),
        "cuEventCreate": lambda flags: 5,
        "cuEventDestroy": lambda event: None,
        "cuEventRecord": lambda event, stream: None,
        "cuEventSynchronize": synchronize,
        "cuMemAlloc": lambda bytesize: gpu.allocate(bytesize),
        "cuMemFree": lambda address: gpu.free(address),
        "cuMemAllocHost": allocate_pinned,
        "cuMemFreeHost": lambda address: gpu.use("free buffer"),
        "cuMemcpyHtoDAsync": lambda to, host, size, _: gpu.copy(gpu.at(to, size), pinned[host]),
        "cuMemcpyDtoHAsync": lambda host, at, size, _: gpu.copy(pinned[host], gpu.at(at, size)),
        "cuMemcpyDtoDAsync": lambda to, at, n, _: gpu.copy(gpu.at(to, n), gpu.at(at, n), False),
        "cuStreamBeginCapture": lambda stream, mode: None,
        "cuStreamEndCapture": end_capture,
        "cuGraphInstantiate": lambda graph, flags: graph,
        "cuGraphLaunch": launch,
        "cuGraphDestroy": lambda graph: None,
        "cuGraphExecDestroy": lambda graph: graphs.pop(graph).clear(),
    }
    failures = {
        "cuInit": "init",
        "cuMemAlloc": "mem_alloc",
        "cuEventSynchronize": "synchronize",
        "cuStreamBeginCapture": "capture",
        "cuGraphLaunch": "launch",
    }

    def with_status(name, function):
        @functools.wraps(function)
        def call(*arguments):
            result = function(*arguments)
            return module.CUresult(999 if failures.get(name) in gpu.failing else 0), result

        return call

    vars(module).update({name: with_status(name, each) for name, each in functions.items()})
    return module
