"""Forgetting keys that have been idle for long, and closing the gaps that they leave."""

import numpy as np

from shardfm.core.sharding import ShardSpec
from shardfm.ps.index import KeyIndex
from shardfm.ps.slabs import GrowingArray

_MARKS = 8  # within the idle time, so a key outstays it by an eighth at most
_CHUNK_BYTES = 4 << 20


class Idleness:
    """Entries hold the step that last touched them, so marks turn a number of rows into a step."""

    def __init__(self, spec: ShardSpec) -> None:
        self._rows, self._until = spec.idle_rows, spec.idle_until
        self.marks: dict[int, int] = {}  # rows seen, by step

    def mark(self, step: int, rows_seen: int) -> int:
        """Note a moment. Returns the last step whose keys are now idle, or 0 if that is no news."""
        latest = self.marks[max(self.marks)] if self.marks else -self._rows
        if not self._rows or rows_seen - latest < self._rows / _MARKS:
            return 0
        self.marks[step] = rows_seen
        past = [old for old, rows in self.marks.items() if rows_seen - rows >= self._rows]
        for old in past:
            del self.marks[old]
        return max(past, default=0)

    def after_epoch(self) -> int:
        """The same for idle runs. Only after an epoch has every key of this run been touched."""
        until, self._until = self._until, 0
        return until


def evict(until: int, index: KeyIndex, linear: GrowingArray, vectors: GrowingArray | None) -> None:
    """Drop the keys that no step after `until` has touched. Later keys take their memory."""
    entries = index.entries.array[: len(index)]
    kept = entries["step"] > until
    if kept.all():
        return
    if vectors is not None:
        rows = entries["vector"]
        admitted = rows >= 0
        kept_rows = np.zeros(vectors.used, bool)
        kept_rows[rows[kept & admitted]] = True
        rows[admitted] = np.cumsum(kept_rows, dtype=np.int32)[rows[admitted]] - 1
        _close_gaps(vectors, kept_rows)
    _close_gaps(linear, kept)
    _close_gaps(index.entries, kept)
    index.rebuild()


def _close_gaps(rows: GrowingArray, kept: np.ndarray) -> None:
    size, used = max(1, _CHUNK_BYTES // rows.row_bytes), 0
    for first in range(0, len(kept), size):
        chunk = rows.array.take(first + np.flatnonzero(kept[first : first + size]), axis=0)
        rows.array[used : used + len(chunk)] = chunk
        used += len(chunk)
    rows.array[used : rows.used] = 0  # New rows count on that.
    rows.used = used
