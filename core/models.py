"""The models. Each wires layers together and returns the terms that are added to the bias."""

from collections.abc import Callable

import numpy as np

from shardfm.core.layers.attention import attended_pairs
from shardfm.core.layers.basic import add, bias, dropout, join, total
from shardfm.core.layers.dense import (
    activated,
    batch_norm,
    cross_network,
    perceptron,
    project,
    residual_units,
)
from shardfm.core.layers.embedding import field_vectors
from shardfm.core.layers.field_pairs import field_pairs
from shardfm.core.layers.field_products import compressed_interactions, inner_products
from shardfm.core.layers.first_layer import fields_product
from shardfm.core.layers.linear import linear
from shardfm.core.layers.numbers import numbers
from shardfm.core.layers.pairs import pairs
from shardfm.core.layers.pooling import pooled_products
from shardfm.core.network import network
from shardfm.core.specs import NETWORK, ModelSpec
from shardfm.core.tape import Node, Rehearsal, Shape, Tape


def _numbers(tape: Tape) -> list[Node]:
    return [numbers(tape)] if tape.spec.numeric else []


def _with_numbers(tape: Tape, *sources: Node) -> Node:
    return join(tape, *sources, *_numbers(tape))


def _deep(tape: Tape, *sources: Node) -> Node:
    return project(tape, "output", perceptron(tape, _with_numbers(tape, *sources)))


def _deep_on_fields(tape: Tape) -> Node:
    if not tape.spec.hidden:
        return _deep(tape, field_vectors(tape))
    first = fields_product(tape, "hidden0", tape.spec.hidden[0], _numbers(tape))
    return project(tape, "output", perceptron(tape, activated(tape, "hidden0", first), first=1))


def _dropped(tape: Tape, vector: Node) -> Node:
    return dropout(tape, vector, tape.spec.pair_dropout)


def lr(tape: Tape) -> list[Node]:
    return [linear(tape)]


def fm(tape: Tape) -> list[Node]:
    if tape.training and tape.spec.pair_dropout:
        return [linear(tape), total(tape, _dropped(tape, pooled_products(tape)))]
    return [pairs(tape, with_linear=True)]


def ffm(tape: Tape) -> list[Node]:
    return [linear(tape), field_pairs(tape)]


def hofm(tape: Tape) -> list[Node]:
    orders = (pooled_products(tape, order, highest_order=3) for order in (2, 3))
    return [linear(tape), total(tape, _dropped(tape, add(tape, *orders)))]


def widedeep(tape: Tape) -> list[Node]:
    return [linear(tape), _deep_on_fields(tape)]


def deepfm(tape: Tape) -> list[Node]:
    return [*fm(tape), _deep_on_fields(tape)]


def nfm(tape: Tape) -> list[Node]:
    wide, vector = linear(tape), _dropped(tape, batch_norm(tape, "pooled", pooled_products(tape)))
    if tape.spec.hidden:
        return [wide, _deep(tape, vector)]
    return [wide, project(tape, "output", _with_numbers(tape, vector), as_sum=True)]


def afm(tape: Tape) -> list[Node]:
    wide, vector = linear(tape), _dropped(tape, attended_pairs(tape)[0])
    return [wide, project(tape, "output", vector, as_sum=True)]


def deepcross(tape: Tape) -> list[Node]:
    wide, stacked = linear(tape), _with_numbers(tape, field_vectors(tape))
    return [wide, project(tape, "output", residual_units(tape, stacked))]


def pnn(tape: Tape) -> list[Node]:
    wide, vectors = linear(tape), field_vectors(tape)
    return [wide, _deep(tape, vectors, inner_products(tape, vectors))]


def dcn(tape: Tape) -> list[Node]:
    wide, stacked = linear(tape), _with_numbers(tape, field_vectors(tape))
    crossed = project(tape, "cross_output", cross_network(tape, stacked))
    return [wide, crossed, project(tape, "output", perceptron(tape, stacked))]


def xdeepfm(tape: Tape) -> list[Node]:
    wide, vectors = linear(tape), field_vectors(tape)
    compressed = project(tape, "cin_output", compressed_interactions(tape, vectors))
    return [wide, compressed, _deep(tape, vectors)]


MODELS: dict[str, Callable[[Tape], list[Node]]] = {
    "poly2": lr,  # over a batch that has a key for each pair
    **{
        model.__name__: model
        for model in (lr, fm, ffm, hofm, deepfm, widedeep, nfm, afm, deepcross, pnn, dcn, xdeepfm)
    },
}


def forward(tape: Tape) -> np.ndarray:
    """Raw scores."""
    if tape.spec.name == NETWORK:
        return add(tape, bias(tape), network(tape)).value
    return add(tape, bias(tape), *MODELS[tape.spec.name](tape)).value


def table_shapes(spec: ModelSpec) -> dict[str, Shape]:
    """The tables that a model needs, found by running it on no rows."""
    forward(tape := Rehearsal(spec))
    return tape.shapes
