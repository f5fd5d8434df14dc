"""The training store: one job's shards, addressed by key."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from shardfm.core.keys import dense_share, range_starts, split_sorted
from shardfm.core.memory import aligned_rows
from shardfm.core.specs import TableSpec
from shardfm.core.store import EPOCH_END, Push, Weights
from shardfm.ps.client.protocol import ShardLike


class ShardedStore:
    def __init__(
        self, shards: Sequence[ShardLike], tables: Sequence[TableSpec], first: int
    ) -> None:
        """Calls start at shard `first`, so that workers do not all queue for the same one."""
        self._shards, self._tables = shards, tables
        self._turn = [(first + number) % len(shards) for number in range(len(shards))]
        self._starts = range_starts(len(shards))
        self._dense = {t.name: dense_share(t, len(shards)) for t in tables if t.dense_rows}

    def _share(self, arrays: Weights, shard: int, keyed: slice) -> Weights:
        return {
            name: array[self._dense[name][shard] if name in self._dense else keyed]
            for name, array in arrays.items()
        }

    def pull(self, keys: np.ndarray, step: int = EPOCH_END) -> Weights:
        weights = {t.name: aligned_rows(t.dense_rows or len(keys), t.width) for t in self._tables}
        spans = split_sorted(keys, self._starts)
        pulls = [
            self._shards[shard].pull(
                keys[spans[shard]], step, self._share(weights, shard, spans[shard])
            )
            for shard in self._turn
        ]
        for _ in itertools.zip_longest(*pulls):  # All requests leave before a reply is awaited.
            pass
        return weights

    def push(self, push: Push) -> None:
        spans = split_sorted(push.keys, self._starts)
        for shard in self._turn:
            span = spans[shard]
            share: dict[str, Any] = {
                "keys": push.keys[span],
                "counts": push.counts[span],
                "exposures": push.exposures[span],
                "gradients": self._share(push.gradients, shard, span),
                "place": None if shard else push.place,
            }
            self._shards[shard].push(Push(**vars(push) | share))  # `replace` is slower.
