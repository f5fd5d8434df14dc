"""Dicts straight to `Rows`, for requests of a few rows, where making columns would take longest."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np

from shardfm.core.features.calendar_features import compute_part, parse_time_value
from shardfm.core.features.encoder import Encoder
from shardfm.core.features.normalization import canonicalize_cell
from shardfm.core.features.spec import plain_name
from shardfm.core.features.text import POINT
from shardfm.core.rows import Rows

# msgspec spells other types, such as dates, in its own way.
_PLAIN = {str, int, float, bool, type(None), np.str_, np.bool, np.float64, np.int64, np.int32}
_pack = msgspec.msgpack.Encoder(enc_hook=lambda scalar: scalar.item()).encode


class Records:
    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._names = [column.input_name for column in encoder.schema.columns]
        self._cells = self._getter(self._names)

    @staticmethod
    def _getter(names: Sequence[Any]) -> Callable[[Any], tuple[Any, ...]]:
        return itemgetter(*names) if len(names) > 1 else lambda row: (row[names[0]],)

    def _cells_of(self, rows: Sequence[Mapping[Any, Any]]) -> Sequence[Any]:
        if len(rows) == 1:
            return self._cells(rows[0])
        return list(chain.from_iterable(map(self._cells, rows)))

    def _derive_calendar_cells(self, cells: Sequence[Any]) -> list[Any] | None:
        """`cells` with each calendar feature in place of its source's value; None on an error."""
        derived, columns = list(cells), self._encoder.schema.columns
        for fields in self._encoder.calendar_fields.values():
            for row_start in range(0, len(cells), len(columns)):
                days, hour = parse_time_value(cells[row_start + fields[0]], columns[fields[0]])
                if math.isinf(days):
                    return None
                for field in fields:
                    part = columns[field].calendar_part
                    derived[row_start + field] = compute_part(part, days, hour)
        return derived

    def encode(self, rows: Sequence[Mapping[Any, Any]]) -> Rows | None:
        """None unless every cell is there, plain and sound."""
        if self._encoder.has_lists:
            return None
        try:
            try:
                cells = self._cells_of(rows)
            except KeyError:  # Callers keep to one spelling of the names, so remember it.
                spelt = {plain_name(str(name)): name for name in rows[0]}
                self._cells = self._getter([spelt[name] for name in self._names])
                cells = self._cells_of(rows)
            if self._encoder.calendar_fields:
                if (derived := self._derive_calendar_cells(cells)) is None:
                    return None
                cells = derived
            if not _PLAIN.issuperset(map(type, cells)):
                return None
            packed = _pack(cells)
        except KeyError, OverflowError, UnicodeError:
            return None
        has_variants = self._encoder.schema.rules_version >= 2
        encoded = self._encoder.encode_packed(packed, len(rows), has_variants)
        if encoded is None and has_variants:
            return self._encode_canonical(cells, len(rows))
        return encoded

    def _encode_canonical(self, cells: Sequence[Any], row_count: int) -> Rows | None:
        canonical_cells = list(cells)
        for index, cell in enumerate(cells):
            if isinstance(cell, str):
                if (canonical := canonicalize_cell(cell.encode(), POINT)) is None:
                    return None
                canonical_cells[index] = canonical.decode()
        return self._encoder.encode_packed(_pack(canonical_cells), row_count, False)
