"""Consistency checks for format 1 manifests, which have no checksum. Each raises `ValueError`.

Format 2 only adds fields whose defaults mean format 1, so a manifest that passes needs no rewrite.
"""

import itertools
import math

import numpy as np

from shardfm.core.errors import ShardfmError
from shardfm.core.features.spec import TABLE_TYPES, plain_name
from shardfm.core.losses import LOSSES
from shardfm.core.modelfile.arrays import check_size
from shardfm.core.modelfile.manifest import Manifest, Part, SavedModel
from shardfm.core.models import table_shapes
from shardfm.core.specs import LINEAR, TableSpec

_SPARSE_TYPES = ("libsvm", "libffm", "dummy", "dense")
_OPTIMIZERS = ("sgd", "momentum", "adagrad", "ftrl", "adam")
_HEADER_ALIGNMENT = 64  # of `.npy` files, in bytes


def _require(condition: object, field: str) -> None:
    if not condition:
        raise ValueError(f"{field} is invalid or contradicts another field")


def validate_format1(saved: SavedModel) -> None:
    manifest = saved.manifest
    _validate_model(manifest)
    _validate_data(manifest)
    _validate_against_options(manifest)
    _require({p.table for p in manifest.parts} <= {t.name for t in manifest.tables}, "parts.table")
    for table in manifest.tables:
        parts = [part for part in manifest.parts if part.table == table.name]
        for part in parts:
            _validate_part(saved, table, part)
        row_count = sum(part.arrays["keys"].shape[0] for part in parts)
        _require(table.dense_rows in (0, row_count), f"the {table.name} table's dense_rows")


def _validate_model(manifest: Manifest) -> None:
    _require(manifest.model.loss in LOSSES, "model.loss")
    try:
        shapes = table_shapes(manifest.model)
    except LookupError, ArithmeticError, ValueError, ShardfmError:
        shapes = {}
    expected = {name: (shape.width, shape.dense_rows) for name, shape in shapes.items()}
    actual = {table.name: (table.width, table.dense_rows) for table in manifest.tables}
    _require(shapes and actual == expected, "model")
    _require(all(table.optimizer.name in _OPTIMIZERS for table in manifest.tables), "optimizer")


def _validate_data(manifest: Manifest) -> None:
    data, schema = manifest.data, manifest.data.schema
    _require(data.type in (TABLE_TYPES if schema else _SPARSE_TYPES), "data.type")
    _require(list(data.field_starts) == sorted(data.field_starts), "data.field_starts")
    if schema:
        for column in schema.columns:
            # Edges are ascending float32 values, which a changed digit almost never leaves.
            with np.errstate(over="ignore"):
                expected_edges = np.sort(np.array(column.edges, np.float32)).tolist()
            _require(list(column.edges) == expected_edges, f"column {column.name!r}")
        names = {plain_name(column.name) for column in schema.columns}
        crossed_names = map(plain_name, itertools.chain(*schema.crosses))
        _require(names.issuperset(crossed_names), "data.schema.crosses")


def _validate_against_options(manifest: Manifest) -> None:
    """The saved options repeat some fields. A converted model has no options."""
    options, model = manifest.options, manifest.model
    _require(options.get("ml.loss", model.loss) == model.loss, "model.loss")
    offset = manifest.data.index_offset
    is_inherited = options.keys() & {"angel.load.model.path", "ml.pretrain.model.path"}
    expected_offset = options.get("ml.data.index.offset", offset if is_inherited else 0)
    _require(int(expected_offset) == offset, "data.index_offset")
    log_rate = math.log(float(options.get("ml.data.negative.sample.rate", 1)))
    expected_shift = log_rate / (LOSSES[model.loss].log_odds_per_score or 1)
    _require(math.isclose(manifest.score_offset, expected_shift), "score_offset")


def _validate_part(saved: SavedModel, table: TableSpec, part: Part) -> None:
    field = f"a part of the {table.name} table"
    dtypes = {"keys": ["<u8"], "weights": ["<f4", "<f2"]}
    if not saved.manifest.slim:
        dtypes |= {"state": ["<f4"]} if "state" in part.arrays else {}
        dtypes |= {"counts": ["<u4"], "steps": ["<u4"]} if table.name == LINEAR else {}
    _require(part.arrays.keys() == dtypes.keys(), field)
    keys = part.arrays["keys"]
    _require(len(keys.shape) == 1, field)
    _require(part.arrays["weights"].shape[1:] == (table.width,), field)
    for name, array in part.arrays.items():
        _require(array.dtype in dtypes[name] and array.shape[:1] == keys.shape, field)
        _require(array.header_bytes > 0 and array.header_bytes % _HEADER_ALIGNMENT == 0, field)
    check_size(saved.folder, keys)
    with (saved.folder / keys.path).open() as file:
        ends = [file.read_at(8, offset) for offset in (keys.header_bytes, keys.size - 8)]
    actual_range = [int.from_bytes(end, "little") for end in ends]
    _require(actual_range == [part.first_key, part.last_key], f"the key range of {keys.path}")
