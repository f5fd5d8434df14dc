"""AUC over any number of rows and workers, in bounded memory."""

from dataclasses import dataclass, field

import numpy as np

MAX_BINS = 1 << 16


@dataclass
class ScoreHistogram:
    """The weight of each class by score.

    A bin is a float32 score without its last `shift` bits, and `shift` is the least that
    leaves MAX_BINS bins. So few scores are kept exactly, and close scores stay apart.
    """

    shift: int = 0
    bins: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint32))
    negatives: np.ndarray = field(default_factory=lambda: np.empty(0))
    positives: np.ndarray = field(default_factory=lambda: np.empty(0))
    _unmerged: list[ScoreHistogram] = field(default_factory=list)
    _unmerged_bins: int = 0

    def add(self, scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        bits = (scores.astype(np.float32) + np.float32(0)).view(np.uint32)  # -0 becomes 0.
        ascending = np.where(bits >> 31, ~bits, bits | np.uint32(1 << 31))
        self.merge(ScoreHistogram(0, ascending, weights * (1 - labels), weights * labels))

    def merge(self, other: ScoreHistogram) -> None:
        self._unmerged += [other, *other._unmerged]
        self._unmerged_bins += len(other.bins) + other._unmerged_bins
        if self._unmerged_bins > 2 * MAX_BINS:
            self.compact()

    def compact(self) -> None:
        parts = [self, *self._unmerged]
        shift = max(part.shift for part in parts)
        bins = np.concatenate([part.bins >> (shift - part.shift) for part in parts])
        # Sorting bins together with their positions is much faster than a stable argsort.
        tagged = np.sort(bins.astype(np.uint64) << 32 | np.arange(len(bins), dtype=np.uint64))
        order, bins = tagged.astype(np.uint32), (tagged >> 32).astype(np.uint32)
        differences = bins ^ np.roll(bins, 1)
        differences[:1] = 2**32 - 1
        extra = 0
        while np.count_nonzero(differences >> extra) > MAX_BINS:
            extra += 1
        starts = np.flatnonzero(differences >> extra)
        self.negatives = np.add.reduceat(
            np.concatenate([p.negatives for p in parts])[order], starts
        )
        self.positives = np.add.reduceat(
            np.concatenate([p.positives for p in parts])[order], starts
        )
        self.shift, self.bins = shift + extra, bins[starts] >> extra
        self._unmerged, self._unmerged_bins = [], 0

    def scores(self) -> np.ndarray:
        """The middle of each bin, ascending."""
        self.compact()
        middles = self.bins << self.shift | np.uint32(1 << self.shift >> 1)
        return np.where(middles >> 31, middles ^ np.uint32(1 << 31), ~middles).view(np.float32)

    def auc(self) -> float | None:
        """None with only one class. Ties count half."""
        self.compact()
        pairs = self.positives.sum() * self.negatives.sum()
        if pairs == 0:
            return None
        beaten = np.cumsum(self.negatives) - self.negatives / 2
        return float((self.positives * beaten).sum() / pairs)
