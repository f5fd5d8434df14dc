"""One worker's validation pass, beside the baseline's scores of the same rows."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from shardfm.core import passes
from shardfm.core.baseline import Comparison
from shardfm.core.batch import Batch
from shardfm.core.imputation import Imputer
from shardfm.core.losses import loss_of
from shardfm.core.metrics import Tally
from shardfm.core.modelfile.store import SavedStore
from shardfm.core.profile import ColumnCounts
from shardfm.core.store import ReadableStore
from shardfm.worker.plan import TrainingPlan


class Validator:
    def __init__(self, plan: TrainingPlan, worker_id: int, store: ReadableStore) -> None:
        self._plan, self._store = plan, store
        self._compares = worker_id < plan.baseline.worker_count

    @cached_property
    def _baseline_store(self) -> SavedStore | None:
        loaded = self._plan.baseline.loaded
        return SavedStore(loaded) if loaded else None

    def _score_baseline(self, batch: Batch) -> np.ndarray:
        if store := self._baseline_store:
            return passes.score(self._plan.model, store, batch, store.imputer)
        return np.full(len(batch), self._plan.baseline.prior_score)

    def validate(self, batches: Iterable[Batch], tally: Tally) -> None:
        """Add the metrics of `batches` under the store's current weights to `tally`."""
        plan, loss, comparison = self._plan, loss_of(self._plan.model), Comparison()
        imputer = Imputer(plan.profile, self._store) if plan.profile else None
        counts = ColumnCounts.create_zeros(len(plan.profile))
        for batch in batches:
            scores = passes.score(plan.model, self._store, batch, imputer, counts)
            scores += plan.servers.score_offset
            tally.observe(loss, scores, batch.labels, batch.weights, batch.groups)
            if self._compares:
                comparison += Comparison.compute(loss, batch, scores, self._score_baseline(batch))
        if tally.rows:
            tally.sums.update(comparison.to_sums() | counts.to_sums())
