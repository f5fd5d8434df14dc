"""What `shardfm inspect` says of a model and of rows."""

import itertools
import json
import uuid

import numpy as np
import pyarrow as pa
import pytest
from support import arrays_of, by_id, click_lines, command, manifest_of
from tables import click_table, data, save_csv, save_parquet

from shardfm.core.errors import OptionError, ShardfmError
from shardfm.core.features import cells
from shardfm.core.features.spec import Column, Schema
from shardfm.core.modelfile import chunks
from shardfm.driver.cli import run
from shardfm.driver.inspection import data as inspected_data
from shardfm.driver.inspection.key_columns import UNPLACED, KeyColumns

LIVELY = {"ml.embedding.init.stddev": 0.3, "rank": 3}


@pytest.fixture
def inspect(capsys, monkeypatch):
    """Gives the lines of JSON, or with `text` what a terminal would get."""
    monkeypatch.setattr(chunks, "_CHUNK_ROWS", 50)
    monkeypatch.setattr(inspected_data, "_BLOCK_ENTRIES", 1000)

    def call(*arguments, text=False):
        capsys.readouterr()
        run(["inspect", *map(str, arguments), *([] if text else ["--json"])])
        output = capsys.readouterr().out
        return output if text else list(map(json.loads, output.splitlines()))

    return call


def keys_by_field(summary):
    return {field["name"]: (field["keys"], field["all_keys"]) for field in summary["fields"]}


def test_short_cells_tell_their_column_and_noise_does_not():
    names = [f"c{number}" for number in range(40)]
    columns_of = KeyColumns(Schema(tuple(Column(name, "category") for name in names)), 10**6)
    texts = ["", "0", "-7", "4000000000", "a", "é", "TRUE", "u123456", "mobile", "05db9164", "3.25"]
    salts = np.array([cells.salt_for(name) for name in names])
    keys = cells.keys_of([pa.array(texts)] * len(names), salts)
    assert columns_of(keys.ravel()).tolist() == list(range(len(names))) * len(texts)
    noise = np.random.default_rng(0).integers(0, 2**64, 10**6, np.uint64)
    assert (columns_of(noise) != UNPLACED).sum() <= 4


@pytest.fixture
def visits():
    numbers = np.arange(600)
    return {
        "label": numbers % 2,
        "site": [f"s{n % 7}" for n in numbers],
        "slot": numbers % 11 - 3,
        "user": [str(uuid.UUID(int=int(n) % 130)) for n in numbers],
        "page": [f"/a/long/path/{n % 17}" if n % 3 else "/" for n in numbers],
    }


def test_a_bare_model_gives_its_keys_by_field(work, inspect, visits):
    del visits["page"]
    model = work.train(save_parquet(work, visits), servers=3, **data(categorical_cols="slot"))
    (summary,) = inspect(model)
    assert keys_by_field(summary) == {"site": (7, True), "slot": (11, True), "user": (130, True)}
    assert (summary["keys"], summary["unplaced_keys"]) == (148, 0)
    assert summary["bytes"] == sum(path.stat().st_size for path in model.rglob("*.npy"))
    assert summary["options"] == manifest_of(model)["options"]


def test_two_columns_of_long_cells_need_data_and_it_says_so(work, inspect, visits):
    file = save_parquet(work, visits)
    model = work.train(file, **data(categorical_cols="slot", crosses="site*slot"))
    (bare,), (told,) = inspect(model), inspect(model, "--data", file)
    sure = {"site": (7, True), "slot": (11, True), "site*slot": (77, True)}
    doubtful = {"user": (0, False), "page": (1, False)}
    assert keys_by_field(bare) == sure | doubtful
    assert {f["name"] for f in bare["fields"] if f["importance"] is None} == set(doubtful)
    assert "147 keys are in no field above" in inspect(model, text=True)
    exact = {"user": (130, True), "page": (18, True)}
    assert keys_by_field(told) == sure | exact


def test_a_slim_model_counts_keys_that_have_only_an_embedding(work, inspect, visits):
    table = {name: visits[name] for name in ("label", "site")}
    model = work.train(save_parquet(work, table), **{"ml.freeze": "linear"})
    run(["export", str(model), "slim"])
    assert "linear.keys" not in arrays_of(work.folder / "slim")
    assert keys_by_field(inspect("slim")[0]) == {"site": (7, True)}


def test_sparse_text_has_the_fields_of_its_options_or_of_its_rows(work, inspect, clicks):
    lines = [line.split()[1:] for line in clicks.read_text().splitlines()]
    ids = [{line[field].partition(":")[0] for line in lines} for field in range(5)]
    expected = {f"field {field}": (len(ids[field]), True) for field in range(5)}
    ranged = work.train(clicks, model="ffm", **data(field_first_ids="1,41,81,121,161"))
    assert keys_by_field(inspect(ranged)[0]) == expected
    model = work.train(clicks)
    assert "give --data" in inspect(model, text=True)
    assert keys_by_field(inspect(model, "--data", clicks)[0]) == expected
    assert "no fields" in inspect(model, "--data", work.write(["1 1:1", "0 1:1 41:1"]), text=True)
    dense = work.train(work.write(["1 0.5 2", "0 1 1"], ".dense"))
    assert keys_by_field(inspect(dense)[0]) == {"field 0": (1, True), "field 1": (1, True)}


@pytest.mark.parametrize("name", ["fm", "poly2", "pnn"])
def test_importance_recovers_the_effects_that_made_the_labels(work, inspect, name):
    random = np.random.default_rng(0)
    a, b, c, noise = random.choice([-1, 1], (4, 4000))
    rare = random.random(4000) < 0.1  # Its effect has the deviation 2 * sqrt(0.1 * 0.9).
    table = {"label": 1.5 * a * b + c + 2 * rare, "a": a, "b": b, "c": c, "n": noise, "r": rare}
    file, roles = save_parquet(work, table), data(categorical_cols="a,b,c,n")
    model = work.train(file, model=name, loss="squared", epochs=10, rate=0.1, **roles)
    for more in ([], ["--data", file]):
        (summary,) = inspect(model, *more)
        found = {field["name"]: field["importance"] for field in summary["fields"]}
        if name == "poly2" and not more:  # Its pairs' keys are in no field.
            assert summary["unplaced_keys"] == 40
        assert found == pytest.approx({"a": 1.5, "b": 1.5, "c": 1, "r": 0.6, "n": 0}, abs=0.15)
        first, second, *_ = summary["pairs"]
        assert first == {"fields": ["a", "b"], "importance": pytest.approx(1.5, abs=0.15)}
        assert second["importance"] < 0.1


def test_a_cross_is_measured_from_the_draws_of_its_columns(work, inspect):
    a, b, c = np.random.default_rng(0).choice([-1, 1], (3, 4000))
    file = save_parquet(
        work, {"label": 2.0 * a * b, "a": a, "b": b, "c": c, "tags": [["x"]] * 4000}
    )
    options = data(categorical_cols="a,b,c", crosses="a*b,b*c")
    model = work.train(file, model="lr", loss="squared", epochs=10, rate=0.1, **options)
    first, second, *_ = inspect(model)[0]["fields"]
    assert (first["name"], first["importance"]) == ("a*b", pytest.approx(2, abs=0.15))
    assert second["importance"] < 0.1


def random_entries(random, length):
    ids, values = random.integers(0, 14, length), random.choice([0, 0.5, 1, -2], length)
    return list(zip((ids % 3).tolist(), ids.tolist(), values.tolist(), strict=True))


def as_libffm(work, rows):
    lines = [" ".join([str(n % 2), *(f"{f}:{i}:{x}" for f, i, x in r)]) for n, r in enumerate(rows)]
    return work.write(lines, ".libffm")


@pytest.fixture
def rows():
    random = np.random.default_rng(0)
    return [random_entries(random, number % 6) for number in range(60)]


def contributions_of(row):
    return sorted((int(f["feature"]), f["value"], f["contribution"]) for f in row["features"])


@pytest.mark.parametrize("name", ["lr", "poly2", "fm", "ffm", "hofm"])
def test_contributions_are_the_shapley_values_of_the_score(work, inspect, rows, name):
    model = work.train(as_libffm(work, rows), model=name, negative_rate=0.9, **LIVELY)
    row = [(0, 3, 1), (1, 4, 0.5), (0, 3, -2), (2, 999, 1), (0, 0, 1), (2, 5, 2)]
    subsets = [s for size in range(7) for s in itertools.combinations(range(6), size)]
    scores = work.scores(model, as_libffm(work, [[row[n] for n in s] for s in subsets]))
    score = dict(zip(map(frozenset, subsets), scores, strict=True))
    gains = np.zeros(6)
    for order in itertools.permutations(range(6)):
        gains[list(order)] += np.diff([score[frozenset(order[:size])] for size in range(7)])
    (found,) = inspect(model, "--explain", as_libffm(work, [row]))
    expected = sorted((i, x, gain / 720) for (_, i, x), gain in zip(row, gains, strict=True))
    np.testing.assert_allclose(contributions_of(found), expected, 0, 1e-5)
    assert [f["feature"] for f in found["features"] if not f["known"]] == ["999"]


@pytest.mark.parametrize("name", ["lr", "poly2", "fm", "ffm", "hofm", "afm"])
def test_contributions_add_up_to_the_predicted_score(work, inspect, rows, name):
    file = as_libffm(work, rows)
    model = work.train(file, model=name, negative_rate=0.9, **LIVELY)
    found, scores = inspect(model, "--explain", file, "--rows", 0), work.scores(model, file)
    sums = [row["bias"] + sum(f["contribution"] for f in row["features"]) for row in found]
    np.testing.assert_allclose([sums, [row["score"] for row in found]], [scores] * 2, 0, 1e-5)


def test_afms_attention_equals_the_formula(work, inspect, rows):
    model = work.train(as_libffm(work, rows), model="afm", **LIVELY)
    row = {1: 1, 4: 0.5, 5: -2, 8: 3}
    vectors, weights = by_id(model, "embedding.weights", list(row)), arrays_of(model)
    pairs = list(itertools.combinations(row, 2))
    products = np.array([np.multiply(vectors[i], vectors[j]) * row[i] * row[j] for i, j in pairs])
    hidden = np.maximum(
        products @ weights["attention.weights"] + weights["attention_bias.weights"], 0
    )
    shares = np.exp(hidden @ weights["attention_output.weights"]).ravel()
    file = as_libffm(work, [[(0, i, x) for i, x in row.items()]])
    (found,) = inspect(model, "--explain", file)
    attention = {tuple(map(int, pair["features"])): pair["attention"] for pair in found["pairs"]}
    assert attention == pytest.approx(
        dict(zip(pairs, shares / shares.sum(), strict=True)), abs=1e-6
    )
    assert inspect(model, "--explain", file, "--top", 2)[0]["pairs"] == found["pairs"][:2]
    assert "Attention" in inspect(model, "--explain", file, text=True)


def test_a_clipped_score_says_what_its_parts_add_up_to(work, inspect):
    model = work.train(["3 1:1", "0 2:1"] * 500, loss="squared", **{"ml.predict.clip": "0,2"})
    (found,) = inspect(model, "--explain", work.write(["1 1:100"]))
    assert found["score"] == 2 < found["unclipped"]


@pytest.mark.parametrize("save", [save_csv, save_parquet])
def test_features_are_named_by_their_column_and_cell(work, inspect, save):
    options = data(crosses="city*slot", multi_cols="tags", ignore_cols="user_id,day,views,mobile")
    model = work.train(save(work, click_table()), **options)
    row = {"tags": [["b", "new"]], "city": ["São Paulo"], "slot": [260], "price": [None]}
    (found,) = inspect(model, "--explain", save(work, pa.table(row)))
    known = ["tags=b", "city=São Paulo", "slot=260", "price=", "city*slot=São Paulo*260"]
    expected = dict.fromkeys(known, True) | {"tags=new": False}
    assert {feature["feature"]: feature["known"] for feature in found["features"]} == expected


def test_control_characters_never_reach_the_terminal(work, inspect):
    evil = "\x1b[2j\x07\x9b\u202e"
    file = save_parquet(
        work, {"label": [0, 1] * 9, f"a{evil}": [f"x{evil}\n", "y"] * 9, "b": ["z"] * 18}
    )
    file = file.rename(work.folder / f"{evil}.parquet")
    model = work.train(file, model="afm")
    for more in ([], ["--explain", file], ["--json"], ["--explain", file, "--json"]):
        text = inspect(model, *more, text=True)
        assert "1b[2j" in text
        assert text.replace("\n", "").isprintable()


def test_verify_finds_damage_that_opening_does_not(work, inspect, clicks):
    model = work.train(clicks)
    assert inspect(model, "--verify")[0]["verified"]
    file = next(model.rglob("embedding*.state.npy"))
    file.write_bytes(file.read_bytes()[:-4] + b"junk")
    assert not inspect(model)[0]["verified"]
    with pytest.raises(ShardfmError, match="fails its checksum"):
        inspect(model, "--verify")


def test_what_cannot_be_done_is_refused(work, inspect):
    model = work.train(click_lines(50), model="deepfm")
    with pytest.raises(ShardfmError, match="a score of deepfm is no sum"):
        inspect(model, "--explain", work.write(click_lines(5)))
    with pytest.raises(ShardfmError, match="line 2"):
        inspect(model, "--data", work.write([*click_lines(1), "1 abc"]))
    for wrong in (["--rows", 3], ["--top", -1], ["--data", ""], ["-Dml.data.type=csv"]):
        with pytest.raises(OptionError):
            inspect(model, *wrong)


def test_the_command_takes_options_for_reading(work):
    model = work.train(["1 1:1", "0 2:1"])
    done = command("inspect", model, "--explain", work.write(["1,2:1"]), "-Dml.data.separator=,")
    assert done.returncode == 0, done.stderr
    assert "line 1: score" in done.stdout


def test_dummy_rows_without_labels_are_refused_as_by_predict(work):
    model = work.train(work.write(["1 8 16", "0 9 17"], ".dummy"), type="dummy")
    done = command("inspect", model, "--explain", work.write(["8 16"], ".dummy"))
    assert "is no label" in done.stderr
