"""The executor's side of staging what Spark reads: Arrow batches in, files out."""

import itertools
from collections.abc import Iterable, Iterator

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfm.core.features.cells import text_of
from shardfm.core.storage import Location
from shardfm.worker.input.arrow_tables import stage_batches
from shardfm.worker.input.files import InputFile
from shardfm.worker.input.unpacking import fresh_name, report_write_errors

# The columns that say where each row came from.
ORIGIN, PLACE = "_shardfm_origin", "_shardfm_place"


class Piece(msgspec.Struct):
    origin: str
    place: int
    name: str
    size: int
    columns: list[str]
    firsts: list[int]


def _runs(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[tuple[str, int], pa.RecordBatch]]:
    for batch in filter(len, batches):
        origins, places = batch[ORIGIN], batch[PLACE]
        changes = pc.or_(
            pc.not_equal(origins[1:], origins[:-1]), pc.not_equal(places[1:], places[:-1])
        )
        bounds = [0, *(np.flatnonzero(changes.to_numpy(False)) + 1).tolist(), len(batch)]
        for start, stop in itertools.pairwise(bounds):
            source = origins[start].as_py(), places[start].as_py()
            yield source, batch[start:stop].drop_columns([ORIGIN, PLACE])


def stage_partition(
    as_table: bool, staging: Location, names: list[str], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    named = (batch.rename_columns(names) for batch in batches)
    for (origin, place), run in itertools.groupby(_runs(named), key=lambda pair: pair[0]):
        target, own = fresh_name(staging), (batch for _, batch in run)
        columns, firsts = [], [0]
        if as_table:
            table = stage_batches(own, InputFile(target, 0, origin), target)
            columns, firsts = table.names, table.firsts.tolist()
        else:
            with report_write_errors(staging), target.create() as file:
                for batch in own:
                    file.write(
                        text_of(pc.binary_join_element_wise(batch[0].cast("string"), "", "\n"))
                    )
        piece = Piece(origin, place, target.name, target.info().size, columns, firsts)
        yield pa.record_batch({"piece": [msgspec.msgpack.encode(piece)]})
