"""Compare the labels of complete scenes with the Cycles Vector pass and a brute-force ray cast."""

import pytest
from label_accuracy import measure_accuracy

from support.synthetic import require_real_data

FIRST_FRAMES = {
    "01_alpha_mask.blend": None,
    "22_simple_GN.blend": None,
    "28_shapekeys_anim.blend": None,
    "Fox.glb": None,
    "animated_camera_and_light.glb": None,
    "particle_mesh.blend": 40,
}


def assert_accurate(accuracy):
    assert accuracy.known_fraction >= 0.98
    assert accuracy.compared_fraction >= 0.9
    assert accuracy.vector_agreement >= 0.999
    assert accuracy.visibility_agreement >= 0.9999


@pytest.mark.parametrize(("name", "first_frame"), FIRST_FRAMES.items())
def test_third_party_scene_labels_match_references(name, first_frame):
    assert_accurate(measure_accuracy(require_real_data("blend") / name, (256, 192), first_frame))


def test_procedural_scene_labels_match_references():
    assert_accurate(measure_accuracy("clutter", (128, 96)))
