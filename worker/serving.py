"""A saved model that scores raw rows in this process."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace

from shardfm.core import passes
from shardfm.core.batch import make_batch
from shardfm.core.errors import ShardfmError
from shardfm.core.features.encoder import Encoder
from shardfm.core.features.scaling import scale_values
from shardfm.core.losses import loss_of, sigmoid
from shardfm.core.modelfile.arrays import MappedFiles
from shardfm.core.modelfile.manifest import Manifest, SavedModel
from shardfm.core.modelfile.store import OpenArray, SavedStore
from shardfm.core.profile import ColumnCounts
from shardfm.core.rows import Rows, concatenate
from shardfm.worker.input.matrices import Matrix, is_matrix
from shardfm.worker.input.memory_tables import MemoryTable, are_dicts, as_arrow
from shardfm.worker.input.records import Records
from shardfm.worker.input.source import Segment
from shardfm.worker.input.sparse_text import SparseText
from shardfm.worker.input.tables import TableSegment, check_columns
from shardfm.worker.spelling import MIN_ROW_COUNT, check_spelling

_BLOCK_ROWS = 8192


class Model:
    """Any number of threads can share one. Scoring changes nothing in it.

    `rows` is a dict for one row, a list of dicts, or a pandas, polars or Arrow table. A model
    trained on sparse text takes {id: value} dicts, scipy sparse matrices and numpy arrays.
    """

    def __init__(self, saved: SavedModel, open_array: OpenArray | None = None) -> None:
        open_array = open_array or MappedFiles(saved.folder)
        self.saved, self._open_array = saved, open_array
        # Verified by the first score, so that opening takes the same time at any size.
        self._unverified_files = open_array if isinstance(open_array, MappedFiles) else None
        self._spec, self._data = saved.manifest.model, saved.manifest.data
        self._store = SavedStore(saved, open_array)
        self._loss = loss_of(self._spec)
        schema = self._data.schema
        self._encoder = Encoder(replace(schema, id=None)) if schema else None
        self._records = Records(self._encoder) if self._encoder else None

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle carries the keys and weights, so it does not depend on the directory."""
        return Model, (self.saved, self._open_array)

    def __repr__(self) -> str:
        return f"<shardfm model: {self._spec.name} with the {self._spec.loss} loss>"

    @property
    def manifest(self) -> Manifest:
        return self.saved.manifest

    @property
    def columns(self) -> list[str]:
        """Those that a row needs. None, for a model trained on sparse text."""
        return list(self._data.schema.input_names) if self._data.schema else []

    def encode(self, rows: Any) -> Rows:
        """What the model sees: row r has entries offsets[r] to offsets[r + 1] of the arrays
        `keys` (uint64), `values` (float32) and `fields` (uint16)."""
        many = [rows] if isinstance(rows, Mapping) else rows
        return concatenate(list(self._blocks(many))).spelt_out()

    def score(self, rows: Any) -> Any:
        """Raw scores, the `pred` of `shardfm predict`: a float for a dict, else a float32 array."""
        if type(rows) is dict or isinstance(rows, Mapping):
            block = self._plain_rows([rows]) or next(self._blocks([rows]))
            if math.isfinite(score := self._scores(block).item()):
                return score
            raise ShardfmError("the values are too large to score")
        counts = ColumnCounts.create_zeros(len(self.manifest.profile))
        parts = [
            self._scores(block, counts if len(block) >= MIN_ROW_COUNT else None)
            for block in self._blocks(rows)
        ]
        if counts.unseen.any():
            check_spelling(
                self._store, counts, lambda name: (MemoryTable(as_arrow(rows, {name})), 0)
            )
        scores = np.concatenate(parts) if parts else np.empty(0, np.float32)
        if not (finite := np.isfinite(scores)).all():
            raise ShardfmError(f"row {finite.argmin() + 1}: the values are too large to score")
        return scores

    def predict(self, rows: Any) -> Any:
        """As `score`, but a classifier gives the probability of label 1."""
        scores = self.score(rows)
        if not self._loss.classifies:
            return scores
        if type(scores) is not float:
            return sigmoid(self._loss.log_odds(scores))
        log_odds = scores * self._loss.log_odds_per_score  # numpy would take a tenth of the call.
        return math.exp(min(log_odds, 0)) / (1 + math.exp(-abs(log_odds)))

    @np.errstate(all="ignore")
    def _scores(self, rows: Rows, counts: ColumnCounts | None = None) -> np.ndarray:
        if files := self._unverified_files:
            files.verify_checksums()
            self._unverified_files = None
        return passes.score(self._spec, self._store, make_batch(rows), self._store.imputer, counts)

    def _plain_rows(self, dicts: Any) -> Rows | None:
        rows = self._records.encode(dicts) if self._records else None
        if rows is not None:
            scale_values(rows, self._data)
        return rows

    def _segment(self, data: Any) -> Segment:
        if self._encoder and is_matrix(data):
            raise ShardfmError("the model was trained on a table, so it cannot score a matrix")
        if self._encoder:
            needed = self.columns
            table = MemoryTable(as_arrow(data, set(needed)))
            check_columns(table, needed)
            return TableSegment(table, self._encoder, labelled=False)
        if are_dicts(data):
            return SparseText(Matrix.of_dicts(data, self._data.type == "libffm"), self._data)
        if isinstance(data, Matrix):
            return SparseText(data, self._data)
        if is_matrix(data) or isinstance(data, np.ndarray):
            return SparseText(Matrix.of(data), self._data)
        raise ShardfmError(
            f"the model was trained on {self._data.type} data, so it takes dicts of ids and "
            f"values, scipy sparse matrices and numpy arrays, not a {type(data).__name__}"
        )

    def _blocks(self, data: Any) -> Iterator[Rows]:
        if are_dicts(data) and len(data) <= _BLOCK_ROWS:
            if not data:
                return
            if plain := self._plain_rows(data):
                yield plain
                return
        segment = self._segment(data)
        for first in range(0, len(segment), _BLOCK_ROWS):
            decoded = segment.read(first, min(_BLOCK_ROWS, len(segment) - first))
            if fault := decoded.faults.first:
                raise ShardfmError(f"{segment.where(first + fault[0])}: {fault[1]}")
            scale_values(decoded.rows, self._data)
            yield decoded.rows
