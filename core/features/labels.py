"""Labels as losses take them."""

from collections.abc import Callable

import numpy as np

from shardfm.core.features.faults import Faults
from shardfm.core.features.spec import DataSpec

TRANSFORMS: dict[str, Callable[[np.ndarray, float], np.ndarray]] = {
    "notrans": lambda labels, _: labels,
    "posnegtrans": lambda labels, threshold: np.where(labels > threshold, 1, -1),
    "zeroonetrans": lambda labels, threshold: labels > threshold,
    "addonetrans": lambda labels, _: labels + 1,
    "subonetrans": lambda labels, _: labels - 1,
}


def prepare_labels(
    raw: np.ndarray,
    spec: DataSpec,
    classes: bool,
    faults: Faults,
    negative_label: int | None = None,
) -> np.ndarray:
    """Transform labels and, for `classes`, turn `negative_label` into 0.

    `negative_label` is 0 or -1; by default, whichever comes first in `raw`.
    """
    labels = TRANSFORMS[spec.label_transform](raw, spec.label_threshold).astype(np.float32)
    if not classes:
        return labels
    positives = labels == 1
    if (positives | (labels == (negative_label or 0))).all():
        return positives.astype(np.float32)
    zeros, negatives = (labels == 0) & ~faults.bad, (labels == -1) & ~faults.bad
    advice = "For regression set ml.loss=squared; to map labels set ml.data.label.trans.class"
    faults.add(
        ~(zeros | negatives | positives),
        lambda row: f"label {raw[row]:g} is neither 0/1 nor -1/+1. {advice}",
    )
    if negative_label is None:
        negative_label = -1 if negatives[(zeros | negatives).argmax()] else 0
    faults.add(
        zeros if negative_label else negatives,
        lambda _: f"labels -1 and 0 both occur, but classes are two. {advice}",
    )
    return positives.astype(np.float32)
