"""What a model records about each column of its training table, to compare later input with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from shardfm.core.batch import Batch


class ColumnProfile(Struct, frozen=True):
    """Profile `i` describes field `i`. Shares are fractions of the field's entries."""

    name: str
    role: str
    missing_key: int
    missing_share: float
    unseen_share: float  # on validation rows; without any, a Good-Turing estimate
    # An unseen value scores as the count-weighted mean of these keys. A count can be 0.
    reference_keys: bytes  # little-endian uint64
    reference_counts: bytes  # little-endian uint32: occurrences in the training sample
    text_rules: int = 0  # of its categories, from `Schema.get_text_rules`


@dataclass
class ColumnCounts:
    """Entries of scored rows, as float64 [field]: all of them, the unseen and the missing."""

    total: np.ndarray
    unseen: np.ndarray
    missing: np.ndarray

    @staticmethod
    def create_zeros(field_count: int) -> ColumnCounts:
        return ColumnCounts(*np.zeros((3, field_count)))

    def __add__(self, other: ColumnCounts) -> ColumnCounts:
        return ColumnCounts(
            self.total + other.total, self.unseen + other.unseen, self.missing + other.missing
        )

    def add_batch(self, batch: Batch, missing_keys: np.ndarray, unseen_fields: np.ndarray) -> None:
        """`unseen_fields` has the field of each unseen key of `batch`, and -1 for other keys."""
        if not len(batch.keys):
            return
        field_count, is_unseen = len(self.total), unseen_fields >= 0
        if len(batch.fields):
            self.total += np.bincount(batch.fields, minlength=field_count)
        else:
            self.total += len(batch)
        self.unseen += np.bincount(unseen_fields[is_unseen], batch.counts[is_unseen], field_count)
        indices = np.minimum(batch.keys.searchsorted(missing_keys), len(batch.keys) - 1)
        self.missing += batch.counts[indices] * (batch.keys[indices] == missing_keys)

    @property
    def unseen_shares(self) -> np.ndarray:
        return self.unseen / np.maximum(self.total, 1)

    @property
    def missing_shares(self) -> np.ndarray:
        return self.missing / np.maximum(self.total, 1)

    def to_sums(self) -> dict[str, float]:
        """The unseen and total counts as named sums, which workers' reports add up."""
        arrays = {"entries": self.total, "unseen": self.unseen}
        return {
            f"{name}.{field}": count
            for name, counts in arrays.items()
            for field, count in enumerate(counts.tolist())
        }


def extract_unseen_shares(sums: Mapping[str, float], field_count: int) -> tuple[float, ...]:
    """Each field's unseen share from added `ColumnCounts.to_sums`; empty if nothing was counted."""
    if not sums.get("entries.0"):
        return ()
    return tuple(sums[f"unseen.{i}"] / max(sums[f"entries.{i}"], 1) for i in range(field_count))


def set_unseen_shares(
    profile: Sequence[ColumnProfile], shares: Sequence[float]
) -> tuple[ColumnProfile, ...]:
    """Replace the estimates in `profile` by measured `shares`, unless those are empty."""
    if not shares:
        return tuple(profile)
    pairs = zip(profile, shares, strict=True)
    return tuple(replace(column, unseen_share=share) for column, share in pairs)
