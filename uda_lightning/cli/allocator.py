"""Process-wide memory settings, which is why only the command line makes them."""

import ctypes
import gc
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's parameters


def keep_freed_memory() -> None:
    """Let glibc reuse the memory of freed tensors. By default every step faults large blocks in anew."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 32 << 20)  # the most that older versions accept
        libc.mallopt(_MMAP_THRESHOLD, 1 << 30)
        libc.mallopt(_TRIM_THRESHOLD, 1 << 30)


@contextmanager
def importing_for_good() -> Iterator[None]:
    """PyTorch's import makes a million objects that never die. The garbage collector need not keep visiting them."""
    if "torch" in sys.modules:  # the process is someone else's
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
