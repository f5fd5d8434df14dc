"""What the driver tells every worker about a training job."""

from dataclasses import dataclass, field

import numpy as np

from shardfm.core.modelfile.manifest import SavedModel
from shardfm.core.profile import ColumnProfile
from shardfm.core.sharding import InitialRows, ShardSpec
from shardfm.core.specs import ModelSpec
from shardfm.worker.cache import CacheBudget
from shardfm.worker.input.source import Source
from shardfm.worker.schedule import Schedule


@dataclass(frozen=True)
class Baseline:
    """Epoch 0, which validation compares each epoch with."""

    prior_score: float = 0.0
    loaded: SavedModel | None = None  # replaces the prior
    worker_count: int = 0  # Only the first workers compare, since each must open `loaded`.


@dataclass(frozen=True)
class TrainingPlan:
    model: ModelSpec
    servers: ShardSpec
    schedule: Schedule
    training: Source
    validation: Source | None
    validation_ratio: float  # of the training input, when there is no validation input
    negative_rate: float  # the share of negative training rows that is kept
    grouped: bool
    cache: CacheBudget
    fold: int = 0  # which of the equal shares of that ratio is held out
    weight_unit: float = 1.0  # Training divides row weights by it.
    profile: tuple[ColumnProfile, ...] = ()
    linear_only_keys: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    initial_rows: InitialRows = InitialRows()  # for new keys, when a model is loaded
    baseline: Baseline = Baseline()
