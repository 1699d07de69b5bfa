"""Drawing batches from samplers."""

import torch

from longflow.training import Schedule
from longflow.training.data_loader import iterate_batches

CPU = torch.device("cpu")


class PlainSampler:
    """A sampler without augmentation."""

    def __init__(self, draw_sample):
        self.draw_sample = draw_sample

    def augment_batch(self, samples):
        return samples


def draw_batch(sampler, sample_count):
    """Return the batch of step 0 on the CPU."""
    (batch,) = iterate_batches(sampler, Schedule(1, sample_count, 1), range(1), CPU)
    return batch
