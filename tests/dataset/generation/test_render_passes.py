import cv2
import numpy as np
import pytest

from longflow.dataset import View
from longflow.dataset.generate import render
from longflow.dataset.generation.render_job import RenderJob
from longflow.dataset.inspection.verify import verify_store
from longflow.errors import LongflowError
from support.processes import assert_same_trees

OPTIONS = {"size": (48, 32), "frames": 2, "eyes": 1, "gaps": (1,), "quality": "draft"}
SHARP = {"motion_blur": 0, "defocus": 0, "fog": 0, "contrast": 1, "image_speed": 400, "time_of_day": 12}
BLURRED = {**SHARP, "motion_blur": 1, "defocus": 60, "fog": 0.8}
BOTH_PASSES = ("clean", "final")
SOURCE, TARGET = View(0, 0), View(0, 1)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    out = tmp_path_factory.mktemp("passes")
    return render("clutter", out, passes=BOTH_PASSES, scene=BLURRED, **OPTIONS)["clutter-0-0000"]


def test_clean_pass_is_the_sharp_scene_with_the_same_labels(clip, tmp_path):
    sharp = render("clutter", tmp_path, passes=BOTH_PASSES, scene=SHARP, **OPTIONS)[clip.name]
    assert np.array_equal(clip.clean_rgb(TARGET), sharp.rgb(TARGET))
    assert np.array_equal(sharp.clean_rgb(TARGET), sharp.rgb(TARGET))
    assert np.array_equal(clip.flow(SOURCE, TARGET), sharp.flow(SOURCE, TARGET), equal_nan=True)
    final_detail, clean_detail = (cv2.Laplacian(each.rgb(TARGET), cv2.CV_32F).std() for each in (clip, sharp))
    assert final_detail < clean_detail / 2
    assert not verify_store(clip.path.parent).errors


def test_clip_resumes_between_its_passes(clip, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(RenderJob, "_iter_clean_images", None)
        with pytest.raises(LongflowError):
            render("clutter", tmp_path, passes=BOTH_PASSES, scene=BLURRED, **OPTIONS)
    render("clutter", tmp_path, passes=BOTH_PASSES, scene=BLURRED, **OPTIONS)
    assert_same_trees(tmp_path / clip.name, clip.path)


@pytest.mark.parametrize("passes", [("final",), ("albedo",), ()])
def test_other_passes_are_rejected(clip, passes):
    with pytest.raises(LongflowError, match="passes"):
        render("clutter", clip.path.parent, passes=passes, scene=BLURRED, **OPTIONS)
