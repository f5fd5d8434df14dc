"""A network's layers as a model: what options change in them, and what they may follow."""

from collections.abc import Sequence
from itertools import zip_longest

from msgspec.structs import replace

from shardfm.core import network
from shardfm.core.errors import OptionError
from shardfm.core.specs import (
    ATTENTION,
    DENSE,
    EMBEDDING,
    LINEAR,
    NETWORK,
    Layer,
    ModelSpec,
    OptimizerChoice,
)
from shardfm.driver.options.table import Options

# Angel's deep classes: the layer between the embedding and the dense layers, if any.
WIRED_BY_CLASS = {
    "deepfm": None,
    "widedeep": None,
    "nfm": "biinteractioncross",
    "pnn": "biinnercross",
}
_FM = sorted([network.INPUT, EMBEDDING, "biinnersumcross", "sumpooling"])
_BETAS = {"momentum": "momentum", "adam": "adam_beta", "ftrl": "ftrl_beta"}


def name_of(layers: Sequence[Layer]) -> str:
    """A graph that is just LR or FM is that model, with all that it can be exported as."""
    plain = all((layer.activation, layer.dropout) == ("identity", 0) for layer in layers)
    if plain and LINEAR in network.parts(layers):
        if len(layers) == 1:
            return "lr"
        terms = sorted(layers[number].kind for number in layers[-1].inputs)
        if sorted(layer.kind for layer in layers) == _FM and terms == [_FM[0], network.INPUT]:
            return "fm"
    return NETWORK


def _less_options(options: Options, own: OptimizerChoice, part: str) -> OptimizerChoice:
    """A layer's optimizer, without what the user has set by an option."""
    prefix = DENSE if part == ATTENTION else part
    if getattr(options, f"{prefix}_optimizer") not in (None, own.name):
        own = OptimizerChoice(l1=own.l1, l2=own.l2)  # Its constants were for another optimizer.
    rivals = {"rate": [f"{prefix}_rate"], "l2": [f"{part}_l2"], "gamma": ["adam_gamma"]}
    rivals["beta"] = [_BETAS.get(own.name or "", "")]
    if prefix != DENSE:
        rivals |= {"l1": ["l1"], "l2": ["l2"]}
        rivals["rate"] += ["rate", "ftrl_alpha"] if own.name == "ftrl" else ["rate"]
    return replace(own, **{key: None for key in rivals if options.given.intersection(rivals[key])})


def with_layers(options: Options, spec: ModelSpec, given: Sequence[Layer]) -> ModelSpec:
    layers, keyed = [], []
    for layer, part in zip(given, network.parts(given), strict=True):
        if layer.kind == EMBEDDING:
            layer = replace(layer, width=options.rank or layer.width)
        if part:
            layer = replace(layer, optimizer=_less_options(options, layer.optimizer, part))
        layers.append(layer)
        keyed += [layer] if part == EMBEDDING else []
    if other := next((layer for layer in keyed if layer.optimizer != keyed[0].optimizer), None):
        raise OptionError(
            f"{options.network_file}: layers {keyed[0].name!r} and {other.name!r} share the "
            "embedding table, so they need the same optimizer"
        )
    by_pair = [layer.width for layer in layers if layer.kind == network.SHARED]
    rank = sum(layer.width for layer in keyed) or spec.rank
    return replace(spec, layers=tuple(layers), rank=rank, attention=max(by_pair, default=0))


def check_same(layers: Sequence[Layer], loaded: Sequence[Layer]) -> None:
    """Names, dropout and optimizers may change. Nothing else may."""

    def shape(layer: Layer | None) -> object:
        return layer and (layer.kind, layer.inputs, layer.width, layer.activation)

    for ours, theirs in zip_longest(layers, loaded):
        if shape(ours) != shape(theirs):
            raise OptionError(
                f"the loaded model's network differs at layer {(ours or theirs).name!r}: "
                "leave out angel.ml.conf and ml.fm.rank to use the model's own"
            )


def check_takes_fm(layers: Sequence[Layer]) -> None:
    keyed = zip(layers, network.parts(layers), strict=True)
    if [layer.kind for layer, part in keyed if part == EMBEDDING] != [EMBEDDING]:
        raise OptionError(
            "ml.pretrain.model.path needs a network with one embedding layer, "
            "and no input layer but the linear one"
        )
