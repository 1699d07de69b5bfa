"""A copy of a stage's training log in TensorBoard format."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from longflow.errors import LongflowError
from longflow.flowtrain.metrics import PIXEL_GROUPS
from longflow.images import read_pixels


@contextmanager
def open_tensorboard_log(
    log_directory: Path, preview_path: Path
) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """Yield a callback that writes log records. It reads `preview_path` with the validation record."""
    if find_spec("tensorboard") is None:
        raise LongflowError(
            "--tensorboard requires the extra `tensorboard`: pip install 'longflow[tensorboard]'."
        )
    from torch.utils.tensorboard import SummaryWriter

    writer = None

    def write_record(record: Mapping[str, Any]) -> None:
        nonlocal writer
        step, is_validation = record["step"], "scores" in record
        # `purge_step` hides the events that an interrupted run logged after its last checkpoint.
        writer = writer or SummaryWriter(log_directory, purge_step=step + is_validation, flush_secs=10)
        if is_validation:
            writer.add_image(
                "source, true flow, estimate", read_pixels(preview_path), step, dataformats="HWC"
            )
            for gap, summary in record["scores"]["gaps"].items():
                for group in filter(summary.get, PIXEL_GROUPS):
                    tag = f"EPE on {record['scores']['measured_on']}/gap {gap}, {group}"
                    writer.add_scalar(tag, summary[group]["epe"], step)
        else:
            writer.add_scalar("learning rate", record["learning_rate"], step)
            for name, value in record["losses"].items():
                writer.add_scalar(f"losses/{name}", value, step)

    try:
        yield write_record
    finally:
        if writer is not None:
            writer.close()
