"""onnxruntime gives the scores of the command line."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from msgspec.structs import replace
from networks import NETWORKS
from support import click_lines, columns, files_in
from tables import click_table, data, rows_in, save_parquet

import shardfm
from shardfm.core.errors import ShardfmError
from shardfm.core.modelfile.manifest import SavedModel, open_model, publish
from shardfm.core.models import MODELS
from shardfm.core.storage import Location
from shardfm.driver.cli import run
from shardfm.driver.export import onnx_model

INPUTS = ("offsets", "keys", "values", "fields")
# Weights large enough for every layer to show in the score.
LIVELY = {"ml.embedding.init.stddev": 0.3, "epochs": 2, "rank": 3}


def exported(work, model, *more):
    path = work.path("model", ".onnx")
    run(["export", str(model), str(path), *more])
    onnx.checker.check_model(path, full_check=True)
    return path


def onnx_outputs(path, rows):
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {name: getattr(rows, name) for name in INPUTS})


@pytest.mark.parametrize("name", MODELS)
def test_tables_with_lists_crosses_numbers_and_unseen_keys(work, name):
    options = data(crosses="city*mobile", numeric_encoding="values")
    options |= {"ml.fclayer.batch.norm": "true", "negative_rate": 0.5, **LIVELY}
    model = work.train(save_parquet(work, click_table(40)), model=name, servers=3, **options)
    table = click_table(200, seed=1)
    _, scores, chances, _ = columns(work.predict(model, save_parquet(work, table)))
    path, encode = exported(work, model), shardfm.load(model).encode
    assert scores.std() > 0.01
    np.testing.assert_allclose(onnx_outputs(path, encode(table)), [scores, chances], 0, 1e-5)
    np.testing.assert_allclose(onnx_outputs(path, encode(table[:1]))[0], scores[:1], 0, 1e-5)
    assert onnx_outputs(path, encode(table[:0]))[0].shape == (0,)


@pytest.mark.parametrize("name", MODELS)
def test_empty_rows_repeated_keys_zero_values_and_id_0(work, name):
    random = np.random.default_rng(0)

    def line(length):
        ids, values = random.integers(0, 12, length), random.choice([0, 0.5, 1, -1], length)
        entries = (f"{i % 4}:{i}:{value}" for i, value in zip(ids, values, strict=True))
        return " ".join([str(random.normal()), *entries])

    file = work.write([line(number % 7) for number in range(140)], ".libffm")
    model = work.train(file, model=name, loss="squared", **{"ml.predict.clip": "-0.5,2"}, **LIVELY)
    path, rows, expected = (
        exported(work, model),
        rows_in(file).spelt_out(),
        work.scores(model, file),
    )
    (scores,) = onnx_outputs(path, rows)
    np.testing.assert_allclose(scores, expected, 0, 1e-5)
    np.testing.assert_allclose(onnx_outputs(path, rows.take([0, 7]))[0], expected[[0, 7]], 0, 1e-5)


@pytest.mark.parametrize("name", NETWORKS)
def test_angels_networks(work, name):
    options = {"angel.ml.conf": work.write(json.dumps({"layers": NETWORKS[name]}), ".json")}
    model = work.train(save_parquet(work, click_table(40)), **options, **LIVELY | {"rank": None})
    table = click_table(100, seed=1)
    scores = work.scores(model, save_parquet(work, table))
    assert scores.std() > 1e-3
    found = onnx_outputs(exported(work, model), shardfm.load(model).encode(table))[0]
    np.testing.assert_allclose(found, scores, 0, 1e-5)


@pytest.mark.parametrize(
    "options",
    [{"loss": "hinge"}, {"min_count": 10**6}, {"model": "nfm", "ml.fclayer.dims": "none"}],
    ids=lambda options: ",".join(options),
)
def test_float16_equals_the_halved_slim_model(work, clicks, options):
    model = work.train(clicks, **options)
    run(["export", str(model), "slim", "--float16"])
    outputs = onnx_outputs(exported(work, model, "--float16"), rows_in(clicks).spelt_out())
    np.testing.assert_allclose(outputs, columns(work.predict("slim", clicks))[1:3], 0, 1e-5)


def test_large_tables_go_to_a_file_beside_the_graph(work, clicks, monkeypatch):
    monkeypatch.setattr(onnx_model, "ONE_FILE_BYTES", 100)
    folder = work.folder / "served"
    for model in (work.train(click_lines(100)), work.train(clicks)):
        run(["export", str(model), str(folder / "fm.onnx"), "--replace"])
        assert sorted(path.suffix for path in folder.iterdir()) == [".data", ".onnx"]
        scores = onnx_outputs(folder / "fm.onnx", rows_in(clicks).spelt_out())[0]
        np.testing.assert_allclose(scores, work.scores(model, clicks), 0, 1e-5)

    def full(*_):
        raise OSError("no space")

    before = files_in(folder)
    monkeypatch.setattr(Location, "move_to", full)
    with pytest.raises(ShardfmError, match=r"cannot write to .*fm\.onnx: no space"):
        run(["export", str(model), str(folder / "fm.onnx"), "--replace"])
    assert files_in(folder) == before


def test_another_kind_of_model_is_refused_by_name(work, clicks):
    saved = open_model(Location.of(model := work.train(clicks)))
    spec = replace(saved.manifest.model, name="other")
    publish(SavedModel(saved.folder, replace(saved.manifest, model=spec)))
    with pytest.raises(ShardfmError, match="of the kind other"):
        exported(work, model)
