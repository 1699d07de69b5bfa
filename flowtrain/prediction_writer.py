"""`flowtrain predict`: writes the flow of an image pair or a sequence as flow files, images or a video."""

import logging
import mimetypes
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from longflow.dataset.exchange import flow_files
from longflow.errors import LongflowError
from longflow.flowtrain.chained_predictor import ChainedPredictor
from longflow.flowtrain.prediction_directory import open_prediction_directory
from longflow.flowtrain.predictor import Flow, FlowPredictor, ImageInput, Prediction
from longflow.images import IMAGE_SUFFIXES, write_image
from longflow.io.overwrite import check_output_paths
from longflow.io.paths import StrPath
from longflow.pictures import flow_picture, flow_scale
from longflow.progress import track_progress

if TYPE_CHECKING:
    from longflow.video import Video

log = logging.getLogger(__name__)

SEQUENCE_COLOR_SCALE = 1 / 50  # as a fraction of the longer side
MAP_KINDS = ("occlusion", "confidence")  # the outputs that are gray images


@dataclass(frozen=True)
class OutputConfig:
    """Selects the outputs for each pair. The field names are keys of the resume record."""

    backward: bool = False
    """Also write the backward flow."""
    occlusion: bool = False
    """Also write the occlusion mask."""
    colour: bool = False
    """Write .png files as color images instead of KITTI flow."""
    colour_scale: float | None = None
    """The flow magnitude, in pixels, at full color saturation."""
    confidence: bool = False
    """Also write the confidence."""

    @property
    def kinds(self) -> list[str]:
        """The selected outputs, among "forward", "backward", "occlusion" and "confidence"."""
        return ["forward", *(kind for kind in ("backward", *MAP_KINDS) if getattr(self, kind))]

    @property
    def needs_backward_flow(self) -> bool:
        """Whether any selected output depends on the backward flow."""
        return self.backward or self.occlusion

    def is_color_image(self, suffix: str) -> bool:
        """Return whether a file with `suffix` holds a color image instead of flow; reject other suffixes."""
        if not self.colour and suffix.lower() in flow_files.FLOW_SUFFIXES:
            return False
        if suffix.lower() not in IMAGE_SUFFIXES:
            raise LongflowError(
                f"Cannot write {'a color image' if self.colour else 'flow'} as {suffix!r}. Flow files end in "
                f"{', '.join(flow_files.FLOW_SUFFIXES)}, and color images in {', '.join(IMAGE_SUFFIXES)}."
            )
        return True


@dataclass(frozen=True)
class _SequenceJob:
    predictor: FlowPredictor
    video: "Video"
    config: OutputConfig
    warm_start: bool
    gap: int
    chain: bool

    @property
    def pair_count(self) -> int:
        return self.video.frame_count - self.gap


def predict_pair(
    predictor: FlowPredictor,
    first: Path,
    second: Path,
    output_path: Path,
    config: OutputConfig,
    overwrite: bool = False,
) -> list[Path]:
    """Write the flow from `first` to `second` to `output_path`, and return all written paths.

    If `config` selects them, NAME_backward, NAME_occlusion.png and NAME_confidence.png are written too.
    """
    if not output_path.suffix or output_path.is_dir():
        raise LongflowError(
            f"-o is {output_path}; for two images it must be a file, such as {output_path / 'flow.flo'}."
        )
    is_color_image = config.is_color_image(output_path.suffix)
    paths = _get_sibling_paths(output_path, config, ".png")
    check_output_paths(list(paths.values()), [first, second], overwrite)
    prediction = predictor.predict(
        first, second, backward=config.needs_backward_flow, confidence=config.confidence
    )
    color_scale = None
    if is_color_image:
        color_scale = config.colour_scale or flow_scale(prediction.forward)
        log.info("Full color saturation is %.3g px.", color_scale)
    elif output_path.suffix.lower() == ".png":
        log.info("%s holds flow in KITTI's 16-bit encoding; add --colour for a color image.", output_path)
    _write_prediction(paths, prediction, color_scale)
    return list(paths.values())


def predict_sequence(
    predictor: FlowPredictor,
    input_path: Path,
    output_path: Path,
    config: OutputConfig,
    suffix: str | None = None,
    warm_start: bool = False,
    overwrite: bool = False,
    *,
    gap: int = 1,
    chain: bool = True,
) -> list[Path]:
    """Write the flow from each frame of a video or directory to the one `gap` later; return the output paths.

    `output_path` is a video, or a resumable directory of files with `suffix`. Without `chain`, the frames in
    between are not used.
    """
    if gap < 1:
        raise LongflowError(f"gap is {gap}; it must be positive.")
    if warm_start and gap > 1:
        raise LongflowError(f"--warm-start requires consecutive frames, but the gap is {gap}.")
    from longflow.video import CONTAINERS, read_video  # PyAV is slow to import, and a pair does not need it

    with read_video(input_path) as video:
        check_flow_input(video, input_path, gap)
        job = _SequenceJob(predictor, video, config, warm_start, gap, chain)
        if output_path.suffix.lower() in CONTAINERS:
            if suffix:
                raise LongflowError(f"--format requires an output directory, but {output_path} is a video.")
            paths = _get_sibling_paths(output_path, config, output_path.suffix)
            check_output_paths(list(paths.values()), video.files, overwrite)
            _write_videos(job, paths)
            return list(paths.values())
        if is_file_path(output_path):
            raise LongflowError(
                f"-o is {output_path}, which cannot hold the flows of a sequence; it must be a directory, or "
                f"a video that ends in {', '.join(CONTAINERS)}."
            )
        suffix = suffix or (".png" if config.colour else ".flo")
        _write_directory(job, output_path, suffix, overwrite)
    return [output_path]


def check_flow_input(video: "Video", input_path: StrPath, gap: int = 1) -> None:
    """Reject a pipe, a sequence with missing frames, and one without two frames that are `gap` apart."""
    if video.is_pipe:
        raise LongflowError(f"{input_path} is a pipe; expected a video file or an image sequence.")
    if video.frame_count < 2:
        raise LongflowError(f"Flow requires two frames, but {input_path} has one; add a second image.")
    if video.frame_count <= gap:
        raise LongflowError(
            f"The gap is {gap}, but {input_path} has {video.frame_count} frames; expected a gap of at most "
            f"{video.frame_count - 1}."
        )
    video.check_no_missing_frames()


def is_file_path(path: Path) -> bool:
    """Return whether `path` is an existing file, or has the suffix of a flow, image or video file."""
    media_type = mimetypes.guess_type(f"name{path.suffix}")[0] or ""
    has_known_suffix = path.suffix.lower() in (*flow_files.FLOW_SUFFIXES, *IMAGE_SUFFIXES)
    return not path.is_dir() and (
        path.exists() or has_known_suffix or media_type.startswith(("video/", "image/"))
    )


def _write_directory(job: _SequenceJob, output_directory: Path, suffix: str, overwrite: bool) -> None:
    video, config = job.video, job.config
    is_color_image = config.is_color_image(suffix)
    directories = {kind: output_directory / ("" if kind == "forward" else kind) for kind in config.kinds}
    is_image_sequence = video.stream_index is None
    if is_image_sequence:
        _check_separate_directories(video.files, directories.values())

    def get_paths(pair_index: int) -> dict[str, Path]:
        stem = video.files[pair_index].stem if is_image_sequence else f"{pair_index:06d}"
        return {
            kind: directory / (stem + (".png" if kind in MAP_KINDS else suffix))
            for kind, directory in directories.items()
        }

    output_paths = (path for index in range(job.pair_count) for path in get_paths(index).values())
    check_output_paths(output_paths, video.files, overwrite=True)
    settings = {
        **asdict(config),
        "format": suffix,
        "warm_start": job.warm_start,
        # None equals an absent key, so that the record of a job without these options stays the same.
        "confidence": config.confidence or None,
        "gap": job.gap if job.gap > 1 else None,
        "chained": job.chain if job.gap > 1 else None,
        "frames": video.get_file_signatures(),
        **job.predictor.describe(),
    }
    with open_prediction_directory(output_directory, settings, overwrite) as is_resuming:
        completed_count = 0
        if is_resuming and not job.warm_start:  # a warm start depends on all preceding pairs
            while completed_count < job.pair_count and all(
                path.exists() for path in get_paths(completed_count).values()
            ):
                completed_count += 1
        for _, prediction in _iterate_predictions(job, completed_count):
            color_scale = _get_sequence_color_scale(prediction, job) if is_color_image else None
            paths = get_paths(completed_count)
            if is_resuming:
                paths = {kind: path for kind, path in paths.items() if not path.exists()}
            _write_prediction(paths, prediction, color_scale)
            completed_count += 1
    job_paths = {get_paths(pair_index)["forward"] for pair_index in range(completed_count)}
    if unrelated_paths := set(output_directory.glob(f"[!.]*{suffix}")) - job_paths:
        log.warning(
            "%s also contains %s files that are not outputs of this job, such as %s.",
            output_directory,
            suffix,
            min(unrelated_paths).name,
        )


def _check_separate_directories(frame_paths: Sequence[Path], output_directories: Iterable[Path]) -> None:
    """Reject a directory that holds input frames or their symlink targets: outputs reuse their names."""
    input_directories = {
        directory for path in frame_paths for directory in (path.parent.resolve(), path.resolve().parent)
    }
    for directory in output_directories:
        if directory.resolve() in input_directories:
            raise LongflowError(f"Output directory {directory} contains input frames; choose another -o.")


def _write_videos(job: _SequenceJob, paths: Mapping[str, Path]) -> None:
    from longflow.video import write_video

    with ExitStack() as stack:
        writers = {
            kind: stack.enter_context(write_video(path, job.video.rate)) for kind, path in paths.items()
        }
        for seconds, prediction in _iterate_predictions(job):
            color_scale = _get_sequence_color_scale(prediction, job)
            for kind, write_frame in writers.items():
                write_frame(_render_output(prediction, kind, color_scale), seconds)


def _iterate_predictions(
    job: _SequenceJob, start_index: int = 0
) -> Iterator[tuple[Fraction, Prediction[Flow]]]:
    """Yield the source frame's timestamp and the prediction of each pair, from pair `start_index` on."""
    if start_index == job.pair_count:  # or the window would be filled for nothing
        return
    timestamps: deque[Fraction] = deque(maxlen=job.gap + 1)

    def iterate_images() -> Iterator[ImageInput]:
        for frame in islice(job.video.frames, start_index, None):
            timestamps.append(frame.seconds)
            yield frame.pixels

    options = {"backward": job.config.needs_backward_flow, "confidence": job.config.confidence}
    if job.gap == 1:
        predictions = job.predictor.along(iterate_images(), warm_start=job.warm_start, **options)
    elif job.chain:
        predictions = ChainedPredictor(job.predictor).along(iterate_images(), job.gap, **options)
    else:
        pairs = _iterate_pairs(iterate_images(), job.gap)
        predictions = (job.predictor.predict(first, second, **options) for first, second in pairs)
    with track_progress("Predicting", job.pair_count, "pairs", start_index) as advance:
        for prediction in predictions:
            yield timestamps[0], prediction
            advance()


def _iterate_pairs(images: Iterator[ImageInput], gap: int) -> Iterator[tuple[ImageInput, ImageInput]]:
    window = deque(islice(images, gap))
    for image in images:
        yield window.popleft(), image
        window.append(image)


def _get_sequence_color_scale(prediction: Prediction[Flow], job: _SequenceJob) -> float:
    """Return a scale that is constant over a sequence: colors stay comparable, and static frames white."""
    fraction = SEQUENCE_COLOR_SCALE * job.gap
    return job.config.colour_scale or max(fraction * max(prediction.forward.shape[:2]), 1)


def _render_output(prediction: Prediction[Flow], kind: str, color_scale: float) -> NDArray[Any]:
    if kind == "confidence":
        return np.asarray(np.rint(np.asarray(prediction.confidence) * 65535), np.uint16)
    if kind == "occlusion":
        return np.asarray(prediction.occlusion(), np.uint8) * np.uint8(255)
    return flow_picture(getattr(prediction, kind), color_scale)


def _write_prediction(
    paths: Mapping[str, Path], prediction: Prediction[Flow], color_scale: float | None
) -> None:
    for kind, path in paths.items():
        if color_scale or kind in MAP_KINDS:
            write_image(path, _render_output(prediction, kind, color_scale or 1))
        else:
            write_predicted_flow(path, getattr(prediction, kind))


def write_predicted_flow(path: Path, flow: Flow) -> None:
    """Write `flow` (H, W, 2), and warn if its format cannot hold some of the vectors."""
    if invalid_count := flow_files.write_flow(path, flow):
        log.warning(
            "%d vectors exceed the range of %s and are marked invalid; use .flo to keep them.",
            invalid_count,
            path,
        )


def _get_sibling_paths(output_path: Path, config: OutputConfig, mask_suffix: str) -> dict[str, Path]:
    suffixes = {kind: mask_suffix if kind in MAP_KINDS else output_path.suffix for kind in config.kinds}
    paths = {kind: output_path.with_name(f"{output_path.stem}_{kind}{suffixes[kind]}") for kind in suffixes}
    return paths | {"forward": output_path}
