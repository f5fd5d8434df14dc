"""Where a worker keeps a step's arrays, and its rows between epochs."""

import tracemalloc
from contextlib import closing

import numpy as np
import pytest

from shardfm.core.memory import CACHE_LINE, aligned_rows, recycling
from shardfm.core.rows import Rows
from shardfm.worker.cache import Cache, CacheBudget

LARGE = 1 << 19, 16


@pytest.mark.parametrize("rows", [16, 1001, LARGE[0]])
def test_rows_start_on_a_cache_line(rows):
    with recycling():
        assert aligned_rows(rows, 16).ctypes.data % CACHE_LINE == 0


def test_memory_is_lent_again_only_when_no_view_of_it_is_left():
    with recycling():
        view = aligned_rows(*LARGE)[:3].ravel()
        address, other = view.ctypes.data, aligned_rows(*LARGE)
        assert other.ctypes.data != address
        del view
        assert aligned_rows(LARGE[0] + 5, 16).ctypes.data == address
        assert aligned_rows(2 * LARGE[0], 16).shape == (2 * LARGE[0], 16)


def test_spare_memory_is_kept_until_recycling_ends():
    tracemalloc.start()
    with recycling():
        size = aligned_rows(*LARGE).nbytes
        kept = tracemalloc.get_traced_memory()[0]
    left = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert left < size <= kept


def test_cached_rows_move_up_from_disk_when_memory_is_released():
    rows = Rows(np.array([0, 100], "u4"), np.arange(100, dtype="u8"), np.ones(1, "f4"))
    with closing(Cache(CacheBudget(memory_bytes=1000, disk_bytes=10_000))) as cache:

        def in_memory(name):
            (once,), (again,) = cache.get(name), cache.get(name)
            assert once.keys.tolist() == rows.keys.tolist()
            return once is again

        for name in "abc":
            cache.put(name, [rows])
        assert list(map(in_memory, "abc")) == [True, False, False]
        cache.get("a", release=True)
        assert list(map(in_memory, "bc")) == [True, False]
