import json
import shutil

import pytest
import zarr

from longflow.app.cli import main as longflow
from longflow.dataset import View, open_store
from longflow.dataset.inspection.verify import verify_store
from longflow.dataset.store.clip_list import lock_store
from longflow.dataset.torch_dataset import FlowPairs
from longflow.errors import LongflowError
from longflow.flowtrain.cli import main as flowtrain
from longflow.vfi.cli import main as vfi
from support.cli import invoke_cli
from support.store import SINTEL_CLIP_NAME, read_tree
from support.synthetic import make_sliding_store

OTHER_CLIP_NAME = SINTEL_CLIP_NAME.replace("clean", "final")


def quarantine_clip(clip_path):
    (clip_path / "rgb/c.0.0.0.0.0").unlink()
    verify_store(clip_path.parent)


def delete_clip_metadata(clip_path):
    (clip_path / "zarr.json").unlink()


@pytest.mark.parametrize("remove_clip", [shutil.rmtree, quarantine_clip, delete_clip_metadata])
def test_no_command_omits_an_unavailable_clip(imported_path, sintel, tmp_path, remove_clip):
    original_files = read_tree(imported_path)
    remove_clip(imported_path / SINTEL_CLIP_NAME)
    for program, *arguments in [
        (longflow, "info"),
        (longflow, "label", "--gaps", 2),
        (longflow, "view", "-o", tmp_path / "view.html"),
        (longflow, "export", "--format", "kitti", "--out", tmp_path / "kitti"),
        (flowtrain, "eval"),
        (flowtrain, "stage", "--preset", "smoke", "--run", tmp_path / "flow", "--data"),
        (vfi, "eval"),
        (vfi, "finetune", "--preset", "smoke", "--run", tmp_path / "vfi", "--data"),
    ]:
        assert SINTEL_CLIP_NAME in invoke_cli(program, *arguments, imported_path, error="forget").output
    store = open_store(imported_path)
    for read_store in (len, list, FlowPairs, lambda store: store.get(SINTEL_CLIP_NAME)):
        with pytest.raises(LongflowError, match=SINTEL_CLIP_NAME):
            read_store(store)
    assert store[OTHER_CLIP_NAME].rgb(View(0, 0)).any()

    assert invoke_cli(longflow, "verify", imported_path, exit_code=1).stdout.startswith(SINTEL_CLIP_NAME)
    invoke_cli(longflow, "import", sintel, "--out", imported_path)
    assert read_tree(imported_path) == original_files


def test_deletions_are_acknowledged_by_name_or_all_at_once(imported_path):
    zarr.open_group(imported_path).attrs["owner"] = "me"
    invoke_cli(longflow, "forget", imported_path, "--clip", SINTEL_CLIP_NAME, error="still exists")
    invoke_cli(longflow, "forget", imported_path, "--clip", "typo", error="no lost clip 'typo'")
    for name in (SINTEL_CLIP_NAME, OTHER_CLIP_NAME):
        shutil.rmtree(imported_path / name)
    invoke_cli(longflow, "forget", imported_path, "--clip", OTHER_CLIP_NAME)
    assert verify_store(imported_path).lost_clips == [SINTEL_CLIP_NAME]
    assert SINTEL_CLIP_NAME in invoke_cli(longflow, "forget", imported_path).stdout
    assert len(open_store(imported_path)) == 2 and not verify_store(imported_path).errors
    assert zarr.open_group(imported_path).attrs["owner"] == "me"


def test_copied_clip_is_read_at_once_and_listed_by_verify(imported_path, sintel):
    copy_path = shutil.copytree(sintel.with_name("store") / "sliding-0", imported_path / "copy")
    assert "copy" in list(open_store(imported_path))
    assert not verify_store(imported_path).errors
    shutil.rmtree(copy_path)
    assert verify_store(imported_path).lost_clips == ["copy"]


def test_clips_of_an_interrupted_command_are_listed(imported_path):
    with pytest.raises(KeyboardInterrupt), lock_store(imported_path):
        shutil.copytree(imported_path / SINTEL_CLIP_NAME, imported_path / "new")
        raise KeyboardInterrupt
    assert "new" in zarr.open_group(imported_path).attrs["clip_names"]


def test_name_in_another_unicode_normal_form_is_not_lost(tmp_path):
    clip = make_sliding_store(tmp_path, clip_count=1, size=(8, 8), frames=1)["sliding-0"]
    zarr.open_group(tmp_path).attrs["clip_names"] = ["caf\u00e9"]
    clip.path.rename(tmp_path / "cafe\u0301")
    assert len(open_store(tmp_path)) == 1


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_consolidated_metadata_is_kept_until_it_is_outdated(imported_path, sintel):
    zarr.consolidate_metadata(imported_path)
    original_files = read_tree(imported_path)
    invoke_cli(longflow, "import", sintel, "--out", imported_path)
    invoke_cli(longflow, "verify", imported_path)
    assert read_tree(imported_path) == original_files
    shutil.rmtree(imported_path / SINTEL_CLIP_NAME)
    invoke_cli(longflow, "forget", imported_path)
    assert "consolidated_metadata" not in json.loads((imported_path / "zarr.json").read_text())
