"""A stand-in for `pycuda.driver` that is as strict as the real one.

Copies and launches wait in the stream until it is synchronised, and every use of the GPU notes
whether the context was current.
"""

import threading
from collections import Counter
from types import ModuleType, SimpleNamespace

import numpy as np


class Gpu:
    """What both fakes share, and what a test reads and sets."""

    def __init__(self):
        self.name = "Orin"
        self.multiprocessors = 8
        self.memory = {}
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


def fake_cuda(gpu):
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
            gpu.queue = []

        def synchronize(self):
            gpu.use("synchronize")
            queue, gpu.queue = gpu.queue, []
            if "synchronize" in gpu.failing:
                del self, queue  # a real call leaves no Python frame for a traceback to keep
                check("synchronize")
            for operation in queue:
                operation()

        def __del__(self):
            gpu.use("free stream")

    class DeviceAllocation:
        def __init__(self, size):
            check("mem_alloc")
            gpu.use("allocate")
            gpu.made["device"] += 1
            self._address = gpu.made["device"]
            gpu.memory[self._address] = bytearray(size)

        def __int__(self):
            return self._address

        def free(self):
            gpu.use("free buffer")
            del gpu.memory[self._address]

    class PagelockedHostAllocation(bytearray):
        def free(self):
            gpu.use("free buffer")

    def pagelocked_zeros(shape, dtype):
        gpu.use("allocate")
        gpu.made["pinned"] += 1
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        return np.ndarray(shape, dtype, buffer=PagelockedHostAllocation(size))

    def memcpy_htod_async(dest, src, stream):
        gpu.use("copy")
        assert isinstance(src.base, PagelockedHostAllocation) and isinstance(stream, Stream)
        gpu.queue.append(lambda: gpu.memory[int(dest)].__setitem__(slice(None), src.base))

    def memcpy_dtoh_async(dest, src, stream):
        gpu.use("copy")
        assert isinstance(dest.base, PagelockedHostAllocation) and isinstance(stream, Stream)
        gpu.queue.append(lambda: dest.base.__setitem__(slice(None), gpu.memory[int(src)]))

    module = ModuleType("pycuda.driver")
    vars(module).update(
        Error=Error,
        Device=Device,
        Stream=Stream,
        init=lambda: check("init"),
        device_attribute=SimpleNamespace(MULTIPROCESSOR_COUNT=16),
        mem_alloc=DeviceAllocation,
        pagelocked_zeros=pagelocked_zeros,
        memcpy_htod_async=memcpy_htod_async,
        memcpy_dtoh_async=memcpy_dtoh_async,
    )
    return module
