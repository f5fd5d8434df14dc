"""Recognising models, checkpoints, predictions, exports and logs inside an input directory."""

import posixpath
import re
from collections import Counter
from contextlib import suppress
from typing import Any

import pyarrow as pa
from pyarrow import fs

from shardfm.core.storage import Location

_DIRECTORY_MARKERS = {".shardfm-output.json", "_INCOMPLETE"}
# A model version, a checkpoint, a staging directory, and an ONNX export with its weights.
_OUTPUT_NAME = re.compile(
    r"v\d{6,}-[0-9a-f]{8}(-\d{8,}-[0-9a-f]{8})?|shardfm-staging-\w+|.*\.onnx(\.[0-9a-f]{8}\.data)?"
)
_WEIGHTS_SUFFIX = re.compile(r"\.[0-9a-f]{8}\.data$")  # after the name of an ONNX export
_ONNX_HEAD = re.compile(rb"\x08.\x12\x07shardfm", re.DOTALL)
_LOG_HEAD = re.compile(rb"[a-z][\w.@]*=\S+( [a-z][\w.@]*=\S+)+")
# Opening a file is a request on an object store, and so many with one extension are the data.
_MAX_OPENED_FILES = 16


def _is_spark_ml_metadata(directory: Location) -> bool:
    for info in directory.children():
        if info.is_file and info.base_name.startswith("part-"):
            with (directory / info.base_name).open() as stream:
                return stream.read(9) == b'{"class":'
    return False


def is_output_directory(directory: Location, children: list[fs.FileInfo]) -> bool:
    """Predictions, exports and saved Spark ML stages each have a directory to themselves."""
    if any(info.base_name in _DIRECTORY_MARKERS for info in children):
        return True
    has_metadata = any(info.base_name == "metadata" and not info.is_file for info in children)
    return has_metadata and _is_spark_ml_metadata(directory / "metadata")


def is_delta_export(parquet_metadata: Any) -> bool:
    return b"shardfm.delta" in (parquet_metadata.metadata or {})


def _is_output_file(file: Location) -> bool:
    with suppress(OSError, pa.ArrowException), file.open() as stream:  # The reader reports these.
        head = stream.read(1024)
        if head.startswith(b"PAR1"):
            from pyarrow import parquet

            return is_delta_export(parquet.read_metadata(stream))
        return bool(_ONNX_HEAD.match(head) or (file.name == "log" and _LOG_HEAD.match(head)))
    return False


def exclude_outputs(directory: Location, children: list[fs.FileInfo]) -> list[fs.FileInfo]:
    """`children` without the outputs that can lie among other files."""
    children = [info for info in children if not _OUTPUT_NAME.fullmatch(info.base_name)]
    if "=" in directory.name:  # A partition holds only data.
        return children
    extensions = [posixpath.splitext(info.base_name)[1] for info in children]
    file_counts = Counter(extensions)

    def is_output(info: fs.FileInfo, extension: str) -> bool:
        is_data = info.base_name.startswith("part-") or file_counts[extension] > _MAX_OPENED_FILES
        is_candidate = info.is_file and (info.base_name == "log" or not is_data)
        return is_candidate and _is_output_file(directory / info.base_name)

    pairs = zip(children, extensions, strict=True)
    output_names = {info.base_name for info, extension in pairs if is_output(info, extension)}
    return [
        info
        for info in children
        if output_names.isdisjoint((info.base_name, _WEIGHTS_SUFFIX.sub("", info.base_name)))
    ]
