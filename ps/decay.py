"""Weight decay on the whole embedding table at every step, at the cost of the touched rows only.

A penalty for each occurrence barely reaches rare keys, which are the ones that overfit.
"""

import numpy as np

from shardfm.core import simd
from shardfm.core.jit import kernel
from shardfm.ps.index import KeyIndex
from shardfm.ps.rowstore import RowStore

_CHUNK_KEYS = 1 << 16


class Decay:
    """A stored row owes the decay of every step since it was last touched or settled."""

    def __init__(self, index: KeyIndex, store: RowStore) -> None:
        self._index, self._store = index, store
        self._per_step = 0.0
        self.settled = 0  # the step at which no row owed any

    def _owed(self, touched: np.ndarray, step: int) -> np.ndarray:
        idle = step - np.maximum(touched, self.settled).astype(np.float64)
        return np.exp(-self._per_step * idle).astype(np.float32)

    def discount(self, copies: np.ndarray, entries: np.ndarray, step: int) -> None:
        """Bring copies of these entries' rows to after `step`."""
        factors = self._owed(self._index.entries.array["step"][entries], step)
        _scale(copies, np.arange(len(copies), dtype=np.int32), self._store.spec.width, factors)

    def pay(self, vectors: np.ndarray, touched: np.ndarray, step: int) -> None:
        """Bring stored rows, which were last touched at these steps, to after `step`."""
        _scale(self._store.rows.array, vectors, self._store.spec.width, self._owed(touched, step))

    def set_rate(self, rate_scale: float) -> None:
        """The rate changes only between epochs, when nothing is owed."""
        self._per_step = self._store.spec.decay * rate_scale

    def settle(self, step: int) -> None:
        for first in range(0, len(self._index), _CHUNK_KEYS):
            entries = self._index.entries.array[first : min(first + _CHUNK_KEYS, len(self._index))]
            self.pay(entries["vector"].copy(), entries["step"], step)
        self.settled = step


@kernel
def _scale(rows: np.ndarray, where: np.ndarray, width: int, factors: np.ndarray) -> None:
    """rows[where, :width] *= factors, skipping negative `where`."""
    ahead = simd.rows_ahead(width)
    for position in range(len(where)):
        row, coming = where[position], where[min(position + ahead, len(where) - 1)]
        for column in range(0, width * (row >= 0), simd.LANES):
            simd.prefetch(rows, coming, 4 * column)
            left = width - column
            scaled = simd.load(rows, row, column, left) * factors[position]
            simd.store(rows, row, column, left, scaled)
