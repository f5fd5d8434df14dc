"""What all table formats share: a file gives named columns, and the schema makes them rows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from shardfm.core.errors import ShardfmError
from shardfm.core.features import cells
from shardfm.core.features.columns import TextBlock, TextColumns
from shardfm.core.features.encoder import Encoder
from shardfm.core.features.faults import MAX_FIELDS, Faults
from shardfm.core.features.spec import plain_name
from shardfm.worker.input.files import InputFile
from shardfm.worker.input.source import Decoded


class Table(Protocol):
    """One seekable file of columns."""

    @property
    def file(self) -> InputFile: ...

    @property
    def names(self) -> Sequence[str]:
        """Plain names, in the file's order."""

    @property
    def point(self) -> int:
        """The decimal mark of numbers that are held as text."""

    def __len__(self) -> int: ...

    def columns(
        self, first: int, count: int, names: list[str], faults: Faults
    ) -> Sequence[pa.Array]: ...

    def where(self, row: int) -> str: ...


def checked_names(names: Sequence[str], file: InputFile) -> list[str]:
    if len(names) > MAX_FIELDS:
        raise ShardfmError(f"{file.name} has more than the limit of {MAX_FIELDS:,} columns")
    plain = list(map(plain_name, names))
    if len(set(plain)) < len(plain):
        for name, count in Counter(filter(None, plain)).items():
            if count > 1:
                raise ShardfmError(f"{file.name} has two columns named {name!r}")
    return plain


def all_names(table: Table) -> list[str]:
    """The file's own columns, then those of its partition and those that only other files have."""
    return list(dict.fromkeys([*table.names, *(name for name, _ in table.file.partition)]))


def _read_stored_and_constants(
    table: Table, first: int, count: int, names: Sequence[str], faults: Faults
) -> tuple[list[str], Sequence[pa.Array], dict[str, pa.Array]]:
    """Those of `names` that the file stores, their cells, and the others' cells by name."""
    stored, constants = set(table.names), {}
    own = [name for name in names if name in stored]
    if len(own) < len(names):
        values, nulls = dict(table.file.partition), pa.nulls(count, pa.string())
        constants = {
            name: nulls if values[name] is None else pa.repeat(values[name], count)
            for name in names
            if name not in stored
        }
    return own, table.columns(first, count, own, faults) if own else [], constants


def read_columns(
    table: Table, first: int, count: int, names: Sequence[str], faults: Faults
) -> dict[str, pa.Array]:
    own, arrays, constants = _read_stored_and_constants(table, first, count, names, faults)
    return dict(zip(own, arrays, strict=True)) | constants


def _read_block(
    table: Table, first: int, count: int, names: Sequence[str], faults: Faults
) -> Mapping[str, pa.Array]:
    """As `read_columns`, but text columns stay joined, which is how the encoder takes them."""
    own, arrays, constants = _read_stored_and_constants(table, first, count, names, faults)
    if isinstance(arrays, TextColumns):
        return TextBlock(own, arrays, constants)
    return dict(zip(own, arrays, strict=True)) | constants


def check_columns(table: Table, needed: Sequence[str]) -> None:
    found = set(all_names(table))
    if missing := [name for name in needed if name not in found]:
        more = f" (and {len(missing) - 1} more)" if len(missing) > 1 else ""
        raise ShardfmError(f"{table.file.name} has no column {missing[0]!r}{more}")


@dataclass(frozen=True)
class TableSegment:
    table: Table
    encoder: Encoder
    labelled: bool

    def __len__(self) -> int:
        return len(self.table)

    def where(self, row: int) -> str:
        return self.table.where(row)

    def read(self, first: int, count: int) -> Decoded:
        faults, id_column = Faults(count), self.encoder.schema.id
        columns = _read_block(self.table, first, count, self.encoder.needed(self.labelled), faults)
        try:
            rows = self.encoder.encode(columns, faults, self.labelled, self.table.point)
            if self.labelled or not id_column:
                return Decoded(rows, faults)
            return Decoded(rows, faults, cells.as_text(columns[id_column]).cast(pa.string()))
        except (ShardfmError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise ShardfmError(f"{self.table.file.name}: {error}") from None
