import numpy as np
import pytest

from shardfm.core.losses import LOSSES
from shardfm.core.metrics import Tally, merge


def tally_of(labels, scores, weights=(), loss="logistic"):
    tally = Tally()
    tally.observe(LOSSES[loss], *(np.array(x, np.float32) for x in (scores, labels, weights)))
    return tally


def figures(*tallies, loss="logistic"):
    return merge(tallies).metrics(LOSSES[loss])


def test_loss_comes_from_the_raw_score():
    assert figures(tally_of([0], [100]))["logloss"] == pytest.approx(100)
    assert figures(tally_of([1], [-5000]))["logloss"] == pytest.approx(5000)


def test_auc_is_over_all_rows_not_a_mean_over_workers():
    assert figures(tally_of([1, 0], [0.9, 0.8]), tally_of([1, 0], [0.3, 0.2]))["auc"] == 0.75


def test_ties_count_half():
    assert figures(tally_of([1, 0, 1, 0], [0.8, 0.8, 0.4, 0.1]))["auc"] == 0.625
    assert figures(tally_of([1, 0], [0.0, -0.0]))["auc"] == 0.5


def test_counts_hold_three_billion_rows_a_class():
    many = tally_of([1, 0, 1, 0], [0.8, 0.8, 0.4, 0.1], [1.5e9] * 4)
    merged = merge([many, tally_of([1], [0.8])])
    assert merged.sums["weight"] == 6_000_000_001
    assert merged.histogram.auc() == pytest.approx((0.625 * 3e9 + 0.75) / (3e9 + 1), abs=1e-13)


@pytest.mark.parametrize("label", [0, 1])
def test_auc_of_one_class_is_undefined(label):
    assert figures(tally_of([label] * 2, [0.3, 0.4]))["auc"] is None


@pytest.mark.parametrize("seed", range(10))
def test_auc_equals_counting_every_pair(seed):
    random = np.random.default_rng(seed)
    labels, weights = random.integers(0, 2, 400), random.integers(0, 4, 400)
    scores = (random.normal(labels, 2).round(seed % 4) * 10.0 ** (seed - 5)).astype(np.float32)
    wins = (np.sign(scores[:, None] - scores).astype(float) + 1) / 2
    pairs = np.outer(weights * labels, weights * (1 - labels))
    shares = np.split(np.arange(400), np.sort(random.choice(np.arange(1, 400), 4, replace=False)))
    tallies = [tally_of(labels[rows], scores[rows], weights[rows]) for rows in shares]
    assert figures(*tallies)["auc"] == pytest.approx((wins * pairs).sum() / pairs.sum(), abs=1e-12)


@pytest.mark.parametrize("spread", [1e-4, 0.01, 1])
def test_auc_stays_exact_when_every_prediction_is_near_a_thousandth(spread):
    random = np.random.default_rng(0)
    labels = random.random(400_000) < 0.01
    scores = (np.log(0.001) + spread * random.normal(labels, 1)).astype(np.float32)
    negatives = np.sort(scores[~labels])
    beaten = sum(negatives.searchsorted(scores[labels], side) for side in ("left", "right")) / 2
    tallies = [tally_of(labels[first::7], scores[first::7]) for first in range(7)]
    assert figures(*tallies)["auc"] == pytest.approx(beaten.mean() / len(negatives), abs=1e-4)


@pytest.mark.parametrize("loss", ["logistic", "hinge", "squared"])
def test_weight_2_equals_the_row_twice(loss):
    weighted = tally_of([1, 0, 1], [0.2, 0.5, 0.9], [2, 1, 1], loss)
    repeated = tally_of([1, 1, 0, 1], [0.2, 0.2, 0.5, 0.9], loss=loss)
    assert weighted.mean("loss") == pytest.approx(repeated.mean("loss"))
    assert figures(weighted, loss=loss) == pytest.approx(figures(repeated, loss=loss))


def test_regression_figures():
    found = figures(tally_of([1, 2, 6], [2, 2, 3], loss="squared"), loss="squared")
    assert found == pytest.approx({"rmse": (10 / 3) ** 0.5, "mae": 4 / 3, "r2": 1 - 10 / 14})
    assert figures(tally_of([3, 3], [1, 2], loss="squared"), loss="squared")["r2"] is None
