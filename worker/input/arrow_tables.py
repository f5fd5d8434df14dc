"""Parquet files, and the Arrow files that Parquet and DataFrames are staged as."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from shardfm.core.errors import ShardfmError
from shardfm.core.features import cells
from shardfm.core.features.faults import Faults
from shardfm.core.features.text import POINT
from shardfm.core.storage import Location
from shardfm.worker.input.files import InputFile
from shardfm.worker.input.own_outputs import is_delta_export
from shardfm.worker.input.tables import checked_names
from shardfm.worker.input.unpacking import fresh_name, report_write_errors

_STAGED_BATCH_ROWS = 1024
_DECODED_CELLS = 1 << 19  # at a time
_STAGING_TASK_ROWS = 1 << 18

_cursor = threading.local()


@contextmanager
def _reading(file: InputFile) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
        raise ShardfmError(f"cannot read {file.name} as Parquet: {error}") from None


def _open_parquet(file: InputFile) -> Any:
    from pyarrow import parquet

    # Buffered, or pyarrow would hold each row group whole.
    return parquet.ParquetFile(file.location.open(), buffer_size=1 << 16, pre_buffer=False)


def _get_group_starts(parquet: Any) -> np.ndarray:
    groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
    return np.cumsum([0, *(group.num_rows for group in groups)])


def _get_deletion_mask(file: InputFile, row_count: int) -> np.ndarray:
    return np.unpackbits(np.frombuffer(file.deleted_rows, np.uint8), count=row_count).view(bool)


def _joined(batches: list[pa.RecordBatch]) -> list[pa.Array]:
    return (batches[0] if len(batches) == 1 else pa.concat_batches(batches)).columns


@dataclass(frozen=True)
class _Columnar:
    file: InputFile
    names: list[str]
    firsts: np.ndarray  # the first row of each row group or batch, then the row count
    point: int = POINT

    def __len__(self) -> int:
        return int(self.firsts[-1])

    def _holding(self, row: int) -> int:
        return int(self.firsts.searchsorted(row, "right")) - 1


@dataclass(frozen=True)
class ParquetTable(_Columnar):
    """Reads in order are cheap. Any other decodes its row group from the start."""

    @staticmethod
    def open(file: InputFile) -> ParquetTable:
        with _reading(file):
            parquet = _open_parquet(file)
            firsts = _get_group_starts(parquet)
            if is_delta_export(parquet.metadata):
                firsts = firsts[:1]
            if file.deleted_rows:
                firsts -= np.flatnonzero(_get_deletion_mask(file, firsts[-1])).searchsorted(firsts)
            names = file.map_column_names(parquet.schema_arrow.names)
            return ParquetTable(file, checked_names(names, file), firsts)

    def where(self, row: int) -> str:
        return f"{self.file.name}, row {row + 1}"

    def _batches(self, groups: range, names: list[str]) -> Iterator[pa.RecordBatch]:
        with _reading(self.file):
            parquet = _open_parquet(self.file)
            spelt = dict(zip(self.names, parquet.schema_arrow.names, strict=True))
            wanted, size = [spelt[name] for name in names], _DECODED_CELLS // max(len(names), 8)
            size = max(1, size // _STAGED_BATCH_ROWS) * _STAGED_BATCH_ROWS
            is_live = None
            if self.file.deleted_rows:
                starts = _get_group_starts(parquet)
                is_live = ~_get_deletion_mask(self.file, starts[-1])[starts[groups.start] :]
            for group in groups:
                for batch in parquet.iter_batches(size, [group], wanted, use_threads=False):
                    if is_live is not None:
                        batch, is_live = batch.filter(is_live[: len(batch)]), is_live[len(batch) :]
                    yield batch.select(wanted).rename_columns(names)

    def columns(self, first: int, count: int, names: list[str], faults: Faults) -> list[pa.Array]:
        group = self._holding(first)
        owner, start, batch, rest = getattr(_cursor, "state", (None, 0, (), iter(())))
        on_the_way = start <= first and self.firsts[group] <= start + len(batch)
        if owner is None or owner[0] is not self or owner[1] != names or not on_the_way:
            start, batch = int(self.firsts[group]), ()
            rest = self._batches(range(group, len(self.firsts) - 1), names)
        parts = []
        while True:
            if start + len(batch) > first and len(batch):
                parts.append(batch[max(first - start, 0) : first + count - start])
            if start + len(batch) >= first + count:
                break
            start, batch = start + len(batch), next(rest)
        _cursor.state = (self, names), start, batch, rest
        return _joined(parts)

    def staging_spans(self) -> Iterator[range]:
        """Runs of row groups, each worth a task."""
        start = 0
        for stop in range(1, len(self.firsts)):
            if (
                self.firsts[stop] - self.firsts[start] >= _STAGING_TASK_ROWS
                or stop == len(self.firsts) - 1
            ):
                yield range(start, stop)
                start = stop

    def stage(self, groups: range, names: list[str], staging: Location) -> StagedTable:
        first = int(self.firsts[groups.start])
        return stage_batches(self._batches(groups, names), self.file, fresh_name(staging), first)


@dataclass(frozen=True)
class StagedTable(_Columnar):
    """Small record batches, so that any block can be read alone."""

    first_row: int = 0  # within the original

    def where(self, row: int) -> str:
        return f"{self.file.name}, row {self.first_row + row + 1}"

    def columns(self, first: int, count: int, names: list[str], faults: Faults) -> list[pa.Array]:
        numbers = range(self._holding(first), self._holding(first + count - 1) + 1)
        with self.file.location.open() as stream:
            reader = pa.ipc.open_file(stream, options=pa.ipc.IpcReadOptions(use_threads=False))
            parts = [
                reader.get_batch(n)[max(first - start, 0) : first + count - start]
                for n, start in zip(numbers, self.firsts[numbers.start :].tolist(), strict=False)
            ]
        columns = dict(zip(self.names, _joined(parts), strict=True))
        return [columns[name] for name in names]


def stage_batches(
    batches: Iterable[pa.RecordBatch], original: InputFile, target: Location, first_row: int = 0
) -> StagedTable:
    names, sizes, writer = [], [0], None
    options = pa.ipc.IpcWriteOptions(
        compression=None if target.is_local else "lz4", use_threads=False
    )
    with (
        report_write_errors(target.parent),
        target.create() as raw,
        pa.BufferedOutputStream(raw, 1 << 18) as stream,
    ):
        for batch in batches:
            batch = pa.record_batch(list(map(cells.decoded, batch.columns)), batch.schema.names)
            if writer is None:
                names = checked_names(batch.schema.names, original)
                writer = pa.ipc.new_file(stream, batch.schema, options=options)
            # Reading a block loads whole batches, and a wide table's blocks have few rows.
            row_count = min(_STAGED_BATCH_ROWS, _DECODED_CELLS // max(len(names), 1))
            for start in range(0, len(batch), row_count):
                writer.write_batch(part := batch.slice(start, row_count))
                sizes.append(len(part))
        if writer is not None:
            writer.close()
    pa.default_memory_pool().release_unused()  # Training has no use for the decoder's buffers.
    return StagedTable(
        replace(original, location=target, deleted_rows=b""),
        names,
        np.cumsum(sizes),
        first_row=first_row,
    )
