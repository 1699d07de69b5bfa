"""Instance normalization that preserves the channels-last format; `instance_norm` makes two slow copies."""

import torch
from torch import Tensor
from torch.nn import functional

EPSILON = 1e-5
# For a larger batch, the two copies cost a GPU less than launching kernels for each image.
MAX_PER_IMAGE_BATCH_SIZE = 2


def apply_instance_norm(x: Tensor) -> Tensor:
    """Normalize each channel of each image of `x` (B, C, H, W).

    May overwrite `x`: at 4K, a second tensor of this size takes 0.5 GB.
    """
    if torch.compiler.is_exporting():
        return functional.instance_norm(x, eps=EPSILON)
    if not x.is_cpu and len(x) > MAX_PER_IMAGE_BATCH_SIZE:
        return functional.instance_norm(x, eps=EPSILON).contiguous(memory_format=torch.channels_last)
    weight = torch.ones(x.shape[1], device=x.device)  # a float32 weight keeps the statistics in float32
    if x.requires_grad or not x.is_cpu:
        images = [
            functional.batch_norm(image, None, None, weight, 0 * weight, True, eps=EPSILON)
            for image in _split_batch(x)
        ]
        return torch.cat(images) if len(images) > 1 else images[0]
    for image in _split_batch(x):
        outputs = image, torch.empty_like(weight), torch.empty_like(weight)
        torch.native_batch_norm(image, weight, None, None, None, True, 0, EPSILON, out=outputs)
    return x


def _split_batch(x: Tensor) -> tuple[Tensor, ...]:
    return x.split(1) if len(x) > 1 else (x,)  # the backward pass of `split` copies
