from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from longflow.io.locking import LockHeldError, lock_directory


def test_lock_excludes_second_holder_and_leaves_no_file(tmp_path):
    directory = tmp_path / "new"
    with lock_directory(directory):
        for _ in range(2):  # a rejected attempt must not delete the holder's lock file
            with pytest.raises(LockHeldError, match=str(directory)), lock_directory(directory):
                pass
    with lock_directory(directory):
        pass
    assert list(directory.iterdir()) == []


def test_waiter_acquires_lock_after_another_thread_releases_it(tmp_path):
    with ThreadPoolExecutor(1) as pool, ExitStack() as waiter:
        with lock_directory(tmp_path):
            acquired = pool.submit(waiter.enter_context, lock_directory(tmp_path, wait=True))
            with pytest.raises(TimeoutError):
                acquired.result(0.1)
        acquired.result(60)
        with pytest.raises(LockHeldError), lock_directory(tmp_path):
            pass
