"""AdamW and Muon with gradient clipping. Non-finite steps are skipped without synchronizing with a GPU."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn

from longflow.runtime.cuda_graph import CudaGraphFunction
from longflow.training.schedule import Schedule

# Muon (Jordan et al., 2024): five iterations of this odd polynomial bring every singular value near 1.
# torch.optim.Muon rejects the 4-D weights of convolutions.
NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.7750, 2.0315
NEWTON_SCHULZ_STEPS = 5
MUON_MOMENTUM = 0.95
ADAMW_UPDATE_RMS = 0.2  # typical, in learning rates; matching it lets Muon and AdamW share a learning rate
MIN_MUON_DIMENSION = 16
MIN_GRAM_ASPECT_RATIO = 2
ADAMW_MOMENT_KEYS = "exp_avg", "exp_avg_sq"


class Optimizer:
    """AdamW for the parameters that require gradients; with `schedule.orthogonal`, Muon for matrices."""

    def __init__(self, network: nn.Module, schedule: Schedule) -> None:
        self._parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self._schedule = schedule
        adamw_parameters: list[Tensor] = []
        muon_parameters_by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
        for parameter in self._parameters:
            if schedule.orthogonal and _is_muon_matrix(parameter):
                muon_parameters_by_shape[parameter.shape].append(parameter)
            else:
                adamw_parameters.append(parameter)
        self._adamw = torch.optim.AdamW(adamw_parameters, weight_decay=schedule.weight_decay, fused=True)
        self._muon_groups = list(muon_parameters_by_shape.values())
        self._momenta = [torch.zeros_like(torch.stack(group).flatten(2)) for group in self._muon_groups]
        self._graphed_muon_step = CudaGraphFunction(self._apply_muon_step, network)

    @torch.no_grad()
    def step(self, loss: Tensor, gradients: Sequence[Tensor | None], learning_rate: float) -> Tensor:
        """Apply `gradients`, one per trainable parameter. Return a boolean scalar: the step was skipped."""
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = gradient
        gradient_norm = nn.utils.clip_grad_norm_(self._parameters, self._schedule.clip_norm or torch.inf)
        skipped = ~(gradient_norm.isfinite() & loss.isfinite())
        self._adamw.param_groups[0]["lr"] = learning_rate
        # GradScaler's undocumented flag, with which a fused optimizer leaves weights and moments unchanged.
        vars(self._adamw)["found_inf"] = skipped.float()
        self._adamw.step()
        if self._muon_groups:
            muon_gradients = [
                [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in group]
                for group in self._muon_groups
            ]
            self._graphed_muon_step(~skipped * learning_rate, muon_gradients)
        for parameter in self._parameters:
            parameter.grad = None
        return skipped

    def state_dict(self) -> dict[str, Any]:
        """Return AdamW's state, with Muon's momentum buffers under `momenta`."""
        return {**self._adamw.state_dict(), "momenta": self._momenta}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Copy only the values of `state`: the fused kernel checks neither shapes nor strides."""
        parameters = self._adamw.param_groups[0]["params"]
        adamw_state = {
            index: {"step": torch.tensor(float(saved["step"]))}
            | {key: torch.empty_like(parameters[index]).copy_(saved[key]) for key in ADAMW_MOMENT_KEYS}
            for index, saved in state["state"].items()
        }
        self._adamw.load_state_dict(self._adamw.state_dict() | {"state": adamw_state})
        for momentum, saved_momentum in zip(self._momenta, state["momenta"], strict=True):
            momentum.copy_(saved_momentum)

    def _apply_muon_step(self, learning_rate: Tensor, gradients: list[list[Tensor]]) -> None:
        """A `learning_rate` of zero skips the step."""
        is_applied, decay_factor = learning_rate > 0, 1 - learning_rate * self._schedule.weight_decay
        for group, group_gradients, momentum in zip(self._muon_groups, gradients, self._momenta, strict=True):
            gradient = torch.where(is_applied, torch.stack(group_gradients).flatten(2), momentum)
            momentum.lerp_(gradient, 1 - MUON_MOMENTUM)
            updates = orthogonalize(gradient.lerp_(momentum, MUON_MOMENTUM)).float()
            updates *= learning_rate * (ADAMW_UPDATE_RMS * math.sqrt(max(updates.shape[1:])))
            for parameter, update in zip(group, updates, strict=True):
                parameter.mul_(decay_factor).sub_(update.reshape(parameter.shape))


def orthogonalize(matrices: Tensor) -> Tensor:
    """Return `matrices` (N, rows, columns) with the same singular vectors and singular values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT
    x: Tensor = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    if x.is_cpu and x.shape[2] >= MIN_GRAM_ASPECT_RATIO * x.shape[1]:
        return _compute_whitening_matrix(x @ x.mT) @ x
    x = x.bfloat16() if x.is_cuda else x
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x


def _compute_whitening_matrix(gram: Tensor) -> Tensor:
    """Return the product of the iterations' left factors, which depend on x only through `gram` = x x^T.

    For a wide x this takes less than half the operations. It needs float32: rounding errors are squared.
    """
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    factors: list[Tensor] = []
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = factors[-1] @ gram @ factors[-1] if factors else gram
        factors.append(torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic))
        factors[-1].diagonal(dim1=1, dim2=2).add_(linear)
    return reduce(torch.bmm, reversed(factors))


def _is_muon_matrix(parameter: Tensor) -> bool:
    return parameter.ndim > 0 and min(len(parameter), parameter[0].numel()) >= MIN_MUON_DIMENSION
