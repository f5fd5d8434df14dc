"""Deltas: the rows in which two slim models differ, as one Parquet file.

A key that is gone has a row of zeros, which is how a slim model reads it anyway.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from shardfm.core.errors import ShardfmError
from shardfm.core.modelfile.checked_json import check_format_version
from shardfm.core.modelfile.chunks import Chunk, chunk_rows, side_by_side
from shardfm.core.modelfile.manifest import FORMAT_VERSION, Manifest, SavedModel
from shardfm.core.specs import TableSpec
from shardfm.core.storage import Location
from shardfm.driver.export.weights import Weights, without_zeros

_HEADER, _CHECKSUM = b"shardfm.delta", b"shardfm.delta.xxh3"


class _Header(msgspec.Struct):
    base: str  # the fingerprint of the weights that it applies to
    result: str  # and of those that it gives
    halved: bool
    groups: dict[str, list[int]]  # each table's row groups
    manifest: msgspec.Raw


def _layout(manifest: Manifest) -> dict[str, tuple[int, int]]:
    return {table.name: (table.width, table.dense_rows) for table in manifest.tables}


def _no_rows(weights: Weights, table: TableSpec) -> np.ndarray:
    return np.empty((0, table.width), weights.dtype(table))


def write_delta(old: Weights, new: Weights, file: Location) -> tuple[int, int]:
    """Gives the numbers of rows that it sets and that it deletes."""
    if _layout(old.manifest) != _layout(new.manifest):
        raise ShardfmError(
            "the two models differ in their tables or widths, so no delta joins them"
        )
    columns = {"table": pa.string(), "key": pa.uint64(), "weights": pa.list_(pa.float32())}
    groups: dict[str, list[int]] = {table.name: [] for table in new.manifest.tables}
    written = deleted = group = 0
    with (
        file.create() as sink,
        pq.ParquetWriter(
            sink,
            pa.schema(columns),
            compression="zstd",
            use_dictionary=["table"],
            store_schema=False,
        ) as writer,
    ):
        for table in new.manifest.tables:
            pairs = side_by_side(old.chunks(table), new.chunks(table), _no_rows(new, table))
            for keys, before, after, stays in pairs:
                changed = (before.view(np.uint8) != after.view(np.uint8)).any(axis=1)
                if count := int(changed.sum()):
                    floats = after[changed].astype(np.float32).ravel()
                    rows = pa.FixedSizeListArray.from_arrays(floats, table.width)
                    arrays = [pa.repeat(table.name, count), keys[changed], rows]
                    writer.write_table(pa.table(arrays, schema=writer.schema), count)
                    groups[table.name].append(group)
                    group, written = group + 1, written + count
                    deleted += int((~stays).sum())
        manifest = msgspec.Raw(msgspec.json.encode(new.manifest))
        header = msgspec.json.encode(
            _Header(old.fingerprint, new.fingerprint, new.halved, groups, manifest)
        )
        writer.add_key_value_metadata(
            {_HEADER: header, _CHECKSUM: xxhash.xxh3_64_hexdigest(header)}
        )
    return written - deleted, deleted


@contextmanager
def _reading(file: Location) -> Iterator[pq.ParquetFile]:
    if not file.info().is_file:
        raise ShardfmError(f"there is no delta file {file}")
    with file.open() as source:
        try:
            yield pq.ParquetFile(source, pre_buffer=False)
        except (pa.ArrowException, OSError, ValueError, KeyError) as error:
            raise ShardfmError(f"{file} is damaged, or is no delta: {error}") from None


def is_delta_file(file: Location) -> bool:
    with suppress(ShardfmError), _reading(file) as parquet:
        return _HEADER in (parquet.metadata.metadata or {})
    return False


@dataclass(frozen=True)
class _Delta:
    file: Location
    header: _Header

    @staticmethod
    def open(file: Location) -> _Delta:
        with _reading(file) as parquet:
            notes = parquet.metadata.metadata or {}
            header = notes.get(_HEADER, b"")
            if notes.get(_CHECKSUM) != xxhash.xxh3_64_hexdigest(header).encode():
                raise ValueError("its header is missing or fails its checksum")
            return _Delta(file, msgspec.json.decode(header, type=_Header))

    def _changes(self, table: TableSpec) -> Iterator[Chunk]:
        with _reading(self.file) as parquet:
            for group in self.header.groups[table.name]:
                for batch in parquet.iter_batches(chunk_rows(table.width), [group]):
                    keys, floats = batch["key"].to_numpy(), batch["weights"].flatten().to_numpy()
                    if (keys[1:] <= keys[:-1]).any():
                        raise ValueError("its keys are out of order")
                    yield keys, floats.reshape(len(keys), table.width)

    def onto(self, base: Weights) -> Weights:
        def patched(table: TableSpec) -> Iterator[Chunk]:
            pairs = side_by_side(base.chunks(table), self._changes(table), _no_rows(base, table))
            for keys, rows, changes, changed in pairs:
                rows[changed] = changes[changed]
                yield keys, rows

        text = self.header.manifest  # The header's checksum covers it.
        check_format_version(msgspec.json.decode(text)["format_version"], FORMAT_VERSION, self.file)
        manifest = msgspec.json.decode(text, type=Manifest)
        return Weights(manifest, base.halved, lambda table: without_zeros(table, patched(table)))


def apply_deltas(base: SavedModel, files: Sequence[Location]) -> Weights:
    deltas = [_Delta.open(file) for file in files]
    weights = Weights.of(base, deltas[0].header.halved)
    reached, name = weights.fingerprint, f"the model in {base.folder.parent}"
    for delta in deltas:
        if delta.header.result == reached != delta.header.base:
            raise ShardfmError(f"{name} already has the changes of {delta.file}")
        if delta.header.base != reached:
            precision = "float16" if delta.header.halved else "float32"
            raise ShardfmError(
                f"{delta.file} was made for another {precision} base than {name}. "
                "Apply deltas in their order, to the model that was given as --since"
            )
        weights, reached, name = delta.onto(weights), delta.header.result, f"{delta.file}'s result"
    with np.errstate(over="ignore"):
        if weights.fingerprint != reached:
            names = " or ".join(map(str, files))
            raise ShardfmError(f"{names} is damaged: the result fails its checksum")
    return weights
