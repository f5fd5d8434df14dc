"""Feature columns from a sample of a table's rows, and their description."""

from collections.abc import Callable, Collection, Sequence

import numpy as np
from msgspec.structs import replace

from shardfm.core.errors import ShardfmError
from shardfm.core.features import inference, list_inference
from shardfm.core.features.faults import Faults
from shardfm.core.features.sample import Sample
from shardfm.core.features.spec import LIST_ROLES, Column, Schema
from shardfm.core.features.time_inference import infer_calendar_columns
from shardfm.driver.options.table import Options
from shardfm.worker.input.source import overlaps
from shardfm.worker.input.tables import Table, read_columns
from shardfm.worker.survey import sample_spans

_ROLE_TITLES = {
    "category": "categorical",
    "count": "numeric, in log buckets",
    "real": "numeric, in quantile buckets",
    "value": "numeric, standardised",
    "multi": "multi-valued",
    "weighted": "multi-valued, weighted",
}


def read_samples(tables: Sequence[Table], names: list[str], max_bad_rows: int) -> list[Sample]:
    firsts = np.cumsum([0, *map(len, tables)])
    pieces: dict[str, list] = {name: [] for name in names}
    places: list[tuple[Table, int]] = []
    for span in sample_spans(int(firsts[-1]), len(names)):
        for number, first, count in overlaps(firsts, *span):
            table, faults = tables[number], Faults(count)
            columns = read_columns(table, first, count, names, faults)
            if faults.first and not max_bad_rows:
                raise ShardfmError(f"{table.where(first + faults.first[0])}: {faults.first[1]}")
            places += [(table, row) for row in range(first, first + count)]
            point = table.point
            for name in names:
                pieces[name].append((columns[name], point))

    def where(cell: int) -> str:
        table, row = places[cell]
        return table.where(row)

    return [Sample(name, pieces[name], where) for name in names]


def _infer_list_column(sample: Sample, explicit_role: str, schema: Schema) -> Column | None:
    column = list_inference.infer_list_column(sample, schema.multi_separator, bool(explicit_role))
    if explicit_role == "weighted":
        column = replace(column or Column(sample.name, "weighted"), role="weighted")
    elif explicit_role:
        column = column or Column(sample.name, "multi")
    if column and column.role == "weighted":
        scale = list_inference.compute_weight_scale(sample, column, schema)
        return replace(column, weight_scale=scale)
    return column


def _infer_features(
    sample: Sample, explicit_role: str, schema: Schema, options: Options, names: Collection[str]
) -> list[Column]:
    """The features of one input column. `names` are those that a derived feature cannot have."""
    if not explicit_role and sample.nested_type is None:
        calendar_columns = infer_calendar_columns(sample, options.date_order, schema.buckets, names)
        if calendar_columns:
            return calendar_columns
    if explicit_role in ("", *LIST_ROLES) and (
        column := _infer_list_column(sample, explicit_role, schema)
    ):
        return [column]
    has_values = any(column.role == "value" for column in schema.columns)
    as_values = has_values or options.numeric_encoding == "values"
    if explicit_role == "count" and not as_values:
        return [Column(sample.name, "count")]
    if explicit_role in ("numeric", "count") or (
        not explicit_role and inference.is_numeric(sample)
    ):
        return [inference.fit_numeric_column(sample, as_values, schema.buckets)]
    list_inference.get_typed_role(sample)  # It refuses a struct, with advice.
    return [inference.infer_category_column(sample)]


def add_columns(
    options: Options,
    schema: Schema,
    roles: dict[str, str],
    tables: Sequence[Table],
    note: Callable[[str], None],
) -> Schema:
    """`schema` with the features of the columns in `roles`, where "" stands for any role."""
    columns = []
    names = {*roles, *schema.input_names, *(column.name for column in schema.columns)}
    names |= set(filter(None, (schema.label, schema.weight, schema.group, schema.id)))
    for sample in read_samples(tables, list(roles), options.max_bad_rows):
        features = _infer_features(sample, roles[sample.name], schema, options, names)
        columns += features
        is_category = features[0].role == "category" and not features[0].source
        if is_category and sample.nested_type is None and sample.is_unique():
            note(f"Column {sample.name!r} is unique per row: consider ml.data.ignore.cols")
    ordered = sorted([*schema.columns, *columns], key=lambda column: column.role in LIST_ROLES)
    return replace(schema, columns=tuple(ordered))


def format_name(name: str) -> str:
    return name if name.isprintable() else repr(name)


def describe_columns(columns: Sequence[Column]) -> dict[str, list[str]]:
    """Input columns by the titles of their roles."""
    lines: dict[str, list[str]] = {}
    parts: dict[str, list[str]] = {}
    for column in columns:
        if column.source:
            parts.setdefault(column.source, []).append(column.calendar_part)
        else:
            lines.setdefault(_ROLE_TITLES[column.role], []).append(column.name)
    if parts:
        lines["date or time"] = [f"{name} ({', '.join(own)})" for name, own in parts.items()]
    return lines


def describe_schema(schema: Schema) -> str:
    lines = {
        role: [name]
        for role in ("label", "weight", "group", "id")
        if (name := getattr(schema, role))
    }
    lines |= describe_columns(schema.columns)
    if schema.crosses:
        lines["crosses"] = ["*".join(cross) for cross in schema.crosses]
    shown = (f"  {title}: {', '.join(map(format_name, names))}" for title, names in lines.items())
    return "\n".join(["Columns:", *shown])
