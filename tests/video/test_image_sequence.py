"""File names give the order and timing of frames, or an error that names the cause."""

import unicodedata
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from longflow.errors import LongflowError
from longflow.images import list_images, write_image
from longflow.io.frame_names import compute_frame_positions, find_unicode_path, parse_frame_numbers
from longflow.video import read_video

COMPOSED, DECOMPOSED = (unicodedata.normalize(form, "café") for form in ("NFC", "NFD"))


def write_frames(directory, names):
    for index, name in enumerate(names):
        write_image(directory / name, np.full((4, 4, 3), 40 * index, np.uint8))


@pytest.mark.parametrize(
    ("stems", "expected_positions"),
    [
        ("0000|0001|0002|0006|0007", [0, 1, 2, 6, 7]),
        ("f10|f20|f50", [0, 1, 4]),
        ("0.000|0.033|0.067|0.133", [0, 1, 2, 4]),
        ("t_0.0|t_0.25|t_0.5|t_0.75", None),
        ("t_0.25|t_0.5|t_0.75", None),
        ("0|0,5|1|1,5", None),
        ("v2.8|v2.9|v2.10|v2.11", None),
        ("shot01.1001|shot01.1002|shot01.1005", [0, 1, 4]),
        ("-002|-001|0000|0001", None),
        ("f_-3|f_-2|f_-1", None),
        ("f--1|f-0|f-1", None),
        ("frame-9|frame-10|frame-11", None),
        ("shot|shot (1)|shot (2)", None),
        ("IMG_7|IMG_7 (2)|IMG_7 (3)", None),
        ("img_20240131_235958|img_20240131_235959|img_20240201_000000", None),
        ("0001_9f3a|0002_c|0003_1b", None),
        ("1_1080p|2_1080p|3_1080p", None),
        ("a|b|c", None),
        (f"{COMPOSED}1|{DECOMPOSED}2|{COMPOSED}3", None),
    ],
)
def test_names_give_order_and_timing(stems, expected_positions):
    paths = [Path(f"{stem}.png") for stem in stems.split("|")]
    numbers = parse_frame_numbers(paths[::-1])
    assert list(numbers) == paths
    assert compute_frame_positions(list(numbers.values())) == (expected_positions or list(range(len(paths))))


@pytest.mark.parametrize(
    ("stems", "message"),
    [
        ("0000_L|0000_R|0001_L|0001_R", "not a single numbered sequence"),
        ("0_L|1_R|2_L|3_R", "not a single numbered sequence"),
        ("0_0|0_1|1_0|1_1", "not a single numbered sequence"),
        ("cam0_1|cam0_2|cam1_1|cam1_2", "not a single numbered sequence"),
        ("left1|left2|right1|right2", "not a single numbered sequence"),
        ("1|2|3|thumbnail", "thumbnail.png"),
        ("1|2|2 (1)|3", "not a single numbered sequence"),
        ("first|middle|last", "not a single numbered sequence"),
        ("1|01|2", "same frame number"),
        ("0.1|0.25|0.7", "decimals or integers"),
        (f"{COMPOSED}1|{DECOMPOSED}1", "Unicode normal form"),
    ],
)
def test_ambiguous_names_are_rejected(stems, message):
    with pytest.raises(LongflowError, match=message):
        parse_frame_numbers([Path(f"{stem}.png") for stem in stems.split("|")])


def test_missing_frames_keep_their_time_and_can_be_rejected(tmp_path):
    write_frames(tmp_path, ["-1.jpg", "0.jfif", "3.png"])
    assert [path.stem for path in list_images(tmp_path)] == ["-1", "0", "3"]
    with read_video(tmp_path, Fraction(1)) as video:
        assert [frame.seconds for frame in video.frames] == [0, 1, 4]
        with pytest.raises(LongflowError, match=r"lacks 2 of its frames between 0\.jfif and 3\.png"):
            video.check_no_missing_frames()


@pytest.mark.parametrize("name", ["2.heic", "2.png"])
def test_unreadable_last_frame_is_not_omitted(tmp_path, name):
    write_frames(tmp_path, ["0.png", "1.png"])
    (tmp_path / name).symlink_to("absent")
    with pytest.raises(LongflowError, match=name), read_video(tmp_path):
        pass


def test_pattern_selects_one_sequence_in_either_normal_form(tmp_path):
    write_frames(
        tmp_path / DECOMPOSED, [f"{DECOMPOSED}{index}_{eye}.png" for index in (1, 2) for eye in "LR"]
    )
    with read_video(tmp_path / COMPOSED / f"{COMPOSED}%d_R.png") as video:
        assert [frame.pixels.max() for frame in video.frames] == [40, 120]
    assert find_unicode_path(tmp_path / COMPOSED / f"{COMPOSED}1_L.png").is_file()
