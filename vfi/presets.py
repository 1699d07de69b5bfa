"""The fine-tuning config and its presets."""

from dataclasses import field, replace
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from longflow.config import apply_overrides, config_dataclass, read_toml
from longflow.io.paths import StrPath
from longflow.training import Schedule
from longflow.vfi.data.extra_augmentation import ExtraAugmentationConfig
from longflow.vfi.losses import CROP_SIZE_MULTIPLE, MIN_CROP_SIZE
from longflow.vfi.network import NARROW, SMALL, EmaVfiConfig

PriorMode = Literal["supervise", "init", "both"]


@config_dataclass
class FinetuneConfig:
    """Settings of `finetune`. Field names are the keys of `vfi finetune --config`."""

    network: EmaVfiConfig
    """Architecture when training from scratch. With `--init`, that of the initial weights is used."""
    schedule: Schedule
    """Optimizer and learning rate schedule."""
    crop: Annotated[int, Field(ge=MIN_CROP_SIZE, multiple_of=CROP_SIZE_MULTIPLE)]
    """Side of the square training crops in pixels; reduced to fit the smallest clip."""
    variety: ExtraAugmentationConfig = field(default_factory=ExtraAugmentationConfig)
    """Augmentation in addition to the paper's flips, rotations, channel reversal and time reversal."""
    flow_weight: NonNegativeFloat = 0.005
    """Weight of the flow loss with `--prior-mode supervise` and `both`."""
    exact_labels: bool = True
    """Supervise with a store's ground-truth flow instead of the flow network's estimates."""
    low_pass: bool = True
    """Add the pyramid's low-pass residual to the loss. Without it, brightness drifts in short runs."""
    balanced: bool = False
    """Weight each sample's loss by its inverse error, so that easy samples count as they do in PSNR."""
    rms_weight: NonNegativeFloat = 0.0
    """Weight of each sample's root mean square error, which emphasizes small objects that are missed."""
    reduction: NonNegativeFloat = 0.0
    """Octaves by which training reduces a compact network's working size, as larger frames do."""
    longest_span: Annotated[int, Field(ge=2, le=1000)] = 6
    """Maximum distance between the two inputs, in frames."""
    validation_triplets: PositiveInt = 24
    """Maximum number of triplets in the final validation."""
    validation_side: Annotated[int, Field(ge=64)] = 1024
    """Maximum frame side in validation, in pixels. Larger frames are downscaled to save time."""


_PAPER_STEPS = 300 * (51_312 // 32)  # 300 epochs of Vimeo90K's training triplets at batch size 32
_SHORT_RUN_NETWORK = replace(
    NARROW, bounded_flow=True, cross_fade=True, aligned=True, cubic=True, guarded=True
)

PAPER = FinetuneConfig(
    SMALL,
    Schedule(
        steps=_PAPER_STEPS,
        batch_size=32,
        learning_rate=2e-4,
        warmup=2000 / _PAPER_STEPS,
        decay="cosine",
        final_rate=0.1,
        clip_norm=None,
        seed=1234,
    ),
    crop=256,
    low_pass=False,
)
CPU = FinetuneConfig(
    _SHORT_RUN_NETWORK,
    Schedule(steps=8000, batch_size=4, learning_rate=5e-4, decay="cosine", final_rate=0.05),
    crop=192,
)
PACKAGED = FinetuneConfig(
    _SHORT_RUN_NETWORK,
    Schedule(steps=1000, batch_size=4, learning_rate=1.5e-3, warmup=0.02, weight_decay=0.05, orthogonal=True),
    crop=128,
    variety=ExtraAugmentationConfig(still=0.3, pieces=3, colour=0.3, fade=0.6, blur=0.5, noise=0.1),
    balanced=True,
)
DEMO = FinetuneConfig(
    replace(_SHORT_RUN_NETWORK, width=4, depth=1),
    Schedule(steps=240, batch_size=4, learning_rate=2e-3, decay="cosine", final_rate=0.05),
    crop=128,
)
SMOKE = replace(
    DEMO,
    schedule=Schedule(steps=8, batch_size=2, learning_rate=1e-3),
    crop=64,
    validation_triplets=2,
    validation_side=256,
)

PRESETS = {"paper": PAPER, "packaged": PACKAGED, "cpu": CPU, "smoke": SMOKE}


def resolve_config(
    preset: str,
    from_weights: bool = False,
    overrides: StrPath | None = None,
    steps: int | None = None,
    time_limit: float | None = None,
) -> FinetuneConfig:
    """Return `preset` with the other arguments applied in order.

    `from_weights` selects the paper's learning rate, `overrides` is a TOML file, and `steps` or
    `time_limit` replaces the schedule's duration.
    """
    config = PRESETS[preset]
    if from_weights:  # the high rate of a short run from scratch would destroy trained weights
        config = apply_overrides(
            config, {"schedule": {"learning_rate": PAPER.schedule.learning_rate}}, preset
        )
    if overrides is not None:
        config = apply_overrides(config, read_toml(overrides), str(overrides))
    return replace(config, schedule=config.schedule.with_duration(steps, time_limit))
