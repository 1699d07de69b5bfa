import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from longflow.errors import LongflowError
from longflow.io.atomic import get_partial_path
from longflow.io.run_directory import RunDirectory, find_weights
from longflow.io.weights import read_weights
from longflow.runtime import compilation
from longflow.runtime.devices import select_device_config
from longflow.training import Schedule, lock_run, select_preset, train, trainer
from support.sampling import PlainSampler

CPU = select_device_config("fp32", "cpu")
SCHEDULE = Schedule(steps=60, batch_size=4, learning_rate=0.2, clip_norm=None)


class LinearTask:
    """Fits y = 2 x. `inject_fault(call_count)` raises, or returns a factor for the loss."""

    def __init__(self, inject_fault=lambda call_count: 1.0):
        torch.manual_seed(0)
        self.network = torch.nn.Linear(1, 1)
        self.config, self.settings = {"inputs": 1}, {"sizes": (1, 1)}
        self.sampler = PlainSampler(lambda rng: {"x": rng.standard_normal(1, dtype=np.float32)})
        self.inject_fault, self.call_count = inject_fault, 0

    def compute_losses(self, batch):
        self.call_count += 1
        loss = (self.network(batch["x"]) - 2 * batch["x"]).square().mean()
        return {"loss": loss * self.inject_fault(self.call_count)}

    def validate(self):
        return {"slope": self.network.weight.item()}


def interrupt_at_step_25(call_count):
    if call_count == 25:
        raise KeyboardInterrupt
    return 1.0


@pytest.fixture
def run(tmp_path):
    return RunDirectory(tmp_path / "run", "line")


@pytest.fixture
def checkpoint_path(run, monkeypatch):
    """The checkpoint of `run` after step 24."""
    monkeypatch.setattr(trainer, "CHECKPOINT_INTERVAL_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        train(LinearTask(interrupt_at_step_25), SCHEDULE, run, "fit", CPU)
    return run.get_checkpoint_path("fit")


def test_training_converges_and_writes_log_weights_and_metrics(run):
    weights = read_weights(train(LinearTask(), SCHEDULE, run, "fit", CPU), "line")
    *step_records, final_record = run.read_log("fit")
    assert weights.tensors["weight"].item() == pytest.approx(2, abs=0.1)
    assert weights.notes["scores"] == final_record["scores"] == {"slope": weights.tensors["weight"].item()}
    assert [record["step"] for record in step_records] == list(range(1, 61))
    assert step_records[-1]["losses"]["loss"] < step_records[0]["losses"]["loss"] / 100
    assert not run.get_checkpoint_path("fit").exists()


def test_resumed_run_matches_uninterrupted_weights_and_log(run, checkpoint_path, tmp_path):
    reference = RunDirectory(tmp_path / "uninterrupted", "line")
    train(LinearTask(), SCHEDULE, reference, "fit", CPU)
    with run.get_log_path("fit").open("a") as file:
        file.write('{"step": 25, "losses": {}}\n{"step": 2')
    assert run.read_log("fit")[-1]["step"] == 25

    train(task := LinearTask(), SCHEDULE, run, "fit", CPU)
    assert task.call_count == 36
    assert run.get_weights_path("fit").read_bytes() == reference.get_weights_path("fit").read_bytes()
    expected_losses = [record.get("losses") for record in reference.read_log("fit")]
    assert [record.get("losses") for record in run.read_log("fit")] == expected_losses


def test_finished_phase_is_skipped_and_rejects_different_settings(run):
    train(LinearTask(), SCHEDULE, run, "fit", CPU)
    train(task := LinearTask(), SCHEDULE, run, "fit", CPU)
    assert task.call_count == 0
    with pytest.raises(LongflowError, match=r"schedule\.steps was 60, now 70"):
        train(LinearTask(), replace(SCHEDULE, steps=70), run, "fit", CPU)


def test_settings_may_change_before_first_checkpoint(run):
    with pytest.raises(KeyboardInterrupt):
        train(LinearTask(interrupt_at_step_25), SCHEDULE, run, "fit", CPU)
    train(LinearTask(), replace(SCHEDULE, steps=3), run, "fit", CPU)
    assert len(run.read_log("fit")) == 4


def test_non_finite_step_is_skipped_and_logged(run):
    task = LinearTask(lambda call_count: torch.nan if call_count in (1, 30) else 1.0)
    weights = read_weights(train(task, SCHEDULE, run, "fit", CPU), "line")
    assert weights.tensors["weight"].item() == pytest.approx(2, abs=0.1)
    assert [record["step"] for record in run.read_log("fit") if record.get("skipped")] == [1, 30]


def test_divergence_raises_and_writes_no_weights(run):
    with pytest.raises(LongflowError, match="diverged"):
        train(LinearTask(lambda call_count: torch.inf if call_count > 5 else 1.0), SCHEDULE, run, "fit", CPU)
    assert run.list_finished_phases() == []


def test_partial_checkpoint_is_ignored_and_removed(run, checkpoint_path):
    get_partial_path(checkpoint_path).write_bytes(checkpoint_path.read_bytes()[:1000])
    train(task := LinearTask(), SCHEDULE, run, "fit", CPU)
    assert task.call_count == 36
    assert not list(run.path.glob("*checkpoint"))


def test_different_settings_leave_checkpoint_unchanged(run, checkpoint_path):
    original_content = checkpoint_path.read_bytes()
    with pytest.raises(LongflowError, match=r"schedule\.learning_rate was 0\.2, now 0\.1"):
        train(LinearTask(), replace(SCHEDULE, learning_rate=0.1), run, "fit", CPU)
    assert checkpoint_path.read_bytes() == original_content


def test_loading_checkpoint_executes_no_pickled_code(run, checkpoint_path, tmp_path):
    marker_path = tmp_path / "executed"

    class CreatesMarker:
        def __reduce__(self):
            return marker_path.touch, ()

    torch.save(torch.load(checkpoint_path) | {"seconds": CreatesMarker()}, checkpoint_path)
    with pytest.raises(LongflowError, match="is corrupt"):
        train(LinearTask(), SCHEDULE, run, "fit", CPU)
    assert not marker_path.exists()
    torch.load(checkpoint_path, weights_only=False)
    assert marker_path.exists()


@pytest.mark.parametrize(
    "corrupt_state",
    [
        lambda state: state.pop("step"),
        lambda state: state.update(step=-1),
        lambda state: state["optimiser"]["state"][0].update(exp_avg=torch.zeros(0)),
    ],
    ids=["missing step", "negative step", "wrong moment shape"],
)
def test_invalid_checkpoint_is_rejected(run, checkpoint_path, corrupt_state):
    corrupt_state(state := torch.load(checkpoint_path))
    torch.save(state, checkpoint_path)
    with pytest.raises(LongflowError, match="is corrupt"):
        train(LinearTask(), SCHEDULE, run, "fit", CPU)


def test_checkpoint_with_zeroed_tensor_is_rejected(run, checkpoint_path):
    tensor_bytes = next(iter(torch.load(checkpoint_path)["network"].values())).numpy().tobytes()
    checkpoint_path.write_bytes(checkpoint_path.read_bytes().replace(tensor_bytes, bytes(len(tensor_bytes))))
    with pytest.raises(LongflowError, match="is corrupt"):
        train(LinearTask(), SCHEDULE, run, "fit", CPU)


def test_run_lock_rejects_second_writer_and_is_reentrant_for_its_holder(run):
    with lock_run(run):
        with pytest.raises(LongflowError, match="Another command"):
            train(LinearTask(), SCHEDULE, replace(run), "fit", CPU)
        assert train(LinearTask(), replace(SCHEDULE, steps=1), run, "fit", CPU).exists()


def test_find_weights_resolves_run_to_last_finished_phase(run):
    for phase in ("stage10", "stage2"):
        train(LinearTask(), replace(SCHEDULE, steps=1), run, phase, CPU)
    assert find_weights(run.path, "line") == run.get_weights_path("stage10")
    with pytest.raises(LongflowError, match="run for line, not for flow"):
        find_weights(run.path, "flow")
    with pytest.raises(LongflowError, match="no finished"):
        find_weights(run.path.parent, "line")
    (run.path / "run.json").write_text(json.dumps({"version": 2}))
    with pytest.raises(LongflowError, match="upgrade"):
        find_weights(run.path, "line")


def test_learning_rate_warms_up_then_decays():
    linear = Schedule(steps=110, batch_size=1, learning_rate=2.0, warmup=10 / 110)
    assert [linear.get_learning_rate(step) for step in (0, 9, 10, 35)] == pytest.approx([0.2, 2, 2, 1.5])
    cosine = replace(linear, decay="cosine", final_rate=0.1)
    assert [cosine.get_learning_rate(step) for step in (10, 60, 110)] == pytest.approx([2, 1.1, 0.2])


def test_default_preset_is_logged(caplog):
    with caplog.at_level("INFO", "longflow"):
        assert select_preset(None, CPU) == "cpu"
    assert "cpu (the default" in caplog.text


def test_time_limit_replaces_steps_and_resumes_on_the_same_clock(run, monkeypatch):
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(trainer, "time", SimpleNamespace(monotonic=lambda: clock.seconds))

    def advance_clock(call_count):
        clock.seconds += 10
        return interrupt_at_step_25(call_count)

    schedule = replace(SCHEDULE, steps=5, warmup=0.1, time_limit=400)
    with pytest.raises(KeyboardInterrupt):
        train(LinearTask(advance_clock), schedule, run, "fit", CPU)
    train(LinearTask(advance_clock), schedule, run, "fit", CPU)
    *records, final_record = run.read_log("fit")
    assert (records[-1]["seconds"], final_record["step"]) == (400, 40)
    expected = [replace(SCHEDULE, steps=40, warmup=0.1).get_learning_rate(step) for step in range(1, 40)]
    assert [record["learning_rate"] for record in records[1:]] == pytest.approx(expected)


def test_steps_and_time_limit_replace_each_other():
    assert SCHEDULE.with_duration(None, 9).with_duration(None, None).time_limit == 9
    assert SCHEDULE.with_duration(None, 9).with_duration(7, None) == replace(SCHEDULE, steps=7)
    with pytest.raises(LongflowError, match="--steps is 7 and --time-limit is 9; expected only one"):
        SCHEDULE.with_duration(7, 9)


@pytest.mark.parametrize("time_limit", [None, 10.0])
def test_parts_of_a_schedule_concatenate_to_the_whole(time_limit):
    whole = Schedule(30, 1, 1.0, warmup=0.4, decay="cosine", time_limit=time_limit and 3 * time_limit)
    parts = [replace(whole, steps=10, time_limit=time_limit, part=(index, 3)) for index in range(3)]
    rates = [part.get_learning_rate(step, step) for part in parts for step in range(10)]
    assert rates == pytest.approx([whole.get_learning_rate(step, step) for step in range(30)])


@pytest.mark.parametrize("is_compiled", [False, True])
def test_compilation_applies_to_training_steps_only(run, monkeypatch, is_compiled):
    compiled_calls = []

    def compile_function(function):
        return lambda *arguments: compiled_calls.append(function) or function(*arguments)

    monkeypatch.setattr(compilation, "_compile_function", compile_function)
    task, double = LinearTask(), compilation.compilable(lambda value: 2 * value)
    task.inject_fault = double
    task.validate = lambda: {"value": double(task.network(torch.ones(1)).item())}
    schedule = replace(SCHEDULE, steps=3, compile=True)
    if is_compiled:
        monkeypatch.setattr(Schedule, "is_compiled_on", lambda *_: True)
    train(task, schedule, run, "fit", CPU, compiled_modules=[task.network])
    assert compiled_calls == [torch.nn.Linear.forward, double.__wrapped__] * 3 * is_compiled
