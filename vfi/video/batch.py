"""Interpolation of several inputs with one model."""

import logging
import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from longflow.errors import LongflowError
from longflow.io.frame_names import normalize_name
from longflow.io.paths import StrPath
from longflow.io.resume import read_resume_record, write_resume_record
from longflow.vfi.interpolator import Interpolator
from longflow.vfi.video.output import Output, OutputKind, check_output
from longflow.vfi.video.pipeline import interpolate_video
from longflow.vfi.video.timing import Timing
from longflow.video import CONTAINERS
from longflow.video.image_sequence import find_pattern_files, is_frame_pattern
from longflow.video.pipe import is_pipe

log = logging.getLogger(__name__)

NAME_FIELD = "{name}"


def interpolate_videos(
    interpolator: Interpolator,
    sources: Sequence[StrPath],
    out: StrPath,
    timing: Timing | None = None,
    output: Output | None = None,
    *,
    overwrite: bool = False,
    **options: Any,
) -> list[Path]:
    """Call `interpolate_video` with `options` on each source, and return the output paths.

    `out` is a directory, or a path in which {name} stands for each source's name without its suffix. After
    an interruption, the same call skips the finished outputs.
    """
    paths = [Path(source) for source in sources]
    sources_by_output = _assign_outputs(paths, Path(out))
    root = Path(str(out).partition(NAME_FIELD)[0] + "_").parent if NAME_FIELD in str(out) else Path(out)
    record_path = root / f".batch-{zlib.crc32(ascii(Path(out).name).encode()):08x}.json"
    settings = repr((timing, output, sorted(options.items()), interpolator.get_settings()))
    finished = read_resume_record(record_path)

    def describe_job(output_path: Path) -> list[Any]:
        return [settings, _hash_signatures(sources_by_output[output_path]), _hash_signatures(output_path)]

    pending = [path for path in sources_by_output if finished.get(str(path)) != describe_job(path)]
    inputs = [file for path in paths for file in (path, *_list_files(path))]
    for output_path in pending:  # before any work
        check_output(output_path, inputs, output or Output(), overwrite)
    for index, (output_path, source) in enumerate(sources_by_output.items(), 1):
        status = "" if output_path in pending else ", which is already finished"
        log.info("%d/%d: %s to %s%s.", index, len(paths), source, output_path, status)
        if output_path in pending:
            interpolate_video(
                interpolator, source, output_path, timing, output, overwrite=overwrite, **options
            )
            finished[str(output_path)] = describe_job(output_path)
            write_resume_record(record_path, finished)
    record_path.unlink(missing_ok=True)
    return list(sources_by_output)


def _assign_outputs(sources: list[Path], out: Path) -> dict[Path, Path]:
    """Return the source of each output path."""
    if NAME_FIELD not in str(out) and OutputKind.from_path(out) is not OutputKind.DIRECTORY:
        raise LongflowError(
            f"-o is {out}, but there are {len(sources)} inputs; expected a directory, or a path with "
            f"{NAME_FIELD}, such as 'smooth/{NAME_FIELD}.mp4'."
        )
    jobs: dict[str, tuple[Path, Path]] = {}
    for source in sources:
        if is_pipe(source):
            raise LongflowError(f"Input {source} is a pipe, which must be the only input.")
        name, suffix = (
            source.stem,
            source.suffix if source.suffix.lower() in (*CONTAINERS, ".gif") else ".mkv",
        )
        if source.is_dir():
            name, suffix = source.resolve().name.replace(".", "_"), ""  # a dot would start a suffix
        elif is_frame_pattern(source):
            name = re.sub(r"[._ -]?%\d*d", "", source.stem) or source.resolve().parent.name
            suffix = f"/{source.name}"
        else:
            source.stat()  # raises FileNotFoundError before any work
        path = Path(str(out).replace(NAME_FIELD, name)) if NAME_FIELD in str(out) else out / f"{name}{suffix}"
        key = normalize_name(str(path)).casefold()  # as Windows and macOS compare names
        if key in jobs:
            raise LongflowError(f"{jobs[key][1]} and {source} would both be written to {path}; rename one.")
        jobs[key] = path, source
    return dict(jobs.values())


def _list_files(path: Path) -> list[Path]:
    if is_frame_pattern(path):
        return list(find_pattern_files(path))
    return list(filter(Path.is_file, sorted(path.iterdir()) if path.is_dir() else [path]))


def _hash_signatures(path: Path) -> int:
    signatures = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in _list_files(path)]
    return zlib.crc32(ascii(signatures).encode())
