import json
import re
import shutil

import cv2
import h5py
import numpy as np
import OpenEXR
import pytest

from longflow.dataset import Labels, Status, View, open_store
from longflow.dataset.exchange.dataset_layouts import find_pairs
from longflow.dataset.exchange.exporter import export_store
from longflow.dataset.store.clip_list import lock_store
from longflow.errors import LongflowError
from support.store import read_tree, start_clip
from support.synthetic import make_sliding_store


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return make_sliding_store(tmp_path_factory.mktemp("store"), size=(32, 24), frames=5, gaps=(1, 2), eyes=2)


@pytest.fixture
def edge_case_store(tmp_path):
    """Return five pixels: matched, beyond KITTI's range, occluded, behind the camera, color mismatch."""
    flow = np.array([[[1, 0.5], [600, 0], [-1, 0], [np.nan, np.nan], [0, 0]]], np.float32)
    status = np.array([[1, 3, 2, 4, 5]], np.uint8)
    writer = start_clip(tmp_path / "store", "row", np.full((1, 2, 1, 5, 3), 188, np.uint8))
    writer.write_labels(View(0, 0), View(0, 1), Labels.from_status(flow, status))
    writer.write_cameras(np.tile(np.eye(3), (1, 2, 1, 1)), np.tile(np.eye(4), (1, 2, 1, 1)))
    writer.finish()
    return open_store(tmp_path / "store")


def start_labelled_clip(store_path, name, brightness):
    writer = start_clip(store_path, name, np.full((1, 2, 1, 1, 3), brightness, np.uint8))
    labels = Labels.from_status(np.zeros((1, 1, 2), np.float32), np.ones((1, 1), np.uint8))
    writer.write_labels(View(0, 0), View(0, 1), labels)
    return writer


def read_exr_channels(path):
    with OpenEXR.File(str(path), separate_channels=True) as file:
        return {name: channel.pixels for name, channel in file.channels().items()}


@pytest.mark.parametrize(("layout", "pair_count"), [("sintel", 28), ("kitti", 28), ("spring", 56)])
def test_exported_pairs_equal_the_pairs_that_the_manifest_names(tmp_path, store, layout, pair_count):
    assert export_store(store, layout, tmp_path) == (2, pair_count, 0)
    records = [json.loads(line) for line in (tmp_path / "export.jsonl").read_text().splitlines()[1:]]
    entries_by_sequence = {
        sequence: (store[record["clip"]], entry)
        for record in records
        for sequence, entry in record["sequences"].items()
    }
    detected_layout, file_pairs = find_pairs(tmp_path)
    first_file_index, exported_pairs = 10 if layout == "kitti" else 1, set()
    for pair in file_pairs:
        clip, entry = entries_by_sequence[pair.sequence]
        source, target = (
            View(entry.get("eye", view.eye), entry["frames"][view.frame - first_file_index])
            for view in (pair.source, pair.target)
        )
        images, labels = pair.read_images(), pair.read_labels((24, 32))
        np.testing.assert_array_equal(images, [clip.rgb(source), clip.rgb(target)])
        np.testing.assert_array_equal(labels.flow, clip.flow(source, target))
        np.testing.assert_array_equal(labels.status, clip.labels(source, target).status)
        assert pair.split == clip.split
        exported_pairs.add((clip.name, source, target))
    assert (detected_layout, len(exported_pairs)) == (layout, pair_count)


def test_kitti_invalidates_and_counts_out_of_range_vectors(tmp_path, edge_case_store):
    assert export_store(edge_case_store, "kitti", tmp_path / "out").invalidated_count == 1
    for name, expected_valid in (("flow_occ", [1, 0, 1, 0, 1]), ("flow_noc", [1, 0, 0, 0, 1])):
        pixels = cv2.imread(str(tmp_path / f"out/training/{name}/000000_10.png"), cv2.IMREAD_UNCHANGED)
        assert pixels[0, :, 0].tolist() == expected_valid


@pytest.fixture
def partly_unknown_store(tmp_path):
    """Return four pairs of 3x2 pixels, of which 0, 1, 0 and 6 are unknown."""
    writer = start_clip(tmp_path / "store", "shot.v[2]", np.zeros((1, 5, 2, 3, 3), np.uint8))
    for frame, unknown_count in enumerate([0, 1, 0, 6]):
        status = (np.arange(6) >= unknown_count).reshape(2, 3).astype(np.uint8)
        flow = np.where(status[..., None], np.float32([0.25, 0]), np.float32("nan"))
        writer.write_labels(View(0, frame), View(0, frame + 1), Labels.from_status(flow, status))
    writer.finish()
    return open_store(tmp_path / "store")


def compute_loader_mask(flow):
    """Return the mask of a loader that zeroes NaN and Middlebury's marker, then masks long vectors."""
    return (np.abs(np.where(np.abs(flow) <= 1e9, flow, 0)) < 1000).all(axis=-1)


def test_sintel_marks_unknown_flow_in_the_flo_file_and_the_mask(tmp_path, edge_case_store):
    assert export_store(edge_case_store, "sintel", tmp_path / "out").invalidated_count == 0
    template = str(tmp_path / "out/masked/training/{}/row_left_gap1_from0/frame_0001.{}")
    flow = cv2.readOpticalFlow(template.format("flow", "flo"))
    assert flow[0, :, 0].tolist() == [1, 600, -1, 1e10, 0]
    for scale in (0.5, 1, 20):  # augmentation scales the vectors
        assert compute_loader_mask(flow[0, 2:] * scale).tolist() == [True, False, True]
    assert cv2.imread(template.format("invalid", "png"), 0).tolist() == [[0, 0, 0, 255, 0]]
    assert cv2.imread(template.format("occlusions", "png"), 0).tolist() == [[0, 255, 255, 255, 0]]


def test_sintel_root_has_only_fully_known_pairs_and_plain_scene_names(tmp_path, partly_unknown_store, caplog):
    root = tmp_path / "out"
    assert export_store(partly_unknown_store, "sintel", root).pair_count == 4
    assert "unknown pixels (2)" in caplog.text
    flow_paths = list(root.glob("training/flow/*/*.flo"))
    assert [cv2.readOpticalFlow(str(path)).max() for path in flow_paths] == [0.25, 0.25]
    assert all(re.fullmatch(r"shot_v_2_-\w+", path.parent.name) for path in flow_paths)
    assert len(list(root.glob("masked/training/occlusions/*/*.png"))) == 2
    assert len(find_pairs(root)[1]) == 8  # both roots, clean and final


def test_sintel_has_the_clean_pass_of_a_clip(tmp_path):
    writer = start_labelled_clip(tmp_path / "store", "clip", 10)
    writer.attributes["passes"] = ["clean", "final"]
    for frame in (0, 1):
        writer.write_view("rgb_clean", View(0, frame), np.full((1, 1, 3), 20, np.uint8))
    writer.finish()
    export_store(open_store(tmp_path / "store"), "sintel", tmp_path / "out")
    assert [pair.read_images()[0].max() for pair in find_pairs(tmp_path / "out")[1]] == [20, 10]


def test_kitti_omits_pairs_without_known_pixels(tmp_path, partly_unknown_store):
    assert export_store(partly_unknown_store, "kitti", tmp_path / "out").pair_count == 3


def test_spring_doubles_the_flow_grid_but_not_the_values_or_match_maps(tmp_path, edge_case_store):
    export_store(edge_case_store, "spring", tmp_path / "out")
    directory = tmp_path / "out/train/0001"
    with h5py.File(directory / "flow_FW_left/flow_FW_left_0001.flo5") as file:
        flow = file["flow"][()]
    np.testing.assert_array_equal(flow[1, :, 0], np.repeat([1, 600, -1, np.nan, 0], 2))
    assert compute_loader_mask(flow[::2, ::2]).tolist() == [[True, True, True, False, True]]
    match_map = cv2.imread(str(directory / "maps/matchmap_flow_FW_left/matchmap_flow_FW_left_0001.png"))
    assert match_map.any(axis=2).tolist() == [[False, True, True, True, False]]


@pytest.mark.parametrize("layout", ["sintel", "spring", "kitti", "exr"])
def test_second_export_restores_each_deleted_file(tmp_path, edge_case_store, layout):
    root = tmp_path / "out"
    expected_result, expected_files = export_store(edge_case_store, layout, root), read_tree(root)
    assert not any(str(tmp_path).encode() in contents for contents in expected_files.values())
    moved_store = open_store(edge_case_store.path.rename(tmp_path / "moved"))
    for name in expected_files.keys() - {"export.jsonl"}:
        (root / name).unlink()
        assert export_store(moved_store, layout, root) == expected_result
        assert read_tree(root) == expected_files


def test_export_of_an_added_clip_keeps_a_foreign_file(tmp_path, edge_case_store):
    export_store(edge_case_store, "kitti", tmp_path / "out")
    foreign_path = tmp_path / "out/training/image_2/000001_10.png"
    foreign_path.write_text("mine")
    start_labelled_clip(edge_case_store.path, "added", 0).finish()
    with pytest.raises(LongflowError, match=r"000001_10.png exists and is not an output"):
        export_store(open_store(edge_case_store.path), "kitti", tmp_path / "out")
    assert foreign_path.read_text() == "mine"


@pytest.mark.parametrize("is_lost", [False, True])
def test_lost_or_quarantined_clip_stops_the_export(tmp_path, is_lost):
    for name in ("first", "second"):
        start_labelled_clip(tmp_path / "store", name, 0).finish()
    with lock_store(tmp_path / "store"):  # records the clips
        pass
    clip_path = tmp_path / "store/second"
    if is_lost:
        shutil.rmtree(clip_path)
    else:
        (clip_path / "zarr.json").rename(clip_path / ".damaged.json")
    with pytest.raises(LongflowError, match="second"):
        export_store(open_store(tmp_path / "store"), "kitti", tmp_path / "out")


def test_store_with_the_same_names_but_other_images_is_rejected(tmp_path):
    for brightness in (0, 1):
        start_labelled_clip(tmp_path / str(brightness), "clip", brightness).finish()
    export_store(open_store(tmp_path / "0"), "kitti", tmp_path / "out")
    with pytest.raises(LongflowError, match="from another store"):
        export_store(open_store(tmp_path / "1"), "kitti", tmp_path / "out")


def test_exr_contains_linear_color_exact_labels_and_cameras(tmp_path, edge_case_store):
    export_store(edge_case_store, "exr", tmp_path / "été")
    directory = tmp_path / "été/row"
    np.testing.assert_allclose(read_exr_channels(directory / "left/image/0001.exr")["G"], 0.503, atol=0.001)
    channels = read_exr_channels(directory / "left/forward_1/0000.exr")
    labels = edge_case_store["row"].labels(View(0, 0), View(0, 1))
    np.testing.assert_array_equal(np.dstack([channels["R"], channels["G"]]), labels.flow, strict=True)
    np.testing.assert_array_equal([channels["B"], channels["distance"]], [labels.status, labels.distance])
    assert json.loads((directory / "cameras.json").read_text())["intrinsics"][0][1] == np.eye(3).tolist()


def test_exr_contains_depth_stereo_and_only_the_requested_gaps(tmp_path, store):
    export_store(store, "exr", tmp_path, gaps=[2])
    directory, clip = tmp_path / "sliding-0/right", store["sliding-0"]
    assert {path.name for path in directory.iterdir()} == {"image", "forward_2", "backward_2", "stereo"}
    np.testing.assert_array_equal(
        read_exr_channels(directory / "image/0003.exr")["Z"], clip.depth(View(1, 3))
    )
    assert (read_exr_channels(directory / "stereo/0003.exr")["B"] == Status.MATCHED).all()


def test_interrupted_export_resumes_to_identical_files(tmp_path, store):
    expected_result = export_store(store, "kitti", tmp_path)
    expected_files = read_tree(tmp_path)
    manifest_path, finished_path = tmp_path / "export.jsonl", tmp_path / "training/image_2/000000_10.png"
    manifest_path.write_bytes(manifest_path.read_bytes()[:-20])
    (tmp_path / "testing/flow_occ/000027_10.png").unlink()
    inode = finished_path.stat().st_ino
    assert export_store(store, "kitti", tmp_path) == expected_result
    assert read_tree(tmp_path) == expected_files
    assert finished_path.stat().st_ino == inode


@pytest.mark.parametrize("change", [{"size": (24, 16)}, {"clip_count": 1}])
def test_resume_is_rejected_after_the_store_is_recreated(tmp_path, change):
    options = {"clip_count": 2, "test_clip_count": 0, "size": (32, 24), "frames": 2, "gaps": (1,)}
    export_store(make_sliding_store(tmp_path / "store", **options), "kitti", tmp_path / "out")
    shutil.rmtree(tmp_path / "store")
    with pytest.raises(LongflowError, match=r"sliding-\d .* was changed or deleted"):
        export_store(make_sliding_store(tmp_path / "store", **options | change), "kitti", tmp_path / "out")


def test_resume_exports_added_clips(tmp_path):
    store = make_sliding_store(tmp_path / "store", size=(32, 24), frames=2, gaps=(1,))
    export_store(store, "kitti", tmp_path / "out")
    shutil.copytree(store["sliding-0"].path, store.path / "added")
    assert export_store(open_store(store.path), "kitti", tmp_path / "out").clip_count == 3


def test_rejected_export_modifies_no_file(tmp_path, edge_case_store):
    export_store(edge_case_store, "kitti", tmp_path / "out")
    (tmp_path / "corrupt").mkdir()
    (tmp_path / "corrupt/export.jsonl").touch()
    original_files = read_tree(tmp_path)
    for layout, output_name, gaps, message in [
        ("sintel", "out", (), "format was 'kitti', now 'sintel'"),
        ("kitti", ".", (), "holds other files"),
        ("kitti", "corrupt", (), "is corrupt"),
        ("kitti", "out/export.jsonl", (), "is a file"),
        ("kitti", "store/out", (), "inside the store"),
        ("kitti", "new", (1, 8), "--gaps 8"),
    ]:
        with pytest.raises(LongflowError, match=message):
            export_store(edge_case_store, layout, tmp_path / output_name, gaps)
    assert read_tree(tmp_path) == original_files
