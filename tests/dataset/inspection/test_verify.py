import errno
import shutil

import numpy as np
import pytest
import zarr

from longflow.app.cli import main as longflow
from longflow.dataset import View, open_store
from longflow.dataset.backends.local import LocalBackend
from longflow.dataset.backends.locking import lock_location
from longflow.dataset.exchange.importer import import_dataset
from longflow.dataset.generate import render
from longflow.dataset.inspection.verify import verify_store
from longflow.dataset.labelling.frame_mesh import read_record, write_record
from longflow.dataset.store.clip_directory import remove_unfinished_files
from longflow.errors import LongflowError
from support.cli import invoke_cli
from support.store import SINTEL_CLIP_NAME, read_tree

RENDER_OPTIONS = {"size": (64, 48), "frames": 3, "gaps": (1,), "eyes": 2, "quality": "draft"}
RGB_SHARD = f"{SINTEL_CLIP_NAME}/rgb/c.0.0.0.0.0"


@pytest.fixture(scope="module")
def reference_path(tmp_path_factory):
    """Return the path of a rendered store, which tests must not modify."""
    pytest.importorskip("bpy")
    return render(["room"], tmp_path_factory.mktemp("rendered"), **RENDER_OPTIONS).path


@pytest.fixture
def clip_path(reference_path, tmp_path):
    """Return the path of the clip in a copy of the rendered store."""
    (clip,) = open_store(shutil.copytree(reference_path, tmp_path / "data")).values()
    return clip.path


def transform_first_view(array_path, transform):
    """Modify an array with zarr-python, so that all checksums stay valid."""
    with zarr.config.set({"array.write_empty_chunks": True}):
        array = zarr.open_array(array_path, mode="r+")
        array[0, 0] = transform(array[0, 0])


def test_every_missing_or_corrupt_file_is_detected(clip_path):
    store_path = clip_path.parent
    assert verify_store(store_path).valid_clips == [clip_path.name]
    rng, files = np.random.default_rng(0), read_tree(clip_path)
    assert any(name.startswith("geometry/frame_2/c.") for name in files)
    for name, data in files.items():
        path, offset = clip_path / name, int(rng.integers(len(data)))
        flipped = data[:offset] + bytes([data[offset] ^ 128]) + data[offset + 1 :]
        corrupt_data = (None, data[:offset], flipped)[rng.integers(3)]
        path.unlink() if corrupt_data is None else path.write_bytes(corrupt_data)
        errors = verify_store(store_path).errors[clip_path.name]
        assert any(f"{path}:" in error for error in errors), (name, errors)
        assert open_store(store_path).corrupt_names == [clip_path.name]
        (clip_path / ".damaged.json").replace(clip_path / "zarr.json")
        path.write_bytes(data)


@pytest.mark.parametrize(
    ("array_name", "transform", "message"),
    [
        ("forward_1/flow", lambda flow: flow + 0.25, "forward_1: the labels disagree with the images"),
        ("stereo/flow", lambda flow: flow * np.nan, "stereo: flow is NaN"),
        ("rgb", lambda rgb: 255 - rgb, "backward_1: the labels disagree with the images"),
        ("forward_1/match", np.logical_not, "match disagrees with status"),
        ("forward_1/distance", lambda distance: distance * 3, "distance disagrees with status"),
        ("forward_1/status", lambda status: status + 6, "status has values above the maximum of 5"),
    ],
)
def test_wrong_labels_with_valid_checksums_are_detected(clip_path, array_name, transform, message):
    transform_first_view(clip_path / array_name, transform)
    assert message in str(verify_store(clip_path.parent).errors)


@pytest.mark.parametrize(
    ("array_name", "transform"),
    [("forward_1/flow", np.negative), ("forward_1/flow", lambda flow: flow / 2), ("rgb", np.flipud)],
)
def test_imported_flow_is_checked_against_the_images(imported_path, array_name, transform):
    transform_first_view(imported_path / SINTEL_CLIP_NAME / array_name, transform)
    report = verify_store(imported_path)
    assert list(report.errors) == [SINTEL_CLIP_NAME] and len(report.valid_clips) == 3
    assert "flow disagrees with the images" in report.errors[SINTEL_CLIP_NAME][0]


@pytest.mark.parametrize("array_name", ["rgb", "forward_1/flow", "forward_1/distance"])
@pytest.mark.parametrize("pattern", ["c.*", "*"], ids=["shard", "array"])
def test_data_of_another_imported_clip_is_detected(imported_path, array_name, pattern):
    other_array = imported_path / SINTEL_CLIP_NAME.replace("sliding-0", "sliding-1") / array_name
    for path in other_array.glob(pattern):
        shutil.copy(path, imported_path / SINTEL_CLIP_NAME / array_name)
    errors = verify_store(imported_path).errors
    assert list(errors) == [SINTEL_CLIP_NAME]
    assert f"{array_name}/c.0." in errors[SINTEL_CLIP_NAME][-1]
    assert "belongs to another clip" in errors[SINTEL_CLIP_NAME][-1]


@pytest.mark.parametrize("array_name", ["depth", "intrinsics"])
def test_small_change_with_valid_chunk_checksums_is_detected(clip_path, array_name):
    transform_first_view(clip_path / array_name, lambda values: values * 1.000001)
    assert "content checksum" in verify_store(clip_path.parent).errors[clip_path.name][-1]


@pytest.mark.parametrize(
    "tensor_name",
    ["new_triangles", "vertex_spans", "triangle_spans", "meshes", "objects", "transforms", "surface"],
)
@pytest.mark.parametrize("offset", [-(2**30), 2**30])
def test_out_of_range_geometry_indices_are_rejected_before_the_kernels(clip_path, tensor_name, offset):
    if tensor_name == "surface":
        transform_first_view(clip_path / "geometry/surface", lambda surface: surface + offset)
    else:
        record = read_record(clip_path / "geometry", "frame_0")
        tensor = record[tensor_name]
        record[tensor_name] = tensor[1:] if tensor_name == "transforms" else tensor + offset
        write_record(clip_path / "geometry", "frame_0", record)
    with pytest.raises(LongflowError, match=r"frame_0: .* (has values|is) .*; expected"):
        open_store(clip_path.parent)[clip_path.name].labels(View(0, 0), View(0, 2))


def test_repeated_render_repairs_a_quarantined_clip(clip_path, reference_path):
    store_path = clip_path.parent
    (clip_path / "geometry/frame_1/c.0").unlink()
    invoke_cli(longflow, "verify", store_path, exit_code=1)
    render(["room"], store_path, **RENDER_OPTIONS)
    assert invoke_cli(longflow, "verify", store_path).stdout == "1 clip verified; no errors found.\n"
    assert read_tree(store_path) == read_tree(reference_path)


@pytest.mark.parametrize("missing_file", [RGB_SHARD, f"{SINTEL_CLIP_NAME}/zarr.json", "zarr.json"])
def test_repeated_import_repairs_a_missing_file(imported_path, sintel, missing_file):
    original_files = read_tree(imported_path)
    (imported_path / missing_file).unlink()
    result = invoke_cli(longflow, "verify", imported_path, exit_code=1)
    assert f"{imported_path / missing_file}: the file is missing" in result.stdout
    invoke_cli(longflow, "import", sintel, "--out", imported_path)
    assert read_tree(imported_path) == original_files


def test_quarantined_clip_keeps_its_data_and_is_restored_with_its_file(imported_path, sintel, tmp_path):
    original_files = read_tree(imported_path)
    backup_path = (imported_path / RGB_SHARD).rename(tmp_path / "backup")
    (imported_path / SINTEL_CLIP_NAME / ".zarr.partial.json").touch()
    for _ in range(2):
        assert list(verify_store(imported_path).errors) == [SINTEL_CLIP_NAME]
    remove_unfinished_files(imported_path / SINTEL_CLIP_NAME)  # as after a failed start of its replacement

    modified_dataset = shutil.copytree(sintel, tmp_path / "modified")
    image_directory = modified_dataset / "training/clean" / SINTEL_CLIP_NAME.removeprefix("sintel-clean-")
    shutil.copy(image_directory / "frame_0002.png", image_directory / "frame_0001.png")
    with pytest.raises(LongflowError, match="first_image was"):
        import_dataset(modified_dataset, imported_path)

    backup_path.rename(imported_path / RGB_SHARD)
    assert not verify_store(imported_path).errors
    assert read_tree(imported_path) == original_files


def test_io_error_does_not_quarantine_a_clip(imported_path, monkeypatch):
    def raise_io_error(*_):
        raise OSError(errno.ESTALE, "Stale file handle")

    original_files = read_tree(imported_path)
    monkeypatch.setattr(LocalBackend, "read_tail", raise_io_error)
    invoke_cli(longflow, "verify", imported_path, error="Stale file handle")
    assert read_tree(imported_path) == original_files


def test_locked_store_is_verified_but_not_modified(imported_path):
    (imported_path / RGB_SHARD).unlink()
    with lock_location(imported_path):
        assert list(verify_store(imported_path).errors) == [SINTEL_CLIP_NAME]
    with pytest.raises(LongflowError, match="the file is missing"):
        open_store(imported_path)[SINTEL_CLIP_NAME].rgb(View(0, 0))
