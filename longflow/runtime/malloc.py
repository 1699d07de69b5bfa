"""glibc allocator settings that let CPU tensors reuse freed memory.

By default glibc maps each large block and unmaps it when it is freed, so every large activation incurs page
faults. PyTorch has a caching allocator for GPU memory, but not for CPU memory.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

M_MXFAST, M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = 1, -1, -3, -4

# M_MXFAST=0 disables fastbins, so alignment padding coalesces with the freed block.
RETAINING_OPTIONS = {M_MMAP_MAX: 0, M_TRIM_THRESHOLD: -1, M_MXFAST: 0}
# The values that glibc's dynamic thresholds converge to, except that 256 MiB is retained for the next call.
DEFAULT_OPTIONS = {M_MMAP_MAX: 65536, M_MMAP_THRESHOLD: 2**25, M_TRIM_THRESHOLD: 2**28, M_MXFAST: 128}

_HAS_GLIBC = platform.libc_ver()[0] == "glibc"
_active_contexts: list[None] = []  # a counter: append and pop are atomic across threads


@contextmanager
def retain_freed_memory() -> Iterator[None]:
    """Keep freed memory in the heap, instead of returning it to the operating system. Blocks may nest."""
    _active_contexts.append(None)
    _set_options(RETAINING_OPTIONS)
    try:
        yield
    finally:
        _active_contexts.pop()
        if not _active_contexts:
            _set_options(DEFAULT_OPTIONS)


def trim_heap() -> None:
    """Return free heap pages to the operating system; fragmentation can make them unusable for tensors."""
    if _HAS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)


def _set_options(options: dict[int, int]) -> None:
    if _HAS_GLIBC:
        for option, value in options.items():
            ctypes.CDLL(None).mallopt(option, value)
