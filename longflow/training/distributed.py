"""Data-parallel training under `torchrun`. Only the main process (rank 0) writes files and logs.

Without torchrun the world size is 1, and the collectives do nothing.
"""

import os
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar, cast

import cv2
import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.distributed_c10d import PrefixStore, Store
from torch.distributed.rendezvous import rendezvous

from longflow.errors import LongflowError
from longflow.runtime import thread_pool
from longflow.runtime.cuda_graph import run_outside_graph
from longflow.runtime.devices import DeviceConfig, select_device_config
from longflow.runtime.parent_death import exit_with_parent

Result = TypeVar("Result")

COLLECTIVE_TIMEOUT = timedelta(hours=6)  # the other processes wait while the main process validates a stage
ERROR_REPORT_DELAY_SECONDS = 10


def get_world_size() -> int:
    """Return the number of training processes."""
    return dist.get_world_size() if dist.is_initialized() else 1


def get_rank() -> int:
    """Return the index of this process."""
    return dist.get_rank() if dist.is_initialized() else 0


def is_main_process() -> bool:
    """Return whether this process has rank 0."""
    return get_rank() == 0


def get_cores_per_process() -> int:
    """Return the number of this machine's CPUs that each training process may use."""
    return max(thread_pool.CPU_COUNT // _get_local_world_size(), 1)


def run_on_main_process(function: Callable[[], Result]) -> Result:
    """Call `function` on the main process, and broadcast its result to all processes."""
    results: list[Any] = [function() if is_main_process() else None]
    if dist.is_initialized():
        with _translate_communication_errors():
            dist.broadcast_object_list(results, src=0, device=torch.device("cpu"))
    return cast(Result, results[0])


def all_reduce_mean(tensor: Tensor) -> Tensor:
    """Return the mean of `tensor` over all processes, without a gradient. All must call in the same order."""
    if not dist.is_initialized():
        return tensor
    mean = tensor.detach() / get_world_size()
    with _translate_communication_errors():
        run_outside_graph(lambda: dist.all_reduce(mean))
    return mean


def all_reduce_mean_inplace(tensors: Sequence[Tensor]) -> None:
    """Replace each tensor with its mean over all processes, in a single collective."""
    if dist.is_initialized():
        means = all_reduce_mean(torch.cat([tensor.flatten() for tensor in tensors]))
        for tensor, mean in zip(tensors, means.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(mean.view_as(tensor))


@contextmanager
def joined(precision: str = "auto", device: str = "auto") -> Iterator[DeviceConfig]:
    """Join torchrun's process group, if there is one, and yield the device config of this process."""
    if not dist.is_torchelastic_launched():
        yield select_device_config(precision, device)
        return
    exit_with_parent()
    store = _init_process_group()
    try:
        with ExitStack() as redirections:
            if not is_main_process():
                null_file = redirections.enter_context(Path(os.devnull).open("w", errors="ignore"))
                redirections.enter_context(redirect_stdout(null_file))
                redirections.enter_context(redirect_stderr(null_file))
            _limit_thread_counts()
            yield _assign_local_gpu(select_device_config(precision, device))
    except (Exception, KeyboardInterrupt) as error:
        if _register_failure(store) == 1:
            raise
        # When any process exits, torchrun stops the others, which would truncate the first error message.
        with suppress(KeyboardInterrupt):
            time.sleep(ERROR_REPORT_DELAY_SECONDS if isinstance(error, Exception) else 0)
        raise SystemExit(1) from None
    dist.destroy_process_group()


def _init_process_group() -> Store:
    rendezvous_store, rank, world_size = next(rendezvous("env://"))
    if world_size == int(os.environ["LOCAL_WORLD_SIZE"]):
        # On a single machine, bind to loopback: both backends would accept connections from any host.
        for variable in "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME":
            os.environ.setdefault(variable, socket.if_indextoname(1))
    store = PrefixStore(f"attempt {os.environ['TORCHELASTIC_RESTART_COUNT']}", rendezvous_store)
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    dist.init_process_group(
        backend, store=store, rank=rank, world_size=world_size, timeout=COLLECTIVE_TIMEOUT
    )
    return store


def _get_local_world_size() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", "1")) if dist.is_initialized() else 1


def _limit_thread_counts() -> None:
    if _get_local_world_size() > 1:
        core_count = get_cores_per_process()
        thread_pool.set_thread_count(core_count)
        cv2.setNumThreads(core_count)
        if os.environ["OMP_NUM_THREADS"] == "1":  # torchrun's default, regardless of the number of cores
            torch.set_num_threads(core_count)


def _assign_local_gpu(hardware: DeviceConfig) -> DeviceConfig:
    if hardware.device.type != "cuda":
        return hardware
    process_count = _get_local_world_size()
    gpu_count = torch.cuda.device_count() if hardware.device.index is None else 1
    if process_count > gpu_count:
        raise LongflowError(
            f"{process_count} processes need a GPU each, and device {hardware.device} provides {gpu_count}. "
            "Lower --nproc-per-node, or select GPUs with CUDA_VISIBLE_DEVICES."
        )
    local_device = torch.device("cuda", hardware.device.index or int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(local_device)
    return replace(hardware, device=local_device)


def _register_failure(store: Store) -> int:
    """Return the number of processes that have failed, including this one."""
    with suppress(dist.DistError):  # the machine that hosts the store may be the one that failed
        return store.add("failures", 1)
    return 1


@contextmanager
def _translate_communication_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise LongflowError(
            f"Lost the connection to another process; run the command again to resume. ({error})"
        ) from error
