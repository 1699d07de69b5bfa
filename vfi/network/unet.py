"""The U-Net that predicts a residual for the blend of the two warped frames."""

from torch import Tensor, nn

from longflow.ops.convolution import Upsample2x
from longflow.ops.dispatch import concat_channels
from longflow.vfi.network.layers import ConvPReLU, build_conv_prelu, resize_bilinear, run_in_float32
from longflow.vfi.network.motion import warp_pair
from longflow.vfi.network.tiling import apply_in_strips

_ESTIMATE_CHANNELS = 17  # two frames, two warped frames, the mask logit and the flow

UNetInput = Tensor | tuple[Tensor, ...]
"""A tensor that is used as it is, or one tensor per input frame, warped to time t lazily to save memory."""


class UNet(nn.Module):
    """Four downsampling and four upsampling levels, with warped appearance features as context."""

    def __init__(self, base_channels: int) -> None:
        super().__init__()
        level_channels = [
            (_ESTIMATE_CHANNELS + 2 * base_channels, 4 * base_channels),
            *((factor * base_channels, factor * base_channels) for factor in (8, 16, 32)),
        ]
        self.down = nn.ModuleList(
            nn.Sequential(
                build_conv_prelu(in_channels, out_channels, stride=2),
                build_conv_prelu(out_channels, out_channels),
            )
            for in_channels, out_channels in level_channels
        )
        self.up = nn.ModuleList(
            ConvPReLU(Upsample2x(4 * factor * base_channels, factor * base_channels))
            for factor in (16, 8, 4, 2)
        )
        self.output = nn.Conv2d(2 * base_channels, 3, 3, padding=1)

    def forward(
        self, estimates: list[UNetInput], appearance: list[tuple[Tensor, ...]], flow: Tensor
    ) -> Tensor:
        """Return a (B, 3, H, W) residual in (-1, 1). `flow` is (B, 4, H, W) in pixels."""
        skips: list[Tensor] = []
        for layers, features in zip(self.down, appearance[:-1], strict=True):
            skips.append(_apply_to_warped(layers, [*(skips[-1:] or estimates), features], flow))
            flow = resize_bilinear(flow, 0.5) * 0.5
        hidden = _apply_to_warped(self.up[0], [skips.pop(), appearance[-1]], flow)
        hidden = _apply_to_warped(self.up[1], [hidden, skips.pop()], flow)
        half_skip, quarter_skip = skips

        def compute_residual(rows: slice) -> Tensor:
            features = self.up[2](concat_channels(hidden[:, :, rows], quarter_skip[:, :, rows]))
            features = self.up[3](concat_channels(features, half_skip[:, :, 2 * rows.start : 2 * rows.stop]))
            return run_in_float32(self.output, features).sigmoid() * 2 - 1

        return apply_in_strips(compute_residual, hidden, 6 * hidden.shape[1], margin=2)


def _apply_to_warped(layers: nn.Module, inputs: list[UNetInput], flow: Tensor) -> Tensor:
    """Warp the tuples among `inputs` along `flow`, concatenate all channels and apply `layers`."""

    def compute_rows(rows: slice) -> Tensor:
        strips: list[Tensor] = []
        for entry in inputs:
            if isinstance(entry, tuple):
                strips += warp_pair(entry, flow[:, :, rows], rows.start)
            else:
                strips.append(entry[:, :, rows])
        output: Tensor = layers(concat_channels(*strips))
        return output

    images = [image for entry in inputs for image in (entry if isinstance(entry, tuple) else [entry])]
    return apply_in_strips(compute_rows, images[0], 3 * sum(image.shape[1] for image in images), margin=4)
