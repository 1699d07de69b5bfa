"""`ChainedPredictor`: flow across several frames, from the frames in between."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from torch import Tensor

from longflow.errors import LongflowError
from longflow.flowtrain.chain_refinement import refine_chained_flow
from longflow.flowtrain.chaining import chain_flows
from longflow.flowtrain.frame_window import FrameWindow
from longflow.flowtrain.network.confidence import estimate_confidence
from longflow.flowtrain.predictor import Flow, FlowPredictor, ImageInput, Prediction
from longflow.ops.tensor_conversion import batch_to_array


class ChainedPredictor:
    """Chains the adjacent flows of `predictor`, and refines the result directly against the first frame.

    Images are files or (H, W, 3) arrays. Each adjacent flow is computed once, and memory grows with the gap,
    not with the number of images.
    """

    def __init__(self, predictor: FlowPredictor) -> None:
        self.predictor, self.network = predictor, predictor.network

    def __call__(self, images: Sequence[ImageInput]) -> Flow:
        """Return the flow (H, W, 2) in pixels from the first of `images` to the last."""
        if len(images) < 2:
            raise LongflowError(f"images has length {len(images)}; expected at least 2.")
        return next(self.along(images, len(images) - 1)).forward

    def along(
        self, images: Iterable[ImageInput], gap: int, *, backward: bool = False, confidence: bool = False
    ) -> Iterator[Prediction[Flow]]:
        """Yield the flow from each image to the one `gap` frames later, with the options of `predict`."""
        if gap < 1:
            raise LongflowError(f"gap is {gap}; it must be positive.")
        if gap == 1:
            yield from self.predictor.along(images, backward=backward, confidence=confidence)
            return
        window = FrameWindow(self.predictor, gap)
        for target in window.add_frames(images):
            if (source := target - gap) < 0:
                continue
            flow, backward_array, confidence_array = self.estimate_flow(window, source, target), None, None
            if backward or confidence:
                backward_flow = self.estimate_flow(window, target, source)
                backward_array = batch_to_array(backward_flow) if backward else None
            if confidence:
                frames = window.get_image(source), window.get_image(target)
                confidence_array = batch_to_array(estimate_confidence(flow, backward_flow, *frames))[..., 0]
            yield Prediction(batch_to_array(flow), backward_array, confidence_array)

    def predict_pairs(self, images: Iterable[ImageInput], pairs: Sequence[tuple[int, int]]) -> Iterator[Flow]:
        """Yield the flow of `pairs`: (source, target) indices into `images`, sorted by their maximum."""
        window = FrameWindow(self.predictor, max(abs(target - source) for source, target in pairs))
        indices, index = window.add_frames(images), 0
        for source, target in pairs:
            if max(source, target) < index or source == target or min(source, target) < 0:
                raise LongflowError(
                    f"pairs has {(source, target)} at frame {index}; expected two distinct indices, sorted "
                    "by their maximum."
                )
            while index < max(source, target):
                if not (index := next(indices, 0)):
                    raise LongflowError(f"pairs has {(source, target)}, beyond the end of images.")
            yield batch_to_array(self.estimate_flow(window, source, target))

    def describe(self) -> dict[str, Any]:
        """Return the settings that determine the output."""
        return {**self.predictor.describe(), "chained": True}

    def estimate_flow(self, window: FrameWindow, source: int, target: int) -> Tensor:
        """Return the flow (1, 2, H, W) between two frames that `window` holds."""
        images = window.get_image(source), window.get_image(target)
        if abs(target - source) > 1:
            return refine_chained_flow(
                self.predictor, chain_flows(window.list_steps(source, target)), *images
            )
        flow = window.get_link(source, target).forward
        return flow if flow.shape[2:] == images[0].shape[2:] else self.predictor(*images)
