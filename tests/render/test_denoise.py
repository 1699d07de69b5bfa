import numpy as np

from longflow.render.postprocess.denoise import denoise
from longflow.render.postprocess.exr import RenderPasses


def denoise_gray(radiance, albedo):
    """Denoise the (H, W) `radiance` of a flat wall."""
    planes = {"Combined": radiance, "Denoising Albedo": albedo, "Emission": 0, "Environment": 0}
    channels = {(name, channel): plane for name, plane in planes.items() for channel in "RGB"}
    channels |= {("Denoising Normal", axis): float(axis == "Z") for axis in "XYZ"} | {("Depth", "Z"): 4}
    planes = {key: np.broadcast_to(np.float32(plane), radiance.shape) for key, plane in channels.items()}
    return denoise(RenderPasses(planes))[0]


def test_firefly_is_removed():
    radiance = np.full((32, 32), 0.1)
    radiance[16, 16] = 5
    np.testing.assert_allclose(denoise_gray(radiance, 0.5), 0.1, rtol=0.2)


def test_noise_of_two_lights_is_smoothed_and_texture_is_kept():
    rng = np.random.default_rng(0)
    albedo, irradiance = rng.uniform(0.4, 0.9, (32, 32)), rng.choice([0.5, 1.5], (32, 32))
    assert np.std(denoise_gray(albedo * irradiance, albedo) / albedo) < 0.2 * irradiance.std()


def test_shadow_edge_without_noise_is_kept():
    radiance = np.repeat([[0.1] * 16 + [0.8] * 16], 32, axis=0)
    np.testing.assert_allclose(denoise_gray(radiance, 0.5), radiance, atol=0.01)
