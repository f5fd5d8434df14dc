"""A model described, as plain values that can be printed or written as JSON."""

from typing import Any

import numpy as np

from shardfm.core.features.encoder import Encoder
from shardfm.core.modelfile.manifest import Manifest, SavedModel
from shardfm.core.rows import Rows, offsets_of
from shardfm.core.specs import TableSpec
from shardfm.driver.inspection import importance
from shardfm.driver.inspection.data import Seen, survey
from shardfm.driver.inspection.fields import Census, field_name, take_census
from shardfm.worker.input.source import Source

_NEGLIGIBLE = 0.01  # of a field's sightings


def _table(manifest: Manifest, table: TableSpec) -> dict[str, Any]:
    parts = [part.arrays for part in manifest.parts if part.table == table.name]
    return {
        "name": table.name,
        "rows": sum(arrays["keys"].shape[0] for arrays in parts),
        "width": table.width,
        "type": np.dtype(parts[0]["weights"].dtype if parts else np.float32).name,
        "bytes": sum(array.size for arrays in parts for array in arrays.values()),
    }


def _drawn_rows(manifest: Manifest, census: Census) -> Rows:
    """Rows like the training data's, but with independent fields."""
    schema = manifest.data.schema
    fields = np.flatnonzero([bool(schema or field.count) for field in census.fields])
    keys = np.column_stack([census.fields[field].draws for field in fields])
    values, standardised = np.ones(keys.shape, np.float32), np.zeros(keys.shape, bool)
    if schema:
        encoder = Encoder(schema)
        fixed = np.r_[
            : encoder.fixed_entries - len(schema.crosses), len(schema.columns) : len(fields)
        ]
        encoder.cross(crossed := keys[:, fixed])
        keys[:, fixed] = crossed
        standardised = np.isin(keys, np.array(encoder.value_keys(), np.uint64))
    values[standardised] = np.random.default_rng(0).standard_normal(standardised.sum())
    count = len(keys)
    rows = Rows(
        offsets_of(np.full(count, len(fields))),
        keys.ravel(),
        np.zeros(count, np.float32),
        values.ravel(),
        np.tile(fields.astype(np.uint16), count),
    )
    if manifest.data.normalize:
        rows.normalize()
    return rows


def _well_drawn(manifest: Manifest, census: Census) -> list[int]:
    """The fields that lack next to none of their keys, and crosses of such columns."""
    share = sum(field.sightings for field in census.fields) / len(census.fields)
    few_unplaced = census.unplaced.sightings <= _NEGLIGIBLE * share
    good = [field.whole or few_unplaced for field in census.fields]
    if schema := manifest.data.schema:
        by_name = dict(zip((column.name for column in schema.columns), good, strict=False))
        good[len(by_name) :] = [all(map(by_name.get, cross)) for cross in schema.crosses]
    return np.flatnonzero(good).tolist()


def _sample(
    manifest: Manifest, census: Census, seen: Seen | None
) -> tuple[Rows | None, list[int], str]:
    """Rows to measure importance on, the fields that they do justice to, and a note on that."""
    count = len(census.fields)
    if count > importance.MAX_FIELDS:
        return None, [], f"Importance is measured for up to {importance.MAX_FIELDS} fields."
    if seen and len(seen.sample) < 2:
        return None, [], "Importance needs more than one row."
    if seen:
        note = f"Importance is measured on {len(seen.sample):,} rows of the data."
        return seen.sample, list(range(count)), note
    fields = _well_drawn(manifest, census)
    if manifest.data.dense_width or not any(census.fields[field].count for field in fields):
        return None, [], "Importance needs rows: give --data."
    how = "evenly" if manifest.slim else "as often as training saw them"
    values = "" if manifest.data.schema else ", with the value 1"
    note = f"Importance is measured on keys drawn {how}{values}. For real rows, give --data."
    return _drawn_rows(manifest, census), fields, note


def _fields(saved: SavedModel, source: Source | None, top: int | None) -> dict[str, Any]:
    data, seen = saved.manifest.data, survey(source) if source else None
    census = take_census(saved, seen)
    count, unplaced = len(census.fields), census.unplaced.count
    keys = unplaced + sum(field.count for field in census.fields)
    found: dict[str, Any] = {"keys": keys, "unplaced_keys": unplaced}
    if not count:
        note = (
            "These rows have no fields: none is named, and their lengths differ."
            if source
            else f"Only {data.type} rows can tell an id's field: give --data."
        )
        return found | {"fields": [], "pairs": [], "notes": [note]}
    rows, measured, note = _sample(saved.manifest, census, seen)
    singles, pairs = importance.measure(saved, rows, measured) if rows else ({}, {})
    notes = [note]
    if unplaced:
        notes.insert(0, f"{unplaced:,} keys are in no field above: {_why(saved.manifest, seen)}.")
    fields = [
        {
            "name": field_name(data, field),
            "keys": census.fields[field].count,
            "all_keys": census.fields[field].whole,
            "importance": singles.get(field),
        }
        for field in sorted(range(count), key=lambda field: -singles.get(field, -1))
    ]
    strongest = [
        {"fields": [field_name(data, field) for field in pair], "importance": pairs[pair]}
        for pair in sorted(pairs, key=lambda pair: -pairs[pair])[:top]
    ]
    return found | {"fields": fields, "pairs": strongest, "notes": notes}


def _why(manifest: Manifest, seen: Seen | None) -> str:
    why = "they are not in the data" if seen else "long cells and crosses need --data to be placed"
    return f"most are poly2's pairs, or {why}" if manifest.model.name == "poly2" else why


def summarise(saved: SavedModel, source: Source | None, top: int | None) -> dict[str, Any]:
    """`top` limits the pairs of fields."""
    manifest = saved.manifest
    return {
        "path": str(saved.folder),
        "model": manifest.model.name,
        "loss": manifest.model.loss,
        "data": manifest.data.type,
        "slim": manifest.slim,
        "epochs": manifest.progress.epochs,
        "rows_seen": manifest.progress.rows_seen,
        "metrics": manifest.metrics,
        "bytes": sum(array.size for array in saved.arrays()),
        "tables": [_table(manifest, table) for table in manifest.tables],
        **_fields(saved, source, top),
        "options": manifest.options,
    }
