"""Values that training never saw, and the comparison of scored rows with the column profile."""

import numpy as np
import onnxruntime
import pyarrow as pa
import pytest
from small_log import generate_small_log, set_column
from support import arrays_of, manifest_of
from tables import save_csv, save_parquet

import shardfm
from shardfm import ShardfmError
from shardfm.driver import cli
from shardfm.driver.options.model import MODELS

pytestmark = pytest.mark.slow

CAMPAIGNS = [f"c{index}" for index in range(7)]
TRAIN = set_column(generate_small_log(21_000), "campaign", np.repeat(CAMPAIGNS, 3000))
TEST = set_column(generate_small_log(5000, seed=1), "campaign", "new")
SMALL_NETWORK = {"ml.fclayer.dims": 16}


@pytest.mark.parametrize("model", MODELS)
def test_a_column_whose_value_is_new_costs_no_accuracy(work, model):
    def compute_logloss(train, test):
        options = {"model": model, "epochs": None, "ratio": None, **SMALL_NETWORK}
        model_directory = work.train(save_parquet(work, train), **options)
        return work.evaluate(model_directory, save_parquet(work, test))["logloss"]

    expected = compute_logloss(TRAIN.drop_columns("campaign"), TEST.drop_columns("campaign"))
    assert compute_logloss(TRAIN, TEST) < expected + 0.005


@pytest.mark.parametrize("model", ["lr", "fm", "ffm"])
def test_an_unseen_value_scores_as_the_count_weighted_mean_of_known_values(work, model):
    counts = [1000, 1500, 2500]
    train = set_column(TRAIN[:5000], "campaign", np.repeat(CAMPAIGNS[:3], counts))
    loaded = shardfm.load(work.train(save_parquet(work, train), model=model, epochs=3))
    scores = [loaded.score(set_column(TEST[:50], "campaign", name)) for name in CAMPAIGNS[:3]]
    expected = np.average(scores, axis=0, weights=counts)
    np.testing.assert_allclose(loaded.score(TEST[:50]), expected, atol=1e-5)


@pytest.mark.parametrize(("day_count", "weekday_embedding_count"), [(7, 0), (21, 7)])
def test_a_weekday_gets_an_embedding_only_if_it_recurs(work, day_count, weekday_embedding_count):
    days = np.datetime64("2024-03-01") + np.arange(len(TRAIN)) % day_count
    table = set_column(TRAIN.drop_columns("campaign"), "day", days)
    model_directory = work.train(save_parquet(work, table))
    loaded, arrays = shardfm.load(model_directory), arrays_of(model_directory)
    rows = loaded.encode(table[:7])
    field = [column.name for column in loaded.manifest.profile].index("day:weekday")
    weekday_keys = rows.keys[rows.fields == field]
    assert np.isin(weekday_keys, arrays["linear.keys"]).all()
    assert np.isin(weekday_keys, arrays["embedding.keys"]).sum() == weekday_embedding_count


@pytest.mark.parametrize("tail_length", [20, 300])
def test_a_tail_of_a_few_rows_does_not_decide_the_typical_value(work, tail_length):
    tail = set_column(TRAIN[:tail_length], "campaign", [f"r{row}" for row in range(tail_length)])
    model_directory = work.train(save_parquet(work, pa.concat_tables([TRAIN, tail])), epochs=3)
    known, unseen = (
        work.evaluate(model_directory, save_parquet(work, set_column(TEST, "campaign", name)))
        for name in ("c3", "new")
    )
    assert unseen["logloss"] < known["logloss"] + 0.005


@pytest.mark.parametrize("is_remote", [False, True])
def test_an_update_starts_a_new_value_from_the_typical_weights(work, servers, is_remote):
    first, test_path = work.train(save_parquet(work, TRAIN), epochs=3), save_parquet(work, TEST)
    update = save_parquet(work, set_column(generate_small_log(50, seed=2), "campaign", "new"))
    second = work.inctrain(first, update, addresses=servers(3) if is_remote else None)
    before, after = (work.evaluate(model, test_path)["logloss"] for model in (first, second))
    assert after == pytest.approx(before, abs=0.005)
    assert max(column["unseen_share"] for column in manifest_of(second)["profile"]) == 0


def test_a_known_value_whose_weight_is_zero_is_not_imputed(work):
    sites = ["neutral"] * 2000 + ["good"] * 1000 + ["bad"] * 200
    labels = [0, 1] * 1000 + [1, 1, 1, 0] * 250 + [0] * 200
    data = save_parquet(work, pa.table({"label": labels, "site": sites}))
    options = {"model": "lr", "linear": "ftrl", "l1": 100, "ml.freeze": "bias"}
    loaded = shardfm.load(work.train(data, **options))
    neutral, good, unseen = (loaded.score({"site": site}) for site in ("neutral", "good", "new"))
    assert neutral == pytest.approx(np.log(1750.5 / 1450.5), abs=1e-6)
    assert neutral < unseen < good


@pytest.mark.parametrize("model", ["lr", "poly2", "deepfm", "ffm"])
def test_validation_exports_and_single_rows_impute_alike(work, servers, model):
    test = pa.concat_tables([TEST[:40], TRAIN[:40], set_column(TEST[:20], "user", "new")
                            .select(TEST.column_names)])  # fmt: skip
    test_path = save_parquet(work, test)
    options = {"model": model, "validate": test_path, "addresses": servers(2), **SMALL_NETWORK}
    model_directory = work.train(save_parquet(work, TRAIN), **options)
    validation_loss = manifest_of(model_directory)["metrics"]["validate.logloss"]
    assert work.evaluate(model_directory, test_path)["logloss"] == pytest.approx(validation_loss)

    loaded = shardfm.load(model_directory)
    expected = loaded.score(test)
    single_scores = [loaded.score(row) for row in test.to_pylist()]
    np.testing.assert_allclose(single_scores, expected, atol=1e-6)
    cli.run(["export", str(model_directory), "slim"])
    np.testing.assert_array_equal(shardfm.load("slim").score(test), expected)
    cli.run(["export", str(model_directory), "model.onnx"])
    rows = loaded.encode(test)
    inputs = {name: getattr(rows, name) for name in ("offsets", "keys", "values", "fields")}
    onnx_scores, _ = onnxruntime.InferenceSession("model.onnx").run(None, inputs)
    np.testing.assert_allclose(onnx_scores, expected, atol=1e-5)


@pytest.mark.parametrize("action", ["predict", "evaluate", "inctrain"])
def test_jobs_report_unseen_and_missing_shares_against_the_profile(work, capsys, action):
    sessions = [f"s{row}" if row % 4 == 0 else "none" for row in range(len(TRAIN))]
    train = set_column(TRAIN.drop_columns("campaign"), "session", sessions)
    model_directory = work.train(save_parquet(work, train), ratio=0.2)
    profile = {column["name"]: column for column in manifest_of(model_directory)["profile"]}
    assert profile["session"]["unseen_share"] == pytest.approx(0.25, abs=0.02)
    assert (profile["user"]["role"], profile["user"]["unseen_share"]) == ("category", 0)

    test = set_column(TEST[:1000], "session", ["new", "none"] * 500).drop_columns("campaign")
    test = set_column(test, "user", [None] * 300 + test["user"].to_pylist()[300:])
    capsys.readouterr()
    getattr(work, action)(model_directory, save_parquet(work, test))
    notes = capsys.readouterr().err
    assert f"'session' 50.0% ({profile['session']['unseen_share']:.1%})" in notes
    assert "Missing values (in parentheses, in training): 'user' 30.0% (0.0%)" in notes


def format_java_double(number):
    return f"{str(number)[0]}.{str(number)[1:].rstrip('0')}E7"


def test_ids_written_as_java_doubles_keep_their_keys(work):
    ids = (12_341_034 + TRAIN["item"][:3000].to_numpy()).tolist()
    plain, doubles = (
        save_csv(work, set_column(TRAIN[:3000], "item", list(map(format_id, ids))))
        for format_id in (str, format_java_double)
    )
    model_directory = work.train(plain)
    assert work.predict(model_directory, doubles) == work.predict(model_directory, plain)


@pytest.mark.parametrize(
    ("format_training_id", "format_scoring_id"), [("{:012}".format, str), (str, "{:09}".format)]
)
def test_ids_in_another_spelling_are_refused(work, format_training_id, format_scoring_id):
    def format_table(format_id, first_id=12_341_034):
        ids = [format_id(first_id + item) for item in TRAIN["item"][:3000].to_pylist()]
        return set_column(TRAIN[:3000], "item", ids)

    options = {"ml.data.categorical.cols": "item"}
    model_directory = work.train(save_csv(work, format_table(format_training_id)), **options)
    respelled = format_table(format_scoring_id)
    message = r"column 'item' has '\S+' where the training data had '\S+'"
    for action in (work.predict, work.evaluate, work.inctrain):
        with pytest.raises(ShardfmError, match=rf"line 2: {message}"):
            action(model_directory, save_csv(work, respelled))
    for rows in (respelled, respelled.to_pylist()):
        with pytest.raises(ShardfmError, match=message):
            shardfm.load(model_directory).score(rows)
    new_items = save_csv(work, format_table(format_training_id, first_id=55_000_001))
    assert len(work.scores(model_directory, new_items)) == 3000


def test_a_column_that_alone_predicts_the_label_is_named(work, capsys):
    labels = TRAIN["label"].to_numpy()
    long_views = labels * (np.random.default_rng(0).random(len(labels)) < 0.75)
    table = set_column(set_column(TRAIN, "long_view", long_views), "copy", labels)
    work.train(save_parquet(work, table))
    notes = capsys.readouterr().err
    assert "column 'copy' alone predicts the label (correlation 1.00)" in notes
    assert "column 'long_view' alone" in notes
    assert notes.count("alone predicts") == 2
