"""Ids and values that are not text: matrices, dicts and MLlib's vectors. Column j is id j."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import index
from typing import Any

import numpy as np

from shardfm.core.errors import ShardfmError
from shardfm.core.features.faults import (
    FLOAT32_MAX,
    MAX_FIELDS,
    MAX_ROW_FEATURES,
    TOO_MANY_FEATURES,
    Faults,
)
from shardfm.core.features.spec import DataSpec
from shardfm.core.keys import mix
from shardfm.core.rows import Rows, offsets_of


def id_range(spec: DataSpec) -> tuple[int, int]:
    """The lowest and highest id that input may hold."""
    highest = spec.index_range if spec.index_range >= 0 else 2**64 - 1
    return max(0, -spec.index_offset), min(highest, 2**64 - 1 - spec.index_offset)


def out_of_range(what: str, spec: DataSpec) -> str:
    option = "feature.index.range" if spec.index_range >= 0 else "data.index.offset"
    return "{} is not within {} to {}, as ml.{} demands".format(what, *id_range(spec), option)


def is_matrix(data: Any) -> bool:
    return hasattr(data, "tocsr")  # As scipy's sparse matrices and arrays have.


@dataclass(frozen=True)
class Matrix:
    offsets: np.ndarray
    ids: np.ndarray
    values: np.ndarray
    widths: np.ndarray | None = None  # of each row, were its zeros spelt out
    fields: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint16))

    @staticmethod
    def of(data: Any) -> Matrix:
        """From a scipy sparse matrix, or the cells of a numpy array that are not 0."""
        if data.ndim != 2 or data.dtype.kind not in "biuf":
            raise ShardfmError(
                f"a matrix needs numbers in two dimensions, not {data.dtype} in {data.ndim}"
            )
        widths = np.broadcast_to(data.shape[1], data.shape[0])
        if not is_matrix(data):
            data = np.asarray(data)
            rows, ids = np.nonzero(data)
            return Matrix(rows.searchsorted(np.arange(len(data) + 1)), ids, data[rows, ids], widths)
        data = data.tocsr()
        if not data.has_canonical_format:
            data = data.copy()
            data.sum_duplicates()
        return Matrix(data.indptr, data.indices, data.data, widths)

    @staticmethod
    def of_dicts(rows: Sequence[Mapping[Any, Any]], with_fields: bool) -> Matrix:
        """From {id: value}, or with fields from {(field, id): value}."""
        names: Any = [name for row in rows for name in row]
        try:
            fields = np.array([index(f) for f, _ in names] if with_fields else [], np.uint16)
            ids = np.array([index(name[1] if with_fields else name) for name in names], np.uint64)
            values = np.array([float(value) for row in rows for value in row.values()])
        except TypeError, ValueError, OverflowError:
            raise ShardfmError(
                "the model was trained on ids and values, so a row is "
                f"{{{'(field, id)' if with_fields else 'id'}: value, ...}}, all of them numbers"
            ) from None
        return Matrix(np.cumsum([0, *map(len, rows)]), ids, values, fields=fields)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def where(self, row: int) -> str:
        return f"row {row + 1}"

    def decode(self, first: int, count: int, spec: DataSpec) -> tuple[Rows, np.ndarray, Faults]:
        """Some rows, and each entry's id after the offset."""
        bounds = self.offsets[first : first + count + 1]
        span, lengths, faults = slice(bounds[0], bounds[-1]), np.diff(bounds), Faults(count)
        ids, values = self.ids[span].astype(np.uint64), self.values[span]
        if spec.type == "libffm" and len(self.fields) != len(self.ids) and spec.fields:
            raise ShardfmError("the model needs fields, so a row is {(field, id): value, ...}")
        if spec.type == "dense":
            if self.widths is None:
                raise ShardfmError("the model was trained on dense rows: give it a 2-D array")
            widths = self.widths[first : first + count]
            starts = np.cumsum(widths) - widths
            full = np.zeros(widths.sum(), values.dtype)
            full[np.repeat(starts, lengths) + ids.astype(np.int64)] = values
            ids = (np.arange(len(full)) - np.repeat(starts, widths) + 1).astype(np.uint64)
            values, lengths = full, widths
        rows = Rows(offsets_of(lengths), ids, np.ones(count, np.float32), fields=self.fields[span])

        def refuse(wrong: np.ndarray, explain: Any) -> None:
            if wrong.any():
                faults.add(rows.having(wrong), lambda _: explain(wrong.argmax()))

        lowest, highest = id_range(spec)
        refuse((ids < lowest) | (ids > highest), lambda at: out_of_range(f"id {ids[at]}", spec))
        infinite = ~(np.abs(values) <= np.float32(FLOAT32_MAX))
        refuse(
            infinite, lambda at: f"id {ids[at]} has the value {values[at]}: NaN, inf or too large"
        )
        refuse(rows.fields >= MAX_FIELDS, lambda _: f"a field is past the limit of {MAX_FIELDS:,}")
        faults.add(lengths > MAX_ROW_FEATURES, lambda _: TOO_MANY_FEATURES)
        shifted = ids + np.uint64(spec.index_offset % 2**64)
        rows.keys = mix(shifted)
        if (values != 1).any():
            rows.values = np.where(infinite, 0, values).astype(np.float32)
        return rows, shifted, faults
