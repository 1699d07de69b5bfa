import numpy as np

from longflow.sampling import DeviceCache
from support.sampling import CPU


def test_cache_reads_once_and_evicts_least_recently_used():
    cache, read_keys = DeviceCache(CPU, capacity_bytes=250), []

    def load(key, size=100):
        def read_array():
            read_keys.append(key)
            return np.full(size, key, np.uint8)

        assert cache.load(key, read_array).tolist() == [key] * size

    for key in 1, 2, 1, 3, 1, 2:
        load(key)
    load(4, size=300)  # over the capacity, so it is not cached and evicts nothing
    load(1)
    assert read_keys == [1, 2, 3, 2, 4]
