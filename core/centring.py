"""The remedy for stale gradients, and for long rows.

A batch's mean error pushes all of its keys the same way, so a step moves every score many times
as far as it moves one weight. Applied late, or through very many keys, that correction makes
scores swing ever wider. Leaving most of the mean out calms the swing, and the optimum stays where
it is: there the mean is zero.
"""

import numpy as np

from shardfm.core.losses import Loss

LONG_ROW_ENTRIES = 64  # on average
_LEFT_OUT = 0.75
_FEWEST_ROWS = 8  # The mean of fewer is mostly their own signal.


class Centred(Loss):
    def of_rows(
        self, scores: np.ndarray, labels: np.ndarray, weights: np.ndarray, groups: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        losses, slopes = super().of_rows(scores, labels, weights, groups)
        if len(slopes) < _FEWEST_ROWS:
            return losses, slopes
        mean = np.average(slopes, weights=weights if weights.any() else None)
        return losses, slopes - _LEFT_OUT * float(mean)
