"""Default settings on awkward data, and the comparison of a run with epoch 0."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.preprocessing import OneHotEncoder
from small_log import generate_small_log, set_column
from support import assert_same_model, files_in, manifest_of
from tables import save_parquet

import shardfm
from shardfm import ShardfmError
from shardfm.driver import cli

pytestmark = pytest.mark.slow

DEFAULTS = {"epochs": None, "ratio": None}


def generate_categories(row_count, column_count, cardinality, bias, seed):
    effects = np.random.default_rng(3).normal(
        0, 1.5 / column_count**0.5, (column_count, cardinality)
    )
    random = np.random.default_rng(seed)
    ids = (cardinality ** random.random((row_count, column_count))).astype(int) - 1
    scores = effects[np.arange(column_count), ids].sum(axis=1)
    return ids, (scores - scores.mean() + bias + random.logistic(size=row_count) > 0).astype(int)


def format_dummy_lines(ids, labels):
    rows = np.c_[labels, ids + np.arange(ids.shape[1]) * 10_000]
    return [" ".join(map(str, row)) for row in rows.tolist()]


@pytest.mark.parametrize(
    ("row_count", "column_count", "cardinality", "bias"),
    [(1200, 30, 200, -1), (6000, 20, 100, -4.5), (1500, 2000, 3, -1)],
    ids=["few rows", "few positives", "many columns"],
)
def test_small_data_trains_as_well_as_regularised_logistic_regression(
    work, row_count, column_count, cardinality, bias
):
    ids, labels = generate_categories(2 * row_count, column_count, cardinality, bias, seed=0)
    lines = format_dummy_lines(ids, labels)
    model_directory = work.train(work.write(lines[:row_count], ".dummy"), **DEFAULTS)
    metrics = work.evaluate(model_directory, work.write(lines[row_count:], ".dummy"))
    assert metrics["ne"] < 1
    assert manifest_of(model_directory)["metrics"]["validate.logloss"] > 0
    assert manifest_of(model_directory)["progress"]["rows_seen"] % row_count == 0

    features = OneHotEncoder().fit_transform(ids)
    peer = LogisticRegressionCV(
        Cs=np.geomspace(0.003, 1, 4),
        cv=2,
        scoring="neg_log_loss",
        l1_ratios=(0,),
        use_legacy_attributes=False,
    )
    peer.fit(features[:row_count], labels[:row_count])
    peer_loss = log_loss(labels[row_count:], peer.predict_proba(features[row_count:]))
    assert metrics["logloss"] < 1.02 * peer_loss


def format_value_lines(row_count, units, seed):
    random = np.random.default_rng(seed)
    values = random.random((row_count, len(units)))
    labels = values @ [4, -3, 2] + random.logistic(size=row_count) > 1.5
    return [
        f"{int(label)} " + " ".join(f"{i}:{value:.9g}" for i, value in enumerate(row, 1))
        for label, row in zip(labels, values * units, strict=True)
    ]


@pytest.mark.parametrize("units", [(1200, 66_000, 7), (1e3, 1e3, 1e3), (1e-5, 1, 1e12)])
@pytest.mark.parametrize("model", ["fm", "deepfm"])
def test_unscaled_values_train_as_scaled_ones_do(work, model, units):
    def compute_logloss(units):
        options = {"model": model, "ml.fclayer.dims": 8, **DEFAULTS}
        model_directory = work.train(format_value_lines(8000, units, seed=0), **options)
        return work.evaluate(model_directory, format_value_lines(3000, units, seed=1))["logloss"]

    assert compute_logloss(units) == pytest.approx(compute_logloss((1, 1, 1)), abs=0.01)


def test_standardised_values_with_an_outlier_are_not_scaled(work):
    values = np.random.default_rng(0).normal(size=5000)
    values[7] = 9999
    model_directory = work.train([f"{int(value > 0)} 1:{value}" for value in values], model="lr")
    assert manifest_of(model_directory)["data"]["value_scaling"] is None


def test_an_update_scales_a_new_id_and_keeps_the_scales_of_known_ids(work):
    first = work.train(format_value_lines(1000, (1, 66_000, 1), seed=0))
    lines = [f"{line} 9:1000" for line in format_value_lines(1000, (8, 66_000, 1), seed=1)]
    rows = shardfm.load(work.inctrain(first, lines)).encode({1: 1, 2: 1, 9: 1})
    assert sorted(rows.values) == [2**-16, 2**-10, 1]


def test_value_scales_apply_in_every_way_of_scoring(work):
    lines = format_value_lines(500, (1200, 66_000, 5), seed=0)
    model_directory = work.inctrain(work.train(lines), lines[:300])
    expected = work.scores(model_directory, ["0 1:900 2:100 3:5", "0 3:1"])
    rows = [{1: 900, 2: 100, 3: 5}, {3: 1}]
    np.testing.assert_allclose(shardfm.load(model_directory).score(rows), expected, atol=1e-6)
    cli.run(["export", str(model_directory), "angel", "--format", "angel"])
    cli.run(["convert", "angel", "converted"])
    np.testing.assert_allclose(shardfm.load("converted").score(rows), expected, atol=1e-5)
    cli.run(["export", str(model_directory), "weights.parquet"])
    linear = pa.parquet.read_table("weights.parquet/linear").sort_by("id")
    assert linear["value_scale"].to_pylist() == [2**-10, 2**-16, 1]


@pytest.mark.parametrize("factor", [2.0**-20, 2.0**10])
def test_a_common_factor_on_weights_changes_nothing(work, factor):
    table, weights = generate_small_log(3000), np.random.default_rng(0).integers(0, 4, 3000)
    paths = (save_parquet(work, set_column(table, "w", weights * f)) for f in (1.0, factor))
    assert_same_model(*(work.train(path, **{"ml.data.weight.col": "w"}) for path in paths))


def invert_labels(table):
    return set_column(table, "label", 1 - table["label"].to_numpy())


def shuffle_labels(table):
    return set_column(table, "label", np.random.default_rng(0).permutation(table["label"]))


@pytest.mark.parametrize(
    ("corrupt", "validates", "message"),
    [
        (invert_labels, False, "look inverted"),
        (shuffle_labels, False, "look unrelated"),
        (invert_labels, True, "worse than the loaded model"),
    ],
)
def test_an_update_on_wrong_labels_leaves_the_model_unchanged(work, corrupt, validates, message):
    model_directory = work.train(save_parquet(work, generate_small_log(5000)), **DEFAULTS)
    next_day = save_parquet(work, corrupt(generate_small_log(5000, seed=1)))
    validation = save_parquet(work, generate_small_log(1000, seed=2)) if validates else None
    before = files_in(work.folder)
    options = {"save": model_directory, "validate": validation, "checkpoint_ms": 10**6, **DEFAULTS}
    with pytest.raises(ShardfmError, match=message):
        work.inctrain(model_directory, next_day, **options)
    assert files_in(work.folder) == before


def test_inverted_labels_are_refused_at_a_low_click_rate(work):
    def generate_rare_clicks(row_count, seed):
        table = generate_small_log(row_count, seed)
        is_kept = np.random.default_rng(seed).random(row_count) < 0.05
        return set_column(table, "label", table["label"].to_numpy() * is_kept)

    model_directory = work.train(save_parquet(work, generate_rare_clicks(60_000, 0)), **DEFAULTS)
    with pytest.raises(ShardfmError, match="look inverted"):
        work.inctrain(
            model_directory, save_parquet(work, invert_labels(generate_rare_clicks(5000, 1)))
        )


def test_an_update_makes_one_pass_and_may_have_one_class(work):
    table = generate_small_log(5000, seed=1)
    first = work.train(save_parquet(work, generate_small_log(5000)), **DEFAULTS)
    second = work.inctrain(first, save_parquet(work, table), **DEFAULTS)
    assert manifest_of(second)["progress"]["epochs"] == 1

    negatives = save_parquet(work, table.filter(table["label"].to_numpy() == 0)[:200])
    third = work.inctrain(second, negatives, **DEFAULTS)
    assert work.scores(third, negatives).mean() < work.scores(second, negatives).mean()


def test_a_model_worse_than_the_prior_is_not_saved(work):
    train, validation = generate_small_log(3000), invert_labels(generate_small_log(1000, seed=1))
    with pytest.raises(ShardfmError, match="worse than predicting the mean label"):
        work.train(save_parquet(work, train), validate=save_parquet(work, validation), save="model")
    assert not (work.folder / "model").exists()


def test_divergence_quotes_the_loss_that_diverged(work):
    train = [f"{row % 2} {1 + row % 2}:1" for row in range(2000)]
    with pytest.raises(ShardfmError, match=r"the validation loss is \d{2}"):
        work.train(train, validate=work.write(["1 1:500", "0 2:500"]), model="lr")
