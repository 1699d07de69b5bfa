"""Running compiled kernels on PyTorch's OpenMP threads.

Those threads spin for milliseconds after each operation, and would compete with any other pool for the CPUs.
"""

import ctypes
from collections.abc import Callable, Iterable
from typing import TypeVar

import torch

from longflow.runtime.thread_pool import parallel_map

Item = TypeVar("Item")

_OpenMpCallback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
# Symbol lookup through PyTorch's extension module finds the libgomp that it is linked with.
torch_library = ctypes.CDLL(torch._C.__file__)
_gomp_parallel = getattr(torch_library, "GOMP_parallel", None)

HAS_OPENMP = _gomp_parallel is not None
"""Whether PyTorch uses GNU OpenMP, as on Linux. In a parallel region its operations are single-threaded."""


def run_on_torch_threads(function: Callable[[Item], object], items: Iterable[Item]) -> None:
    """Call `function` on each item in an OpenMP parallel region, or on the shared pool without OpenMP."""
    if _gomp_parallel is None:
        parallel_map(function, items)
        return
    remaining_items, errors = iter(list(items)), list[BaseException]()

    def process_items(_: int) -> None:
        try:
            for item in remaining_items:
                function(item)
        except BaseException as error:  # an exception cannot propagate through C
            errors.append(error)

    _gomp_parallel(_OpenMpCallback(process_items), None, torch.get_num_threads(), 0)
    if errors:
        raise errors[0]
