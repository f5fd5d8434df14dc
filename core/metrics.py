"""Metrics as sums that workers add to and that merge into figures over all rows."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from shardfm.core.auc import ScoreHistogram
from shardfm.core.group_auc import GroupScores
from shardfm.core.losses import Loss, logistic, sigmoid

Metrics = dict[str, float | None]  # None where a figure is undefined

_NO_GROUPS = np.empty(0, np.uint64)


@dataclass
class Tally:
    sums: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    histogram: ScoreHistogram = field(default_factory=ScoreHistogram)
    groups: GroupScores = field(default_factory=GroupScores)

    @property
    def rows(self) -> int:
        return int(self.sums["rows"])

    def count(self, weights: np.ndarray, **per_row: np.ndarray) -> None:
        """Add the weighted sum of each named array. Empty `weights` are all 1."""
        rows = len(next(iter(per_row.values())))
        self.sums["rows"] += rows
        self.sums["weight"] += float(weights.sum(dtype=np.float64)) if len(weights) else rows
        for name, numbers in per_row.items():
            weighted = numbers * weights if len(weights) else numbers
            self.sums[name] += float(weighted.sum(dtype=np.float64))

    def observe(
        self,
        loss: Loss,
        scores: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray,
        groups: np.ndarray = _NO_GROUPS,
    ) -> None:
        """Add all that `metrics` needs. A ranking loss compares only adjacent rows of one call."""
        scores, labels = scores.astype(np.float64), labels.astype(np.float64)
        per_row = {"loss": loss.of_rows(scores, labels, weights, groups)[0], "label": labels}
        if loss.classifies:
            per_row["logloss"] = logistic(loss.log_odds(scores), labels)[0]
            per_row["correct"] = (scores > 0) == (labels > 0)
            per_row["chance"] = sigmoid(loss.log_odds(scores))
            all_weights = weights if len(weights) else np.ones(len(labels))
            self.histogram.add(scores, labels, all_weights)
            if len(groups):
                self.groups.add_rows(scores, labels, all_weights, groups)
        else:
            per_row["absolute_error"] = np.abs(scores - labels)
            per_row["squared_error"] = (scores - labels) ** 2
            per_row["squared_label"] = labels**2
        self.count(weights, **per_row)

    def mean(self, name: str) -> float:
        return self.sums[name] / self.sums["weight"] if self.sums["weight"] else float("nan")

    def label_variance(self) -> float:
        return max(self.mean("squared_label") - self.mean("label") ** 2, 0.0)

    def metrics(self, loss: Loss) -> Metrics:
        group_metrics = self.groups.compute_metrics(self.sums["weight"])
        if loss.ranks:  # Its scores are no probabilities.
            return {"loss": self.mean("loss"), "auc": self.histogram.auc(), **group_metrics}
        if loss.classifies:
            rate = self.mean("label")
            entropy = -sum(share * math.log(share) for share in (rate, 1 - rate) if share > 0)
            return {
                "logloss": self.mean("logloss"),
                "auc": self.histogram.auc(),
                "accuracy": self.mean("correct"),
                "ne": self.mean("logloss") / entropy if entropy > 0 else None,
                "calibration": self.mean("chance") / rate if rate > 0 else None,
                **group_metrics,
            }
        error = self.mean("squared_error")
        variance = self.label_variance()
        varies = variance > 1e-14 * self.mean("squared_label")
        return {
            "rmse": error**0.5,
            "mae": self.mean("absolute_error"),
            "r2": 1 - error / variance if varies else None,
        }


def merge(tallies: Iterable[Tally]) -> Tally:
    merged = Tally()
    for tally in tallies:
        for name, number in tally.sums.items():
            merged.sums[name] += number
        merged.histogram.merge(tally.histogram)
        merged.groups.merge(tally.groups)
    return merged


@dataclass
class Report:
    """What an epoch came to, for one worker or for all."""

    training: Tally
    validation: Tally
