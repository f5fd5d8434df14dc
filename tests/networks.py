"""Networks in Angel's JSON, for tests."""

import json

from msgspec.structs import replace
from support import ROOT

from shardfm.core.network import row_widths
from shardfm.driver.angel.json_layers import read_graph
from shardfm.driver.angel.json_values import Block
from shardfm.driver.model.choice import model_spec
from shardfm.driver.options.table import Options

EXAMPLES = {path.stem: path for path in sorted((ROOT / "examples" / "angel").glob("*.json"))}


def layer(name, kind, *inputs, **more):
    return {"name": name, "type": kind, **({"inputlayers": list(inputs)} if inputs else {}), **more}


def dense(name, source, *widths, transfuncs=None, **more):
    transfuncs = transfuncs or [*["relu"] * (len(widths) - 1), "identity"]
    return layer(name, "FCLayer", source, outputdims=list(widths), transfuncs=transfuncs, **more)


def loss(source, name="logloss"):
    return layer("loss", "SimpleLossLayer", source, lossfunc=name)


WIDE = layer("wide", "SimpleInputLayer", outputdim=1)
VECTORS = layer("vectors", "Embedding", numfactors=3)
PAIRS = layer("pairs", "BiInnerSumCross", "vectors")
FM = [WIDE, VECTORS, PAIRS, layer("sum", "SumPooling", "wide", "pairs"), loss("sum")]
_DROPPING = [{"type": "TanhWithDropout", "proba": 0.25}, "SigmoidWithDropout", "dropout", "tanh"]

NETWORKS = {
    **{name: json.loads(path.read_text())["layers"] for name, path in EXAMPLES.items()},
    "dnn": [
        layer("first", "DenseInputLayer", outputdim=19, transfunc="tanh"),
        dense("rest", "first", 4, 1),
        loss("rest"),
    ],
    "transfuncs": [
        VECTORS,
        dense("deep", "vectors", 6, 5, 4, 3, 3, 1, transfuncs=[*_DROPPING, "softmax", "sigmoid"]),
        *[WIDE, layer("sum", "SumPooling", "deep", "wide"), loss("sum")],
    ],
    "shared-table": [
        layer("gate", "SimpleInputLayer", outputdim=3, transfunc="softmax"),
        layer("other", "SimpleInputLayer", outputdim=1, transfunc="sigmoid"),
        layer("longer", "Embedding", numfactors=17),
        layer("pooled", "BiInteractionCross", "vectors"),
        layer("products", "BiInnerCross", "longer"),
        layer("tiled", "BiInteractionCrossTiled", "longer"),
        layer("weights", "ParamSharedFC", "tiled", weightdims=[1], transfuncs=["sigmoid"]),
        layer("attended", "WeightedSumLayer", "weights", "tiled"),
        layer("gated", "MulPooling", "gate", "pooled", "gate"),
        layer("dot", "DotPooling", "gate", "pooled"),
        layer("all", "ConcatLayer", "attended", "pairs", "wide", "gated", "products", "pooled"),
        dense("out", "all", 1),
        layer("sum", "SumPooling", "out", "dot", "other", "dot"),
        *[WIDE, VECTORS, PAIRS, loss("sum")],
    ],
}


def network_spec(layers, fields=3):
    top = Block(json.loads(json.dumps({"layers": layers}), parse_int=str, parse_float=str), "", [])
    spec = replace(model_spec(Options(layers=read_graph(top).layers), None), fields=fields)
    return replace(spec, hidden=row_widths(spec))
