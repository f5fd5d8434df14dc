"""Preparing the next item while the one before is used, where that gains anything."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor

_START_SECONDS = 0.25  # Waiting for another thread to load a kernel says nothing about storage.


class Ahead:
    def __init__(self, helpers: Executor, cores_busy: bool) -> None:
        """With `cores_busy`, the caller prepares items itself until storage proves slow."""
        self._helpers, self._alone = helpers, cores_busy
        self._computed = self._elapsed = 0.0

    def _timed[S, T](self, prepare: Callable[[S], T], item: S) -> T:
        computed, elapsed = time.thread_time(), time.perf_counter()
        ready = prepare(item)
        self._computed += time.thread_time() - computed
        self._elapsed += time.perf_counter() - elapsed
        self._alone = self._elapsed < 1.5 * self._computed + _START_SECONDS
        return ready

    def map[S, T](self, prepare: Callable[[S], T], items: Iterable[S]) -> Iterator[T]:
        """Items are prepared in order, one at a time."""
        items = iter(items)
        while self._alone and (item := next(items, None)) is not None:
            yield self._timed(prepare, item)
        futures = (self._helpers.submit(prepare, item) for item in items)
        future = next(futures, None)
        while future is not None:
            ready = future.result()
            future = next(futures, None)
            yield ready
