"""Saved models: loading them elsewhere, training on, and noticing damage."""

import json
import pickle
import random
import shutil

import pytest
from support import (
    arrays_of,
    assert_same_model,
    by_id,
    click_lines,
    files_in,
    flip_bit,
    manifest_of,
    manifest_path,
)

import shardfm
from shardfm.core.errors import ShardfmError
from shardfm.driver.options.training import OPTIMIZERS


@pytest.mark.parametrize("count", [1, 5])
def test_saved_on_3_servers_and_loaded_on_others(work, clicks, count):
    model = work.train(clicks, servers=3)
    # So small a rate moves no float32, and these rows touch next to no key.
    again = work.inctrain(model, ["1 1:1", "0 2:1"], servers=count, rate=1e-20)
    assert len([p for p in manifest_of(again)["parts"] if p["table"] == "linear"]) == count
    assert work.predict(again, clicks) == work.predict(model, clicks)


@pytest.mark.parametrize("batch", [None, 100])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_two_epochs_equal_one_epoch_saved_loaded_and_one_more(work, clicks, name, batch):
    options = {"linear": name, "embedding": name, "decay": 0.5, "min_count": 50, "batch": batch}
    first = work.train(clicks, servers=3, **options)
    second = work.inctrain(first, clicks, servers=2, **options)
    assert_same_model(second, work.train(clicks, epochs=2, **options))


def test_grpc_servers_load_a_model(work, clicks, servers):
    resumed = work.inctrain(work.train(clicks), clicks, addresses=servers(3))
    assert_same_model(resumed, work.train(clicks, epochs=2))


@pytest.mark.parametrize(
    "options",
    [
        {"model": "lr", "loss": "hinge"},
        {"rank": 3, "linear": "ftrl", "embedding": "adam", "rate": 0.003, "l2": 0.01},
        {"linear": "ftrl", "l1": 0.5},
        {"linear": "momentum", "ml.opt.momentum.momentum": 0.5},
        {"min_count": 60},
    ],
    ids=lambda options: ",".join(options),
)
def test_inctrain_keeps_the_models_settings_unless_told_otherwise(work, clicks, options):
    model = work.train(clicks, **options)
    assert_same_model(work.inctrain(model, clicks), work.inctrain(model, clicks, **options))


def test_inctrain_without_sampling_stays_calibrated(work):
    lines = (["1 1:1"] + ["0 1:1"] * 10) * 1000
    model = work.train(lines, model="lr", negative_rate=0.1)
    later = work.inctrain(model, lines[:1100], negative_rate=1, rate=1e-9)
    assert work.scores(later, lines[:1]) == pytest.approx(work.scores(model, lines[:1]), abs=1e-4)


def test_a_second_day_leaves_old_ids_keeps_state_and_adds_new_ids(work):
    options = {"linear": "adagrad", "embedding": "adagrad", "workers": 1}
    monday = work.train(["1 1:1 2:1", "1 2:1", "0 1:1"] * 40, **options)
    tuesday = work.inctrain(monday, ["1 2:1 3:1", "0 3:1"], **options)
    for name in ("linear.weights", "linear.state", "embedding.weights", "embedding.state"):
        before, after = by_id(monday, name, [1, 2, 3]), by_id(tuesday, name, [1, 2, 3])
        assert (before.keys(), after.keys()) == ({1, 2}, {1, 2, 3})
        assert after[1] == before[1]
    (before,), (after,) = (by_id(day, "linear.state", [2])[2] for day in (monday, tuesday))
    assert 100 < before < after < before + 1  # AdaGrad's sum gains one row's squared gradient.


def test_an_admission_count_survives_saving(work):
    monday = work.train(["1 1:1 2:1", "0 1:1"], min_count=3)
    assert by_id(monday, "embedding.weights", [1, 2]) == {}
    tuesday = work.inctrain(monday, ["1 1:1", "0 2:1"], min_count=3, servers=3)
    assert by_id(tuesday, "linear.counts", [1, 2]) == {1: 3, 2: 2}
    assert by_id(tuesday, "embedding.weights", [1, 2]).keys() == {1}


def test_a_warm_start_under_ftrl_keeps_the_weights(work, clicks):
    model = work.train(clicks, linear="adagrad", embedding="adagrad")
    warm = work.inctrain(model, clicks, linear="ftrl", embedding="ftrl", rate=1e-7)
    for name in ("linear.weights", "embedding.weights", "bias.weights"):
        assert arrays_of(warm)[name] == pytest.approx(arrays_of(model)[name], abs=1e-4)


def test_a_model_can_be_moved_and_scored_with_no_option_repeated(work):
    data = work.write([line.replace(":1", "") for line in ["1 1:1 3:1", "0 2:1 4:1"]], ".txt")
    model = work.train(data, type="dummy", rank=5, loss="hinge", **{"ml.data.normalize": "true"})
    expected = work.predict(model, data, type="dummy", **{"ml.data.normalize": "true"})
    assert work.predict(model.rename(work.folder / "moved"), data) == expected


def test_the_saved_options_repeat_the_job(work, clicks):
    model = work.train(clicks, workers=3, rank=4, seed=5, ratio=0.1)
    options = manifest_of(model)["options"]
    assert options["angel.workergroup.number"] == "3"
    del options["angel.save.model.path"]
    assert_same_model(model, work.train(clicks, **options))


def flip_last_byte(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


DAMAGE = {
    "missing": lambda path: path.unlink(),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-4]),
    "altered": flip_last_byte,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_to_any_file_is_an_error_never_a_fresh_start(work, clicks, damage):
    model = work.train(clicks, servers=2)
    names = [path.relative_to(model) for path in model.rglob("*.npy")]
    assert len(names) > 10
    for name in names:
        copy = shutil.copytree(model, work.path("copy"))
        DAMAGE[damage](copy / name)
        for use in (work.inctrain, work.predict, work.evaluate):
            with pytest.raises(ShardfmError, match=f"damaged.*{name.name}"):
                use(copy, clicks)


@pytest.mark.parametrize(("damage", "message"), [("missing", "no model"), ("truncated", "damaged")])
def test_a_model_without_a_whole_manifest_is_no_model(work, clicks, damage, message):
    model = work.train(clicks)
    DAMAGE[damage](manifest_path(model))
    with pytest.raises(ShardfmError, match=message):
        work.inctrain(model, clicks)


def test_any_damage_to_the_manifest_is_an_error_and_the_previous_version_is_not_used(work):
    data = work.write(["label,user,price", *(f"{n % 2},u{n % 6},{n}.5" for n in range(60))], ".csv")
    model = work.train(data, save=work.train(data), replace=True)
    path, generator = manifest_path(model), random.Random(0)
    text = path.read_bytes()
    header_bits = range(8 * text.index(b'"model"'))  # The checksum and the format version.
    bits = [*header_bits, *generator.sample(range(8 * len(text)), 400), 8 * len(text) - 1]
    truncated = [text[:length] for length in (0, 1, 60, len(text) // 2, len(text) - 2)]
    downgraded = text.replace(b'"format_version": 2', b'"format_version": 1')
    for damaged in (*(flip_bit(text, bit) for bit in bits), *truncated, downgraded):
        path.write_bytes(damaged)
        with pytest.raises(ShardfmError, match=f"damaged: {path}.*delete {path.parent} to use"):
            shardfm.load(model)
    path.write_bytes(text.replace(b"\n", b"\r\n"))
    assert shardfm.load(model).saved.folder.name == path.parent.name


def test_a_loaded_model_never_scores_from_a_damaged_array(work, clicks):
    model, generator = work.train(clicks, servers=2), random.Random(0)
    paths = [*model.rglob("*.keys.npy"), *model.rglob("*.weights.npy")]
    assert len(paths) == 10
    for path in sorted(paths):
        content = path.read_bytes()
        path.write_bytes(flip_bit(content, generator.randrange(8 * len(content))))
        loaded = shardfm.load(model)
        for scorer in (loaded, loaded, pickle.loads(pickle.dumps(loaded))):
            for rows in ({1: 1}, [{1: 1}]):
                with pytest.raises(ShardfmError, match=f"{path.name} fails its checksum"):
                    scorer.predict(rows)
        path.write_bytes(content)


def test_a_pickled_model_outlives_its_directory(work, clicks):
    model, rows = work.train(clicks), [{1: 1, 41: 2}, {2: 1, 81: 1}]
    loaded = shardfm.load(model)
    pickles = [pickle.dumps(loaded)]
    for _ in range(2):
        work.inctrain(model, clicks, save=model)
    assert not loaded.saved.folder.exists()
    pickles += [pickle.dumps(loaded, protocol=4), pickle.dumps(pickle.loads(pickles[0]))]
    for content in pickles:
        assert pickle.loads(content).score(rows).tolist() == loaded.score(rows).tolist()


def test_a_newer_format_asks_for_an_upgrade(work, clicks):
    model = work.train(clicks)
    manifest_path(model).write_text(json.dumps({"format_version": 1000}))
    with pytest.raises(ShardfmError, match="upgrade"):
        work.predict(model, clicks)


@pytest.mark.parametrize("change", [{"rank": 5}, {"model": "lr"}, {"loss": "squared"}])
def test_a_different_shape_is_an_error(work, clicks, change):
    model = work.train(clicks, rank=4)
    for use in (work.inctrain, work.predict):
        with pytest.raises(ShardfmError, match="the loaded model"):
            use(model, clicks, **change)


def test_using_a_model_leaves_its_folder_alone(work, clicks):
    model = work.train(clicks)
    before = files_in(model)
    for use in (work.inctrain, work.predict, work.evaluate):
        use(model, click_lines(50, seed=1))
    assert files_in(model) == before
