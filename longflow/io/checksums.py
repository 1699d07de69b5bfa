"""Integrity checks for weights and checkpoints."""

import hashlib
import json
import zipfile
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from longflow.errors import LongflowError
from longflow.io.paths import StrPath


def compute_tensor_checksum(header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> str:
    """Return the SHA-256 digest of a weights file's `header`, less its checksum, and of its CPU `tensors`."""
    digest = hashlib.sha256(json.dumps({**header, "sha256": None}, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tensor.dtype}{list(tensor.shape)}".encode())
        digest.update(tensor.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def check_zip_checksums(path: StrPath) -> None:
    """Raise if an entry of a `torch.save` archive has the wrong CRC-32, which `torch.load` does not check."""
    with zipfile.ZipFile(path) as archive:
        # After torch.serialization.set_crc32_options(False), every stored checksum is 0.
        if any(entry.CRC for entry in archive.infolist()) and (entry_name := archive.testzip()):
            raise LongflowError(f"{path} is corrupt (CRC-32 mismatch in {entry_name}); copy it again.")
