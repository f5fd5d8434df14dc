"""What scoring needs of a model, as streams that every kind of export reads."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xxhash
from msgspec.structs import replace

from shardfm.core.errors import ShardfmError
from shardfm.core.modelfile.arrays import check_checksum
from shardfm.core.modelfile.chunks import Chunk, table_chunks
from shardfm.core.modelfile.manifest import Manifest, SavedModel, open_model
from shardfm.core.specs import BIAS, TableSpec
from shardfm.core.storage import Location
from shardfm.core.store import EPOCH_END


def open_checked(model: Location) -> SavedModel:
    """Exports get new checksums, which would hide damage to what they were made from."""
    saved = open_model(model)
    for part in saved.manifest.parts:
        for name in part.arrays.keys() - {"state", "steps"}:
            check_checksum(saved.folder, part.arrays[name])
    return saved


def is_halved(saved: SavedModel) -> bool:
    return any(np.dtype(array.dtype) == np.float16 for array in saved.arrays())


def without_zeros(table: TableSpec, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """A key that a table lacks reads as zeros. Dense tables keep every row."""
    for keys, rows in chunks:
        kept = rows.any(axis=1) | bool(table.dense_rows)
        if kept.any():
            yield (keys, rows) if kept.all() else (keys[kept], rows[kept])


@dataclass
class Weights:
    manifest: Manifest  # slim, and with no parts yet
    halved: bool
    chunks: Callable[[TableSpec], Iterator[Chunk]]

    @staticmethod
    def of(saved: SavedModel, halved: bool) -> Weights:
        def rounded(table: TableSpec) -> Iterator[Chunk]:
            for keys, rows in table_chunks(saved, table.name):
                with np.errstate(over="ignore"):
                    stored = rows.astype(weights.dtype(table), copy=False)
                if not np.isfinite(stored).all():
                    raise ShardfmError(
                        f"the {table.name} table holds a weight of size {np.abs(rows).max():.6g}, "
                        "past the 65,504 of float16: export it in float32"
                    )
                yield keys, stored

        manifest = replace(saved.manifest, parts=(), slim=True)
        weights = Weights(manifest, halved, lambda table: without_zeros(table, rounded(table)))
        return weights

    def dtype(self, table: TableSpec) -> str:
        """Dense tables are small, and every score depends on them, so they are never halved."""
        return "<f2" if self.halved and not table.dense_rows else "<f4"

    def dense(self, table: TableSpec) -> np.ndarray:
        """All the rows, as scoring uses them."""
        rows = np.concatenate([rows for _, rows in self.chunks(table)])
        return rows + np.float32(self.manifest.score_offset) if table.name == BIAS else rows

    def pull(self, keys: np.ndarray, step: int = EPOCH_END) -> dict[str, np.ndarray]:
        """The keyed tables' rows for ascending `keys`, found in one scan of each table."""
        pulled = {}
        for table in self.manifest.tables:
            if not table.dense_rows:
                pulled[table.name] = np.zeros((len(keys), table.width), np.float32)
                for chunk_keys, rows in self.chunks(table):
                    indices = np.minimum(chunk_keys.searchsorted(keys), len(chunk_keys) - 1)
                    is_found = chunk_keys[indices] == keys
                    pulled[table.name][is_found] = rows[indices[is_found]]
        return pulled

    def rows(self, table: TableSpec) -> int:
        return self._survey[table.name][0]

    @property
    def fingerprint(self) -> str:
        """Of the keys and weights alone, so it does not depend on how they were cut into parts."""
        return xxhash.xxh3_128_hexdigest(repr(sorted(self._survey.items())).encode())

    @cached_property
    def _survey(self) -> dict[str, tuple[int, str, str]]:
        found = {}
        for table in self.manifest.tables:
            count, of_keys, of_rows = 0, xxhash.xxh3_128(), xxhash.xxh3_128()
            for keys, rows in self.chunks(table):
                count += len(keys)
                of_keys.update(keys.tobytes())
                of_rows.update(rows.tobytes())
            found[table.name] = count, of_keys.hexdigest(), of_rows.hexdigest()
        return found
