"""From what `shardfm export` was asked for to the writer that does it."""

from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec

from shardfm.core.errors import ShardfmError
from shardfm.core.storage import Location
from shardfm.driver.angel.text_model import export_text
from shardfm.driver.export import targets
from shardfm.driver.export.delta import apply_deltas, is_delta_file, write_delta
from shardfm.driver.export.parquet import write_parquet
from shardfm.driver.export.slim import write_slim
from shardfm.driver.export.weights import Weights, is_halved, open_checked
from shardfm.driver.file_output import FileOutput


def _weights(model: Location, halved: bool) -> Weights:
    saved = open_checked(model)
    return Weights.of(saved, halved or is_halved(saved))


def _precision(weights: Weights) -> str:
    return "float16" if weights.halved else "float32"


def slim(
    model: Location, out: Location, may_replace: bool, halved: bool, deltas: Sequence[Location]
) -> str:
    replaceable = targets.check_model_folder(out, may_replace)
    weights = apply_deltas(open_checked(model), deltas) if deltas else _weights(model, halved)
    write_slim(weights, out, replaceable)
    rows = sum(weights.rows(table) for table in weights.manifest.tables if not table.dense_rows)
    return f"Wrote a slim model of {rows:,} {_precision(weights)} rows to {out}"


def delta(model: Location, out: Location, may_replace: bool, halved: bool, since: Location) -> str:
    output = FileOutput(out, may_replace, "a delta", is_delta_file)
    models = open_checked(since), open_checked(model)
    old, new = (Weights.of(saved, halved or any(map(is_halved, models))) for saved in models)
    with output.stage() as draft:
        changed, deleted = write_delta(old, new, draft)
    return (
        f"Wrote a {_precision(new)} delta that sets {changed:,} rows "
        f"and deletes {deleted:,} to {out}"
    )


def onnx(model: Location, out: Location, may_replace: bool, halved: bool) -> str:
    if not find_spec("onnx"):
        raise ShardfmError("ONNX export needs the onnx package: install shardfm's `onnx` extra")
    from shardfm.driver.export.onnx_model import is_own_graph, write_onnx

    output = FileOutput(out, may_replace, "an ONNX graph", is_own_graph)
    files = write_onnx(_weights(model, halved), output)
    return f"Wrote {' and '.join(map(str, files))}"


def parquet(model: Location, out: Location, may_replace: bool) -> str:
    weights = _weights(model, False)
    targets.write_directory(out, may_replace, partial(write_parquet, weights))
    return f"Wrote {len(weights.manifest.tables)} Parquet tables to {out}"


def angel(model: Location, out: Location, may_replace: bool) -> str:
    targets.write_directory(out, may_replace, partial(export_text, open_checked(model)))
    return f"Wrote Angel's text model to {out}"
