"""The time for which the training device has no batch to train on."""

import time
from collections.abc import Generator, Iterator
from typing import Any, TypeVar

import torch

Item = TypeVar("Item")


class WaitTimer:
    """Measures waits on the device's own timeline: a GPU works through its queue while the host waits."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._intervals: list[tuple[Any, Any]] = []

    def track(self, items: Iterator[Item]) -> Generator[Item, None, None]:
        """Yield `items`, and record the wait for each."""
        start = self._record_time()
        for item in items:
            self._intervals.append((start, self._record_time()))
            yield item
            start = self._record_time()

    def pop_seconds(self) -> float:
        """Return the seconds waited since the previous call. A GPU must be synchronized first."""
        intervals, self._intervals = self._intervals, []
        if self._device.type == "cuda":
            return float(sum(start.elapsed_time(end) for start, end in intervals) / 1000)
        return float(sum(end - start for start, end in intervals))

    def _record_time(self) -> Any:
        if self._device.type != "cuda":
            return time.monotonic()
        return torch.cuda.current_stream(self._device).record_event(torch.cuda.Event(enable_timing=True))
