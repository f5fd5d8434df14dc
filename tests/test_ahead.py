"""Where a worker's next window is prepared."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from shardfm.worker import ahead


@pytest.mark.parametrize(
    ("cores_busy", "waits", "alone"), [(False, 0, 0), (True, 0, 9), (True, 0.15, 3)]
)
def test_helpers_take_over_when_a_core_is_free_or_storage_is_slow(
    cores_busy, waits, alone, monkeypatch
):
    computed, elapsed = itertools.count(0, 0.1), itertools.count(0, 0.1 + waits)
    clocks = SimpleNamespace(thread_time=computed.__next__, perf_counter=elapsed.__next__)
    monkeypatch.setattr(ahead, "time", clocks)
    with ThreadPoolExecutor(2) as helpers:
        mapped = ahead.Ahead(helpers, cores_busy).map
        results = list(mapped(lambda item: (item, threading.current_thread()), range(9)))
    assert [item for item, _ in results] == list(range(9))
    here = [thread is threading.current_thread() for _, thread in results]
    assert here == [True] * alone + [False] * (9 - alone)
