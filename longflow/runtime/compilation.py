"""`torch.compile` for the hot parts of a training step. Other calls, such as validation, stay eager.

Compiling parts, and not the whole step, compiles a block that is called repeatedly only once.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar, cast

import torch
from torch import nn

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

RECOMPILE_LIMIT = 64  # variants of one function: modules of a class, times their input shapes

_is_enabled = ContextVar("is_compilation_enabled", default=False)


def compilable(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorate `function` so that it runs compiled within `enable_compilation`."""

    @wraps(function)
    def call_function(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if torch.compiler.is_compiling() or not _is_enabled.get():
            return function(*args, **kwargs)
        return cast(Result, _compile_function(function)(*args, **kwargs))

    return call_function


@contextmanager
def enable_compilation(modules: Sequence[nn.Module] = ()) -> Iterator[None]:
    """Run `modules` and the `compilable` functions compiled, for static shapes, within the block."""
    from torch._dynamo import config  # the import takes a second

    token = _is_enabled.set(True)
    for module in modules:
        vars(module)["forward"] = _compile_function(type(module).forward).__get__(module)
    try:
        with config.patch(recompile_limit=RECOMPILE_LIMIT):
            yield
    finally:
        _is_enabled.reset(token)
        for module in modules:
            del vars(module)["forward"]


@cache
def _compile_function(function: Callable[..., Any]) -> Any:
    return torch.compile(function, dynamic=False)
