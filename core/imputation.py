"""Scoring a value that training never saw as a typical value of its column.

Zeros would be wrong: a model learns other columns' effects partly as interactions with this one,
and a zero embedding removes them. A key is unseen if all of its weights are zero and it is not a
reference key of the profile, so the rule also holds for exports, which omit rows of zeros.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from shardfm.core.batch import Batch
from shardfm.core.jit import inlined, kernel
from shardfm.core.layers.embedding import field_at
from shardfm.core.profile import ColumnCounts, ColumnProfile
from shardfm.core.rows import Rows
from shardfm.core.specs import EMBEDDING, LINEAR
from shardfm.core.store import ReadableStore, Weights

SUBSTITUTE_COUNT = 8
_MIN_SUBSTITUTE_OCCURRENCES = 4  # The pair weights of rarer keys are close to zero anyway.
_NO_EMBEDDINGS = np.empty((0, 0), np.float32)
_KNOWN, _UNASSIGNED = -1, -2


class Imputer:
    """Reads the reference keys from `store` on first use, so its weights must not change."""

    def __init__(self, profile: Sequence[ColumnProfile], store: ReadableStore) -> None:
        self.profile, self._store = profile, store
        self._keys = [np.frombuffer(column.reference_keys, "<u8") for column in profile]
        self._counts = [np.frombuffer(column.reference_counts, "<u4") for column in profile]
        self._missing_keys = np.array([column.missing_key for column in profile], np.uint64)

    @cached_property
    def reference_keys(self) -> np.ndarray:
        """Those of all fields, ascending."""
        return np.unique(np.concatenate(self._keys))

    @cached_property
    def typical_weights(self) -> Weights:
        """float32 [field, width] for the linear and embedding tables."""
        pulled = {EMBEDDING: _NO_EMBEDDINGS} | self._store.pull(self.reference_keys)
        typical = {
            name: np.zeros((len(self.profile), pulled[name].shape[1]), np.float32)
            for name in (LINEAR, EMBEDDING)
        }
        for field, (keys, counts) in enumerate(zip(self._keys, self._counts, strict=True)):
            indices = self.reference_keys.searchsorted(keys)
            for name, rows in typical.items():
                if rows.size and counts.any():
                    rows[field] = (pulled[name][indices] * counts[:, None]).sum(0) / counts.sum()
        return typical

    @cached_property
    def substitutes(self) -> np.ndarray:
        """uint64 [SUBSTITUTE_COUNT, field]: reference keys in proportion to their counts, or 0."""
        substitutes = np.zeros((SUBSTITUTE_COUNT, len(self.profile)), np.uint64)
        quantiles = (np.arange(SUBSTITUTE_COUNT) + 0.5) / SUBSTITUTE_COUNT
        for field, (keys, counts) in enumerate(zip(self._keys, self._counts, strict=True)):
            if counts.max(initial=0) >= _MIN_SUBSTITUTE_OCCURRENCES:
                substitutes[:, field] = keys[counts.cumsum().searchsorted(quantiles * counts.sum())]
        return substitutes

    def fill(self, batch: Batch, weights: Weights, counts: ColumnCounts | None) -> np.ndarray:
        """Overwrite the pulled rows of unseen keys with their fields' typical weights.

        Returns int32 [key]: an unseen key's field, otherwise -1. Adds the batch to `counts`.
        """
        unseen_fields, typical = np.empty(len(batch.keys), np.int32), self.typical_weights
        _fill_unseen_rows(
            (batch.offsets, batch.index, batch.fields, batch.keys),
            self.reference_keys,
            (typical[LINEAR], typical[EMBEDDING]),
            (weights[LINEAR], weights.get(EMBEDDING, _NO_EMBEDDINGS)),
            unseen_fields,
        )
        if counts:
            counts.add_batch(batch, self._missing_keys, unseen_fields)
        return unseen_fields

    def substitute(
        self, batch: Batch, counts: ColumnCounts | None
    ) -> tuple[np.ndarray, list[Rows]]:
        """For Poly2, whose pair weights have no mean row: its scores are averaged instead.

        Returns the indices of the rows with an unseen key, and one copy of those rows for each
        substitute of that key.
        """
        unseen_fields = self.fill(batch, self._store.pull(batch.keys), counts)
        is_replaced = (unseen_fields >= 0) & (self.substitutes[0, unseen_fields] != 0)
        rows, variants = batch.rows(), []
        row_indices = np.flatnonzero(rows.having(is_replaced[batch.index]))
        for substitutes in self.substitutes if len(row_indices) else ():
            rows.keys = np.where(is_replaced, substitutes[unseen_fields], batch.keys)[batch.index]
            variants.append(rows.take(row_indices))
        return row_indices, variants


@inlined
def find_key(sorted_keys: np.ndarray, key: np.uint64) -> int:
    """The index of `key` in `sorted_keys`, or -1."""
    low, length = 0, len(sorted_keys)
    while length > 1:
        half = length >> 1
        low += half * (sorted_keys[np.uint64(low + half)] <= key)
        length -= half
    return low if length and sorted_keys[np.uint64(low)] == key else -1


@kernel
def _fill_unseen_rows(
    batch: tuple[np.ndarray, ...],
    reference_keys: np.ndarray,
    typical: tuple[np.ndarray, np.ndarray],
    pulled: tuple[np.ndarray, np.ndarray],
    unseen_fields: np.ndarray,
) -> None:
    """`typical` is [field, width] and `pulled` is [key, width], each as (linear, embedding)."""
    offsets, index, fields, keys = batch
    (typical_linear, typical_embedding), (linear, embedding) = typical, pulled
    unseen_count = 0
    for key_index in range(len(keys)):
        is_unseen = linear[key_index, 0] == 0
        for column in range(embedding.shape[1] if is_unseen else 0):
            is_unseen &= embedding[key_index, column] == 0
        is_unseen = is_unseen and find_key(reference_keys, keys[key_index]) < 0
        unseen_fields[key_index] = _UNASSIGNED if is_unseen else _KNOWN
        unseen_count += is_unseen
    for row in range(len(offsets) - 1 if unseen_count else 0):
        for entry in range(offsets[row], offsets[row + 1]):
            target = index[entry]
            if unseen_fields[target] == _UNASSIGNED:
                field = field_at(fields, entry, offsets[row])
                unseen_fields[target], linear[target, 0] = field, typical_linear[field, 0]
                for column in range(embedding.shape[1]):
                    embedding[target, column] = typical_embedding[field, column]
