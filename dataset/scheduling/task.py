"""Jobs, tasks and their results. A job is a sequence of stages; the tasks of a stage may run concurrently."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from longflow.dataset.scheduling.worker_context import FatalError, WorkerContext
from longflow.errors import LongflowError, is_out_of_space


@dataclass(frozen=True)
class TaskResult:
    """The counters that a task passes to the next stage. Everything else is written to the store."""

    pair_count: int = 0  # pairs labelled
    unknown_counts: Counter[str] = field(default_factory=Counter)  # their unknown pixels, by object name

    def __add__(self, other: "TaskResult") -> "TaskResult":
        return TaskResult(self.pair_count + other.pair_count, self.unknown_counts + other.unknown_counts)


@dataclass(frozen=True)
class TaskFailure:
    """An error that fails only the task's clip."""

    message: str


Task = Callable[[WorkerContext, TaskResult], TaskResult]
"""Receives the sum of the previous stage's results. It must be idempotent, since it may be retried."""


class ClipJob(Protocol):
    """The work on one clip."""

    @property
    def name(self) -> str:
        """Return the clip's name."""

    @property
    def pixel_count(self) -> int:
        """Return the number of pixels in all views, as a cost estimate."""

    def create_stages(self, part_count: int) -> list[list[Task]]:
        """Return the stages in order, each with at most `part_count` tasks."""


@dataclass
class ExecutionReport:
    """The errors of a run."""

    failures: dict[str, str] = field(default_factory=dict)  # messages by clip name
    lost_workers: list[str] = field(default_factory=list)  # messages; their tasks were rescheduled

    def raise_on_failure(self, clip_count: int) -> None:
        """Raise a LongflowError that lists the failed clips and the lost workers, if there are any."""
        lines = [f"{name}: {message}" for name, message in sorted(self.failures.items())]
        if lines and clip_count > 1:
            lines.insert(0, f"{len(lines)} of {clip_count} clips failed.")
        if self.lost_workers and not lines:
            lines.append("All clips are finished, but workers were lost.")
        if lines:
            raise LongflowError("\n".join(lines + self.lost_workers))


def run_sequentially(tasks: Sequence[Task], context: WorkerContext, result: TaskResult) -> TaskResult:
    """Run single-task stages as one task, passing each result to the next."""
    for task in tasks:
        context.raise_if_stopped()
        result = task(context, result)
    return result


def run_task(task: Task, context: WorkerContext, previous: TaskResult) -> TaskResult | TaskFailure:
    """Run `task`, and return any error as a TaskFailure except FatalError and a full disk."""
    try:
        return task(context, previous)
    except FatalError:
        raise
    except LongflowError as error:
        return TaskFailure(str(error))
    except Exception as error:
        if is_out_of_space(error):
            raise
        return TaskFailure(f"{type(error).__name__}: {error}")
