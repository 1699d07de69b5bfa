"""Operations that select their backend: Triton kernels for GPU inference, and PyTorch otherwise."""

from types import ModuleType
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from longflow.runtime.devices import supports_triton


def supports_kernels(*images: Tensor) -> bool:
    """Return whether the Triton kernels can process `images`. They support neither autograd nor export."""
    return not (torch.is_grad_enabled() or torch.compiler.is_compiling()) and all(
        supports_triton(image.device) and image.dtype in (torch.float32, torch.bfloat16) for image in images
    )


def import_kernels() -> ModuleType:
    """Import the Triton kernels on first use: CPU builds of PyTorch do not include Triton."""
    from longflow.ops import triton_kernels

    return triton_kernels


def conv_prelu(image: Tensor, conv: nn.Conv2d | nn.ConvTranspose2d, slopes: Tensor) -> Tensor:
    """Apply `conv` to `image` (B, C, H, W), followed by a PReLU with one slope per output channel."""
    if not supports_kernels(image):
        return F.prelu(conv(image), slopes)
    # The kernel adds the bias, for which cuDNN would make a separate pass.
    options = conv.stride, conv.padding, conv.dilation, conv.transposed, conv.output_padding, conv.groups
    unbiased = torch.convolution(image, conv.weight, None, *options)  # type: ignore[arg-type]
    return cast(Tensor, import_kernels().prelu(unbiased, slopes, conv.bias))


def concat_channels(*images: Tensor) -> Tensor:
    """Concatenate `images` (B, C, H, W) into channels-last memory, which `torch.cat` does not guarantee."""
    if not supports_kernels(*images):
        return torch.cat([image.permute(0, 2, 3, 1) for image in images], dim=3).permute(0, 3, 1, 2)
    # The kernel also converts to the precision of the convolution that follows.
    is_bf16 = torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda") == torch.bfloat16
    return cast(Tensor, import_kernels().concatenate(images, torch.bfloat16 if is_bf16 else torch.float32))
