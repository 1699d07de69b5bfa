"""One run of an interpolation model, at one scale and rotation. `Interpolator` averages one or more."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from longflow.ops.warping import warp, warp_cubic
from longflow.runtime.cuda_graph import MAX_IMAGE_ELEMENTS, CudaGraphFunction
from longflow.vfi.model import InterpolationModel, ModelFrameFeatures
from longflow.vfi.network import EncodedPair
from longflow.vfi.network.layers import resize_to
from longflow.vfi.network.motion import Motion


class InferencePass:
    """Pads, rotates by 180 degrees if `is_rotated`, runs the model, and undoes both."""

    def __init__(self, model: InterpolationModel, downscale: float, is_rotated: bool) -> None:
        self._downscale, self._is_rotated = downscale, is_rotated
        # A multiple of 16 suffices, but the output depends on the padding and the official code uses 32.
        self._size_multiple = 1 if model.config.network.compact else max(32, round(16 * downscale))
        self._encode_frame = CudaGraphFunction(model.encode_frame, model, MAX_IMAGE_ELEMENTS)
        self.encode_pair = CudaGraphFunction(model.encode_pair, model, MAX_IMAGE_ELEMENTS)
        self._synthesize_frame = CudaGraphFunction(
            partial(_synthesize_frame, model), model, MAX_IMAGE_ELEMENTS
        )

    def encode_frame(self, image: Tensor) -> ModelFrameFeatures:
        """Encode `image` (1, 3, H, W) for `encode_pair`."""
        return self._encode_frame(self._transform(image), self._downscale)

    def synthesize_frame(self, pair: EncodedPair, t: Tensor, channels: tuple[Tensor, Tensor]) -> Tensor:
        """Return (1, 3 + C, H, W): the frame at `t`, and the inputs' `channels` (1, C, H, W) warped alike."""
        extra_inputs = map(self._transform, channels) if channels[0].numel() else ()
        frame = self._rotate(self._synthesize_frame(pair, t, *extra_inputs))
        left, _, top, _ = self._compute_padding(channels[0])
        return frame.narrow(2, top, channels[0].shape[2]).narrow(3, left, channels[0].shape[3])

    def _transform(self, image: Tensor) -> Tensor:
        padding = self._compute_padding(image)
        return self._rotate(F.pad(image, padding, mode="replicate") if any(padding) else image)

    def _rotate(self, image: Tensor) -> Tensor:
        return image.flip(2, 3) if self._is_rotated else image

    def _compute_padding(self, image: Tensor) -> tuple[int, int, int, int]:
        """Return the left, right, top and bottom padding in pixels."""
        padding_y, padding_x = (-side % self._size_multiple for side in image.shape[2:])
        return padding_x // 2, padding_x - padding_x // 2, padding_y // 2, padding_y - padding_y // 2


def _synthesize_frame(model: InterpolationModel, pair: EncodedPair, t: Tensor, *channels: Tensor) -> Tensor:
    if not channels:
        return model.network.render_frame(pair, t)
    output = model.network.synthesize_frame(pair, t)
    warp_function = _warp_without_overshoot if model.network.config.cubic else warp
    size = output.frame.shape[2], output.frame.shape[3]

    def blend_channels(motion: Motion) -> Tensor:
        first, second = map(warp_function, channels, motion.flow.chunk(2, dim=1))
        return motion.blend((first, second))

    blend = blend_channels(output.motions[1])
    for motion, opacity in output.layers:
        blend = blend.lerp(blend_channels(motion.resize_to(size)), resize_to(opacity, size))
    return torch.cat([output.frame, blend], dim=1)


def _warp_without_overshoot(image: Tensor, flow: Tensor) -> Tensor:
    """Warp bicubically, within the local range: a highlight of 100 would otherwise ring to -10."""
    lower, upper = (sign * warp(F.max_pool2d(sign * image, 3, stride=1, padding=1), flow) for sign in (-1, 1))
    return warp_cubic(image, flow).clamp(lower, upper)
