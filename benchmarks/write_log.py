"""Write a split of the generated click log to a file.

The stem selects the split and the extension the format, as in `train.libsvm` or `test.parquet`.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from generated_log import FIELDS, TEST_START, ClickLog

from shardfm.core.features.cells import text_of
from shardfm.core.keys import mix

SPLITS = {
    "train": ClickLog(1_000_000),
    "train-2m": ClickLog(2_000_000),
    "train-10m": ClickLog(10_000_000),
    "train-20m": ClickLog(20_000_000),
    "valid": ClickLog(200_000, TEST_START + 200_000),
    "test": ClickLog(200_000, TEST_START),
}
_SUFFIXES = [".libsvm", ".libffm", ".tsv", ".parquet"]
_CHUNK_ROW_COUNT = 100_000
# xLearn and MLlib allocate a dense table, so ids stay below 2^20. Each field has its own range.
_IDS_PER_FIELD = (2**20 - 1) // FIELDS


def generate_chunks(log: ClickLog) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield int8 labels [row] and int64 ids [field, row]. A row's ids ascend from 1."""
    for first_row in range(0, len(log), _CHUNK_ROW_COUNT):
        rows = log.read(first_row, min(_CHUNK_ROW_COUNT, len(log) - first_row)).rows
        offsets = (rows.keys.reshape(-1, FIELDS) % _IDS_PER_FIELD).astype(np.int64)
        ids = offsets + 1 + _IDS_PER_FIELD * np.arange(FIELDS)
        yield rows.labels.astype(np.int8), np.ascontiguousarray(ids.T)


def _format_tokens(ids: np.ndarray, field_index: int, suffix: str) -> pa.Array:
    if suffix == ".tsv":  # Eight hexadecimal digits, as in Criteo's logs.
        digits = mix(ids.view(np.uint64)).astype(np.uint32).tobytes().hex().encode()
        return pa.array(np.frombuffer(digits, "S8")).cast(pa.string())
    prefix = {".libsvm": "", ".libffm": f"{field_index}:"}[suffix]
    return pc.binary_join_element_wise(prefix, pa.array(ids).cast(pa.string()), ":1", "")


def _write_text(log: ClickLog, path: Path, suffix: str) -> None:
    separator = "\t" if suffix == ".tsv" else " "
    with path.open("wb") as file:
        for labels, ids in generate_chunks(log):
            tokens = (_format_tokens(column, index, suffix) for index, column in enumerate(ids))
            label_text = pa.array(labels).cast(pa.string())
            lines = pc.binary_join_element_wise(label_text, *tokens, separator)
            file.write(text_of(pc.binary_join_element_wise(lines, "\n", "")))


def _write_parquet(log: ClickLog, path: Path) -> None:
    schema = pa.schema({"label": pa.int8()} | {f"f{index}": pa.int64() for index in range(FIELDS)})
    with pq.ParquetWriter(path, schema) as writer:
        for labels, ids in generate_chunks(log):
            writer.write_table(pa.table([labels, *ids], schema=schema))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    path = parser.parse_args().path
    if path.stem not in SPLITS or path.suffix not in _SUFFIXES:
        parser.error(f"expected a stem in {list(SPLITS)} and an extension in {_SUFFIXES}")
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"_{path.name}")
    if path.suffix == ".parquet":
        _write_parquet(SPLITS[path.stem], temporary_path)
    else:
        _write_text(SPLITS[path.stem], temporary_path, path.suffix)
    temporary_path.rename(path)


if __name__ == "__main__":
    main()
