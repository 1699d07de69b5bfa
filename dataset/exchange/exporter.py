"""Resumable export of a store to the layouts that other training code reads."""

import json
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from longflow.dataset.backends.locations import get_backend, require_local_path
from longflow.dataset.exchange.dataset_layouts import MASKED_DIRECTORY, STEREO_DIRECTORY
from longflow.dataset.exchange.export_formats import EXPORT_LAYOUTS, SequenceCounts, SequenceEntry
from longflow.dataset.exchange.export_plan import ExportPlan
from longflow.dataset.schema import View
from longflow.dataset.store.clip import Clip
from longflow.dataset.store.reader import Store
from longflow.errors import LongflowError
from longflow.io.atomic import write_atomically
from longflow.io.hashing import compute_short_digest
from longflow.io.locking import lock_directory
from longflow.io.paths import StrPath
from longflow.io.resume import check_resume_settings
from longflow.progress import track_progress

log = logging.getLogger(__name__)

MANIFEST_FILE = "export.jsonl"  # the settings, then one record per finished clip
EXPORT_VERSION = 2  # files of different versions must not be mixed


class ExportResult(NamedTuple):
    """The totals of an export, including the clips of earlier runs."""

    clip_count: int
    pair_count: int
    invalidated_count: int  # valid vectors outside the format's range


def export_store(
    store: Store, layout: str, output_directory: StrPath, gaps: Sequence[int] = ()
) -> ExportResult:
    """Export the pairs at `gaps` (all stored gaps if empty). Of an earlier export, write what is missing."""
    if layout not in EXPORT_LAYOUTS:
        raise LongflowError(f"layout is {layout!r}; expected one of {', '.join(EXPORT_LAYOUTS)}.")
    root, gaps = require_local_path(output_directory, "The export directory"), store.resolve_gaps(gaps)
    check_outside_store(root, store)
    if root.is_file():
        raise LongflowError(f"{root} is a file. Choose a new or empty directory.")
    with lock_directory(root):
        records = _export_clips(store, layout, root, gaps)
    _log_second_root(_list_entries(records), root)
    return ExportResult(
        clip_count=len(records),
        pair_count=sum(record["pairs"] for record in records),
        invalidated_count=sum(record["invalidated"] for record in records),
    )


def check_outside_store(directory: Path, store: Store) -> None:
    """Raise if `directory` is inside `store`, or inside one of its clips, which may be a symbolic link."""
    if store_path := get_backend(store.path).get_local_path(store.path):
        resolved_directory = directory.resolve()
        if any(resolved_directory.is_relative_to((store_path / name).resolve()) for name in ("", *store)):
            raise LongflowError(
                f"{directory} is inside the store {store.path}. Choose a directory outside it."
            )


def compute_clip_digest(clip: Clip, gaps: Sequence[int]) -> str:
    """Return a digest that distinguishes `clip` from another of its name. Labelling other gaps keeps it."""
    attributes = {name: value for name, value in clip.attributes.items() if name != "labelled"}
    attributes["checksums"] = attributes.get("checksums", {}).get("rgb")
    description = json.dumps([attributes, clip.list_stored_pairs(gaps)], sort_keys=True)
    return compute_short_digest(description.encode() + clip.rgb(View(0, 0)).tobytes())


def _export_clips(store: Store, layout: str, root: Path, gaps: list[int]) -> list[dict[str, Any]]:
    """Restore the clips that the manifest lists, export the others, and return the records of all."""
    settings = {"format": layout, "gaps": gaps, "version": EXPORT_VERSION}
    records = {record["clip"]: record for record in _open_manifest(root, settings)}
    for name, record in records.items():
        if name not in store or compute_clip_digest(store[name], gaps) != record.get("digest"):
            raise LongflowError(
                f"{root} contains a clip {name} that was changed or deleted in {store.path} after its "
                "export, or that is from another store. Choose a new directory."
            )
    counts = SequenceCounts().add_entries(_list_entries(records.values()))
    with track_progress(f"Exporting to {layout}", len(store), "clips") as advance:
        for clip in store.values():
            if clip.name in records:
                _plan_clip(clip, layout, root, records[clip.name]["sequences"], True).write_files()
            else:
                records[clip.name] = _export_clip(clip, layout, root, gaps, counts)
                counts = counts.add_entries(records[clip.name]["sequences"].values())
            advance()
    return list(records.values())


def _export_clip(
    clip: Clip, layout: str, root: Path, gaps: list[int], counts: SequenceCounts
) -> dict[str, Any]:
    """Write the files of `clip`, then append its record to the manifest and return it."""
    sequences = dict(EXPORT_LAYOUTS[layout].iter_sequences(clip, gaps, counts))
    plan = _plan_clip(clip, layout, root, sequences, False)
    record = {
        "clip": clip.name,
        "digest": compute_clip_digest(clip, gaps),
        "pairs": plan.pair_count,
        "invalidated": plan.write_files(),
        "sequences": sequences,
    }
    with (root / MANIFEST_FILE).open("a", encoding="utf-8") as manifest:
        print(json.dumps(record), file=manifest)
    return record


def _plan_clip(
    clip: Clip, layout: str, root: Path, sequences: dict[str, Any], missing_only: bool
) -> ExportPlan:
    plan = ExportPlan(clip, root, missing_only)
    for name, entry in sequences.items():
        if Path(name).name != name or name == "..":
            raise LongflowError(f"{root / MANIFEST_FILE} is corrupt: {name!r} is not a sequence name.")
        EXPORT_LAYOUTS[layout].plan_sequence(plan, name, entry)
    return plan


def _list_entries(records: Iterable[dict[str, Any]]) -> list[SequenceEntry]:
    return [entry for record in records for entry in record["sequences"].values()]


def _log_second_root(entries: list[SequenceEntry], root: Path) -> None:
    if any("stereo" in entry for entry in entries):
        log.info(
            "The left eye's pairs with disparity are in %s, a second KITTI root.", root / STEREO_DIRECTORY
        )
    if pair_count := sum(len(entry["frames"]) - 1 for entry in entries if entry.get("masked")):
        log.warning(
            "The pairs with unknown pixels (%d) are in %s, a second Sintel root. Train on both roots; the "
            "Sintel evaluation of RAFT and SEA-RAFT has no mask and must not read the second.",
            pair_count,
            root / MASKED_DIRECTORY,
        )


def _open_manifest(root: Path, settings: dict[str, Any]) -> list[dict[str, Any]]:
    """Create the manifest, or check its settings and drop a truncated line. Return its clip records."""
    path = root / MANIFEST_FILE
    records: list[dict[str, Any]] = []
    if path.exists():
        try:
            complete_lines = path.read_text("utf-8").split("\n")[:-1]
            recorded_settings, *records = ({**json.loads(line)} for line in complete_lines)
        except (ValueError, TypeError) as error:
            raise LongflowError(f"{path} is corrupt. Choose a new directory.") from error
        if recorded_settings.get("version") != EXPORT_VERSION:
            raise LongflowError(
                f"{root} was exported by another version of longflow. Choose a new directory."
            )
        check_resume_settings(
            recorded_settings,
            settings,
            subject=f"The export in {root}",
            remedy="Use the original settings, or choose a new directory.",
        )
    elif any(root.glob("[!.]*")):
        raise LongflowError(f"{root} holds other files. Choose a new or empty directory.")
    with write_atomically(path) as partial_path:
        partial_path.write_text("".join(f"{json.dumps(record)}\n" for record in (settings, *records)))
    return records
