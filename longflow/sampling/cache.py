"""A bounded cache of decoded arrays in the memory of the training device."""

import threading
from collections.abc import Callable, Hashable
from typing import Any

import torch
from cachetools import LRUCache
from numpy.typing import NDArray
from torch import Tensor

CPU_CAPACITY_BYTES = 2 * 2**30
GPU_MEMORY_FRACTION = 1 / 3  # the rest is left for activations


class DeviceCache:
    """A thread-safe cache that evicts the least recently used tensors. Do not modify the tensors.

    They are on `device` if it is a CUDA GPU. For any other device, sampling runs on the CPU.
    """

    def __init__(self, device: torch.device, capacity_bytes: int | None = None) -> None:
        # "cuda" without an index would mean GPU 0 on every loader thread.
        self.device = torch.empty(0, device=device if device.type == "cuda" else "cpu").device
        if capacity_bytes is None and device.type == "cuda":
            capacity_bytes = int(GPU_MEMORY_FRACTION * torch.cuda.mem_get_info(self.device)[0])
        self.capacity_bytes = CPU_CAPACITY_BYTES if capacity_bytes is None else capacity_bytes
        self._tensors = LRUCache[Hashable, Tensor](self.capacity_bytes, lambda tensor: tensor.nbytes)
        self._lock = threading.Lock()

    def load(self, key: Hashable, read_array: Callable[[], NDArray[Any]]) -> Tensor:
        """Return the tensor cached under `key`. On a miss, upload and cache the result of `read_array`."""
        with self._lock:
            tensor = self._tensors.get(key)
        if tensor is None:
            tensor = self.upload(read_array())
            if tensor.nbytes <= self.capacity_bytes:
                with self._lock:
                    self._tensors[key] = tensor
        return tensor

    def upload(self, array: NDArray[Any]) -> Tensor:
        """Copy `array` to the device without caching it, and without waiting for queued GPU work."""
        tensor = torch.from_numpy(array.copy())  # the copy is contiguous, writable and of exactly this size
        if self.device.type != "cuda":
            return tensor
        with torch.cuda.device(self.device):
            return tensor.pin_memory().to(self.device, non_blocking=True)
