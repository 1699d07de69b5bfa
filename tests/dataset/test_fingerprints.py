import shutil

from longflow.dataset import Clip
from longflow.dataset.fingerprints import compute_clip_fingerprints
from longflow.io import file_cache
from support.synthetic import make_sliding_store


def test_only_modified_clips_are_hashed_again(tmp_path, monkeypatch):
    monkeypatch.setattr(file_cache, "MIN_FILE_AGE_NS", 0)
    clips = list(make_sliding_store(tmp_path, clip_count=2, size=(64, 48), frames=2, gaps=(1,)).values())
    first, second = compute_clip_fingerprints(clips)
    assert first != second
    shutil.copytree(clips[0].path / "rgb", clips[1].path / "rgb", dirs_exist_ok=True)
    read_names, read_rgb = set(), Clip.rgb
    monkeypatch.setattr(Clip, "rgb", lambda clip, view: read_names.add(clip.name) or read_rgb(clip, view))
    assert compute_clip_fingerprints(clips) == [first, first]
    assert read_names == {clips[1].name}
