import json

import cv2
import numpy as np
import pytest

from longflow.errors import LongflowError
from longflow.training_record import (
    UNKNOWN_RECORD,
    FrameFingerprint,
    TrainingRecord,
    compute_frame_fingerprint,
    merge_training_records,
)
from support.synthetic import make_texture

TRANSFORMS = {
    "copy": np.copy,
    "jpeg": lambda image: cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 50])[1], 1),
    "half size": lambda image: cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA),
    "large": lambda image: cv2.resize(image, (803, 601)),
    "16 bits": lambda image: image.astype(np.uint16) * 257,
    "dimmed float": lambda image: image / np.float32(400),
}


def make_images(seeds):
    return [make_texture(np.random.default_rng(seed), 96, 128) for seed in seeds]


def record_images(images, same_shot_images=()):
    return TrainingRecord.from_fingerprints(
        [*map(compute_frame_fingerprint, images)], map(compute_frame_fingerprint, same_shot_images)
    )


def find_trained_images(record, images):
    return record.find_trained_samples([[compute_frame_fingerprint(image)] for image in images])


@pytest.mark.parametrize("name", TRANSFORMS)
def test_record_finds_converted_training_frames_and_no_others(name):
    images = make_images(range(12))
    flags = find_trained_images(record_images(images[:6]), map(TRANSFORMS[name], images))
    assert flags == [True] * 6 + [False] * 6


def test_later_frame_of_static_shot_is_exempt_until_it_is_trained_on():
    (first,) = make_images([0])
    later = first.copy()
    later[:2, :2] ^= 128
    record = record_images([first], same_shot_images=[first, later])
    assert find_trained_images(record, [first, later]) == [True, False]
    unrelated = merge_training_records([record, record_images(make_images([1])), record])
    assert find_trained_images(unrelated, [first, later]) == [True, False]
    assert find_trained_images(merge_training_records([record, record_images([later])]), [later]) == [True]
    assert TrainingRecord.from_notes(record.to_notes(), "weights") == record


@pytest.mark.parametrize(
    ("record", "flags", "expected"),
    [
        (TrainingRecord(), [False], "held-out data"),
        (TrainingRecord(), [True, False], "partly training data"),
        (UNKNOWN_RECORD, [True], "training data"),
        (TrainingRecord.from_notes({}, "weights"), [False], "possible training data"),
        (merge_training_records([TrainingRecord(), UNKNOWN_RECORD]), [False], "possible training data"),
    ],
)
def test_only_a_complete_record_labels_data_held_out(record, flags, expected):
    assert record.get_data_label(flags) == expected


def test_record_of_2000_clips_survives_json_and_is_compact():
    rng = np.random.default_rng(0)
    frames = [FrameFingerprint(rng.bytes(16), b"", (index // 7).to_bytes(8)) for index in range(14_000)]
    record = TrainingRecord.from_fingerprints(frames)
    text = json.dumps(record.to_notes())
    assert len(text) < 330_000
    assert TrainingRecord.from_notes(json.loads(text), "weights") == record


@pytest.mark.parametrize("entry", [3, {}, TrainingRecord().to_notes()["trained_on"] | {"frames": "AAAA"}])
def test_malformed_record_error_names_the_file(entry):
    with pytest.raises(LongflowError, match=r"weights is corrupt \(trained_on"):
        TrainingRecord.from_notes({"trained_on": entry}, "weights")
