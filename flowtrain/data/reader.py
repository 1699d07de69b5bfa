"""Images and labels at the network's working size, cached on the training device."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from longflow.dataset import Clip, Status, View
from longflow.dataset.schema import get_label_group
from longflow.flowtrain.data.pairs import ViewPair
from longflow.flowtrain.network import NetworkConfig
from longflow.sampling import DeviceCache

COARSE_FLOW_SIZE = 48, 32
MAX_FLOW = 6e4  # near the limit of float16


class PairLabels(NamedTuple):
    """The labels of a pair's source pixels."""

    flow: Tensor
    """(H, W, 2) float16, which halves the cache for a relative error of 0.05%. NaN where unknown."""
    match: Tensor
    """(H, W) bool"""
    coarse_flow: NDArray[np.float32] | None
    """(32, 48, 2) in host memory, NaN where unmatched; see `draw_camera`."""


class ViewReader:
    """Reads images and labels of `clips`, all padded to one size so that they stack into a batch."""

    def __init__(self, clips: Sequence[Clip], network_config: NetworkConfig, device: torch.device) -> None:
        self._network_config = network_config
        self.cache, self._host_cache = DeviceCache(device), DeviceCache(torch.device("cpu"))
        self.working_sizes = {self.get_working_size(clip) for clip in clips}
        """The distinct (width, height) of the clips after downscaling."""
        self._width, self._height = (max(sides) for sides in zip(*self.working_sizes, strict=True))

    def get_working_size(self, clip: Clip) -> tuple[int, int]:
        """Return the (width, height) of the frames of `clip` after downscaling and before padding."""
        return self._network_config.get_working_size(clip.height, clip.width, enlarge=False)[::-1]

    def load_image(self, clip: Clip, view: View) -> Tensor:
        """Return the image (H, W, 3) of `view`, as uint8 RGB."""

        def read_image() -> NDArray[Any]:
            size = self.get_working_size(clip)
            return self._pad(cv2.resize(clip.rgb(view), size, interpolation=cv2.INTER_AREA))

        return self.cache.load((clip, view), read_image)

    def load_labels(self, pair: ViewPair) -> PairLabels:
        """Return the labels of `pair`."""
        labels: list[NDArray[Any]] = []

        def read_labels() -> list[NDArray[Any]]:  # `functools.cache` would take longer than a cache hit
            labels.extend(() if labels else self._read_labels(pair))
            return labels

        def read_flow() -> NDArray[Any]:  # PyTorch converts to float16 many times faster than NumPy
            return torch.from_numpy(self._pad(read_labels()[0])).clamp(-MAX_FLOW, MAX_FLOW).half().numpy()

        def read_coarse_flow() -> NDArray[Any]:
            flow, match = (_resize_labels(array, COARSE_FLOW_SIZE) for array in read_labels())
            return np.where(match[..., None], flow, np.float32("nan"))

        return PairLabels(
            self.cache.load((pair, "flow"), read_flow),
            self.cache.load((pair, "match"), lambda: self._pad(read_labels()[1]).view(np.bool_)),
            self._host_cache.load(pair, read_coarse_flow).numpy(),
        )

    def load_static_labels(self) -> PairLabels:
        """Return the labels from an image to itself."""
        shape = self._height, self._width
        flow = self.cache.load("static flow", lambda: np.zeros((*shape, 2), np.float16))
        return PairLabels(flow, self.cache.load("static match", lambda: np.ones(shape, np.bool_)), None)

    def _read_labels(self, pair: ViewPair) -> tuple[NDArray[np.float32], NDArray[np.uint8]]:
        clip, size = pair.clip, self.get_working_size(pair.clip)
        group = get_label_group(pair.source, pair.target)
        flow, status = (clip.read_view(f"{group}/{field}", pair.source) for field in ("flow", "status"))
        if size != (clip.width, clip.height):
            flow_scale = np.array([size[0] / clip.width, size[1] / clip.height], np.float32)
            flow, status = _resize_labels(flow, size) * flow_scale, _resize_labels(status, size)
        # A dataset that was imported without occlusion maps has status UNKNOWN (0) everywhere.
        match = status == Status.MATCHED.value if status.any() else _compute_in_frame_mask(flow)
        return flow, match.view(np.uint8)

    def _pad(self, array: NDArray[Any]) -> NDArray[Any]:
        bottom, right = self._height - array.shape[0], self._width - array.shape[1]
        return cv2.copyMakeBorder(array, 0, bottom, 0, right, cv2.BORDER_REFLECT)


def _resize_labels(labels: NDArray[Any], size: tuple[int, int]) -> NDArray[Any]:
    """Interpolation would produce false vectors at motion boundaries."""
    return cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST_EXACT)


def _compute_in_frame_mask(flow: NDArray[np.float32]) -> NDArray[np.bool_]:
    height, width = flow.shape[:2]
    x, y = flow[..., 0] + np.arange(width), flow[..., 1] + np.arange(height)[:, None]
    return np.asarray((x >= -0.5) & (x <= width - 0.5) & (y >= -0.5) & (y <= height - 0.5))
