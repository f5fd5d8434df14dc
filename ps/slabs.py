"""An array that grows without copying."""

import contextlib
import mmap
import sys

import numpy as np
import numpy.typing as npt

_SLAB_BYTES = 2 << 20


class GrowingArray:
    """Zeroed rows in an anonymous mapping. A slab takes memory only once it is written to.

    Linux extends the mapping in place or moves its pages, so kernels see one plain array.
    """

    def __init__(self, dtype: npt.DTypeLike, *row_shape: int) -> None:
        self._row = np.dtype((dtype, row_shape))
        self._mapping = mmap.mmap(-1, _SLAB_BYTES, flags=mmap.MAP_PRIVATE)
        self._view()
        self.used = 0

    def _view(self) -> None:
        self.array = np.frombuffer(self._mapping, self._row, len(self._mapping) // self.row_bytes)

    @property
    def row_bytes(self) -> int:
        return self._row.itemsize

    @property
    def used_bytes(self) -> int:
        return self.used * self.row_bytes

    def reserve(self, more_rows: int) -> None:
        """Make room after the used rows. This replaces `array`."""
        needed = (self.used + more_rows) * self.row_bytes
        if needed <= len(self._mapping):
            return
        size = (needed * 5 // 4 // _SLAB_BYTES + 1) * _SLAB_BYTES
        del self.array
        try:
            self._mapping.resize(size)
        except BufferError, SystemError:  # A view is still held, or this is not Linux.
            old, self._mapping = self._mapping, mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
            self._mapping[: self.used_bytes] = memoryview(old)[: self.used_bytes]
        if sys.platform == "linux":
            with contextlib.suppress(OSError):  # Rows are read at random, which strains the TLB.
                self._mapping.madvise(mmap.MADV_HUGEPAGE)
        self._view()
