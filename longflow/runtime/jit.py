"""Decorators that compile kernels with numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def jit_kernel(function: Function) -> Function:
    """Compile a kernel that releases the GIL, cached on disk. It fills arrays and cannot allocate any."""
    return _compile(function, nogil=True, cache=True)


def jit_fastmath_kernel(function: Function) -> Function:
    """Compile like `jit_kernel`, allowing the FMA and reassociation that vectorize a dot product."""
    return _compile(function, nogil=True, cache=True, fastmath={"reassoc", "contract"})


def jit_inline(function: Function) -> Function:
    """Compile a function that is inlined into kernels and cannot be called from Python."""
    return _compile(function, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)


def _compile(function: Function, **options: object) -> Function:
    # `_nrt=False` removes the atomic reference counting of arrays, which would run for every pixel.
    return cast(Function, cast(Any, numba.njit)(_nrt=False, error_model="numpy", **options)(function))
