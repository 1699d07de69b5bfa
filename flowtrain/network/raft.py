"""The flow network. Images are (B, 3, H, W) RGB in [0, 1]; flow is (B, 2, H, W) in pixels, x then y."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._pytree import tree_map  # no public equivalent; pyproject bounds torch

from longflow.flowtrain.network.config import PYRAMID_LEVELS, NetworkConfig
from longflow.flowtrain.network.correlation import (
    Lookup,
    build_constant_volume_lookup,
    build_lookup,
    build_pyramid,
    compute_correlation_volume,
)
from longflow.flowtrain.network.encoder import Encoder, SharedEncoder
from longflow.flowtrain.network.global_matching import (
    estimate_initial_flow,
    pool_probabilities,
    project_previous_flow,
)
from longflow.flowtrain.network.photometric import Size, fuse_flows, resize_flow, resize_images
from longflow.flowtrain.network.postprocessing import polish_flow, restore_detail
from longflow.flowtrain.network.update import UpdateBlock
from longflow.flowtrain.network.upsampling import BilinearUpsampler, ConvexUpsampler
from longflow.ops.coordinates import make_coordinate_grid

COSINE_FEATURE_NORM = 2.0  # gives correlations of the magnitude that the update block expects
COSINE_TEMPERATURE = 0.05
REFINER_PYRAMID_LEVELS = 2


class FlowEstimate(NamedTuple):
    """The output of one iteration. Upsampling is lazy, since inference needs only the last estimate."""

    flow: Tensor
    """(B, 2, h, w) float32, in feature pixels."""
    upsample: Callable[[], Tensor]
    """Returns the flow in image pixels or, if a refiner follows, in the refiner's feature pixels."""


class EncodedScale(NamedTuple):
    """An image and its features at one working size."""

    size: Size
    """Before padding."""
    padded_images: Tensor
    features: list[Tensor]


class EncodedImage(NamedTuple):
    """The result of `FlowNetwork.encode`. In a video, each one is used in two pairs."""

    size: Size
    """Height and width of the input."""
    working_scale: EncodedScale
    half_scale: EncodedScale | None
    """At half the working size, with `second_scale`."""
    gray: Tensor | None
    """(B, 1, H, W), with `polishing` or `second_scale`."""
    images: Tensor | None
    """(B, 3, H, W), with `polishing` and `second_scale`."""


def _concatenate_batches(first: EncodedImage, second: EncodedImage) -> EncodedImage:
    def concatenate_leaves(first_leaf: Any, second_leaf: Any) -> Any:
        return torch.cat([first_leaf, second_leaf]) if isinstance(first_leaf, Tensor) else first_leaf

    return cast(EncodedImage, tree_map(concatenate_leaves, first, second))


def _build_upsampler(config: NetworkConfig) -> nn.Module:
    if config.mask_width is None:
        return BilinearUpsampler(config.scale)
    padding_mode = "replicate" if config.borrowing else "constant"
    scale = 2 if config.refinements else config.scale
    return ConvexUpsampler(scale, config.hidden_width, config.mask_width, padding_mode)


def _iterate_updates(
    update_block: UpdateBlock,
    upsampler: nn.Module,
    context: Tensor,
    lookup: Lookup,
    flow: Tensor,
    iterations: int,
) -> Iterator[FlowEstimate]:
    hidden, context = context.tensor_split([update_block.head.in_channels], dim=1)
    hidden = hidden.tanh()
    update_context = update_block.precompute_context(context.relu())
    coordinates = make_coordinate_grid(flow)
    for _ in range(iterations):
        flow = flow.detach()
        with torch.autocast(flow.device.type, enabled=False):
            correlations = lookup(coordinates + flow)
        hidden, flow = update_block(hidden, correlations, flow, update_context)
        yield FlowEstimate(flow, partial(upsampler, hidden, flow))


class Refiner(nn.Module):
    """A second update block at 1/8 scale, for detail that the 1/16 scale cannot resolve."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.radius = config.radius
        self.update_block = UpdateBlock(config, REFINER_PYRAMID_LEVELS)
        self.upsampler = _build_upsampler(config)

    def iterate_estimates(
        self, context: Tensor, source: Tensor, target: Tensor, initial_flow: Tensor, iterations: int
    ) -> Iterator[FlowEstimate]:
        """Yield each iteration's estimate. All inputs are at 1/8 scale, `initial_flow` in feature pixels."""
        with torch.autocast(initial_flow.device.type, enabled=False):
            lookup = build_lookup(source, build_pyramid(target, REFINER_PYRAMID_LEVELS), self.radius)
        return _iterate_updates(self.update_block, self.upsampler, context, lookup, initial_flow, iterations)


class FlowNetwork(nn.Module):
    """RAFT, RAFT-small or GMA, with the extensions that `config` enables."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.config = config
        self.feature_encoder: Encoder
        self.context_encoder: Encoder | None = None
        if config.resnet_backbone:
            self.feature_encoder = SharedEncoder(config)
        else:
            self.feature_encoder = Encoder(config, config.feature_width, use_norm=True)
            self.context_encoder = Encoder(config, config.hidden_width + config.context_width, use_norm=False)
        self._map_count = 2 if config.refinements else 1
        self.update_block = UpdateBlock(config, PYRAMID_LEVELS)
        self.upsampler = _build_upsampler(config)
        self.refiner = Refiner(config.to_refiner_config()) if config.refinements else None
        self.logit_scale = (
            1 / (COSINE_TEMPERATURE * COSINE_FEATURE_NORM**2) if config.cosine_features else 1.0
        )
        """The factor that converts a correlation to the logit of a match."""
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, first: Tensor, second: Tensor, iterations: int | None = None) -> Tensor:
        """Return the flow (B, 2, H, W) from `first` to `second`, both (B, 3, H, W) of any size."""
        return self.estimate_flow(self.encode(first), self.encode(second), iterations)

    def encode(self, images: Tensor, multi_scale: bool = True) -> EncodedImage:
        """Resize, pad and encode `images` (B, 3, H, W) for `estimate_flow`.

        `multi_scale=False` disables `enlargement` and `second_scale`, which is cheaper in a training step.
        """
        config, size = self.config, (images.shape[2], images.shape[3])
        # A CPU resizes and reduces channel planes faster. The copy is safe from changes by the caller.
        images = images.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        working_images = resize_images(images, config.get_working_size(*size, enlarge=multi_scale))
        half_scale = None
        if multi_scale and config.second_scale:
            height, width = working_images.shape[2:]
            half_size = -(-height // 2), -(-width // 2)
            half_scale = self._encode_scale(resize_images(images, half_size))
        return EncodedImage(
            size,
            self._encode_scale(working_images),
            half_scale,
            gray=images.mean(dim=1, keepdim=True) if config.polishing or config.second_scale else None,
            images=images if config.polishing and half_scale is not None else None,
        )

    def estimate_flow(
        self,
        source: EncodedImage,
        target: EncodedImage,
        iterations: int | None = None,
        previous_flow: Tensor | None = None,
    ) -> Tensor:
        """Return the flow (B, 2, H, W) from `source` to `target`, in pixels of the input.

        `previous_flow` is the flow from the preceding frame to `source`, for a warm start.
        """
        scales = source.working_scale, target.working_scale
        flow = self._estimate_flow_at_scale(*scales, iterations, previous_flow)
        if source.gray is None or target.gray is None:
            return resize_flow(flow, source.size)
        half_flow = None
        if source.half_scale is not None and target.half_scale is not None:
            half_flow = self._estimate_flow_at_scale(
                source.half_scale, target.half_scale, iterations, previous_flow
            )
        with torch.autocast(flow.device.type, enabled=False):
            if half_flow is not None:
                flow = fuse_flows(flow, half_flow, source.gray, target.gray)
            flow = polish_flow(flow, source.gray, target.gray, self.config.polishing)
            if source.images is None or target.images is None:
                return flow
            first, second = (self._remove_padding(scale.padded_images, scale.size) for scale in scales)
            return restore_detail(flow, (source.images, target.images), (first, second))

    def estimate_bidirectional_flow(
        self, source: EncodedImage, target: EncodedImage, iterations: int | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the flows (B, 2, H, W) from `source` to `target` and back, computed as one batch."""
        # Each direction has its own correlation volume: transposing one takes as long as computing it.
        sources, targets = _concatenate_batches(source, target), _concatenate_batches(target, source)
        forward, backward = self.estimate_flow(sources, targets, iterations).chunk(2)
        return forward, backward

    def estimate_flow_iterations(
        self, first: Tensor, second: Tensor, iterations: int | None = None
    ) -> list[Tensor]:
        """Return each iteration's flow (B, 2, H, W), at one scale and without photometric steps."""
        size = first.shape[2], first.shape[3]
        working_size = self.config.get_working_size(*size, enlarge=False)
        source, target = (self._encode_scale(resize_images(image, working_size)) for image in (first, second))
        estimates = list(self._iterate_scale(source, target, iterations, None))
        if self.refiner is not None:
            del estimates[-self.config.refinements - 1]  # the refiner's input repeats the estimate before it
        return [resize_flow(self._upsample_estimate(estimate, source), size) for estimate in estimates]

    def extract_features(self, images: Tensor) -> list[Tensor]:
        """Return the float32 feature map of `images`, followed by the refiner's if there is a refiner.

        H and W must be multiples of `scale`. The maps are scaled so that a correlation is a dot product.
        With `resnet_backbone`, the context maps follow.
        """
        maps: list[Tensor] = self.feature_encoder(images)
        feature_maps = [self._scale_features(features.float()) for features in maps[: self._map_count]]
        return feature_maps + maps[self._map_count :]

    def iterate_estimates(
        self,
        source_images: Tensor,
        source_features: list[Tensor],
        target_features: list[Tensor],
        iterations: int | None = None,
        initial_flow: Tensor | None = None,
    ) -> Iterator[FlowEstimate]:
        """Yield the estimate of each iteration, and then the refiner's input and iterations.

        The features are those of `extract_features`. `initial_flow` is (B, 2, h, w) in feature pixels.
        """
        if self.context_encoder is None:
            contexts = source_features[self._map_count :]
        else:
            contexts = self.context_encoder(source_images)
        with torch.autocast(source_images.device.type, enabled=False):
            lookup, flow = self._initialize_matching(source_features[0], target_features[0], initial_flow)
        iterations = iterations or self.config.iterations
        for estimate in _iterate_updates(
            self.update_block, self.upsampler, contexts[0], lookup, flow, iterations
        ):
            yield estimate
        if self.refiner is not None:
            flow = estimate.upsample()
            yield FlowEstimate(
                flow, lambda: functional.interpolate(flow * 8, scale_factor=8, mode="bilinear")
            )
            yield from self.refiner.iterate_estimates(
                contexts[1], source_features[1], target_features[1], flow, self.config.refinements
            )

    def _scale_features(self, features: Tensor) -> Tensor:
        if self.config.cosine_features:
            return functional.normalize(features, dim=1) * COSINE_FEATURE_NORM
        return features.mul_(features.shape[1] ** -0.25)

    def _encode_scale(self, images: Tensor) -> EncodedScale:
        size = images.shape[2], images.shape[3]
        if any(padding := self._compute_padding(*size)):
            images = functional.pad(images, padding, mode="replicate")
        padded_images = images.contiguous(memory_format=torch.channels_last)
        return EncodedScale(size, padded_images, self.extract_features(padded_images))

    def _iterate_scale(
        self, source: EncodedScale, target: EncodedScale, iterations: int | None, initial_flow: Tensor | None
    ) -> Iterator[FlowEstimate]:
        return self.iterate_estimates(
            source.padded_images, source.features, target.features, iterations, initial_flow
        )

    def _estimate_flow_at_scale(
        self, source: EncodedScale, target: EncodedScale, iterations: int | None, previous_flow: Tensor | None
    ) -> Tensor:
        initial_flow = None
        if previous_flow is not None:
            initial_flow = project_previous_flow(previous_flow, source.features[0])
        estimates = self._iterate_scale(source, target, iterations, initial_flow)
        return self._upsample_estimate(deque(estimates, maxlen=1)[0], source)

    def _upsample_estimate(self, estimate: FlowEstimate, scale: EncodedScale) -> Tensor:
        height, width = scale.padded_images.shape[2:]
        return self._remove_padding(resize_flow(estimate.upsample(), (height, width)), scale.size)

    def _remove_padding(self, images: Tensor, size: Size) -> Tensor:
        height, width = size
        left, _, top, _ = self._compute_padding(height, width)
        return images[:, :, top : top + height, left : left + width]

    def _initialize_matching(
        self, source: Tensor, target: Tensor, initial_flow: Tensor | None
    ) -> tuple[Lookup, Tensor]:
        """Return the lookup and the initial flow: `initial_flow`, else the global match, else zero."""
        config = self.config
        level_count = 1 if config.probability_pooling else PYRAMID_LEVELS
        lookup = build_lookup(source, build_pyramid(target, level_count), config.radius)
        flow = torch.zeros_like(source[:, :2]) if initial_flow is None else initial_flow
        needs_global_match = config.global_matching and initial_flow is None
        if not (needs_global_match or config.probability_pooling):
            return lookup, flow
        logits = compute_correlation_volume(source.detach() * self.logit_scale, target.detach())
        probabilities = logits.flatten(2).softmax(dim=2).view_as(logits)
        coarse_volumes = pool_probabilities(probabilities, PYRAMID_LEVELS - level_count)
        if needs_global_match:
            flow = flow + estimate_initial_flow(probabilities)
        if not config.probability_pooling:
            return lookup, flow
        coarse_lookup = build_constant_volume_lookup(coarse_volumes, config.radius, first_level=1)

        def combined_lookup(positions: Tensor) -> Tensor:
            return torch.cat([lookup(positions), coarse_lookup(positions) * COSINE_FEATURE_NORM**2], dim=1)

        return combined_lookup, flow

    def _compute_padding(self, height: int, width: int) -> tuple[int, int, int, int]:
        """Return the left, right, top and bottom padding to a multiple of `scale`.

        Each side gets at least two feature pixels, which instance normalization requires.
        """
        scale = self.config.scale
        pad_y, pad_x = (max(-side % scale, 2 * scale - side) for side in (height, width))
        return pad_x // 2, pad_x - pad_x // 2, pad_y // 2, pad_y - pad_y // 2
