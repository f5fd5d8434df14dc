"""Rows' scores explained, with each feature named as the data names it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from shardfm.core import passes
from shardfm.core.batch import make_batch
from shardfm.core.errors import ShardfmError
from shardfm.core.features import cells, lists
from shardfm.core.features.faults import Faults
from shardfm.core.features.spec import LIST_ROLES, Column, DataSpec, Schema
from shardfm.core.losses import loss_of, sigmoid
from shardfm.core.modelfile.manifest import SavedModel
from shardfm.core.modelfile.store import SavedStore
from shardfm.core.rows import Rows
from shardfm.core.unmixing import unmix
from shardfm.driver.inspection.contributions import EXPLAINED, contributions
from shardfm.driver.inspection.fields import field_name
from shardfm.worker.input.source import Source
from shardfm.worker.input.tables import TableSegment, read_columns


def check_explainable(saved: SavedModel) -> None:
    if (name := saved.manifest.model.name) not in EXPLAINED:
        raise ShardfmError(
            f"a score of {name} is no sum over features, so it cannot be split: --explain takes "
            f"{', '.join(EXPLAINED)}. --data measures the importance of any model's fields"
        )


def _text(cell: Any) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    return "" if cell is None else str(cell)


def _items(schema: Schema, column: Column, cell: pa.Array, point: int) -> dict[int, str]:
    """The text of each item in a cell of several, by its key."""
    _, items, _ = lists.split_cells(cell, column, schema, point)
    names, _ = lists.split_weights(items, column, point)
    salts, rules = np.array([cells.salt_for(column.name)]), schema.get_text_rules(column)
    keys = cells.keys_of([names], salts, point, rules)[:, 0]
    return dict(zip(keys.tolist(), map(_text, items.to_pylist()), strict=True))


def _table_features(segment: TableSegment, number: int, row: Rows) -> list[str]:
    schema, table = segment.encoder.schema, segment.table
    names = [column.name for column in schema.columns]
    raw = read_columns(table, number, 1, schema.input_names, Faults(1))
    raw |= segment.encoder.derive_calendar_columns(raw, Faults(1), table.point)
    for column in schema.columns:
        if column.calendar_part == "period":  # The input's date says more than a count of days.
            raw[column.name] = raw[column.source]
    items = {
        field: _items(schema, column, cells.decoded(raw[column.name]), table.point)
        for field, column in enumerate(schema.columns)
        if column.role in LIST_ROLES
    }

    def cell(field: int, key: int) -> str:
        if field in items:
            return items[field].get(key, "")
        sources = [names[field]] if field < len(names) else schema.crosses[field - len(names)]
        return "*".join(_text(cells.as_text(raw[name])[0].as_py()) for name in sources)

    return list(map(cell, row.fields.tolist(), row.keys.tolist(), strict=True))


def _names(data: DataSpec, segment: object, number: int, row: Rows) -> list[str]:
    if isinstance(segment, TableSegment):
        features = zip(row.fields.tolist(), _table_features(segment, number, row), strict=True)
        return [f"{field_name(data, field)}={cell}" for field, cell in features]
    return list(map(str, (unmix(row.keys) - np.uint64(data.index_offset % 2**64)).tolist()))


def explain(saved: SavedModel, source: Source, top: int | None) -> Iterator[dict[str, Any]]:
    """`top` limits AFM's pairs."""
    spec, store = saved.manifest.model, SavedStore(saved)
    places = ((segment, own) for segment in source.segments for own in range(len(segment)))
    for number, (segment, own) in enumerate(places):
        row = source.read(number, number + 1).rows.spelt_out()
        with np.errstate(all="ignore"):
            scores = passes.score(spec, store, make_batch(row), store.imputer)
            parts = contributions(spec, store, row, store.imputer)
        if not np.isfinite([*scores, *parts.by_entry]).all():
            raise ShardfmError(f"{source.where(number)}: the values are too large to score")
        names = _names(source.spec, segment, own, row)
        found = {"row": number, "source": source.where(number), "score": float(scores[0])}
        if loss_of(spec).classifies:
            found["probability"] = float(sigmoid(loss_of(spec).log_odds(scores))[0])
        if scores[0] in np.array(spec.clip, np.float32):
            found["unclipped"] = parts.bias + float(parts.by_entry.sum())
        found["bias"] = parts.bias
        found["features"] = [
            {
                "feature": names[entry],
                "value": float(row.values[entry]),
                "known": bool(parts.known[entry]),
                "contribution": float(parts.by_entry[entry]),
            }
            for entry in np.argsort(-np.abs(parts.by_entry), kind="stable")
        ]
        if spec.name == "afm":
            later, earlier = np.tril_indices(len(names), -1)
            found["pairs"] = [
                {
                    "features": [names[earlier[pair]], names[later[pair]]],
                    "attention": float(parts.attention[pair]),
                    "contribution": float(parts.by_pair[pair]),
                }
                for pair in np.argsort(-parts.attention, kind="stable")[:top]
            ]
        yield found
