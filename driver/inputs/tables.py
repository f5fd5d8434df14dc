"""Opening CSV, Parquet and staged DataFrames as a `Source`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from shardfm.core.errors import ShardfmError
from shardfm.core.features.encoder import Encoder
from shardfm.core.features.negatives import Negatives, pool_of
from shardfm.core.features.spec import DataSpec, Schema
from shardfm.driver.inputs import schema as schemas
from shardfm.driver.inputs.adaptation import adapt_schema
from shardfm.driver.inputs.alignment import align_columns, check_absent_columns
from shardfm.driver.inputs.csv_files import open_csv_tables
from shardfm.driver.options.table import TABLE
from shardfm.worker.input.arrow_tables import ParquetTable
from shardfm.worker.input.files import InputFile
from shardfm.worker.input.source import Source
from shardfm.worker.input.tables import Table, TableSegment, all_names, check_columns
from shardfm.worker.survey import distinct_keys

if TYPE_CHECKING:
    from shardfm.driver.inputs.opening import Inputs

_POOL_TASKS = 32


def _seekable(inputs: Inputs, tables: Sequence[Table], needed: Sequence[str]) -> Sequence[Table]:
    """Training mixes small blocks from all over the input, which Parquet's row groups are not."""
    needed_names = set(needed)
    tasks = [
        (table, groups, [name for name in table.names if name in needed_names], inputs.staging)
        for table in tables
        if isinstance(table, ParquetTable)
        for groups in table.staging_spans()
    ]
    return list(inputs.launcher.spread(ParquetTable.stage, tasks)) if tasks else tables


def _negatives(inputs: Inputs, source: Source, encoder: Encoder) -> Negatives:
    size = max(1 << 16, source.grain, -(-len(source) // _POOL_TASKS))
    field = Negatives.field(encoder)
    tasks = [(source, first, first + size, field) for first in range(0, len(source), size)]
    pool = np.empty(0, np.uint64)
    for keys in inputs.launcher.spread(distinct_keys, tasks):
        pool = pool_of(np.concatenate([pool, keys]))
    if len(pool) < 2:
        raise ShardfmError("ml.data.negative.col has only one value, so no negative can be drawn")
    return Negatives(encoder, pool)


def open_tables(
    inputs: Inputs,
    files: Sequence[InputFile],
    staged: Sequence[Table] | None,
    spec: DataSpec,
    labels: str,
    path_option: str,
) -> Source:
    options, labelled = inputs.options, labels != "unused"
    path = getattr(options, path_option)
    trains, headerless = options.action in ("train", "inctrain"), False
    if staged is not None:
        tables = staged
    elif spec.type == "parquet":
        tables = list(inputs.launcher.spread(ParquetTable.open, [(file,) for file in files]))
    else:
        tables, headerless = open_csv_tables(inputs, files, spec, labels)
    tables = [table for table in tables if len(table)]
    if not tables:
        raise ShardfmError(f"there are no rows in {path}")
    # A validation file may be older than the columns that `inctrain` added.
    optional_names = (
        spec.schema.added if spec.schema and trains and path_option != "train_path" else ()
    )
    tables, integer_partitions = align_columns(tables, spec.schema, optional_names)

    schema: Schema
    if spec.schema is None:
        schema, roles = schemas.outline(options, spec.type, tables[0], headerless)
        schema = replace(schema, integer_partitions=integer_partitions)
        needed = [*roles, *Encoder(schema).needed(labelled)]
    else:
        is_training_input = trains and path_option == "train_path"
        schema = adapt_schema(options, spec.schema, tables, is_training_input, inputs.note)
        if labelled and path_option != "train_path":
            schema = schemas.without_absent(schema, tables[0], inputs.note)
        needed = Encoder(schema).needed(labelled)
    check_columns(tables[0], needed)
    check_absent_columns(tables, schema, needed, inputs.note)
    if trains and schema.id and schema.id not in all_names(tables[0]):
        inputs.note(
            f"{path} has no column {schema.id!r} (ml.data.id.col), but predict will need it"
        )
    if trains:
        tables = _seekable(inputs, tables, needed)
    if spec.schema is None:
        schema = schemas.complete(options, schema, roles, tables, inputs.note)

    encoder = Encoder(schema)
    segments = [TableSegment(table, encoder, labelled) for table in tables]
    source = Source(segments, replace(spec, schema=schema), labels, inputs.max_bad_rows(labels))
    row_groups = (
        np.diff(table.firsts).max() for table in tables if isinstance(table, ParquetTable)
    )
    source.grain = int(max(row_groups, default=0))
    if labelled and schema.negatives:
        if labels != "classes":
            raise ShardfmError(f"{TABLE['negative_column'].key} needs a classification loss")
        source.negatives = _negatives(inputs, source, encoder)
    return source
