"""The scikit-learn estimators, and tables in place of paths."""

import gc
import pickle
import tempfile
import threading

import joblib
import numpy as np
import pandas
import polars
import psutil
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.datasets import load_svmlight_file
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import check_estimator
from support import KEYS, assert_same_model, click_lines, columns
from tables import click_table, data, save_csv

import shardfm
from shardfm import Classifier, Regressor, ShardfmError

pytestmark = pytest.mark.slow

TABLE = click_table(600)
FRAME = TABLE.to_pandas(integer_object_nulls=True)
X, Y = FRAME.drop(columns="label"), FRAME["label"]
QUICK = {"epochs": 1, "worker_groups": 2, "validate_ratio": 0}  # As `Workspace.train` has.

_NOISE = "batches differ when a row is repeated instead of weighted"
NOT_MET = {
    "check_sample_weight_equivalence_on_dense_data": _NOISE,
    "check_sample_weight_equivalence_on_sparse_data": _NOISE,
}


def saved(work, estimator):
    estimator.save(path := work.path("model"))
    return path


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_scikit_learns_own_checks(kind):
    estimator = kind(epochs=5, worker_groups=1, batch_rows=64)
    results = check_estimator(estimator, expected_failed_checks=NOT_MET, on_fail=None)
    assert len(results) > 40
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


def test_every_kind_of_table_gives_the_commands_model(work):
    path = save_csv(work, TABLE)
    expected = work.train(path, model="deepfm", **{"ml.fclayer.dims": "4,3"})
    chances = columns(work.predict(expected, path))[2]
    chunked = pa.concat_tables([TABLE[:77], TABLE[77:]])
    categories = X.astype({"city": "category"})
    for given in [
        (path,),
        (chunked,),
        (polars.from_arrow(TABLE),),
        (categories, Y),
        (X.to_dict("records"), list(Y)),
    ]:
        estimator = Classifier(model="deepfm", hidden=(4, 3), crosses=[], **QUICK).fit(*given)
        assert_same_model(expected, saved(work, estimator))
        np.testing.assert_allclose(estimator.predict_proba(given[0])[:, 1], chances, atol=1e-6)


@pytest.mark.parametrize("model", ["fm", "ffm"])
def test_a_sparse_matrix_gives_the_model_of_its_libsvm_file(work, model):
    path = work.write(click_lines(500))
    matrix, y = load_svmlight_file(str(path), zero_based=True)
    estimator = Regressor(model=model, **QUICK).fit(matrix.tocsc(), y)
    expected = work.train(path, model=model, loss="squared")
    assert_same_model(expected, saved(work, estimator))
    for rows in (matrix, matrix.toarray(), path):
        np.testing.assert_allclose(estimator.predict(rows), work.scores(expected, path), atol=1e-6)


def test_an_array_is_a_table_unless_it_is_called_dense(work):
    array = np.random.default_rng(0).integers(0, 4, (300, 3))
    lines = [",".join(map(str, [*row, int(row[0] > 1)])) for row in array]
    options = data(has_header=False, label_col=3)
    expected = work.train(work.write(lines, ".csv"), **options)
    assert_same_model(expected, saved(work, Classifier(**QUICK).fit(array, array[:, 0] > 1)))
    lines = [" ".join(map(str, [int(row[0] > 1), *row])) for row in array]
    estimator = Classifier(data_type="dense", **QUICK).fit(array, array[:, 0] > 1)
    assert_same_model(work.train(work.write(lines, ".dense")), saved(work, estimator))


def test_classes_weights_and_validation(work):
    words, weights = np.where(Y, "click", "skip"), np.arange(len(Y)) % 3
    features = X.assign(label=np.arange(len(Y)) % 2, weight=1)  # Names that we would have used.
    validation = features[:200], words[:200]
    estimator = Classifier(rate=0.2).fit(features, words, weights, validation)
    assert estimator.classes_.tolist() == ["click", "skip"]
    assert {"label", "weight"} <= set(estimator.model_.columns)
    assert estimator.score(features, words) > 0.8
    chances = estimator.predict_proba(features[:200])[np.arange(200), 1 - Y[:200]]
    assert estimator.metrics_["validate.logloss"] == pytest.approx(
        -np.log(chances).mean(), abs=1e-5
    )
    with pytest.warns(UserWarning, match="feature names"):
        assert (estimator.predict(features.to_numpy()) == estimator.predict(features)).all()

    path = save_csv(work, TABLE.append_column("w", pa.array(weights)))
    expected = work.train(path, **data(weight_col="w"))
    assert_same_model(expected, saved(work, Classifier(**QUICK).fit(X, Y, weights)))
    named = Classifier(label_column="Label", **QUICK).fit(FRAME.assign(label=2 * Y - 1))
    assert named.classes_.tolist() == [-1, 1]
    assert "label" not in named.model_.columns


def test_awkward_pandas_columns_train_and_score_alike_as_dicts():
    steps = np.arange(600) % 3
    frame = X[["city"]].assign(
        mixed=[1, "x", 2.5, None, True, 2**70] * 100,
        wait=pandas.to_timedelta(steps, "s"),
        moment=pandas.to_datetime(steps, unit="D", utc=True),
        nothing=None,
    )
    model = Classifier(**QUICK).fit(frame, Y).model_
    assert [model.score(row) for row in frame[:12].to_dict("records")] == list(
        model.score(frame[:12])
    )
    bins = pandas.cut(X["price"], [0, 30, 90]).to_frame()
    model = Classifier(**QUICK).fit(bins, Y).model_
    assert set(model.score(bins)) == {
        model.score({"price": p}) for p in ("(0, 30]", "(30, 90]", None)
    }
    present = bins["price"].notna()
    assert list(model.score(bins[present])) == list(model.score(bins)[present])


def test_mistakes_are_named():
    for estimator, given, message in [
        (Classifier(), (X, Y[1:]), "X has 600 rows"),
        (Classifier(), (X, np.arange(600) % 3), "Only binary"),
        (Classifier(), ("clicks.csv", Y), "leave out y"),
        (Classifier(), (X,), "set ml.data.label.col"),
        (Classifier(), (X[:0], Y[:0]), "class|binary"),
        (Classifier(), (FRAME, None, None, (X, Y)), "needs a y for training too"),
        (Classifier(rank=0), (X, Y), "ml.fm.rank=0"),
        (Classifier(loss="squared"), (X, Y), "needs a Regressor"),
        (Regressor(model="LogisticRegression"), (X, Y), "needs a Classifier"),
        (Classifier(options={"ml.lern.rate": 1}), (X, Y), "Did you mean"),
        (Classifier(), (X, Y, -np.ones(600)), "row 1: '-1.0' in column 'weight'"),
    ]:
        with pytest.raises(ShardfmError, match=message):
            estimator.fit(*given)
        assert not estimator.__sklearn_is_fitted__()
    with pytest.raises(TypeError, match="no parameter 'rnak'"):
        Classifier(rnak=4)


def test_a_grid_search_is_quiet_and_its_models_cross_processes(work, capfd):
    search = GridSearchCV(Classifier(**QUICK), {"rate": [1e-5, 0.2]}, cv=2, scoring="neg_log_loss")
    best = search.fit(X, Y).best_estimator_
    assert best.rate == 0.2
    assert capfd.readouterr() == ("", "")
    assert not list(work.folder.iterdir())

    with joblib.parallel_config("loky", idle_worker_timeout=1):
        (other,) = joblib.Parallel(2)([joblib.delayed(clone(best).fit)(X, Y)])
    joblib.dump(other, "dump")
    for copy in (other, pickle.loads(pickle.dumps(best)), joblib.load("dump", mmap_mode="r")):
        assert (copy.predict_proba(X) == best.predict_proba(X)).all()
        assert_same_model(saved(work, copy), saved(work, best))
    clone(best).set_params(verbose=True).fit(X, Y)
    assert "epoch=1" in capfd.readouterr().out


def test_it_follows_an_encoder_in_a_pipeline():
    features = X[["city"]].fillna("")
    pipeline = make_pipeline(OneHotEncoder(), Classifier(rate=0.2)).fit(features, Y)
    assert pipeline.score(features, Y) > 0.7


def test_a_saved_model_is_replaced_only_on_request_and_can_go_on(work):
    estimator = Classifier(**QUICK).fit(X, Y)
    folder = saved(work, estimator)
    assert list(folder.glob("v*/report.html"))
    with pytest.raises(ShardfmError, match="not empty"):
        estimator.save(folder)
    Classifier(load_path=folder, **QUICK).fit(X, Y).save(folder, replace=True)
    Classifier(save_path="direct", **QUICK | {"epochs": 2}).fit(X, Y)
    assert_same_model(folder, work.folder / "direct")


def test_twenty_fits_leak_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    process = psutil.Process()

    def held():
        gc.collect()
        children = {child.pid for child in process.children()}
        return {*children, *threading.enumerate()}, process.num_fds()

    Classifier(**QUICK).fit(X, Y)
    (before, files), kept = held(), [Classifier(**QUICK).fit(X, Y) for _ in range(20)]
    with pytest.raises(ShardfmError, match="diverged"):
        Regressor(linear_optimizer="sgd", rate=1e9).fit(X, Y)
    assert held()[0] <= before
    assert held()[1] <= files  # Sockets count too.
    assert not list(tmp_path.iterdir())
    assert kept[0].predict(X).any()


def test_submit_takes_tables(work, capsys):
    def submit(action, **options):
        given = {KEYS[name]: value for name, value in options.items()}
        return shardfm.submit({"action.type": action, "shardfm.quiet": True} | given)

    submit("train", train=FRAME, save="held", epochs=1, workers=2, ratio=0)
    figures = submit("evaluate", validate=polars.from_arrow(TABLE), load="held")
    submit("predict", predict=X.to_dict("records"), load="held", out="out")
    assert capsys.readouterr() == ("", "")
    model = work.train(path := save_csv(work, TABLE))
    assert_same_model(model, work.folder / "held")
    assert figures == work.evaluate(model, path)
    assert (work.folder / "out/part-00000.txt").read_text() == work.predict(model, path)
    with pytest.raises(ShardfmError, match="there are no rows in the table"):
        submit("evaluate", validate=TABLE[:0], load="held")


def test_a_validation_table_has_the_same_classes():
    rows = [{"won": ["Yes", "no"][n % 2], "user": f"u{n % 10}"} for n in range(200)]
    fitted = shardfm.Classifier(label_column="won", epochs=2).fit(rows, validation=rows[:50])
    assert fitted.metrics_["validate.auc"] == 1


def test_a_column_that_the_first_dict_lacks_is_not_dropped():
    rows = [{"user": "a"}, {"user": "b", "price": 2}]
    with pytest.raises(ValueError, match="row 1 has no column 'price'"):
        shardfm.Classifier().fit(rows, [0, 1])
