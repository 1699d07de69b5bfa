"""`FlowPredictor`: flow between image files or arrays, at their own size."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from os import PathLike
from typing import Any, Generic, NamedTuple, Self, TypeVar, overload

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from longflow.errors import LongflowError
from longflow.flowtrain.network import FlowNetwork, load_network
from longflow.flowtrain.network.confidence import estimate_confidence
from longflow.flowtrain.network.raft import EncodedImage
from longflow.images import check_image_size, read_pixels
from longflow.io.paths import StrPath
from longflow.io.weights import compute_weights_digest
from longflow.ops.tensor_conversion import image_to_batch
from longflow.ops.warping import compute_target_coordinates, warp
from longflow.runtime.cuda_graph import MAX_IMAGE_ELEMENTS, CudaGraphFunction
from longflow.runtime.devices import DeviceConfig, select_device_config
from longflow.runtime.malloc import retain_freed_memory

RANGE_TOLERANCE = 0.5  # resampling overshoots [0, 1]

ImageInput = NDArray[Any] | StrPath
"""A file, or an array (H, W), (H, W, C) or (B, H, W, C) of uint8, uint16, or floats in [0, 1].

C is 1 to 4, and alpha is ignored. A tensor may take its place: (3, H, W) or (B, 3, H, W), uint8 or in [0, 1].
"""
Flow = NDArray[np.float32]
FlowT = TypeVar("FlowT", Flow, Tensor)


@dataclass(frozen=True)
class Prediction(Generic[FlowT]):
    """The flow between two images: (H, W, 2) arrays or (2, H, W) tensors, with the images' batch axis."""

    forward: FlowT
    """The displacement from the first image to the second, in pixels, x then y."""
    backward: FlowT | None
    """The flow from the second image to the first, if it was requested."""
    confidence: FlowT | None = None
    """(H, W), the estimated probability that the error of `forward` is below 1 pixel, if it was requested."""

    def occlusion(self) -> Any:
        """Return a boolean array or tensor (..., H, W) of the pixels that leave the frame or are occluded.

        Occlusion is detected by the forward-backward consistency check of Sundaram, Brox and Keutzer.
        """
        if self.backward is None:
            raise LongflowError("An occlusion mask requires backward flow; predict with backward=True.")
        mask = compute_occlusion_mask(_flow_to_batch(self.forward), _flow_to_batch(self.backward))
        mask = mask[:, 0] if self.forward.ndim == 4 else mask[0, 0]
        return mask if isinstance(self.forward, Tensor) else mask.numpy()


def compute_occlusion_mask(forward: Tensor, backward: Tensor) -> Tensor:
    """Return the mask (B, 1, H, W) of `Prediction.occlusion` for flows (B, 2, H, W)."""
    warped_backward = warp(backward, forward)
    threshold = 0.01 * (forward.square() + warped_backward.square()).sum(dim=1) + 0.5
    is_inconsistent = (forward + warped_backward).square().sum(dim=1) > threshold
    (height, width), (x, y) = forward.shape[2:], compute_target_coordinates(forward)
    return (is_inconsistent | (x < -0.5) | (x >= width - 0.5) | (y < -0.5) | (y >= height - 0.5))[:, None]


class _Frame(NamedTuple):
    image: object
    """The caller's input, whose type and axes the results take."""
    encoded: EncodedImage
    gray: Tensor | None
    """(B, 1, H, W), if confidence is requested."""


class FlowPredictor:
    """Runs a `FlowNetwork` on images. `iterations` defaults to that of the network's config."""

    def __init__(self, network: FlowNetwork, hardware: DeviceConfig, iterations: int | None = None) -> None:
        if iterations is not None and iterations < 1:
            raise LongflowError(f"iterations is {iterations}; it must be positive.")
        self.network, self.hardware = network.to(hardware.device), hardware
        self.iterations = iterations or network.config.iterations
        self._encode = CudaGraphFunction(network.encode, network, MAX_IMAGE_ELEMENTS)
        self._estimate_flow = CudaGraphFunction(network.estimate_flow, network, MAX_IMAGE_ELEMENTS)

    @classmethod
    def load(
        cls,
        weights: StrPath | None = None,
        *,
        iterations: int | None = None,
        precision: str = "auto",
        device: str = "auto",
    ) -> Self:
        """Load a weights file, an official checkpoint or a run directory; by default the packaged weights."""
        hardware = select_device_config(precision, device)
        return cls(load_network(weights), hardware, iterations)

    @overload
    def __call__(self, first: Tensor, second: Tensor) -> Tensor: ...
    @overload
    def __call__(self, first: ImageInput, second: ImageInput) -> Flow: ...
    def __call__(self, first: Any, second: Any) -> Any:
        """Return the flow from `first` to `second` in pixels, with the batch axis of the images, if any.

        Files and arrays give an array (H, W, 2). Tensors give a tensor (2, H, W) on the predictor's device.
        """
        return self.predict(first, second).forward

    def predict(
        self,
        first: ImageInput | Tensor,
        second: ImageInput | Tensor,
        *,
        backward: bool = False,
        confidence: bool = False,
    ) -> Prediction[Any]:
        """Predict the flow from `first` to `second`, and on request the backward flow and the confidence.

        The confidence needs the backward flow, so either option doubles the time.
        """
        first_batch, second_batch = self._to_batch(first), self._to_batch(second)
        _check_same_size(first_batch.shape, second_batch.shape, "The first image", "the second")
        with self._inference_context():
            source = self._encode_frame(first, first_batch, confidence)
            target = self._encode_frame(first, second_batch, confidence)
            return self._to_prediction(self._compute_flow(source, target), source, target, backward)

    def along(
        self,
        images: Iterable[ImageInput | Tensor],
        *,
        backward: bool = False,
        warm_start: bool = False,
        confidence: bool = False,
    ) -> Iterator[Prediction[Any]]:
        """Yield the flow from each image to the next. Each is encoded once, and two are held in memory.

        With `warm_start`, each forward flow is initialized with the projection of the previous one.
        """
        flow = None
        for source, target in pairwise(self._encode_sequence(images, confidence)):
            with self._inference_context():
                flow = self._compute_flow(source, target, flow if warm_start else None)
                prediction = self._to_prediction(flow, source, target, backward)
            yield prediction

    def describe(self) -> dict[str, Any]:
        """Return the settings that determine the output: `weights` (a digest), `iterations`, `precision`."""
        digest = compute_weights_digest(self.network, repr(self.network.config))
        weights = f"{self.network.config.title}, {digest[:12]}"
        return {"weights": weights, "iterations": self.iterations, "precision": self.hardware.precision}

    @contextmanager
    def _inference_context(self) -> Iterator[None]:
        with torch.no_grad(), self.hardware.autocast(), retain_freed_memory():
            yield

    def _encode_sequence(self, images: Iterable[ImageInput | Tensor], confidence: bool) -> Iterator[_Frame]:
        if isinstance(images, str | PathLike):
            raise LongflowError(
                f"images is the path {str(images)!r}; it must be an iterable of images, such as the frames "
                "from `longflow.video.read_video`."
            )
        first_shape = None
        for index, image in enumerate(images):
            batch = self._to_batch(image)
            first_shape = first_shape or batch.shape
            name = str(image) if isinstance(image, str | PathLike) else f"frame {index}"
            _check_same_size(first_shape, batch.shape, "The first frame", name)
            with self._inference_context():
                frame = self._encode_frame(image, batch, confidence)
            yield frame

    def _to_batch(self, image: ImageInput | Tensor) -> Tensor:
        if isinstance(image, Tensor):
            if _is_channels_first(image):
                return _tensor_to_batch(image, self.hardware.device)
            image = image.detach().cpu().numpy()
        pixels = read_pixels(image) if isinstance(image, str | PathLike) else np.asarray(image)
        if pixels.ndim == 4 and pixels.size:
            return torch.cat([self._to_batch(item) for item in pixels])
        if pixels.ndim in (2, 3) and pixels.size:
            check_image_size(pixels.shape[1], pixels.shape[0], "The image")
        return image_to_batch(pixels, self.hardware.device)

    def _encode_frame(self, image: object, batch: Tensor, confidence: bool) -> _Frame:
        return _Frame(image, self._encode(batch), batch.mean(dim=1, keepdim=True) if confidence else None)

    def _to_prediction(self, flow: Tensor, source: _Frame, target: _Frame, backward: bool) -> Prediction[Any]:
        """Add the requested outputs to `flow`, and convert all to the convention of the input."""
        backward_flow = confidence = None
        if source.gray is not None and target.gray is not None:
            backward_flow = self._compute_flow(target, source)
            probability = estimate_confidence(flow, backward_flow, source.gray, target.gray)
            confidence = _convert_like(probability, target.image)
            confidence = confidence.squeeze(-3 if isinstance(confidence, Tensor) else -1)
        elif backward:
            backward_flow = self._compute_flow(target, source)
        reverse = (
            _convert_like(backward_flow, target.image) if backward and backward_flow is not None else None
        )
        return Prediction(_convert_like(flow, target.image), reverse, confidence)

    def _compute_flow(self, source: _Frame, target: _Frame, previous_flow: Tensor | None = None) -> Tensor:
        flow = self._estimate_flow(source.encoded, target.encoded, self.iterations, previous_flow)
        if not flow.isfinite().all():
            raise LongflowError(
                f"The network overflowed to NaN or infinity on {self.hardware}; use precision fp32 or "
                "different weights."
            )
        return flow


def _is_channels_first(image: object) -> bool:
    """Return whether `image` is a tensor (..., 3, H, W) or (..., 1, H, W). Any other counts as an array."""
    return isinstance(image, Tensor) and image.ndim in (3, 4) and image.shape[-3] in (1, 3)


def _tensor_to_batch(images: Tensor, device: torch.device) -> Tensor:
    if not (images.numel() and (images.dtype == torch.uint8 or images.is_floating_point())):
        raise LongflowError(
            f"The image is a {images.dtype} tensor of shape {tuple(images.shape)}; expected uint8 or floats, "
            "and at least one pixel."
        )
    check_image_size(images.shape[-1], images.shape[-2], "The image")
    batch = images.detach().to(device).reshape(-1, *images.shape[-3:]).expand(-1, 3, -1, -1)
    batch = batch.contiguous(memory_format=torch.channels_last)
    if batch.dtype == torch.uint8:
        return batch / 255
    min_value, max_value = (value.item() for value in batch.aminmax())
    if not (min_value >= -RANGE_TOLERANCE and max_value <= 1 + RANGE_TOLERANCE):
        raise LongflowError(f"The image has values from {min_value:g} to {max_value:g}; expected 0 to 1.")
    return batch.float()


def _convert_like(flow: Tensor, image: object) -> Any:
    """Convert `flow` (B, C, H, W) to the array type, axis order and batch axis of `image`."""
    result = flow if _is_channels_first(image) else flow.permute(0, 2, 3, 1).contiguous().cpu().numpy()
    return result if getattr(image, "ndim", 3) == 4 else result[0]


def _flow_to_batch(flow: Flow | Tensor) -> Tensor:
    tensor = flow if isinstance(flow, Tensor) else torch.from_numpy(flow).movedim(-1, -3)
    return tensor if tensor.ndim == 4 else tensor[None]


def _check_same_size(
    first_shape: Sequence[int], second_shape: Sequence[int], first_name: str, second_name: str
) -> None:
    def describe_shape(shape: Sequence[int]) -> str:
        return f"a batch of {shape[0]} at " * (shape[0] > 1) + f"{shape[3]}x{shape[2]}"

    if tuple(first_shape) != tuple(second_shape):
        raise LongflowError(
            f"{first_name} is {describe_shape(first_shape)} but {second_name} is "
            f"{describe_shape(second_shape)}; both must have the same size."
        )
