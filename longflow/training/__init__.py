"""The training loop that flow and interpolation share. Inference imports nothing from this package."""

from longflow.training.distributed import joined
from longflow.training.presets import select_preset
from longflow.training.run_writer import lock_run
from longflow.training.schedule import Schedule
from longflow.training.trainer import TrainingTask, train

__all__ = ["Schedule", "TrainingTask", "joined", "lock_run", "select_preset", "train"]
