"""Every pair of a row's entries: how many there are, and Poly2's keys for them."""

import numpy as np

from shardfm.core.batch import Batch, make_batch
from shardfm.core.errors import ShardfmError
from shardfm.core.jit import kernel
from shardfm.core.keys import mix
from shardfm.core.rows import Rows, offsets_of

MAX_PAIRED_FEATURES = 2048
_MAX_BATCH_PAIRS = 1 << 27
PAIR_SALT = np.uint64(0x9E3779B97F4A7C15)  # Saved models depend on it.


def pair_counts(batch: Batch) -> np.ndarray:
    lengths = np.diff(batch.offsets).astype(np.int64)
    if (longest := lengths.max(initial=0)) > MAX_PAIRED_FEATURES:
        raise ShardfmError(
            f"a row has {longest:,} features, but poly2 and afm visit every pair and take up to "
            f"{MAX_PAIRED_FEATURES:,}. fm, hofm and nfm take rows of any length"
        )
    return lengths * (lengths - 1) // 2


def with_pair_keys(batch: Batch) -> Batch:
    """The batch with one more entry for each pair, whose value is the product of the two."""
    lengths = np.diff(batch.offsets) + pair_counts(batch)
    if (size := int(lengths.sum())) > _MAX_BATCH_PAIRS:
        raise ShardfmError(f"a worker's batch has {size:,} pairs of features: lower ml.batch.size")
    keys, values = np.empty(size, np.uint64), np.empty(size * bool(len(batch.values)), np.float32)
    _write_pairs(batch.offsets, batch.keys[batch.index], batch.values, keys, values)
    return make_batch(
        Rows(
            offsets_of(lengths),
            keys,
            batch.labels,
            values,
            weights=batch.weights,
            groups=batch.groups,
        )
    )


@kernel
def _write_pairs(
    offsets: np.ndarray,
    keys: np.ndarray,
    values: np.ndarray,
    all_keys: np.ndarray,
    all_values: np.ndarray,
) -> None:
    place = 0
    for row in range(len(offsets) - 1):
        for i in range(offsets[row], offsets[row + 1]):
            for j in range(offsets[row], i + 1):
                lower, higher = min(keys[i], keys[j]), max(keys[i], keys[j])
                all_keys[place] = keys[i] if j == i else mix(mix(lower + PAIR_SALT) ^ higher)
                if len(values):
                    all_values[place] = values[i] if j == i else values[i] * values[j]
                place += 1
