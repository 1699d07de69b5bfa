"""Every inference mode of `Interpolator` against the reference implementation in benchmarks/."""

import numpy as np
import pytest
import torch
from reference_ema_vfi import ReferenceEmaVfi

from longflow.ops.tensor_conversion import batch_to_array
from longflow.vfi.interpolator import Interpolator
from support.official import PARITY_DIRECTORY, build_seeded_checkpoint, read_parity_images
from support.vfi import CPU_FLOAT32


@pytest.fixture(scope="module")
def checkpoint_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("official") / "ours_small_t.pkl"
    torch.save(build_seeded_checkpoint("ema-vfi-small"), path)
    return path


def run_reference(checkpoint_path, rgb_frames, *args):
    reference = ReferenceEmaVfi(torch.load(checkpoint_path, mmap=True))
    bgr_outputs = reference(*(frame.flip(1) for frame in rgb_frames), *args)
    return [batch_to_array(output.flip(1)) for output in bgr_outputs]


def test_reference_matches_official_output(checkpoint_path):
    (frame,) = run_reference(checkpoint_path, read_parity_images(), [0.3])
    np.testing.assert_allclose(frame, np.load(PARITY_DIRECTORY / "ema-vfi-small.npz")["frame"], atol=1e-4)


@pytest.mark.parametrize(("downscale", "tta"), [(1, False), (2, False), (1, True)])
def test_interpolator_matches_reference_at_several_times(checkpoint_path, downscale, tta):
    frames, times = [image[..., :115, :150] for image in read_parity_images()], [0.25, 0.5]
    interpolator = Interpolator(checkpoint_path, tta=tta, downscale=downscale, hardware=CPU_FLOAT32)
    actual = list(
        interpolator.between(*(interpolator.encode(batch_to_array(frame)) for frame in frames), times)
    )
    np.testing.assert_allclose(
        actual, run_reference(checkpoint_path, frames, times, downscale, tta), atol=2e-4
    )
