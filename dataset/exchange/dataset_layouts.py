"""Detects the directory layouts of public flow datasets and lists their image pairs."""

import logging
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longflow.dataset.exchange.flow_files import (
    Flow,
    compute_valid_mask,
    read_flow,
    read_kubric_flow,
    read_npy_mask,
)
from longflow.dataset.schema import Labels, Status, View, compute_out_of_frame_mask
from longflow.errors import LongflowError
from longflow.images import natural_sort_key, read_pixels
from longflow.io.paths import StrPath

log = logging.getLogger(__name__)

EYE_NAMES = ("left", "right")
SPLIT_DIRECTORIES = {
    "sintel": {"train": "training", "test": "test"},
    "kitti": {"train": "training", "test": "testing"},
    "spring": {"train": "train", "test": "test"},
}
RENDER_PASSES = ("clean", "final")
KITTI_IMAGE_DIRECTORIES = ("image_2", "colored_0", "image_0")  # 2015, then 2012
MASKED_DIRECTORY = "masked"  # in a Sintel export, a second root for the pairs with unknown pixels
STEREO_DIRECTORY = "stereo"  # in a KITTI export, a second root for the pairs with disparity


@dataclass(frozen=True)
class FilePair:
    """The files of two images and their ground-truth flow. Frame indices are those in the file names."""

    sequence: str
    split: str  # "train" or "test"
    source: View
    target: View
    source_path: Path
    target_path: Path
    flow_path: Path | None  # None in a benchmark's test split
    subset: str = ""  # one of RENDER_PASSES, if the dataset has both
    occlusion_path: Path | None = None  # an image that is white, red or green where unmatched
    matched_flow_path: Path | None = None  # flow that is valid only where matched
    invalid_path: Path | None = None  # an image that is white where the flow is invalid
    read_flow_file: Callable[[Path], Flow] = read_flow

    @property
    def name(self) -> str:
        """Return an identifier such as "clean/cave/1-2"."""
        eye_name = "right" if self.source.eye else ""
        parts = self.subset, self.sequence, eye_name, f"{self.source.frame}-{self.target.frame}"
        return "/".join(filter(None, parts))

    def read_images(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Read both (H, W, 3) images with `read_pixels`."""
        source_image = read_pixels(self.source_path)
        size = source_image.shape[0], source_image.shape[1]
        return source_image, check_array_size(read_pixels(self.target_path), size, self.target_path)

    def read_labels(self, size: tuple[int, int]) -> Labels:
        """Read the labels for images of `size` (height, width), with one flow vector per pixel."""
        flow, status = self.read_ground_truth(size)
        return Labels.from_status(np.ascontiguousarray(_subsample_to_size(flow, size)), status)

    def read_ground_truth(self, size: tuple[int, int]) -> tuple[Flow, NDArray[np.uint8]]:
        """Read the flow and the status for images of `size`. Without occlusion data, status is UNKNOWN.

        Spring's flow is (2H, 2W, 2): four vectors per pixel, in pixels of the image.
        """
        if self.flow_path is None:
            raise LongflowError(f"{self.source_path} has no ground-truth flow.")
        flow = self._check_grid_size(self.read_flow_file(self.flow_path), size, self.flow_path)
        pixel_flow = _subsample_to_size(flow, size)  # a view
        if self.invalid_path:
            pixel_flow[self._read_mask(self.invalid_path, size)] = np.nan
        if self.occlusion_path:
            unmatched = self._read_mask(self.occlusion_path, size)
        elif self.matched_flow_path:
            matched_flow = check_array_size(read_flow(self.matched_flow_path), size, self.matched_flow_path)
            unmatched = ~compute_valid_mask(matched_flow)
        else:
            return flow, np.zeros(size, np.uint8)
        return flow, _compute_status(pixel_flow, unmatched)

    def _read_mask(self, path: Path, size: tuple[int, int]) -> NDArray[np.bool_]:
        if path.suffix == ".npy":
            return check_array_size(read_npy_mask(path), size, path)
        pixels = _subsample_to_size(self._check_grid_size(read_pixels(path), size, path), size)
        return np.asarray((pixels[..., 0] > 0) | (pixels[..., 1] > 0))

    def _check_grid_size(self, array: NDArray[Any], size: tuple[int, int], path: Path) -> NDArray[Any]:
        is_spring = self.flow_path is not None and self.flow_path.suffix.lower() == ".flo5"
        is_doubled = is_spring and array.shape[:2] == (2 * size[0], 2 * size[1])
        return array if is_doubled else check_array_size(array, size, path)


def has_known_layout(root: Path) -> bool:
    """Return whether the directory `root` has a pair with ground truth in one of `LAYOUTS`."""
    return any(next(iter_pairs(root), None) for iter_pairs in LAYOUTS.values())


def find_pairs(directory: StrPath) -> tuple[str, list[FilePair]]:
    """Return the name of the layout in `directory`, and its pairs with ground truth in natural order."""
    root = Path(directory)
    if not root.is_dir():
        raise LongflowError(f"{root} is not a directory. Pass the directory of the extracted dataset.")
    pairs_by_layout = {
        name: pairs for name, iter_pairs in LAYOUTS.items() if (pairs := list(iter_pairs(root)))
    }
    if not pairs_by_layout:
        raise LongflowError(
            f"{root} has no images with ground-truth flow in any of the layouts {', '.join(LAYOUTS)}. "
            "Pass the directory of the extracted dataset, which contains both the images and the flow."
        )
    if len(pairs_by_layout) > 1:
        raise LongflowError(f"{root} has the layouts {' and '.join(pairs_by_layout)}; expected exactly one.")
    ((layout, pairs),) = pairs_by_layout.items()
    for pair in pairs:
        for image_path in (pair.source_path, pair.target_path):
            if not image_path.is_file():
                raise LongflowError(
                    f"{image_path} is missing, but {pair.flow_path} requires it. Extract the dataset again."
                )
    return layout, sorted(pairs, key=lambda pair: natural_sort_key(pair.name))


def find_frame_chains(source_frames: set[int], gap: int) -> Iterator[list[int]]:
    """Yield the maximal sequences of frames `gap` apart in which all but the last are in `source_frames`."""
    for first_frame in sorted(frame for frame in source_frames if frame - gap not in source_frames):
        chain = [first_frame]
        while chain[-1] in source_frames:
            chain.append(chain[-1] + gap)
        yield chain


def check_array_size(array: NDArray[Any], size: tuple[int, int], path: Path) -> NDArray[Any]:
    """Return `array`, read from `path`. Raise LongflowError unless its (height, width) is `size`."""
    if array.shape[:2] != size:
        raise LongflowError(
            f"{path} is {array.shape[1]}x{array.shape[0]}; expected {size[1]}x{size[0]}, like its sequence."
        )
    return array


def _subsample_to_size(array: NDArray[Any], size: tuple[int, int]) -> NDArray[Any]:
    step = array.shape[0] // size[0]
    return array[::step, ::step]


def _compute_status(flow: Flow, unmatched: NDArray[np.bool_]) -> NDArray[np.uint8]:
    """Keep the dataset's definition of matched, so that metrics are comparable with published ones."""
    status = np.full(unmatched.shape, Status.MATCHED, np.uint8)
    status[unmatched] = Status.OCCLUDED
    status[unmatched & compute_out_of_frame_mask(flow)] = Status.OUT_OF_FRAME
    status[~compute_valid_mask(flow)] = Status.UNKNOWN
    return status


def match_files(directory: Path, glob: str, name_pattern: str) -> Iterator[tuple[Path, re.Match[str]]]:
    """Match whole file names, which excludes renamed copies and the `._` files of macOS."""
    paths = directory.glob(glob)
    return ((path, match) for path in paths if (match := re.fullmatch(name_pattern, path.name)))


def find_existing_path(*paths: Path) -> Path | None:
    """Return the first of `paths` that exists."""
    return next((path for path in paths if path.exists()), None)


def _list_split_directories(root: Path, layout: str) -> list[tuple[str, Path]]:
    """Return the (split, directory) candidates; `root` is the directory of the dataset or of one split."""
    directory_names = SPLIT_DIRECTORIES[layout]
    root_split = "test" if root.resolve().name == directory_names["test"] else "train"
    return [(root_split, root), *((split, root / name) for split, name in directory_names.items())]


def _iter_sintel_pairs(root: Path) -> Iterator[FilePair]:
    for split, directory in (
        *_list_split_directories(root, "sintel"),
        *_list_split_directories(root / MASKED_DIRECTORY, "sintel"),
    ):
        for flow_path, match in match_files(directory, "flow/*/*.flo", r"frame_(\d+)\.flo"):
            scene, frame = flow_path.parent.name, int(match[1])
            source_name, target_name = (f"{scene}/frame_{index:04}.png" for index in (frame, frame + 1))
            occlusion_path = find_existing_path(directory / "occlusions" / source_name)
            invalid_path = find_existing_path(directory / "invalid" / source_name)
            views = View(0, frame), View(0, frame + 1)
            for subset in RENDER_PASSES:
                if (directory / subset / scene).is_dir():
                    paths = directory / subset / source_name, directory / subset / target_name, flow_path
                    yield FilePair(
                        scene, split, *views, *paths, subset, occlusion_path, invalid_path=invalid_path
                    )


def _iter_kitti_pairs(root: Path) -> Iterator[FilePair]:
    for split, directory in _list_split_directories(root, "kitti"):
        candidates = (directory / name for name in KITTI_IMAGE_DIRECTORIES)
        if image_directory := find_existing_path(*candidates):
            for flow_path, match in match_files(directory, "flow_occ/*.png", r"(\d+)_10\.png"):
                sequence, views = match[1], (View(0, 10), View(0, 11))
                paths = image_directory / flow_path.name, image_directory / f"{sequence}_11.png", flow_path
                matched_flow_path = find_existing_path(directory / "flow_noc" / flow_path.name)
                yield FilePair(sequence, split, *views, *paths, matched_flow_path=matched_flow_path)


def _iter_spring_pairs(root: Path) -> Iterator[FilePair]:
    name_pattern = r"flow_(FW|BW)_(left|right)_(\d+)\.flo5"
    for split, directory in _list_split_directories(root, "spring"):
        for flow_path, match in match_files(directory, "*/flow_?W_*/*.flo5", name_pattern):
            direction, eye_name, source_frame = match[1], match[2], int(match[3])
            sequence_directory = flow_path.parent.parent
            image_directory = sequence_directory / f"frame_{eye_name}"
            frames = source_frame, source_frame + (1 if direction == "FW" else -1)
            source, target = (View(EYE_NAMES.index(eye_name), frame) for frame in frames)
            source_path, target_path = (image_directory / f"frame_{eye_name}_{i:04}.png" for i in frames)
            occlusion_path = find_existing_path(
                sequence_directory / f"maps/matchmap_{flow_path.parent.name}/matchmap_{flow_path.stem}.png"
            )
            if image_directory.is_dir():
                paths = source_path, target_path, flow_path
                yield FilePair(
                    sequence_directory.name, split, source, target, *paths, occlusion_path=occlusion_path
                )


def _iter_things_pairs(root: Path) -> Iterator[FilePair]:
    name_pattern = r"OpticalFlowInto(Future|Past)_(\d+)_([LR])\.pfm"
    for flow_path, match in match_files(root, "optical_flow/T*/*/*/into_*/*/*.pfm", name_pattern):
        split, letter, scene, _, eye_name = flow_path.parts[-6:-1]
        direction, source_frame, eye = match[1], int(match[2]), "LR".index(match[3])
        frames = source_frame, source_frame + (1 if direction == "Future" else -1)
        source, target = (View(eye, frame) for frame in frames)
        for subset in RENDER_PASSES:
            image_directory = root / f"frames_{subset}pass" / split / letter / scene / eye_name
            source_path, target_path = (
                find_existing_path(image_directory / f"{frame:04}.png", image_directory / f"{frame:04}.webp")
                for frame in frames
            )
            # The first and last frames have flow into frames that the dataset does not include.
            if source_path and target_path:
                paths = source_path, target_path, flow_path
                yield FilePair(f"{letter}-{scene}", split.lower(), source, target, *paths, subset)


def _iter_chairs_pairs(root: Path) -> Iterator[FilePair]:
    """Accept the dataset's names (N_flow.flo, N_img1.ppm) and FlowNet's (N-gt.flo, N-img0.ppm)."""
    directory = find_existing_path(root / "data") or root
    flow_files = list(match_files(directory, "*.flo", r"(\d+)(_flow|-gt)\.flo"))
    has_official_names = any(match[2] == "_flow" for _, match in flow_files)
    test_indices = _read_chairs_test_indices(directory) if has_official_names else set()
    for flow_path, match in flow_files:
        sequence, is_official = match[1], match[2] == "_flow"
        suffixes = ("_img1", "_img2") if is_official else ("-img0", "-img1")
        source_path, target_path = (directory / f"{sequence}{suffix}.ppm" for suffix in suffixes)
        split = "test" if is_official and int(sequence) in test_indices else "train"
        yield FilePair(sequence, split, View(0, 1), View(0, 2), source_path, target_path, flow_path)


def _read_chairs_test_indices(directory: Path) -> set[int]:
    search_directories = directory, *directory.resolve().parents[:2]
    filenames = "FlyingChairs_train_val.txt", "chairs_split.txt"
    path = find_existing_path(*(parent / name for parent in search_directories for name in filenames))
    if not path:
        log.warning(
            "%s, a separate download, is not in %s: the test split is empty.", filenames[0], directory
        )
        return set()
    split_codes = path.read_text("utf-8-sig", "replace").split()
    if invalid_codes := set(split_codes) - {"1", "2"}:
        raise LongflowError(
            f"{path} has the value {min(invalid_codes)!r:.40}; expected plain text with 1 (training) or "
            "2 (validation) on each line."
        )
    return {index for index, code in enumerate(split_codes, 1) if code == "2"}


def _iter_middlebury_pairs(root: Path) -> Iterator[FilePair]:
    if image_root := find_existing_path(root / "other-data", root / "other-data-gray"):
        for flow_path in root.glob("other-gt-flow/*/flow10.flo"):
            sequence = flow_path.parent.name
            paths = image_root / sequence / "frame10.png", image_root / sequence / "frame11.png", flow_path
            yield FilePair(sequence, "train", View(0, 10), View(0, 11), *paths)


def _iter_hd1k_pairs(root: Path) -> Iterator[FilePair]:
    for flow_path, match in match_files(root, "hd1k_flow_gt/flow_occ/*.png", r"(\d+)_(\d+)\.png"):
        sequence, frame = match[1], int(match[2])
        target_name, image_directory = f"{sequence}_{frame + 1:04}.png", root / "hd1k_input/image_2"
        # A sequence's last frame has flow but no target image.
        if find_existing_path(image_directory / target_name, flow_path.with_name(target_name)):
            paths = image_directory / flow_path.name, image_directory / target_name, flow_path
            yield FilePair(sequence, "train", View(0, frame), View(0, frame + 1), *paths)


def _iter_tartanair_pairs(root: Path) -> Iterator[FilePair]:
    """Accept a trajectory, or any of its parents up to the directory that the archives were extracted to."""
    for prefix in ("", *(f"{'*/' * depth}P[0-9]*/" for depth in range(5))):
        for flow_path, match in match_files(root, f"{prefix}flow/*_flow.npy", r"(\d+)_(\d+)_flow\.npy"):
            directory = flow_path.parent.parent
            sequence = "-".join(Path(os.path.abspath(directory)).parts[1:][-3:])  # noqa: PTH100 (keeps links)
            source, target = (View(0, int(number)) for number in match.groups())
            source_path, target_path = (
                directory / f"image_left/{number}_left.png" for number in match.groups()
            )
            # The flow follows from depth and camera motion, so it is wrong on moving objects. The mask does
            # not document which of its values they have, so all masked pixels are unknown.
            mask_path = find_existing_path(flow_path.with_name(f"{match[1]}_{match[2]}_mask.npy"))
            paths = source_path, target_path, flow_path
            yield FilePair(
                sequence, "train", source, target, *paths, occlusion_path=mask_path, invalid_path=mask_path
            )


def _iter_kubric_pairs(root: Path) -> Iterator[FilePair]:
    """Accept the output directory of one scene, or a directory of those."""
    for prefix in ("", "*/"):
        for flow_path, match in match_files(root, f"{prefix}forward_flow_*.png", r"forward_flow_(\d+)\.png"):
            directory, frame = flow_path.parent, int(match[1])
            source_path, target_path = (directory / f"rgba_{index:05}.png" for index in (frame, frame + 1))
            # The last frame has flow but no target image.
            if find_existing_path(target_path, directory / f"forward_flow_{frame + 1:05}.png"):
                sequence, views = (
                    (directory if prefix else root.resolve()).name,
                    (View(0, frame), View(0, frame + 1)),
                )
                paths = source_path, target_path, flow_path
                yield FilePair(sequence, "train", *views, *paths, read_flow_file=read_kubric_flow)


LAYOUTS: dict[str, Callable[[Path], Iterator[FilePair]]] = {
    "sintel": _iter_sintel_pairs,
    "kitti": _iter_kitti_pairs,
    "spring": _iter_spring_pairs,
    "chairs": _iter_chairs_pairs,
    "things": _iter_things_pairs,
    "middlebury": _iter_middlebury_pairs,
    "hd1k": _iter_hd1k_pairs,
    "tartanair": _iter_tartanair_pairs,
    "kubric": _iter_kubric_pairs,
}
