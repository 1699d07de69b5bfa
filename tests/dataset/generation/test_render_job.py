import shutil
from pathlib import Path

from longflow.dataset import View
from longflow.dataset.generate import render
from longflow.dataset.inspection.verify import verify_store
from longflow.dataset.store.staging import StagedClip

# A store that longflow 0.1.0 wrote with OPTIONS, interrupted after the first of its two frames.
INTERRUPTED_STORE = Path(__file__).parent / "interrupted_version1.tar.xz"
OPTIONS = {"size": (64, 48), "first_frame": 1, "frames": 2, "eyes": 1, "gaps": (1,), "quality": "draft"}


def test_clip_interrupted_under_first_generator_restarts(spy, tmp_path):
    shutil.unpack_archive(INTERRUPTED_STORE, out := tmp_path / "out", filter="data")
    assert StagedClip(out / "clutter-0-0000").list_finished_frames() == {0}
    (clip,) = render("clutter", out, blender=spy.program, **OPTIONS).values()
    assert spy.list_requested_frames() == ["scene-0", "scene-1"]
    assert clip.labels(View(0, 0), View(0, 1)).match.mean() > 0.25
    assert not verify_store(out).errors
