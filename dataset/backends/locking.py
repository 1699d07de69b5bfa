"""The exclusive write lock of a store."""

from contextlib import AbstractContextManager

from longflow.dataset.backends.locations import Location, get_backend


def lock_location(
    directory: Location, *, filename: str = ".lock", wait: bool = False
) -> AbstractContextManager[None]:
    """Hold the lock `directory / filename`, which is not re-entrant.

    Unless `wait`, raise LockHeldError if a running process holds it.
    """
    message = f"Another command is writing to {directory}. Wait until it ends."
    return get_backend(directory).lock(directory, filename, wait, message)
