import numpy as np
import pytest

from longflow.dataset.scheduling.dask_worker import WorkerInfo
from longflow.dataset.scheduling.dispatcher import allocate_resources
from longflow.render.protocol import ResourceAllocation


@pytest.mark.parametrize("worker_count", range(1, 10))
def test_workers_on_one_host_divide_cores_and_gpus(worker_count):
    workers = {
        f"w{index}": WorkerInfo("a", frozenset(range(8)), (None,), "") for index in range(worker_count)
    }
    workers["other host"] = WorkerInfo("b", frozenset(range(8)), (None,), "")
    workers["batch job"] = WorkerInfo("a", frozenset(range(8, 14)), ("4",), "")
    allocations = allocate_resources(workers, dict.fromkeys(workers, 8) | {"other host": 3})
    assert allocations.pop("other host") == ResourceAllocation(3)
    assert allocations.pop("batch job") == ResourceAllocation(6)
    assert sum(allocation.threads for allocation in allocations.values()) == max(worker_count, 8)
    assigned_gpus = [
        gpu for allocation in allocations.values() for gpu in allocation.select_gpus([0, 1, 2, 3])
    ]
    assert len(assigned_gpus) == max(worker_count, 4)
    assert np.ptp(np.bincount(assigned_gpus, minlength=4)) <= 1
