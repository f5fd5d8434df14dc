"""The embedding table, and a row's embeddings laid out by field."""

import numpy as np

from shardfm.core import simd
from shardfm.core.jit import inlined, kernel
from shardfm.core.layers.linear import key_ahead, value_at
from shardfm.core.memory import zeroed_rows
from shardfm.core.specs import EMBEDDING
from shardfm.core.tape import Node, Shape, Tape


def embeddings(tape: Tape, per_key: int = 1) -> np.ndarray:
    """A row for each key of the batch, which holds its vectors side by side."""
    return tape.table(EMBEDDING, Shape(per_key * tape.spec.rank, part=EMBEDDING))


@inlined
def field_at(fields: np.ndarray, entry: int, row_start: int) -> np.int64:
    return np.int64(fields[entry]) if len(fields) else np.int64(entry) - np.int64(row_start)


def field_vectors(tape: Tape) -> Node:
    """For each field in turn, the sum of x_i v_i over its entries: zeros if it has none."""
    return sums_by_field(tape, np.append(np.arange(tape.spec.fields), -1))


def row_vectors(tape: Tape) -> Node:
    """The sum of x_i v_i over the whole row."""
    return sums_by_field(tape, np.zeros(1, np.int64))


def sums_by_field(tape: Tape, places: np.ndarray) -> Node:
    """Each field's sum goes to its place, or nowhere for -1. The last is for all later fields."""
    batch, vectors = tape.batch, embeddings(tape)
    value = zeroed_rows(len(batch), int(places.max() + 1) * tape.spec.rank)
    entries = batch.offsets, batch.index, batch.values, batch.fields, places
    _transfer(*entries, vectors, value, True)

    def backward(gradient: np.ndarray) -> None:
        _transfer(*entries, tape.gradient(EMBEDDING), np.ascontiguousarray(gradient), False)

    return tape.record(value, backward)


@kernel
def _transfer(
    offsets: np.ndarray,
    index: np.ndarray,
    values: np.ndarray,
    fields: np.ndarray,
    places: np.ndarray,
    by_key: np.ndarray,
    by_field: np.ndarray,
    to_fields: bool,
) -> None:
    """For each entry, add its key's vector to its field's, or the reverse, times its value."""
    rank = by_key.shape[1]
    for row in range(len(by_field)):
        for column in range(0, by_field.shape[1], simd.LANES):
            simd.prefetch(by_field, row + 1, 4 * column)
        for entry in range(offsets[row], offsets[row + 1]):
            place = places[np.uint64(min(field_at(fields, entry, offsets[row]), len(places) - 1))]
            if place < 0:
                continue
            key, value = index[entry], value_at(values, entry)
            coming = key_ahead(index, entry, 4 * (offsets[row + 1] - offsets[row]))
            for column in range(0, rank, simd.LANES):
                simd.prefetch(by_key, coming, 4 * column)
                left, start = rank - column, place * rank + column
                of_key = simd.load(by_key, key, column, left)
                of_field = simd.load(by_field, row, start, left)
                if to_fields:
                    simd.store(by_field, row, start, left, of_field + of_key * value)
                else:
                    simd.store(by_key, key, column, left, of_key + of_field * value)
