"""Inference on large frames in horizontal strips. At 4K, one concatenated input would exceed a gigabyte."""

from collections.abc import Callable

import torch
from torch import Tensor

STRIP_ELEMENTS = 2**25
MAX_UNTILED_ELEMENTS = 2**27


def apply_in_strips(
    compute_rows: Callable[[slice], Tensor], reference: Tensor, elements_per_pixel: int, margin: int
) -> Tensor:
    """Return `compute_rows(slice(0, H))`, computed strip by strip to limit peak memory.

    `compute_rows` maps a row range of inputs as tall as `reference` (B, C, H, W) to an image, possibly at
    another scale, and allocates about `elements_per_pixel` elements per pixel of `reference`. `margin` is its
    receptive radius in rows, and must be even because some layers have stride 2.
    """
    batch_size, _, height, width = reference.shape
    elements_per_row = batch_size * elements_per_pixel * width
    if torch.is_grad_enabled() or height * elements_per_row <= MAX_UNTILED_ELEMENTS:
        return compute_rows(slice(0, height))
    strip_height = max(STRIP_ELEMENTS // elements_per_row // 2 * 2, 4 * margin)
    for top in range(0, height, strip_height):
        start, stop = max(top - margin, 0), min(top + strip_height + margin, height)
        strip = compute_rows(slice(start, stop))
        scale = strip.shape[2] / (stop - start)
        if top == 0:
            shape = batch_size, round(height * scale), strip.shape[3], strip.shape[1]
            output = strip.new_empty(shape).permute(0, 3, 1, 2)
        output_rows = output[:, :, round(top * scale) : round((top + strip_height) * scale)]
        output_rows.copy_(strip.narrow(2, round((top - start) * scale), output_rows.shape[2]))
    return output
