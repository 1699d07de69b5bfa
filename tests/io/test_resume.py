from pathlib import Path

import pytest

from longflow.errors import LongflowError
from longflow.io.resume import check_resume_settings, diff_settings, read_resume_record, write_resume_record


def test_settings_equal_their_record_after_json_round_trip(tmp_path):
    settings = {"size": (4, 3), "source": Path("a"), "weights": {1: 0.5}}
    write_resume_record(tmp_path / "job.json", settings)
    assert diff_settings(read_resume_record(tmp_path / "job.json"), settings) == []


def test_missing_or_corrupt_record_reads_as_empty(tmp_path):
    path = tmp_path / "job.json"
    assert read_resume_record(path) == {}
    for content in b'{"a": ', b"3", b"\xff":
        path.write_bytes(content)
        assert read_resume_record(path) == {}


def test_error_names_subject_nested_keys_and_remedy():
    with pytest.raises(LongflowError) as raised:
        check_resume_settings({"a": {"b": 1}, "c": 2}, {"a": {"b": 3}}, subject="Job", remedy="Undo it.")
    assert str(raised.value) == (
        "Job was created with different settings: a.b was 1, now 3; c was 2, now None. Undo it."
    )


def test_error_counts_omitted_differences():
    with pytest.raises(LongflowError, match="f was None, now 1; and 2 more"):
        check_resume_settings({}, dict.fromkeys("abcdefgh", 1), subject="Job", remedy="")


def test_option_that_the_record_lacks_differs_only_if_enabled():
    assert diff_settings({}, {"flag": False, "weight": 0.0, "crops": (), "path": None}) == []
    assert diff_settings({"a": None}, {"a": 0, "flag": True}) == [
        "a was None, now 0",
        "flag was None, now True",
    ]
