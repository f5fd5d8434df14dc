"""Explicit products between a row's field vectors."""

import numpy as np

from shardfm.core.layers.basic import join
from shardfm.core.tape import Node, Shape, Tape


def inner_products(tape: Tape, by_field: Node) -> Node:
    """PNN's product layer (Qu et al. 2016): <e_f, e_g> for each f < g."""
    rows, fields = len(tape.batch), tape.spec.fields
    vectors = by_field.value.reshape(rows, fields, tape.spec.rank)
    first, second = np.triu_indices(fields, 1)
    # The copy keeps numpy from its routine for A A^T, which is slow on small matrices.
    squares = vectors @ vectors.transpose(0, 2, 1).copy()

    def backward(gradient: np.ndarray) -> list[np.ndarray]:
        pair_of = np.full((fields, fields), len(first))
        pair_of[first, second] = pair_of[second, first] = np.arange(len(first))
        symmetric = np.pad(gradient, ((0, 0), (0, 1))).take(pair_of, axis=1)
        return [(symmetric @ vectors).reshape(by_field.value.shape)]

    value = squares.reshape(rows, fields * fields).take(first * fields + second, axis=1)
    return tape.record(value, backward, by_field)


def compressed_interactions(tape: Tape, by_field: Node) -> Node:
    """xDeepFM's CIN (Lian et al. 2018): every layer's feature maps, each summed over the rank."""
    first = maps = _as_maps(tape, by_field)
    pooled = []
    for number, count in enumerate(tape.spec.cin):
        maps = _next_maps(tape, f"cin{number}", maps, first, count)
        pooled.append(_sum_over_rank(tape, maps))
    return join(tape, *pooled)


def _as_maps(tape: Tape, by_field: Node) -> Node:
    """A line for each field, holding all rows' vectors, so that numpy's inner loops are long."""
    rows, fields, rank = len(tape.batch), tape.spec.fields, tape.spec.rank

    def backward(gradient: np.ndarray) -> list[np.ndarray]:
        return [gradient.reshape(fields, rows, rank).swapaxes(0, 1).reshape(rows, fields * rank)]

    value = by_field.value.reshape(rows, fields, rank).swapaxes(0, 1).reshape(fields, rows * rank)
    return tape.record(value, backward, by_field)


def _next_maps(tape: Tape, name: str, maps: Node, first: Node, count: int) -> Node:
    """out_h = sum_{i,j} W_hij maps_i first_j. Summing over j first avoids the outer product."""
    (inputs, length), fields = maps.value.shape, len(first.value)
    shape = Shape(fields, count * inputs, first_deviation=(inputs * fields) ** -0.5)
    weights = tape.table(name, shape)
    mixed = (weights @ first.value).reshape(count, inputs, length)

    def backward(gradient: np.ndarray) -> list[np.ndarray]:
        by_mixed = (gradient[:, None] * maps.value).reshape(count * inputs, length)
        tape.gradient(name)[:] += by_mixed @ first.value.T
        return [np.einsum("hin,hn->in", mixed, gradient), weights.T @ by_mixed]

    return tape.record(np.einsum("hin,in->hn", mixed, maps.value), backward, maps, first)


def _sum_over_rank(tape: Tape, maps: Node) -> Node:
    rank = tape.spec.rank
    sums = maps.value.reshape(len(maps.value), len(tape.batch), rank) @ np.ones(rank, np.float32)
    return tape.record(sums.T, lambda gradient: [np.repeat(gradient.T, rank, axis=1)], maps)
