"""A model's fields: their names, and the keys that each one has."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from shardfm.core.features.spec import LIST_ROLES, NUMERIC_ROLES, DataSpec, Schema
from shardfm.core.modelfile.chunks import side_by_side, table_chunks
from shardfm.core.modelfile.manifest import Manifest, SavedModel
from shardfm.core.specs import EMBEDDING, LINEAR
from shardfm.core.unmixing import unmix
from shardfm.driver.inspection.data import SAMPLE_ROWS, Seen
from shardfm.driver.inspection.importance import MAX_FIELDS
from shardfm.driver.inspection.key_columns import UNPLACED, KeyColumns

_SOME_CROSS = UNPLACED - 1


def field_name(data: DataSpec, field: int) -> str:
    if not data.schema:
        return f"field {field}"
    columns = data.schema.columns
    if field < len(columns):
        return columns[field].name
    return "*".join(data.schema.crosses[field - len(columns)])


@dataclass
class Keys:
    """Those of one field."""

    draws: np.ndarray  # some of them, each as likely as its sightings
    count: int = 0
    sightings: float = 0.0  # in training; a slim model counts each key once
    whole: bool = True  # The field is sure to have no other key.

    def absorb(self, other: Keys, random: np.random.Generator) -> None:
        self.count += other.count
        self.sightings += other.sightings
        replaced = random.random(len(self.draws)) * self.sightings <= other.sightings
        if other.count:
            self.draws[replaced] = other.draws[replaced]


@dataclass
class Census:
    fields: list[Keys]
    unplaced: Keys


def _counted_keys(saved: SavedModel) -> Iterator[tuple[np.ndarray, ...]]:
    if not saved.manifest.slim:
        return table_chunks(saved, LINEAR, ("keys", "counts"))
    linear, embedded = (
        ((keys, np.ones(len(keys))) for (keys,) in table_chunks(saved, table, ("keys",)))
        for table in (LINEAR, EMBEDDING)
    )
    return ((keys, np.ones(len(keys))) for keys, *_ in side_by_side(linear, embedded, np.empty(0)))


def _by_key_alone(manifest: Manifest) -> tuple[int, Callable[[np.ndarray], np.ndarray]]:
    """The number of fields that the model knows of, and what gives the fields of keys."""
    data = manifest.data
    if data.schema:
        keys = sum(part.arrays["keys"].shape[0] for part in manifest.parts if part.table == LINEAR)
        vectors = sum(p.arrays["keys"].shape[0] for p in manifest.parts if p.table == EMBEDDING)
        count = len(data.schema.columns) + len(data.schema.crosses)
        return count, KeyColumns(data.schema, max(keys, vectors))
    if data.dense_width:

        def columns(keys: np.ndarray) -> np.ndarray:
            places = unmix(keys) - np.uint64((1 + data.index_offset) % 2**64)
            return np.where(places < data.dense_width, places.astype(np.int64), UNPLACED)

        return data.dense_width, columns
    starts = np.array(data.field_starts, np.uint64)
    return len(starts), lambda keys: starts.searchsorted(unmix(keys), "right") - 1


def take_census(saved: SavedModel, seen: Seen | None) -> Census:
    """`seen` places the keys that occur in some data."""
    manifest, random = saved.manifest, np.random.default_rng(0)
    count, fields_of = _by_key_alone(manifest)
    count = max(count, seen.field_count if seen else 0)
    draws = SAMPLE_ROWS if count <= MAX_FIELDS and not seen else 0
    groups = [Keys(np.zeros(draws, np.uint64)) for _ in range(count + 2)]
    for keys, counts in _counted_keys(saved):
        fields = seen.fields_of(keys) if seen else np.full(len(keys), UNPLACED)
        fields[fields == UNPLACED] = fields_of(keys[fields == UNPLACED])
        if _crosses_uncounted(manifest):
            fields[(fields == UNPLACED) & (counts == 0)] = _SOME_CROSS
        order = np.argsort(fields.astype(np.int16), kind="stable")
        for own in np.split(order, np.flatnonzero(np.diff(fields[order])) + 1):
            ends = np.cumsum(np.maximum(counts[own], 1), dtype=np.float64)
            drawn = keys[own[ends.searchsorted(random.random(draws) * ends[-1])]]
            groups[fields[own[0]]].absorb(Keys(drawn, len(own), float(counts[own].sum())), random)

    census = Census(groups[:count], groups[UNPLACED])
    if manifest.data.schema:
        _settle(census, groups[_SOME_CROSS], manifest, manifest.data.schema, random)
    elif census.unplaced.count and not manifest.data.dense_width:
        for field in census.fields:
            field.whole = False
    return census


def _crosses_uncounted(manifest: Manifest) -> bool:
    """Training leaves the count of a cross at 0, which tells its keys from all others."""
    crosses = manifest.data.schema and manifest.data.schema.crosses
    return bool(crosses) and not manifest.slim and manifest.model.name != "poly2"


def _settle(
    census: Census, crossed: Keys, manifest: Manifest, schema: Schema, random: np.random.Generator
) -> None:
    """Find the fields that may own the keys left over. If that is only one, it gets them."""
    roles, paired = [column.role for column in schema.columns], manifest.model.name == "poly2"
    counted = len(roles) if _crosses_uncounted(manifest) else len(census.fields)
    entries = counted * (counted + 1) // 2 if paired else counted
    rows = (sum(field.sightings for field in census.fields) + census.unplaced.sightings) / entries
    # Each row counted once in every field, so a field with that many sightings lacks no key.
    once_a_row = not manifest.slim and not set(roles) & set(LIST_ROLES)
    doubtful = [
        field
        for field, role in zip_longest(census.fields[:counted], roles)
        if role not in NUMERIC_ROLES and not (once_a_row and field.sightings == rows)
    ]
    left = Keys(np.empty(0, np.uint64))
    for keys, owners in (census.unplaced, doubtful), (crossed, census.fields[counted:]):
        if len(owners) == 1 and not paired:
            owners[0].absorb(keys, random)
        elif keys.count:
            left.count += keys.count
            left.sightings += keys.sightings
            for field in owners:
                field.whole = False
    census.unplaced = left
