"""A projective model of the camera's motion over three frames, which extrapolates points that are hidden.

A static point at `p` in the middle frame is at `camera @ (p, 1, parallax)` in each adjacent frame. Its last
displacement gives its parallax, and that gives the next one, even outside the image. Points are (2, N).
"""

from typing import NamedTuple

import torch
from torch import Tensor

from longflow.ops.coordinates import make_coordinate_grid

SAMPLE_COUNT = 1000
MIN_SAMPLE_COUNT = 30
RESIDUAL_SCALE = 0.3  # pixels; a sample with a larger residual gets little weight
FIT_ITERATIONS = 10
MIN_DEPTH_RATIO = 0.5  # per frame, since the projection is singular at the camera plane
IDENTITY_RIDGE = 1e-6
_EPIPOLE_INDICES = [3, 7, 10]  # among a camera's 11 parameters


class CameraMotion(NamedTuple):
    """The (3, 4) cameras of the adjacent frames, in coordinates that span -1 to 1 along the longer side."""

    previous_camera: Tensor
    next_camera: Tensor
    center: Tensor
    """(2, 1), in pixels."""
    scale: float
    """Pixels per unit."""

    def predict_velocity(self, positions: Tensor, velocity: Tensor) -> Tensor:
        """Return the next displacement of the points that arrived at `positions` by `velocity`, in pixels.

        The part of `velocity` that no static point can have is kept constant.
        """
        points = (positions - self.center) / self.scale
        parallax, residual = _triangulate(self.previous_camera, points, points - velocity / self.scale)
        return (_project(self.next_camera, points, parallax) - residual - points) * self.scale


def fit_camera_motion(
    backward_flow: Tensor, forward_flow: Tensor, is_reliable: Tensor
) -> CameraMotion | None:
    """Fit the model to one frame's flows (1, 2, H, W) at the pixels of the mask (1, 1, H, W), if any."""
    height, width = forward_flow.shape[2:]
    stride = max(round((height * width / SAMPLE_COUNT) ** 0.5), 1)
    mask = is_reliable[0, 0, ::stride, ::stride]
    if mask.sum() < MIN_SAMPLE_COUNT:
        return None
    center, scale = torch.tensor([[width / 2], [height / 2]]), max(height, width) / 2
    pixels, backward, forward = (
        field[0, :, ::stride, ::stride][:, mask].cpu().double() / scale
        for field in (make_coordinate_grid(forward_flow), backward_flow, forward_flow)
    )
    points, residual_scale = pixels - center / scale, RESIDUAL_SCALE / scale
    previous_camera = _fit_first_camera(points, points + backward, residual_scale)
    parallax, residual = _triangulate(previous_camera, points, points + backward)
    weights = static_weights = _compute_weights(residual, residual_scale)
    targets = points + forward + residual
    for _ in range(FIT_ITERATIONS):
        # The prior is a constant translation of the camera.
        next_camera = _solve_camera(
            points, parallax, targets, weights, -previous_camera[:, 3], residual_scale**2
        )
        errors = targets - _project(next_camera, points, parallax)
        weights = static_weights * _compute_weights(errors, residual_scale)
    tensors = (tensor.to(forward_flow) for tensor in (previous_camera, next_camera, center))
    return CameraMotion(next(tensors), next(tensors), next(tensors), scale)


def _fit_first_camera(points: Tensor, targets: Tensor, residual_scale: float) -> Tensor:
    """Fit a homography, then the epipole of its residuals, and then both in alternation with the parallax."""
    weights, parallax = torch.ones_like(points[0]), torch.zeros_like(points[0])
    for _ in range(FIT_ITERATIONS):
        camera = _solve_camera(points, parallax, targets, weights, points.new_zeros(3), 1)
        residual = targets - _project(camera, points, parallax)
        weights = _compute_weights(residual, residual_scale).sqrt()
    distances = torch.hypot(*residual)
    if distances.quantile(0.9) < 2 * residual_scale:  # without parallax, the epipole would fit noise
        return camera
    lines = torch.stack([residual[1], -residual[0], targets[1] * residual[0] - targets[0] * residual[1]])
    lines /= distances + 3 * residual_scale
    camera[:, 3] = torch.linalg.eigh(lines @ lines.T).eigenvectors[:, 0]
    for _ in range(FIT_ITERATIONS):
        parallax, residual = _triangulate(camera, points, targets)
        weights = _compute_weights(residual, residual_scale)
        camera = _solve_camera(points, parallax, targets, weights, camera[:, 3], 1e-9)
        camera[:, 3] /= camera[:, 3].norm()
    return camera


def _solve_camera(
    points: Tensor, parallax: Tensor, targets: Tensor, weights: Tensor, prior_epipole: Tensor, ridge: float
) -> Tensor:
    """Return the weighted least-squares camera. `ridge` pulls its last column toward `prior_epipole`."""
    homogeneous = torch.stack([*points, torch.ones_like(parallax), parallax], dim=1)
    zeros, denominator_terms = torch.zeros_like(homogeneous), homogeneous[:, [0, 1, 3]]
    design = torch.cat(
        [
            torch.cat([homogeneous, zeros, -targets[0, :, None] * denominator_terms], dim=1),
            torch.cat([zeros, homogeneous, -targets[1, :, None] * denominator_terms], dim=1),
        ]
    )
    prior, ridges = torch.eye(3, 4).to(points).flatten()[:11], points.new_full((11,), IDENTITY_RIDGE)
    prior[_EPIPOLE_INDICES], ridges[_EPIPOLE_INDICES] = prior_epipole, ridge
    weighted_design = design.T * (weights / weights.sum()).repeat(2)
    solution = torch.linalg.solve(
        weighted_design @ design + ridges.diag(), weighted_design @ targets.flatten() + ridges * prior
    )
    return torch.cat([solution[:10], solution.new_ones(1), solution[10:]]).view(3, 4)


def _triangulate(camera: Tensor, points: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the parallax (N,) that projects `points` nearest to `targets`, and the residual (2, N)."""
    on_plane = torch.addmm(camera[:, 2:3], camera[:, :2], points)
    direction = camera[:2, 3:] - targets * camera[2, 3]
    offset = targets * on_plane[2] - on_plane[:2]
    parallax = (direction * offset).sum(dim=0) / (direction.square().sum(dim=0) + 1e-4)
    return parallax, targets - _project(camera, points, parallax)


def _project(camera: Tensor, points: Tensor, parallax: Tensor) -> Tensor:
    projected = torch.addmm(camera[:, 2:3], camera[:, :2], points).addcmul_(camera[:, 3:], parallax)
    return projected[:2] / projected[2].clamp(min=MIN_DEPTH_RATIO)


def _compute_weights(residual: Tensor, residual_scale: float) -> Tensor:
    return (1 + residual.square().sum(dim=0) / residual_scale**2).reciprocal()
