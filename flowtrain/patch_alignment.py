"""Direct alignment of each query point's patch with a later frame, which removes the drift of a chain.

Its cost depends on the number of points, where a network would run once for each distinct query frame.
Images are gray (1, 1, H, W), positions (2, N) in pixels, and affine matrices (N, 2, 2).
"""

import torch
from torch import Tensor

from longflow.flowtrain.chaining import sample_image

PATCH_RADIUS = 8
WEIGHT_SIGMA = 5  # pixels
MIN_VARIANCE = 2e-5  # about the square of one 8-bit level; flatter patches correlate with nothing
ITERATIONS = 4
SHIFT_DAMPING = 0.005  # suppresses updates along edges
AFFINE_DAMPING = 0.5


def sample_patches(image: Tensor, positions: Tensor, matrices: Tensor) -> Tensor:
    """Return weighted patches (N, P) of zero mean and at most unit norm, so that dot products correlate."""
    offsets, weights = _get_patch_grid(image)
    patches = sample_image(image, positions[..., None] + (matrices @ offsets).transpose(0, 1))[0]
    patches = (patches - patches @ weights[:, None]) * weights.sqrt()
    return patches * torch.rsqrt(patches.square().sum(dim=1, keepdim=True) + MIN_VARIANCE)


def align_patches(
    templates: Tensor, image: Tensor, positions: Tensor, matrices: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Run inverse compositional Lucas-Kanade; return the positions, the matrices and correlations (N,).

    `templates` are the query frames' `sample_patches`.
    """
    offsets, weights = _get_patch_grid(image)
    side = 2 * PATCH_RADIUS + 1
    gradients = torch.gradient((templates / weights.sqrt()).view(-1, side, side), dim=(2, 1))
    basis = torch.cat([offsets, torch.ones_like(offsets[:1])]) * weights.sqrt()
    jacobians = (torch.stack(gradients, dim=1).flatten(2)[:, :, None] * basis).flatten(1, 2)
    damping = image.new_tensor([AFFINE_DAMPING, AFFINE_DAMPING, SHIFT_DAMPING] * 2).diag()
    solvers = torch.linalg.solve(jacobians @ jacobians.mT + damping, jacobians)
    for _ in range(ITERATIONS):
        residuals = templates - sample_patches(image, positions, matrices)
        updates = matrices @ (solvers @ residuals[..., None]).view(-1, 2, 3)
        positions, matrices = positions + updates[..., 2].T, matrices + updates[..., :2]
    return positions, matrices, (templates * sample_patches(image, positions, matrices)).sum(dim=1)


def _get_patch_grid(image: Tensor) -> tuple[Tensor, Tensor]:
    """Return a patch's pixel offsets (2, P) as x, y, and their weights (P,), which sum to 1."""
    steps = torch.arange(-PATCH_RADIUS, PATCH_RADIUS + 1).to(image)
    offsets = torch.cartesian_prod(steps, steps).T.flip(0)
    return offsets, (offsets.square().sum(dim=0) / (-2 * WEIGHT_SIGMA**2)).softmax(dim=0)
