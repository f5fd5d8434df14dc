"""Comparing rows within groups. A group is a run of rows with one group key."""

from collections.abc import Callable

import numpy as np

_PAIRS_AT_ONCE = 1 << 18


def _group_numbers(groups: np.ndarray) -> np.ndarray:
    return np.cumsum(np.r_[False, groups[1:] != groups[:-1]])[: len(groups)]


def within_groups(
    compute: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]],
    scores: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    groups: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """A positive row's loss is the weighted mean, over its group's negatives, of that of its lead.

    Gives losses and slopes for each unit of a row's weight.
    """
    rows = len(scores)
    losses, slopes = np.zeros((2, rows), scores.dtype)
    if not len(groups):
        return losses, slopes
    weights = weights if len(weights) else np.ones(rows, np.float32)
    numbers = _group_numbers(groups)
    positives, negatives = np.flatnonzero(labels > 0), np.flatnonzero((labels <= 0) & (weights > 0))
    negative_weight = np.bincount(numbers[negatives], weights[negatives], rows)
    firsts = numbers[negatives].searchsorted(numbers[positives])
    counts = numbers[negatives].searchsorted(numbers[positives], "right") - firsts
    turns = np.cumsum(counts) // _PAIRS_AT_ONCE
    for turn in np.split(np.arange(len(positives)), np.flatnonzero(np.diff(turns)) + 1):
        repeats = counts[turn]
        better = np.repeat(positives[turn], repeats)
        shifts = np.repeat(firsts[turn] - (np.cumsum(repeats) - repeats), repeats)
        worse = negatives[shifts + np.arange(len(better))]
        pair_losses, pair_slopes = compute(scores[better] - scores[worse], np.ones(1, scores.dtype))
        share = 1 / negative_weight[numbers[better]]
        losses += np.bincount(better, pair_losses * share * weights[worse], rows)
        slopes += np.bincount(better, pair_slopes * share * weights[worse], rows)
        slopes -= np.bincount(worse, pair_slopes * share * weights[better], rows)
    return losses, slopes
