"""Write the fixtures of format version 1. Run it with commit 3a1f497 and tests/ on PYTHONPATH.

python make_fixtures.py version1.tar.xz
"""

import shutil
import sys
import tempfile
from contextlib import chdir, suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from longflow.app import cli
from longflow.devices import choose_hardware
from longflow.flowtrain import cli as flow_cli
from longflow.settings import to_plain
from longflow.training import checkpoints, loop
from longflow.vfi import KIND
from longflow.vfi import cli as vfi_cli
from longflow.vfi.model import Model
from longflow.vfi.network import EmaVfi
from longflow.vfi.presets import SMOKE
from longflow.weights import save_weights
from support.release_jobs import FLOW_TRAINING, RENDER_COMMANDS, VFI_TRAINING, compute_results, write_configs


def run_command(program, command):
    program.main(command.split(), standalone_mode=False)


def run_until_checkpoint(program, command, checkpoint_count):
    steps = []

    def save_and_interrupt(checkpoint, step, seconds, save=checkpoints.Checkpoint.save):
        save(checkpoint, step, seconds)
        steps.append(step)
        if len(steps) == checkpoint_count:
            raise SystemExit

    with (
        patch.object(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0),
        patch.object(checkpoints.Checkpoint, "save", save_and_interrupt),
        suppress(SystemExit),
    ):
        run_command(program, command)


def write_sparse_weights(path):
    """Write random interpolation weights with the large tensors zeroed, so that the archive stays small."""
    torch.manual_seed(0)
    model = Model(EmaVfi(SMOKE.network))
    for module in model.modules():
        tensors = [parameter.data for parameter in module.parameters(recurse=False)]
        is_large = any(tensor.numel() > 3000 for tensor in tensors)
        for tensor in tensors:
            tensor.copy_(0 if is_large else tensor + 0.02 * torch.randn_like(tensor))
    save_weights(path, model, KIND, to_plain(model.config), {})


if __name__ == "__main__":
    archive = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        write_configs()
        write_sparse_weights("vfi-initial.safetensors")
        for command in RENDER_COMMANDS:
            run_command(cli, command)
        run_command(flow_cli, f"{FLOW_TRAINING} --run flow-finished")
        run_until_checkpoint(flow_cli, f"{FLOW_TRAINING} --run flow-interrupted", 6)
        run_command(vfi_cli, f"{VFI_TRAINING} --run vfi-finished")
        run_until_checkpoint(vfi_cli, f"{VFI_TRAINING} --run vfi-interrupted", 1)
        np.savez_compressed("expected.npz", **compute_results(choose_hardware("fp32", "cpu")))
        shutil.make_archive(str(archive).removesuffix(".tar.xz"), "xztar")
