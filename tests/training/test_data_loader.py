from dataclasses import replace

import numpy as np
import pytest
import torch

from longflow.errors import LongflowError
from longflow.training import Schedule, distributed
from longflow.training.data_loader import iterate_batches
from support.sampling import CPU, PlainSampler, draw_batch

SCHEDULE = Schedule(steps=30, batch_size=4, learning_rate=1)
SAMPLER = PlainSampler(lambda rng: {"image": rng.integers(0, 256, (5, 4, 3), np.uint8), "t": rng.random(1)})


def test_batches_do_not_depend_on_start_step_or_thread_count(monkeypatch):
    expected = list(iterate_batches(SAMPLER, SCHEDULE, range(30), CPU))
    monkeypatch.setattr(distributed, "get_cores_per_process", lambda: 6)
    actual = list(iterate_batches(SAMPLER, SCHEDULE, range(4, 30), CPU))
    torch.testing.assert_close(actual, expected[4:], rtol=0, atol=0)
    assert expected[0]["t"].dtype == torch.float32
    assert not torch.equal(expected[0]["image"], expected[1]["image"])


def test_process_draws_its_part_of_the_global_batch(monkeypatch):
    global_batch = draw_batch(SAMPLER, 4)
    monkeypatch.setattr(distributed, "get_rank", lambda: 1)
    (batch,) = iterate_batches(SAMPLER, replace(SCHEDULE, batch_size=2), range(1), CPU)
    assert torch.equal(batch["image"], global_batch["image"][2:])


def test_thread_error_keeps_its_message():
    def raise_error(rng):
        raise LongflowError("Cannot read a shard.")

    with pytest.raises(LongflowError, match=r"^Cannot read a shard\.$"):
        draw_batch(PlainSampler(raise_error), 2)
