"""Each step of an export copies the model, and would leave the copies to add to the next one's."""

import ctypes
import gc
import platform


def release_memory() -> None:
    gc.collect()
    if platform.libc_ver()[0] == "glibc":  # it keeps freed blocks until it is told not to
        ctypes.CDLL(None).malloc_trim(0)
