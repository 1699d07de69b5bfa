"""Export of a flow network as an ONNX model."""

import logging
import warnings
from importlib.util import find_spec

import torch
from torch import Tensor, nn

from longflow.errors import LongflowError
from longflow.flowtrain.network import FlowNetwork
from longflow.io.atomic import write_atomically
from longflow.io.paths import StrPath

MAX_FEATURE_PIXELS = 2**15  # the dense correlation pyramid then takes 5.7 GB


class _FixedIterationNetwork(nn.Module):
    def __init__(self, network: FlowNetwork, iterations: int | None) -> None:
        super().__init__()
        self.network, self.iterations = network, iterations

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        # Without `images`, sharpening and recovery are skipped: they add many minutes to an export.
        source, target = (self.network.encode(image)._replace(images=None) for image in (first, second))
        return self.network.estimate_flow(source, target, self.iterations)


def export_onnx(
    network: FlowNetwork, path: StrPath, size: tuple[int, int], iterations: int | None = None
) -> None:
    """Write `network` to `path` as an ONNX model for frames of `size` (width, height).

    The inputs `first` and `second` are (1, 3, H, W) RGB in [0, 1]; the output `flow` is (1, 2, H, W) in
    pixels. The model uses standard operators only, so its correlation volume is dense. It omits boundary
    sharpening and the recovery of small objects.
    """
    if find_spec("onnxscript") is None:
        raise LongflowError("ONNX export requires the extra `onnx`: pip install 'longflow[onnx]'.")
    width, height = size
    working_height, working_width = network.config.get_working_size(height, width)
    feature_pixel_count = working_height * working_width // network.config.scale**2
    if feature_pixel_count > MAX_FEATURE_PIXELS:
        raise LongflowError(
            f"size {width}x{height} has {feature_pixel_count:,} feature pixels; it must have at most "
            f"{MAX_FEATURE_PIXELS:,}, since an ONNX model correlates all pairs of them."
        )
    example_inputs = tuple(torch.zeros(1, 3, height, width) for _ in range(2))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it warns that torchvision is not installed
    with torch.no_grad(), warnings.catch_warnings(action="ignore"), write_atomically(path) as partial_path:
        torch.onnx.export(
            _FixedIterationNetwork(network, iterations).eval(),
            example_inputs,
            partial_path,
            input_names=["first", "second"],
            output_names=["flow"],
            external_data=False,
            verbose=False,
        )
