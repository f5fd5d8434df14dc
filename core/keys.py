"""Keys: 64-bit ids, mixed one-to-one so that equal ranges of keys hold equal shares of them."""

from typing import Any

import numpy as np

from shardfm.core.jit import inlined
from shardfm.core.specs import TableSpec

KEY_SPACE = 2**64


@inlined
def mix(ids: Any) -> Any:
    """The splitmix64 finaliser, on a uint64 array or, inside a kernel, on one uint64.

    Saved models hold mixed keys, so this can never change.
    """
    ids = (ids ^ (ids >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    ids = (ids ^ (ids >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ids ^ (ids >> np.uint64(31))


@inlined
def uniform(keys: Any, salt: Any) -> Any:
    """A number in [0, 1) that depends only on the key and the salt, both uint64."""
    return (mix(mix(keys) + salt) >> np.uint64(40)) * 2.0**-24


def salt_of(*numbers: int) -> np.uint64:
    return np.random.SeedSequence(numbers).generate_state(1, np.uint64)[0]


def range_starts(parts: int) -> np.ndarray:
    """The first key of each of `parts` equal ranges."""
    whole, rest = divmod(KEY_SPACE, parts)
    numbers = np.arange(parts, dtype=np.uint64)
    return numbers * (whole % KEY_SPACE) + (numbers * rest + (parts - 1)) // parts


def split_sorted(keys: np.ndarray, starts: np.ndarray) -> list[slice]:
    """The slice of sorted `keys` that falls in each of the ranges that begin at `starts`."""
    bounds = [*keys.searchsorted(starts).tolist(), len(keys)]
    return [slice(bounds[part], bounds[part + 1]) for part in range(len(starts))]


def dense_keys(rows: int) -> np.ndarray:
    """Keys for the rows of a dense table, spread evenly so that shards share it."""
    return range_starts(rows)


def dense_share(table: TableSpec, shards: int) -> list[slice]:
    """The rows of a dense table that each shard holds."""
    return split_sorted(dense_keys(table.dense_rows), range_starts(shards))
