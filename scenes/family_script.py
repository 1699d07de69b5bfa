"""Loading of a user's family: a Python file that defines `populate_scene(builder)`."""

import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from longflow.errors import LongflowError
from longflow.scenes.assets import compute_file_digest


def load_family_script(path: str) -> Callable[[Any], None]:
    """Execute the file at `path`, once per content, and return its `populate_scene` function."""
    if not Path(path).is_file():
        raise LongflowError(f"There is no file {path}.")
    with report_script_errors(path):
        function = getattr(_execute_module(path, compute_file_digest(path)), "populate_scene", None)
    if not callable(function):
        raise LongflowError(f"{path} is not a family; expected it to define `def populate_scene(builder):`")
    return function  # type: ignore[no-any-return]


@contextmanager
def report_script_errors(path: str) -> Iterator[None]:
    """Convert an exception within the block to a `LongflowError` that names the script and its line."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        location = f", line {frames[-1].lineno}" if frames else ""
        reason = error if isinstance(error, LongflowError) else f"{type(error).__name__}: {error}"
        raise LongflowError(f"{Path(path).name}{location}: {reason}") from error


@cache
def _execute_module(path: str, digest: str) -> ModuleType:
    """Bypass the import system, whose bytecode cache misses an edit within the same second."""
    module = ModuleType(f"longflow_family_{digest}")
    module.__file__ = path
    sys.modules[module.__name__] = module  # dataclasses look their module up
    exec(compile(Path(path).read_bytes(), path, "exec"), module.__dict__)
    return module
