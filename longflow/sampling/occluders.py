"""Occluders: textured cutouts that move over the views, and static text.

They add occlusions, and small, thin or fast objects, to a few hundred rendered scenes. An occluder's point p,
in pixels from its center, is at p + time * (shift + deformation p + ripple(p)).
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from longflow.ops.coordinates import make_coordinate_grid
from longflow.runtime.compilation import compilable
from longflow.sampling.cache import DeviceCache
from longflow.sampling.config import SamplingConfig
from longflow.sampling.distributions import (
    draw_clipped_normal,
    draw_deformation,
    draw_direction,
    draw_log_uniform,
    draw_uniform,
)
from longflow.sampling.image_ops import apply_motion_blur, may_be_nonzero, sample_normalized, transform_points
from longflow.sampling.masks import Mask, render_shape_mask, render_text_mask

Region = tuple[slice, slice]

SHAPE_COUNT, TEXT_COUNT = 1536, 256
NODE_STRIDE = 8  # motion is smooth, so it is evaluated on nodes this many pixels apart, and interpolated
REGION_MARGIN = 2 * NODE_STRIDE  # in pixels; a cell's diagonal, enlarged by the deformation
INVERSION_STEPS = 4
SMALL_LAYER_PERIOD = 3  # every third layer is small and fast
BLURRED_LAYER = 1  # blurring every layer would double the sampler's time on a GPU
MAX_BLUR_LENGTH = 40  # in pixels


class OccluderParameters(NamedTuple):
    """One occluder as flat lists of floats, or one of each sample as tensors with a leading batch axis."""

    layer_id: Any
    """() the occluder's value in the layer maps, from 1."""
    size: Any
    """() side of the mask in pixels; 0 disables the occluder."""
    center: Any
    """(2,) in the reference view."""
    shift: Any
    deformation: Any
    ripples: Any
    """(2, 5): x and y frequency, phase, and x and y amplitude of each of two sinusoids."""
    mask_matrix: Any
    """(2, 2) from p to the `grid_sample` coordinates of the mask."""
    texture_matrix: Any
    """(2, 3) from p to the `grid_sample` coordinates of the texture."""
    color_transform: Any
    """(2, 3) gain and bias of the texture's channels."""
    blur: Any
    """(2,) displacement of the motion blur in pixels."""


class Occluders(NamedTuple):
    """The L layers of a sample from back to front. One array for all is fast to collate and to upload."""

    parameters: Any
    """(L, P): each row is a flattened `OccluderParameters`."""
    masks: list[Tensor]
    """L tensors (1 or 2, h, w) uint8. The first channel is the color's weight, and the last the opacity."""


_PARAMETER_SHAPES = (), (), (2,), (2,), (2, 2), (2, 5), (2, 2), (2, 3), (2, 3), (2,)
_PARAMETER_SIZES = [math.prod(shape) for shape in _PARAMETER_SHAPES]
_DISABLED_OCCLUDER = OccluderParameters._make([0.0] * size for size in _PARAMETER_SIZES)


def draw_occluders(
    texture_size: tuple[int, int], cache: DeviceCache, config: SamplingConfig, rng: np.random.Generator
) -> Occluders:
    """Draw the layers of a sample, as many for every sample, some of them disabled."""
    augmentation, density = config.augmentation, draw_uniform(-0.1, 1.1, rng)
    layers = [
        _draw_cutout(index, texture_size, config, rng) if rng.random() < density else _DISABLED_OCCLUDER
        for index in range(augmentation.pieces)
    ]
    masks = [_draw_mask(cache, render_shape_mask, SHAPE_COUNT, layer, rng) for layer in layers]
    if augmentation.overlay:
        layers.append(_draw_text(config, rng) if rng.random() < augmentation.overlay else _DISABLED_OCCLUDER)
        masks.append(_draw_mask(cache, render_text_mask, TEXT_COUNT, layers[-1], rng))
    return Occluders(np.array([[*chain(*layer)] for layer in layers]), masks)


def paste_occluders(
    images: Sequence[Tensor],
    occluders: Occluders,
    texture: Tensor,
    times: Tensor,
) -> tuple[list[Tensor], Tensor]:
    """Composite `occluders` over each view's `images` (B, 3, H, W) at `times` (B, V), in place.

    `texture` is (B, 3, h, w). Return each view's map (B, 1, H, W) of the visible layer, where 0 is the scene,
    and the velocity (B, 2, H, W) of the occluders in the reference view.
    """
    layer_maps = [torch.zeros_like(image[:, :1]) for image in images]
    velocity = torch.zeros_like(images[0][:, :2])
    height, width = velocity.shape[2:]
    node_counts = height // NODE_STRIDE + 1, width // NODE_STRIDE + 1
    nodes = NODE_STRIDE * make_coordinate_grid(velocity.new_empty(0, 0, *node_counts)).contiguous()
    for index, mask in enumerate(occluders.masks):
        parameters = occluders.parameters[:, index].contiguous()
        occluder = _unpack_parameters(parameters)
        if not may_be_nonzero(occluder.size):
            continue
        offsets = nodes - occluder.center[..., None, None]
        for view, (image, layer_map) in enumerate(zip(images, layer_maps, strict=True)):
            points = _invert_motion(parameters, offsets, times[:, view]) if view else offsets
            if (regions := _find_region(occluder, points)) is None:
                continue
            node_region, region = ((..., *rows_and_columns) for rows_and_columns in regions)
            layer = _render_layer(parameters, mask, texture, points[node_region])
            if index == BLURRED_LAYER:
                layer = _blur_layer(layer, occluder.blur)
            _composite_layer(parameters, layer, image[region], layer_map[region])
            if view == 0:
                _composite_velocity(parameters, layer, points[node_region], velocity[region])
    return layer_maps, velocity


def _draw_mask(
    cache: DeviceCache,
    render_mask: Callable[[int], Mask],
    mask_count: int,
    occluder: OccluderParameters,
    rng: np.random.Generator,
) -> Tensor:
    seed = 0 if occluder is _DISABLED_OCCLUDER else int(rng.random() * mask_count)
    return cache.load((render_mask, seed), partial(render_mask, seed))


def _draw_cutout(
    index: int, texture_size: tuple[int, int], config: SamplingConfig, rng: np.random.Generator
) -> OccluderParameters:
    """Python scalars are several times faster here than NumPy arrays of two or three elements."""
    if index % SMALL_LAYER_PERIOD == SMALL_LAYER_PERIOD - 1:
        size, speed = draw_log_uniform(0.03, 0.3, rng), draw_log_uniform(0.01, 0.25, rng)
    else:
        size = draw_log_uniform(0.14, 0.87, rng)
        speed = draw_log_uniform(1e-3, config.max_occluder_shift, rng)
        if rng.random() < 0.25:
            speed = draw_uniform(0.2, 1, rng) ** 2 * config.max_occluder_shift
    size, speed = size * draw_uniform(0.9, 1.4, rng) * min(config.crop_size), speed * config.crop_size[0]
    direction = draw_direction(1, rng)
    amplitude = (rng.random() < 0.6) * min(0.25 * speed, 0.025 * size)
    ripples = []
    for _ in range(2):
        ripples += [rng.standard_normal() * 2.5 / size for _ in range(2)] + [2 * math.pi * rng.random()]
        ripples += [amplitude * draw_clipped_normal(1.5, rng) for _ in range(2)]
    mask_cos, mask_sin = draw_direction(2 / size, rng)
    cos, sin = draw_direction(2 * draw_log_uniform(0.3, 1.4, rng), rng)
    (width, height), (x, y) = texture_size, (draw_uniform(-0.8, 0.8, rng) for _ in range(2))
    flatness = (rng.random() < 0.25) * min(draw_uniform(0.5, 1.3, rng), 1)
    brightness = (1 - flatness) * draw_uniform(0.3, 1.2, rng)
    color_gains = [brightness * draw_uniform(0.8, 1.2, rng) for _ in range(3)]
    blur_length = min(speed * draw_uniform(0.05, 0.5, rng), MAX_BLUR_LENGTH) * (index == BLURRED_LAYER)
    return OccluderParameters(
        layer_id=[index + 1],
        size=[size],
        center=[rng.random() * side for side in config.crop_size],
        shift=[speed * component for component in direction],
        deformation=draw_deformation(2 * speed / size, rng),
        ripples=ripples,
        mask_matrix=[mask_cos, -mask_sin, mask_sin, mask_cos],
        texture_matrix=[cos / width, -sin / width, x, sin / height, cos / height, y],
        color_transform=color_gains + [flatness * rng.random() for _ in range(3)],
        blur=[blur_length * component for component in direction],
    )


def _draw_text(config: SamplingConfig, rng: np.random.Generator) -> OccluderParameters:
    size = draw_uniform(0.6, 1, rng) * draw_uniform(0.9, 1.4, rng) * min(config.crop_size)
    return _DISABLED_OCCLUDER._replace(
        layer_id=[config.augmentation.pieces + 1],
        size=[size],
        center=rng.random(2) * config.crop_size,
        mask_matrix=[2 / size, 0, 0, 2 / size],
        color_transform=[0, 0, 0, *(1 - rng.random(3) * (rng.random() < 0.4))],
    )


def _unpack_parameters(parameters: Tensor) -> OccluderParameters:
    """Return views of `parameters` (B, P), which is one row of `Occluders.parameters` for each sample."""
    columns = zip(parameters.split(_PARAMETER_SIZES, dim=1), _PARAMETER_SHAPES, strict=True)
    return OccluderParameters(*[values.reshape(-1, *shape) for values, shape in columns])


@compilable
def _blur_layer(layer: Tensor, displacement: Tensor) -> Tensor:
    return apply_motion_blur(layer, displacement)


@compilable
def _composite_layer(parameters: Tensor, layer: Tensor, image: Tensor, layer_map: Tensor) -> None:
    color, alpha = layer.split([3, 1], dim=1)
    image.mul_(1 - alpha).add_(color)
    layer_id = _unpack_parameters(parameters).layer_id[:, None, None, None]
    layer_map.copy_(torch.where(alpha > 0.5, layer_id, layer_map))


@compilable
def _composite_velocity(parameters: Tensor, layer: Tensor, points: Tensor, velocity: Tensor) -> None:
    layer_velocity = _upsample_nodes(_compute_velocity(_unpack_parameters(parameters), points))
    velocity.copy_(torch.where(layer[:, 3:] > 0.5, layer_velocity, velocity))


def _compute_ripple(occluder: OccluderParameters, points: Tensor) -> Tensor:
    angles = transform_points(occluder.ripples[..., :3], points)
    return transform_points(occluder.ripples[..., 3:].mT, angles.sin())


def _compute_velocity(occluder: OccluderParameters, points: Tensor) -> Tensor:
    affine_velocity = transform_points(occluder.deformation, points) + occluder.shift[..., None, None]
    velocity: Tensor = affine_velocity + _compute_ripple(occluder, points)
    return velocity


@compilable
def _invert_motion(parameters: Tensor, offsets: Tensor, time: Tensor) -> Tensor:
    """Return the points p that are at `offsets` from the center at `time` (B,), by fixed-point iteration."""
    occluder = _unpack_parameters(parameters)
    a, b, c, d = (time[:, None] * occluder.deformation.flatten(1)).unbind(1)
    inverse = torch.stack([d + 1, -b, -c, a + 1], dim=1) / ((a + 1) * (d + 1) - b * c)[:, None]
    inverse, time = inverse.view(-1, 2, 2), time[:, None, None, None]
    offsets = offsets - time * occluder.shift[..., None, None]
    points = transform_points(inverse, offsets)
    for _ in range(INVERSION_STEPS):
        points = transform_points(inverse, offsets - time * _compute_ripple(occluder, points))
    return points


def _find_region(occluder: OccluderParameters, points: Tensor) -> tuple[Region, Region] | None:
    """Return the rows and columns of the nodes, and of the pixels, that the occluder may cover, if any."""
    if not points.is_cpu:  # shapes are static on a GPU
        return (slice(None), slice(None)), (slice(None), slice(None))
    margin = 2 * (occluder.blur.norm(dim=1) / 2 + REGION_MARGIN) / occluder.size  # in mask coordinates
    is_near = transform_points(occluder.mask_matrix, points).abs().amax(dim=1) < 1 + margin[:, None, None]
    is_near = (is_near & (occluder.size > 0)[:, None, None]).any(dim=0)
    rows, columns = (is_near.any(dim=axis).nonzero().flatten().tolist() for axis in (1, 0))
    if min(len(rows), len(columns)) < 2:
        return None
    top, bottom, left, right = rows[0], rows[-1], columns[0], columns[-1]
    pixel_rows = slice(top * NODE_STRIDE, bottom * NODE_STRIDE)
    pixel_columns = slice(left * NODE_STRIDE, right * NODE_STRIDE)
    return (slice(top, bottom + 1), slice(left, right + 1)), (pixel_rows, pixel_columns)


@compilable
def _render_layer(parameters: Tensor, mask: Tensor, texture: Tensor, points: Tensor) -> Tensor:
    """Return the premultiplied color and the opacity, (B, 4, H, W), between the nodes `points`."""
    occluder = _unpack_parameters(parameters)
    texture_grid, mask_grid = (
        _upsample_nodes(transform_points(matrix, points))
        for matrix in (occluder.texture_matrix, occluder.mask_matrix)
    )
    color = sample_normalized(texture, texture_grid, "bilinear", "reflection")
    mask = mask * ((occluder.size > 0) / 255)[:, None, None, None]
    mask = sample_normalized(mask, mask_grid, "bilinear", "zeros")
    gain, bias = occluder.color_transform[..., None, None].unbind(1)
    return torch.cat([torch.addcmul(bias, gain, color) * mask[:, :1], mask[:, -1:]], dim=1)


def _upsample_nodes(values: Tensor) -> Tensor:
    size = [(node_count - 1) * NODE_STRIDE + 1 for node_count in values.shape[2:]]
    pixels: Tensor = functional.interpolate(values, size, mode="bilinear", align_corners=True)
    return pixels[..., :-1, :-1]
