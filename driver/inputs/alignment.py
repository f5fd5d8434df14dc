"""Giving all files of an input the same columns, from their partitions or as missing values."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from copy import replace
from typing import Any, cast

from shardfm.core.errors import ShardfmError
from shardfm.core.features.spec import Schema
from shardfm.worker.input.files import parse_partition
from shardfm.worker.input.tables import Table

_INTEGER = re.compile(r"[-+]?[0-9]+")


def _get_special_names(schema: Schema) -> set[str]:
    return set(filter(None, (schema.label, schema.weight, schema.group, schema.id)))


def _get_partitions(tables: Sequence[Table], schema: Schema | None) -> list[dict[str, Any]]:
    """A model's columns can also come from the given path itself, as in `log/day=8`."""
    model_names = {*schema.input_names, *_get_special_names(schema)} if schema else set()
    return [
        {
            name: value
            for name, value in parse_partition(table.file.name.split("/")[:-1])
            if name in model_names
        }
        | dict(table.file.partition)
        for table in tables
    ]


def _normalize_integers(partitions: list[dict[str, Any]], schema: Schema | None) -> dict[str, bool]:
    """Rewrite `07` as `7` in columns of integers, which is how Spark and pyarrow type them.

    The choice that training made holds for later inputs, whatever their other partitions are.
    Returns each column's choice.
    """
    texts = [
        (partition, name, value)
        for partition in partitions
        for name, value in partition.items()
        if isinstance(value, str) and value
    ]
    text_names = {name for _, name, value in texts if not _INTEGER.fullmatch(value)}
    is_integer = {name: name not in text_names for _, name, _ in texts}
    is_integer |= schema.integer_partitions if schema else ()
    for partition, name, value in texts:
        if is_integer[name] and _INTEGER.fullmatch(value):
            partition[name] = str(int(value))
    return is_integer


def align_columns(
    tables: Sequence[Table], schema: Schema | None, optional_names: Sequence[str] = ()
) -> tuple[list[Table], tuple[tuple[str, bool], ...]]:
    """Tables that each have every column of any of them, and `Schema.integer_partitions`.

    `schema` is the loaded model's. `optional_names` are added even if no table has them.
    """
    partitions, is_integer = _get_partitions(tables, schema), {}
    if schema is None or schema.rules_version > 1:
        is_integer = _normalize_integers(partitions, schema)
    names_by_table = [
        dict.fromkeys([*table.names, *partition])
        for table, partition in zip(tables, partitions, strict=True)
    ]
    all_names = dict.fromkeys(name for names in names_by_table for name in names if name)
    all_names |= dict.fromkeys(optional_names)
    aligned = []
    for table, partition, names in zip(tables, partitions, names_by_table, strict=True):
        partition |= dict.fromkeys(name for name in all_names if name not in names)
        if partition:
            file = replace(table.file, partition=tuple(partition.items()))
            table = replace(cast(Any, table), file=file)
        aligned.append(table)
    return aligned, tuple(is_integer.items())


def check_absent_columns(
    tables: Sequence[Table], schema: Schema, needed: Sequence[str], note: Callable[[str], None]
) -> None:
    """A file of aligned `tables` can lack features, but not all of them and no other column."""
    needed_names, special_names = set(needed), _get_special_names(schema)
    feature_names = needed_names - special_names
    file_counts: Counter[str] = Counter()
    examples: dict[str, str] = {}
    for file in {table.file.name: table.file for table in tables}.values():
        absent = [name for name, value in file.partition if value is None and name in needed_names]
        has_no_feature = feature_names and feature_names.issubset(absent)
        for name in absent:
            if name in special_names or has_no_feature:
                raise ShardfmError(f"{file.name} has no column {name!r}, which other files have")
            examples.setdefault(name, file.name)
        file_counts.update(absent)
    for name, file_count in file_counts.most_common(1):
        others = f" (and {len(file_counts) - 1} more)" if len(file_counts) > 1 else ""
        note(
            f"Column {name!r}{others} is absent from {file_count:,} file(s), such as "
            f"{examples[name]}, and is read as missing there"
        )
