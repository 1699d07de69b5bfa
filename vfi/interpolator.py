"""Inference on images of any size."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from longflow.errors import LongflowError
from longflow.io.paths import StrPath
from longflow.io.weights import compute_weights_digest
from longflow.ops.tensor_conversion import array_to_batch, batch_to_array, image_to_batch
from longflow.runtime.devices import DeviceConfig, select_device_config
from longflow.runtime.malloc import retain_freed_memory
from longflow.vfi import DOWNSCALE_FACTORS, QUALITIES
from longflow.vfi.inference_pass import InferencePass
from longflow.vfi.model import InterpolationModel, ModelFrameFeatures, load_model
from longflow.vfi.network import EncodedPair

MAX_PIXELS = 4096 * 3072  # memory grows with the area, to several GB at 4K
MAX_PIXELS_FOR_MEMORY_REUSE = 2560 * 1440  # at 4K, heap fragmentation adds gigabytes
# With quality "best", a compact network's passes: the factor on its working size, and whether to rotate.
BEST_PASSES = (1, False), (2, True)


class InterpolatorInput(NamedTuple):
    """An image and its features, as returned by `Interpolator.encode`."""

    image: Tensor
    """(1, 3, H, W) RGB in [0, 1]."""
    channels: Tensor
    """(1, C, H, W), where C may be 0."""
    features: list[ModelFrameFeatures]
    """One for each pass."""


class Interpolator:
    """Interpolates gray, RGB or RGBA arrays of any size: uint8, uint16, or floats in [0, 1].

    `weights` is a weights file, a run directory or an official checkpoint; None selects the packaged weights.
    `quality="best"` averages passes at several working sizes, or implies `tta` if the network is not compact.
    `tta` averages with the result for inputs rotated by 180 degrees, at twice the cost. `downscale` estimates
    motion at 1 / `downscale` of the usual resolution, which extends its range.
    """

    def __init__(
        self,
        weights: StrPath | InterpolationModel | None = None,
        *,
        quality: str = "standard",
        tta: bool = False,
        downscale: int = 1,
        hardware: DeviceConfig | None = None,
    ) -> None:
        _check_choice("downscale", downscale, DOWNSCALE_FACTORS)
        _check_choice("quality", quality, QUALITIES)
        self.hardware = hardware or select_device_config()
        model = weights if isinstance(weights, InterpolationModel) else load_model(weights)
        self.model = model.to(self.hardware.device)
        self._options = {"tta": tta, "downscale": downscale, "best quality": quality == "best"}
        passes: Sequence[tuple[float, bool]] = [(1, False)]
        if quality == "best" and model.config.network.compact:
            model, passes = model.extend_prior(), BEST_PASSES
        elif quality == "best":
            tta = True
        self._passes = [
            InferencePass(model, downscale / factor, is_rotated != is_flipped)
            for factor, is_rotated in passes
            for is_flipped in ((False, True) if tta else (False,))
        ]

    def __call__(self, first: NDArray[Any], second: NDArray[Any], t: float = 0.5) -> NDArray[np.float32]:
        """Return the (H, W, 3) RGB frame in [0, 1] at time `t`, where 0 is `first` and 1 is `second`."""
        _check_inputs(first.shape[:2], second.shape[:2], [t])  # fail before encoding
        return next(self.between(self.encode(first), self.encode(second), [t]))

    def encode(self, image: NDArray[Any], channels: NDArray[Any] | None = None) -> InterpolatorInput:
        """Compute the features of an (H, W) or (H, W, C) image. In a video, reuse them for the next pair.

        `channels` (H, W, C), such as alpha or depth, may have any range. `between` warps and blends them
        along the image's motion, and appends them to its frames.
        """
        if channels is not None and (channels.ndim != 3 or channels.shape[:2] != image.shape[:2]):
            raise LongflowError(
                f"channels has shape {channels.shape}; expected {image.shape[:2]} and a third axis."
            )
        check_frame_area(image.shape, "The image")
        device = self.hardware.device
        return self.encode_tensor(
            image_to_batch(image, device),
            None if channels is None else array_to_batch(channels.astype(np.float32)).to(device),
        )

    @torch.inference_mode()
    def encode_tensor(self, image: Tensor, channels: Tensor | None = None) -> InterpolatorInput:
        """Like `encode`, for float32 (1, 3, H, W) and (1, C, H, W) on the device. Neither is copied."""
        with self._configure_runtime(image):
            features = [inference_pass.encode_frame(image) for inference_pass in self._passes]
        return InterpolatorInput(image, image[:, :0] if channels is None else channels, features)

    def between(
        self, first: InterpolatorInput, second: InterpolatorInput, times: Iterable[float]
    ) -> Iterator[NDArray[np.float32]]:
        """Yield an (H, W, 3) RGB frame in [0, 1] for each of `times`, computing attention and flow once.

        Identical inputs, as in a title card or a paused screen, are returned unchanged.
        """
        yield from map(batch_to_array, self.synthesize_tensors(first, second, times))

    @torch.inference_mode()
    def synthesize_tensors(
        self, first: InterpolatorInput, second: InterpolatorInput, times: Iterable[float]
    ) -> Iterator[Tensor]:
        """Like `between`, with each frame as (1, 3 + C, H, W) on the device."""
        times = list(times)
        _check_inputs(first.image.shape[2:], second.image.shape[2:], times)
        if (counts := [frame.channels.shape[1] for frame in (first, second)])[0] != counts[1]:
            raise LongflowError(
                f"The frames have {counts[0]} and {counts[1]} extra channels; expected equal counts."
            )
        pairs: list[EncodedPair] = []
        is_static = torch.equal(first.image, second.image) and torch.equal(first.channels, second.channels)
        if any(0 < t < 1 for t in times) and not is_static:
            with self._configure_runtime(first.image):
                pairs = [
                    inference_pass.encode_pair(*features)
                    for inference_pass, *features in zip(
                        self._passes, first.features, second.features, strict=True
                    )
                ]
        for t in times:
            if 0 < t < 1 and pairs:
                yield self._average_passes(pairs, (first.channels, second.channels), t)
            else:
                yield torch.cat((second if t else first)[:2], dim=1)

    def get_settings(self) -> dict[str, Any]:
        """Return the JSON-serializable settings that determine the output, for resume checks."""
        return {
            "weights": compute_weights_digest(self.model, self.model.config.format_for_digest())[:16],
            "precision": self.hardware.precision,
            **self._options,
        }

    @contextmanager
    def _configure_runtime(self, image: Tensor) -> Iterator[None]:
        reuse_memory = math.prod(image.shape[2:]) <= MAX_PIXELS_FOR_MEMORY_REUSE
        with self.hardware.autocast(), retain_freed_memory() if reuse_memory else nullcontext():
            yield

    def _average_passes(self, pairs: list[EncodedPair], channels: tuple[Tensor, Tensor], t: float) -> Tensor:
        timestep = torch.tensor(t, device=self.hardware.device)
        with self._configure_runtime(channels[0]):
            frames = (
                inference_pass.synthesize_frame(pair, timestep, channels)
                for inference_pass, pair in zip(self._passes, pairs, strict=True)
            )
            frame = next(frames) if len(pairs) == 1 else sum(frames, next(frames)) / len(pairs)
        if not frame.sum().isfinite():
            raise LongflowError(f"The network overflowed on {self.hardware}; use fp32, or other weights.")
        return frame


def check_frame_area(shape: tuple[int, ...], name: StrPath) -> None:
    """Raise a `LongflowError` that names `name` if `shape` (H, W, ...) exceeds `MAX_PIXELS`."""
    if math.prod(shape[:2]) > MAX_PIXELS:
        raise LongflowError(
            f"{name} is {_format_size(shape)}; interpolation supports at most {MAX_PIXELS:,} pixels "
            "(4096x3072). Downscale it."
        )


def _format_size(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape[1::-1]))


def _check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise LongflowError(f"{name} is {value!r}; it must be one of {', '.join(map(str, choices))}.")


def _check_inputs(first_size: Sequence[int], second_size: Sequence[int], times: list[float]) -> None:
    if first_size != second_size:
        raise LongflowError(
            f"The first and second frames are {_format_size(first_size)} and {_format_size(second_size)}; "
            "resize or crop them to the same size."
        )
    for t in times:
        if not 0 <= t <= 1:
            raise LongflowError(f"t is {t}; it must be from 0 (the first frame) to 1 (the second).")
