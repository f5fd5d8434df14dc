"""A shard's weights: one key index over its row stores, and its share of the dense tables."""

from collections.abc import Callable, Sequence

import numpy as np

from shardfm.core.errors import Lost, ShardfmError
from shardfm.core.keys import dense_keys, dense_share
from shardfm.core.sharding import ShardSpec
from shardfm.core.specs import EMBEDDING, LINEAR
from shardfm.core.store import EMBEDDED, EPOCH_END, Order, Push, Weights
from shardfm.ps.decay import Decay
from shardfm.ps.eviction import Idleness, evict
from shardfm.ps.index import KeyIndex
from shardfm.ps.merge import Merged
from shardfm.ps.optimizers import Gradients
from shardfm.ps.rowstore import RowStore

_LARGE_STEP_ROWS = 8192
_PULLS_EACH = 4  # that a worker may have made and not yet pushed for


def _damping(pushes: Sequence[Push]) -> float:
    """Large steps overshoot on the keys that most rows share, so all scores swing to and fro.

    Half a step lands in the middle of that swing, which is where an epoch should end.
    """
    closing = any(push.next_step == EPOCH_END and push.rows for push in pushes)
    return 0.5 if closing and sum(push.rows for push in pushes) > _LARGE_STEP_ROWS else 1.0


class Table:
    """Entry e of the index owns row e of the linear store and, once admitted, an embedding."""

    def __init__(self, spec: ShardSpec, number: int) -> None:
        self.spec = spec
        self.index = KeyIndex(spec.shards)
        self.stores = {table.name: RowStore(table, spec.seed) for table in spec.tables}
        self.widths = {table.name: table.width for table in spec.tables}
        self.key_bytes = sum(4 * table.width for table in spec.tables if not table.dense_rows)
        self.dense_keys = {
            table.name: dense_keys(table.dense_rows)[dense_share(table, spec.shards)[number]]
            for table in spec.tables
            if table.dense_rows
        }
        for name, keys in self.dense_keys.items():
            self.stores[name].append(keys)
        self._dense_rows = {
            name: np.arange(len(keys), dtype=np.int32)
            for name, keys in self.dense_keys.items()
            if len(keys)
        }
        self.steps = 0
        self.shared_room: Callable[[], int] | None = None  # on a server with other jobs
        self.idleness = Idleness(spec)
        embedding = self.stores.get(EMBEDDING)
        self._admits = embedding is not None and not embedding.spec.frozen
        self.decay = (
            Decay(self.index, embedding) if embedding is not None and embedding.spec.decay else None
        )

    @property
    def used_bytes(self) -> int:
        return self.index.used_bytes + sum(store.rows.used_bytes for store in self.stores.values())

    def check_memory(self) -> None:
        if 0 < self.spec.memory_limit < self.used_bytes:
            raise ShardfmError(
                f"a server's {len(self.index):,} keys have reached its memory limit of "
                f"{self.spec.memory_limit / 2**30:.3g} GB: raise angel.ps.memory.gb or "
                "angel.ps.number, or keep fewer embeddings with ml.embedding.min.count"
            )
        if self.shared_room and self.used_bytes > self.shared_room():  # They may soon end.
            raise Lost("other jobs have filled a server's memory")

    def read(self, keys: np.ndarray, weights: Weights, packed: bool = False) -> None:
        """Fill `weights`, which has room for these keys and for this shard's dense rows.

        With `packed`, only keys that have an embedding get a row of it, and `EMBEDDED` marks them.
        """
        entries, vectors = self.index.find(keys)
        owners = entries
        self.stores[LINEAR].gather(entries, weights[LINEAR])
        if EMBEDDING in self.stores:
            if packed:
                weights[EMBEDDED] = vectors >= 0
                (chosen,) = weights[EMBEDDED].nonzero()
                vectors = vectors.take(chosen)
                if self.decay:
                    owners = entries.take(chosen)
                weights[EMBEDDING] = weights[EMBEDDING][: len(chosen)]
            self.stores[EMBEDDING].gather(vectors, weights[EMBEDDING])
        if self.decay:
            self.decay.discount(weights[EMBEDDING], owners, self.steps)
        self.index.remember(keys, entries, most=_PULLS_EACH * self.spec.workers)
        for name in self.dense_keys.keys() & weights.keys():
            store = self.stores[name]
            weights[name][:] = store.rows.array[: len(store), : store.spec.width]

    def add_keys(self, keys: np.ndarray) -> np.ndarray:
        """Each key's entry, made if need be."""
        entries = self.index.find_or_add(keys)
        self._add_linear_rows()
        return entries

    def _add_linear_rows(self) -> None:
        linear = self.stores[LINEAR]
        if len(self.index) > len(linear):
            linear.append(self.index.entries.array["key"][len(linear) : len(self.index)].copy())

    def add_vectors(self, entries: np.ndarray) -> np.ndarray:
        """Give these entries their embeddings, and return the rows."""
        store = self.stores[EMBEDDING]
        rows = np.arange(len(store), len(store) + len(entries), dtype=np.int32)
        self.index.entries.array["vector"][entries] = rows
        store.append(self.index.entries.array["key"][entries])
        return rows

    def begin_epoch(self, order: Order) -> None:
        if self.decay:
            if not order.resume:
                self.decay.settle(self.steps)
            self.decay.set_rate(order.rate_scale)

    def end_epoch(self) -> None:
        self._evict(self.idleness.after_epoch())

    def _evict(self, until: int) -> None:
        if until:
            embedding = self.stores.get(EMBEDDING)
            vectors = None if embedding is None else embedding.rows
            evict(until, self.index, self.stores[LINEAR].rows, vectors)

    def apply(self, pushes: Sequence[Push], order: Order, rows_seen: int) -> None:
        """One step: add up the pushes in the order given, admit keys, and update each row once."""
        weight = sum(push.weight for push in pushes)
        if weight == 0:
            return
        self._evict(self.idleness.mark(self.steps, rows_seen))
        rate_scale = order.rate_scale * _damping(pushes)
        if self.spec.step_rates:
            rate_scale *= self.spec.step_rates.scale(self.steps)
        self.steps += 1
        merged = Merged(self.index, pushes, self.steps, order.count_keys, self.spec.admission)
        self._add_linear_rows()
        if self.decay:  # It keeps one rate through an epoch.
            self.decay.pay(merged.vectors, merged.touched, self.steps)
        if self._admits and len(due := merged.due()):
            self.add_vectors(due)
        self.check_memory()
        self.stores[LINEAR].update(*merged.linear, weight, rate_scale)
        if self._admits and len(merged.vectors):
            self.stores[EMBEDDING].update(*merged.embeddings(), weight, rate_scale)

        for name, where in self._dense_rows.items():
            first, *others = (push.gradients[name] for push in pushes if name in push.gradients)
            sums = first + others.pop(0) if others else first.copy()
            for other in others:
                sums += other
            exposures = np.full(len(where), weight, np.float32)
            self.stores[name].update(where, Gradients(sums), exposures, weight, rate_scale)
