"""The test splits of Sintel, KITTI and Spring, which have no ground truth, and their result files."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from longflow.dataset.exchange.dataset_layouts import (
    EYE_NAMES,
    KITTI_IMAGE_DIRECTORIES,
    RENDER_PASSES,
    SPLIT_DIRECTORIES,
    FilePair,
    find_existing_path,
    match_files,
)
from longflow.dataset.schema import View
from longflow.errors import LongflowError


def find_test_pairs(root: Path) -> tuple[str, list[FilePair]]:
    """Return the benchmark in `root` and its test pairs, or ("", []).

    `root` is the directory of the dataset or of its test split, or KITTI's directory of test images.
    """
    for layout, benchmark in BENCHMARKS.items():
        test_name = SPLIT_DIRECTORIES[layout]["test"]
        is_split_directory = root.resolve().name == test_name or (
            layout == "kitti" and root.resolve().parent.name == test_name
        )
        if pairs := list(benchmark.iter_test_pairs(root if is_split_directory else root / test_name)):
            for path in (path for pair in pairs for path in (pair.source_path, pair.target_path)):
                if not path.is_file():
                    raise LongflowError(f"{path} is missing from the test split. Extract the dataset again.")
            return layout, sorted(pairs, key=lambda pair: pair.name)
    return "", []


def get_result_stem(layout: str, pair: FilePair) -> str:
    """Return the relative path, without a suffix, of a predicted flow file; the benchmark's if any."""
    if layout == "sintel":
        return f"{pair.subset}/{pair.sequence}/{pair.source_path.stem}"
    if layout == "kitti":
        return pair.source_path.stem
    if layout == "spring":
        direction = "FW" if pair.target.frame > pair.source.frame else "BW"
        prefix = f"flow_{direction}_{EYE_NAMES[pair.source.eye]}"
        return f"{pair.sequence}/{prefix}/{prefix}_{pair.source.frame:04}"
    return pair.name


def get_submission_path(layout: str, pair: FilePair) -> str:
    """Return the relative path of the pair's file in a submission to the benchmark `layout`."""
    is_kitti_2015 = pair.source_path.parent.resolve().name == KITTI_IMAGE_DIRECTORIES[0]
    return "flow/" * is_kitti_2015 + get_result_stem(layout, pair) + BENCHMARKS[layout].suffix


def _list_source_frames(directory: Path, prefix: str) -> range:
    """Return the frames from the first to the last but one, so that a missing frame is detected."""
    frames = [int(match[1]) for _, match in match_files(directory, "*.png", rf"{prefix}_(\d+)\.png")]
    return range(min(frames, default=0), max(frames, default=0))


def _iter_sintel_test_pairs(directory: Path) -> Iterator[FilePair]:
    for subset in RENDER_PASSES:
        for scene in directory.glob(f"{subset}/*/"):
            for frame in _list_source_frames(scene, "frame"):
                paths = scene / f"frame_{frame:04}.png", scene / f"frame_{frame + 1:04}.png"
                yield FilePair(scene.name, "test", View(0, frame), View(0, frame + 1), *paths, None, subset)


def _iter_kitti_test_pairs(directory: Path) -> Iterator[FilePair]:
    if directory.resolve().name not in KITTI_IMAGE_DIRECTORIES:
        directory = find_existing_path(*(directory / name for name in KITTI_IMAGE_DIRECTORIES)) or directory
    for sequence in {match[1] for _, match in match_files(directory, "*.png", r"(\d{6})_1[01]\.png")}:
        paths = directory / f"{sequence}_10.png", directory / f"{sequence}_11.png"
        yield FilePair(sequence, "test", View(0, 10), View(0, 11), *paths, None)


def _iter_spring_test_pairs(directory: Path) -> Iterator[FilePair]:
    for eye, eye_name in enumerate(EYE_NAMES):
        prefix = f"frame_{eye_name}"
        for image_directory in directory.glob(f"*/{prefix}"):
            for frame in _list_source_frames(image_directory, prefix):
                for frames in ((frame, frame + 1), (frame + 1, frame)):
                    source, target = (View(eye, index) for index in frames)
                    source_path, target_path = (image_directory / f"{prefix}_{i:04}.png" for i in frames)
                    sequence = image_directory.parent.name
                    yield FilePair(sequence, "test", source, target, source_path, target_path, None)


class Benchmark(NamedTuple):
    """The test split of a benchmark, and what its server expects."""

    iter_test_pairs: Callable[[Path], Iterator[FilePair]]
    suffix: str
    pair_counts: tuple[int, ...]
    """The size of the complete test split, for each edition."""
    instructions: str


BENCHMARKS = {
    "sintel": Benchmark(
        _iter_sintel_test_pairs, ".flo", (1104,), "Run Sintel's `bundler` on its directories clean and final."
    ),
    "kitti": Benchmark(_iter_kitti_test_pairs, ".png", (195, 200), "Upload its contents as a zip file."),
    "spring": Benchmark(_iter_spring_test_pairs, ".flo5", (3960,), "Run Spring's `flow_subsampling` on it."),
}
