"""Rows as readers produce them, before they are shuffled into batches."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from shardfm.core.jit import kernel


def _absent(dtype: type) -> Any:
    empty: np.ndarray = np.empty(0, dtype)
    return field(default_factory=lambda: empty)


@dataclass
class Rows:
    """Row r holds entries offsets[r] to offsets[r + 1]. An empty array stands for its default."""

    offsets: np.ndarray  # uint32
    keys: np.ndarray  # uint64 per entry, mixed
    labels: np.ndarray  # float32 per row; 0 or 1 for classification
    values: np.ndarray = _absent(np.float32)  # per entry; by default 1
    fields: np.ndarray = _absent(np.uint16)  # per entry; by default its position in the row
    weights: np.ndarray = _absent(np.float32)  # per row; by default 1
    groups: np.ndarray = _absent(np.uint64)  # per row; by default none

    def __len__(self) -> int:
        return len(self.labels)

    @staticmethod
    def empty() -> Rows:
        return Rows(np.zeros(1, np.uint32), np.empty(0, np.uint64), np.empty(0, np.float32))

    def positions(self) -> np.ndarray:
        """Each entry's position in its row."""
        starts = np.repeat(self.offsets[:-1], np.diff(self.offsets))
        return np.arange(len(self.keys), dtype=np.uint32) - starts

    def having(self, marked: np.ndarray) -> np.ndarray:
        """A mask of the rows that hold any of the entries in a mask."""
        rows = np.zeros(len(self), bool)
        rows[self.offsets.searchsorted(np.flatnonzero(marked), "right") - 1] = True
        return rows

    def spelt_out(self) -> Rows:
        """The same rows, with a value and a field for every entry."""
        return replace(
            self,
            values=self.values if len(self.values) else np.ones(len(self.keys), np.float32),
            fields=self.fields if len(self.fields) else self.positions().astype(np.uint16),
        )

    def spans(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the chosen rows start here, and their offsets once packed together."""
        starts = self.offsets.take(chosen)
        return starts, offsets_of(self.offsets[1:].take(chosen) - starts)

    def take(self, chosen: np.ndarray) -> Rows:
        """A copy of the rows with the given numbers, in that order."""
        starts, offsets = self.spans(chosen)
        return Rows(
            offsets,
            pack(self.keys, starts, offsets),
            self.labels.take(chosen),
            pack(self.values, starts, offsets),
            pack(self.fields, starts, offsets),
            pick(self.weights, chosen),
            pick(self.groups, chosen),
        )

    def normalize(self) -> None:
        """Scale each row's values to unit length."""
        row_of = np.repeat(np.arange(len(self)), np.diff(self.offsets))
        values = self.values.astype(np.float64) if len(self.values) else np.ones(len(self.keys))
        lengths = np.sqrt(np.bincount(row_of, values * values, len(self)))
        self.values = (values / np.where(lengths > 0, lengths, 1)[row_of]).astype(np.float32)

    def group_starts(self) -> np.ndarray:
        """The first row of each run of rows with one group key."""
        return np.flatnonzero(np.r_[len(self) > 0, self.groups[1:] != self.groups[:-1]])


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.uint32)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def pick(array: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """array[chosen], unless the array is absent."""
    return array.take(chosen) if len(array) else array


def pack(per_entry: np.ndarray, starts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The entries of the rows that `Rows.spans` gave, unless the array is absent."""
    packed = np.empty(offsets[-1] if len(per_entry) else 0, per_entry.dtype)
    if len(packed):
        _pack(per_entry, starts, offsets, packed)
    return packed


@kernel
def _pack(source: np.ndarray, starts: np.ndarray, offsets: np.ndarray, target: np.ndarray) -> None:
    for row in range(len(starts)):
        first, start = np.uint64(offsets[row]), np.uint64(starts[row])
        for position in range(np.uint64(offsets[row + 1]) - first):
            target[first + position] = source[start + position]


def concatenate(parts: Sequence[Rows]) -> Rows:
    if len(parts) <= 1:
        return parts[0] if parts else Rows.empty()
    defaults = {
        "values": lambda part: np.ones(len(part.keys), np.float32),
        "fields": lambda part: part.positions().astype(np.uint16),
        "weights": lambda part: np.ones(len(part), np.float32),
        "groups": lambda part: np.zeros(len(part), np.uint64),
    }
    optional = {
        name: np.concatenate(
            [getattr(p, name) if len(getattr(p, name)) else fill(p) for p in parts]
        )
        for name, fill in defaults.items()
        if any(len(getattr(part, name)) for part in parts)
    }
    return Rows(
        offsets_of(np.concatenate([part.offsets[1:] - part.offsets[:-1] for part in parts])),
        np.concatenate([part.keys for part in parts]),
        np.concatenate([part.labels for part in parts]),
        **optional,
    )
