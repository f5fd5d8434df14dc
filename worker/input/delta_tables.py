"""The live files of a Delta table. `deltalake` reads the log, and our Parquet reader the rows."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec
import numpy as np
import pyarrow as pa

from shardfm.core.errors import ShardfmError
from shardfm.core.features.spec import plain_name
from shardfm.core.storage import Location, get_s3_endpoint
from shardfm.worker.input.files import InputFile
from shardfm.worker.input.table_logs import DELTA_LOG, create_table_error

# Applied here, or with no effect on the rows of a live file.
_SUPPORTED_READER_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "typeWidening-preview"),
    *("v2Checkpoint", "vacuumProtocolCheck", "variantType", "variantType-preview"),
}


class _LastCheckpoint(msgspec.Struct):
    version: int


def _copy_log(source: Location, target: Location, first_version: int) -> None:
    target.make_folder()
    for info in source.children():
        name = info.base_name
        if not info.is_file:
            _copy_log(source / name, target / name, 0)
        elif not name[:20].isdecimal() or int(name[:20]) >= first_version:
            (target / name).write((source / name).read())


@contextmanager
def _open_table(root: Location, deltalake: Any) -> Iterator[Any]:
    if not root.needs_hadoop:
        endpoint = get_s3_endpoint() if root.root.startswith("s3:") else None
        options = {"aws_endpoint_url": endpoint, "allow_http": "true"} if endpoint else None
        yield deltalake.DeltaTable(str(root), storage_options=options)
        return
    pointer, first_version = root / DELTA_LOG / "_last_checkpoint", 0
    if pointer.exists():
        first_version = msgspec.json.decode(pointer.read(), type=_LastCheckpoint).version
    with tempfile.TemporaryDirectory(prefix="shardfm-delta-") as local_root:
        _copy_log(root / DELTA_LOG, Location.of(local_root) / DELTA_LOG, first_version)
        yield deltalake.DeltaTable(local_root)


def _get_column_mapping(table: Any) -> tuple[tuple[str, str], ...]:
    mode = table.metadata().configuration.get("delta.columnMapping.mode", "none")
    if mode not in ("none", "name"):
        raise NotImplementedError(f"delta.columnMapping.mode={mode} is not supported")
    fields = table.schema().fields if mode == "name" else []
    return tuple((f.metadata["delta.columnMapping.physicalName"], f.name) for f in fields)


def _read_deleted_rows(table: Any) -> dict[str, bytes]:
    """`InputFile.deleted_rows` by each file's path, as `_list_files` resolves it."""
    if "deletionVectors" not in (table.protocol().reader_features or ()):
        return {}
    prefix = table.table_uri.rstrip("/") + "/"
    return {
        unquote(uri.as_py().removeprefix(prefix)): np.packbits(
            ~mask.values.to_numpy(False)
        ).tobytes()
        for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors())
        for uri, mask in zip(batch["filepath"], batch["selection_vector"], strict=True)
    }


def _list_files(root: Location, table: Any) -> list[InputFile]:
    if unsupported := set(table.protocol().reader_features or ()) - _SUPPORTED_READER_FEATURES:
        raise NotImplementedError(f"the reader feature {min(unsupported)} is not supported")
    column_mapping, deleted_rows = _get_column_mapping(table), _read_deleted_rows(table)
    actions = pa.table(table.get_add_actions(flatten=True))
    partition_values = {
        plain_name(name): actions[f"partition.{name}"]
        for name in table.metadata().partition_columns
    }
    files = []
    for index, (uri, size, modification_time) in enumerate(
        zip(
            *(actions[n].to_pylist() for n in ("path", "size_bytes", "modification_time")),
            strict=True,
        )
    ):
        path = unquote(uri)
        location = Location.of(path) if urlsplit(uri).scheme else root / path
        partition = tuple((name, values[index]) for name, values in partition_values.items())
        file = InputFile(
            location, size, str(location), partition, deleted_rows.pop(path, b""), column_mapping
        )
        files.append(((location.parent.path.split("/"), modification_time, location.name), file))
    if deleted_rows:
        raise NotImplementedError(f"the deletion vector of {min(deleted_rows)} matches no file")
    return [file for _, file in sorted(files, key=lambda pair: pair[0])]


def list_live_files(root: Location) -> list[InputFile]:
    """Those of the table's newest version: by directory, then oldest first."""
    try:
        import deltalake
    except ImportError:
        raise ShardfmError(
            f"{root} is a Delta table, which needs deltalake: pip install 'shardfm[delta]'"
        ) from None
    try:
        with _open_table(root, deltalake) as table:
            return _list_files(root, table)
    except Exception as error:  # deltalake's errors have no common base class.
        raise create_table_error(f"cannot read the Delta table {root}: {error}", "delta") from None
