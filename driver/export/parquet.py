"""A model's weights as Parquet: a folder for each table."""

import itertools
from collections.abc import Iterator

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from shardfm.core.features.scaling import get_value_scales
from shardfm.core.modelfile.manifest import Manifest
from shardfm.core.specs import TableSpec
from shardfm.core.storage import Location
from shardfm.core.unmixing import unmix
from shardfm.driver.export.weights import Weights

_FILE_CHUNKS = 128  # about 512 MB


def write_parquet(weights: Weights, folder: Location) -> None:
    manifest = replace(weights.manifest, score_offset=0.0)  # The bias has it.
    (folder / "_model.json").write(msgspec.json.format(msgspec.json.encode(manifest)))
    for table in weights.manifest.tables:
        (folder / table.name).make_folder()
        batches = _batches(weights, table)
        for number, first in enumerate(batches):
            with (
                (folder / table.name / f"part-{number:05d}.parquet").create() as sink,
                pq.ParquetWriter(sink, first.schema, use_dictionary=False) as writer,
            ):
                for batch in itertools.chain([first], itertools.islice(batches, _FILE_CHUNKS - 1)):
                    writer.write_table(batch)


def _batches(weights: Weights, table: TableSpec) -> Iterator[pa.Table]:
    """At least one, so that a table with no rows still has its columns."""
    if table.dense_rows:
        yield pa.table({"row": np.arange(table.dense_rows), **_columns(weights.dense(table))})
        return
    chunks = weights.chunks(table)
    nothing = np.empty(0, np.uint64), np.empty((0, table.width), np.float32)
    for keys, rows in itertools.chain([next(chunks, nothing)], chunks):
        yield pa.table(_names(weights.manifest, keys) | _columns(rows))


def _names(manifest: Manifest, keys: np.ndarray) -> dict[str, np.ndarray]:
    data = manifest.data
    if data.schema or manifest.model.name == "poly2":  # Their keys are hashes.
        return {"key": keys}
    columns = {"key": keys, "id": unmix(keys) - np.uint64(data.index_offset % 2**64)}
    if data.value_scaling:
        columns["value_scale"] = get_value_scales(data.value_scaling, keys)
    return columns


def _columns(rows: np.ndarray) -> dict[str, pa.Array]:
    """float32 even from a halved model, since Spark cannot read Parquet's float16."""
    floats, width = pa.array(rows.astype(np.float32).ravel()), rows.shape[1]
    if width == 1:
        return {"weight": floats}
    return {"weights": pa.FixedSizeListArray.from_arrays(floats, width)}
