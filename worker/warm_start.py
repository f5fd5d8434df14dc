"""Tasks that examine a sample of new training rows with the model that `inctrain` loads."""

from dataclasses import dataclass

import numpy as np

from shardfm.core import passes
from shardfm.core.baseline import CalibrationFit
from shardfm.core.batch import Batch, make_batch
from shardfm.core.imputation import Imputer
from shardfm.core.losses import loss_of
from shardfm.core.modelfile.manifest import SavedModel
from shardfm.core.modelfile.store import SavedStore
from shardfm.core.profile import ColumnCounts
from shardfm.core.rows import Rows
from shardfm.core.sharding import InitialRows
from shardfm.core.specs import EMBEDDING, LINEAR
from shardfm.worker.input.source import Source
from shardfm.worker.scoring import check_source_spelling

_MAX_INITIAL_FLOATS = 1 << 20
_MAX_UNSEEN_SHARE = 0.05  # In a column with more new values, training has met zero weights often.


@dataclass(frozen=True)
class SampleAnalysis:
    calibration: CalibrationFit | None
    counts: ColumnCounts
    initial_rows: InitialRows


def mask_new_keys(loaded: SavedModel, keys: np.ndarray) -> np.ndarray:
    return SavedStore(loaded).pull(keys)[LINEAR][:, 0] == 0


def _impute_initial_rows(store: SavedStore, imputer: Imputer, batch: Batch) -> InitialRows:
    """A new value starts from the typical weights that it has been scored with, not from zeros."""
    is_eligible = [
        column.role != "cross"
        and column.unseen_share <= _MAX_UNSEEN_SHARE
        and any(column.reference_counts)
        for column in imputer.profile
    ]
    max_key_count = max(_MAX_INITIAL_FLOATS // (1 + imputer.typical_weights[EMBEDDING].shape[1]), 1)
    key_fields = np.empty(len(batch.keys), np.int64)
    key_fields[batch.index] = batch.fields
    indices = np.flatnonzero(np.array(is_eligible)[key_fields])
    indices = np.sort(indices[batch.counts[indices].argsort(kind="stable")[-max_key_count:]])
    indices = indices[store.pull(batch.keys[indices])[LINEAR][:, 0] == 0]
    rows = (imputer.typical_weights[name][key_fields[indices]] for name in (LINEAR, EMBEDDING))
    return InitialRows(batch.keys[indices].tobytes(), *(array.tobytes() for array in rows))


@np.errstate(all="ignore")  # Training refuses values that overflow, with advice.
def analyze_sample(loaded: SavedModel, source: Source, sample: Rows) -> SampleAnalysis:
    model, store = loaded.manifest.model, SavedStore(loaded)
    counts = ColumnCounts.create_zeros(len(loaded.manifest.profile))
    scores = passes.score(model, store, make_batch(sample), store.imputer, counts)
    check_source_spelling(store, counts, source, 0)
    initial_rows = InitialRows()
    if store.imputer:
        initial_rows = _impute_initial_rows(store, store.imputer, make_batch(sample.spelt_out()))
    return SampleAnalysis(
        CalibrationFit.compute(loss_of(model), sample, scores), counts, initial_rows
    )
