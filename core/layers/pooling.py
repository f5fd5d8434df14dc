"""Products of a row's embeddings, element by element, summed over all its pairs or triples."""

import numpy as np

from shardfm.core import simd
from shardfm.core.jit import kernel
from shardfm.core.layers.embedding import embeddings
from shardfm.core.layers.linear import key_ahead, value_at
from shardfm.core.specs import EMBEDDING
from shardfm.core.tape import Node, Tape


def pooled_products(tape: Tape, order: int = 2, highest_order: int = 2) -> Node:
    """NFM's bi-interaction vector, or HOFM's of order 3 (Blondel et al. 2016), in linear time.

    A key has its own vector for each order from 2 to `highest_order`.
    """
    batch, rank = tape.batch, tape.spec.rank
    vectors = embeddings(tape, per_key=highest_order - 1)
    arguments = batch.offsets, batch.index, batch.values, vectors, (order - 2) * rank
    singles, doubles, triples = np.empty((3, len(batch), rank), np.float32)
    _forward(*arguments, singles, doubles, triples)

    def backward(gradient: np.ndarray) -> None:
        by_row = np.ascontiguousarray(gradient)
        _backward(*arguments, order, singles, doubles, by_row, tape.gradient(EMBEDDING))

    return tape.record(doubles if order == 2 else triples, backward)


@kernel
def _forward(
    offsets: np.ndarray,
    index: np.ndarray,
    values: np.ndarray,
    vectors: np.ndarray,
    start: int,
    singles: np.ndarray,
    doubles: np.ndarray,
    triples: np.ndarray,
) -> None:
    rank = singles.shape[1]
    for row in range(len(singles)):
        for column in range(0, rank, simd.LANES):
            left, place = rank - column, start + column
            ones, twos, threes = simd.zeros(), simd.zeros(), simd.zeros()
            for entry in range(offsets[row], offsets[row + 1]):
                simd.prefetch(vectors, key_ahead(index, entry), 4 * place)
                term = simd.load(vectors, index[entry], place, left) * value_at(values, entry)
                threes += term * twos
                twos += term * ones
                ones += term
            simd.store(singles, row, column, left, ones)
            simd.store(doubles, row, column, left, twos)
            simd.store(triples, row, column, left, threes)


@kernel
def _backward(
    offsets: np.ndarray,
    index: np.ndarray,
    values: np.ndarray,
    vectors: np.ndarray,
    start: int,
    order: int,
    singles: np.ndarray,
    doubles: np.ndarray,
    by_row: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """The derivative by one term is the sum of the order below, over the other terms."""
    rank = singles.shape[1]
    for row in range(len(singles)):
        for column in range(0, rank, simd.LANES):
            left, place = rank - column, start + column
            ones = simd.load(singles, row, column, left)
            twos = simd.load(doubles, row, column, left)
            slope = simd.load(by_row, row, column, left)
            for entry in range(offsets[row], offsets[row + 1]):
                simd.prefetch(gradient, key_ahead(index, entry), 4 * place)
                key, value = index[entry], value_at(values, entry)
                term = simd.load(vectors, key, place, left) * value
                others = ones - term
                if order == 3:
                    others = twos - term * others
                updated = simd.load(gradient, key, place, left) + slope * others * value
                simd.store(gradient, key, place, left, updated)
