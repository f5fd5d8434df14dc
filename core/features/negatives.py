"""Negatives for a log that holds only positives."""

from dataclasses import dataclass

import numpy as np

from shardfm.core.features.encoder import Encoder
from shardfm.core.keys import mix
from shardfm.core.rows import Rows

MAX_POOL = 1 << 22


def pool_of(keys: np.ndarray) -> np.ndarray:
    """Distinct keys. They are hashes, so the lowest are a fair sample of too many."""
    return np.unique(keys)[:MAX_POOL]


@dataclass(frozen=True)
class Negatives:
    encoder: Encoder
    pool: np.ndarray  # the ascending keys of the column that is replaced

    @staticmethod
    def field(encoder: Encoder) -> int:
        schema = encoder.schema
        return [column.name for column in schema.columns].index(str(schema.negative_column))

    def add(self, rows: Rows, numbers: np.ndarray) -> tuple[Rows, np.ndarray]:
        """Follow each positive by copies that have other values of the column, drawn evenly.

        Returns the new rows and the input row of each. A draw depends on that number alone.
        """
        copies = 1 + self.encoder.schema.negatives * (rows.labels > 0)
        origins = np.repeat(np.arange(len(rows)), copies)
        draw = np.arange(len(origins)) - np.repeat(np.cumsum(copies) - copies, copies)
        rows, numbers, drawn = rows.take(origins), numbers[origins], np.flatnonzero(draw)
        if not len(rows.groups):  # A row and its negatives are one group.
            rows.groups = mix(numbers.astype(np.uint64))

        entries = rows.offsets[drawn][:, None] + np.arange(self.encoder.fixed_entries)
        keys, field = rows.keys[entries], self.field(self.encoder)
        dice = mix(mix(numbers[drawn].astype(np.uint64)) + draw[drawn].astype(np.uint64))
        picks = (dice % np.uint64(len(self.pool) - 1)).astype(np.intp)
        keys[:, field] = self.pool[picks + (self.pool[picks] >= keys[:, field])]  # Never its own.
        self.encoder.cross(keys)
        rows.keys[entries], rows.labels[drawn] = keys, 0
        return rows, numbers
