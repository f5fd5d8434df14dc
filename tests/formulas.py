"""Every model and loss as its paper writes it: slow, in float64, with no code of the product's."""

from itertools import combinations

import numpy as np

ACTIVATIONS = {
    "identity": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "softmax": lambda x: np.exp(x) / np.exp(x).sum(),
}


class Formulas:
    """Rows are lists of (key, field, value), where a key is a row of the keyed tables."""

    def __init__(
        self, spec, tables, rows, *, row_weights=None, masks=(), pair_key=None, numeric=()
    ):
        """With `row_weights` the pass is a training one, and uses up `masks` in order."""
        self.spec, self.tables, self.rows = spec, tables, rows
        self.row_weights, self.masks, self.pair_key = row_weights, list(masks), pair_key
        self.statistics = {}
        self.numbers = [[sum(x for i, _, x in row if i == key) for key in numeric] for row in rows]

    def scores(self):
        if self.spec.name == "network":
            return self.tables["bias"][0, 0] + self.network()
        weights = self.tables["linear"][:, 0]
        linear = [sum(weights[key] * value for key, _, value in row) for row in self.rows]
        return self.tables["bias"][0, 0] + np.array(linear) + getattr(self, self.spec.name)()

    def vector(self, key, number=0):
        return self.tables["embedding"][key].reshape(-1, self.spec.rank)[number]

    def products(self, row, order=2):
        terms = [self.vector(key, order - 2) * value for key, _, value in row]
        products = [np.prod(chosen, axis=0) for chosen in combinations(terms, order)]
        return np.reshape(products, (-1, self.spec.rank))

    def pooled(self, order=2):
        return np.array([self.products(row, order).sum(axis=0) for row in self.rows])

    def by_field(self):
        vectors = np.zeros((len(self.rows), self.spec.fields, self.spec.rank))
        for number, row in enumerate(self.rows):
            for key, field, value in row:
                if field < self.spec.fields:
                    vectors[number, field] += self.vector(key) * value
        return vectors

    def stacked(self):
        return self.by_field().reshape(len(self.rows), -1)

    def drop(self, x, rate):
        return x * self.masks.pop(0) if rate and self.row_weights is not None else x

    def affine(self, name, x):
        return x @ self.tables[name] + self.tables[f"{name}_bias"]

    def norm(self, name, x):
        if not self.spec.batch_norm:
            return x
        if self.row_weights is None:
            mean, variance, mass = self.tables[f"{name}_statistics"]
            mean, variance = mean / mass, variance / mass
        else:
            mean = np.average(x, axis=0, weights=self.row_weights)
            variance = np.average((x - mean) ** 2, axis=0, weights=self.row_weights)
            self.statistics[f"{name}_statistics"] = np.stack([mean, variance, np.ones_like(mean)])
        normal = (x - mean) / np.sqrt(variance + 1e-5)
        return normal * self.tables[f"{name}_scale"] + self.tables[f"{name}_shift"]

    def hidden(self, number, x):
        x = self.norm(f"hidden{number}", self.affine(f"hidden{number}", x))
        return self.drop(np.maximum(x, 0), self.spec.dropout)

    def deep(self, x):
        x = np.hstack([x, self.numbers])
        for number in range(len(self.spec.hidden)):
            x = self.hidden(number, x)
        return x @ self.tables["output"][:, 0]

    def lr(self):
        return 0

    def poly2(self):
        weights = self.tables["linear"][:, 0]
        return [
            sum(weights[self.pair_key(i, j)] * x * y for (i, _, x), (j, _, y) in combinations(r, 2))
            for r in self.rows
        ]

    def fm(self):
        return self.drop(self.pooled(), self.spec.pair_dropout).sum(axis=1)

    def hofm(self):
        return self.drop(self.pooled(2) + self.pooled(3), self.spec.pair_dropout).sum(axis=1)

    def ffm(self):
        return [
            sum(
                self.vector(i, g) @ self.vector(j, f) * x * y
                for (i, f, x), (j, g, y) in combinations(row, 2)
                if max(f, g) < self.spec.fields
            )
            for row in self.rows
        ]

    def widedeep(self):
        return self.deep(self.stacked())

    def deepfm(self):
        return self.fm() + self.widedeep()

    def nfm(self):
        return self.deep(self.drop(self.norm("pooled", self.pooled()), self.spec.pair_dropout))

    def afm(self):
        pooled = []
        for products in map(self.products, self.rows):
            hidden = np.maximum(self.affine("attention", products), 0)
            attention = np.exp(hidden @ self.tables["attention_output"][:, 0])
            pooled.append(len(products) * (attention / attention.sum()) @ products)
        return self.drop(np.array(pooled), self.spec.pair_dropout) @ self.tables["output"][:, 0]

    def deepcross(self):
        x = np.hstack([self.stacked(), self.numbers])
        for number in range(len(self.spec.hidden)):
            x = np.maximum(x + self.affine(f"residual{number}", self.hidden(number, x)), 0)
        return x @ self.tables["output"][:, 0]

    def pnn(self):
        products = [[a @ b for a, b in combinations(row, 2)] for row in self.by_field()]
        return self.deep(np.hstack([self.stacked(), products]))

    def dcn(self):
        x = first = np.hstack([self.stacked(), self.numbers])
        for number in range(self.spec.cross_layers):
            x = first * self.affine(f"cross{number}", x) + x
        return x @ self.tables["cross_output"][:, 0] + self.widedeep()

    def xdeepfm(self):
        maps = first = self.by_field()
        pooled = []
        for number, count in enumerate(self.spec.cin):
            weights = self.tables[f"cin{number}"].reshape(count, -1, self.spec.fields)
            maps = np.einsum("hij,rik,rjk->rhk", weights, maps, first)
            pooled.append(maps.sum(axis=2))
        return np.hstack(pooled) @ self.tables["cin_output"][:, 0] + self.widedeep()

    def network(self):
        """An output is a list with an array for each row: a vector, or one for each pair."""
        outputs, terms, column, has_linear = [], {}, 0, False
        for number, layer in enumerate(self.spec.layers):
            if layer.kind == "simpleinputlayer" and layer.width == 1 and not has_linear:
                table, has_linear = self.tables["linear"], True
            elif not layer.inputs:
                table = self.tables["embedding"][:, column : column + layer.width]
                column += layer.width
            if not layer.inputs:
                terms[number] = [[(f, table[key] * x) for key, f, x in row] for row in self.rows]
            keyed = layer.inputs[0] if layer.inputs else number
            rows = [
                self.layer(
                    f"layer{number}",
                    layer,
                    [outputs[n][row] for n in layer.inputs],
                    terms[keyed][row] if keyed in terms else None,
                    self.spec.layers[keyed].width,
                )
                for row in range(len(self.rows))
            ]
            rows = [ACTIVATIONS[layer.activation](row) for row in rows]
            if layer.dropout and self.row_weights is not None:
                ends = np.cumsum([row.size for row in rows])[:-1]
                masks = np.split(self.masks.pop(0).ravel(), ends)
                rows = [x * mask.reshape(x.shape) for x, mask in zip(rows, masks, strict=True)]
            outputs.append(rows)
        return np.concatenate(outputs[-1])

    def layer(self, name, layer, inputs, terms, rank):
        """On one row. `terms` are the (field, vector) of the keyed layer that it is or reads."""
        weights, bias = self.tables.get(name), self.tables.get(f"{name}_bias", [0])[0]

        def products():
            return np.reshape([a * b for (_, a), (_, b) in combinations(terms, 2)], (-1, rank))

        def fields():
            zeros = np.zeros(rank)
            return [sum((v for f, v in terms if f == g), zeros) for g in range(self.spec.fields)]

        return {
            "simpleinputlayer": lambda: sum(vector for _, vector in terms) + bias,
            "embedding": lambda: np.ravel(fields()),
            "fclayer": lambda: inputs[0] @ weights + bias,
            "paramsharedfc": lambda: inputs[0] @ weights + bias,
            "biinnersumcross": lambda: np.array([products().sum()]),
            "biinteractioncross": lambda: products().sum(axis=0),
            "biinteractioncrosstiled": products,
            "biinnercross": lambda: np.array([a @ b for a, b in combinations(fields(), 2)]),
            "weightedsumlayer": lambda: inputs[0][:, 0] @ inputs[1],
            "sumpooling": lambda: np.sum(inputs, axis=0),
            "mulpooling": lambda: np.prod(inputs, axis=0),
            "dotpooling": lambda: np.array([np.prod(inputs, axis=0).sum()]),
            "concatlayer": lambda: np.concatenate(inputs),
            "crosslayer": lambda: inputs[0] * (inputs[1] @ weights[:, 0]) + bias + inputs[1],
        }[layer.kind]()


def total_loss(spec, scores, labels, weights, groups):
    """The weighted sum over rows."""
    if spec.loss in ("bpr", "margin"):
        total = 0.0
        for row in np.flatnonzero(labels == 1):
            rivals = (groups == groups[row]) & (labels == 0) & (weights > 0)
            if rivals.any():
                leads = scores[row] - scores[rivals]
                bpr, margin = np.logaddexp(0, -leads), np.maximum(spec.margin - leads, 0)
                costs = bpr if spec.loss == "bpr" else margin
                total += weights[row] * np.average(costs, weights=weights[rivals])
        return total
    signed, errors, delta = (2 * labels - 1) * scores, np.abs(scores - labels), spec.huber_delta
    costs = {
        "logistic": np.logaddexp(0, -signed),
        "hinge": np.maximum(1 - signed, 0),
        "squared": errors**2 / 2,
        "huber": np.where(errors <= delta, errors**2 / 2, delta * (errors - delta / 2)),
    }
    return weights @ costs[spec.loss]
