"""Directories in which a transaction log says which files hold the table's rows."""

import re
from collections.abc import Collection
from urllib.parse import unquote

import msgspec

from shardfm.core.errors import ShardfmError
from shardfm.core.storage import Location

DELTA_LOG, _STREAM_LOG, _ICEBERG_LOG = "_delta_log", "_spark_metadata", "metadata"
_HUDI_MARKERS = (".hoodie", ".hoodie_partition_metadata", ".hoodie_partition_metadata.parquet")

_ICEBERG_METADATA_NAME = re.compile(r".*\.metadata\.json(\.gz)?|version-hint\.text")
_STREAM_BATCH_NAME = re.compile(r"(\d+)(\.compact)?")


class _StreamEntry(msgspec.Struct):
    path: str


def create_table_error(problem: str, spark_format: str) -> ShardfmError:
    return ShardfmError(
        f'{problem}. In Python, pass spark.read.format("{spark_format}").load(...) in place of '
        "the path; or write the table's rows to plain Parquet and pass that"
    )


def _is_iceberg_log(directory: Location) -> bool:
    children = directory.children() if directory.is_folder() else []
    return any(_ICEBERG_METADATA_NAME.fullmatch(info.base_name) for info in children)


def find_log(directory: Location, child_names: Collection[str]) -> str | None:
    """The name of the log in `directory`, if any. Raises for a log that cannot be read."""
    for log_name in (DELTA_LOG, _STREAM_LOG):
        if log_name in child_names:
            return log_name
    if any(name in child_names for name in _HUDI_MARKERS):
        format_name = "Hudi"
    elif _ICEBERG_LOG in child_names and _is_iceberg_log(directory / _ICEBERG_LOG):
        format_name = "Iceberg"
    else:
        return None
    raise create_table_error(
        f"{directory} belongs to an Apache {format_name} table, whose files also hold deleted "
        "and replaced rows",
        format_name.lower(),
    )


def read_committed_names(log_directory: Location) -> set[str]:
    """The base names of the files that Spark's streaming sink has committed.

    Each has its task's UUID, so it identifies the file even after the directory has moved.
    """
    matches = (_STREAM_BATCH_NAME.fullmatch(info.base_name) for info in log_directory.children())
    batches = {match[0]: int(match[1]) for match in matches if match}
    # A compacted batch repeats the entries of all earlier ones.
    first_batch = max((n for name, n in batches.items() if name.endswith(".compact")), default=0)
    names = set()
    for batch_file in (log_directory / name for name, n in batches.items() if n >= first_batch):
        version, _, lines = batch_file.read().partition(b"\n")
        try:
            if version.strip() != b"v1":
                raise msgspec.DecodeError("the first line is not v1")
            entries = msgspec.json.Decoder(_StreamEntry).decode_lines(lines)
        except msgspec.DecodeError as error:
            raise ShardfmError(f"cannot read the streaming log {batch_file}: {error}") from None
        names |= {unquote(entry.path.rpartition("/")[2]) for entry in entries}
    return names
