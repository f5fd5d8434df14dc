"""FFM's pair term (Juan et al. 2016): sum_{i<j} <v_{i,field(j)}, v_{j,field(i)}> x_i x_j.

The kernels take one row at a time, so no array grows with the number of pairs. A key keeps its
vectors for neighbouring fields side by side, so entries of such fields are seated in one group.
A wide load from each of a group's keys, transposed, gives all that faces another group.

Long rows are cut into spans of entries. Each two spans make a tile, and all rows go through one
tile before the next, so that the part of the keys' vectors which it needs stays in cache.

That is quadratic in a row's length, so rows with long lists go through `field_sums` instead.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from shardfm.core import simd
from shardfm.core.batch import Batch
from shardfm.core.jit import inlined, kernel
from shardfm.core.layers.embedding import embeddings, field_at
from shardfm.core.layers.field_sums import backpropagate_by_field_sums, score_by_field_sums
from shardfm.core.layers.linear import key_ahead, value_at
from shardfm.core.simd import LANES, fused
from shardfm.core.specs import EMBEDDING
from shardfm.core.tape import Node, Tape

_SEATS = 4  # in a group, at most
_SPAN = 48  # entries
_MAX_PAIRWISE_ENTRIES = 2 * _SPAN  # or two for each field, if that is more
# A group notes where its seats' keys start, those of the keys a row on, and its fields' column.
_COMING, _COLUMN, _NOTES = _SEATS, 2 * _SEATS, 16
_ZERO, _ONE = np.float32(0), np.float32(1)


def field_pairs(tape: Tape) -> Node:
    batch, spec, vectors = tape.batch, tape.spec, embeddings(tape, per_key=tape.spec.fields)
    entries = batch.offsets, batch.index, batch.values, batch.fields, spec.fields
    groups = np.empty((2 * _SPAN, _NOTES), np.int64), *np.empty((2, 2 * _SPAN, LANES), np.float32)
    seats = max(1, min(LANES // spec.rank, spec.fields, _SEATS))
    forward_kernel, backward_kernel = _kernels(spec.rank, seats)
    scores, flat = np.zeros(len(batch), np.float32), vectors.reshape(1, -1)
    lengths = np.diff(batch.offsets)
    if len(list_rows := _find_list_rows(batch, lengths, spec.fields)):
        lengths[list_rows] = 0
        sums = np.empty((spec.fields, vectors.shape[1]))
        score_by_field_sums(entries, list_rows, vectors, sums, scores)
    for rows, early, late in _tiles(lengths):
        forward_kernel(entries, rows, early, late, groups, flat, scores)

    def backward(slopes: np.ndarray) -> None:
        seat_of = np.arange(LANES, dtype=np.float32)[None] // spec.rank
        gradient = tape.gradient(EMBEDDING)
        if len(list_rows):
            backpropagate_by_field_sums(entries, list_rows, vectors, sums, slopes, gradient)
        arrays = groups, seat_of, flat, slopes, gradient.reshape(1, -1)
        for rows, early, late in _tiles(lengths):
            backward_kernel(entries, rows, early, late, *arrays)
            if early < late:
                backward_kernel(entries, rows, late, early, *arrays)

    return tape.record(scores, backward)


def _find_list_rows(batch: Batch, lengths: np.ndarray, field_count: int) -> np.ndarray:
    """The rows with too many entries to visit each pair. Entries past `field_count` have none."""
    max_length = max(_MAX_PAIRWISE_ENTRIES, 2 * field_count)
    rows = np.flatnonzero(lengths > max_length)
    if not (len(rows) and len(batch.fields)):  # Without `fields`, each entry has its own field.
        return rows[:0]
    paired_counts = np.r_[0, np.cumsum(batch.fields < field_count)]
    return rows[np.diff(paired_counts[batch.offsets])[rows] > max_length]


def _tiles(lengths: np.ndarray) -> Iterator[tuple[np.ndarray, int, int]]:
    """Each two spans, by where they start in a row, and the rows that reach both."""
    for late in range(0, lengths.max(initial=0), _SPAN):
        rows = np.flatnonzero(lengths > late)
        for early in range(0, late + 1, _SPAN):
            yield rows, early, late


@functools.cache
def _kernels(rank: int, seats: int) -> tuple[Callable[..., None], Callable[..., None]]:
    """Compiled for one shape, which leaves the inner loops nothing to work out."""

    def forward(
        entries: Any, rows: Any, span: int, other_span: int, groups: Any, vectors: Any, scores: Any
    ) -> None:
        notes, values, factors = groups
        for row in rows:
            count, first, stop = _seat_tile(entries, row, span, other_span, rank, seats, groups)
            products = simd.zeros()
            for other in range(first, stop):
                _fetch(vectors, notes, other, seats, notes[0, _COLUMN])
            for group in range(count):
                _fetch(vectors, notes, group, seats, notes[first, _COLUMN])
                for part in range(0, rank, LANES):
                    column, lanes = notes[group, _COLUMN] + part, _lanes(entries, rank, seats, part)
                    partial, end = simd.zeros(), part + lanes - 1
                    for other in range(max(group, first), stop):
                        _fetch(vectors, notes, group, seats, notes[other, _COLUMN] + end)
                        _fetch(vectors, notes, other, seats, notes[group, _COLUMN] + end)
                        loaded = _load(vectors, notes, group, other, seats, part, lanes)
                        facing = simd.transposed(loaded, rank, seats)
                        for seat in range(seats):
                            before = min(lanes, LANES * np.int64(other - group) + seat * rank)
                            own = simd.load(vectors, 0, notes[other, seat] + column, before)
                            partial = fused(own * facing[seat], values[other, seat], partial)
                    products = fused(partial, simd.load(factors, group, 0, lanes), products)
            scores[row] += simd.total(products)

    def backward(
        entries: Any,
        rows: Any,
        span: int,
        other_span: int,
        groups: Any,
        seat_of: Any,
        vectors: Any,
        slopes: Any,
        gradient: Any,
    ) -> None:
        notes, values, factors = groups
        for row in rows:
            count, first, stop = _seat_tile(entries, row, span, other_span, rank, seats, groups)
            for other in range(first, stop):
                _fetch(gradient, notes, other, seats, notes[0, _COLUMN])
            for group in range(count):
                _fetch(vectors, notes, group, seats, notes[first, _COLUMN])
                for part in range(0, rank, LANES):
                    column, lanes = notes[group, _COLUMN] + part, _lanes(entries, rank, seats, part)
                    scale = simd.load(factors, group, 0, lanes) * slopes[row]
                    apart, end = np.float32(np.int64(group - first) * seats), part + lanes - 1
                    distance = simd.load(seat_of, 0, 0, LANES) + apart
                    for other in range(first, stop):
                        _fetch(vectors, notes, group, seats, notes[other, _COLUMN] + end)
                        _fetch(gradient, notes, other, seats, notes[group, _COLUMN] + end)
                        loaded = _load(vectors, notes, group, other, seats, part, lanes)
                        facing = simd.transposed(loaded, rank, seats)
                        for seat in range(seats):
                            # An entry makes no pair with itself.
                            change = simd.if_zero(distance, _ZERO, facing[seat] * scale)
                            place, distance = notes[other, seat] + column, distance - _ONE
                            summed = simd.load(gradient, 0, place, lanes)
                            summed = fused(change, values[other, seat], summed)
                            simd.store(gradient, 0, place, lanes, summed)

    return kernel(forward, f"_{rank}_{seats}"), kernel(backward, f"_{rank}_{seats}")


@inlined
def _seat_tile(
    entries: tuple, row: int, span: int, other_span: int, rank: int, seats: int, groups: tuple
) -> tuple:
    """Where the first span's groups stop, and where the other's start and stop."""
    none = np.uint64(0)
    count = _seat_span(entries, row, span, rank, seats, groups, none)
    if span == other_span:
        return count, none, count
    return count, count, _seat_span(entries, row, other_span, rank, seats, groups, count)


@inlined
def _seat_span(
    entries: tuple, row: int, span: int, rank: int, seats: int, groups: tuple, count: Any
) -> Any:
    """Fill in groups after the first `count`, and give the new count. An empty seat has one of
    the row's keys, valued 0."""
    offsets, index, given, fields, known = entries
    notes, values, factors = groups
    first, last, width = 0, known, known * rank
    start, stop = np.int64(offsets[row]), np.int64(offsets[row + 1])
    for entry in range(np.uint64(start + span), np.uint64(min(start + span + _SPAN, stop))):
        field = field_at(fields, entry, start)
        if field >= known:
            continue
        if not last < field < first + seats:
            first = min(field, known - seats)
            for empty in range(seats):  # Different ones, so that no store waits for another.
                borrowed = index[np.uint64(min(start + empty, stop - 1))]
                notes[count, empty] = notes[count, _COMING + empty] = borrowed * width
            notes[count, _COLUMN] = first * rank
            simd.store(values, count, 0, LANES, simd.zeros())
            simd.store(factors, count, 0, LANES, simd.zeros())
            count += np.uint64(1)
        group, seat, last = count - np.uint64(1), np.uint64(field - first), field
        coming = key_ahead(index, np.int64(entry), max(stop - start, _SPAN)) * width
        notes[group, seat], notes[group, np.uint64(_COMING) + seat] = index[entry] * width, coming
        values[group, seat] = value = value_at(given, entry)
        simd.store(factors, group, seat * np.uint64(rank), rank, simd.zeros() + value)
    return count


@inlined
def _lanes(entries: tuple, rank: int, seats: int, part: int) -> int:
    """The width never binds, but keeps accesses masked: whole ones are slower."""
    return min(seats * rank - part, LANES, entries[4] * rank)


@inlined
def _load(
    vectors: Any, notes: Any, group: Any, other: Any, seats: int, part: int, lanes: int
) -> tuple:
    """The vectors that a group's keys have for another group's fields."""
    column, last = notes[other, _COLUMN] + part, seats - 1
    return (
        simd.load(vectors, 0, notes[group, 0] + column, lanes),
        simd.load(vectors, 0, notes[group, min(1, last)] + column, lanes),
        simd.load(vectors, 0, notes[group, min(2, last)] + column, lanes),
        simd.load(vectors, 0, notes[group, min(3, last)] + column, lanes),
    )


@inlined
def _fetch(array: np.ndarray, notes: Any, group: Any, seats: int, column: int) -> None:
    """Prefetch one column for the keys that will have a group's seats a row on."""
    for seat in range(seats):
        simd.prefetch(array, 0, 4 * (notes[group, _COMING + seat] + column))
