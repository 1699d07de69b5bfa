"""The ptlflow worker of flow_speed.py. It runs RAFT and GMA in an environment that has ptlflow.

usage: flow_peer.py weights|predict|train MODEL SCALE WEIGHTS [ARGUMENT ...]
"""

import sys
from collections import deque
from pathlib import Path

import cv2
import ptlflow
import torch
from timing import write_timing_report
from torch import nn
from torch.nn import functional


def build_model(model_name, scale, iterations=12):
    """Build ptlflow's model at 1/`scale`."""
    model = ptlflow.get_model(model_name.replace("-", "_"))
    model.iters = iterations
    if scale == 16:
        convert_to_scale_16(model)
    return model


def convert_to_scale_16(model):
    """Add a fourth encoder stage and a 16x16 upsampling mask. The model stays dense and float32."""
    for encoder in (model.fnet, model.cnet):
        encoder.layer4 = encoder._make_layer(128, stride=2)
        encoder.conv2.register_forward_pre_hook(lambda _, inputs, stage=encoder.layer4: stage(inputs[0]))
    model.update_block.mask[2] = nn.Conv2d(256, 9 * 16**2, 1)
    model.output_stride = 16
    initialize_flow = model.initialize_flow
    model.initialize_flow = lambda image: initialize_flow(image[:, :, ::2, ::2])

    def upsample_flow(flow, mask):
        neighbors = functional.unfold(16 * flow, 3, padding=1).view(len(flow), 2, 9, 1, *flow.shape[2:])
        weights = mask.unflatten(1, (1, 9, -1)).softmax(dim=2)
        return functional.pixel_shuffle((weights * neighbors).sum(dim=2).flatten(1, 2), 16)

    model.upsample_flow = upsample_flow


def load_model(model_name, scale, weights_path, iterations=12):
    """Build the model and load a checkpoint in the official layout."""
    model = build_model(model_name, scale, iterations)
    tensors = torch.load(weights_path, map_location="cpu", weights_only=True)
    model.load_state_dict({name.removeprefix("module."): tensor for name, tensor in tensors.items()})
    return model


def write_random_weights(model_name, scale, weights_path):
    """Write a seeded, untrained checkpoint."""
    torch.manual_seed(0)
    model = build_model(model_name, scale)
    if model_name == "gma":
        nn.init.ones_(model.update_block.aggregator.gamma)  # the initial value of 0 disables attention
    torch.save(model.state_dict(), weights_path)


def measure_prediction(
    model_name, scale, weights_path, report_path, device, iterations, first_path, second_path, repeats
):
    """Predict one pair and write its flow, as a command would, and time `repeats` further predictions."""
    model = load_model(model_name, scale, weights_path, int(iterations)).to(device).eval()
    images, last_flow = [cv2.imread(path) for path in (first_path, second_path)], deque(maxlen=1)

    @torch.no_grad()
    def predict_flow():
        batch = torch.stack([torch.from_numpy(image).to(device).permute(2, 0, 1) for image in images])
        flow = model({"images": batch[None] / 255})["flows"][0, 0]
        last_flow.append(flow.permute(1, 2, 0).contiguous().cpu().numpy())

    if int(repeats):
        predict_flow()
    write_timing_report(predict_flow, int(repeats), report_path)
    cv2.writeOpticalFlow(str(Path(report_path).with_suffix(".flo")), last_flow[0])


def measure_training(
    model_name, scale, weights_path, report_path, device, width, height, batch_size, repeats
):
    """Time a training step on a random batch."""
    model = load_model(model_name, scale, weights_path).to(device).train()
    model.freeze_bn()
    optimizer = torch.optim.AdamW(model.parameters(), 2e-4)
    batch_size, size = int(batch_size), (int(height), int(width))
    batch = {
        "images": torch.rand(batch_size, 2, 3, *size, device=device),
        "flows": torch.randn(batch_size, 1, 2, *size, device=device),
        "valids": torch.ones(batch_size, 1, 1, *size, device=device),
    }

    def run_step():
        model.loss_fn(model(batch), batch).backward()
        gradient_norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        assert gradient_norm.isfinite()

    write_timing_report(run_step, int(repeats), report_path)


if __name__ == "__main__":
    job, model_name, scale, *job_arguments = sys.argv[1:]
    jobs = {"weights": write_random_weights, "predict": measure_prediction, "train": measure_training}
    jobs[job](model_name, int(scale), *job_arguments)
