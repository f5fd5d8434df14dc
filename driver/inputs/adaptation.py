"""A saved schema, adapted to a later input: its new columns, and the order of its dates."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
from msgspec.structs import replace

from shardfm.core.errors import OptionError
from shardfm.core.features import cells
from shardfm.core.features.calendar_features import parse_times
from shardfm.core.features.faults import Faults
from shardfm.core.features.spec import DATE_ORDERS, Column, Schema, plain_name
from shardfm.core.features.time_inference import infer_date_order
from shardfm.core.modelfile.manifest import SavedModel
from shardfm.core.profile import ColumnProfile
from shardfm.driver.inputs import schema as schemas
from shardfm.driver.inputs.columns import add_columns, describe_columns, format_name, read_samples
from shardfm.driver.options.table import Options
from shardfm.worker.input.tables import Table, all_names, read_columns

_PROBE_ROW_COUNT = 4096


def _format_names(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:12])) + ", ..." * (len(names) > 12)


def _add_new_columns(
    options: Options, schema: Schema, tables: Sequence[Table], note: Callable[[str], None]
) -> Schema:
    names = dict.fromkeys(name for table in tables for name in all_names(table))
    roles = schemas.get_new_column_roles(options, schema, names)
    if schema.rules_version < 2:  # It does not record which columns its training ignored.
        if roles:
            note(f"Unused, as a format 1 model takes no new column: {_format_names(list(roles))}")
        return schema
    if roles:
        schema = add_columns(options, schema, roles, tables, note)
        schema = replace(schema, added=(*schema.added, *roles))
        schemas.check_field_count(schema)
    used = set(schema.input_names)
    ignored = [*schema.ignored, *map(plain_name, options.ignored_columns)]
    ignored += [name for name in names if name not in used]
    return replace(schema, ignored=tuple(dict.fromkeys(ignored)))


def _infer_input_date_order(column: Column, tables: Sequence[Table]) -> str:
    """For a `column` with no saved order. The input's first rows show whether it needs one."""
    table, row_count = tables[0], min(len(tables[0]), _PROBE_ROW_COUNT)
    if not all(column.source in all_names(table) for table in tables):
        return ""
    array = read_columns(table, 0, row_count, [column.source], Faults(row_count))[column.source]
    day_first, *others = (parse_times(array, table.point, o, 0) for o in DATE_ORDERS[1:])
    if all(np.array_equal(day_first, other, equal_nan=True) for other in others):
        return ""
    return infer_date_order(*read_samples(tables, [column.source], max_bad_rows=1))


def _set_date_orders(
    options: Options, schema: Schema, tables: Sequence[Table], is_training_input: bool
) -> Schema:
    """Only training infers an order, so that no row's score depends on the other rows."""
    sources = {column.source: column for column in schema.columns if column.source}
    orders = {
        source: options.date_order
        or column.date_order
        or (_infer_input_date_order(column, tables) if is_training_input else "")
        for source, column in sources.items()
    }
    columns = (replace(c, date_order=orders[c.source]) if c.source else c for c in schema.columns)
    return replace(schema, columns=tuple(columns))


def adapt_schema(
    options: Options,
    schema: Schema,
    tables: Sequence[Table],
    is_training_input: bool,
    note: Callable[[str], None],
) -> Schema:
    """How to read `tables` for a model that has `schema`."""
    schema = _set_date_orders(
        options, schemas.with_options(schema, options), tables, is_training_input
    )
    if is_training_input:
        schema = _add_new_columns(options, schema, tables, note)
    schemas.check_unchanged(schema, options)
    return schema


def align_loaded_model(
    saved: SavedModel, schema: Schema, note: Callable[[str], None]
) -> SavedModel:
    """`saved`, able to score rows of `schema`. Columns that it lacks add nothing to its scores."""
    manifest = saved.manifest
    assert manifest.data.schema
    loaded_names = {column.name for column in manifest.data.schema.columns}
    if not (new_columns := [c for c in schema.columns if c.name not in loaded_names]):
        return saved
    if manifest.model.fields:
        names = list(dict.fromkeys(column.input_name for column in new_columns))
        raise OptionError(
            f"the data has columns that the loaded model lacks: {_format_names(names)}. "
            f"{manifest.model.name} has a fixed number of fields, so name them in "
            "ml.data.ignore.cols, or train a new model"
        )
    for title, names in describe_columns(new_columns).items():
        note(f"New columns, also needed at scoring ({title}): {', '.join(map(format_name, names))}")
    loaded_profiles = iter(manifest.profile)
    profile = [
        next(loaded_profiles)
        if column.name in loaded_names
        else ColumnProfile(column.name, column.role, _get_missing_key(column), 1.0, 1.0, b"", b"")
        for column in schema.columns
    ]
    data = replace(manifest.data, schema=schema)
    manifest = replace(manifest, data=data, profile=(*profile, *loaded_profiles))
    return dataclasses.replace(saved, manifest=manifest)


def _get_missing_key(column: Column) -> int:
    return int(cells.missing_keys(np.array([cells.salt_for(column.name)]))[0])
