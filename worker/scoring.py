"""Tasks that score a span of rows with a saved model. They need no server."""

import itertools
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
import pyarrow as pa

from shardfm.core import passes
from shardfm.core.batch import make_batch
from shardfm.core.errors import ShardfmError
from shardfm.core.losses import Loss, loss_of, sigmoid
from shardfm.core.metrics import Tally
from shardfm.core.modelfile.manifest import SavedModel
from shardfm.core.modelfile.store import SavedStore
from shardfm.core.profile import ColumnCounts
from shardfm.core.storage import Location
from shardfm.worker.input.source import Block, Source
from shardfm.worker.prediction_text import format_predictions

_BATCH_ENTRIES = 320_000
_GROUP_ROWS = 1 << 20  # in a Parquet row group


def check_source_spelling(
    store: SavedStore, counts: ColumnCounts, source: Source, first: int
) -> None:
    """`check_spelling` for the rows of `source` from index `first`."""
    if counts.unseen.any():
        from shardfm.worker.spelling import check_spelling  # Sparse text never needs it.

        segment, start = source.locate_row(first)
        check_spelling(store, counts, lambda _: (cast(Any, segment).table, start))


@dataclass
class Scorer:
    saved: SavedModel
    source: Source

    @cached_property
    def _store(self) -> SavedStore:
        return SavedStore(self.saved)

    @property
    def _loss(self) -> Loss:
        return loss_of(self.saved.manifest.model)

    def _create_counts(self) -> ColumnCounts:
        return ColumnCounts.create_zeros(len(self.saved.manifest.profile))

    def _scored(
        self, first: int, stop: int, read: Callable[[int, int], Block], counts: ColumnCounts
    ) -> Iterator[tuple[Block, np.ndarray]]:
        size, model, store = 64, self.saved.manifest.model, self._store
        while first < stop:
            block = read(first, min(first + size, stop))
            with np.errstate(all="ignore"):
                scores = passes.score(model, store, make_batch(block.rows), store.imputer, counts)
            if not np.isfinite(scores).all():
                row = int(block.numbers[np.isfinite(scores).argmin()])
                raise ShardfmError(f"{self.source.where(row)}: the values are too large to score")
            yield block, scores
            first += size
            size = max(1, _BATCH_ENTRIES * size // max(len(block.rows.keys), 10 * size))

    def evaluate(self, first: int, stop: int, task_count: int) -> tuple[Tally, ColumnCounts]:
        tally, counts = Tally(), self._create_counts()
        compares_adjacent_rows = self._loss.ranks and self.source.grouped
        read = self.source.read_groups if compares_adjacent_rows else self.source.read
        for block, scores in self._scored(first, stop, read, counts):
            rows = block.rows
            tally.observe(self._loss, scores, rows.labels, rows.weights, rows.groups)
            if len(block.skipped):
                tally.sums["skipped"] += len(block.skipped)
                self.source.check_skipped(int(tally.sums["skipped"]), int(block.skipped[0]))
        tally.histogram.compact()
        tally.groups.compact(task_count)
        check_source_spelling(self._store, counts, self.source, first)
        return tally, counts

    def write_text(self, first: int, stop: int, folder: Location) -> tuple[Location, ColumnCounts]:
        target, counts = _draft(folder, first), self._create_counts()
        with _create_output_file(target) as file:
            for block, scores in self._scored(first, stop, self.source.read, counts):
                file.write(format_predictions(_predictions(block, scores, self._loss)))
        check_source_spelling(self._store, counts, self.source, first)
        return target, counts

    def write_parquet(
        self, first: int, stop: int, folder: Location
    ) -> tuple[Location, ColumnCounts]:
        from pyarrow import parquet

        counts = self._create_counts()

        def group(start: int) -> pa.Table:
            scored = self._scored(start, min(start + _GROUP_ROWS, stop), self.source.read, counts)
            return pa.concat_tables(_predictions(*pair, self._loss) for pair in scored)

        target, groups = _draft(folder, first), map(group, range(first, stop, _GROUP_ROWS))
        head = next(groups)
        with (
            _create_output_file(target) as file,
            parquet.ParquetWriter(file, head.schema, use_dictionary=["label"]) as writer,
        ):
            for table in itertools.chain([head], groups):
                writer.write_table(table)
        check_source_spelling(self._store, counts, self.source, first)
        return target, counts


@contextmanager
def _create_output_file(target: Location) -> Iterator[Any]:
    """Add the path to pyarrow's errors, which omit it. They stay OSErrors, which Spark retries."""
    try:
        with target.create() as file:
            yield file
    except OSError as error:
        raise OSError(error.errno, f"while writing {target}: {error.strerror or error}") from None


def _draft(folder: Location, first: int) -> Location:
    """A new file each time, so that a task that runs twice cannot double or mix its rows."""
    return folder / f"{first}-{secrets.token_hex(4)}"


def _predictions(block: Block, scores: np.ndarray, loss: Loss) -> pa.Table:
    columns = {"rowID": block.numbers if block.ids is None else block.ids, "pred": scores}
    if loss.classifies:
        columns["prob"] = sigmoid(loss.log_odds(scores))
        columns["label"] = np.where(scores > 0, 1, -1).astype(np.int8)
    return pa.table(columns)
