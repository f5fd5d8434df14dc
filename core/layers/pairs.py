"""FM's pair term (Rendle 2010): sum_{i<j} <v_i, v_j> x_i x_j, in linear time."""

import functools

import numpy as np

from shardfm.core import simd
from shardfm.core.jit import inlined, kernel
from shardfm.core.layers.embedding import embeddings
from shardfm.core.layers.linear import ENTRIES_AHEAD, fetch_entries, linear_weights, value_at
from shardfm.core.memory import aligned_rows
from shardfm.core.specs import EMBEDDING, LINEAR
from shardfm.core.tape import Node, Tape


def pairs(tape: Tape, with_linear: bool = False) -> Node:
    """The linear term can be added on the way, which costs far less than its own passes. No other
    layer may then use the linear table."""
    batch, keys = tape.batch, len(tape.batch.keys)
    entries = batch.offsets, batch.index, batch.values
    zeros = functools.partial(np.zeros, keys, np.float32)
    weights = linear_weights(tape) if with_linear else tape.shared("no weights", zeros)
    vectors = embeddings(tape)
    sums = aligned_rows(len(batch), tape.spec.rank)
    scores = np.empty(len(batch), np.float32)
    _forward(*entries, weights, vectors, sums, scores)

    def sums_by_key() -> tuple[np.ndarray, np.ndarray]:
        """Of g x and of g x^2, which are the same where all values are 1."""
        plain = tape.gradient(LINEAR).ravel() if with_linear else zeros()
        return plain, zeros() if len(batch.values) else plain

    def finish(by_key: tuple[np.ndarray, np.ndarray]) -> None:
        _take_own_share(vectors, by_key[1], tape.gradient(EMBEDDING))

    def backward(gradient: np.ndarray) -> None:
        by_key = tape.shared("pairs", sums_by_key, finish)
        _backward(*entries, sums, gradient, *by_key, tape.gradient(EMBEDDING))

    return tape.record(scores, backward)


@inlined
def _reach(index: np.ndarray, stop: int) -> np.uint64:
    """How far the entries before `stop` can look ahead."""
    return np.uint64(min(ENTRIES_AHEAD, len(index) - int(stop)))


@kernel
def _forward(
    offsets: np.ndarray,
    index: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    vectors: np.ndarray,
    sums: np.ndarray,
    scores: np.ndarray,
) -> None:
    rank = vectors.shape[1]
    for row in range(len(scores)):
        linear, paired, reach = np.float32(0), np.float32(0), _reach(index, offsets[row + 1])
        fetch_entries(index, offsets[row] + ENTRIES_AHEAD, offsets[row + 1] + ENTRIES_AHEAD)
        for column in range(0, rank, simd.LANES):
            simd.stream(sums, row, column)
            left = rank - column
            running, products = simd.zeros(), simd.zeros()
            for entry in range(offsets[row], offsets[row + 1]):
                key, coming, value = index[entry], index[entry + reach], value_at(values, entry)
                simd.prefetch(vectors, coming, 4 * column)
                if column == 0:
                    simd.prefetch(weights, coming, 0)
                    linear += weights[key] * value
                term = simd.load(vectors, key, column, left) * value
                products += term * running  # Unlike sum^2 - squares, this cancels no digits.
                running += term
            simd.store(sums, row, column, left, running)
            paired += simd.total(products)
        scores[row] = linear + paired


@kernel
def _backward(
    offsets: np.ndarray,
    index: np.ndarray,
    values: np.ndarray,
    sums: np.ndarray,
    by_row: np.ndarray,
    plain: np.ndarray,
    squared: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """d/dv_i = g x_i sum - g x_i^2 v_i. The second term needs v_i only once for each key."""
    rank = sums.shape[1]
    for row in range(len(by_row)):
        slope, reach = by_row[row], _reach(index, offsets[row + 1])
        for column in range(0, rank, simd.LANES):
            simd.stream(sums, row, column)
            left = rank - column
            pull = simd.load(sums, row, column, left) * slope
            for entry in range(offsets[row], offsets[row + 1]):
                key, coming, value = index[entry], index[entry + reach], value_at(values, entry)
                simd.prefetch(gradient, coming, 4 * column)
                if column == 0:
                    simd.prefetch(plain, coming, 0)
                    plain[key] += slope * value
                    if len(values):
                        squared[key] += slope * value * value
                updated = simd.load(gradient, key, column, left) + pull * value
                simd.store(gradient, key, column, left, updated)


@kernel
def _take_own_share(vectors: np.ndarray, own_share: np.ndarray, gradient: np.ndarray) -> None:
    rank = vectors.shape[1]
    for key in range(len(vectors)):
        for column in range(0, rank, simd.LANES):
            simd.stream(vectors, key, column)
            simd.stream(gradient, key, column)
            left = rank - column
            own = simd.load(vectors, key, column, left) * own_share[key]
            simd.store(gradient, key, column, left, simd.load(gradient, key, column, left) - own)
