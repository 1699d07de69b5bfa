"""Files written by a release, and the Python names that its manual shows, keep working."""

import inspect
import pkgutil
import shutil
import typing
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from longflow.app import cli
from longflow.dataset.generate import render
from longflow.dataset.generation.spec_resolver import RenderOptions
from longflow.flowtrain import cli as flow_cli
from longflow.flowtrain.network import raft
from longflow.runtime.devices import select_device_config
from longflow.vfi import cli as vfi_cli
from support.cli import invoke_cli
from support.release_jobs import FLOW_TRAINING, RENDER_COMMANDS, VFI_TRAINING, compute_results

FIXTURE_DIRECTORY = Path(__file__).parent / "release"
TOLERANCES = {"store": 0, "geometry": 1 / 256, "network": 1e-3}
EXTRA_KEYWORDS = {render: typing.get_type_hints(RenderOptions)}
TRAINING_JOBS = {
    "flow": (flow_cli.main, FLOW_TRAINING, "stage1", 2),
    "vfi": (vfi_cli.main, VFI_TRAINING, "finetune", 1),
}


@pytest.fixture(scope="module")
def extracted_fixtures(tmp_path_factory):
    directory = tmp_path_factory.mktemp("release")
    shutil.unpack_archive(FIXTURE_DIRECTORY / "version1.tar.xz", directory, filter="data")
    return directory


@pytest.fixture
def fixtures(extracted_fixtures, tmp_path):
    with chdir(shutil.copytree(extracted_fixtures, tmp_path / "version1")):
        yield


def read_files(directory, pattern="[!.]*"):
    return {path: path.read_bytes() for path in Path(directory).rglob(pattern) if path.is_file()}


def resolve_member(owner, name):
    """Return a module's or a class's member; for a field or a property, its type."""
    if inspect.isclass(owner) and name in (type_hints := typing.get_type_hints(owner)):
        return type_hints[name]
    return getattr(owner, name)


def test_store_and_weights_give_the_released_results(fixtures, monkeypatch):
    # This step has no weights, and the first release did not have it.
    monkeypatch.setattr(raft, "restore_detail", lambda flow, *_: flow)
    results = compute_results(select_device_config("fp32", "cpu"))
    with np.load("expected.npz") as expected:
        assert results.keys() == expected.keys()
        for name, result in results.items():
            tolerance = TOLERANCES[name.split("/")[0]]
            np.testing.assert_allclose(result, expected[name], rtol=0, atol=tolerance, err_msg=name)


def test_store_verifies_and_is_not_rendered_again(fixtures):
    files_before = read_files("store/clutter-0-0000")
    invoke_cli(cli.main, "verify store")
    for command in RENDER_COMMANDS:
        assert "Rendering" not in invoke_cli(cli.main, command).stderr
    assert read_files("store/clutter-0-0000") == files_before


@pytest.mark.parametrize("name", TRAINING_JOBS)
def test_finished_run_is_not_trained_again(fixtures, name):
    program, command, phase, _ = TRAINING_JOBS[name]
    weights_before = read_files(f"{name}-finished", f"{phase}.safetensors")
    assert "already finished" in invoke_cli(program, f"{command} --run {name}-finished").stderr
    assert read_files(f"{name}-finished", f"{phase}.safetensors") == weights_before


@pytest.mark.parametrize("name", TRAINING_JOBS)
def test_interrupted_run_resumes_from_its_checkpoint(fixtures, name):
    program, command, phase, step = TRAINING_JOBS[name]
    interrupted = torch.load(f"{name}-interrupted/{phase}.checkpoint")["network"]
    result = invoke_cli(program, f"{command} --run {name}-interrupted")
    assert f"Resuming {phase} after step {step}" in result.stderr
    resumed, expected = (
        load_file(f"{name}-{run}/{phase}.safetensors") for run in ("interrupted", "finished")
    )
    assert resumed.keys() == expected.keys()

    def measure_distance(tensors):
        return sum((tensors[key].double() - interrupted[key]).square().sum() for key in expected).sqrt()

    # The first release drew other samples, so the remaining steps agree in length but not in direction.
    assert measure_distance(resumed) == pytest.approx(measure_distance(expected), rel=0.25)


@pytest.mark.parametrize("entry", (FIXTURE_DIRECTORY / "public_api.txt").read_text().split())
def test_documented_name_exists(entry):
    dotted_name, _, keyword = entry.removesuffix("=)").partition("(")
    member_names = []
    while True:
        try:
            member = pkgutil.resolve_name(dotted_name)
            if inspect.ismodule(member):
                break
        except (AttributeError, ImportError):
            pass
        dotted_name, member_name = dotted_name.rsplit(".", 1)
        member_names.insert(0, member_name)
    for member_name in member_names:
        member = resolve_member(member, member_name)
    if keyword:
        assert keyword in {*inspect.signature(member).parameters, *EXTRA_KEYWORDS.get(member, ())}
