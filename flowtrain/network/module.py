"""`FlowModule`: a flow network as an `nn.Module` for other training loops."""

from typing import Self

from torch import Tensor, nn

from longflow.errors import LongflowError
from longflow.flowtrain.network.loading import load_network
from longflow.flowtrain.network.raft import FlowNetwork
from longflow.io.paths import StrPath


class FlowModule(nn.Module):
    """Maps two image batches to a list of flows, of which the last is the prediction."""

    def __init__(self, network: FlowNetwork) -> None:
        super().__init__()
        self.network = network
        self.train(network.training)

    @classmethod
    def load(cls, weights: StrPath | None = None) -> Self:
        """Load the weights that `FlowPredictor.load` accepts, on the CPU and in evaluation mode."""
        return cls(load_network(weights))

    def forward(self, first: Tensor, second: Tensor, iterations: int | None = None) -> list[Tensor]:
        """Return flows (B, 2, H, W) in pixels from `first` to `second`, (B, 3, H, W) RGB floats in [0, 1].

        In training mode there is one flow for each iteration, and a loss on all of them reaches every
        parameter. In evaluation mode there is one flow, that of `FlowPredictor`.
        """
        for name, images in ("first", first), ("second", second):
            if images.ndim != 4 or images.shape[1] != 3 or not images.is_floating_point():
                raise LongflowError(
                    f"{name} is a {images.dtype} tensor of shape {tuple(images.shape)}; expected floats in "
                    "[0, 1] of shape (B, 3, H, W)."
                )
        if first.shape != second.shape:
            raise LongflowError(
                f"first has shape {tuple(first.shape)} but second has {tuple(second.shape)}; both must have "
                "the same shape."
            )
        if iterations is not None and iterations < 1:
            raise LongflowError(f"iterations is {iterations}; it must be positive.")
        if self.training:
            return self.network.estimate_flow_iterations(first, second, iterations)
        return [self.network(first, second, iterations)]
