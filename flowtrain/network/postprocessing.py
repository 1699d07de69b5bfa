"""The steps from the network's flow at the working size to the flow at the input size."""

import torch
from torch import Tensor
from torch.nn import functional

from longflow.flowtrain.network.boundaries import sharpen_boundaries
from longflow.flowtrain.network.photometric import refine_lucas_kanade, resize_flow, resize_images
from longflow.flowtrain.network.recovery import recover_missed_motion

BOUNDARY_STEP = 1.25  # in pixels of the working size


def polish_flow(flow: Tensor, source_gray: Tensor, target_gray: Tensor, steps: int) -> Tensor:
    """Resize `flow` (B, 2, h, w) to the gray images (B, 1, H, W), with `steps` Lucas-Kanade steps."""
    working_size, size = (flow.shape[2], flow.shape[3]), (source_gray.shape[2], source_gray.shape[3])
    half_size = size[0] // 2, size[1] // 2
    # A step corrects about one pixel, so a downscaled frame is refined from its working size upward.
    levels = [(working_size, steps)] if working_size < size else []
    if min(half_size[0] - working_size[0], half_size[1] - working_size[1]) > 0:
        levels += [(half_size, steps // 2), (size, steps - steps // 2)]
    else:
        levels.append((size, steps))
    for level_size, step_count in levels:
        gray_images = resize_images(source_gray, level_size), resize_images(target_gray, level_size)
        flow = refine_lucas_kanade(resize_flow(flow, level_size), *gray_images, step_count)
    return flow


def restore_detail(
    flow: Tensor, images: tuple[Tensor, Tensor], working_images: tuple[Tensor, Tensor]
) -> Tensor:
    """Recover small objects and overlays in `flow` (B, 2, H, W), and sharpen it if it was upsampled.

    `images` are the source and target (B, 3, H, W), and `working_images` the same at the working size.
    """
    size, working_size = ((image.shape[2], image.shape[3]) for image in (flow, working_images[0]))
    if size <= working_size:
        return recover_missed_motion(flow, *images)
    flow = sharpen_boundaries(flow, *images, step=round(BOUNDARY_STEP * size[1] / working_size[1]))
    small_flow = resize_flow(flow, working_size, mode="nearest-exact")
    recovered = recover_missed_motion(small_flow, *working_images)
    is_changed = (recovered != small_flow).any(dim=1, keepdim=True).float()
    is_changed = functional.interpolate(is_changed, size, mode="nearest-exact") > 0
    return torch.where(is_changed, resize_flow(recovered, size, mode="nearest-exact"), flow)
