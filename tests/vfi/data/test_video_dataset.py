"""Training and evaluation on videos, image directories and CSV manifests."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from longflow.dataset import Window
from longflow.errors import LongflowError
from longflow.images import write_image
from longflow.vfi.cli import main
from longflow.vfi.data import frame_cache
from longflow.vfi.data.factory import open_triplets
from longflow.vfi.evaluation import evaluate_interpolator
from support.cli import invoke_cli
from support.synthetic import require_real_data
from support.video import make_cross_fade_interpolator, make_pan_frames, write_clip

SPANS = range(2, 7)
PAN_SPEED = 2  # pixels per frame in `make_pan_frames`


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_lossless_clip(path, images, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return write_clip(path, images, codec="ffv1", pix_fmt="bgr0", **options)


def write_image_sequence(directory, images):
    for index, image in enumerate(images):
        write_image(f"{directory}/{index}.png", image)


def measure_shift(first, second):
    """Return the horizontal shift in pixels, or None if the frames are from different shots."""
    width = first.shape[1]
    for shift in range(width - 8):
        if np.abs(first[:, shift:] - second[:, : width - shift]).mean() < 0.01:
            return shift
    return None


def collect_frame_bytes(dataset):
    samples = (triplet.read_sample() for triplet in dataset.list_triplets())
    return {frame.tobytes() for sample in samples for frame in (sample.middle, *sample.inputs)}


def test_triplets_exclude_cuts_and_repeats_and_have_correct_t():
    doubled_frames = [image for image in make_pan_frames(5, seed=1) for _ in range(2)]
    frames_with_repeat = [make_pan_frames(9, seed=2)[index] for index in (0, 1, 2, 3, 3, 5, 6, 7, 8)]
    write_lossless_clip("data/a.mkv", make_pan_frames(5) + doubled_frames + frames_with_repeat)
    ticks = [0, 1, 2, 5, 6, 7]
    write_lossless_clip("data/b.mkv", [make_pan_frames(8, seed=3)[index] for index in ticks], ticks=ticks)
    triplets = [triplet for dataset in open_triplets("data", SPANS) for triplet in dataset.list_triplets()]
    assert len(triplets) == 10 + 10 + (4 + 4) + (1 + 1)
    for triplet in triplets:
        sample = triplet.read_sample()
        (first, second), middle = sample.inputs / 255, sample.middle / 255
        assert measure_shift(first, middle) == PAN_SPEED * triplet.gap_before
        assert measure_shift(middle, second) == PAN_SPEED * triplet.gap_after
        assert np.isnan(sample.flow).all()


def test_split_is_by_shot_and_independent_of_spans():
    write_lossless_clip("data/a.mkv", [image for seed in range(8) for image in make_pan_frames(4, seed)])
    write_image_sequence("data/more/frames", make_pan_frames(4, seed=8))
    write_image_sequence("data/.thumbnails", make_pan_frames(4, seed=9))
    train_dataset, test_dataset = open_triplets("data", [2], for_training=False)
    assert (len(train_dataset.clips), len(test_dataset.clips)) == (8, 1)
    assert not collect_frame_bytes(train_dataset) & collect_frame_bytes(test_dataset)
    assert collect_frame_bytes(open_triplets("data", SPANS)[1]) == collect_frame_bytes(test_dataset)


def test_single_shot_lists_each_triplet_once_and_tests_on_its_end():
    images = make_pan_frames(80)
    train_dataset, test_dataset = open_triplets(write_lossless_clip("a.mkv", images), [2], for_training=False)
    for dataset, expected in (train_dataset, images[1:63]), (test_dataset, images[73:79]):
        assert np.array_equal([triplet.read_sample().middle for triplet in dataset.list_triplets()], expected)


def test_tile_cache_windows_match_source_frames(monkeypatch):
    monkeypatch.setattr(frame_cache, "TILE_SIZE", 16)
    cache, rng = frame_cache.TileCache(), np.random.default_rng(0)
    images = make_pan_frames(2, size=(41, 70)) + make_pan_frames(2, size=(64, 32))
    keys = [cache.add_frame(image) for image in images]
    for index in rng.integers(4, size=50):
        image = images[index]
        (top, bottom), (left, right) = (np.sort(rng.choice(side + 1, 2, False)) for side in image.shape[:2])
        window = Window(top, left, bottom - top, right - left)
        crop = cache.read_window(keys[index], image.shape[1], window)
        assert crop.shape == image[window.slices].shape
        assert np.abs(crop.astype(int) - image[window.slices]).mean() < 2.5


def test_training_on_videos_uses_estimated_flow_labels(prior_path):
    Path("data").mkdir()
    write_clip("data/large.mp4", make_pan_frames(20, size=(96, 128)))
    write_clip("data/short.MOV", make_pan_frames(4, seed=1, size=(96, 96)))
    write_image_sequence("data/small", make_pan_frames(12, seed=2, size=(66, 80)))
    Path("crop.toml").write_text("crop = 96")
    options = f"--flow-prior {prior_path} --prior-mode both --preset smoke --steps 2 --config crop.toml"
    training_log = invoke_cli(main, f"finetune {options}").stderr
    assert "the flow network's estimates" in training_log
    assert "Reducing crop from 96 to 64 pixels" in training_log
    assert "held-out data: 1 triplets at 128x96" in training_log
    for split, triplet_count in ("test", 1), ("all", 20):
        result = invoke_cli(main, f"eval --weights runs/vfi --json --longest-side 32 --split {split}")
        assert json.loads(result.stdout)["triplets"] == triplet_count


def test_empty_directory_static_video_and_full_disk_raise(monkeypatch):
    Path("empty").mkdir()
    with pytest.raises(LongflowError, match="contains no video"):
        open_triplets("empty", SPANS)
    with pytest.raises(LongflowError, match="without repeated frames"):
        open_triplets(write_lossless_clip("static.mkv", make_pan_frames(1) * 5), SPANS)
    usage = shutil.disk_usage(".")._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(LongflowError, match="TMPDIR"):
        open_triplets("static.mkv", SPANS)


@pytest.mark.parametrize(
    "text",
    [
        "first,middle,last\né/0.png,é/1.png,é/2.png\n",
        "\ufeffMy list\r\n\r\nLast;score; First ;Middle\r\né\\2.png;1,5; é\\0.png;é\\1.png\r\n;;;\r\n",
        '"first"\t"middle"\t"last"\n"é/0.png"\t"é/1.png"\t"é/2.png"',
    ],
)
def test_csv_manifest_is_evaluated_in_any_dialect(text):
    write_image_sequence("set/é", [np.full((20, 30, 3), level, np.uint8) for level in (10, 30, 40)])
    Path("set/list.csv").write_bytes(text.encode())
    metrics = evaluate_interpolator(make_cross_fade_interpolator(), "set/list.csv")
    assert metrics.triplets == 1
    assert metrics.averaging.psnr == pytest.approx(20 * np.log10(255 / 5))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,c\n", "no header"),
        ("first,middle,last\n", "no triplets"),
        ("first,middle,last\n\na,b", "line 3"),
    ],
)
def test_malformed_csv_manifest_raises(text, message):
    Path("list.csv").write_text(text)
    with pytest.raises(LongflowError, match=message):
        open_triplets("list.csv", [2])


def test_averaging_baseline_matches_published_psnr_on_real_triplets():
    # The baseline does not depend on the interpolator, so the network is not run.
    metrics = evaluate_interpolator(lambda first, second, t: first, require_real_data("video/triplets.csv"))
    assert (metrics.triplets, metrics.averaging.psnr) == (9, pytest.approx(27.18, abs=0.02))
