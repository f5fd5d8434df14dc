"""Writing an LR or FM as Angel saves one: a folder of text for each matrix, and `graph.json`."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from shardfm.core.errors import ShardfmError
from shardfm.core.features.scaling import get_value_scales
from shardfm.core.modelfile.arrays import read_chunks
from shardfm.core.modelfile.manifest import Manifest, SavedModel
from shardfm.core.specs import BIAS, EMBEDDING, LINEAR
from shardfm.core.storage import Location
from shardfm.core.unmixing import unmix

GRAPH = "graph.json"
META_NAMES = ("_meta", "meta")  # Angel renamed the file in 3.2.0.
ROW_FORMAT, COLUMN_FORMAT = "ColIdValueTextRowFormat", "TextColumnFormat"
_FLOAT_DENSE, _FLOAT_SPARSE, _FLOAT_LONG_KEY = 7, 10, 12
_CHUNK_FLOATS = 1 << 20
_LOSSES = {"hinge": "hingeloss", "margin": "hingeloss", "squared": "l2loss", "huber": "huberloss"}

Chunk = tuple[np.ndarray, np.ndarray]  # Angel's column numbers, and a row of weights for each


def first_id(data_type: str) -> int:
    """The id in this kind of file that is column 0 of Angel's matrices."""
    return 0 if data_type == "dummy" else 1


def export_text(saved: SavedModel, folder: Location) -> None:
    """Write into an empty folder."""
    manifest = saved.manifest
    _check(manifest)
    ends = [1 + int(ids.max()) for table in (LINEAR, EMBEDDING) for ids, _ in _chunks(saved, table)]
    columns = max(1, min(manifest.data.index_range, 2**63 - 1), *ends)
    row_type = _FLOAT_SPARSE if columns < 2**31 else _FLOAT_LONG_KEY
    ((_, weight),) = _stored(saved, BIAS)
    bias = np.zeros(1, np.int64), weight + np.float32(manifest.score_offset)

    _write_matrix(folder / "input_weight", _chunks(saved, LINEAR), 0, 1, columns, row_type)
    _write_matrix(folder / "input_bias", [bias], 1, 1, 1, _FLOAT_DENSE)
    if manifest.model.name == "fm":
        vectors, rank = _chunks(saved, EMBEDDING), manifest.model.rank
        _write_matrix(folder / "embedding_embedding", vectors, 2, rank, columns, row_type)
    (folder / GRAPH).write(json.dumps(_graph(manifest, columns), indent=2).encode() + b"\n")


def _check(manifest: Manifest) -> None:
    if manifest.model.name not in ("lr", "fm"):
        raise ShardfmError(f"Angel's text holds lr and fm only, not {manifest.model.name}")
    if manifest.data.schema:
        raise ShardfmError(
            f"Angel's text needs numbered features, but this model's come from {manifest.data.type}"
            " cells, whose keys are hashes"
        )
    if manifest.data.normalize:
        raise ShardfmError("Angel has no ml.data.normalize, so it would give other scores")


def _stored(saved: SavedModel, table: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for part in saved.manifest.parts:
        if part.table == table:
            keys, weights = part.arrays["keys"], part.arrays["weights"]
            rows = max(_CHUNK_FLOATS // weights.shape[1], 1)
            files = (read_chunks(saved.folder, array, rows) for array in (keys, weights))
            yield from ((k, w.astype(np.float32)) for k, w in zip(*files, strict=True))


def _chunks(saved: SavedModel, table: str) -> Iterator[Chunk]:
    data = saved.manifest.data
    shift = data.index_offset + first_id(data.type)
    for keys, weights in _stored(saved, table):
        # Angel takes values as they are, so the weights absorb their scales.
        ids, scales = unmix(keys), get_value_scales(data.value_scaling, keys)
        for end in (int(ids.min()), int(ids.max())):
            if not 0 <= end - shift < 2**63 - 1:
                raise ShardfmError(
                    f"the model has id {end - data.index_offset}, but Angel's {data.type} ids run "
                    f"from {first_id(data.type)} and stay below 2^63"
                )
        yield (ids - np.uint64(shift % 2**64)).astype(np.int64), weights * scales[:, None]


def _write_matrix(
    folder: Location, chunks: Iterable[Chunk], number: int, rows: int, columns: int, row_type: int
) -> None:
    """As one partition, since a sparse matrix's columns may come in any order."""
    folder.make_folder()
    lines = 0
    with (folder / "0").create() as file:
        for ids, weights in chunks:
            table = pa.table([ids, *weights.T], [""] * (1 + rows))
            csv.write_csv(table, file, csv.WriteOptions(include_header=False))
            lines += len(ids)
        length = file.tell()
    by_column = folder.name.endswith("_embedding")
    held_rows = rows if row_type == _FLOAT_DENSE else 2 * rows  # Angel's SGD keeps a gradient row.
    row_metas = {
        row: {"rowId": row, "offset": -1 if by_column else 0, "elementNum": lines, "saveType": 0}
        for row in range(rows)
    }
    partition = {
        "partId": 0,
        "startRow": 0,
        "endRow": held_rows,
        "startCol": 0,
        "endCol": columns,
        "fileName": "0",
        "offset": 0,
        "length": length,
        "nnz": lines * rows,
        "saveRowNum": rows,
        "saveColNum": lines,
        "saveColElemNum": rows,
        "rowMetas": row_metas,
    }
    form = COLUMN_FORMAT if by_column else ROW_FORMAT
    meta = {
        "matrixId": number,
        "matrixName": folder.name,
        "rowType": row_type,
        "options": {},
        "row": held_rows,
        "col": columns,
        "blockRow": held_rows,
        "blockCol": columns,
        "formatClassName": f"com.tencent.angel.model.output.format.{form}",
        "partMetas": {0: partition},
    }
    content = json.dumps(meta).encode()
    for name in META_NAMES:
        (folder / name).write(len(content).to_bytes(4, "big") + content)


def _graph(manifest: Manifest, columns: int) -> dict[str, Any]:
    model, data = manifest.model, manifest.data
    layers: list[dict[str, Any]] = [
        {"name": "input", "type": "SimpleInputLayer", "outputdim": 1, "transfunc": "identity"}
    ]
    if model.name == "fm":
        rank, terms = model.rank, ["input", "pairs"]
        layers += [
            {"name": "embedding", "type": "Embedding", "numfactors": rank, "outputdim": rank},
            {"name": "pairs", "type": "BiInnerSumCross", "inputlayer": "embedding", "outputdim": 1},
            {"name": "score", "type": "SumPooling", "inputlayers": terms, "outputdim": 1},
        ]
    loss: dict[str, Any] = {"type": _LOSSES.get(model.loss, "logloss")}
    if model.loss == "huber":
        loss["delta"] = model.huber_delta
    score = layers[-1]["name"]
    keys = "SPARSE" if columns < 2**31 else "SPARSE_LONGKEY"
    return {
        "data": {"format": "libsvm" if data.type == "libffm" else data.type, "indexrange": columns},
        "model": {"modeltype": "T_FLOAT_" + ("DENSE" if data.type == "dense" else keys)},
        "default_optimizer": "sgd",
        "layers": [
            *layers,
            {"name": "loss", "type": "SimpleLossLayer", "lossfunc": loss, "inputlayer": score},
        ],
    }
