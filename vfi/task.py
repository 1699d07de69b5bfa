"""Frame interpolation as a `TrainingTask`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from longflow.config import to_dict
from longflow.flowtrain.network import FlowNetwork
from longflow.runtime.devices import DeviceConfig
from longflow.sampling import DeviceCache
from longflow.training.data_loader import TrainingBatch
from longflow.vfi.data.sampler import TripletSampler
from longflow.vfi.data.triplets import TripletDataset
from longflow.vfi.evaluation import evaluate_triplets
from longflow.vfi.interpolator import Interpolator
from longflow.vfi.losses import compute_sample_weights, flow_loss, laplacian_loss, rms_loss
from longflow.vfi.model import InterpolationModel
from longflow.vfi.network.motion import warp_pair
from longflow.vfi.presets import FinetuneConfig

BLEND_LOSS_WEIGHT = 0.5


@dataclass(frozen=True)
class InterpolationTask:
    """Sampling, losses and validation for the training loop."""

    network: InterpolationModel
    use_flow_loss: bool
    teacher: FlowNetwork | None  # estimates the flow labels; None uses the dataset's flow
    train_dataset: TripletDataset
    test_dataset: TripletDataset
    finetune_config: FinetuneConfig
    settings: Mapping[str, Any]
    hardware: DeviceConfig

    @property
    def config(self) -> Mapping[str, Any]:
        """Return the model config to store in the weights file."""
        return to_dict(self.network.config)

    @cached_property
    def sampler(self) -> TripletSampler:
        """Return the source of the training batches."""
        config, cache = self.finetune_config, DeviceCache(self.hardware.device)
        needs_flow = self.use_flow_loss and self.teacher is None
        return TripletSampler(self.train_dataset, config.crop, config.variety, needs_flow, cache)

    def compute_losses(self, batch: TrainingBatch) -> Mapping[str, Tensor]:
        """Compute the total `loss` and its terms for a batch from `sampler`."""
        model, config = self.network, self.finetune_config
        first, second = (batch["inputs"] / 255).movedim(-1, 2).unbind(1)
        target = (batch["middle"] / 255).movedim(-1, 1)
        downscale = 2**config.reduction if model.config.network.compact else 1
        pair = model.encode_pair(model.encode_frame(first, downscale), model.encode_frame(second, downscale))
        output = model.network.synthesize_frame(pair, batch["t"])
        weight = compute_sample_weights(output.frame, target) if config.balanced else 1
        image_loss = partial(laplacian_loss, target=target, low_pass=config.low_pass, weight=weight)
        if output.blend is not None or self.use_flow_loss:
            coarse_motion = output.motions[0].resize_to((target.shape[2], target.shape[3]))
        losses = {"frame": image_loss(output.frame)}
        total_loss = losses["frame"]
        if output.blend is not None:  # a compact network's frame is itself a blend
            coarse_blend = coarse_motion.blend(warp_pair((first, second), coarse_motion.flow))
            losses["blends"] = image_loss(coarse_blend) + image_loss(output.blend)
            total_loss = total_loss + BLEND_LOSS_WEIGHT * losses["blends"]
        if config.rms_weight:
            losses["rms"] = rms_loss(output.frame, target, weight)
            total_loss = total_loss + config.rms_weight * losses["rms"]
        # Logged only: batch difficulty varies so much that the loss curve needs this baseline.
        losses["averaging"] = image_loss(first.lerp(second, batch["t"].view(-1, 1, 1, 1)))
        if self.use_flow_loss:
            if self.teacher is None:
                label = batch["flow"].movedim(-1, 2).flatten(1, 2)
            else:
                label = _estimate_flow_labels(self.teacher, target, (first, second))
            losses["flow"] = flow_loss(coarse_motion.flow, label, (first, second), target)
            total_loss = total_loss + config.flow_weight * losses["flow"]
        return {"loss": total_loss, **losses}

    def validate(self) -> Mapping[str, Any]:
        """Evaluate the model, and return `InterpolationMetrics` as a dict."""
        metrics = evaluate_triplets(
            Interpolator(self.network, hardware=self.hardware),
            self.train_dataset,
            self.test_dataset,
            limit=self.finetune_config.validation_triplets,
            longest_side=self.finetune_config.validation_side,
        )
        return to_dict(metrics)


@torch.no_grad()
def _estimate_flow_labels(teacher: FlowNetwork, middle: Tensor, inputs: tuple[Tensor, Tensor]) -> Tensor:
    """Estimate the flow (B, 4, H, W) from `middle` to each of `inputs`."""
    source, *targets = (teacher.encode(frame, multi_scale=False) for frame in (middle, *inputs))
    return torch.cat([teacher.estimate_flow(source, target) for target in targets], dim=1)
