"""The architecture of a flow network, and its presets. The config is stored in the weights file."""

import math
from dataclasses import fields, replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt

from longflow.config import check_value, config_dataclass

PYRAMID_LEVELS = 4
MAX_GLOBAL_FEATURE_PIXELS = 8192  # for the options that compare all pairs of feature pixels
RESNET18_WIDTHS = (64, 128, 256)  # of its layers 1 to 3
_ALWAYS_SHOWN_FIELD_COUNT = 25

ChannelCount = Annotated[int, Field(ge=4, le=1024)]


# The repr (class name, field names and field order) enters the digest of `FlowPredictor.describe`, which
# prediction directories record in order to resume. Append new fields, with a default of False, 0 or None.
@config_dataclass
class NetworkConfig:
    """The architecture of a `FlowNetwork`. The defaults are those of the official RAFT."""

    scale: Literal[8, 16] = 8
    """Stride of the feature maps: the side of one feature pixel, in image pixels."""
    encoder_widths: tuple[ChannelCount, ...] = (64, 96, 128)
    """Channels of each encoder stage. Each stage after the first has stride 2; the stem has the remainder."""
    blocks_per_stage: Literal[1, 2, 3] = 2
    """Number of residual blocks in each encoder stage."""
    bottleneck: bool = False
    """Use bottleneck residual blocks, as in RAFT-small."""
    feature_width: ChannelCount = 256
    """Channels of the features that are correlated."""
    hidden_width: ChannelCount = 128
    """Channels of the GRU's hidden state."""
    context_width: ChannelCount = 128
    """Channels of the context features."""
    radius: Literal[2, 3, 4] = 4
    """Radius of the correlation lookup window, in feature pixels of each pyramid level."""
    lookup_widths: tuple[ChannelCount, ...] = (256, 192)
    """Channels of the one or two convolutions that encode the correlations."""
    flow_widths: tuple[ChannelCount, ChannelCount] = (128, 64)
    """Channels of the two convolutions that encode the current flow."""
    motion_width: ChannelCount = 128
    """Channels of the motion features that enter the GRU."""
    separable_gru: bool = True
    """Use a 1x5 and a 5x1 GRU instead of one 3x3 GRU."""
    head_width: ChannelCount = 256
    """Hidden channels of the flow head."""
    mask_width: ChannelCount | None = 256
    """Hidden channels of the convex upsampling mask. None selects bilinear upsampling."""
    attention: bool = False
    """Use global motion aggregation, which turns RAFT into GMA."""
    iterations: PositiveInt = 12
    """Default number of update iterations in prediction."""

    # Extensions of RAFT that let a small model learn from little compute.
    cosine_features: bool = False
    """Normalize the features, so that a correlation is a scaled cosine similarity."""
    probability_pooling: bool = False
    """Fill the coarse lookup levels with summed match probabilities instead of averaged correlations."""
    global_matching: bool = False
    """Initialize the flow with each feature pixel's best match in the whole target instead of zero."""
    borrowing: bool = False
    """Use flow propagation between feature pixels, and encode flow relative to its local mean."""
    refinements: NonNegativeInt = 0
    """Iterations of a second update block, with half the channels, at 1/8 scale. Requires scale 16."""
    max_pixels: PositiveInt | None = None
    """Larger frames are downscaled to this area, in training and in prediction. None sets no limit."""
    enlargement: Annotated[float, Field(ge=1, le=4)] = 1.0
    """Maximum factor by which prediction upscales frames that are smaller than `max_pixels`."""
    second_scale: bool = False
    """Also predict at half the working size, and fuse the two flows by their photometric error."""
    polishing: Annotated[int, Field(ge=0, le=16)] = 0
    """Number of Lucas-Kanade refinement steps after prediction, at the input size.

    With `second_scale`, motion boundaries are then sharpened, and small objects and overlays are recovered.
    """
    resnet_backbone: bool = False
    """Compute features and context with one encoder: layers 1 to 3 of ResNet-18, which can be pretrained."""
    wide_stem: bool = False
    """Double the kernel size and the stride of the first convolution, in place of an encoder stage."""

    def __repr__(self) -> str:
        """Omit the later fields that have their default, so that adding a field changes no digest."""
        shown_fields = [
            f"{field.name}={getattr(self, field.name)!r}"
            for index, field in enumerate(fields(self))
            if index < _ALWAYS_SHOWN_FIELD_COUNT or getattr(self, field.name) != field.default
        ]
        return f"NetworkConfig({', '.join(shown_fields)})"

    def __post_init__(self) -> None:
        check_value(
            "lookup_widths",
            self.lookup_widths,
            is_valid=len(self.lookup_widths) in (1, 2),
            expected="a list of one or two channel counts",
        )
        max_stage_count = self.scale.bit_length() - 1 - self.wide_stem
        check_value(
            "encoder_widths",
            self.encoder_widths,
            is_valid=len(self.encoder_widths) in (max_stage_count - 1, max_stage_count),
            expected=f"a list of {max_stage_count - 1} or {max_stage_count} stages at scale {self.scale}",
        )
        encoder_shape = self.encoder_widths, self.blocks_per_stage, self.bottleneck, self.wide_stem
        check_value(
            "resnet_backbone",
            self.resnet_backbone,
            is_valid=not self.resnet_backbone
            or (self.scale == 16 and encoder_shape == (RESNET18_WIDTHS, 2, False, False)),
            expected=f"false unless scale is 16, encoder_widths is {list(RESNET18_WIDTHS)}, blocks_per_stage "
            "is 2, and bottleneck and wide_stem are false",
        )
        check_value(
            "enlargement",
            self.enlargement,
            is_valid=self.enlargement == 1 or self.max_pixels is not None,
            expected="1 unless max_pixels is set",
        )
        check_value(
            "refinements",
            self.refinements,
            is_valid=not self.refinements or (self.scale == 16 and self.mask_width is not None),
            expected="0 unless scale is 16 and mask_width is set",
        )
        if self.probability_pooling or self.global_matching or self.uses_global_propagation:
            pixel_limit = MAX_GLOBAL_FEATURE_PIXELS * self.scale**2
            check_value(
                "max_pixels",
                self.max_pixels,
                is_valid=self.max_pixels is not None and self.max_pixels <= pixel_limit,
                expected=f"at most {pixel_limit} with probability_pooling, global_matching or borrowing, "
                "which compare all pairs of feature pixels",
            )

    @property
    def stem_stride(self) -> int:
        """The stride of the layers before the encoder's first stage."""
        return self.scale >> (len(self.encoder_widths) - 1)

    @property
    def uses_global_propagation(self) -> bool:
        """Whether flow propagation spans the whole frame, and not only neighboring feature pixels."""
        return self.borrowing and self.scale == 16

    @property
    def title(self) -> str:
        """The display name, such as "GMA at 1/16"."""
        return f"{'GMA' if self.attention else 'RAFT'}{'-small' if self.bottleneck else ''} at 1/{self.scale}"

    def to_scale_16(self) -> Self:
        """Return the 1/16 variant of a 1/8 config, which repeats the last encoder stage."""
        return replace(self, scale=16, encoder_widths=(*self.encoder_widths, self.encoder_widths[-1]))

    def to_wide_stem(self) -> Self:
        """Return the 1/16 variant of a 1/8 config that can reproduce its output on half-size images."""
        return replace(self, scale=16, wide_stem=True)

    def to_refiner_config(self) -> Self:
        """Return the config of the refiner: 1/8 scale, half the channels, and no all-pairs operations."""
        changes: dict[str, Any] = dict.fromkeys(
            ["attention", "probability_pooling", "global_matching", "resnet_backbone"], False
        )
        for prefix in ("feature", "hidden", "context", "motion", "head", "mask"):
            changes[f"{prefix}_width"] = getattr(self, f"{prefix}_width") // 2
        for name in ("lookup_widths", "flow_widths"):
            changes[name] = tuple(channels // 2 for channels in getattr(self, name))
        return replace(self, scale=8, encoder_widths=self.encoder_widths[:-1], refinements=0, **changes)

    def get_working_size(self, height: int, width: int, enlarge: bool = True) -> tuple[int, int]:
        """Return the height and width to which the network resizes a frame."""
        if self.max_pixels is None:
            return height, width
        factor = min(math.sqrt(self.max_pixels / (height * width)), self.enlargement if enlarge else 1)
        return max(round(height * factor), 1), max(round(width * factor), 1)


RAFT = NetworkConfig()
GMA = NetworkConfig(attention=True)
RAFT_SMALL = NetworkConfig(
    encoder_widths=(32, 64, 96),
    bottleneck=True,
    feature_width=128,
    hidden_width=96,
    context_width=64,
    radius=3,
    lookup_widths=(96,),
    flow_widths=(64, 32),
    motion_width=82,
    separable_gru=False,
    head_width=128,
    mask_width=None,
)
COMPACT = NetworkConfig(
    scale=16,
    encoder_widths=(32, 64, 96),
    blocks_per_stage=1,
    feature_width=96,
    hidden_width=96,
    context_width=64,
    radius=3,
    lookup_widths=(96, 64),
    flow_widths=(32, 32),
    motion_width=64,
    separable_gru=False,
    head_width=96,
    mask_width=64,
    iterations=8,
    cosine_features=True,
    probability_pooling=True,
    global_matching=True,
    max_pixels=1280 * 720,
)
COMPACT_REFINED = replace(
    COMPACT,
    motion_width=96,
    mask_width=96,
    iterations=6,
    borrowing=True,
    refinements=2,
    enlargement=2,
    second_scale=True,
    polishing=2,
)
LARGE = replace(
    COMPACT_REFINED,
    resnet_backbone=True,
    encoder_widths=RESNET18_WIDTHS,
    blocks_per_stage=2,
    feature_width=160,
    hidden_width=160,
    context_width=96,
    radius=4,
    lookup_widths=(192, 128),
    flow_widths=(64, 64),
    motion_width=128,
    head_width=192,
    mask_width=192,
    iterations=8,
    refinements=3,
)
