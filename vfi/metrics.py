"""PSNR and SSIM of RGB frames, quantized to 8 bits as they are when saved."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

MOTION_BIN_EDGES = 0, 16, 64, 256, math.inf  # displacement between the two inputs, in pixels
MAX_PSNR = 100.0  # dB; reported for identical frames
_SSIM_RADIUS = 5


@dataclass(frozen=True)
class ImageQuality:
    """PSNR in dB and SSIM."""

    psnr: float
    ssim: float


def compute_psnr(mean_squared_error: float) -> float:
    """Convert a mean squared error of values in [0, 255] to PSNR in dB, capped at `MAX_PSNR`."""
    return -10 * math.log10(max(mean_squared_error / 255**2, 10 ** (-MAX_PSNR / 10)))


def compute_ssim_map(prediction: NDArray[Any], target: NDArray[Any]) -> NDArray[np.float64]:
    """Compute the (H, W) SSIM of Wang et al. for (H, W, 3) images in [0, 255], averaged over channels."""

    def blur_plane(plane: NDArray[Any]) -> NDArray[Any]:
        kernel_size = 2 * _SSIM_RADIUS + 1
        return cv2.GaussianBlur(plane, (kernel_size, kernel_size), 1.5, borderType=cv2.BORDER_REFLECT)

    c1, c2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
    ssim_sum = np.zeros(prediction.shape[:2])
    for channel in range(3):
        x, y = prediction[..., channel].astype(np.float64), target[..., channel].astype(np.float64)
        mean_x, mean_y = blur_plane(x), blur_plane(y)
        mean_product, squared_means = mean_x * mean_y, mean_x**2 + mean_y**2
        covariance = blur_plane(x * y) - mean_product
        variance_sum = blur_plane(x * x + y * y) - squared_means
        numerator = (2 * mean_product + c1) * (2 * covariance + c2)
        ssim_sum += numerator / ((squared_means + c1) * (variance_sum + c2))
    return ssim_sum / 3


class QualityAccumulator:
    """Accumulates one method's metrics per frame, and per motion bin over the pixels of all frames."""

    def __init__(self) -> None:
        self._frame_metrics: list[tuple[float, float]] = []  # PSNR, SSIM
        self._bin_sums = np.zeros((len(MOTION_BIN_EDGES) - 1, 3))  # pixel count, squared error, SSIM

    def add_frame(self, prediction: NDArray[Any], target: NDArray[Any], motion: NDArray[Any]) -> None:
        """Add (H, W, 3) frames in [0, 1]. `motion` is (H, W) in pixels, NaN where unknown."""
        prediction, target = np.rint(prediction * 255), np.rint(target * 255)
        squared_error = np.square(prediction - target).mean(axis=-1, dtype=np.float64)
        ssim = compute_ssim_map(prediction, target)
        height, width = ssim.shape
        margin = min(_SSIM_RADIUS, (min(height, width) - 1) // 2)  # SSIM is defined where its window fits
        valid_ssim = ssim[margin : height - margin, margin : width - margin]
        self._frame_metrics.append((compute_psnr(float(squared_error.mean())), float(valid_ssim.mean())))
        for sums, (lower, upper) in zip(self._bin_sums, pairwise(MOTION_BIN_EDGES), strict=True):
            mask = (motion >= lower) & (motion < upper)
            sums += mask.sum(), squared_error[mask].sum(), ssim[mask].sum()

    def compute_mean(self) -> ImageQuality:
        """Return the mean of the per-frame metrics."""
        return ImageQuality(*np.mean(self._frame_metrics, axis=0).tolist())

    def compute_by_motion(self) -> dict[str, tuple[int, ImageQuality]]:
        """Return the pixel count and the metrics of each non-empty motion bin, keyed like "16-64"."""
        names = (
            f"{lower}+" if upper == math.inf else f"{lower}-{upper}"
            for lower, upper in pairwise(MOTION_BIN_EDGES)
        )
        return {
            name: (int(count), ImageQuality(compute_psnr(error_sum / count), ssim_sum / count))
            for name, (count, error_sum, ssim_sum) in zip(names, self._bin_sums.tolist(), strict=True)
            if count
        }
