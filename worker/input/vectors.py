"""Tables that hold their features in one column of vectors, laid out as MLlib's are."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from shardfm.core.errors import ShardfmError
from shardfm.core.features.encoder import Encoder
from shardfm.core.features.faults import Faults
from shardfm.core.features.spec import DataSpec, Schema
from shardfm.core.rows import Rows
from shardfm.worker.input.matrices import Matrix
from shardfm.worker.input.tables import Table, check_columns, read_columns

# Such a table has this column, and may have `label`, `weight` and `group`.
VECTORS = "_shardfm_vectors"


def as_vectors(matrix: Matrix) -> pa.Array:
    offsets = pa.array(matrix.offsets, pa.int64())
    lists = [pa.LargeListArray.from_arrays(offsets, part) for part in (matrix.ids, matrix.values)]
    sizes = pa.array(np.ascontiguousarray(matrix.widths))
    return pa.StructArray.from_arrays([sizes, *lists], ["size", "indices", "values"])


def as_matrix(vectors: pa.Array) -> Matrix:
    """A dense vector has no indices. Its zeros are left out, as MLlib picks either form freely."""
    if vectors.null_count:
        raise ShardfmError("a row's vector of features is null")
    sizes, indices, lists = map(vectors.field, ("size", "indices", "values"))
    offsets = lists.offsets.to_numpy()
    offsets, lengths = offsets - offsets[0], np.diff(offsets)
    ids, values = indices.flatten().to_numpy(), lists.flatten().to_numpy(False)
    if not indices.null_count:
        return Matrix(offsets, ids, values, sizes.to_numpy())
    dense = indices.is_null().to_numpy(False)
    listed = np.repeat(~dense, lengths)
    every_id = np.arange(len(values)) - np.repeat(offsets[:-1], lengths)
    every_id[listed] = ids
    kept = np.flatnonzero(listed | (values != 0))
    widths = np.where(dense, lengths, sizes.fill_null(0).to_numpy())
    return Matrix(kept.searchsorted(offsets), every_id[kept], values[kept], widths)


@dataclass(frozen=True)
class Vectors:
    table: Table
    labelled: bool

    def __post_init__(self) -> None:
        check_columns(self.table, ["label"] if self.labelled else [])

    def __len__(self) -> int:
        return len(self.table)

    def where(self, row: int) -> str:
        return self.table.where(row)

    @cached_property
    def _encoder(self) -> Encoder:
        weight, group = (name if name in self.table.names else None for name in ("weight", "group"))
        return Encoder(Schema((), label="label", weight=weight, group=group))

    def decode(self, first: int, count: int, spec: DataSpec) -> tuple[Rows, np.ndarray, Faults]:
        names = [VECTORS, *self._encoder.needed(self.labelled)]
        columns = read_columns(self.table, first, count, names, Faults(count))
        rows, ids, faults = as_matrix(columns[VECTORS]).decode(0, count, spec)
        if self.labelled:
            self._encoder.label(rows, columns, faults, self.table.point)
        return rows, ids, faults
