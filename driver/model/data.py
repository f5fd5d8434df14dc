"""The part of a new model's shape that its data decides: the fields and the numeric inputs."""

import dataclasses

import numpy as np
from msgspec.structs import replace

from shardfm.core.errors import OptionError
from shardfm.core.features.faults import MAX_FIELDS
from shardfm.core.features.spec import DataSpec
from shardfm.core.keys import mix
from shardfm.core.network import row_widths
from shardfm.core.specs import NETWORK, ModelSpec
from shardfm.driver.angel.json_values import in_file
from shardfm.driver.model.choice import field_starts, has_dense_layers, needs_fields
from shardfm.driver.options.table import Options
from shardfm.worker.input.source import Source
from shardfm.worker.input.sparse_text import SparseText
from shardfm.worker.survey import Survey


def _numeric_keys(data: DataSpec) -> tuple[int, ...]:
    if data.schema:
        from shardfm.core.features.encoder import Encoder  # Sparse text starts faster without.

        return tuple(Encoder(data.schema).value_keys())
    ids = [(1 + column + data.index_offset) % 2**64 for column in range(data.dense_width)]
    return tuple(mix(np.array(ids, np.uint64)).tolist())


def _count_fields(options: Options, data: DataSpec, survey: Survey) -> int:
    if options.field_starts and data.type not in ("libsvm", "dummy"):
        raise OptionError(f"ml.data.field.first.ids does not apply to {data.type} data")
    known = len(data.schema.columns) if data.schema else data.dense_width
    known, given = known or len(options.field_starts), max(options.fields or 0, 0)
    if known and given not in (0, known):
        raise OptionError(f"ml.fm.field.num is {given}, but the data has {known} fields")
    count = known or given or survey.fields
    if not 0 < count <= MAX_FIELDS:
        raise OptionError(
            f"most rows have {count:,} features, and this model takes 1 to {MAX_FIELDS:,} fields: "
            "set ml.data.field.first.ids, or choose a model that needs no fields"
        )
    return count


def fit_to_data(
    options: Options, model: ModelSpec, source: Source, survey: Survey
) -> tuple[ModelSpec, Source]:
    """The whole model, and a source that gives it the fields that it needs."""
    data = source.spec
    if has_dense_layers(model):
        model = replace(model, numeric=_numeric_keys(data))
    if needs_fields(model):
        model = replace(model, fields=_count_fields(options, data, survey))
    if model.name == NETWORK:
        with in_file(options.network_file):
            model = replace(model, hidden=row_widths(model))
    if data.schema or not model.fields:
        return model, source
    data = replace(data, fields=model.fields, field_starts=field_starts(options, data.index_offset))
    files = [
        dataclasses.replace(f, spec=data) for f in source.segments if isinstance(f, SparseText)
    ]
    return model, dataclasses.replace(source, segments=files, spec=data)
