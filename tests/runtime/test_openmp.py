import pytest

from longflow.runtime.openmp import run_on_torch_threads


def test_each_item_is_processed_once_and_errors_propagate():
    processed = []
    run_on_torch_threads(processed.append, range(1000))
    assert sorted(processed) == list(range(1000))
    with pytest.raises(ZeroDivisionError):
        run_on_torch_threads(lambda divisor: 1 / divisor, [2, 1, 0])
