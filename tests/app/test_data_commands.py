import json

import pytest

from longflow.app.cli import main as longflow
from support.cli import invoke_cli
from support.synthetic import make_sliding_store


@pytest.fixture(autouse=True)
def default_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_sliding_store("data", size=(32, 24), frames=3, gaps=(1, 2))


def test_info_view_export_and_import_run_on_the_default_store(tmp_path):
    assert "test (1)" in invoke_cli(longflow, "info").stdout
    assert invoke_cli(longflow, "view --frames 1:2 --scale 7").stdout == "view.html\n"
    assert '"flow":7.0' in (tmp_path / "view.html").read_text("utf-8")
    result = invoke_cli(longflow, "export --format kitti --gaps 2 --out kitti")
    assert result.stdout == "kitti contains 2 pairs from 2 clips.\n"
    assert "2 kitti pairs in 2 clips" in invoke_cli(longflow, "import kitti --out imported").stdout
    assert json.loads(invoke_cli(longflow, "info imported --json").stdout)["gaps"]["1"]["pairs"] == 2


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("info missing", "not a longflow store"),
        ("view --frames 2:1", "FIRST:LAST"),
        ("view -o data/zarr.json", "must end in .html"),
        ("view --scale nan", "not a positive number"),
        ("export --format exr --out exr --gaps 0", "positive integers"),
        ("import data --out imported", "sintel, kitti, spring"),
    ],
)
def test_invalid_arguments_fail_with_an_error_message(command_line, message):
    invoke_cli(longflow, command_line, error=message)
