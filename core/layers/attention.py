"""AFM's pair layer (Xiao et al. 2017): a vector for each pair, pooled by learned attention.

Pairs are (i, j < i) of a row's entries. The kernels never store their vectors: they take one i and
sixteen j at a time, a pair in each lane.
"""

from typing import Any

import numpy as np

from shardfm.core import simd
from shardfm.core.jit import inlined, kernel
from shardfm.core.layers.dense import affine_weights, bias_weights, projection_weights
from shardfm.core.layers.embedding import embeddings
from shardfm.core.layers.linear import key_ahead, value_at
from shardfm.core.layers.pair_vectors import softmax_by_row
from shardfm.core.memory import zeroed_rows
from shardfm.core.pairing import pair_counts
from shardfm.core.simd import LANES, fused
from shardfm.core.specs import ATTENTION, EMBEDDING
from shardfm.core.tape import Node, Tape

_ZERO = np.float32(0)
_TOGETHER = 8  # columns of a matrix that `_multiply` takes at once


def attended_pairs(tape: Tape) -> tuple[Node, np.ndarray]:
    """Each row's pooled vector, and each pair's attention.

    A row's attention averages 1 where the paper's sums to 1, so that even attention is FM.
    """
    batch, rank, size, vectors = tape.batch, tape.spec.rank, tape.spec.attention, embeddings(tape)
    weights = affine_weights(tape, "attention", rank, size, part=ATTENTION)
    bias = bias_weights(tape, "attention", size, ATTENTION)
    output = projection_weights(tape, "attention_output", size, part=ATTENTION)[:, 0].copy()
    entries, counts = (batch.offsets, batch.index, batch.values, vectors), pair_counts(batch)
    longest = batch.longest_row()
    terms = zeroed_rows(rank, longest // LANES * LANES + LANES)
    # The bias is the weight of one more product, which is always 1.
    inward, products = _padded(np.vstack([weights, bias])), zeroed_rows(rank + 1, LANES)
    products[rank] = 1
    network = inward, output, products, zeroed_rows(inward.shape[1], LANES)

    logits, sums = np.empty(counts.sum(), np.float32), np.empty((len(batch), rank), np.float32)
    _score_pairs(entries, terms, network, logits.reshape(1, -1))
    attention = softmax_by_row(logits, counts)
    _pool(entries, terms, attention.reshape(1, -1), sums)

    def backward(gradient: np.ndarray) -> None:
        means = np.einsum("ij,ij->i", gradient, sums) / np.maximum(counts, 1).astype(np.float32)
        given = attention.reshape(1, -1), np.ascontiguousarray(gradient), means
        outward, by_weight = _padded(weights.T), zeroed_rows(size * (rank + 2), LANES)
        blocks = zeroed_rows(outward.shape[1], LANES), zeroed_rows(rank, LANES)
        scratch = outward, *blocks, zeroed_rows(*terms.shape)
        _backward(entries, terms, network, given, scratch, by_weight, tape.gradient(EMBEDDING))
        by_unit = by_weight.sum(axis=1).reshape(size, rank + 2)
        tape.gradient("attention")[:] += by_unit[:, :rank].T
        tape.gradient("attention_bias")[0] += by_unit[:, rank]
        tape.gradient("attention_output")[:, 0] += by_unit[:, rank + 1]

    return tape.record(sums, backward), attention


def _padded(matrix: np.ndarray) -> np.ndarray:
    rows, columns = matrix.shape
    padded = np.zeros((rows, columns + -columns % _TOGETHER), np.float32)
    padded[:, :columns] = matrix
    return padded


@inlined
def _get(block: np.ndarray, row: int) -> Any:
    return simd.load(block, row, 0, LANES)


@inlined
def _put(block: np.ndarray, row: int, lanes: Any) -> None:
    simd.store(block, row, 0, LANES, lanes)


@inlined
def _lay_out(entries: tuple, row: int, terms: np.ndarray) -> int:
    """terms[k, j] = x_j v_j[k], for the row's entries. Counts them."""
    offsets, index, values, vectors = entries
    first, count = offsets[row], offsets[row + 1] - offsets[row]
    for j in range(count):
        simd.prefetch(vectors, key_ahead(index, first + j, count), 0)
        for k in range(len(terms)):
            terms[k, j] = vectors[index[first + j], k] * value_at(values, first + j)
    return count


@inlined
def _four_more(sums: tuple, lanes: Any, matrix: np.ndarray, row: int, first: int) -> tuple:
    return (
        fused(lanes, matrix[row, np.uint64(first)], sums[0]),
        fused(lanes, matrix[row, np.uint64(first + 1)], sums[1]),
        fused(lanes, matrix[row, np.uint64(first + 2)], sums[2]),
        fused(lanes, matrix[row, np.uint64(first + 3)], sums[3]),
    )


@inlined
def _multiply(source: np.ndarray, matrix: np.ndarray, target: np.ndarray) -> None:
    """target = source @ matrix, in each lane. Eight sums at once hide each other's latency."""
    for first in range(0, matrix.shape[1], _TOGETHER):
        low = high = simd.zeros(), simd.zeros(), simd.zeros(), simd.zeros()
        for row in range(len(matrix)):
            low = _four_more(low, _get(source, row), matrix, row, first)
            high = _four_more(high, _get(source, row), matrix, row, first + 4)
        for number, lanes in enumerate(low + high):
            _put(target, first + number, lanes)


@inlined
def _through_hidden(terms: np.ndarray, i: int, j: int, network: tuple) -> None:
    """Fill in the products of entry i with those from j on, and the units' inputs."""
    inward, _, products, hidden = network
    for k in range(len(terms)):
        _put(products, k, simd.load(terms, k, j, i - j) * terms[k, np.uint64(i)])
    _multiply(products, inward, hidden)


@kernel
def _score_pairs(entries: tuple, terms: np.ndarray, network: tuple, logits: np.ndarray) -> None:
    _, output, _, hidden = network
    pair = 0
    for row in range(len(entries[0]) - 1):
        for i in range(_lay_out(entries, row, terms)):
            for j in range(0, i, LANES):
                _through_hidden(terms, i, j, network)
                logit = simd.zeros()
                for unit in range(len(output)):
                    logit += simd.rectified(_get(hidden, unit)) * output[unit]
                simd.store(logits, 0, pair + j, i - j, logit)
            pair += i


@kernel
def _pool(entries: tuple, terms: np.ndarray, attention: np.ndarray, sums: np.ndarray) -> None:
    first = 0
    for row in range(len(sums)):
        count = _lay_out(entries, row, terms)
        for k in range(len(terms)):
            running = simd.zeros()
            for j in range(0, count, LANES):
                partners = simd.zeros()
                for i in range(j + 1, count):
                    shares = simd.load(attention, 0, first + (i * (i - 1) >> 1) + j, i - j)
                    partners += shares * terms[k, np.uint64(i)]
                running += partners * simd.load(terms, k, j, count - j)
            sums[row, k] = simd.total(running)
        first += count * (count - 1) >> 1


@inlined
def _back_through_hidden(network: tuple, by_logit: Any, by_weight: np.ndarray) -> None:
    """Turn the units' inputs into their gradients, and add to those of their weights."""
    _, output, products, hidden = network
    for unit in range(len(output)):
        active, first = simd.rectified(_get(hidden, unit)), unit * (len(products) + 1)
        slope = simd.if_zero(active, _ZERO, by_logit * output[unit])
        _put(hidden, unit, slope)
        for k in range(len(products)):
            _put(by_weight, first + k, fused(slope, _get(products, k), _get(by_weight, first + k)))
        last = first + len(products)
        _put(by_weight, last, fused(active, by_logit, _get(by_weight, last)))


@inlined
def _add_to_key(entries: tuple, row: int, j: int, k: int, slope: Any, gradient: np.ndarray) -> None:
    offsets, index, values, _ = entries
    entry = np.uint64(offsets[row]) + np.uint64(j)
    gradient[index[entry], k] += slope * value_at(values, entry)


@kernel
def _backward(
    entries: tuple,
    terms: np.ndarray,
    network: tuple,
    given: tuple,
    scratch: tuple,
    by_weight: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """`by_weight` has each unit's weights, bias and output weight, lane by lane."""
    products, hidden = network[2:]
    attention, by_sum, means = given
    outward, by_product, own, by_term = scratch
    pair, rank = 0, len(terms)
    for row in range(len(by_sum)):
        count = _lay_out(entries, row, terms)
        for i in range(count):
            for j in range(0, i, LANES):
                _through_hidden(terms, i, j, network)
                shares, by_share = simd.load(attention, 0, pair + j, i - j), simd.zeros()
                for k in range(rank):
                    by_share += _get(products, k) * by_sum[row, k]
                _back_through_hidden(network, shares * (by_share - means[row]), by_weight)
                _multiply(hidden, outward, by_product)
                for k in range(rank):
                    slope = fused(shares, by_sum[row, k], _get(by_product, k))
                    theirs = fused(slope, terms[k, np.uint64(i)], simd.load(by_term, k, j, LANES))
                    simd.store(by_term, k, j, LANES, theirs)
                    _put(own, k, fused(slope, simd.load(terms, k, j, i - j), _get(own, k)))
            pair += i
            for k in range(rank):
                _add_to_key(entries, row, i, k, simd.total(_get(own, k)), gradient)
                _put(own, k, simd.zeros())
        for j in range(np.uint64(count)):
            for k in range(rank):
                _add_to_key(entries, row, j, k, by_term[k, j], gradient)
                by_term[k, j] = 0
