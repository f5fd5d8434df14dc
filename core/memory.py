"""Allocation that suits a loop over arrays of a few megabytes."""

import ctypes
import functools
import gc
import os
import platform
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import numpy as np

CACHE_LINE = 64
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_LARGE_FLOATS = 1 << 22  # glibc hands blocks of twice this size back, whatever it is told.
_spare_blocks: ContextVar[list[np.ndarray] | None] = ContextVar("spare_blocks", default=None)


@contextmanager
def recycling() -> Iterator[None]:
    """Within this, the thread's large rows reuse the memory of those that have been freed."""
    token = _spare_blocks.set([])
    try:
        yield
    finally:
        _spare_blocks.reset(token)


def _floats(size: int) -> np.ndarray:
    if size < _LARGE_FLOATS or (spare := _spare_blocks.get()) is None:
        return np.empty(size, np.float32)
    if not spare or len(block := spare.pop()) < size:
        block = np.empty(size + size // 8, np.float32)
    lent = np.frombuffer(block.data, np.float32, size)  # Views hold this array, not the block.
    weakref.finalize(lent, spare.append, block)
    return lent


def aligned_rows(rows: int, width: int) -> np.ndarray:
    """Uninitialised float32 rows that start on a cache line, so 16 floats are one fetch."""
    if rows * width < 256:  # Finding the address would take longer than it saves.
        return np.empty((rows, width), np.float32)
    size = rows * width
    buffer = _floats(size + CACHE_LINE // 4)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(buffer.data)) % CACHE_LINE // 4
    return buffer[start : start + size].reshape(rows, width)


def zeroed_rows(rows: int, width: int) -> np.ndarray:
    zeroed = aligned_rows(rows, width)
    zeroed.view(np.uint8).fill(0)  # As bytes, numpy uses memset.
    return zeroed


def reuse_freed_memory() -> None:
    """Stop glibc from returning each step's arrays to the kernel and faulting them in again,
    and Python's collector from walking numba's many objects every few steps.

    This affects the whole process, so only entry points that own theirs call it.
    """
    gc.set_threshold(50_000)
    if platform.system() == "Linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3
        libc.mallopt(top_pad, 64 << 20)  # Only this keeps the heaps of other threads.
        libc.mallopt(trim_threshold, 128 << 20)
        libc.mallopt(mmap_threshold, 32 << 20)


@functools.cache
def usable_memory() -> int:
    """The bytes that tables may fill on this machine or in this container, leaving some room."""
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        total = min(total, int(limit))
    return total * 4 // 5
