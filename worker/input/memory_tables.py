"""Tables that Python holds: Arrow, pandas, polars, numpy arrays and dicts."""

import copy
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardfm.core.errors import ShardfmError
from shardfm.core.features import cells
from shardfm.core.features.faults import Faults
from shardfm.core.features.spec import plain_name
from shardfm.core.features.text import POINT
from shardfm.core.storage import Location
from shardfm.worker.input.arrow_tables import StagedTable, stage_batches
from shardfm.worker.input.files import InputFile
from shardfm.worker.input.python_values import column_of
from shardfm.worker.input.source import overlaps
from shardfm.worker.input.tables import checked_names
from shardfm.worker.input.unpacking import fresh_name

IN_MEMORY = InputFile(Location("", ""), 0, "the table")


def _table(named: Iterable[tuple[Any, Any]], wanted: Collection[str] | None) -> pa.Table:
    pairs = [pair for pair in named if wanted is None or plain_name(str(pair[0])) in wanted]
    return pa.table([column_of(*pair) for pair in pairs], [str(name) for name, _ in pairs])


def of_dicts(rows: Sequence[Mapping[Any, Any]], wanted: Collection[str] | None = None) -> pa.Table:
    """Every row must have every column that is `wanted`, by default those of any row."""
    named = dict.fromkeys(name for row in (rows if wanted is None else rows[:1]) for name in row)
    names = [name for name in named if wanted is None or plain_name(str(name)) in wanted]
    try:
        return _table(((name, [row[name] for row in rows]) for name in names), None)
    except KeyError as error:
        (name,) = error.args
        number = next(number for number, row in enumerate(rows, 1) if name not in row)
        raise ShardfmError(
            f"row {number} has no column {name!r}. A missing value is None"
        ) from None


def are_dicts(data: Any) -> bool:
    return isinstance(data, list | tuple) and all(isinstance(row, dict | Mapping) for row in data)


def as_arrow(data: Any, wanted: Collection[str] | None = None) -> pa.Table:
    """Columns whose plain names are not `wanted` may be left out. An array's are 0, 1 and so on."""
    if isinstance(data, pa.Table):
        return data
    if hasattr(data, "iloc") and data.ndim == 2:  # pandas, whose index is no column.
        return _table(data.items(), wanted)
    if "Object" in map(str, getattr(data, "dtypes", ())):  # polars would give their addresses.
        return _table(((column.name, column.to_list()) for column in data), wanted)
    if hasattr(data, "to_arrow"):  # polars, which then gives types that all of Arrow can handle.
        data = data.to_arrow()
    if isinstance(data, np.ndarray) and data.ndim == 2:
        return _table(enumerate(np.asarray(data).T), wanted)
    if are_dicts(data):
        return of_dicts(data, wanted)
    try:
        if hasattr(data, "__arrow_c_stream__"):
            return pa.table(data)
    except pa.ArrowInvalid:  # A single column.
        pass
    raise ShardfmError(
        "expected a pandas, polars or Arrow table, a 2-D array or a list of dicts, "
        f"not this {type(data).__name__}"
    )


class MemoryTable:
    file = IN_MEMORY
    point = POINT

    def __init__(self, table: pa.Table) -> None:
        self.names = checked_names(table.schema.names, self.file)
        self._batches = [batch for batch in table.to_batches() if len(batch)]
        self._firsts = np.cumsum([0, *map(len, self._batches)])

    def __replace__(self, *, file: InputFile) -> MemoryTable:
        table = copy.copy(self)
        table.file = file
        return table

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def where(self, row: int) -> str:
        return f"row {row + 1}"

    def stage(self, staging: Location) -> StagedTable:
        return stage_batches(self._batches, self.file, fresh_name(staging))

    def columns(self, first: int, count: int, names: list[str], faults: Faults) -> list[pa.Array]:
        places = dict(zip(self.names, range(len(self.names)), strict=True))
        wanted = [places[name] for name in names]
        parts = [  # One call for all the columns takes half the time of one for each.
            self._batches[number].select(wanted).to_struct_array().slice(start, rows).flatten()
            for number, start, rows in overlaps(self._firsts, first, first + count)
        ]
        return parts[0] if len(parts) == 1 else list(map(cells.joined, zip(*parts, strict=True)))
