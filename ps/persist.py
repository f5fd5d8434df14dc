"""A table to model files and back, a chunk at a time."""

from collections.abc import Iterator

import numpy as np

from shardfm.core.errors import Diverged, ShardfmError, failed_write
from shardfm.core.keys import KEY_SPACE, range_starts
from shardfm.core.modelfile.arrays import ArrayWriter, check_size, read_chunks
from shardfm.core.modelfile.manifest import Part
from shardfm.core.sharding import Loading, Snapshot
from shardfm.core.specs import BIAS, EMBEDDING, LINEAR
from shardfm.core.storage import Location
from shardfm.ps.rowstore import RowStore
from shardfm.ps.table import Table

_CHUNK_BYTES = 4 << 20


def _chunk_rows(store: RowStore) -> int:
    return max(1, min(1 << 15, _CHUNK_BYTES // store.rows.row_bytes))


class _PartWriter:
    def __init__(self, store: RowStore, folder: Location, prefix: str) -> None:
        self._store = store
        self._keys: list[int] = []
        layout = {
            "keys": ("<u8", ()),
            "weights": ("<f4", (store.spec.width,)),
            "state": ("<f4", (store.state_width,)),
        }
        if store.spec.name == LINEAR:
            layout |= {"counts": ("<u4", ()), "steps": ("<u4", ())}
        if not store.state_width:
            del layout["state"]
        self._files = {
            name: ArrayWriter(folder, f"{prefix}.{name}.npy", dtype, (len(store), *shape))
            for name, (dtype, shape) in layout.items()
        }

    def append(self, keys: np.ndarray, rows: np.ndarray, **extra: np.ndarray) -> None:
        width = self._store.spec.width
        if not np.isfinite(rows).all():
            raise Diverged(f"the {self._store.spec.name} weights are no longer finite")
        arrays = {"keys": keys, "weights": rows[:, :width], "state": rows[:, width:], **extra}
        for name, file in self._files.items():
            file.append(arrays[name])
        self._keys += [*keys[:1].tolist(), *keys[-1:].tolist()]

    def close(self) -> Part:
        arrays = {name: file.close() for name, file in self._files.items()}
        return Part(self._store.spec.name, self._keys[0], self._keys[-1], arrays)


def save(table: Table, number: int, target: Location, *, settle: bool) -> Snapshot:
    """Write shard `number` into a folder that the driver has made. Paths start at its parent.

    Without `settle`, embeddings still owe their decay: paying it in two parts would round twice.
    """
    if not target.is_folder():
        raise ShardfmError(
            f"server {number} cannot see {target.parent}: angel.save.model.path and "
            "shardfm.checkpoint.path must be storage that every server shares"
        )
    try:
        if not len(table.index):  # The trial before training: prove that writes work.
            (target / f"probe-{number}").write(b"")
            (target / f"probe-{number}").delete()
        parts = _write_parts(table, number, target, settle)
    except OSError as error:
        raise failed_write(target.parent, error) from None
    settled = table.decay.settled if table.decay and not settle else table.steps
    return Snapshot(str(target.parent), parts, table.steps, settled, dict(table.idleness.marks))


def _write_parts(table: Table, number: int, target: Location, settle: bool) -> tuple[Part, ...]:
    decay = table.decay if settle else None
    writers = {
        name: _PartWriter(store, target.parent, f"{target.name}/{name}-{number:05d}")
        for name, store in table.stores.items()
        if len(store)
    }
    chunks = -(-len(table.index) // min(map(_chunk_rows, table.stores.values())))
    for chunk in range(chunks):
        numbers = table.index.sorted_entries(chunk, chunks)
        entries = table.index.entries.array.take(numbers)
        keys, vectors = entries["key"], entries["vector"]
        rows = table.stores[LINEAR].rows.array.take(numbers, axis=0)
        writers[LINEAR].append(keys, rows, counts=entries["count"], steps=entries["step"])
        if EMBEDDING in writers:
            admitted = vectors >= 0
            rows = table.stores[EMBEDDING].rows.array.take(vectors[admitted], axis=0)
            if decay:
                decay.discount(rows, numbers[admitted], table.steps)
            writers[EMBEDDING].append(keys[admitted], rows)
    for name, keys in table.dense_keys.items():
        if len(keys):
            writers[name].append(keys, table.stores[name].rows.array[: len(keys)])
    return tuple(writer.close() for writer in writers.values())


def _add_initial_rows(table: Table, loading: Loading, lowest: int, above: int) -> None:
    """Add those of `loading.initial_rows` from key `lowest` to `above` that the table lacks."""
    rows = loading.initial_rows
    if not len(keys := np.frombuffer(rows.keys, "<u8").copy()):
        return
    indices = np.flatnonzero((keys >= lowest) & (keys <= above - 1))
    indices = indices[table.index.find(keys[indices])[0] < 0]
    entries = table.add_keys(keys[indices])
    table.index.entries.array["step"][entries] = loading.snapshot.steps
    table.stores[LINEAR].rows.array[entries, 0] = np.frombuffer(rows.linear, "<f4")[indices]
    if EMBEDDING in table.stores:
        store, row_indices = table.stores[EMBEDDING], table.add_vectors(entries)
        embeddings = np.frombuffer(rows.embeddings, "<f4").reshape(len(keys), store.spec.width)
        store.rows.array[row_indices, : store.spec.width] = embeddings[indices]


def load(table: Table, number: int, loading: Loading) -> None:
    """Fill an empty shard from a snapshot that was saved by any number of them."""
    snapshot, folder = loading.snapshot, Location.of(loading.snapshot.folder)
    lowest, above = [*range_starts(table.spec.shards).tolist(), KEY_SPACE][number : number + 2]

    def read(name: str, *arrays: str) -> Iterator[dict[str, np.ndarray]]:
        size = _chunk_rows(table.stores[name])
        for part in snapshot.parts:
            if part.table == name and part.last_key >= lowest and part.first_key < above:
                names = [array for array in arrays or part.arrays if array in part.arrays]
                for array in names:
                    check_size(folder, part.arrays[array])
                files = [read_chunks(folder, part.arrays[array], size) for array in names]
                for chunk in zip(*files, strict=True):
                    keys = chunk[names.index("keys")]
                    mine = (keys >= lowest) & (keys <= above - 1)
                    yield {array: rows[mine] for array, rows in zip(names, chunk, strict=True)}

    # Keys arrive in order, and would pile up at one end of an index that grew with them.
    table.index.reserve(sum(len(chunk["keys"]) for chunk in read(LINEAR, "keys")))
    for name in sorted(table.stores, key=lambda name: name != LINEAR):
        store = table.stores[name]
        for chunk in read(name):
            weights = chunk["weights"]
            if name == LINEAR:
                where = table.add_keys(chunk["keys"])
                table.index.entries.array["count"][where] = chunk["counts"]
                # A later step would pass for the one being merged, whose places kernels trust.
                table.index.entries.array["step"][where] = chunk["steps"].clip(0, snapshot.steps)
            elif name == EMBEDDING:
                entries, vectors = table.index.find(chunk["keys"])
                if (entries < 0).any() or (vectors >= 0).any():
                    raise ShardfmError(f"the embeddings in {folder} do not match its keys")
                where = table.add_vectors(entries)
                weights = np.tile(weights, max(loading.fm_copies, 1))
            else:
                where = table.dense_keys[name].searchsorted(chunk["keys"])
            if weights.shape[1] > store.spec.width:
                raise ShardfmError(f"the saved {name} weights are wider than the job's")
            store.rows.array[where, : weights.shape[1]] = weights
            if "state" in chunk and name not in loading.fresh_state:
                store.rows.array[where, store.spec.width :] = chunk["state"]
            table.check_memory()
    _add_initial_rows(table, loading, lowest, above)
    if loading.bias_shift and BIAS in table.stores and len(table.stores[BIAS]):
        table.stores[BIAS].rows.array[0, 0] += loading.bias_shift
    table.steps, table.idleness.marks = snapshot.steps, dict(snapshot.marks)
    if table.decay:
        table.decay.settled = snapshot.settled
