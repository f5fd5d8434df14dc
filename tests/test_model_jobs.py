"""The model family as jobs: input formats, servers, pre-training, stopping and folds."""

import json

import numpy as np
import pytest
from support import arrays_of, assert_same_model, by_id, click_lines, job, manifest_of

from shardfm.core.errors import OptionError, ShardfmError
from shardfm.driver.options.model import LOSSES, MODELS
from shardfm.driver.options.training import OPTIMIZERS

pytestmark = pytest.mark.slow

DIMS, NORM, DROPOUT = "ml.fclayer.dims", "ml.fclayer.batch.norm", "ml.fclayer.dropout"
PRETRAIN, FREEZE, DECAY = "ml.pretrain.model.path", "ml.freeze", "ml.embedding.weight.decay"
FIRST_IDS, FIELDS, CLIP = "ml.data.field.first.ids", "ml.fm.field.num", "ml.predict.clip"
PLATEAU, METRIC, FOLDS = "ml.learn.plateau.factor", "ml.early.stop.metric", "ml.data.folds"
EVERYTHING = {DIMS: "7,5", NORM: True, DROPOUT: 0.2, "ml.fm.dropout": 0.1, DECAY: 0.01}
LINES = click_lines(600)


def grouped(lines, size=6):
    return [line.replace(" ", f" qid:{n // size} ", 1) for n, line in enumerate(lines)]


def results(capsys):
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def xor_lines(rows):
    bits = np.random.default_rng(0).integers(0, 2, (rows, 3))
    return [f"{a ^ b} {1 + a}:1 {3 + b}:1 {5 + c}:1" for a, b, c in bits]


@pytest.mark.parametrize("model", MODELS)
def test_local_and_grpc_runs_agree_exactly(work, servers, model):
    options = {"model": model, "epochs": 2, "workers": 3, "batch": 200, "rank": 3, **EVERYTHING}
    local = work.train(LINES, servers=1, **options)
    assert_same_model(local, work.train(LINES, addresses=servers(3), **options))


@pytest.mark.parametrize("model", ["fm", "nfm", "xdeepfm"])
def test_two_epochs_equal_one_and_one_more(work, model):
    options = {"model": model, "decay": 1, "ml.fclayer.reg.l2": 0.01, **EVERYTHING}
    resumed = work.inctrain(work.train(LINES, servers=3, **options), LINES, servers=1)
    assert_same_model(resumed, work.train(LINES, epochs=2, **options))


@pytest.mark.parametrize("model", MODELS[1:])
def test_defaults_learn_what_no_linear_model_can(work, model):
    lines = xor_lines(6000)
    assert work.evaluate(work.train(lines, model=model, epochs=4), lines)["accuracy"] == 1


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_dense_layers_learn_under_every_optimizer(work, optimizer):
    lines, options = xor_lines(6000), {"ml.fclayer.optimizer": optimizer, NORM: True}
    model = work.train(lines, model="widedeep", epochs=2, **options)
    assert work.evaluate(model, lines)["accuracy"] == 1
    tables = {table["name"]: table["optimizer"]["name"] for table in manifest_of(model)["tables"]}
    assert (tables["hidden0"], tables["embedding"]) == (optimizer, "adagrad")


@pytest.mark.parametrize("loss", LOSSES)
def test_every_loss_learns_to_order_the_rows(work, loss):
    lines = grouped(click_lines(3000))
    scores = work.scores(work.train(lines, model="deepfm", loss=loss, epochs=3), lines)
    assert np.corrcoef(scores, [int(line[0]) for line in lines])[0, 1] > 0.5


@pytest.mark.parametrize("model", MODELS)
def test_missing_and_multi_valued_fields_train_and_first_ids_give_the_same(work, model):
    rows = ["1 0:5:1 0:6:1 2:9:1", "0 1:7:2", "0", "1 2:9:1 0:5:0.5 1:8:1"] * 40
    libffm = work.write(rows, ".libffm")
    libsvm = [" ".join(token.split(":", 1)[-1] for token in row.split()) for row in rows]
    trained = work.train(libffm, model=model, epochs=3)
    assert work.evaluate(trained, libffm)["auc"] == 1
    assert_same_model(trained, work.train(libsvm, model=model, epochs=3, **{FIRST_IDS: "5,7,9"}))


@pytest.mark.parametrize("model", MODELS)
def test_tables_with_lists_crosses_and_numbers_train(work, model):
    rows = [f"{n % 2},a{n % 2},b{n % 3},{n % 7 or ''},{'x|y' * (n % 3 > 0)}" for n in range(300)]
    table = work.write(["label,a,b,size,tags", *rows], ".csv")
    roles = {"crosses": "a*b", "numeric.cols": "size", "multi.cols": "tags"}
    options = {f"ml.data.{k}": v for k, v in (roles | {"numeric.encoding": "values"}).items()}
    trained = work.train(table, model=model, epochs=4, **options)
    assert work.evaluate(trained, table)["auc"] == 1
    if model == "widedeep":
        arrays = arrays_of(trained)
        assert len(arrays["linear.keys"]) - len(arrays["embedding.keys"]) == 6  # the crosses
        assert len(arrays["hidden0.keys"]) == 4 * 8 + 1


@pytest.mark.parametrize("suffix", [".csv", ".dense"])
def test_numbers_reach_the_dense_layers_without_embeddings(work, suffix):
    numbers = np.random.default_rng(0).uniform(-2, 2, 6000)
    rows = [f"{int(abs(x) < 1)},{x:.3f}" for x in numbers]
    lines = ["label,x", *rows] if suffix == ".csv" else [row.replace(",", " ") for row in rows]
    data = work.write(lines, suffix)
    options = {"ml.data.numeric.encoding": "values"} if suffix == ".csv" else {}
    model = work.train(data, model="widedeep", epochs=3, min_count=10**6, **options)
    assert work.evaluate(model, data)["auc"] > 0.99


def test_a_field_is_the_place_in_the_sorted_row(work):
    model = work.train(LINES, model="widedeep", epochs=2)
    reverse = [" ".join([line[0], *line.split()[:0:-1]]) for line in LINES]
    mixed = reverse[:1] + LINES[1:9] + reverse[9:]
    np.testing.assert_allclose(work.scores(model, mixed), work.scores(model, LINES), atol=1e-5)


def test_rows_that_do_not_fit_the_fields_are_refused(work):
    with pytest.raises(ShardfmError, match=r"line 601: the row has 1 .*field\.first\.ids"):
        work.train([*LINES, "1 3:1"], model="ffm")
    with pytest.raises(ShardfmError, match="line 1: the row has 1 features"):
        work.predict(work.train(LINES, model="ffm"), ["1 3:1"])
    with pytest.raises(ShardfmError, match="line 2: an id is below"):
        work.train(["1 5:1", "0 4:1"], model="ffm", **{FIRST_IDS: "5,7"})
    libffm = work.write(["1 0:1:1 1:2:1", "0 2:3:1"], ".libffm")
    with pytest.raises(ShardfmError, match=r"line 2: .*ml\.fm\.field\.num"):
        work.train(libffm, model="ffm", **{FIELDS: 2})
    assert manifest_of(work.train(libffm, model="ffm", **{FIELDS: 5}))["model"]["fields"] == 5


def test_batch_norm_statistics_are_those_of_all_workers(work):
    lines = [f"{n % 2} {n % 4}" for n in range(4000)]  # The only input has mean 1.5.
    options = {DIMS: 3, NORM: True, FREEZE: "dense", "min_count": 10**6, "workers": 2}
    arrays = arrays_of(work.train(work.write(lines, ".dense"), model="widedeep", **options))
    mean, variance, mass = arrays["hidden0_statistics.weights"]
    weights = arrays["hidden0.weights"][-1]
    np.testing.assert_allclose(mean / mass, 1.5 * weights, rtol=0.1)
    np.testing.assert_allclose(variance / mass, 1.25 * weights**2, rtol=0.1)


@pytest.mark.parametrize("model", [m for m in MODELS if m not in ("lr", "poly2")])
def test_pretraining_starts_from_the_fm_and_frozen_parts_stay(work, servers, model):
    fm = work.train(LINES, rank=3, epochs=3, servers=3)
    options = {PRETRAIN: fm, FREEZE: "embedding,linear", "addresses": servers(2)}
    ours, theirs = arrays_of(work.train(LINES, model=model, **options)), arrays_of(fm)
    copies = 5 if model == "ffm" else 1
    np.testing.assert_array_equal(
        ours["embedding.weights"][:, : 3 * copies], np.tile(theirs["embedding.weights"], copies)
    )
    np.testing.assert_array_equal(ours["linear.weights"], theirs["linear.weights"])
    assert not ours["embedding.state"].any()
    assert ours["bias.weights"] != theirs["bias.weights"]


def test_afm_can_train_its_attention_alone(work):
    fm, frozen = work.train(LINES, epochs=3), "embedding,linear,bias,dense"

    def trained(**more):
        return arrays_of(work.train(LINES, model="afm", **{PRETRAIN: fm, FREEZE: frozen}, **more))

    free, penalised = trained(epochs=3), trained(epochs=3, **{"ml.afm.attention.l2": 1})
    assert (free["output.weights"] == 1).all()
    assert free["attention.state"].any()
    assert abs(penalised["attention.weights"]).sum() < abs(free["attention.weights"]).sum() - 0.2


def test_decay_shrinks_embeddings_that_no_row_touches(work):
    first = work.train(["1 900:1 901:1", "0 902:1 903:1"] * 200)
    second = work.inctrain(first, LINES, epochs=2, **{DECAY: 0.05})
    steps = manifest_of(second)["progress"]["steps"] - manifest_of(first)["progress"]["steps"]
    before, after = (by_id(model, "embedding.weights", [900])[900] for model in (first, second))
    np.testing.assert_allclose(after, np.multiply(before, 0.95**steps), rtol=1e-5)


def test_the_default_decay_spares_keys_that_new_data_lacks(work):
    options = {"model": "nfm", "epochs": 2}
    first = work.train(["1 900:1 901:1", "0 902:1 903:1"] * 200, **options)
    assert any(table["decay"] for table in manifest_of(first)["tables"])
    second = work.inctrain(first, LINES)
    assert by_id(first, "embedding.weights", [900]) == by_id(second, "embedding.weights", [900])
    assert_same_model(
        work.inctrain(work.train(LINES, model="nfm"), LINES), work.train(LINES, **options)
    )


def test_validation_reads_the_decayed_weights_that_are_saved(work):
    data, save = work.write(click_lines(3000, size=400)), work.path("model")
    figures = job("train", train=data, validate=data, save=save, epochs=1, **{DECAY: 0.1})
    assert work.evaluate(save, data)["logloss"] == pytest.approx(figures["validate.logloss"], 1e-9)


def test_clipping_is_saved_and_can_be_changed_when_scoring(work):
    model = work.train(LINES, loss="huber", epochs=3, **{CLIP: "0.4,0.6"})
    scores = work.scores(model, LINES)
    assert (scores.min(), scores.max()) == pytest.approx((0.4, 0.6))
    assert work.scores(model, LINES, **{CLIP: "none"}).max() > 0.6


def test_group_auc_takes_groups_whole_however_the_input_is_cut(work):
    lines = grouped(click_lines(3000), size=37)
    data, save = work.write(lines), work.path("model")
    validated = job("train", train=work.write(LINES), validate=data, save=save, epochs=1, workers=3)
    scores, labels = work.scores(save, data), np.array([int(line[0]) for line in lines])
    total = weight = 0
    for rows in np.array_split(np.arange(3000), range(37, 3000, 37)):
        leads = scores[rows][labels[rows] == 1, None] - scores[rows][labels[rows] == 0]
        if leads.size:
            total, weight = total + len(rows) * (1 + np.sign(leads).mean()) / 2, weight + len(rows)
    assert work.evaluate(save, data)["gauc"] == pytest.approx(total / weight)
    assert validated["validate.gauc"] == pytest.approx(total / weight)


def test_a_plateau_cuts_the_rate(work, capsys):
    opposite = work.write([f"{1 - int(line[0])}{line[1:]}" for line in LINES])
    options = {"validate": opposite, "epochs": 5, "patience": 0, "shardfm.output.format": "json"}
    with pytest.raises(ShardfmError, match="worse than predicting the mean"):
        work.train(LINES, **options, **{PLATEAU: 0.001, "ml.learn.plateau.patience": 2})
    rises = np.diff([epoch["validate.logloss"] for epoch in results(capsys)])
    assert rises[1] > rises[0] / 3
    assert 0 < rises[2] < rises[1] / 100


def test_the_chosen_metric_picks_the_saved_epoch(work, capsys):
    options = {"validate": work.write(click_lines(900, seed=1)), "epochs": 12, "patience": 0}
    options |= {"model": "lr", "rate": 1, "shardfm.output.format": "json"}
    by_auc = work.train(LINES, **options, **{METRIC: "auc"})
    epochs = results(capsys)
    best = max(epochs, key=lambda epoch: epoch["validate.auc"])
    assert best != min(epochs, key=lambda epoch: epoch["validate.logloss"])
    assert manifest_of(by_auc)["progress"]["epochs"] == best["epoch"]


def test_folds_hold_out_each_row_once_and_save_nothing(work, capsys):
    data = work.write(LINES)
    means = job("train", train=data, epochs=1, **{FOLDS: 3, "shardfm.output.format": "json"})
    *folds, last = results(capsys)
    assert [fold["fold"] for fold in folds] == [1, 2, 3]
    assert sum(600 - fold["rows"] for fold in folds) == 600
    assert len({fold["validate.auc"] for fold in folds}) == 3
    assert means["validate.auc"] == pytest.approx(np.mean([f["validate.auc"] for f in folds]))
    assert last == {"folds": 3, **means}
    assert list(work.folder.iterdir()) == [data]


def test_options_of_other_models_are_named(work, capsys):
    work.train(LINES, model="nfm", **{FIELDS: 5, DIMS: "none", "ml.dcn.cross.layers": 3})
    assert "loss: ml.dcn.cross.layers, ml.fm.field.num\n" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "bpr"}, "needs groups in angel.train.data.path"),
        ({METRIC: "gauc", "ratio": 0.2}, "needs groups"),
        ({METRIC: "auc", "loss": "huber"}, "has no auc"),
        ({PLATEAU: 0.1}, "need validation data"),
        ({CLIP: "0,1"}, "is for regression"),
        ({CLIP: "1,0"}, "lowest and the highest"),
        ({DIMS: "8,0"}, "whole number from 1"),
        ({"model": "deepfm", DIMS: "9000,9000"}, "dense weights are past the limit"),
        ({"model": "ffm", FIRST_IDS: "1,41", FIELDS: 5}, "has 2 fields"),
        ({FIRST_IDS: "41,1"}, "ascending"),
        ({FREEZE: "embedding"}, "needs trained ones"),
        ({FREEZE: "attention"}, "no attention"),
        ({"model": "lr", FREEZE: "linear,bias"}, "nothing to train"),
        ({FOLDS: 3}, "its own validation data"),
    ],
)
def test_options_that_cannot_work_are_refused(work, options, message):
    with pytest.raises(OptionError, match=message):
        work.train(LINES, **options)


def test_a_start_that_does_not_fit_is_refused(work):
    fm, deep = work.train(LINES), work.train(LINES, model="deepfm")
    for options, message in [
        ({PRETRAIN: deep}, "must hold an fm"),
        ({PRETRAIN: fm, "rank": 5}, "has rank 8"),
        ({PRETRAIN: fm, "model": "lr"}, "no embeddings"),
        ({PRETRAIN: fm, "loss": "squared"}, "cannot follow"),
        ({PRETRAIN: fm, "load": fm}, "only one of"),
        ({"load": fm, "model": "afm"}, PRETRAIN),
        ({"load": deep, DIMS: 9}, DIMS),
        ({"load": deep, NORM: True}, NORM),
        ({"load": deep, FIELDS: 6}, FIELDS),
        ({"load": deep, FIRST_IDS: "1,9"}, FIRST_IDS),
        ({"load": deep, "type": "libffm"}, "fields come from libsvm"),
    ]:
        with pytest.raises(OptionError, match=message):
            work.train(LINES, **options)


def test_a_ranking_loss_needs_a_group_with_both_classes(work):
    with pytest.raises(ShardfmError, match="no group has both"):
        work.train(grouped(LINES, size=1), loss="margin")
