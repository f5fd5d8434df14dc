"""A model as an ONNX file. The wiring follows `core/models.py`, and tests compare the scores."""

import re
import secrets
from collections.abc import Callable
from contextlib import ExitStack

import numpy as np

from shardfm.core.errors import ShardfmError
from shardfm.core.losses import loss_of
from shardfm.core.specs import BIAS, NETWORK
from shardfm.core.storage import Location
from shardfm.driver import outputs
from shardfm.driver.export.onnx_graph import Graph
from shardfm.driver.export.onnx_layers import Layers
from shardfm.driver.export.onnx_network import Network
from shardfm.driver.export.weights import Weights
from shardfm.driver.file_output import FileOutput

ONE_FILE_BYTES = 1 << 30  # Protobuf stops at 2 GiB, and holds several copies on the way.
# A serialized `ModelProto` starts with its fields `ir_version` and `producer_name`.
_OWN_HEADER = re.compile(rb"\x08.\x12\x07shardfm", re.DOTALL)


def _deep(layers: Layers, *sources: str) -> str:
    return layers.project("output", layers.perceptron(layers.with_numbers(*sources)))


def _pairs(layers: Layers, order: int = 2) -> str:
    return layers.graph.total(layers.pooled_products(order), 1)


def _deepcross(layers: Layers) -> list[str]:
    stacked = layers.with_numbers(layers.flat_vectors())
    return [layers.project("output", layers.residual_units(stacked))]


def _dcn(layers: Layers) -> list[str]:
    stacked = layers.with_numbers(layers.flat_vectors())
    crossed = layers.project("cross_output", layers.cross_network(stacked))
    return [crossed, layers.project("output", layers.perceptron(stacked))]


def _xdeepfm(layers: Layers) -> list[str]:
    compressed = layers.project("cin_output", layers.compressed_interactions())
    return [compressed, _deep(layers, layers.flat_vectors())]


_TERMS: dict[str, Callable[[Layers], list[str]]] = {
    "lr": lambda _: [],
    "poly2": lambda _: [],
    "fm": lambda layers: [_pairs(layers)],
    "ffm": lambda layers: [layers.field_pairs()],
    "hofm": lambda layers: [_pairs(layers), _pairs(layers, 3)],
    "widedeep": lambda layers: [_deep(layers, layers.flat_vectors())],
    "deepfm": lambda layers: [_pairs(layers), _deep(layers, layers.flat_vectors())],
    "nfm": lambda layers: [_deep(layers, layers.batch_norm("pooled", layers.pooled_products()))],
    "afm": lambda layers: [layers.project("output", layers.attended_pairs())],
    "deepcross": _deepcross,
    "pnn": lambda layers: [_deep(layers, layers.flat_vectors(), layers.inner_products())],
    "dcn": _dcn,
    "xdeepfm": _xdeepfm,
}


def _build(graph: Graph, weights: Weights) -> None:
    spec, layers = weights.manifest.model, Layers(graph, weights)
    if spec.name == NETWORK:
        terms = [Network(layers).score()]
    else:
        terms = [layers.linear(), *_TERMS[spec.name](layers)]
    score = graph("Sum", layers.dense(BIAS)[0], *terms)
    if spec.clip:
        score = graph("Clip", score, *map(float, spec.clip))
    graph.output("score", score)
    if slope := loss_of(
        spec
    ).log_odds_per_score:  # Runtimes' own Sigmoid rounds small chances to 0.
        odds_against = graph("Exp", graph("Mul", score, -slope))
        graph.output("probability", graph("Reciprocal", graph("Add", odds_against, 1.0)))


def is_own_graph(file: Location) -> bool:
    return bool(_OWN_HEADER.match(outputs.read_head(file, 16)))


def _list_weight_files(file: Location) -> list[str]:
    """The names of the files beside the graph in `file` that it refers to."""
    pattern = re.compile(rf"{re.escape(file.name)}\.[0-9a-f]{{8}}\.data")
    siblings = file.parent.children() if file.exists() else []
    names = [info.base_name for info in siblings if pattern.fullmatch(info.base_name)]
    graph = file.read() if names else b""
    return [name for name in names if name.encode() in graph]


def write_onnx(weights: Weights, output: FileOutput) -> list[Location]:
    """Gives the files written. A file of weights has a new name, so one move swaps the pair."""
    if (name := weights.manifest.model.name) not in (*_TERMS, NETWORK):
        raise ShardfmError(f"there is no ONNX export for a model of the kind {name}")
    size = sum(
        weights.rows(table) * (8 + table.width * np.dtype(weights.dtype(table)).itemsize)
        for table in weights.manifest.tables
    )
    file = output.file
    beside = file.parent / f"{file.name}.{secrets.token_hex(4)}.data"
    earlier = _list_weight_files(file)
    with ExitStack() as undo:
        undo.callback(beside.delete)
        with output.stage() as draft:
            if size > ONE_FILE_BYTES:
                with beside.create() as sink:
                    _build(graph := Graph((sink, beside.name)), weights)
                beside.flush_to_disk()
            else:
                _build(graph := Graph(None), weights)
            draft.write(graph.model.SerializeToString())
        undo.pop_all()
    for name in earlier:
        (file.parent / name).delete()
    return [file, beside] if size > ONE_FILE_BYTES else [file]
