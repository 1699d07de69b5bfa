"""The crop of each view: zoom, stretch, flips and a synthetic camera motion."""

import math
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from longflow.runtime.compilation import compilable
from longflow.sampling.config import SamplingConfig
from longflow.sampling.distributions import FloatArray, draw_deformation, draw_log_uniform, draw_uniform
from longflow.sampling.image_ops import (
    GAUSSIAN_RADIUS,
    apply_gaussian_blur,
    reflect_points,
    sample_image,
    to_float_planes,
    transform_points,
)

Array = TypeVar("Array")

JITTER_PROBABILITY = 0.65  # many real cameras are static
MAX_RESIDUAL_MOTION = 0.3  # after `follow_motion`, as a fraction of the crop's side
MIN_UNFILTERED_ZOOM = 2 / 3  # below it, interpolation alone would skip pixels
ANTIALIASING_SIGMA = 0.35  # in crop pixels
BICUBIC_RADIUS = 2
MAX_INTERPOLATED_FLOW_STEP = 0.3  # in frame pixels; a larger step is a motion boundary


class CameraParameters(NamedTuple, Generic[Array]):
    """The crops of one sample as NumPy arrays, or of a batch as tensors with a leading batch axis."""

    crop_to_frame: Array
    """(V, 2, 3) affine maps of pixel coordinates."""
    frame_to_crop: Array
    """(V, 2, 2) linear part of their inverses."""
    camera_flow: Array
    """(V, 2, 3) affine maps from a pixel of the reference crop to its displacement by the camera motion."""
    shift: Array
    """(2,) displacement of the crop's center per unit of time, in crop pixels."""
    zoom: Array
    """() crop pixels per frame pixel."""


class _Window(NamedTuple):
    """The frame pixels that a crop covers along one axis. Python scalars are faster here than arrays."""

    start: int
    length: int
    frame_side: int

    def get_coarse_slice(self, coarse_side: int) -> slice:
        """Return every other index of the window in a map with `coarse_side` pixels along this axis."""
        scale = coarse_side / self.frame_side
        return slice(int(self.start * scale), int((self.start + self.length) * scale) + 1, 2)


def draw_camera(
    frame_size: tuple[int, int],
    times: FloatArray,
    coarse_flow: NDArray[Any] | None,
    config: SamplingConfig,
    rng: np.random.Generator,
) -> CameraParameters[FloatArray]:
    """Draw the crops of the views at `times` (V,) from frames of `frame_size` (width, height).

    `follow_motion` follows `coarse_flow` (h, w, 2): the subsampled flow to time 1, NaN where unmatched.
    """
    augmentation, (width, height) = config.augmentation, config.crop_size
    min_zoom = max(augmentation.zoom[0], width / frame_size[0], height / frame_size[1])
    zoom = draw_log_uniform(min_zoom, max(augmentation.zoom[1], min_zoom), rng)
    x_window = _draw_window(width, frame_size[0], zoom, augmentation.stretch, rng)
    y_window = _draw_window(height, frame_size[1], zoom, augmentation.stretch, rng)
    x_zoom = (-1 if rng.random() < augmentation.flip_across else 1) * width / x_window.length
    y_zoom = (-1 if rng.random() < augmentation.flip_down else 1) * height / y_window.length
    linear = np.array([[x_zoom, 0], [0, y_zoom]])
    if rng.random() < config.transposition:
        linear = linear[::-1]

    jitter = augmentation.shake * (rng.random() < JITTER_PROBABILITY) * rng.random()
    shift_scale = jitter * rng.random() ** 1.5
    shift = np.array([rng.standard_normal() * shift_scale * side for side in (width, height)])
    if augmentation.follow_motion and coarse_flow is not None:
        shift -= linear @ _draw_window_offset(coarse_flow, x_window, y_window, rng)
    deformation = np.array(draw_deformation(jitter, rng)).reshape(2, 2)

    crop_center, times = np.array([(width - 1) / 2, (height - 1) / 2]), times[:, None, None]
    camera_flow = times * np.concatenate([deformation, (shift - deformation @ crop_center)[:, None]], axis=1)
    frame_to_crop = linear + times * (deformation @ linear)
    inverse = np.linalg.inv(frame_to_crop)
    window_center = np.array([[window.start + (window.length - 1) / 2] for window in (x_window, y_window)])
    origins = window_center - inverse @ (crop_center[:, None] + times * shift[:, None])
    crop_to_frame, mean_zoom = np.concatenate([inverse, origins], axis=2), math.sqrt(abs(x_zoom * y_zoom))
    return CameraParameters(crop_to_frame, frame_to_crop, camera_flow, shift, np.array(mean_zoom))


def crop_images(
    frames: Sequence[Tensor], camera: CameraParameters[Tensor], grid: Tensor, config: SamplingConfig
) -> list[Tensor]:
    """Resample each view's frames (B, H, W, 3) uint8 on the crop's pixel `grid`, to (B, 3, h, w) in [0, 1].

    Frames are reflected beyond their edges, where no match lands.
    """
    images, min_zoom = [], config.augmentation.zoom[0]
    blur_radius = min(math.ceil(3 * ANTIALIASING_SIGMA / min_zoom), GAUSSIAN_RADIUS)
    for index, frame in enumerate(frames):
        points = transform_points(camera.crop_to_frame[:, index], grid)
        (pixels,), points = _restrict_to_points([frame], points, blur_radius + BICUBIC_RADIUS)
        image = to_float_planes(pixels)
        if min_zoom < MIN_UNFILTERED_ZOOM:
            sigma = (camera.zoom < MIN_UNFILTERED_ZOOM) * ANTIALIASING_SIGMA / camera.zoom
            image = apply_gaussian_blur(image, sigma, blur_radius)
        images.append(sample_image(image, points, "bicubic").div_(255))
    return images


@compilable
def crop_labels(
    flows: Sequence[Tensor], matches: Sequence[Tensor], camera: CameraParameters[Tensor], grid: Tensor
) -> tuple[list[Tensor], list[Tensor]]:
    """Convert flows (B, H, W, 2) and match masks (B, H, W) to the crops: (B, 2, h, w) and (B, 1, h, w)."""
    points = transform_points(camera.crop_to_frame[:, 0], grid)
    if not flows:
        return [], []
    labels, points = _restrict_to_points([*flows, *matches], points, 1)
    cropped_flows, matches = [], labels[len(flows) :]
    for index, frame_flow in enumerate(labels[: len(flows)], 1):
        flow = to_float_planes(frame_flow)
        nearest, linear = sample_image(flow, points, "nearest"), sample_image(flow, points)
        # Interpolation would produce false vectors at motion boundaries, and spread unknown flow.
        is_smooth = (linear - nearest).abs().amax(dim=1, keepdim=True) < MAX_INTERPOLATED_FLOW_STEP
        flow = transform_points(camera.frame_to_crop[:, index], torch.where(is_smooth, linear, nearest))
        cropped_flows.append(flow + transform_points(camera.camera_flow[:, index], grid))
    return cropped_flows, [sample_image(match[:, None].float(), points, "nearest") > 0 for match in matches]


def _restrict_to_points(frames: Sequence[Tensor], points: Tensor, margin: int) -> tuple[list[Tensor], Tensor]:
    """Return the part of `frames` (B, H, W, ...) that `points` need, and the points mirrored into that part.

    `points` are an affine map of a grid. On a GPU shapes are static, so the part is the whole frame.
    """
    height, width = frames[0].shape[1:3]
    if not points.is_cpu:
        return list(frames), reflect_points(points, height, width)
    corners = points[:, :, [0, -1]][..., [0, -1]]
    (left, top), (right, bottom) = corners.amin((0, 2, 3)).tolist(), corners.amax((0, 2, 3)).tolist()
    if min(left, top) < -0.5 or right > width - 0.5 or bottom > height - 0.5:
        return list(frames), reflect_points(points, height, width)
    left, top = max(int(left) - margin, 0), max(int(top) - margin, 0)
    region = slice(None), slice(top, int(bottom) + margin + 1), slice(left, int(right) + margin + 1)
    return [frame[region] for frame in frames], points.sub_(points.new_tensor([left, top])[:, None, None])


def _draw_window(
    crop_side: int, frame_side: int, zoom: float, stretch: float, rng: np.random.Generator
) -> _Window:
    length = min(max(round(crop_side / zoom * 2 ** draw_uniform(-stretch, stretch, rng)), 1), frame_side)
    return _Window(int(rng.random() * (frame_side - length + 1)), length, frame_side)


def _draw_window_offset(
    coarse_flow: NDArray[Any], x_window: _Window, y_window: _Window, rng: np.random.Generator
) -> list[float]:
    """Draw the (x, y) offset of the target's window that keeps most matches inside it, in frame pixels."""
    height, width = coarse_flow.shape[:2]
    vectors = coarse_flow[y_window.get_coarse_slice(height), x_window.get_coarse_slice(width)].reshape(-1, 2)
    if not (known_count := np.count_nonzero(np.isfinite(vectors[:, 0]))):
        return [0.0, 0.0]
    median = np.sort(vectors, axis=0)[known_count // 2].tolist()  # NaN sorts last
    offsets = []
    for motion, (start, length, frame_side) in zip(median, (x_window, y_window), strict=True):
        max_residual = MAX_RESIDUAL_MOTION * length
        offset = motion - draw_uniform(-max_residual, max_residual, rng) if abs(motion) > max_residual else 0
        offsets.append(min(max(offset, -start), frame_side - length - start))
    return offsets
