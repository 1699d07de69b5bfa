import pytest

from longflow.vfi.video import video_writer


@pytest.fixture
def segmented_job(tmp_path, monkeypatch):
    """Change to an empty directory, and shorten segments so that every output joins several."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(video_writer, "SEGMENT_FRAME_COUNT", 3)
