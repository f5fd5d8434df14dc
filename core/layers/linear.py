"""The linear term: sum_i w_i x_i."""

import numpy as np

from shardfm.core import simd
from shardfm.core.jit import inlined, kernel
from shardfm.core.specs import LINEAR
from shardfm.core.tape import Node, Shape, Tape

ENTRIES_AHEAD = 256  # Most keys are in cache already, so quick loops have to prefetch far ahead.


def linear_weights(tape: Tape, first_deviation: float = 0.0) -> np.ndarray:
    return tape.table(LINEAR, Shape(1, part=LINEAR, first_deviation=first_deviation)).ravel()


def linear(tape: Tape, first_deviation: float = 0.0) -> Node:
    batch = tape.batch
    entries = batch.offsets, batch.index, batch.values
    scores = np.empty(len(batch), np.float32)
    _sum_by_row(*entries, linear_weights(tape, first_deviation), scores)

    def backward(gradient: np.ndarray) -> None:
        _add_by_key(*entries, gradient, tape.gradient(LINEAR).ravel())

    return tape.record(scores, backward)


@inlined
def value_at(values: np.ndarray, entry: int) -> np.float32:
    return values[entry] if len(values) else np.float32(1)


@inlined
def key_ahead(index: np.ndarray, entry: int, distance: int = ENTRIES_AHEAD) -> int:
    """The key to prefetch."""
    return index[np.uint64(min(entry + distance, len(index) - 1))]


@inlined
def fetch_entries(index: np.ndarray, first: int, stop: int) -> None:
    for entry in range(first, stop, simd.LANES):
        simd.stream(index, entry, 0)


@kernel
def _sum_by_row(
    offsets: np.ndarray,
    index: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    scores: np.ndarray,
) -> None:
    for row in range(len(scores)):
        fetch_entries(index, offsets[row], offsets[row + 1])
        score = np.float32(0)
        for entry in range(offsets[row], offsets[row + 1]):
            score += weights[index[entry]] * value_at(values, entry)
        scores[row] = score


@kernel
def _add_by_key(
    offsets: np.ndarray,
    index: np.ndarray,
    values: np.ndarray,
    by_row: np.ndarray,
    by_key: np.ndarray,
) -> None:
    """Add each row's number, times the entry's value, to each of its keys."""
    for row in range(len(by_row)):
        fetch_entries(index, offsets[row], offsets[row + 1])
        number = by_row[row]
        for entry in range(offsets[row], offsets[row + 1]):
            by_key[index[entry]] += number * value_at(values, entry)
