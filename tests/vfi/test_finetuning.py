import time
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch

from longflow.config import to_dict
from longflow.errors import LongflowError
from longflow.flowtrain.data import store_follower
from longflow.io.weights import save_weights
from longflow.runtime.devices import select_device_config
from longflow.training import Schedule, trainer
from longflow.vfi import KIND, finetuning, initialization
from longflow.vfi.evaluation import evaluate_interpolator
from longflow.vfi.finetuning import finetune
from longflow.vfi.initialization import build_initial_model
from longflow.vfi.interpolator import Interpolator
from longflow.vfi.model import InterpolationModel, load_model
from longflow.vfi.network import EmaVfi
from longflow.vfi.presets import SMOKE
from longflow.vfi.prior_selection import compute_settings_digest
from support.synthetic import make_sliding_store
from support.vfi import TINY_VFI_CONFIG, make_untrained_prior

TWO_STEP_CONFIG = replace(SMOKE, schedule=Schedule(2, 1, 1e-3), validation_triplets=1)
CPU = select_device_config(device="cpu")  # splatting on a GPU is not deterministic in the last digits


@contextmanager
def interrupt_after_one_step():
    def interrupt_second_step(compute_gradients, batch, optimizer, *args, train_step=trainer.train_step):
        if optimizer.state_dict()["state"]:
            raise KeyboardInterrupt
        return train_step(compute_gradients, batch, optimizer, *args)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer, "CHECKPOINT_INTERVAL_SECONDS", 0)
        patch.setattr(trainer, "train_step", interrupt_second_step)
        yield


@pytest.mark.parametrize(
    ("prior_mode", "has_flow_loss", "has_prior"),
    [(None, False, False), ("supervise", True, False), ("init", False, True), ("both", True, True)],
)
def test_saved_weights_reproduce_validation_metrics(
    sliding_store, prior_path, tmp_path, prior_mode, has_flow_loss, has_prior
):
    data, flow_prior = sliding_store.path, prior_path if prior_mode else None
    result = finetune(
        data, tmp_path, TWO_STEP_CONFIG, prior_mode=prior_mode, flow_prior=flow_prior, hardware=CPU
    )
    assert [record["step"] for record in result.curve] == [1, 2]
    assert ("flow" in result.curve[0]["losses"]) == has_flow_loss
    model = load_model(result.weights)
    assert (model.prior is not None) == has_prior
    if has_prior:
        torch.testing.assert_close(
            model.prior.state_dict(), make_untrained_prior().state_dict(), rtol=0, atol=0
        )
    assert result.scores.measured_on == "held-out data"
    assert (
        evaluate_interpolator(Interpolator(model, hardware=CPU), data, range(2, 7), limit=1) == result.scores
    )


def test_single_large_stereo_clip_validates_on_downscaled_training_data(prior_path, tmp_path):
    store = make_sliding_store(
        tmp_path / "data", clip_count=1, test_clip_count=0, size=(300, 160), frames=3, eyes=2
    )
    result = finetune(store.path, tmp_path / "run", TWO_STEP_CONFIG, prior_mode="both", flow_prior=prior_path)
    assert (result.scores.measured_on, result.scores.sizes) == ("training data", ("150x80",))


def test_teacher_labels_vimeo_and_stores_without_exact_labels(
    make_vimeo_dataset, sliding_store, prior_path, tmp_path
):
    def measure_first_flow_loss(data, run_name, **overrides):
        config = replace(TWO_STEP_CONFIG, schedule=Schedule(1, 1, 1e-3), **overrides)
        result = finetune(data, tmp_path / run_name, config, prior_mode="supervise", flow_prior=prior_path)
        return result.curve[0]["losses"]["flow"]

    assert measure_first_flow_loss(make_vimeo_dataset("tri", 3), "vimeo", crop=256) > 0
    teacher_loss = measure_first_flow_loss(sliding_store.path, "estimated", exact_labels=False)
    assert 0 < teacher_loss != measure_first_flow_loss(sliding_store.path, "exact")


def test_resume_is_bit_exact_and_rejects_another_prior_mode(sliding_store, prior_path, tmp_path):
    def run_finetune(run_name, prior_mode="both"):
        options = {"prior_mode": prior_mode, "flow_prior": prior_path, "hardware": CPU}
        return finetune(sliding_store.path, tmp_path / run_name, TWO_STEP_CONFIG, **options)

    with interrupt_after_one_step():
        run_finetune("interrupted")
    with pytest.raises(LongflowError, match="prior_mode was 'both', now 'init'"):
        run_finetune("interrupted", "init")
    assert (
        run_finetune("interrupted").weights.read_bytes() == run_finetune("uninterrupted").weights.read_bytes()
    )


def test_prior_initialized_weights_require_a_prior():
    pretrained = InterpolationModel(EmaVfi(replace(TINY_VFI_CONFIG, seeded=True)), make_untrained_prior())
    with pytest.raises(LongflowError, match="--prior-mode init or both"):
        build_initial_model(SMOKE, pretrained, None)


def test_small_frames_and_empty_training_split_raise_before_writing(tmp_path):
    small_store = make_sliding_store(
        tmp_path / "small", clip_count=1, test_clip_count=0, size=(96, 48), frames=3
    )
    with pytest.raises(LongflowError, match="is 96x48; training needs"):
        finetune(small_store.path, tmp_path / "run", TWO_STEP_CONFIG, prior_mode=None)
    test_only_store = make_sliding_store(tmp_path / "test_only", clip_count=1, frames=3)
    with pytest.raises(LongflowError, match="are in the test split"):
        finetune(test_only_store.path, tmp_path / "run", TWO_STEP_CONFIG, prior_mode=None)
    assert not (tmp_path / "run").exists()


def test_compact_config_keeps_the_motion_heads_of_initial_weights():
    pretrained = InterpolationModel(EmaVfi(TINY_VFI_CONFIG))
    config = replace(SMOKE, network=replace(SMOKE.network, compact=True))
    network = build_initial_model(config, pretrained, None).network
    assert (network.config, network.unet) == (replace(TINY_VFI_CONFIG, compact=True), None)
    torch.testing.assert_close(network.fine_head.state_dict(), pretrained.network.fine_head.state_dict())


def test_run_from_superseded_packaged_weights_resumes(sliding_store, tmp_path, monkeypatch):
    def run_finetune(model, run_name):
        save_weights(packaged_path, model, KIND, to_dict(model.config), {})
        return finetune(
            sliding_store.path, tmp_path / run_name, TWO_STEP_CONFIG, init=packaged_path, hardware=CPU
        )

    packaged_path = tmp_path / "packaged.safetensors"
    earlier, later = (
        InterpolationModel(
            EmaVfi(replace(TINY_VFI_CONFIG, seeded=True, compact=compact)), make_untrained_prior()
        )
        for compact in (False, True)
    )
    with interrupt_after_one_step():
        run_finetune(earlier, "interrupted")
    expected = load_model(run_finetune(earlier, "uninterrupted").weights).state_dict()
    monkeypatch.setattr(initialization, "PACKAGED_WEIGHTS", packaged_path)
    monkeypatch.setattr(initialization, "load_network", make_untrained_prior)
    with pytest.raises(LongflowError, match="init was"):
        run_finetune(later, "interrupted")
    monkeypatch.setattr(initialization, "SUPERSEDED_PACKAGED_DIGESTS", [compute_settings_digest(earlier)])
    resumed = load_model(run_finetune(later, "interrupted").weights).state_dict()
    torch.testing.assert_close(resumed, expected, rtol=0, atol=0)


def test_follow_trains_on_a_clip_that_is_finished_later(tmp_path, monkeypatch):
    store = make_sliding_store(tmp_path / "data", clip_count=2, test_clip_count=0, frames=3)
    first_clip, later_clip = store.values()
    clip_batches, drawn_names = iter([[first_clip], [later_clip]]), set()
    monkeypatch.setattr(store_follower, "POLL_INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(store_follower.StoreFollower, "_read_new_clips", lambda _: [next(clip_batches, [])])

    def record_clips(task, *_):
        deadline, rng = time.monotonic() + 60, np.random.default_rng(0)
        while len(drawn_names) < 2 and time.monotonic() < deadline:
            drawn_names.add(task.train_dataset.draw_triplet(rng).clip.name)
        raise KeyboardInterrupt

    monkeypatch.setattr(finetuning, "train", record_clips)
    with pytest.raises(KeyboardInterrupt):
        finetune(store.path, tmp_path / "run", TWO_STEP_CONFIG, prior_mode=None, follow=True)
    assert drawn_names == set(store)
