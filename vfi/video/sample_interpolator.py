"""Interpolation between frames that are given and returned as samples, and converted on the device."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from longflow.ops.tensor_conversion import split_into_strips
from longflow.vfi.interpolator import Interpolator, InterpolatorInput
from longflow.vfi.video.color_conversion import Samples
from longflow.vfi.video.frame_conversion import FrameConverter


class SampleInterpolator:
    """Runs `interpolator` on frames in the format of `converter`."""

    def __init__(self, interpolator: Interpolator, converter: FrameConverter) -> None:
        self._interpolator, self._converter = interpolator, converter
        self._may_exceed_gamut = not (converter.frame_format.is_rgb or converter.frame_format.has_alpha)

    def encode_samples(self, samples: Samples) -> InterpolatorInput:
        """Upload a frame and compute its features."""
        return self._interpolator.encode_tensor(*self._converter.upload_frame(samples))

    def synthesize_samples(
        self, first: InterpolatorInput, second: InterpolatorInput, times: list[float]
    ) -> Iterator[Samples]:
        """Yield the frame for each of `times`, where 0 is `first` and 1 is `second`."""
        frames = self._interpolator.synthesize_tensors(first, second, times)
        for t in times:  # no name holds a frame while the next one is computed
            yield self._download_frame(next(frames), first.image, second.image, t)

    def _download_frame(self, frame: Tensor, first: Tensor, second: Tensor, t: float) -> Samples:
        strips = []
        for rows in split_into_strips(frame.shape[2], frame.shape[3], frame.device):
            strip = frame[:, :, rows]
            if self._may_exceed_gamut:
                strip = _restore_gamut(strip, first[:, :, rows], second[:, :, rows], t)
            strips.append(self._converter.download_frame(strip))
        return (
            strips[0] if len(strips) == 1 else [np.concatenate(parts) for parts in zip(*strips, strict=True)]
        )


def _restore_gamut(frame: Tensor, first: Tensor, second: Tensor, t: float) -> Tensor:
    """Undo the network's clamp of `frame` to [0, 1] where a cross-fade of the inputs exceeds the same bound.

    Subsampled chroma puts colored text and graphics far outside the gamut, and they would flicker.
    """
    if frame.is_cpu and frame.amin() > 0 and frame.amax() < 1:  # a GPU would have to synchronize
        return frame
    cross_fade = torch.lerp(first, second, t)
    return torch.where(frame == cross_fade.clamp(0, 1), cross_fade, frame)
