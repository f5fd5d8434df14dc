"""Parsed rows and ready batches, kept between epochs: in memory first, then on disk."""

import os
import shutil
import tempfile
import threading
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

_MOST_ITEMS = 50_000  # Even on disk, each costs about a kilobyte of memory.


@dataclass(frozen=True)
class CacheBudget:
    """For one process."""

    memory_bytes: int
    disk_bytes: int
    folder: str | None = None


@dataclass
class _OnDisk:
    kind: type
    arrays: dict[str, tuple[np.dtype, int, int]]  # dtype, length, position


class Cache:
    """Holds lists of dataclasses of flat arrays. Whatever does not fit is simply not kept.

    The file has no name, so it goes when the process does, however that ends.
    """

    def __init__(self, budget: CacheBudget) -> None:
        self._budget = budget
        self._memory_left, self._disk_left = budget.memory_bytes, budget.disk_bytes
        self._items: dict[Hashable, Sequence[Any]] = {}
        self._file: IO[bytes] | None = None
        self._end = self._count = 0
        self._lock = threading.Lock()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._items

    def put(self, key: Hashable, items: Sequence[Any]) -> None:
        if key in self._items or self._count >= _MOST_ITEMS:
            return
        size = _size(items)
        with self._lock:
            self._count += len(items)
            if size <= self._memory_left:
                self._memory_left -= size
                self._items[key] = items
                return
            if size > self._disk_left:
                self._count -= len(items)
                return
            position, self._end = self._end, self._end + size
            self._disk_left -= size
        try:
            self._items[key] = self._write(items, position)
        except OSError:  # Parsing again gives the same rows.
            self._disk_left = 0

    def get(self, key: Hashable, *, release: bool = False) -> list[Any] | None:
        """With `release`, an item in memory makes way. Without, one on disk moves up if it fits."""
        items = self._items.get(key)
        if items is None:
            return None
        if items and isinstance(items[0], _OnDisk):
            items = [self._read(item) for item in items]
            with self._lock:
                if not release and _size(items) <= self._memory_left:
                    self._memory_left -= _size(items)
                    self._items[key] = items
            return list(items)
        if release:
            with self._lock:
                self._memory_left += _size(self._items.pop(key))
                self._count -= len(items)
        return list(items)

    def _descriptor(self) -> int:
        with self._lock:
            if self._file is None:
                folder = self._budget.folder or tempfile.gettempdir()
                self._disk_left = min(self._disk_left, shutil.disk_usage(folder).free // 2)
                self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
            return self._file.fileno()

    def _write(self, items: Sequence[Any], position: int) -> list[_OnDisk]:
        descriptor, written = self._descriptor(), []
        for item in items:
            written.append(_OnDisk(type(item), {}))
            for name, array in vars(item).items():
                if array.nbytes and os.pwrite(descriptor, array, position) != array.nbytes:
                    raise OSError("the disk is full")
                written[-1].arrays[name] = array.dtype, len(array), position
                position += array.nbytes
        return written

    def _read(self, item: _OnDisk) -> Any:
        arrays = {}
        for name, (dtype, length, position) in item.arrays.items():
            arrays[name] = array = np.empty(length, dtype)
            if length and os.preadv(self._descriptor(), [array.data], position) != array.nbytes:
                raise OSError("the cache file was cut short")
        return item.kind(**arrays)

    def close(self) -> None:
        self._items.clear()
        if self._file is not None:
            self._file.close()


def _size(items: Sequence[Any]) -> int:
    return sum(array.nbytes for item in items for array in vars(item).values())
