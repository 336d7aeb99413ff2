"""Spare a command the time that glibc and Python spend on managing memory."""

import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """glibc hands each large tensor back to the kernel, which must then map and zero its pages again in every step.

    This holds for the whole process, so commands call it and the library does not. The user's own settings win.
    """
    if platform.libc_ver()[0] == "glibc" and not any(name.startswith("MALLOC_") for name in os.environ):
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


@contextmanager
def collector_paused(*, freeze: bool = False) -> Iterator[None]:
    """For imports and large files, whose millions of objects the garbage collector would walk again and again.

    With `freeze` it leaves them alone afterwards too, which suits what lives as long as the process.
    """
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if freeze:
            gc.freeze()
        if enabled:
            gc.enable()
