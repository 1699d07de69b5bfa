"""A sliding window over a video, with the flows between its adjacent frames."""

from collections.abc import Iterable, Iterator
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from longflow.errors import LongflowError
from longflow.flowtrain.chaining import FlowLink, FlowStep, create_flow_link, create_flow_step
from longflow.flowtrain.network.photometric import limit_area, resize_images
from longflow.flowtrain.predictor import FlowPredictor, ImageInput
from longflow.images import read_pixels
from longflow.ops.tensor_conversion import image_to_batch

# Larger frames are chained at this area. The refinement against the first frame restores their precision.
MAX_CHAIN_PIXELS = 1280 * 720


class FrameWindow:
    """Holds the last `max_gap + 1` frames. Indices count from the first frame of the video."""

    def __init__(self, predictor: FlowPredictor, max_gap: int) -> None:
        self._predictor, self._max_gap = predictor, max_gap
        self._frames: dict[int, NDArray[Any]] = {}
        self._links: dict[int, FlowLink] = {}  # by the index of the later frame
        self._steps: dict[tuple[int, int], FlowStep] = {}

    def add_frames(self, images: Iterable[ImageInput]) -> Iterator[int]:
        """Read `images`, and yield the index of each but the first when its flows are computed."""
        if isinstance(images, str | PathLike):
            raise LongflowError(f"images is the path {str(images)!r}; expected an iterable of images.")
        predictions = self._predictor.along(self._store_frames(images), backward=True)
        for index, prediction in enumerate(predictions, 1):
            assert prediction.backward is not None
            self._links[index] = create_flow_link(prediction.forward, prediction.backward)
            first_index = index - self._max_gap
            self._frames.pop(first_index - 1, None)
            self._links.pop(first_index, None)
            self._steps = {key: step for key, step in self._steps.items() if min(key) >= first_index}
            yield index

    def get_image(self, index: int) -> Tensor:
        """Return a frame at its own size, as RGB (1, 3, H, W) in [0, 1] on the predictor's device."""
        return image_to_batch(self._frames[index], self._predictor.hardware.device)

    def get_link(self, source: int, target: int) -> FlowLink:
        """Return the flows between two adjacent frames, at the size of the chain."""
        return self._links[target] if target > source else self._links[source].swap_direction()

    def list_steps(self, source: int, target: int) -> list[FlowStep]:
        """Return the steps from frame `source` to frame `target`, which may be earlier."""
        direction = 1 if target > source else -1
        steps = [create_flow_step(self.get_link(source, source + direction), None)]
        for index in range(source + direction, target, direction):
            if (key := (index, index + direction)) not in self._steps:
                self._steps[key] = create_flow_step(
                    self.get_link(*key), self.get_link(index - direction, index)
                )
            steps.append(self._steps[key])
        return steps

    def _store_frames(self, images: Iterable[ImageInput]) -> Iterator[Tensor]:
        for index, image in enumerate(images):
            # A copy, since the caller may reuse its buffer.
            pixels = read_pixels(image) if isinstance(image, str | PathLike) else np.asarray(image).copy()
            height, width = self._frames.get(index - 1, pixels).shape[:2]
            if pixels.shape[:2] != (height, width):
                raise LongflowError(
                    f"The first frame is {width}x{height} but frame {index} is {pixels.shape[1]}x"
                    f"{pixels.shape[0]}; all must have the same size."
                )
            self._frames[index] = pixels
            yield resize_images(self.get_image(index), limit_area((height, width), MAX_CHAIN_PIXELS))
