"""Let a process that handles video keep the memory that it frees, and tell when it has run out."""

import ctypes
import errno
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # as malloc.h numbers them
_OUT_OF_MEMORY = (
    *("can't start new thread", "Insufficient memory", "bad_alloc", "Failed to allocate"),
    "failed to map segment",
)


def keep_frame_buffers() -> None:
    """glibc would hand each frame's buffers back to the system, and fault them in for the next.

    On a virtual x86-64 machine that tripled the time to convert a 720p frame. The setting holds for
    the whole process, so only our own commands make it.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_TRIM_THRESHOLD, 64 << 20)


def is_out_of_memory(error: BaseException) -> bool:
    """Python, OpenCV, ONNX Runtime and the loader of libraries each have their own words for it."""
    return (
        isinstance(error, MemoryError)
        or getattr(error, "errno", None) == errno.ENOMEM
        or any(words in str(error) for words in _OUT_OF_MEMORY)
    )
