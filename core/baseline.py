"""Statistics about epoch 0: its paired comparison with a trained model, and its fit to new rows."""

from collections.abc import Mapping

import numpy as np
from msgspec import Struct

from shardfm.core.batch import Batch
from shardfm.core.losses import Loss, sigmoid
from shardfm.core.rows import Rows

STANDARD_ERRORS = 3  # A smaller difference may be sampling noise.
_MIN_RELATIVE_INCREASE = 0.005


class Comparison(Struct, frozen=True):
    """Weighted sums over validation rows, so that those of workers and folds can be added."""

    weight: float = 0.0
    baseline_loss: float = 0.0
    loss_increase: float = 0.0
    squared_loss_increase: float = 0.0

    @staticmethod
    def compute(
        loss: Loss, batch: Batch, scores: np.ndarray, baseline_scores: np.ndarray
    ) -> Comparison:
        weights = batch.weights.astype(np.float64) if len(batch.weights) else np.ones(len(batch))
        losses, baseline_losses = (
            weights
            * loss.of_rows(s.astype(np.float64), batch.labels, batch.weights, batch.groups)[0]
            for s in (scores, baseline_scores)
        )
        increases = losses - baseline_losses
        sums = weights, baseline_losses, increases, increases**2
        return Comparison(*(float(array.sum()) for array in sums))

    def __add__(self, other: Comparison) -> Comparison:
        return Comparison(*(getattr(self, n) + getattr(other, n) for n in self.__struct_fields__))

    def to_sums(self) -> dict[str, float]:
        return {f"comparison.{name}": getattr(self, name) for name in self.__struct_fields__}

    @staticmethod
    def from_sums(sums: Mapping[str, float]) -> Comparison:
        return Comparison(*(sums.get(name, 0.0) for name in Comparison().to_sums()))

    @property
    def is_clearly_worse(self) -> bool:
        noise = STANDARD_ERRORS * self.squared_loss_increase**0.5
        return self.loss_increase > max(noise, _MIN_RELATIVE_INCREASE * self.baseline_loss)


class CalibrationFit(Struct, frozen=True):
    """The least-squares line of the labels against a model's predictions."""

    slope: float  # 1 for a calibrated model, 0 on random labels and -1 on inverted ones
    standard_error: float
    mean_error: float  # the mean label less the mean prediction; 0 for regression
    variance_ratio: float  # of the predictions to the line's squared errors

    @staticmethod
    def compute(loss: Loss, rows: Rows, scores: np.ndarray) -> CalibrationFit | None:
        """None if the predictions or the labels are constant, or for ranking scores."""
        predictions = scores.astype(np.float64)
        if loss.classifies:
            predictions = sigmoid(loss.log_odds(predictions))
        weights = rows.weights.astype(np.float64) if len(rows.weights) else np.ones(len(rows))
        if loss.ranks or not weights.any() or not np.ptp(rows.labels):
            return None
        deviations = predictions - np.average(predictions, weights=weights)
        if not (variation := float(weights @ deviations**2)):
            return None
        slope = float(weights * deviations @ rows.labels) / variation
        mean_label = np.average(rows.labels, weights=weights)
        squared_errors = (rows.labels - mean_label - slope * deviations) ** 2
        if loss.classifies:  # Few rows can miss a rare class, which understates the errors.
            squared_errors = np.maximum(squared_errors, predictions * (1 - predictions))
        return CalibrationFit(
            slope,
            float((weights * deviations) ** 2 @ squared_errors) ** 0.5 / variation,
            float(np.average(rows.labels - predictions, weights=weights)) * loss.classifies,
            variation / max(float(weights @ squared_errors), 1e-300),
        )
