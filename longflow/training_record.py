"""The record of the data that weights were trained on. It identifies frames by content, never by name."""

import base64
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from longflow.errors import LongflowError
from longflow.images import to_rgb_float
from longflow.io.hashing import compute_short_digest

DataLabel = Literal["held-out data", "training data", "partly training data", "possible training data"]
HELD_OUT_LABEL: DataLabel = "held-out data"
TRAINING_LABEL: DataLabel = "training data"
PARTLY_TRAINING_LABEL: DataLabel = "partly training data"
UNVERIFIED_LABEL: DataLabel = "possible training data"

NOTES_KEY = "trained_on"
HASH_BYTES, CHECKSUM_BYTES, SCENE_KEY_BYTES = 16, 4, 8
MAX_HASH_DISTANCE = 16  # bits of 128; unrelated frames differ in about 64
_THUMBNAIL_SIDE, _DCT_SIDE = 256, 32
# The lowest spatial frequencies, without the mean brightness.
_DCT_INDICES = np.argsort(np.hypot(*np.indices((_DCT_SIDE, _DCT_SIDE))), axis=None, kind="stable")[1:129]


class FrameFingerprint(NamedTuple):
    """The identity of one frame."""

    perceptual_hash: bytes
    """Nearly invariant to resizing, lossy compression and changes of brightness."""
    checksum: bytes
    """Distinguishes the similar frames of a static shot."""
    scene_key: bytes = b""
    """For a rendered frame, identifies its scene at any size and quality."""


def compute_frame_fingerprint(image: NDArray[Any]) -> FrameFingerprint:
    """Return the fingerprint of an (H, W) or (H, W, C) image: uint8, uint16, or floats in [0, 1]."""
    height, width = image.shape[:2]
    # OpenCV downscales several times faster by an integer factor.
    factor = max(min(max(height, width) // _THUMBNAIL_SIDE, height, width), 1)
    cropped = image[: height // factor * factor, : width // factor * factor]
    thumbnail = cv2.resize(cropped, (width // factor, height // factor), interpolation=cv2.INTER_AREA)
    gray = cv2.cvtColor(to_rgb_float(thumbnail), cv2.COLOR_RGB2GRAY)
    spectrum = cv2.dct(cv2.resize(gray, (_DCT_SIDE, _DCT_SIDE), interpolation=cv2.INTER_AREA))
    coefficients = np.asarray(spectrum, np.float32).ravel()[_DCT_INDICES]
    perceptual_hash = np.packbits(coefficients > np.median(coefficients)).tobytes()
    return FrameFingerprint(perceptual_hash, zlib.crc32(thumbnail.tobytes()).to_bytes(CHECKSUM_BYTES))


@dataclass(frozen=True, repr=False)
class TrainingRecord:
    """The frames and scenes that weights were trained on. The default is that of random weights."""

    frame_hashes: frozenset[bytes] = frozenset()
    scene_keys: frozenset[bytes] = frozenset()
    exempt_frames: frozenset[FrameFingerprint] = frozenset()
    """Frames that resemble a training frame of their shot, but are known not to be one."""
    is_complete: bool = True
    """False if the weights, or any that they derive from, were also trained on unrecorded data."""

    @classmethod
    def from_fingerprints(
        cls, fingerprints: Sequence[FrameFingerprint], same_shot_frames: Iterable[FrameFingerprint] = ()
    ) -> Self:
        """Record `fingerprints`. `same_shot_frames` are other frames of their shot, which stay held out."""
        hashes = frozenset(frame.perceptual_hash for frame in fingerprints)
        scene_keys = frozenset(frame.scene_key for frame in fingerprints if frame.scene_key)
        checksums = {frame.checksum for frame in fingerprints}
        other_frames = [frame for frame in same_shot_frames if frame.checksum not in checksums]
        return cls(hashes, scene_keys, frozenset(cls(hashes).find_trained_frames(other_frames)))

    def find_trained_frames(self, fingerprints: Iterable[FrameFingerprint]) -> set[FrameFingerprint]:
        """Return those of `fingerprints` that show a training frame or a training scene."""
        frames = list(set(fingerprints) - self.exempt_frames)
        trained_frames = {frame for frame in frames if frame.scene_key in self.scene_keys}
        if frames and self.frame_hashes:
            queries, references = (
                np.frombuffer(b"".join(hashes), np.uint8).reshape(-1, HASH_BYTES)
                for hashes in ((frame.perceptual_hash for frame in frames), self.frame_hashes)
            )
            distances, _ = cv2.batchDistance(queries, references, cv2.CV_32S, normType=cv2.NORM_HAMMING, K=1)
            trained_frames.update(frames[index] for index in np.flatnonzero(distances <= MAX_HASH_DISTANCE))
        return trained_frames

    def find_trained_samples(self, samples: Sequence[Sequence[FrameFingerprint]]) -> list[bool]:
        """Return for each sample (the frames of a pair, triplet or clip) whether any frame was trained on."""
        trained_frames = self.find_trained_frames(frame for sample in samples for frame in sample)
        return [not trained_frames.isdisjoint(sample) for sample in samples]

    def get_data_label(self, trained_flags: Sequence[bool] = ()) -> DataLabel:
        """Return what a score is measured on, given the result of `find_trained_samples` for its samples."""
        if any(trained_flags):
            return TRAINING_LABEL if all(trained_flags) else PARTLY_TRAINING_LABEL
        return HELD_OUT_LABEL if self.is_complete else UNVERIFIED_LABEL

    def to_notes(self) -> dict[str, Any]:
        """Return the entry for the notes of a weights file: 22 characters per frame and 11 per scene."""
        exempt_frames = (frame.perceptual_hash + frame.checksum for frame in self.exempt_frames)
        entry = {
            "frames": _encode_items(self.frame_hashes),
            "scenes": _encode_items(self.scene_keys),
            "exempt_frames": _encode_items(exempt_frames),
            "complete": self.is_complete,
        }
        return {NOTES_KEY: entry}

    @classmethod
    def from_notes(cls, notes: Mapping[str, Any], origin: object) -> Self:
        """Parse the notes of the weights file `origin`. Without an entry, the record is incomplete."""
        if (entry := notes.get(NOTES_KEY)) is None:
            return cls(is_complete=False)
        try:
            exempt_items = _decode_items(entry["exempt_frames"], HASH_BYTES + CHECKSUM_BYTES)
            return cls(
                _decode_items(entry["frames"], HASH_BYTES),
                _decode_items(entry["scenes"], SCENE_KEY_BYTES),
                frozenset(FrameFingerprint(item[:HASH_BYTES], item[HASH_BYTES:]) for item in exempt_items),
                entry["complete"] is True,
            )
        except (KeyError, TypeError, ValueError) as error:
            raise LongflowError(f"{origin} is corrupt ({NOTES_KEY}: {error}); copy it again.") from error


UNKNOWN_RECORD = TrainingRecord(is_complete=False)


def merge_training_records(records: Sequence[TrainingRecord]) -> TrainingRecord:
    """Return the record of weights that were trained on the data of all `records`."""
    exempt_frames = {frame for record in records for frame in record.exempt_frames}
    for record in records:
        exempt_frames -= record.find_trained_frames(exempt_frames)
    return TrainingRecord(
        frozenset().union(*(record.frame_hashes for record in records)),
        frozenset().union(*(record.scene_keys for record in records)),
        frozenset(exempt_frames),
        all(record.is_complete for record in records),
    )


def compute_content_digest(clips: Sequence[Sequence[FrameFingerprint]]) -> str:
    """Return a digest of the frames of `clips` and their order, which changes with any of them."""
    return compute_short_digest(repr([[tuple(frame) for frame in clip] for clip in clips]).encode())


def get_training_record(network: object) -> TrainingRecord:
    """Return the record that `network` was loaded with. Any other object has an incomplete, empty record."""
    return getattr(network, "training_record", UNKNOWN_RECORD)


def set_training_record(network: object, record: TrainingRecord) -> None:
    """Attach `record` to `network`. The training loop saves it with the weights."""
    vars(network)["training_record"] = record


def _encode_items(items: Iterable[bytes]) -> str:
    return base64.b64encode(b"".join(sorted(items))).decode()


def _decode_items(text: str, item_size: int) -> frozenset[bytes]:
    return frozenset(np.frombuffer(base64.b64decode(text, validate=True), f"V{item_size}").tolist())
