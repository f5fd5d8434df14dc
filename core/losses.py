"""Losses, computed from raw scores so that none overflows. Class labels are 0 and 1."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from shardfm.core.ranking import within_groups
from shardfm.core.specs import ModelSpec

# Takes scores and labels; gives each row's loss and its derivative by the score.
LossFunction = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def sigmoid(scores: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(scores, 0)) / (1 + np.exp(-np.abs(scores)))


def logistic(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    losses = np.maximum(scores, 0) - scores * labels + np.log1p(np.exp(-np.abs(scores)))
    return losses, sigmoid(scores) - labels


def hinge(
    scores: np.ndarray, labels: np.ndarray, margin: float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    signs = 2 * labels - 1
    losses = np.maximum(margin - signs * scores, 0)
    return losses, -signs * (losses > 0)


def squared(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    errors = scores - labels
    return errors * errors / 2, errors


def huber(
    scores: np.ndarray, labels: np.ndarray, delta: float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    errors = scores - labels
    slopes = np.clip(errors, -delta, delta)
    return slopes * (errors - slopes / 2), slopes


@dataclass(frozen=True)
class Loss:
    compute: LossFunction
    log_odds_per_score: float = 0.0  # 0 for regression
    ranks: bool = False  # It is computed on a positive row's lead over a negative of its group.

    def of_rows(
        self, scores: np.ndarray, labels: np.ndarray, weights: np.ndarray, groups: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's loss and slope, both still to be multiplied by its weight."""
        if self.ranks:
            return within_groups(self.compute, scores, labels, weights, groups)
        return self.compute(scores, labels)

    @property
    def classifies(self) -> bool:
        return self.log_odds_per_score > 0

    def log_odds(self, scores: np.ndarray) -> np.ndarray:
        return scores * np.float32(self.log_odds_per_score)

    def prior(self, mean_label: float) -> float:
        """The score of a model that knows only the mean label."""
        if not self.classifies:
            return mean_label
        return float(np.log(mean_label / (1 - mean_label))) / self.log_odds_per_score


LOSSES = {
    "logistic": Loss(logistic, log_odds_per_score=1.0),
    "hinge": Loss(hinge, log_odds_per_score=2.0),  # As Angel reads an SVM's margin.
    "squared": Loss(squared),
    "huber": Loss(huber),
    "bpr": Loss(logistic, log_odds_per_score=1.0, ranks=True),
    "margin": Loss(hinge, log_odds_per_score=2.0, ranks=True),
}


def loss_of(spec: ModelSpec) -> Loss:
    """The model's loss, with its constant."""
    with_constant: dict[str, LossFunction] = {
        "huber": partial(huber, delta=spec.huber_delta),
        "margin": partial(hinge, margin=spec.margin),
    }
    loss = LOSSES[spec.loss]
    return replace(loss, compute=with_constant.get(spec.loss, loss.compute))
