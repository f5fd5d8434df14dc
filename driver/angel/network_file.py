"""`angel.ml.conf`: a network file's settings and layers, merged into a job's options."""

from dataclasses import replace

from shardfm.core.specs import NETWORK
from shardfm.core.storage import Location
from shardfm.driver.angel.json_layers import LOSSES, Graph, read_graph
from shardfm.driver.angel.json_values import Block, in_file, read_json
from shardfm.driver.model.choice import named_model
from shardfm.driver.model.network import WIRED_BY_CLASS
from shardfm.driver.options import kinds
from shardfm.driver.options.parsing import Pair, from_pairs
from shardfm.driver.options.table import Options

_KEYS = {
    "data": {
        "format": "ml.data.type",
        "indexrange": "ml.feature.index.range",
        "numfield": "ml.fm.field.num",
        "validateratio": "ml.data.validate.ratio",
        "posnegratio": "ml.data.posneg.ratio",
        "translabel": "ml.data.label.trans.class",
    },
    "model": {"loadpath": "angel.load.model.path", "savepath": "angel.save.model.path"},
    "train": {
        "epoch": "ml.epoch.num",
        "numupdateperepoch": "ml.num.update.per.epoch",
        "lr": "ml.learn.rate",
        "decay": "ml.learn.decay",
        "decayclass": "ml.opt.decay.class.name",
        "decayalpha": "ml.opt.decay.alpha",
        "decaybeta": "ml.opt.decay.beta",
    },
}
_DATA_PATHS = {"predict": "angel.predict.data.path", "evaluate": "angel.validate.data.path"}


def _settings(top: Block, action: str) -> list[Pair]:
    pairs = []
    for name, keys in _KEYS.items():
        block = top.within(name, top.raw(name, {}))
        if name == "data":
            keys = keys | {"path": _DATA_PATHS.get(action, "angel.train.data.path")}
        for key, option in keys.items():
            if text := block.get(key, kinds.text):
                pairs.append((option, text))
                with in_file(f"{name}, {key}"):
                    from_pairs(pairs[-1:])
    return pairs


def _loss_settings(graph: Graph) -> list[Pair]:
    delta = [("ml.loss.huber.delta", str(graph.delta))] if graph.delta else []
    return [("ml.loss", LOSSES[graph.loss]), *delta]


def with_network_file(options: Options) -> Options:
    """An option that was given wins over the file."""
    if not options.network_file:
        return options
    model, opened, graph = named_model(options)[0], list[Block](), Graph()
    with in_file(options.network_file):
        top = Block(read_json(Location.of(options.network_file)), "", opened)
        pairs = _settings(top, options.action)
        if model in (None, NETWORK) or (model in WIRED_BY_CLASS and top.raw("layers")):
            graph = read_graph(top, model)
            pairs += _loss_settings(graph)
    own = from_pairs(pairs)
    taken = own.given - options.given
    unread = dict.fromkeys(key for block in opened for key in block.unread())
    remarks = [*options.remarks, *own.remarks, *graph.remarks]
    if unread:
        remarks.append(f"Unused in {options.network_file}: {'; '.join(unread)}")
    return replace(
        options,
        **{name: getattr(own, name) for name in taken},
        layers=graph.layers,
        # A rate that counts as given wins over a layer's own, which the file's shared one must not.
        given=options.given | (taken - {"rate"}),
        remarks=tuple(dict.fromkeys(remarks)),
    )
