"""`blending.blend_frames` for CPU inference, as one Numba kernel that stores no full-resolution field."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from longflow.runtime.jit import jit_fastmath_kernel, jit_inline
from longflow.runtime.openmp import run_on_torch_threads
from longflow.runtime.thread_pool import split_rows
from longflow.vfi.network.blending import SIMILARITY_LEVELS, BlendFields, BlendSources

_F32 = np.float32  # a Python float would promote the arithmetic to float64
_CUBIC_COEFFICIENT = _F32(-0.75)  # as in `grid_sample`
_FIELD_COUNT = 12


def blend_frames_numba(sources: BlendSources, fields: BlendFields, t: float) -> Tensor:
    """Return the channels-last frame (1, 3, H, W) at `t`, clamped to [0, 1]."""
    height, width = sources.similarity.shape[2:]
    flow = fields.motion.flow
    scales = flow.new_tensor([width / flow.shape[3], height / flow.shape[2]] * 2).view(1, 4, 1, 1)
    planes = (
        torch.cat([flow * scales, fields.motion.logit, *fields.list_color_fields()], dim=1)
        .float()[0]
        .contiguous()
        .numpy()
    )
    first, second = (frame[0].permute(1, 2, 0).contiguous().numpy().ravel() for frame in sources.frames)
    similarity, output = sources.similarity[0, 0].contiguous().numpy(), torch.empty(height, width, 3)

    def blend_rows(rows: tuple[int, int]) -> None:
        scratch = np.empty((planes.shape[2], _FIELD_COUNT), _F32), np.empty(_FIELD_COUNT, _F32)
        _blend_rows(*rows, planes, first, second, similarity, _F32(t), output.numpy(), *scratch)

    run_on_torch_threads(blend_rows, split_rows(height))
    return output.permute(2, 0, 1)[None]


@jit_inline
def _locate_sample(index: int, size: int, source_size: int) -> tuple[int, int, Any]:
    """Return the two source indices and the second one's weight, for bilinear resizing."""
    position = max((_F32(index) + _F32(0.5)) * _F32(source_size / size) - _F32(0.5), _F32(0))
    lower = int(position)
    return lower, min(lower + 1, source_size - 1), position - _F32(lower)


@jit_inline
def _find_cubic_taps(position: Any, size: int) -> tuple[Any, Any]:
    """Return four indices, clamped to the image, and their weights."""
    start = int(position + _F32(4)) - 4 if -4 < position < size + 4 else -4 if position < 0 else size + 4
    f = min(max(position - _F32(start), _F32(0)), _F32(1))
    g, last = _F32(1) - f, size - 1
    before, after = _CUBIC_COEFFICIENT * f * g * g, _CUBIC_COEFFICIENT * f * f * g
    smoothstep = f * f * (_F32(3) - _F32(2) * f)
    indices = (
        min(max(start - 1, 0), last),
        min(max(start, 0), last),
        min(max(start + 1, 0), last),
        min(max(start + 2, 0), last),
    )
    return indices, (before, _F32(1) - smoothstep - after, smoothstep - before, after)


@jit_inline
def _sample_cubic(image: Any, x: Any, y: Any, height: int, width: int) -> tuple[Any, Any, Any]:
    columns, column_weights = _find_cubic_taps(x, width)
    rows, row_weights = _find_cubic_taps(y, height)
    red = green = blue = _F32(0)
    for row in range(4):
        for column in range(4):
            index = np.uint64(3 * (rows[row] * width + columns[column]))
            weight = row_weights[row] * column_weights[column]
            red += weight * image[index]
            green += weight * image[index + np.uint64(1)]
            blue += weight * image[index + np.uint64(2)]
    return red, green, blue


@jit_inline
def _compute_sigmoid(logit: Any) -> Any:
    return _F32(1) / (_F32(1) + math.exp(-logit))


@jit_fastmath_kernel
def _blend_rows(
    start: int,
    stop: int,
    planes: Any,
    first: Any,
    second: Any,
    similarity: Any,
    t: Any,
    output: Any,
    row_fields: Any,
    fields: Any,
) -> None:
    height, width = similarity.shape
    for y in range(start, stop):
        top, bottom, weight = _locate_sample(y, height, planes.shape[1])
        for field in range(_FIELD_COUNT):
            for x in range(planes.shape[2]):
                upper = planes[field, top, x]
                row_fields[x, field] = upper + weight * (planes[field, bottom, x] - upper)
        for x in range(width):
            left, right, weight = _locate_sample(x, width, planes.shape[2])
            for field in range(_FIELD_COUNT):
                fields[field] = row_fields[left, field] + weight * (
                    row_fields[right, field] - row_fields[left, field]
                )
            a = _sample_cubic(first, _F32(x) + fields[0], _F32(y) + fields[1], height, width)
            b = _sample_cubic(second, _F32(x) + fields[2], _F32(y) + fields[3], height, width)
            distance = abs(a[0] - b[0]) + abs(a[1] - b[1]) + abs(a[2] - b[2])
            dissimilarity = math.log((_F32(85) * distance + _F32(1)) / _F32(SIMILARITY_LEVELS))
            static = _compute_sigmoid(fields[9] + fields[10] * similarity[y, x] + fields[11] * dissimilarity)
            mask = _compute_sigmoid(fields[4])
            for channel in range(3):
                value = fields[6 + channel] + fields[5] * (b[channel] + mask * (a[channel] - b[channel]))
                index = 3 * (y * width + x) + channel
                value += static * (first[index] + t * (second[index] - first[index]) - value)
                output[y, x, channel] = 0 if value < 0 else 1 if value > 1 else value
