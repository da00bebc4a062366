"""Let a process that handles video keep the memory that it frees."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # as malloc.h numbers them


def keep_frame_buffers() -> None:
    """glibc would hand each frame's buffers back to the system, and fault them in for the next.

    On a virtual x86-64 machine that tripled the time to convert a 720p frame. The setting holds for
    the whole process, so only our own commands make it.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_TRIM_THRESHOLD, 64 << 20)
