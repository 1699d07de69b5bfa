import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from longflow.vfi.evaluation import evaluate_interpolator
from longflow.vfi.interpolator import Interpolator
from longflow.vfi.metrics import ImageQuality, QualityAccumulator
from longflow.vfi.model import InterpolationModel
from longflow.vfi.network import EmaVfi
from support.synthetic import make_texture
from support.vfi import TINY_VFI_CONFIG

UNKNOWN_MOTION = np.full((32, 40), np.nan)


def test_psnr_is_mean_over_quantized_frames():
    accumulator = QualityAccumulator()
    for error in 0.6, 10:
        accumulator.add_frame(np.full((32, 40, 3), error / 255), np.zeros((32, 40, 3)), UNKNOWN_MOTION)
    assert accumulator.compute_mean().psnr == pytest.approx((20 * np.log10(255) + 20 * np.log10(25.5)) / 2)
    assert accumulator.compute_by_motion() == {}


def test_identical_frames_have_finite_metrics():
    accumulator = QualityAccumulator()
    accumulator.add_frame(np.ones((1, 1, 3)), np.ones((1, 1, 3)), np.zeros((1, 1)))
    assert accumulator.compute_mean() == ImageQuality(psnr=pytest.approx(100), ssim=pytest.approx(1))


def test_ssim_matches_reference_formula():
    x = make_texture(np.random.default_rng(0), 32, 40).astype(float)
    y = np.roll(x, 1, axis=1) // 2

    def blur_image(image):
        return gaussian_filter(image, (1.5, 1.5, 0), radius=5)[5:-5, 5:-5]

    mean_x, mean_y = blur_image(x), blur_image(y)
    luminance = (2 * mean_x * mean_y + 2.55**2) / (mean_x**2 + mean_y**2 + 2.55**2)
    variance_sum = blur_image(x * x) - mean_x**2 + blur_image(y * y) - mean_y**2
    structure = (2 * (blur_image(x * y) - mean_x * mean_y) + 7.65**2) / (variance_sum + 7.65**2)
    accumulator = QualityAccumulator()
    accumulator.add_frame(x / 255, y / 255, UNKNOWN_MOTION)
    assert accumulator.compute_mean().ssim == pytest.approx((luminance * structure).mean())


def test_pixels_are_binned_by_motion():
    motion, prediction = UNKNOWN_MOTION.copy(), np.zeros((32, 40, 3))
    motion[:8], motion[8:12] = 15.9, 300
    prediction[:8], prediction[8:12], prediction[12:] = 1 / 255, 10 / 255, 1
    accumulator = QualityAccumulator()
    accumulator.add_frame(prediction, np.zeros_like(prediction), motion)
    bins = accumulator.compute_by_motion()
    actual = {name: (pixel_count, round(quality.psnr, 2)) for name, (pixel_count, quality) in bins.items()}
    assert actual == {"0-16": (320, 48.13), "256+": (160, 28.13)}


def test_untrained_network_equals_baseline_only_at_midpoint(sliding_store):
    interpolator = Interpolator(InterpolationModel(EmaVfi(TINY_VFI_CONFIG)))
    midpoint = evaluate_interpolator(interpolator, sliding_store.path)
    assert midpoint.measured_on == "possible training data"  # the model has no training record
    assert (midpoint.triplets, midpoint.sizes) == (5, ("96x80",))
    assert midpoint.network.psnr == pytest.approx(midpoint.averaging.psnr, abs=0.02)
    assert sum(motion_bin.share for motion_bin in midpoint.by_motion.values()) == pytest.approx(1)
    thirds = evaluate_interpolator(interpolator, sliding_store.path, spans=[3])
    assert thirds.averaging.psnr > thirds.network.psnr + 0.1
