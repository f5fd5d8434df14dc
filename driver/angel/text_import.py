"""From an LR or FM in Angel's text to a model of ours, a range of keys at a time."""

import io
import json
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from msgspec.structs import replace
from pyarrow import csv

from shardfm.core.errors import ShardfmError
from shardfm.core.features.faults import quoted
from shardfm.core.features.spec import DataSpec
from shardfm.core.keys import mix, range_starts, split_sorted
from shardfm.core.modelfile import manifest
from shardfm.core.modelfile.arrays import damaged
from shardfm.core.modelfile.manifest import FORMAT_VERSION, Manifest, Part, Progress, SavedModel
from shardfm.core.models import table_shapes
from shardfm.core.sharding import ShardSpec
from shardfm.core.specs import BIAS, EMBEDDING, LINEAR, ModelSpec, OptimizerSpec, TableSpec
from shardfm.core.storage import Location
from shardfm.core.unmixing import unmix
from shardfm.driver.angel.json_layers import LOSSES, read_graph
from shardfm.driver.angel.json_values import Block, in_file, read_json
from shardfm.driver.angel.text_model import COLUMN_FORMAT, GRAPH, META_NAMES, ROW_FORMAT, first_id
from shardfm.driver.model.choice import chosen_loss
from shardfm.driver.model.network import name_of
from shardfm.driver.options import angel, kinds
from shardfm.driver.options.table import Options
from shardfm.ps import persist
from shardfm.ps.table import Table

SPARSE_TYPES = ("libsvm", "dummy", "dense", "libffm")
RANGE_BYTES = 64 << 20  # of text, in the range of keys that is in memory
BLOCK_BYTES = 4 << 20
_SUFFIXES = {LINEAR: "_weight", BIAS: "_bias", EMBEDDING: "_embedding"}
_NUMBERED_ROW_FORMAT = f"RowId{ROW_FORMAT}"
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_FIRST_SEPARATOR = re.compile(rb"\s*-?\d+([^\d.\r\n])")


def _matrices(folder: Location) -> dict[str, list[Location]]:
    names = [info.base_name for info in folder.children() if not info.is_file]
    return {
        table: [folder / name for name in names if name.endswith(suffix)]
        for table, suffix in _SUFFIXES.items()
    }


def is_text_model(folder: Location) -> bool:
    """A model of ours in the same folder is the later one."""
    if not folder.is_folder() or any(map(manifest.has_manifest, manifest.versions(folder))):
        return False
    return any(_matrices(folder).values())


@dataclass(frozen=True)
class _Matrix:
    folder: Location
    files: list[Location]
    separator: str
    skipped: int  # cells before the column's number
    width: int

    def chunks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Column numbers, and their weights."""
        types = [pa.int64()] * (self.skipped + 1) + [pa.float32()] * self.width
        names = [str(number) for number in range(len(types))]
        reading = csv.ReadOptions(use_threads=False, block_size=BLOCK_BYTES, column_names=names)
        parsing = csv.ParseOptions(delimiter=self.separator, quote_char=False)
        cells = csv.ConvertOptions(
            column_types=dict(zip(names, types, strict=True)), null_values=[]
        )
        for file in self.files:
            try:
                with file.open() as stream:
                    for batch in csv.open_csv(stream, reading, parsing, cells):
                        columns = [column.to_numpy() for column in batch.columns[self.skipped :]]
                        weights = np.column_stack(columns[1:])
                        if (columns[0] < 0).any() or not np.isfinite(weights).all():
                            raise self._bad_line(file)
                        yield columns[0].astype(np.uint64), weights
            except pa.ArrowInvalid:
                raise self._bad_line(file) from None

    def _bad_line(self, file: Location) -> ShardfmError:
        wanted = f"expected a column's number, from 0, and {self.width} finite weight(s)"
        with file.open() as stream:
            for number, line in enumerate(io.BufferedReader(stream), 1):
                if line.strip(b"\r\n") and not self._is_whole(line):
                    return ShardfmError(f"{file}, line {number}: {wanted}: {quoted(line.strip())}")
        return ShardfmError(f"{file}: {wanted} on each line")

    def _is_whole(self, line: bytes) -> bool:
        try:
            column, *cells = line.decode("utf-8-sig").split(self.separator)[self.skipped :]
            finite = all(abs(float(cell)) <= _FLOAT32_MAX for cell in cells)
            return 0 <= int(column) < 2**63 and len(cells) == self.width and finite
        except ValueError:
            return False


def _read_meta(folder: Location) -> tuple[str | None, int]:
    """The format, and the weights on a line. The data files must be as long as it says."""
    file = next((folder / name for name in META_NAMES if (folder / name).exists()), None)
    if file is None:
        return None, 0
    try:
        meta = json.loads(file.read()[4:])
        form = meta["formatClassName"].rpartition(".")[2]
        parts = meta["partMetas"].values()
        sizes = [(folder / p["fileName"], int(p["offset"] + p["length"])) for p in parts]
        width = max(1, *(int(part.get("saveColElemNum", 1)) for part in parts))
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise damaged(file, f"cannot be read ({error!r})") from None
    if form not in (ROW_FORMAT, _NUMBERED_ROW_FORMAT, COLUMN_FORMAT):
        raise ShardfmError(
            f"{folder} is in Angel's {form}, but only {ROW_FORMAT}, {_NUMBERED_ROW_FORMAT} and "
            f"{COLUMN_FORMAT} can be read"
        )
    for data, end in sizes:
        if (size := data.info().size) is None or size < end:
            raise damaged(data, "is missing" if size is None else f"has {size} of {end} bytes")
    return form, width


def _open_matrix(folder: Location) -> _Matrix:
    form, width = _read_meta(folder)
    skipped, found = int(form == _NUMBERED_ROW_FORMAT), folder.children()
    files = [folder / info.base_name for info in found if info.base_name.isdigit() and info.size]
    if not files:
        return _Matrix(folder, [], ",", skipped, width)
    with files[0].open() as stream:
        line = stream.read(BLOCK_BYTES).removeprefix(b"\xef\xbb\xbf").strip().partition(b"\n")[0]
    separator = match[1] if (match := _FIRST_SEPARATOR.match(line)) else b","
    if not separator.isascii() or not separator.strip(b"\0"):
        raise ShardfmError(f"{files[0]} is not text")
    return _Matrix(
        folder, files, separator.decode(), skipped, max(line.count(separator) - skipped, 1)
    )


def _open_matrices(folder: Location) -> dict[str, _Matrix]:
    found = _matrices(folder)
    if [len(found[table]) for table in _SUFFIXES] not in ([1, 1, 0], [1, 1, 1]):
        names = ", ".join(matrix.name for matrices in found.values() for matrix in matrices)
        raise ShardfmError(
            f"{folder} holds {names}. Of Angel's models only LR and FM can be read, which have "
            "one folder each ending in _weight, _bias and, for FM, _embedding"
        )
    opened = {table: _open_matrix(folders[0]) for table, folders in found.items() if folders}
    for table, matrix in opened.items():
        if not matrix.width:
            raise damaged(matrix.folder, "holds no weights")
        if matrix.width > (4096 if table == EMBEDDING else 1):
            raise ShardfmError(f"{matrix.folder} has too many weights a line: {matrix.width:,}")
    return opened


def _bias(matrix: _Matrix) -> float:
    biases = [bias for _, weights in matrix.chunks() for bias in weights[:, 0].tolist()]
    if not biases:
        raise damaged(matrix.folder, "holds no weights")
    if len(biases) > 1:
        raise ShardfmError(f"{matrix.folder} has {len(biases)} outputs: {angel.SOFTMAX}")
    return biases[0]


def _described(folder: Location, model: ModelSpec) -> tuple[ModelSpec, str | None]:
    """The model with the loss that `graph.json` gives it, and the type of its data."""
    if not (file := folder / GRAPH).exists():
        return model, None
    with in_file(file):
        top = Block(read_json(file), "", [])
        graph = read_graph(top)
        kind = top.within("data", top.raw("data", {})).get("format", kinds.choice(*SPARSE_TYPES))
    if (name := name_of(graph.layers)) != model.name:
        raise ShardfmError(
            f"{file} describes a {name}, but the weights beside it are {model.name}'s"
        )
    return replace(model, loss=LOSSES[graph.loss], huber_delta=graph.delta or 1.0), kind


def _record(width: int) -> np.dtype:
    return np.dtype([("key", np.uint64), ("weights", np.float32, (width,))])


def _spill(matrix: _Matrix, shift: int, files: list[Path]) -> None:
    """Deal the rows to a file for each range of keys."""
    for file in files:
        file.touch()
    for ids, weights in matrix.chunks():
        keys = mix(ids + np.uint64(shift))
        order = keys.argsort()
        records = np.empty(len(keys), _record(matrix.width))
        records["key"], records["weights"] = keys[order], weights[order]
        spans = split_sorted(records["key"], range_starts(len(files)))
        for file, span in zip(files, spans, strict=True):
            with file.open("ab") as stream:
                stream.write(records[span].data)


def _write_tables(
    matrices: dict[str, _Matrix], tables: tuple[TableSpec, ...], shift: int, version: Location
) -> Iterator[Part]:
    keyed = {name: matrix for name, matrix in matrices.items() if name != BIAS and matrix.files}
    size = sum(file.info().size for matrix in keyed.values() for file in matrix.files)
    spec = ShardSpec(tables, workers=1, shards=size // RANGE_BYTES + 1)
    (version / "weights").make_folder()
    with tempfile.TemporaryDirectory(prefix="shardfm-convert-") as scratch:
        spills = {name: [Path(scratch, f"{name}{n}") for n in range(spec.shards)] for name in keyed}
        for name, matrix in keyed.items():
            _spill(matrix, shift, spills[name])
        for number in range(spec.shards):
            table = Table(spec, number)
            for name, matrix in keyed.items():
                records = np.fromfile(spills[name][number], _record(matrix.width))
                records = records[records["key"].argsort()]
                keys = records["key"].copy()
                if len(twice := keys[1:][keys[1:] == keys[:-1]]):
                    column = int(unmix(twice)[0]) - shift
                    raise damaged(matrix.folder, f"has column {column} twice")
                where = table.add_keys(keys)
                where = table.add_vectors(where) if name == EMBEDDING else where
                table.stores[name].rows.array[where, : matrix.width] = records["weights"]
            yield from persist.save(table, number, version / "weights", settle=True).parts


def import_text(
    folder: Location, version: Location, options: Options, data_type: str | None
) -> SavedModel:
    """Write a version's arrays, with keys for files of `data_type`. The caller publishes it."""
    matrices = _open_matrices(folder)
    model = (
        ModelSpec("fm", rank=matrices[EMBEDDING].width)
        if EMBEDDING in matrices
        else ModelSpec("lr")
    )
    bias = _bias(matrices[BIAS])
    model, own_type = _described(folder, model)
    model = replace(model, loss=chosen_loss(options, model.loss))
    data = DataSpec(data_type or own_type or "libsvm")
    stateless = OptimizerSpec("sgd", rate=0.0)
    tables = tuple(
        TableSpec(name, shape.width, stateless, shape.dense_rows, bias if name == BIAS else 0.0)
        for name, shape in table_shapes(model).items()
    )
    parts = tuple(_write_tables(matrices, tables, first_id(data.type), version))
    saved = Manifest(FORMAT_VERSION, model, data, tables, Progress(), {}, {}, parts)
    return SavedModel(version, saved)
