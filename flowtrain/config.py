"""The configuration of a flow training run, and its presets."""

from dataclasses import field, replace
from itertools import pairwise
from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from longflow.config import apply_overrides, check_value, config_dataclass, read_toml
from longflow.errors import LongflowError
from longflow.flowtrain.network import COMPACT, COMPACT_REFINED, RAFT, NetworkConfig
from longflow.flowtrain.network.loading import find_flow_weights, read_network
from longflow.io.paths import StrPath
from longflow.sampling import AugmentationConfig
from longflow.training import Schedule
from longflow.training.overrides import reject_ineffective_keys

FINE_TUNING_LEARNING_RATE = 5e-5

UnitInterval = Annotated[float, Field(ge=0, le=1)]
DecayFactor = Annotated[float, Field(gt=0, le=1)]


@config_dataclass
class LossConfig:
    """The training loss. The Greek letters are those of the RelayFlow-4K paper."""

    alpha: NonNegativeFloat = 0.3
    """Weight of the matching-cost distillation loss, from stage 1 on."""
    beta: UnitInterval = 0.8
    """Reduction of the loss weight of a pixel that is `zeta` or more from the nearest matched pixel."""
    gamma: DecayFactor = 0.85
    """Loss weight of each iteration, relative to the next iteration."""
    zeta: PositiveFloat = 368.0
    """Distance at which the reduction by `beta` saturates, in pixels of a 4K frame."""
    rows: PositiveInt = 1024
    """Number of source feature pixels per sample in the distillation and matching losses."""
    matching: NonNegativeFloat = 0.0
    """Weight of the cross-entropy loss on the match probabilities. Not in the paper."""
    precision: NonNegativeFloat = 0.0
    """Weight of an added log(1 + 4 error) term, which emphasizes small errors. Not in the paper."""
    small_objects: UnitInterval = 0.0
    """Exponent of a pixel weight 1 / (fraction of the surroundings with equal motion). Not in the paper."""
    temperature: PositiveFloat | None = None
    """Divisor of the teacher's and the student's matching logits in distillation. None is equal to 1."""
    distill_features: bool = False
    """Distill the teacher's features of matching pixels in place of its matching cost. Not in the paper."""
    upsample_every_iteration: bool = True
    """If false, iterations before the last are supervised at feature resolution. Not in the paper."""


@config_dataclass
class TrainingConfig:
    """All settings of a flow training run. The defaults are those of the paper."""

    network: NetworkConfig = field(default_factory=lambda: replace(RAFT.to_scale_16(), iterations=24))
    """The network architecture."""
    schedule: Schedule = field(default_factory=lambda: Schedule(100_000, batch_size=1, learning_rate=2e-4))
    """The optimization schedule of each stage."""
    rate_decay: DecayFactor = 0.5
    """Stage k multiplies the schedule's learning rate by `rate_decay ** k`."""
    shared_schedule: bool = False
    """Warm up and decay the learning rate once over all stages. It replaces `rate_decay`."""
    gaps: tuple[int, ...] = (1, 2, 3, 4, 5)
    """Frame gap of each stage, in increasing order. Stage k trains on frames that are `gaps[k]` apart."""
    mixed_gaps: bool = False
    """Train a single stage, on the pairs of all `gaps`."""
    replay: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Fraction of samples that are drawn from the gaps of earlier stages."""
    iterations: PositiveInt = 12
    """Number of update iterations in training."""
    crop: tuple[int, int] = (1920, 1088)
    """Width and height of the training crops, in pixels. Both are multiples of `network.scale`."""
    extra_crops: tuple[tuple[int, int], ...] = ()
    """Further crop sizes. The steps use `crop` and these in rotation, all with the same batch size."""
    augmentation: AugmentationConfig = field(default_factory=AugmentationConfig)
    """The augmentation of training samples."""
    loss: LossConfig = field(default_factory=LossConfig)
    """The training loss."""
    validation_megapixels: Annotated[float, Field(allow_inf_nan=True)] = 500.0
    """Total frame area that is validated at each gap after a stage. At least one pair is validated."""
    validation_interval: NonNegativeInt = 0
    """Steps between validations during a stage, which compete for best.safetensors. 0 disables them."""
    store_weights: tuple[Annotated[int, Field(ge=1, le=1000)], ...] = ()
    """For each `--data` store, the relative sampling probability of one of its pairs. The default is 1."""

    backbone_weights: str | None = None
    """ImageNet ResNet-18 for `network.resnet_backbone`, unless `--init` is given: a weights file, or a hub
    model such as "hf:timm/resnet18.a1_in1k". None starts from random weights."""

    def __post_init__(self) -> None:
        check_value(
            "backbone_weights",
            self.backbone_weights,
            is_valid=self.backbone_weights is None or self.network.resnet_backbone,
            expected="unset unless network.resnet_backbone is true",
        )
        is_increasing = all(smaller < larger for smaller, larger in pairwise((0, *self.gaps)))
        check_value(
            "gaps", self.gaps, is_valid=bool(self.gaps) and is_increasing, expected="positive and increasing"
        )
        scale = self.network.scale
        for index, crop in enumerate(self.crops):
            check_value(
                f"extra_crops.{index - 1}" if index else "crop",
                crop,
                is_valid=all(side % scale == 0 and side >= 2 * scale for side in crop),
                expected=f"two multiples of {scale}, each at least {2 * scale}",
            )

    @property
    def crops(self) -> tuple[tuple[int, int], ...]:
        """All crop sizes, in the order of their use."""
        return self.crop, *self.extra_crops

    @property
    def stage_count(self) -> int:
        """The number of stages of a complete run."""
        return 1 if self.mixed_gaps else len(self.gaps)


PAPER = TrainingConfig()
PACKAGED = TrainingConfig(
    network=COMPACT_REFINED,
    schedule=Schedule(1200, 4, 2e-3, warmup=0.03, weight_decay=0.05, orthogonal=True),
    rate_decay=0.75,
    replay=0.6,
    iterations=3,
    crop=(256, 192),
    augmentation=AugmentationConfig(
        zoom=(0.55, 1.6),
        flip_down=0.3,
        erase=0.2,
        fade=0.6,
        blur=0.4,
        noise=0.25,
        follow_motion=True,
        shake=0.25,
        still=0.12,
        pieces=4,
        overlay=0.15,
        transition=0.08,
        fog=0.2,
    ),
    loss=LossConfig(alpha=0.0, matching=5.0, precision=1.0, upsample_every_iteration=False),
    validation_megapixels=6.0,
)
# A larger crop contains more large motions and occlusions.
CPU = replace(PACKAGED, schedule=replace(PACKAGED.schedule, steps=2000), crop=(384, 288))
_SHORT_RUN = TrainingConfig(
    network=COMPACT,
    schedule=Schedule(120, batch_size=6, learning_rate=1e-3),
    rate_decay=0.75,
    replay=0.3,
    iterations=3,
    crop=(192, 144),
    augmentation=AugmentationConfig(zoom=(0.4, 1.4), follow_motion=True, shake=0.05, blur=0.15, noise=0.25),
    loss=LossConfig(matching=10.0, upsample_every_iteration=False),
)
SMOKE = replace(
    _SHORT_RUN,
    network=replace(COMPACT, iterations=2, max_pixels=512 * 288),
    schedule=replace(_SHORT_RUN.schedule, steps=4, batch_size=2),
    iterations=2,
    crop=(128, 96),
    validation_megapixels=0.1,
)
DEMO = replace(
    _SHORT_RUN,
    network=replace(COMPACT, iterations=3),
    augmentation=replace(_SHORT_RUN.augmentation, zoom=(0.75, 1.6), shake=0.1),
    validation_megapixels=0.8,
)
"""Trains five stages on 256x192 frames in a few minutes on two cores."""
PRESETS = {"paper": PAPER, "packaged": PACKAGED, "cpu": CPU, "smoke": SMOKE}


def resolve_config(
    preset: str,
    model: str | None = None,
    init: StrPath | None = None,
    overrides: StrPath | None = None,
    steps: int | None = None,
    time_limit: float | None = None,
    *,
    scale: int | None = None,
    is_legacy_run: bool = False,
) -> TrainingConfig:
    """Build the config from the options of `flowtrain stage`.

    In increasing precedence: `preset`, the architecture of the weights `init` with a fine-tuning learning
    rate, `scale` (16 converts 1/8 weights), `model` ("raft" or "gma"), the TOML file `overrides`, and `steps`
    or `time_limit`. `is_legacy_run` selects the first release's defaults for `init`, to resume its runs.
    """
    config = PRESETS[preset]
    if init is not None:
        init_network = read_network(find_flow_weights(init)).config
        config = _adapt_to_initial_network(config, init_network, scale, is_legacy_run)
    if model is not None:
        config = replace(config, network=replace(config.network, attention=model == "gma"))
    if overrides is not None:
        initial_scale = config.network.scale
        config = apply_overrides(config, read_toml(overrides), str(overrides))
        if init is not None and config.network.scale != initial_scale and not is_legacy_run:
            reject_ineffective_keys(overrides, {"network.scale": "--init and --scale set the scale"})
    if scale not in (None, config.network.scale):
        raise LongflowError(
            f"--scale is {scale}, but the network has scale {config.network.scale}; only --init weights of "
            "scale 8 can be converted, to 16."
        )
    if not is_legacy_run:
        init_reasons = {} if init is None else {"backbone_weights": "--init sets all weights"}
        reject_ineffective_keys(overrides, _list_ineffective_keys(config, model) | init_reasons)
    return replace(config, schedule=config.schedule.with_duration(steps, time_limit))


def _adapt_to_initial_network(
    config: TrainingConfig, network: NetworkConfig, scale: int | None, is_legacy_run: bool
) -> TrainingConfig:
    network = replace(network, max_pixels=network.max_pixels or config.network.max_pixels)
    learning_rate = FINE_TUNING_LEARNING_RATE
    if is_legacy_run:
        network = replace(network, iterations=config.network.iterations)
        learning_rate = config.schedule.learning_rate
    if network.scale == 8 and is_legacy_run:
        network = replace(network.to_scale_16(), iterations=config.network.iterations)
        learning_rate = PAPER.schedule.learning_rate  # the new layers are random
    elif network.scale == 8 and scale == 16:
        network = network.to_wide_stem()
    schedule = replace(config.schedule, learning_rate=learning_rate)
    return replace(config, network=network, schedule=schedule, backbone_weights=None)


def _list_ineffective_keys(config: TrainingConfig, model: str | None) -> dict[str, str]:
    """Return, by dotted key, why the other settings leave a key without effect."""
    reasons = {}
    if model is not None and config.network.attention != (model == "gma"):
        reasons["network.attention"] = f"--model is {model}"
    if not (config.loss.alpha or config.loss.matching):
        reasons["loss.rows"] = "loss.alpha and loss.matching are 0"
    if not config.loss.beta:
        reasons["loss.zeta"] = "loss.beta is 0"
    if config.shared_schedule and config.rate_decay < 1:
        reasons["rate_decay"] = "shared_schedule is true"
    reasons["schedule.part"] = "shared_schedule sets it for each stage"
    if config.stage_count == 1:
        is_active = {
            "rate_decay": config.rate_decay < 1,
            "replay": config.replay,
            "loss.alpha": config.loss.alpha,
        }
        cause = "mixed_gaps is true" if config.mixed_gaps else "gaps has one entry"
        reason = f"it applies from stage 1 on, and {cause}"
        reasons |= {key: reason for key in is_active if is_active[key]}
    return reasons
