"""From the `layers` of a network file to our layers, checked and in order."""

from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from shardfm.core.errors import OptionError
from shardfm.core.network import ACTIVATIONS, BY_PAIR, INPUT, OVER_KEYS, SHARED, TILED
from shardfm.core.specs import EMBEDDING, Layer, OptimizerChoice
from shardfm.driver.angel.json_values import Block
from shardfm.driver.model.network import WIRED_BY_CLASS
from shardfm.driver.options import angel, kinds
from shardfm.driver.options.kinds import choice, whole
from shardfm.driver.options.training import OPTIMIZERS

MAX_LAYERS = 100
_LOSS, _WEIGHTED = "simplelosslayer", "weightedsumlayer"
# The fewest and the most inputs of each type.
_INPUTS = {
    **dict.fromkeys((INPUT, EMBEDDING), (0, 0)),
    **dict.fromkeys(("fclayer", SHARED, "biinnercross", *OVER_KEYS, _LOSS), (1, 1)),
    **dict.fromkeys(("crosslayer", _WEIGHTED), (2, 2)),
    **dict.fromkeys(("sumpooling", "mulpooling", "dotpooling", "concatlayer"), (1, MAX_LAYERS)),
}
_KIND = choice(
    *_INPUTS, synonyms={"sparseinputlayer": INPUT, "denseinputlayer": INPUT, "losslayer": _LOSS}
)
_WITH_DROPOUT = {"dropout": "identity", "sigmoidwithdropout": "sigmoid", "tanhwithdropout": "tanh"}
LOSSES = {"logloss": "logistic", "l2loss": "squared", "hingeloss": "hinge", "huberloss": "huber"}
_WIDTH = whole(1, 16_384)


@dataclass
class _Entry:
    """An item of `layers`. A stack of dense layers is one item."""

    name: str
    inputs: list[str]
    stack: list[Layer]

    @property
    def kind(self) -> str:
        return self.stack[0].kind

    def fault(self, problem: str) -> OptionError:
        return OptionError(f"layer {self.name!r}: {problem}")


@dataclass
class Graph:
    layers: tuple[Layer, ...] = ()
    loss: str = "logloss"  # in Angel's words
    delta: float | None = None
    remarks: list[str] = field(default_factory=list)


class _Reader:
    def __init__(self, top: Block) -> None:
        self.top, self.graph = top, Graph()
        self.default_optimizer = self.optimizer(top, "default_optimizer", OptimizerChoice(l2=0.0))
        self.default_transfunc = top.raw("default_transfunc")
        self.loss(top, "default_lossfunc")

    def optimizer(self, owner: Block, key: str, otherwise: OptimizerChoice) -> OptimizerChoice:
        if (content := owner.raw(key)) is None:
            return otherwise
        block = owner.within(key, content)
        name = block.need("type", choice(*OPTIMIZERS, "adadelta"))
        l1, l2 = (block.get(key, kinds.non_negative) for key in ("reg1", "reg2"))
        chosen = OptimizerChoice(name, block.get("lr", kinds.positive), l1, l2 or 0.0)
        if name == "adadelta":
            self.graph.remarks.append(angel.ADADELTA)
            return replace(chosen, name="adagrad")
        if name == "momentum":
            return replace(chosen, beta=block.get("momentum", kinds.fraction))
        if name == "adam":
            beta, gamma = (block.get(key, kinds.fraction) for key in ("beta", "gamma"))
            return replace(chosen, beta=beta, gamma=gamma)
        if name == "ftrl":
            alpha, beta = (block.get(key, kinds.positive) for key in ("alpha", "beta"))
            return replace(chosen, rate=alpha or chosen.rate, beta=beta)
        return chosen

    def loss(self, owner: Block, key: str) -> None:
        if (content := owner.raw(key)) is not None:
            block = owner.within(key, content)
            self.graph.loss = block.need("type", choice(*LOSSES, "crossentropyloss", "softmaxloss"))
            self.graph.delta = block.get("delta", kinds.positive)
            if self.graph.loss == "softmaxloss":
                raise block.fault(angel.SOFTMAX)

    def activated(self, owner: Block, layer: Layer, content: Any) -> Layer:
        block = owner.within("transfunc", content or self.default_transfunc or "identity")
        name = block.need("type", choice(*ACTIVATIONS, *_WITH_DROPOUT))
        if (layer.kind, name) == (SHARED, "softmax") and layer.width != 1:
            raise owner.fault("a softmax over the pairs needs a weightdim of 1")
        if name not in _WITH_DROPOUT:
            return replace(layer, activation=name)
        block.raw("actiontype")  # Only training drops, whatever this says.
        rate = block.get("proba", kinds.fraction)
        return replace(layer, activation=_WITH_DROPOUT[name], dropout=0.5 if rate is None else rate)

    def stack(self, block: Block, layer: Layer) -> list[Layer]:
        """Angel's own `graph.json` may spell a stack of one with singular keys."""
        key = "weightdim" if layer.kind == SHARED else "outputdim"
        if block.raw(f"{key}s") is None and block.raw(key) is not None:
            widths, functions = [block.raw(key)], [block.raw("transfunc")]
        else:
            widths = block.items(f"{key}s")
            unstated = [*[self.default_transfunc or "relu"] * (len(widths) - 1), None]
            functions = block.items("transfuncs") if block.raw("transfuncs") else unstated
        if len(functions) != len(widths):
            raise block.fault(f"it has {len(widths)} {key}s, but {len(functions)} transfuncs")
        return [
            self.activated(block, replace(layer, width=block.parsed(key, width, _WIDTH)), function)
            for width, function in zip(widths, functions, strict=True)
        ]

    def entry(self, block: Block, name: str) -> _Entry:
        block.place = f"layer {name!r}"
        layer = Layer(name, block.need("type", _KIND))
        if layer.kind in (INPUT, EMBEDDING, "fclayer", SHARED, "crosslayer"):
            optimizer = self.optimizer(block, "optimizer", self.default_optimizer)
            layer = replace(layer, optimizer=optimizer)
        stack = [layer]
        if layer.kind == INPUT:
            layer = replace(layer, width=block.need("outputdim", _WIDTH))
            stack = [self.activated(block, layer, block.raw("transfunc"))]
        elif layer.kind == EMBEDDING:
            stack = [replace(layer, width=block.need("numfactors", whole(1, 4096)))]
        elif layer.kind in ("fclayer", SHARED):
            stack = self.stack(block, layer)
        elif layer.kind == _LOSS:
            self.loss(block, "lossfunc")
        block.raw("outputdim"), block.raw("outputdims")  # Every other width is derived.

        single = block.raw("inputlayer")
        names = block.items("inputlayers") if block.raw("inputlayers") else [single] * bool(single)
        fewest, most = _INPUTS[layer.kind]
        if not fewest <= len(names) <= most:
            wanted = fewest if fewest == most else f"{fewest} to {most}"
            raise block.fault(f"it takes {wanted} input layer(s), not {len(names)}")
        return _Entry(name, [block.parsed("inputlayer", n, kinds.text) for n in names], stack)

    def entries(self) -> dict[str, _Entry]:
        if isinstance(listed := self.top.raw("layers"), dict):  # As Angel 3.0 saves them.
            items = list(listed.items())
        else:
            items = [("", item) for item in self.top.items("layers")]
        found: dict[str, _Entry] = {}
        for number, (name, content) in enumerate(items, 1):
            block = self.top.within(f"item {number} of layers", content)
            entry = self.entry(block, name or block.need("name", kinds.text))
            if found.setdefault(entry.name, entry) is not entry:
                raise entry.fault("two layers have this name")
            if sum(len(entry.stack) for entry in found.values()) > MAX_LAYERS:
                raise entry.fault(f"the network is past the limit of {MAX_LAYERS} layers")
        return found


def _only(entries: dict[str, _Entry], kind: str) -> _Entry:
    found = [entry for entry in entries.values() if entry.kind == kind]
    if len(found) != 1:
        raise OptionError(f"expected one layer of type {kind}, not {len(found)}")
    return found[0]


def _wired_by_class(model: str, entries: dict[str, _Entry], wide: Layer) -> dict[str, _Entry]:
    """As in Angel, a deep class takes the file's weighted layers and wires them its own way."""
    embedding, dense = _only(entries, EMBEDDING), _only(entries, "fclayer")
    inputs = [entry for entry in entries.values() if entry.kind == INPUT]
    linear = _only(entries, INPUT) if inputs else _Entry(f"({INPUT})", [], [wide])
    wired = {entry.name: entry for entry in (linear, embedding, dense)}

    def add(kind: str, *inputs: str) -> str:
        name = f"({kind})"
        wired[name] = _Entry(name, list(inputs), [Layer(name, kind)])
        return name

    source = add(kind, embedding.name) if (kind := WIRED_BY_CLASS[model]) else embedding.name
    dense.inputs = [add("concatlayer", embedding.name, source) if model == "pnn" else source]
    pairs = [add("biinnersumcross", embedding.name)] if model == "deepfm" else []
    add(_LOSS, add("sumpooling", linear.name, *pairs, dense.name))
    return wired


def _check_inputs(entry: _Entry, inputs: list[Layer]) -> None:
    kinds = [layer.kind for layer in inputs]
    if entry.kind in (*OVER_KEYS, "biinnercross"):
        fine, wanted = kinds == [EMBEDDING], "an embedding layer"
    elif entry.kind == SHARED:
        fine, wanted = kinds[0] in BY_PAIR, f"a {TILED} or {SHARED} layer"
    elif entry.kind == _WEIGHTED:
        fine = kinds == [SHARED, TILED] and inputs[0].width == 1
        wanted = f"a {SHARED} layer whose last weightdim is 1, then a {TILED} layer"
    else:
        fine, wanted = (
            not set(kinds) & set(BY_PAIR),
            f"no pairs until a {_WEIGHTED} has pooled them",
        )
    if not fine:
        raise entry.fault(f"it takes {wanted}")


def _in_order(entries: dict[str, _Entry]) -> list[Layer]:
    """From the loss back, so that the order of the file's items does not matter."""
    layers: list[Layer] = []
    places: dict[str, int] = {}

    def place(entry: _Entry, readers: list[str]) -> int:
        if entry.name in readers:
            cycle = [*readers[readers.index(entry.name) :], entry.name]
            raise entry.fault(f"it is in a cycle: {' reads '.join(map(repr, cycle))}")
        if entry.name not in places:
            if absent := [name for name in entry.inputs if name not in entries]:
                raise entry.fault(f"its input {absent[0]!r} is no layer")
            inputs = tuple(place(entries[name], [*readers, entry.name]) for name in entry.inputs)
            _check_inputs(entry, [layers[number] for number in inputs])
            for layer in entry.stack:
                layers.append(replace(layer, inputs=inputs))
                inputs = (len(layers) - 1,)
            places[entry.name] = inputs[0]
        return places[entry.name]

    place(_only(entries, _LOSS), [])
    if loose := [entry for entry in entries.values() if entry.name not in places]:
        raise loose[0].fault("its output never reaches the loss")
    return layers[:-1]


def _as_logits(layers: list[Layer]) -> list[Layer]:
    """Cross-entropy on a sigmoid is the logistic loss on what goes into it."""
    last = layers[-1]
    if (last.activation, last.dropout) != ("sigmoid", 0):
        raise OptionError(f"layer {last.name!r}: crossentropyloss needs it to end in a sigmoid")
    return [*layers[:-1], replace(last, activation="identity")]


def read_graph(top: Block, model: str | None = None) -> Graph:
    reader = _Reader(top)
    entries, graph = reader.entries(), reader.graph
    if model and model in WIRED_BY_CLASS:
        wide = Layer(f"({INPUT})", INPUT, width=1, optimizer=reader.default_optimizer)
        entries = _wired_by_class(model, entries, wide)
    layers = _in_order(entries)
    terms = sorted((layers[n].kind, layers[n].activation) for n in layers[-1].inputs)
    if (layers[-1].kind, terms) == ("dotpooling", [(INPUT, "sigmoid"), (INPUT, "softmax")]):
        raise OptionError(f"layer {layers[-1].name!r}: {angel.MIXED_LR}")
    if graph.loss == "crossentropyloss":
        layers, graph.loss = _as_logits(layers), "logloss"
    graph.layers = tuple(layers)
    return graph
