"""From whole frames to augmented crops whose flow and match labels are consistent with their images."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from longflow.ops.coordinates import make_coordinate_grid
from longflow.sampling.cache import DeviceCache
from longflow.sampling.camera import CameraParameters, crop_images, crop_labels, draw_camera
from longflow.sampling.config import SamplingConfig
from longflow.sampling.distributions import FloatArray
from longflow.sampling.image_ops import may_be_nonzero, sample_image, to_float_planes
from longflow.sampling.occluders import Occluders, draw_occluders, paste_occluders
from longflow.sampling.photometric import PhotometricParameters, apply_photometric, draw_photometric

MAX_ERASED_RECTANGLES = 2
LETTERBOX_LAYER, ERASED_LAYER = -1, -2


class Views(NamedTuple):
    """The views of a sample, or with a leading batch axis of a batch."""

    images: list[Tensor]
    """V tensors (H, W, 3), uint8 RGB."""
    flows: list[Tensor]
    """Empty, or V - 1 tensors (H, W, 2) from the reference view to each other view; not finite if unknown."""
    matches: list[Tensor]
    """Empty, or V - 1 masks (H, W) of the reference pixels that are visible in each other view."""


class RawSample(NamedTuple):
    """Frames with the parameters of their augmentation. Collation turns every array into a batch tensor."""

    views: Views
    texture: Tensor
    """(H, W, 3) uint8 image for occluders and dissolves."""
    times: Any
    """(V,), 0 for the reference view and spanning at most 1."""
    camera: CameraParameters[Any]
    occluders: Occluders
    photometric: PhotometricParameters[Any]
    letterbox: Any
    """(2,) width of the vertical bars and height of the horizontal bars, in pixels."""
    erased_rectangles: Any
    """(V, 2, 2, 2): the top left (x, y) and the size of each view's two rectangles, in pixels."""


def draw_raw_sample(
    views: Views,
    times: FloatArray,
    texture: Tensor,
    cache: DeviceCache,
    config: SamplingConfig,
    rng: np.random.Generator,
    *,
    frame_size: tuple[int, int] | None = None,
    coarse_flow: NDArray[Any] | None = None,
) -> RawSample:
    """Draw the augmentation of one sample. See `RawSample`, and `draw_camera` for `coarse_flow`.

    If the frames are padded at the right and the bottom, `frame_size` is their (width, height) before that.
    """
    augmentation, crop_size = config.augmentation, config.crop_size
    height, width = views.images[0].shape[:2]
    camera = draw_camera(frame_size or (width, height), times, coarse_flow, config, rng)
    letterbox, rectangles = np.zeros(2), np.zeros((len(times), MAX_ERASED_RECTANGLES, 2, 2))
    if rng.random() < augmentation.overlay / 2:
        letterbox[:] = (rng.random(2) < 0.6) * rng.uniform(0.02, 0.2, 2) * crop_size
    for view in range(1, len(times)):
        for index in range(
            (rng.random() < augmentation.erase) * (1 + int(rng.random() * MAX_ERASED_RECTANGLES))
        ):
            rectangles[view, index] = rng.random(2) * crop_size, rng.uniform(0.08, 0.25, 2) * min(crop_size)
    return RawSample(
        views=views,
        texture=texture,
        times=times,
        camera=camera,
        occluders=draw_occluders((texture.shape[1], texture.shape[0]), cache, config, rng),
        photometric=draw_photometric(times, camera.shift, config, rng),
        letterbox=letterbox,
        erased_rectangles=rectangles,
    )


def augment_views(batch: RawSample, config: SamplingConfig) -> Views:
    """Return the augmented crops of a collated `batch`, with float32 flow. No input is modified."""
    augmentation, views = config.augmentation, batch.views
    grid = make_coordinate_grid(batch.times.new_empty(0, 0, *config.crop_size[::-1])).contiguous()
    texture = to_float_planes(batch.texture).div_(255)
    images = crop_images(views.images, batch.camera, grid, config)
    layer_maps, velocity = paste_occluders(images, batch.occluders, texture, batch.times)
    images = apply_photometric(images, batch.photometric, texture, augmentation)
    if augmentation.overlay and may_be_nonzero(batch.letterbox):
        is_bar = (torch.minimum(grid, grid.flip(2, 3)) < batch.letterbox[..., None, None]).any(
            1, keepdim=True
        )
        for pixels in *images, velocity:
            pixels.masked_fill_(is_bar, 0)
        for layer_map in layer_maps:
            layer_map.masked_fill_(is_bar, LETTERBOX_LAYER)
    for view in range(1, len(images)):
        if augmentation.erase and may_be_nonzero(rectangles := batch.erased_rectangles[:, view]):
            corners, sizes = rectangles[..., None, None].unbind(2)
            is_erased = ((grid >= corners) & (grid < corners + sizes)).all(2).any(1, keepdim=True)
            images[view] = torch.where(is_erased, images[view].mean(dim=(2, 3), keepdim=True), images[view])
            layer_maps[view].masked_fill_(is_erased, ERASED_LAYER)

    flows, matches = crop_labels(views.flows, views.matches, batch.camera, grid)
    is_covered = layer_maps[0] != 0
    flows = [
        torch.where(is_covered, velocity * batch.times[:, view, None, None, None], flow)
        for view, flow in enumerate(flows, 1)
    ]
    matches = [
        (match | is_covered) & _is_same_layer(layer_maps[0], layer_maps[view], grid + flows[view - 1])
        for view, match in enumerate(matches, 1)
    ]
    return Views(
        [image.mul(255).clamp_(0, 255).round_().byte().permute(0, 2, 3, 1).contiguous() for image in images],
        [flow.permute(0, 2, 3, 1) for flow in flows],
        [match[:, 0] for match in matches],
    )


def _is_same_layer(source_layers: Tensor, target_layers: Tensor, destinations: Tensor) -> Tensor:
    """Return whether each pixel lands inside the target on its own layer. Unknown flow lands outside."""
    destinations = destinations.nan_to_num(-2).clamp(-2, 2**16)
    # The offset of 0.5 distinguishes the scene's layer from the zeros outside.
    return sample_image(target_layers + 0.5, destinations, "nearest", "zeros") == source_layers + 0.5
