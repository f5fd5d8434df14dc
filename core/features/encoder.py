"""A table's rows to `Rows`, by a schema. Training and scoring both come through here."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from shardfm.core.errors import ShardfmError
from shardfm.core.features import calendar_features, cells, entries
from shardfm.core.features.columns import TextBlock
from shardfm.core.features.faults import (
    FLOAT32_MAX,
    MAX_ROW_FEATURES,
    TOO_MANY_FEATURES,
    Faults,
    quoted,
)
from shardfm.core.features.spec import LIST_ROLES, NUMERIC_ROLES, Schema
from shardfm.core.features.text import POINT
from shardfm.core.rows import Rows, offsets_of

Columns = Mapping[str, pa.Array]  # by plain name

_NO_VALUES = np.empty((0, 0), np.float32)
_ROUNDED = (
    "is a floating-point number too large to have kept its digits. Save ids as integers or text"
)


def _cell(array: pa.Array, row: int) -> str:
    value = array[row].as_py()
    return quoted(value if isinstance(value, bytes) else "" if value is None else str(value))


class Encoder:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self._names = names = [column.name for column in schema.columns]
        self._salts = np.array([cells.salt_for(name) for name in names], np.uint64)
        self._singles = sum(column.role not in LIST_ROLES for column in schema.columns)
        self._crosses = [
            (cells.salt_for("\0".join(cross)), np.array([names.index(name) for name in cross]))
            for cross in schema.crosses
        ]
        self.fixed_entries = self._singles + len(self._crosses)  # Every row starts with these.
        self.has_lists = self._singles < len(names)
        self._rules = entries.rules_of(schema.columns[: self._singles], schema)
        self._input_names = schema.input_names
        self.calendar_fields: dict[str, list[int]] = {}  # by source column
        self._categories: dict[int, list[int]] = {}  # fields by their text rules
        self._by_role: dict[str, list[int]] = defaultdict(list)
        for field, column in enumerate(schema.columns):
            self._by_role[column.role].append(field)
            if column.source:
                self.calendar_fields.setdefault(column.source, []).append(field)
            if column.role == "category":
                self._categories.setdefault(schema.get_text_rules(column), []).append(field)
        self._numeric = sorted(field for role in NUMERIC_ROLES for field in self._by_role[role])
        fields = np.r_[: self._singles, len(names) : len(names) + len(self._crosses)]
        self._fields = fields.astype(np.uint16) if self._crosses or self.has_lists else None

    def needed(self, labelled: bool) -> list[str]:
        schema = self.schema
        others = (schema.label, schema.weight, schema.group) if labelled else (schema.id,)
        return list(dict.fromkeys([*self._input_names, *filter(None, others)]))

    def value_keys(self) -> list[int]:
        """For each column of standardised numbers, the key of a cell that is not missing."""
        fields = self._by_role["value"]
        if not fields:
            return []
        buckets = np.zeros((len(fields), 1), np.int64)
        return cells.whole_keys(buckets, self._salts[fields])[0].tolist()

    def cross(self, keys: np.ndarray) -> None:
        """Fill in the crosses of keys[row, fixed entry] from the columns before them."""
        for place, (salt, fields) in enumerate(self._crosses, self._singles):
            entries.cross(keys, fields, salt, place)

    def _blank(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Keys and values as [row, fixed entry]. The values have no rows if all are 1."""
        keys = np.empty((count, self.fixed_entries), np.uint64)
        return keys, np.ones(keys.shape, np.float32) if self._by_role["value"] else _NO_VALUES

    def _fixed_rows(self, keys: np.ndarray, values: np.ndarray) -> Rows:
        self.cross(keys)
        count, width = keys.shape
        offsets, labels = np.empty(count + 1, np.uint32), np.empty(count, np.float32)
        entries.even_rows(width, offsets, labels)
        rows = Rows(offsets, keys.ravel(), labels, values.ravel())
        if self._fields is not None:
            rows.fields = np.tile(self._fields, count)
        return rows

    def encode(self, table: Columns, faults: Faults, labelled: bool, point: int = POINT) -> Rows:
        keys, values = self._blank(len(faults.bad))
        derived = self.derive_calendar_columns(table, faults, point)
        for fields, own in self._hash_categories(table, derived, faults, point):
            if own.shape == keys.shape:
                keys = own
            elif fields[-1] - fields[0] == len(fields) - 1:  # A slice copies several times faster.
                keys[:, fields[0] : fields[-1] + 1] = own
            else:
                keys[:, fields] = own
        for fields, arrays in self._alike(table, derived, self._numeric):
            self._encode_numbers(fields, arrays, faults, point, keys, values)
        rows = self._fixed_rows(keys, values)
        if self.has_lists:
            self._append_lists(rows, table, faults, point)
        if labelled:
            self.label(rows, table, faults, point)
        return rows

    def encode_packed(self, packed: bytes, count: int, check_variants: bool) -> Rows | None:
        """Rows from a MessagePack array of all their cells, for a schema without lists.

        For a few rows that is far quicker than making columns. None if they need `encode`,
        which also puts faults into words, or if `check_variants` finds text to canonicalise.
        """
        keys, values = self._blank(count)
        rules, constants = self._rules
        content = np.frombuffer(packed, np.uint8)
        fine = entries.of_packed(
            content, check_variants, rules, constants, self._salts, keys, values
        )
        return self._fixed_rows(keys, values) if fine else None

    def _alike(
        self, table: Columns, derived: Columns, fields: list[int]
    ) -> Iterator[tuple[list[int], Sequence[pa.Array]]]:
        """Columns grouped by type, since a call for each would cost more than its work."""
        if isinstance(table, TextBlock):
            names, positions = self._names, table.text_positions
            if stored := [field for field in fields if names[field] in positions]:
                yield stored, table.select([names[field] for field in stored])
            fields = [field for field in fields if names[field] not in positions]
        groups: dict[pa.DataType, tuple[list[int], list[pa.Array]]] = {}
        kind = group = None
        for field in fields:
            name = self._names[field]
            array = derived[name] if name in derived else table[name]
            if group is None or not array.type.equals(kind):
                kind = array.type
                if pa.types.is_nested(kind):
                    raise ShardfmError(
                        f"column {name!r} holds {kind}, but single values are expected"
                    )
                group = groups.setdefault(kind, ([], []))
            group[0].append(field)
            group[1].append(array)
        yield from groups.values()

    def derive_calendar_columns(self, table: Columns, faults: Faults, point: int) -> Columns:
        derived = {}
        for source, fields in self.calendar_fields.items():
            array, columns = table[source], [self.schema.columns[field] for field in fields]
            days, hours = calendar_features.parse_times(
                array, point, columns[0].date_order, columns[0].compact_time
            )
            for status, problem in calendar_features.PROBLEMS.items():
                self._refuse(days == status, (source, array), problem, faults)
            days[np.isinf(days)] = np.nan
            for column in columns:
                with np.errstate(invalid="ignore"):  # NaN is a missing value.
                    part = calendar_features.compute_part(column.calendar_part, days, hours)
                derived[column.name] = pa.array(part, from_pandas=True)
        return derived

    def _hash_categories(
        self, table: Columns, derived: Columns, faults: Faults, point: int
    ) -> Iterator[tuple[list[int], np.ndarray]]:
        """Groups of fields, each with its keys as [row, field of the group]."""
        for rules, rule_fields in self._categories.items():
            for fields, arrays in self._alike(table, derived, rule_fields):
                keys, is_rounded = cells.hash_columns(arrays, self._salts[fields], point, rules)
                if is_rounded is not None:
                    for index in np.flatnonzero(is_rounded.any(axis=1)).tolist():
                        column = self._names[fields[index]], arrays[index]
                        self._refuse(is_rounded[index], column, _ROUNDED, faults)
                yield fields, keys

    @staticmethod
    def _refuse(
        bad: np.ndarray, column: tuple[str, pa.Array], problem: str, faults: Faults
    ) -> None:
        name, array = column
        faults.add(bad, lambda row: f"{_cell(array, row)} in column {name!r} {problem}")

    def _encode_numbers(
        self,
        fields: list[int],
        arrays: Sequence[pa.Array],
        faults: Faults,
        point: int,
        keys: np.ndarray,
        values: np.ndarray,
    ) -> None:
        numbers = cells.numbers_of(arrays, point)
        if entries.of_numbers(numbers, np.array(fields), *self._rules, self._salts, keys, values):
            return
        advice = (
            "is not a finite number. Name the column in ml.data.categorical.cols when "
            "training, or set ml.data.decimal"
        )
        for field, array, wrong in zip(fields, arrays, np.abs(numbers) > FLOAT32_MAX, strict=True):
            self._refuse(wrong, (self.schema.columns[field].name, array), advice, faults)

    def _append_lists(self, rows: Rows, table: Columns, faults: Faults, point: int) -> None:
        from shardfm.core.features import lists  # Its pyarrow.compute is slow to import.

        count = len(rows)
        owners = [np.repeat(np.arange(count), self.fixed_entries)]
        keys, fields = [rows.keys], [rows.fields]
        values = [rows.values if len(rows.values) else np.ones(len(rows.keys))]
        for field, column in list(enumerate(self.schema.columns))[self._singles :]:
            array = table[column.name]
            if pa.types.is_nested(array.type) and not lists.list_role(array.type):
                raise ShardfmError(f"column {column.name!r} holds {array.type}: flatten it")
            items = lists.items_of(array, column, self.schema, point)
            wrong = ~(np.abs(items.weights) <= FLOAT32_MAX)
            for bad_rows, problem in (
                (items.rows[wrong], "has a weight that is not a number"),
                (items.rounded_rows, f"has an item that {_ROUNDED}"),
                (items.abbreviated_rows, "is a list abbreviated with '...'. Save all its items"),
            ):
                bad = np.bincount(bad_rows, minlength=count) > 0
                self._refuse(bad, (column.name, array), problem, faults)
            owners.append(items.rows)
            keys.append(items.keys)
            values.append(np.where(wrong, 0, items.weights))
            fields.append(np.full(len(items.keys), field, np.uint16))
        row_of = np.concatenate(owners)
        order, lengths = np.argsort(row_of, kind="stable"), np.bincount(row_of, minlength=count)
        faults.add(lengths > MAX_ROW_FEATURES, lambda _: TOO_MANY_FEATURES)
        rows.offsets = offsets_of(lengths)
        rows.keys, rows.fields = np.concatenate(keys)[order], np.concatenate(fields)[order]
        rows.values = np.concatenate(values).astype(np.float32)[order]
        if (rows.values == 1).all():
            rows.values = rows.values[:0]

    def label(self, rows: Rows, table: Columns, faults: Faults, point: int) -> None:
        def numbers(name: str, lowest: float, problem: str) -> np.ndarray:
            found = cells.numbers_of([table[name]], point, words=True)[0]
            fine = (found >= lowest) & (found <= FLOAT32_MAX)
            self._refuse(~fine, (name, table[name]), problem, faults)
            return np.where(fine, found, 0).astype(np.float32)

        schema = self.schema
        if schema.label:
            rows.labels = numbers(schema.label, -FLOAT32_MAX, "is no label: a number is needed")
        if schema.weight:
            rows.weights = numbers(schema.weight, 0, "is no weight: a number from 0 is needed")
        if schema.group:
            salts, rules = np.zeros(1, np.uint64), schema.get_text_rules()
            rows.groups = cells.keys_of([table[schema.group]], salts, point, rules)[:, 0]
