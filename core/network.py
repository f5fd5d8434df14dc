"""A model that is a graph of layers, as Angel's network files describe one.

The first input layer with one output has the linear table. Embeddings, and all other input
layers, lie side by side in the embedding table. Layer n's dense tables are called `layer<n>`.
"""

import functools
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from shardfm.core.errors import OptionError
from shardfm.core.layers import basic
from shardfm.core.layers.dense import RELU_GAIN, affine, biased, vector_cross
from shardfm.core.layers.embedding import embeddings, field_vectors, row_vectors
from shardfm.core.layers.field_products import inner_products
from shardfm.core.layers.linear import linear
from shardfm.core.layers.pair_vectors import pair_products, pair_softmax, weighted_sums
from shardfm.core.layers.pairs import pairs
from shardfm.core.layers.pooling import pooled_products
from shardfm.core.pairing import pair_counts
from shardfm.core.rows import offsets_of
from shardfm.core.specs import (
    ATTENTION,
    BIAS,
    DENSE,
    EMBEDDING,
    LINEAR,
    Layer,
    ModelSpec,
    OptimizerChoice,
)
from shardfm.core.tape import Backward, Node, Rehearsal, Shape, Tape

INPUT, TILED, SHARED = "simpleinputlayer", "biinteractioncrosstiled", "paramsharedfc"
OVER_KEYS = ("biinnersumcross", "biinteractioncross", TILED)  # They read embeddings, not fields.
BY_PAIR = (TILED, SHARED)  # Their output has a row for each pair of a row's features.
ACTIVATIONS = {
    "identity": lambda _, source: source,
    "relu": basic.relu,
    "sigmoid": basic.sigmoid,
    "tanh": basic.tanh,
    "softmax": basic.softmax,
}
MAX_WIDTH = 1 << 20
_LINEAR_DEVIATION = 1e-4  # From all zeros, a ReLU after it would never pass a gradient.
_PARTS = {INPUT: EMBEDDING, EMBEDDING: EMBEDDING, "fclayer": DENSE, "crosslayer": DENSE}


def parts(layers: Sequence[Layer]) -> list[str | None]:
    """The part of the model that each layer's weights belong to, if it has any."""
    found = [ATTENTION if layer.kind == SHARED else _PARTS.get(layer.kind) for layer in layers]
    for number, layer in enumerate(layers):
        if (layer.kind, layer.width) == (INPUT, 1):
            found[number] = LINEAR
            break
    return found


def needs_fields(layers: Sequence[Layer]) -> bool:
    read = [layers[n] for layer in layers if layer.kind not in OVER_KEYS for n in layer.inputs]
    return any(layer.kind == EMBEDDING for layer in (*read, *layers[-1:]))


def optimizer_choice(layers: Sequence[Layer], table: str) -> OptimizerChoice:
    table = LINEAR if table == BIAS else table.removesuffix("_bias")
    for number, (layer, part) in enumerate(zip(layers, parts(layers), strict=True)):
        if table in (part, f"layer{number}"):
            return layer.optimizer
    return OptimizerChoice()


class _Columns(Tape):
    """The tape as one layer sees it: with its own columns as the whole embedding table."""

    def __init__(self, tape: Tape, start: int, width: int) -> None:
        super().__init__(replace(tape.spec, rank=width), tape.batch, {})
        self._tape, self._columns = tape, slice(start, start + width)
        self._weights[EMBEDDING] = embeddings(tape)[:, self._columns].copy()

    def record(self, value: np.ndarray, backward: Backward, *inputs: Node) -> Node:
        def into_the_table(gradient: np.ndarray) -> Sequence[np.ndarray] | None:
            result = backward(gradient)
            self.whole.finish()
            if EMBEDDING in self._gradients:
                self._tape.gradient(EMBEDDING)[:, self._columns] += self._gradients.pop(EMBEDDING)
            return result

        return self._tape.record(value, into_the_table, *inputs)


class _Pass:
    """Each layer's output is a matrix. A method named for a kind of layer computes that kind."""

    def __init__(self, tape: Tape) -> None:
        self.tape, self.layers = tape, tape.spec.layers
        self.parts = parts(self.layers)
        self.outputs: dict[int, Node] = {}
        self.keyed: dict[int, Tape] = {}  # for each layer in the embedding table
        start = 0
        for number, layer in enumerate(self.layers):
            if self.parts[number] == EMBEDDING:
                alone = layer.width == tape.spec.rank
                self.keyed[number] = tape if alone else _Columns(tape, start, layer.width)
                start += layer.width

    def output(self, number: int) -> Node:
        """Computed when first asked for, as an embedding's field vectors may never be."""
        if number not in self.outputs:
            layer = self.layers[number]
            node = getattr(self, layer.kind)(number, layer)
            if (width := node.value.shape[1]) > MAX_WIDTH:
                raise _fault(layer, f"{width:,} outputs are past the limit of {MAX_WIDTH:,}")
            if (layer.kind, layer.activation) == (SHARED, "softmax"):
                node = self._over_pairs(node)
            else:
                node = ACTIVATIONS[layer.activation](self.tape, node)
            self.outputs[number] = basic.dropout(self.tape, node, layer.dropout)
        return self.outputs[number]

    @functools.cached_property
    def pair_counts(self) -> np.ndarray:
        return pair_counts(self.tape.batch)

    def _over_pairs(self, logits: Node) -> Node:
        """A softmax that sums to 1 over each row's pairs."""
        tape, counts = self.tape, self.pair_counts
        even = np.repeat(1 / np.maximum(counts, 1).astype(np.float32), counts)
        attention = pair_softmax(tape, basic.reshape(tape, logits), counts)
        shares = tape.record(attention.value * even, lambda slope: [slope * even], attention)
        return basic.reshape(tape, shares, 1)

    def _alike(self, layer: Layer) -> list[Node]:
        inputs = [self.output(number) for number in layer.inputs]
        widths = [node.value.shape[1] for node in inputs]
        if len(set(widths)) > 1:
            raise _fault(layer, f"its inputs must be equally wide, but are {widths}")
        return inputs

    def simpleinputlayer(self, number: int, layer: Layer) -> Node:
        if self.parts[number] == LINEAR:
            sums = basic.reshape(self.tape, linear(self.tape, _LINEAR_DEVIATION), 1)
        else:
            sums = row_vectors(self.keyed[number])
        return biased(self.tape, f"layer{number}", sums, self.parts[number] or DENSE)

    def embedding(self, number: int, layer: Layer) -> Node:
        return field_vectors(self.keyed[number])

    def fclayer(self, number: int, layer: Layer) -> Node:
        source, part = self.output(layer.inputs[0]), self.parts[number] or DENSE
        if not source.value.shape[1]:
            raise _fault(layer, "its input is empty, as one field makes no pair")
        gain = RELU_GAIN if layer.activation == "relu" else 1.0 if layer.width > 1 else 0.5
        return affine(self.tape, f"layer{number}", source, layer.width, gain=gain, part=part)

    paramsharedfc = fclayer

    def biinnersumcross(self, number: int, layer: Layer) -> Node:
        return basic.reshape(self.tape, pairs(self.keyed[layer.inputs[0]]), 1)

    def biinteractioncross(self, number: int, layer: Layer) -> Node:
        return pooled_products(self.keyed[layer.inputs[0]])

    def biinnercross(self, number: int, layer: Layer) -> Node:
        return inner_products(self.keyed[layer.inputs[0]], self.output(layer.inputs[0]))

    def biinteractioncrosstiled(self, number: int, layer: Layer) -> Node:
        return pair_products(self.keyed[layer.inputs[0]], int(self.pair_counts.sum()))

    def weightedsumlayer(self, number: int, layer: Layer) -> Node:
        weights, products = (self.output(number) for number in layer.inputs)
        keyed, offsets = self.keyed[self.layers[layer.inputs[1]].inputs[0]], self.pair_counts
        sums = weighted_sums(keyed, products, basic.reshape(keyed, weights), offsets_of(offsets))
        return basic.reshape(self.tape, sums, keyed.spec.rank)

    def sumpooling(self, number: int, layer: Layer) -> Node:
        return basic.add(self.tape, *self._alike(layer))

    def mulpooling(self, number: int, layer: Layer) -> Node:
        return functools.reduce(functools.partial(basic.multiply, self.tape), self._alike(layer))

    def dotpooling(self, number: int, layer: Layer) -> Node:
        return basic.reshape(self.tape, basic.total(self.tape, self.mulpooling(number, layer)), 1)

    def concatlayer(self, number: int, layer: Layer) -> Node:
        return basic.join(self.tape, *map(self.output, layer.inputs))

    def crosslayer(self, number: int, layer: Layer) -> Node:
        return vector_cross(self.tape, f"layer{number}", *self._alike(layer))

    def score(self) -> Node:
        last = self.output(len(self.layers) - 1)
        if (width := last.value.shape[1]) != 1:
            raise _fault(self.layers[-1], f"the loss takes one output, not {width:,}")
        score = basic.reshape(self.tape, last)
        if LINEAR in self.parts:
            return score
        self.tape.table(LINEAR, Shape(1, part=LINEAR))  # Servers count their keys in it.

        def backward(gradient: np.ndarray) -> list[np.ndarray]:
            self.tape.gradient(LINEAR)
            return [gradient]

        return self.tape.record(score.value, backward, score)


def _fault(layer: Layer, problem: str) -> OptionError:
    return OptionError(f"layer {layer.name!r}: {problem}")


def network(tape: Tape) -> Node:
    """The score, less the bias that every model has."""
    return _Pass(tape).score()


def row_widths(spec: ModelSpec) -> tuple[int, ...]:
    """How wide the layers' outputs are for a row. Widths that do not fit are refused."""
    (rehearsal := _Pass(Rehearsal(spec))).score()
    outputs = rehearsal.outputs.items()
    return tuple(node.value.shape[1] for n, node in outputs if spec.layers[n].kind not in BY_PAIR)
