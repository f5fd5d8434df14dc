"""A network of Angel's layers as ONNX operators. It follows `core/network.py`."""

import functools

from shardfm.core.network import SHARED, parts
from shardfm.core.specs import EMBEDDING, LINEAR, Layer
from shardfm.driver.export.onnx_layers import Layers


class Network:
    """A method named for a kind of layer computes that kind."""

    def __init__(self, layers: Layers) -> None:
        self._all, self._graph, self._steps = layers, layers.graph, layers.spec.layers
        self._parts, self._outputs = parts(self._steps), dict[int, str]()
        self._keyed: dict[int, Layers] = {}
        start = 0
        for number, layer in enumerate(self._steps):
            if self._parts[number] == EMBEDDING:
                self._keyed[number] = layers.on_columns(start, layer.width)
                start += layer.width

    def score(self) -> str:
        return self._graph.total(self._output(len(self._steps) - 1), 1)

    def _output(self, number: int) -> str:
        if number not in self._outputs:
            g, layer = self._graph, self._steps[number]
            output = getattr(self, layer.kind)(number, layer)
            if (layer.kind, layer.activation) == (SHARED, "softmax"):
                output = g("Unsqueeze", self._all.pair_shares(g.total(output, 2)), [2])
            elif layer.activation != "identity":
                output = g(layer.activation.capitalize(), output)
            self._outputs[number] = output
        return self._outputs[number]

    def _biased(self, number: int, source: str) -> str:
        return self._graph("Add", source, self._all.dense(f"layer{number}_bias"))

    def _row_sums(self, source: str) -> str:
        return self._graph("ReduceSum", source, [-1])

    def simpleinputlayer(self, number: int, layer: Layer) -> str:
        if self._parts[number] == LINEAR:
            return self._biased(number, self._graph("Unsqueeze", self._all.linear(), [1]))
        return self._biased(number, self._graph.total(self._keyed[number].vectors, 1))

    def embedding(self, number: int, layer: Layer) -> str:
        return self._keyed[number].flat_vectors()

    def fclayer(self, number: int, layer: Layer) -> str:
        return self._all.affine(f"layer{number}", self._output(layer.inputs[0]))

    paramsharedfc = fclayer

    def biinnersumcross(self, number: int, layer: Layer) -> str:
        return self._row_sums(self.biinteractioncross(number, layer))

    def biinteractioncross(self, number: int, layer: Layer) -> str:
        return self._keyed[layer.inputs[0]].pooled_products()

    def biinnercross(self, number: int, layer: Layer) -> str:
        return self._keyed[layer.inputs[0]].inner_products()

    def biinteractioncrosstiled(self, number: int, layer: Layer) -> str:
        return self._keyed[layer.inputs[0]].pair_products()

    def weightedsumlayer(self, number: int, layer: Layer) -> str:
        return self._graph.total(self.mulpooling(number, layer), 1)

    def sumpooling(self, number: int, layer: Layer) -> str:
        return self._graph("Sum", *map(self._output, layer.inputs))

    def mulpooling(self, number: int, layer: Layer) -> str:
        return functools.reduce(
            functools.partial(self._graph, "Mul"), map(self._output, layer.inputs)
        )

    def dotpooling(self, number: int, layer: Layer) -> str:
        return self._row_sums(self.mulpooling(number, layer))

    def concatlayer(self, number: int, layer: Layer) -> str:
        return self._graph("Concat", *map(self._output, layer.inputs), axis=1)

    def crosslayer(self, number: int, layer: Layer) -> str:
        g, (first, source) = self._graph, map(self._output, layer.inputs)
        crossed = g("Mul", first, g("MatMul", source, self._all.dense(f"layer{number}")))
        return g("Add", self._biased(number, crossed), source)
