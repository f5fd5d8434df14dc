"""The directory of predictions: its file names, and how files without a marker are recognized."""

import csv
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from shardfm.core.losses import sigmoid
from shardfm.core.storage import Location
from shardfm.driver import outputs
from shardfm.driver.directory_output import INCOMPLETE, SUCCESS, DirectoryOutput, OutputKind

_PART_NAME = re.compile(r"part-\d{5}\.(txt|parquet)")
_SAMPLE_BYTES = 1 << 16
_SCORE_FIELDS = [("pred", pa.float32()), ("prob", pa.float32()), ("label", pa.int8())]


def _has_prediction_lines(file: Location) -> bool:
    """Whether the first lines are `rowID,pred,prob,label`, with `prob` and `label` from `pred`."""
    lines = outputs.read_head(file, _SAMPLE_BYTES).decode(errors="replace").split("\n")[:-1]
    scores, probabilities, labels = np.array([row[1:] for row in csv.reader(lines)], float).T
    is_regression = not (probabilities.any() or labels.any())
    return is_regression or (
        np.array_equal(labels, np.where(scores > 0, 1, -1))
        and any(np.allclose(probabilities, sigmoid(n * scores), 0, 1e-6) for n in (1, 2))
    )


def _has_prediction_columns(file: Location) -> bool:
    from pyarrow import parquet

    with file.open() as source:
        schema = parquet.read_schema(source)
    fields = list(zip(schema.names, schema.types, strict=True))
    is_bare = not schema.metadata  # Spark and pandas add their own.
    return (
        is_bare
        and schema.names[:1] == ["rowID"]
        and fields[1:] in (_SCORE_FIELDS[:1], _SCORE_FIELDS)
    )


def _is_prediction_file(directory: Location, name: str) -> bool:
    match = _PART_NAME.fullmatch(name)
    if not match or not any((directory / flag).exists() for flag in (SUCCESS, INCOMPLETE)):
        return False
    has_predictions = _has_prediction_lines if match[1] == "txt" else _has_prediction_columns
    try:
        return has_predictions(directory / name)
    except ValueError, OSError, csv.Error:
        return False


PREDICTIONS = OutputKind(
    "predictions", "angel.predict.out.path", outputs.DELETE_ON_EXIST, _is_prediction_file
)


def publish_parts(
    output: DirectoryOutput, staging: Location, parts: Sequence[Location], suffix: str
) -> None:
    output.publish(staging, {f"part-{index:05d}{suffix}": file for index, file in enumerate(parts)})
