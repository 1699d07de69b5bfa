import csv
import json
import shutil

import cv2
import h5py
import numpy as np
import pytest

from longflow.dataset import Status, View, open_store
from longflow.dataset.exchange.dataset_layouts import find_pairs
from longflow.dataset.exchange.importer import import_dataset
from longflow.errors import LongflowError
from support.synthetic import make_texture, require_real_data

HEIGHT, WIDTH = 12, 20
IMAGES = [make_texture(np.random.default_rng(seed), HEIGHT, WIDTH) for seed in range(3)]
FLOW = np.random.default_rng(0).integers(1, 128, (HEIGHT, WIDTH, 2)).astype(np.float32) / 64
OCCLUSION_MASK = np.zeros((HEIGHT, WIDTH), np.uint8)
OCCLUSION_MASK[3] = 255
FLOW[3, -1] = 2
TARGET_POINTS = np.dstack(np.meshgrid(range(WIDTH), range(HEIGHT))) + FLOW
IN_FRAME = (TARGET_POINTS + 0.5 < (WIDTH, HEIGHT)).all(axis=-1)


def write_reference_file(path, array):
    """Write with OpenCV or h5py, so that a bug shared by longflow's reader and writer cannot cancel out."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".flo":
        cv2.writeOpticalFlow(str(path), array)
    elif path.suffix == ".flo5":
        with h5py.File(path, "w") as file:
            file["flow"] = array.astype(np.float16)
    else:
        array = np.dstack([array, array[..., 0] * 0]) if path.suffix == ".pfm" else array
        cv2.imwrite(str(path), array[..., ::-1] if array.ndim == 3 else array)


def write_sintel(root, frames=(1,)):
    for frame in frames:
        write_reference_file(root / f"training/clean/cave/frame_{frame:04}.png", IMAGES[0])
        write_reference_file(root / f"training/clean/cave/frame_{frame + 1:04}.png", IMAGES[1])
        write_reference_file(root / f"training/flow/cave/frame_{frame:04}.flo", FLOW)
        write_reference_file(root / f"training/occlusions/cave/frame_{frame:04}.png", OCCLUSION_MASK)
    (root / "training/flow/cave/._frame_0001.flo").touch()


def write_kitti(root, image_directory="image_2"):
    write_reference_file(root / f"training/{image_directory}/000007_10.png", IMAGES[0])
    write_reference_file(root / f"training/{image_directory}/000007_11.png", IMAGES[1])
    for suffix, valid in (("occ", np.ones_like(OCCLUSION_MASK)), ("noc", OCCLUSION_MASK == 0)):
        write_reference_file(
            root / f"training/flow_{suffix}/000007_10.png", np.dstack([FLOW * 64 + 2**15, valid]).astype("u2")
        )


def write_kitti_2012(root):
    write_kitti(root, "colored_0")


def write_spring(root):
    directory = root / "train/0004"
    for eye_name in ("left", "right"):
        for index in (1, 2):
            write_reference_file(
                directory / f"frame_{eye_name}/frame_{eye_name}_{index:04}.png", IMAGES[index - 1]
            )
        for prefix, index, flow in ((f"flow_FW_{eye_name}", 1, FLOW), (f"flow_BW_{eye_name}", 2, -FLOW)):
            write_reference_file(
                directory / f"{prefix}/{prefix}_{index:04}.flo5", flow.repeat(2, 0).repeat(2, 1)
            )
    match_map = np.dstack([OCCLUSION_MASK * 0, OCCLUSION_MASK, OCCLUSION_MASK * 0])
    write_reference_file(directory / "maps/matchmap_flow_FW_left/matchmap_flow_FW_left_0001.png", match_map)


def write_chairs(root):
    for index in (1, 2):
        write_reference_file(root / f"data/{index:05}_img1.ppm", IMAGES[0])
        write_reference_file(root / f"data/{index:05}_img2.ppm", IMAGES[1])
        write_reference_file(root / f"data/{index:05}_flow.flo", FLOW)
    (root / "FlyingChairs_train_val.txt").write_bytes(b"\xef\xbb\xbf1\r\n2\r\n")


def write_things(root):
    for eye_name in ("left", "right"):
        for index in (6, 7):
            write_reference_file(
                root / f"frames_cleanpass/TRAIN/A/0000/{eye_name}/{index:04}.png", IMAGES[index - 6]
            )
            for direction, flow in (("Future", FLOW), ("Past", -FLOW)):
                directory = root / f"optical_flow/TRAIN/A/0000/into_{direction.lower()}/{eye_name}"
                filename = f"OpticalFlowInto{direction}_{index:04}_{eye_name[0].upper()}.pfm"
                write_reference_file(directory / filename, flow)


def write_middlebury(root):
    write_reference_file(root / "other-data/Venus/frame10.png", IMAGES[0])
    write_reference_file(root / "other-data/Venus/frame11.png", IMAGES[1])
    write_reference_file(root / "other-gt-flow/Venus/flow10.flo", FLOW)


def write_hd1k(root):
    pixels = np.dstack([FLOW * 64 + 2**15, np.ones_like(OCCLUSION_MASK)]).astype("u2")
    for index in (0, 1):
        write_reference_file(root / f"hd1k_input/image_2/000003_001{index}.png", IMAGES[index])
        write_reference_file(root / f"hd1k_flow_gt/flow_occ/000003_001{index}.png", pixels)


def write_tartanair(root):
    directory = root / "office/office/Easy/P001"
    for index in (0, 1):
        write_reference_file(directory / f"image_left/{index:06}_left.png", IMAGES[index])
    (directory / "flow").mkdir()
    np.save(directory / "flow/000000_000001_flow.npy", FLOW)
    return directory


def write_kubric(root):
    pixels = np.dstack([(FLOW[..., ::-1] + 4) * 256, OCCLUSION_MASK * 0]).astype("u2")
    for index in (0, 1):
        write_reference_file(root / f"12/rgba_{index:05}.png", IMAGES[index])
        write_reference_file(root / f"12/forward_flow_{index:05}.png", pixels)
    (root / "12/data_ranges.json").write_text(
        json.dumps({"forward_flow": {"min": -4, "max": 65535 / 256 - 4}})
    )


@pytest.mark.parametrize(
    ("write_dataset", "clip_name", "pair_count", "has_occlusion"),
    [
        (write_sintel, "sintel-clean-cave", 1, True),
        (write_kitti, "kitti-000007", 1, True),
        (write_kitti_2012, "kitti-000007", 1, True),
        (write_spring, "spring-0004", 4, True),
        (write_chairs, "chairs-00001", 1, False),
        (write_things, "things-clean-A-0000", 4, False),
        (write_middlebury, "middlebury-Venus", 1, False),
        (write_hd1k, "hd1k-000003", 1, False),
        (write_tartanair, "tartanair-office-Easy-P001", 1, False),
        (write_kubric, "kubric-12", 1, False),
    ],
)
def test_each_layout_is_detected_and_imported_losslessly(
    tmp_path, write_dataset, clip_name, pair_count, has_occlusion
):
    write_dataset(tmp_path / "data [1]")
    assert import_dataset(tmp_path / "data [1]", tmp_path / "store").layout == clip_name.partition("-")[0]
    (clip,) = open_store(tmp_path / "store").split("train")
    assert (clip.name, clip.frames, len(clip.pairs(1))) == (clip_name, 2, pair_count)
    for source, target in clip.pairs(1):
        np.testing.assert_array_equal(clip.rgb(source), IMAGES[source.frame])
        np.testing.assert_array_equal(clip.flow(source, target), FLOW * (target.frame - source.frame))
    labels = clip.labels(View(0, 0), View(0, 1))
    if has_occlusion:
        np.testing.assert_array_equal(labels.match, IN_FRAME & (OCCLUSION_MASK == 0))
        assert (labels.status[3, 0], labels.status[3, -1]) == (Status.OCCLUDED, Status.OUT_OF_FRAME)
    else:
        assert (labels.status == Status.UNKNOWN).all()


@pytest.mark.parametrize(
    ("write_dataset", "subdirectory"),
    [
        (write_sintel, "training"),
        (write_spring, "train"),
        (write_chairs, "data"),
        (write_tartanair, "office/office/Easy/P001"),
        (write_kubric, "12"),
    ],
)
def test_subdirectory_of_a_dataset_is_accepted(tmp_path, write_dataset, subdirectory):
    write_dataset(tmp_path)
    assert find_pairs(tmp_path / subdirectory) == find_pairs(tmp_path)


def test_masked_tartanair_pixels_are_unknown(tmp_path):
    np.save(write_tartanair(tmp_path) / "flow/000000_000001_mask.npy", OCCLUSION_MASK // 25)
    labels = find_pairs(tmp_path)[1][0].read_labels((HEIGHT, WIDTH))
    np.testing.assert_array_equal(labels.match, OCCLUSION_MASK == 0)
    np.testing.assert_array_equal(np.isnan(labels.flow[..., 0]), OCCLUSION_MASK != 0)


def test_kubric_without_its_ranges_is_rejected(tmp_path):
    write_kubric(tmp_path)
    (tmp_path / "12/data_ranges.json").unlink()
    with pytest.raises(LongflowError, match=r"data_ranges\.json is missing"):
        find_pairs(tmp_path)[1][0].read_labels((HEIGHT, WIDTH))


def test_split_overrides_that_of_the_dataset(tmp_path):
    write_kitti(tmp_path / "in")
    import_dataset(tmp_path / "in", tmp_path / "store", "test")
    assert [clip.name for clip in open_store(tmp_path / "store").split("test")] == ["kitti-test-000007"]
    with pytest.raises(LongflowError, match="in the other split"):
        import_dataset(tmp_path / "in", tmp_path / "store")
    shutil.copytree(tmp_path / "in/training", tmp_path / "in/testing")
    with pytest.raises(LongflowError, match="same sequence names"):
        import_dataset(tmp_path / "in", tmp_path / "other", "train")


def test_chairs_keeps_its_official_split(tmp_path):
    write_chairs(tmp_path)
    assert [pair.split for pair in find_pairs(tmp_path)[1]] == ["train", "test"]
    (tmp_path / "FlyingChairs_train_val.txt").write_text("1\n2\n", "utf-16")
    with pytest.raises(LongflowError, match="train_val"):
        find_pairs(tmp_path)


def test_reimport_into_the_other_split_is_rejected(tmp_path, caplog):
    write_chairs(tmp_path / "in")
    split_path = (tmp_path / "in/FlyingChairs_train_val.txt").rename(tmp_path / "moved")
    import_dataset(tmp_path / "in", tmp_path / "store")
    assert "FlyingChairs_train_val.txt" in caplog.text
    split_path.rename(tmp_path / "in/FlyingChairs_train_val.txt")
    with pytest.raises(LongflowError, match="already has these images in the other split, as chairs-00002"):
        import_dataset(tmp_path / "in", tmp_path / "store")
    assert list(open_store(tmp_path / "store")) == ["chairs-00001", "chairs-00002"]


def test_different_images_may_share_a_name_across_splits(tmp_path):
    write_kitti(tmp_path / "in")
    import_dataset(tmp_path / "in", tmp_path / "store")
    shutil.copytree(tmp_path / "in/training", tmp_path / "in/testing")
    write_reference_file(tmp_path / "in/testing/image_2/000007_10.png", IMAGES[2])
    assert len(import_dataset(tmp_path / "in", tmp_path / "store").clip_names) == 2


def test_out_of_frame_matches_are_kept_for_evaluation_and_unmatched_on_import(tmp_path):
    write_sintel(tmp_path / "in")
    (pair,) = find_pairs(tmp_path / "in")[1]
    np.testing.assert_array_equal(pair.read_labels((HEIGHT, WIDTH)).match, OCCLUSION_MASK == 0)
    import_dataset(tmp_path / "in", tmp_path / "store")
    labels = open_store(tmp_path / "store")["sintel-clean-cave"].labels(View(0, 0), View(0, 1))
    assert (labels.status[~IN_FRAME] == Status.OUT_OF_FRAME).all() and labels.distance[~IN_FRAME].all()


def test_sequence_with_missing_frames_becomes_two_clips(tmp_path):
    write_sintel(tmp_path / "in", frames=(1, 2, 9))
    import_dataset(tmp_path / "in", tmp_path / "store")
    frames = {name: clip.frames for name, clip in open_store(tmp_path / "store").items()}
    assert frames == {"sintel-clean-cave-1to3": 3, "sintel-clean-cave-9to10": 2}


@pytest.mark.parametrize("corruption", ["truncate", "invalid", "size"])
@pytest.mark.parametrize("name", ["00002_flow.flo", "00002_img2.ppm"])
def test_corrupt_file_is_reported_and_the_import_resumes(tmp_path, corruption, name):
    write_chairs(tmp_path / "in")
    path = tmp_path / "in/data" / name
    original_bytes = path.read_bytes()
    path.write_bytes(original_bytes[:-9] if corruption == "truncate" else b"<html>")
    if corruption == "size":
        write_reference_file(path, (FLOW if path.suffix == ".flo" else IMAGES[0])[:5])
    with pytest.raises(LongflowError, match=name):
        import_dataset(tmp_path / "in", tmp_path / "store")
    assert list(open_store(tmp_path / "store")) == ["chairs-00001"]
    path.write_bytes(original_bytes)
    import_dataset(tmp_path / "in", tmp_path / "store")
    assert list(open_store(tmp_path / "store")) == ["chairs-00001", "chairs-test-00002"]


def test_different_dataset_with_the_same_names_is_rejected(tmp_path):
    write_kitti(tmp_path / "2015")
    write_kitti_2012(tmp_path / "2012")
    write_reference_file(tmp_path / "2012/training/colored_0/000007_10.png", IMAGES[2])
    import_dataset(tmp_path / "2015", tmp_path / "store")
    with pytest.raises(LongflowError, match=r"Clip kitti-000007 .* different settings: first_image was"):
        import_dataset(tmp_path / "2012", tmp_path / "store")


def test_incomplete_dataset_is_rejected(tmp_path):
    write_sintel(tmp_path)
    (tmp_path / "training/clean/cave/frame_0002.png").unlink()
    with pytest.raises(LongflowError, match=r"frame_0002\.png is missing"):
        find_pairs(tmp_path)
    shutil.rmtree(tmp_path / "training/flow")
    with pytest.raises(LongflowError, match="no images with ground-truth flow"):
        find_pairs(tmp_path)


@pytest.mark.parametrize("layout", ["sintel", "kitti", "chairs", "middlebury"])
def test_real_datasets_have_the_expected_mean_flow_magnitude(tmp_path, layout):
    with require_real_data("flow/pairs.csv").open() as file:
        expected = [float(row["epe_zero"]) for row in csv.DictReader(file) if row["name"].startswith(layout)]
    import_dataset(require_real_data(f"flow/{layout}"), tmp_path)
    flows = (clip.flow(*pair) for clip in open_store(tmp_path).values() for pair in clip.pairs(1))
    mean_magnitudes = [np.nanmean(np.linalg.norm(flow, axis=-1)) for flow in flows]
    np.testing.assert_allclose(sorted(mean_magnitudes), sorted(expected), atol=0.005)
