"""Progress with an ETA: a bar on a terminal, periodic log lines elsewhere."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

logger = logging.getLogger(__name__)

LOG_INTERVAL_SECONDS = 15.0


@contextmanager
def track_progress(
    title: str, total: int | None, unit: str, completed: int = 0
) -> Iterator[Callable[..., None]]:
    """Yield `advance(note="")`, to call once per finished unit. `completed` counts units of earlier runs."""
    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[status]}", markup=False),
    )
    start_time = last_log_time = time.monotonic()
    count = completed
    with Progress(*columns, console=console, disable=not console.is_terminal) as progress_bar:
        task_id = progress_bar.add_task(title, total=total, completed=completed, status="")

        def advance(note: str = "") -> None:
            nonlocal count, last_log_time
            count += 1
            now = time.monotonic()
            rate = (count - completed) / max(now - start_time, 1e-9)
            status = f"{count}{'' if total is None else f'/{total}'} {unit}, {rate:.3g}/s"
            if total is not None and count < total:
                status += f", {timedelta(seconds=round((total - count) / rate))} left"
            if note:
                status += f", {note}"
            progress_bar.update(task_id, completed=count, status=status)
            if not console.is_terminal and (count == total or now - last_log_time >= LOG_INTERVAL_SECONDS):
                logger.info("%s: %s", title, status)
                last_log_time = now

        yield advance
