"""CUDA graph capture and replay. Python takes longer to launch a small kernel than a GPU takes to run it."""

import math
import threading
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from typing import Any, Generic, ParamSpec, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_map_only  # no public equivalent; pyproject bounds torch

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

WARMUP_CALLS = 2  # libraries select and compile their kernels in these, and a single call captures nothing
MAX_IMAGE_ELEMENTS = 3 * 1920 * 1088  # larger images saturate a GPU without a graph

# A capture has a single set of input buffers, and starting one would corrupt another that is in progress.
_LOCK = threading.Lock()
_active_capture: ContextVar["_Capture | None"] = ContextVar("active_capture", default=None)


class CudaGraphFunction(Generic[Arguments, Result]):
    """A wrapper that captures `function` after consecutive calls with equal shapes. On a CPU it only calls.

    `function` may depend only on its arguments and the weights of `network`, and must not synchronize.
    Arguments and results are tensors and constants, nested in tuples, lists and dictionaries.
    A graph has a private memory pool, so none is captured if the first tensor has over `max_elements`.
    """

    def __init__(
        self, function: Callable[Arguments, Result], network: nn.Module, max_elements: float = math.inf
    ) -> None:
        self._function, self._network, self._max_elements = function, network, max_elements
        self._signature: object = None
        self._thread_state = _ThreadState()
        self._capture: _Capture | None = None

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        """Return the result of `function`, replaying its graph if there is one for these shapes."""
        leaves, tree_spec = tree_flatten((args, kwargs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        if not tensors[0].is_cuda or tensors[0].numel() > self._max_elements:
            return self._function(*args, **kwargs)
        signature = (
            tree_spec,
            torch.is_inference_mode_enabled(),
            [(leaf.shape, leaf.dtype) if isinstance(leaf, Tensor) else leaf for leaf in leaves],
            [weight.data_ptr() for weight in self._network.parameters()],
        )
        with _LOCK, torch.cuda.device(tensors[0].device):
            if signature != self._signature:
                self._signature, self._thread_state, self._capture = signature, _ThreadState(), None
            self._thread_state.call_count += 1
            if self._capture is None and self._thread_state.call_count <= WARMUP_CALLS:
                return self._function(*args, **kwargs)
            self._capture = self._capture or _Capture(self._function, (args, kwargs))
            return cast(Result, self._capture.replay(tensors))


def run_outside_graph(action: Callable[[], object]) -> None:
    """Run an in-place `action` that a graph should not contain, such as a collective operation.

    An active capture is split here, and each replay calls `action` between the two graphs.
    """
    if (capture := _active_capture.get()) is None:
        action()
    else:
        capture.split_graph(action)


def retain_for_graph(value: Result) -> Result:
    """Return `value`, a cached tensor, and keep it alive for an active capture, whose replays read it."""
    if (capture := _active_capture.get()) is not None:
        capture.retained_values.append(value)
    return value


class _ThreadState(threading.local):
    call_count = 0  # cuDNN initializes once per thread, which it cannot do during a capture


class _Capture:
    def __init__(self, function: Callable[..., Any], arguments: Any) -> None:
        args, kwargs = static_arguments = _clone_tensors(arguments)
        self._static_inputs = [leaf for leaf in tree_flatten(static_arguments)[0] if isinstance(leaf, Tensor)]
        self._segments: list[Callable[[], object]] = []
        self.retained_values: list[object] = []
        self._stream, self._pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
        # Weights in autocast's cache are freed when its block exits, and would miss later updates.
        torch.clear_autocast_cache()
        token = _active_capture.set(self)
        try:
            with ExitStack() as self._graph_context:
                self._start_graph()
                self._static_result = function(*args, **kwargs)
        finally:
            _active_capture.reset(token)
        torch.clear_autocast_cache()

    def split_graph(self, action: Callable[[], object]) -> None:
        self._graph_context.close()
        self._segments.append(action)
        self._start_graph()

    def replay(self, tensors: list[Tensor]) -> Any:
        for static_input, tensor in zip(self._static_inputs, tensors, strict=True):
            static_input.copy_(tensor)
        for segment in self._segments:
            segment()
        return _clone_tensors(self._static_result)

    def _start_graph(self) -> None:
        graph = torch.cuda.CUDAGraph()
        self._segments.append(graph.replay)
        # thread_local: other threads pin the next batches during the capture.
        context = torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local")
        self._graph_context.enter_context(context)


def _clone_tensors(tree: Any) -> Any:
    return tree_map_only(Tensor, torch.clone, tree)
