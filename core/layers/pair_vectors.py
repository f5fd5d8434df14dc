"""Layers whose output has a line for each pair (i, j < i) of a row's entries."""

import numpy as np

from shardfm.core import simd
from shardfm.core.jit import kernel
from shardfm.core.layers.embedding import embeddings
from shardfm.core.layers.linear import value_at
from shardfm.core.rows import offsets_of
from shardfm.core.specs import EMBEDDING
from shardfm.core.tape import Node, Tape


def pair_products(tape: Tape, pairs: int) -> Node:
    batch, vectors = tape.batch, embeddings(tape)
    arguments = batch.offsets, batch.index, batch.values, vectors
    value = np.empty((pairs, tape.spec.rank), np.float32)
    _multiply_pairs(*arguments, value)

    def backward(gradient: np.ndarray) -> None:
        _multiply_pairs_backward(*arguments, gradient, tape.gradient(EMBEDDING))

    return tape.record(value, backward)


def _by_row(reduction: np.ufunc, by_pair: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A figure for each row that has pairs."""
    return reduction.reduceat(by_pair, offsets_of(counts)[:-1])


def _row_means(by_pair: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.repeat(_by_row(np.add, by_pair, counts) / counts.astype(np.float32), counts)


def softmax_by_row(logits: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Scaled to average 1 over each row's pairs."""
    counts = counts[counts > 0]
    shares = np.exp(logits - np.repeat(_by_row(np.maximum, logits, counts), counts))
    shares /= _row_means(shares, counts)
    return shares


def pair_softmax(tape: Tape, logits: Node, counts: np.ndarray) -> Node:
    value = softmax_by_row(logits.value, counts)

    def backward(gradient: np.ndarray) -> list[np.ndarray]:
        return [value * (gradient - _row_means(gradient * value, counts[counts > 0]))]

    return tape.record(value, backward, logits)


def weighted_sums(tape: Tape, products: Node, attention: Node, offsets: np.ndarray) -> Node:
    arguments = offsets, products.value, attention.value
    value = np.empty((len(tape.batch), tape.spec.rank), np.float32)
    _pool(*arguments, value)

    def backward(gradient: np.ndarray) -> list[np.ndarray]:
        results = [np.empty_like(products.value), np.zeros_like(attention.value)]
        _pool_backward(*arguments, gradient, *results)
        return results

    return tape.record(value, backward, products, attention)


@kernel
def _multiply_pairs(
    offsets: np.ndarray,
    index: np.ndarray,
    values: np.ndarray,
    vectors: np.ndarray,
    products: np.ndarray,
) -> None:
    rank = vectors.shape[1]
    for column in range(0, rank, simd.LANES):
        left, pair = rank - column, 0
        for row in range(len(offsets) - 1):
            for i in range(offsets[row], offsets[row + 1]):
                term = simd.load(vectors, index[i], column, left) * value_at(values, i)
                for j in range(offsets[row], i):
                    other = simd.load(vectors, index[j], column, left) * value_at(values, j)
                    simd.store(products, pair, column, left, term * other)
                    pair += 1


@kernel
def _multiply_pairs_backward(
    offsets: np.ndarray,
    index: np.ndarray,
    values: np.ndarray,
    vectors: np.ndarray,
    by_pair: np.ndarray,
    gradient: np.ndarray,
) -> None:
    rank = vectors.shape[1]
    for column in range(0, rank, simd.LANES):
        left, pair = rank - column, 0
        for row in range(len(offsets) - 1):
            for i in range(offsets[row], offsets[row + 1]):
                vector, own = simd.load(vectors, index[i], column, left), simd.zeros()
                for j in range(offsets[row], i):
                    both = value_at(values, i) * value_at(values, j)
                    slope = simd.load(by_pair, pair, column, left) * both
                    own += slope * simd.load(vectors, index[j], column, left)
                    updated = simd.load(gradient, index[j], column, left) + slope * vector
                    simd.store(gradient, index[j], column, left, updated)
                    pair += 1
                own += simd.load(gradient, index[i], column, left)
                simd.store(gradient, index[i], column, left, own)


@kernel
def _pool(
    offsets: np.ndarray, products: np.ndarray, attention: np.ndarray, sums: np.ndarray
) -> None:
    rank = products.shape[1]
    for row in range(len(sums)):
        for column in range(0, rank, simd.LANES):
            running = simd.zeros()
            for pair in range(offsets[row], offsets[row + 1]):
                running += simd.load(products, pair, column, rank - column) * attention[pair]
            simd.store(sums, row, column, rank - column, running)


@kernel
def _pool_backward(
    offsets: np.ndarray,
    products: np.ndarray,
    attention: np.ndarray,
    by_row: np.ndarray,
    by_product: np.ndarray,
    by_attention: np.ndarray,
) -> None:
    rank = products.shape[1]
    for row in range(len(by_row)):
        for column in range(0, rank, simd.LANES):
            left = rank - column
            slope = simd.load(by_row, row, column, left)
            for pair in range(offsets[row], offsets[row + 1]):
                by_attention[pair] += simd.total(slope * simd.load(products, pair, column, left))
                simd.store(by_product, pair, column, left, slope * attention[pair])
