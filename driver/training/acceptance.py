"""Checks that keep a model that is worse than its starting point from becoming current."""

import math

from shardfm.core.baseline import STANDARD_ERRORS, CalibrationFit
from shardfm.core.errors import RejectedModelError
from shardfm.core.modelfile.manifest import SavedModel
from shardfm.driver.options.table import Options
from shardfm.driver.training.standing import SavedEpoch

_MIN_VARIANCE_RATIO = 0.005
_MIN_VALIDATED_SLOPE = 0.25
_VALIDATED_SKILL = 0.03  # the share of the prior's loss that the model removed in validation


def check_new_labels(options: Options, loaded: SavedModel, fit: CalibrationFit | None) -> None:
    """Reject new training rows whose labels contradict the `loaded` model's predictions.

    Rows held out of this data cannot expose wrong labels, as they have the same ones.
    """
    if fit is None or options.validate_path:
        return
    metrics = loaded.manifest.metrics
    skill = max(1 - (metrics.get("validate.ne") or 1), metrics.get("validate.r2") or 0)
    if not (skill > 0 or fit.variance_ratio > _MIN_VARIANCE_RATIO):  # It has learned nothing.
        return
    max_slope = fit.slope + STANDARD_ERRORS * fit.standard_error
    # At a low click rate the slope is noisy, but inversion also swaps the majority class.
    is_inverted = max_slope < 0 or (fit.slope < 0 and abs(fit.mean_error) > 0.5)
    if is_inverted or (skill > _VALIDATED_SKILL and max_slope < _MIN_VALIDATED_SLOPE):
        problem = "inverted" if is_inverted else "unrelated to the features"
        raise RejectedModelError(
            f"the labels in {options.train_path} look {problem}: their slope against the "
            f"loaded model's predictions is {fit.slope:.2f} ± {fit.standard_error:.2f}, where 1 is "
            f"expected. The model in {loaded.folder.parent} is unchanged. If the labels are "
            "right, give angel.validate.data.path to judge the update on, or train a new model"
        )


def check_against_baseline(options: Options, result: SavedEpoch, loaded: SavedModel | None) -> None:
    """Reject `result` if it is clearly worse than the `loaded` model or, without one, the prior."""
    comparison = result.comparison
    auc = result.metrics.get(f"validate.{options.stop_metric}") or math.nan
    if not comparison.is_clearly_worse or (
        not loaded and options.stop_metric != "loss" and auc > 0.5
    ):
        return
    baseline_loss = comparison.baseline_loss / comparison.weight
    loss = baseline_loss + comparison.loss_increase / comparison.weight
    baseline_name = "the loaded model" if loaded else "predicting the mean label"
    outcome = f"The model in {loaded.folder.parent} is unchanged" if loaded else "Nothing is saved"
    raise RejectedModelError(
        f"the trained model is worse than {baseline_name}: its validation loss is {loss:.4g} "
        f"against {baseline_loss:.4g} on the same rows. {outcome}. Check that the training and "
        "validation data have the same columns and that their labels agree, or lower ml.learn.rate"
    )
