"""Input that only Spark can read. Executors stage it; no row passes through the driver."""

import itertools
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec
import numpy as np
from py4j.protocol import Py4JError
from pyspark import SparkContext
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession, functions

from shardfm.core.errors import OptionError
from shardfm.core.features.spec import plain_name
from shardfm.core.storage import Location
from shardfm.driver.launchers.hadoop_files import HadoopLocation, format_uri
from shardfm.driver.launchers.spark_session import explain
from shardfm.worker.input.arrow_tables import StagedTable
from shardfm.worker.input.files import InputFile, list_files
from shardfm.worker.input.frames import ORIGIN, PLACE, Piece, stage_partition
from shardfm.worker.input.table_logs import create_table_error
from shardfm.worker.input.unpacking import first_bytes

_WHOLE_FILES = "spark.sql.files.maxPartitionBytes"


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (Py4JError, PySparkException) as error:
        raise explain(error) from None


def numbered(frame: DataFrame) -> DataFrame:
    """Columns named by their places, as `mapInArrow` trips over dots and repeated names."""
    return frame.toDF(*(f"_{place}" for place in range(len(frame.columns))))


def map_arrow_batches(frame: DataFrame, function: Callable[..., Any], schema: Any) -> DataFrame:
    """`frame.mapInArrow`, without PySpark's pandas 3 warning: batches are never converted."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
        return frame.mapInArrow(function, schema)


def _stage(
    frame: DataFrame, origin: Any, place: Any, as_table: bool, staging: Location
) -> list[Any]:
    """Stage each run of rows with one origin and place, and return the pieces in that order."""
    marked = frame.withColumns({ORIGIN: origin, PLACE: place.cast("long")})
    task = partial(stage_partition, as_table, staging, marked.columns)
    replies = map_arrow_batches(numbered(marked), task, "piece binary").collect()
    pieces = [msgspec.msgpack.decode(reply.piece, type=Piece) for reply in replies]
    staged: list[Any] = []
    rows_before: dict[str, int] = {}
    for piece in sorted(pieces, key=lambda piece: (piece.origin, piece.place)):
        file = InputFile(staging / piece.name, piece.size, piece.origin)
        first_row = rows_before.get(piece.origin, 0)
        rows_before[piece.origin] = first_row + piece.firsts[-1]
        table = StagedTable(file, piece.columns, np.array(piece.firsts), first_row=first_row)
        staged.append(table if as_table else file)
    return staged


def check_classic(frame: Any) -> None:
    if not hasattr(frame, "_jdf"):
        raise OptionError("expected a classic Spark DataFrame; Spark Connect is not supported")


def stage_frame(frame: Any, staging: Location) -> list[Any]:
    check_classic(frame)
    with _explained():
        name = functions.lit("the DataFrame")
        return _stage(frame, name, functions.spark_partition_id(), True, staging)


def _fetch_files(
    session: SparkSession, files: list[InputFile], as_table: bool, staging: Location
) -> list[Any]:
    """Stage `files`, which are on one file system, and return the copies in that order."""
    paths = [re.sub(r"[\\*?[\]{}]", r"\\\g<0>", format_uri(file.location)) for file in files]
    if as_table:
        frame = session.read.parquet(*paths, mergeSchema=True, recursiveFileLookup=True)
    else:  # One task a file, so that each copy keeps its header and line numbers.
        session = session.newSession()
        session.conf.set(_WHOLE_FILES, str(2**60))
        session.conf.set("spark.sql.files.minPartitionNum", "1")
        session.conf.set("spark.sql.files.openCostInBytes", str(2**50))
        frame = session.read.text(paths, recursiveFileLookup=True)
    origin, start = map(functions.col, ("_metadata.file_path", "_metadata.file_block_start"))
    files_by_path = {file.location.path: file for file in files}
    copies_by_path = defaultdict(list)
    for piece in _stage(frame, origin, start, as_table, staging):
        copy = piece.file if as_table else piece
        file = files_by_path[unquote(urlsplit(copy.name).path)]
        copy = replace(file, location=copy.location, size=copy.size)
        copies_by_path[file.location.path].append(
            replace(
                piece, file=copy, names=list(map(plain_name, file.map_column_names(piece.names)))
            )
            if as_table
            else copy
        )
    return [copy for file in files for copy in copies_by_path[file.location.path]]


def fetch(context: SparkContext, paths: str, as_table: bool, staging: Location) -> list[Any]:
    """Stage the files that `list_files` selects. Parquet is a table even without `as_table`."""
    session, staged = SparkSession(context), []
    with _explained():
        files = list_files(paths, partial(HadoopLocation.locate, context))
        if file := next((file for file in files if file.deleted_rows), None):
            problem = f"{file.name} has a deletion vector, which Spark's Parquet reader ignores"
            raise create_table_error(problem, "delta")
        as_table = as_table or first_bytes(files[0]).startswith(b"PAR1")
        for _, run in itertools.groupby(files, key=lambda file: file.location.root):
            staged += _fetch_files(session, list(run), as_table, staging)
    return staged
