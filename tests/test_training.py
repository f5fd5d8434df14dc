"""What training and scoring come to."""

import json
import math

import numpy as np
import pytest
from support import by_id, click_lines, columns, flags, manifest_of

from shardfm.core.errors import ShardfmError
from shardfm.driver import cli
from shardfm.driver.options.model import MODELS
from shardfm.worker import trainer

AS_JSON = {"shardfm.output.format": "json"}


def epoch_lines(capsys):
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
@pytest.mark.parametrize("model", MODELS)
def test_a_classifier_learns(work, clicks, model, loss):
    trained = work.train(clicks, model=model, loss=loss, epochs=3)
    assert work.evaluate(trained, click_lines(2000, seed=1))["auc"] > 0.78


def test_regression_learns(work):
    values = np.random.default_rng(0).normal(size=(3000, 2))
    lines = [f"{10 + 2 * a - b} 1:{a} 2:{b}" for a, b in values]
    model = work.train(lines, model="lr", loss="squared", linear="adagrad", rate=0.5, epochs=5)
    assert work.evaluate(model, lines)["r2"] > 0.99
    assert work.scores(model, ["0 1:1 2:1"]) == pytest.approx([11], abs=0.1)


def test_sorted_rows_and_more_workers_cost_no_accuracy(work):
    lines, test = click_lines(20_000), work.write(click_lines(4000, seed=1))

    def logloss(data, workers):  # One seed's result varies by 0.002.
        models = [work.train(data, workers=workers, seed=seed) for seed in range(4)]
        return sum(work.evaluate(model, test)["logloss"] for model in models) / len(models)

    expected, in_order = logloss(work.write(lines), 1), work.write(sorted(lines))
    for workers in (1, 16):
        assert logloss(in_order, workers) == pytest.approx(expected, abs=0.004)


def test_the_bias_starts_at_the_prior_and_scores_an_empty_row(work):
    model = work.train((["1 1:1"] + ["0 2:1"] * 9) * 200, rate=1e-9)
    empty, unknown = work.scores(model, ["0", "0 77:1 78:3"])
    assert empty == unknown == pytest.approx(math.log(1 / 9), abs=0.01)


def test_predictions_are_one_line_a_row_in_input_order(work, clicks):
    model, lines = work.train(clicks), click_lines(997, seed=1)
    each = work.scores(model, lines)
    data = f"{work.write(['# head', *lines * 100])},{work.write(lines * 50)}"
    numbers, scores, chances, labels = columns(work.predict(model, data))
    np.testing.assert_array_equal(numbers, np.arange(997 * 150))
    np.testing.assert_array_equal(scores, np.tile(each, 150))
    np.testing.assert_allclose(chances, 1 / (1 + np.exp(-scores)), rtol=1e-5)
    np.testing.assert_array_equal(labels, np.where(scores > 0, 1, -1))
    assert set(labels) == {1, -1}


def test_rows_to_predict_may_lack_labels_or_start_with_an_id(work, clicks):
    model = work.train(clicks)
    expected = work.predict(model, ["1 3:1 50:1", "0 4:2"])
    assert work.predict(model, ["3:1 50:1", "4:2"]) == expected
    assert work.predict(model, ["3:1 50:1", "4:2"], has_label="false") == expected
    named = work.predict(model, ["ann 3:1 50:1", "b,b 4:2"], id_column="first").splitlines()
    first, second = expected.splitlines()
    assert named == ["ann" + first[1:], '"b,b"' + second[1:]]


def test_evaluation_agrees_with_the_predictions(work, clicks):
    model, lines = work.train(clicks), click_lines(500, seed=1)
    scores, clicked = work.scores(model, lines), np.array([line[0] == "1" for line in lines])
    expected = {
        "logloss": np.logaddexp(0, np.where(clicked, -scores, scores)).mean(),
        "auc": (np.sign(scores[clicked, None] - scores[~clicked]).mean() + 1) / 2,
        "accuracy": ((scores > 0) == clicked).mean(),
        "calibration": (1 / (1 + np.exp(-scores))).mean() / clicked.mean(),
        "rows": 500,
    }
    entropy = -np.log(np.where(clicked, clicked.mean(), 1 - clicked.mean())).mean()
    expected["ne"] = expected["logloss"] / entropy
    assert work.evaluate(model, lines) == pytest.approx(expected, abs=1e-6)


def test_auc_of_one_class_is_printed_as_undefined(work, clicks, capsys):
    arguments = ["evaluate", *flags(load=work.train(clicks), validate=work.write(["1 3:1"]))]
    cli.run(arguments)
    assert "auc=undefined" in capsys.readouterr().out
    cli.run([*arguments, "--json"])
    assert json.loads(capsys.readouterr().out)["auc"] is None


@pytest.mark.parametrize("patience", [0, 2])
def test_the_best_epoch_is_saved_not_the_last(work, capsys, patience):
    train, validate = work.write(click_lines(600)), work.write(click_lines(1000, seed=1))
    options = {"linear": "adagrad", "embedding": "adagrad", "rate": 0.3, "epochs": 12}
    model = work.train(train, validate=validate, patience=patience, **options, **AS_JSON)
    losses = [line["validate.logloss"] for line in epoch_lines(capsys)]
    best = int(np.argmin(losses)) + 1
    assert len(losses) == (best + patience if patience else 12)
    assert losses[-1] > min(losses) + 0.01
    assert manifest_of(model)["progress"]["epochs"] == best
    assert work.evaluate(model, validate)["logloss"] == pytest.approx(min(losses), abs=1e-6)
    assert len(list(model.glob("v*/epoch-*"))) == 1


def test_each_epoch_adds_a_line_to_the_log(work, clicks, capsys):
    work.train(clicks, epochs=3, log=work.folder / "logs")
    printed = capsys.readouterr().out
    assert [line.split()[0] for line in printed.splitlines()] == ["epoch=1", "epoch=2", "epoch=3"]
    assert (work.folder / "logs/log").read_text() == printed


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize(("loss", "rate"), [("squared", 50), ("logistic", 1e4), ("squared", 1e25)])
def test_a_diverging_run_gives_advice_and_saves_nothing(work, clicks, servers, loss, rate, remote):
    options = {"linear": "sgd", "embedding": "sgd", "save": work.folder / "model", "epochs": 3}
    with pytest.raises(ShardfmError, match=r"diverged.*ml\.learn\.rate"):
        work.train(
            clicks, loss=loss, rate=rate, addresses=servers(2) if remote else None, **options
        )
    assert not options["save"].exists()


def test_weights_that_overflow_in_the_last_step_are_not_saved(work):
    options = {"model": "lr", "linear": "sgd", "rate": 1e29, "workers": 1}
    unscaled_model = work.train(["1 1:1", "0 2:1"], model="lr")
    with pytest.raises(ShardfmError, match="diverged"):
        work.inctrain(unscaled_model, ["0 1:1e15"], save="model", **options)
    assert not list(work.folder.glob("model/*/manifest.json"))


@pytest.mark.parametrize("remote", [False, True])
def test_a_job_at_its_memory_limit_names_the_option(work, clicks, servers, remote):
    with pytest.raises(ShardfmError, match=r"angel\.ps\.memory\.gb"):
        work.train(clicks, rank=512, server_gb=1e-4, addresses=servers(1) if remote else None)


def test_sampling_negatives_adds_the_log_of_the_rate_to_the_score(work, capsys):
    lines = (["1 1:1"] + ["0 1:1"] * 10) * 3000  # One to one, once a tenth of negatives is kept.
    validate = work.write(lines[:1100])
    model = work.train(lines, model="lr", negative_rate=0.1, validate=validate, **AS_JSON)
    (epoch,) = epoch_lines(capsys)
    assert epoch["rows"] == pytest.approx(6000, abs=250)
    assert manifest_of(model)["score_offset"] == pytest.approx(math.log(0.1))
    assert columns(work.predict(model, ["0 1:1"]))[2] == pytest.approx([0.0909], abs=0.01)
    unsampled = work.evaluate(model, validate, negative_rate=0.1)
    assert unsampled["rows"] == 1100
    assert epoch["validate.logloss"] == pytest.approx(unsampled["logloss"], abs=1e-6)


def test_held_out_rows_are_never_sampled(work, capsys):
    lines = (["1 1:1"] + ["0 1:1"] * 10) * 1000
    for rate in (1, 0.1):
        work.train(lines, model="lr", negative_rate=rate, ratio=0.2, **AS_JSON)
    whole, sampled = epoch_lines(capsys)  # Both always say no, so accuracy is the negatives' share.
    assert sampled["validate.accuracy"] == whole["validate.accuracy"] > 0.85


def test_sampling_negatives_needs_classes(work, clicks):
    with pytest.raises(ShardfmError, match=r"ml\.data\.negative\.sample\.rate"):
        work.train(clicks, loss="squared", negative_rate=0.5)


def test_admission_counts_are_exact_and_taken_in_the_first_epoch(work):
    lines = [f"{n % 2} {id_}:1 9:1" for id_ in (1, 2, 3, 4) for n in range(id_)]
    model = work.train(lines, min_count=3, epochs=4, workers=3, servers=2)
    assert by_id(model, "linear.counts", [1, 2, 3, 4, 9]) == {1: 1, 2: 2, 3: 3, 4: 4, 9: 10}
    assert by_id(model, "embedding.weights", [1, 2, 3, 4, 9]).keys() == {3, 4, 9}


def test_a_model_with_no_admitted_key_still_scores(work):
    model = work.train(["1 1:1", "0 2:1"], min_count=5)
    clicked, ignored = work.scores(model, ["1 1:1", "0 2:1"])
    assert clicked > ignored


def test_an_outlier_that_the_survey_misses_is_not_taken_for_divergence(work):
    lines = [f"{row % 7} {1 + row % 7}:1" for row in range(80_000)]
    lines[700] = "50000 9:1"
    model = work.train(lines, loss="squared", model="lr", epochs=3)
    assert work.evaluate(model, lines[:70])["r2"] > 0.9


def test_dummy_rows_without_labels_do_not_lose_their_first_id(work):
    model = work.train(work.write(["1 17 5", "0 18 5"], ".dummy"))
    bare = work.write(["17 5"], ".dummy")
    with pytest.raises(ShardfmError, match=r"line 1: 17 is no label.*ml.data.has.label=false"):
        work.predict(model, bare)
    labelled = work.write(["0 17 5"], ".dummy")
    assert work.predict(model, bare, has_label=False) == work.predict(model, labelled)


@pytest.mark.parametrize("optimizer", ["adagrad", "ftrl"])
def test_regression_learns_labels_of_any_size(work, optimizer):
    def r2(unit):
        lines = [
            f"{(row % 20 + row % 7) * unit} {row % 20}:1 {20 + row % 7}:1" for row in range(4000)
        ]
        options = {"loss": "squared", "epochs": 8, "linear": optimizer, "embedding": optimizer}
        return work.evaluate(work.train(lines, **options), lines)["r2"]

    assert r2(1e-6) == pytest.approx(r2(0.016), abs=0.01)  # The second has a spread near 0.1.
    assert r2(1e-6) > 0.9


def test_long_rows_do_not_make_scores_swing(work, monkeypatch):
    """The labels are noise, so all loss above their entropy is of training's own making."""
    random = np.random.default_rng(0)
    ids = random.integers(0, 3, (8000, 150)) + 3 * np.arange(150)
    rows = np.c_[random.random(len(ids)) < 0.3, ids]
    data = work.write([" ".join(map(str, row)) for row in rows.tolist()], ".dummy")

    def excess():
        model = work.train(data, model="lr", epochs=1, ratio=0)
        return (
            manifest_of(model)["metrics"]["train.loss"] + 0.3 * math.log(0.3) + 0.7 * math.log(0.7)
        )

    calmed = excess()
    monkeypatch.setattr(trainer, "LONG_ROW_ENTRIES", math.inf)
    assert calmed < 0.7 * excess()
