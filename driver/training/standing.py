"""How far a training run has come: all that the driver needs in order to go on with it."""

import posixpath

from msgspec import Struct

from shardfm.core.baseline import Comparison
from shardfm.core.metrics import Metrics
from shardfm.core.modelfile.manifest import Part, Progress
from shardfm.core.sharding import Snapshot


class SavedEpoch(Struct, frozen=True):
    """The best epoch waits on disk, so keeping it costs the servers no memory."""

    progress: Progress
    metrics: Metrics
    parts: tuple[Part, ...]
    loss: float
    figure: float  # what ranks epochs; lower is better
    calibration: list[tuple[float, float, float]]
    comparison: Comparison = Comparison()  # with epoch 0
    unseen_shares: tuple[float, ...] = ()  # of each field in validation

    @property
    def subfolders(self) -> set[str]:
        return {posixpath.dirname(part.arrays["keys"].path) for part in self.parts}


class Standing(Struct, frozen=True):
    progress: Progress  # before the epoch under way
    last_epoch: int
    weights: Snapshot | None = None  # None before the first checkpoint, and once finished
    finished: bool = False
    best: SavedEpoch | None = None
    stale: int = 0  # epochs since the best
    cut: float = 1.0  # of every rate, after plateaus
    last_loss: float | None = None
    seconds: float = 0.0  # spent on the epoch under way
    history: tuple[dict[str, int | float | None], ...] = ()  # each epoch's line
    # If cross-validation chose `last_epoch`: the folds' mean metrics for each epoch, and their
    # comparison with epoch 0.
    fold_metrics: tuple[Metrics, ...] = ()
    fold_comparison: Comparison = Comparison()

    @property
    def place(self) -> str:
        if self.finished:
            return "the end of training"
        if self.weights is None:
            return "the start"
        if places := self.weights.places:
            return f"row {places.rows:,} of epoch {self.progress.epochs + 1}"
        return f"the end of epoch {self.progress.epochs}"

    @property
    def result(self) -> SavedEpoch:
        assert self.finished and self.best
        return self.best
