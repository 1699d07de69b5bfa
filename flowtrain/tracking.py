"""Point tracking: chained flow, corrected by aligning each point's patch of its query frame."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from longflow.errors import LongflowError
from longflow.flowtrain.chaining import (
    ChainState,
    FlowLink,
    advance_chain,
    create_flow_step,
    is_in_frame,
    matches_backward_flow,
    start_chain,
)
from longflow.flowtrain.frame_window import FrameWindow
from longflow.flowtrain.network.photometric import resize_images
from longflow.flowtrain.patch_alignment import align_patches, sample_patches
from longflow.flowtrain.predictor import FlowPredictor, ImageInput

MIN_CORRELATION = 0.9  # of an alignment that is used
MAX_CORRECTION = 2.0  # pixels, for a point that follows the flow
# The fraction of the correction that is applied. One alignment is noisier than one step, but does not drift.
CORRECTION_GAIN = 0.2
RECOVERY_GAIN = 0.5  # for a lost point


class PointTracks(NamedTuple):
    """The tracks of query points through all frames."""

    positions: NDArray[np.float32]
    """(frame, point, 2) as x, y in pixels, with pixel centers at integers. Hidden points are extrapolated."""
    visible: NDArray[np.bool_]
    """(frame, point); false where a point is occluded or outside the image."""


def track_points(predictor: FlowPredictor, images: Iterable[ImageInput], queries: ArrayLike) -> PointTracks:
    """Track `queries`, (N, 3) as frame, x, y, to both ends of `images`, which are files or (H, W, 3) arrays.

    Each adjacent flow is computed once. Those before the last query frame wait in a temporary directory.
    """
    points = validate_queries(queries)
    last_query_frame = int(points[:, 0].max())
    window, results = FrameWindow(predictor, 1), []
    with TemporaryDirectory(prefix="longflow-tracks-") as directory:
        for index in window.add_frames(images):
            link = window.get_link(index - 1, index)
            if index == 1:
                height, width = window.get_image(0).shape[2:]
                validate_queries(points, (width, height))
                scale = np.array(link.forward.shape[:1:-1]) / (width, height)
                pixels = torch.from_numpy((points[:, 1:] + 0.5) * scale - 0.5).T.to(link.forward)
                query_frames = torch.from_numpy(points[:, 0]).long().to(pixels.device)
                gray = _get_gray_image(window, 0, link)
                sweep = _Sweep(pixels, query_frames, gray, 0)
                results.append(sweep.get_result())
            if index <= last_query_frame:
                torch.save((*link.swap_direction(), gray), Path(directory, str(index)))
            gray = _get_gray_image(window, index, link)
            sweep.advance_points(link, gray, index)
            results.append(sweep.get_result())
            if index == last_query_frame:
                backward_sweep = _Sweep(pixels, query_frames, gray, index)
                _track_backward(backward_sweep, Path(directory), results)
    if not results:
        raise LongflowError("images has fewer than two frames; tracking requires at least two.")
    validate_queries(points, frame_count=len(results))
    positions, visible = (np.stack(arrays) for arrays in zip(*results, strict=True))
    return PointTracks(((positions + 0.5) / scale - 0.5).astype(np.float32), visible)


def make_query_grid(size: tuple[int, int], grid_size: int) -> NDArray[np.float64]:
    """Return (N, 3) queries in frame 0 of `size` (width, height), `grid_size` along its longer side."""
    if grid_size < 1:
        raise LongflowError(f"grid_size is {grid_size}; it must be positive.")
    counts = [max(round(grid_size * side / max(size)), 1) for side in size]
    axes = ((np.arange(count) + 0.5) * side / count - 0.5 for count, side in zip(counts, size, strict=True))
    x, y = np.meshgrid(*axes)
    return np.column_stack([np.zeros(x.size), x.ravel(), y.ravel()])


def validate_queries(
    queries: ArrayLike, size: tuple[int, int] | None = None, frame_count: int | None = None
) -> NDArray[np.float64]:
    """Return `queries` as an array (N, 3). Reject any outside `size` (width, height) or `frame_count`."""
    points = np.array(queries, np.float64)
    if points.shape[1:] != (3,) or not points.size:
        raise LongflowError(f"queries has shape {points.shape}; expected (N, 3) as frame, x, y, with N > 0.")
    frames, pixels = points[:, 0], points[:, 1:] + 0.5
    is_valid = (frames >= 0) & (frames < (frame_count or np.inf)) & (frames == frames.round())
    is_valid &= ((pixels >= 0) & (pixels < (size or np.inf))).all(axis=1)
    if not is_valid.all():
        frame, x, y = points[~is_valid][0]
        frame_range = f"0 to {frame_count - 1}" if frame_count else "0 on"
        image_name = f"{size[0]}x{size[1]}" if size else "the image"
        raise LongflowError(
            f"Query {is_valid.argmin()} is at frame {frame:g}, x {x:g}, y {y:g}; expected an integer frame "
            f"from {frame_range}, and a position within {image_name}."
        )
    return points


class _Sweep:
    """Moves points through the frames in one direction of time. Each point joins at its query frame."""

    def __init__(self, pixels: Tensor, query_frames: Tensor, gray: Tensor, frame_index: int) -> None:
        self.query_frames, self._pixels = query_frames, pixels
        self._is_new = self._is_active = self._is_visible = torch.zeros_like(query_frames, dtype=torch.bool)
        self._state = ChainState(pixels, 0 * pixels, 0 * pixels[0], self._is_new)
        self._matrices = torch.eye(2).to(pixels).repeat(len(query_frames), 1, 1)
        self._templates = sample_patches(gray, pixels, self._matrices)
        self._previous_link: FlowLink | None = None
        self._add_queries(gray, frame_index)

    def get_result(self) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """Return the positions (N, 2) and the visibility (N,) in the current frame."""
        return self._state.positions.T.cpu().numpy().copy(), self._is_visible.cpu().numpy().copy()

    def advance_points(self, link: FlowLink, gray: Tensor, frame_index: int) -> None:
        """Move the points along `link` to the frame `gray`."""
        step, self._previous_link = create_flow_step(link, self._previous_link), link
        fields = zip(start_chain(self._state.positions, step), advance_chain(self._state, step), strict=True)
        self._state = ChainState(*(torch.where(self._is_new, *values) for values in fields))
        self._align_points(gray)
        # A point that reappears follows the flow only from the next step on.
        is_unoccluded = self._state.is_tracked | matches_backward_flow(self._state, step)
        self._is_visible = is_unoccluded & self._is_active & is_in_frame(self._state.positions, gray)
        self._add_queries(gray, frame_index)

    def _add_queries(self, gray: Tensor, frame_index: int) -> None:
        positions = torch.where(self._is_active, self._state.positions, self._pixels)
        self._state = self._state._replace(positions=positions)
        self._is_new = is_new = self.query_frames == frame_index
        self._templates[is_new] = sample_patches(gray, positions[:, is_new], self._matrices[is_new])
        self._is_active, self._is_visible = self._is_active | is_new, self._is_visible | is_new

    def _align_points(self, gray: Tensor) -> None:
        """Correct the positions where the alignment is confident, which also recovers lost points."""
        state = self._state
        mask = self._is_active & is_in_frame(state.positions, gray)
        templates, chained, matrices = self._templates[mask], state.positions[:, mask], self._matrices[mask]
        aligned, aligned_matrices, correlations = align_patches(templates, gray, chained, matrices)
        distances, was_tracked = torch.hypot(*(aligned - chained)), state.is_tracked[mask]
        is_aligned = (correlations > MIN_CORRELATION) & ((distances < MAX_CORRECTION) | ~was_tracked)
        gain = torch.where(was_tracked, CORRECTION_GAIN, RECOVERY_GAIN) * is_aligned
        state.positions[:, mask] = chained.lerp(aligned, gain)
        self._matrices[mask] = torch.where(is_aligned[:, None, None], aligned_matrices, matrices)
        state.is_tracked[mask] = was_tracked | is_aligned


def _get_gray_image(window: FrameWindow, index: int, link: FlowLink) -> Tensor:
    height, width = link.forward.shape[2:]
    return resize_images(window.get_image(index).mean(dim=1, keepdim=True), (height, width))


def _track_backward(
    sweep: _Sweep, directory: Path, results: list[tuple[NDArray[np.float32], NDArray[np.bool_]]]
) -> None:
    """Fill the frames of `results` before each point's query frame, from the links saved in `directory`."""
    for index in reversed(range(len(results) - 1)):
        path = directory / str(index + 1)
        *tensors, gray = torch.load(path, weights_only=True)
        path.unlink()
        sweep.advance_points(FlowLink(*tensors), gray, index)
        is_earlier = (sweep.query_frames > index).cpu().numpy()
        for array, values in zip(results[index], sweep.get_result(), strict=True):
            array[is_earlier] = values[is_earlier]
