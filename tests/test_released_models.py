"""What a release saved. Never regenerate it: add a folder for each new format."""

import os
import pickle
import shutil

import numpy as np
import pytest
from pyarrow import csv
from support import ROOT, arrays_of, columns, flip_bit, manifest_of, manifest_path

import shardfm
from shardfm.driver.cli import run

FORMAT_1 = ROOT / "tests/released/format-1"
MODELS = sorted(path.parent for path in ROOT.glob("tests/released/*/*/predictions.txt"))
CHECKPOINTS = sorted(ROOT.glob("tests/released/checkpoint-*"))
# The job that each was taken from, in its second epoch.
STOPPED = {
    "model": "deepfm",
    "ml.fclayer.dims": 4,
    "rank": 2,
    "batch": 4,
    "epochs": 3,
    "ratio": 0.25,
}


def test_there_are_some():
    assert MODELS
    assert CHECKPOINTS


@pytest.mark.parametrize("model", MODELS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_released_model_scores_as_it_did_and_trains_on(work, model):
    rows = model.parent / f"rows{model.suffix}"
    expected = columns((model / "predictions.txt").read_text())[1]
    np.testing.assert_allclose(work.scores(model, rows), expected, atol=1e-5)
    assert manifest_of(work.inctrain(model, rows))["progress"]["epochs"] == 4


@pytest.mark.parametrize("saved", CHECKPOINTS, ids=lambda path: path.name)
def test_a_job_goes_on_from_a_released_checkpoint(work, capsys, saved):
    shutil.copytree(saved, work.folder, dirs_exist_ok=True)
    rows = shutil.copy(ROOT / "tests/released/format-1/rows.csv", work.folder)
    os.utime(rows, (1e9, 1e9))
    resumed = arrays_of(work.train(rows, save=work.folder / "model", **STOPPED))
    said = capsys.readouterr()
    assert "of epoch 2, by the checkpoint" in said.err
    assert "epoch=1" not in said.out
    for name, expected in arrays_of(work.train(rows, **STOPPED)).items():
        np.testing.assert_allclose(resumed[name], expected, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("model", MODELS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_released_model_migrates_to_the_current_format_with_exact_scores(work, model):
    rows, copy = model.parent / f"rows{model.suffix}", shutil.copytree(model, work.path("model"))
    expected = work.predict(model, rows)
    run(["export", str(model), "slim"])
    assert manifest_of(work.folder / "slim")["format_version"] == 2
    assert work.predict("slim", rows) == expected
    previous_version = manifest_path(copy).parent
    assert manifest_of(work.inctrain(copy, rows, save=copy))["format_version"] == 2
    assert work.predict(previous_version, rows) == expected


@pytest.mark.parametrize(
    ("original", "damaged"),
    [
        ('"score_offset": 0.0', '"score_offset": 1.0'),
        ('"index_offset": 0', '"index_offset": 1'),
        ('"edges"', '"edfes"'),
        ('"name": "deepfm"', '"name": "deepfl"'),
        ('"loss": "logistic"', '"loss": "logistib"'),
        ('"rank": 3', '"rank": 2'),
        ('"table": "linear"', '"table": "linfar"'),
        ('"weights": {', '"weightr": {'),
        ('"dtype": "<f4"', '"dtype": ">f4"'),
        ('"first_key": 4', '"first_key": 5'),
        ("2.8099", "2.9099"),
    ],
)
def test_an_inconsistent_format_1_manifest_is_an_error(work, original, damaged):
    path = manifest_path(model := shutil.copytree(FORMAT_1 / "deepfm.csv", work.path("model")))
    path.write_text(path.read_text().replace(original, damaged, 1))
    with pytest.raises(shardfm.ShardfmError, match=r"damaged: .*manifest\.json"):
        shardfm.load(model)


def test_a_format_1_save_that_was_killed_leaves_the_previous_version_current(work):
    path = manifest_path(model := shutil.copytree(FORMAT_1 / "fm.libsvm", work.path("model")))
    (torn := model / "v000002-00000000/manifest.json").parent.mkdir()
    torn.write_bytes(path.read_bytes()[:4096])
    assert shardfm.load(model).saved.folder.name == path.parent.name
    torn.write_bytes(flip_bit(path.read_bytes(), 8 * (path.stat().st_size - 2)))
    with pytest.raises(shardfm.ShardfmError, match="damaged"):
        shardfm.load(model)


def test_released_pickles_score_as_they_did(monkeypatch):
    monkeypatch.chdir(FORMAT_1)  # The loaded model's pickle has a relative path.
    table = csv.read_csv("rows.csv")
    model = pickle.loads((ROOT / "tests/released/pickles-1/model.pickle").read_bytes())
    expected = columns((FORMAT_1 / "deepfm.csv/predictions.txt").read_text())[1]
    np.testing.assert_allclose(model.score(table), expected, atol=1e-5)
    estimator, expected = pickle.loads(
        (ROOT / "tests/released/pickles-1/classifier-and-scores.pickle").read_bytes()
    )
    np.testing.assert_allclose(estimator.decision_function(table), expected, atol=1e-6)
    np.testing.assert_allclose(estimator.decision_function("rows.csv"), expected, atol=1e-6)
