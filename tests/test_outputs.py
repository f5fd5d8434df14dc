"""When output may be replaced, and what a failed job leaves behind."""

import errno
import itertools
import shutil
from pathlib import Path

import pytest
from support import assert_same_model, click_lines, files_in, flags, job, manifest_path, started

from shardfm.core.errors import ShardfmError
from shardfm.core.modelfile import manifest
from shardfm.core.storage import Location
from shardfm.driver import outputs

DELETE_ON_EXIST = r"angel\.output\.path\.deleteonexist"


def test_a_model_is_replaced_only_on_request(work, clicks):
    model = work.train(clicks)
    (model / "notes.txt").write_text("mine")
    before = files_in(model)
    with pytest.raises(ShardfmError, match=DELETE_ON_EXIST):
        work.train(clicks, save=model, seed=1)
    assert files_in(model) == before
    work.train(clicks, save=model, seed=1, replace="true")
    assert_same_model(model, work.train(clicks, seed=1))
    assert before.items() <= files_in(model).items()
    assert (model / "notes.txt").read_text() == "mine"


def test_inctrain_may_replace_its_own_model_and_no_other(work, clicks):
    model, other = work.train(clicks), work.train(clicks)
    with pytest.raises(ShardfmError, match=DELETE_ON_EXIST):
        work.inctrain(model, clicks, save=other)
    with pytest.raises(ShardfmError, match=DELETE_ON_EXIST):
        work.train(clicks, load=model, save=model)
    work.inctrain(model, clicks, save=f"{model}/")
    assert_same_model(model, work.train(clicks, epochs=2))


def test_the_default_model_folder_is_announced(work, clicks, capsys):
    job("train", train=clicks, epochs=1, **{"angel.job.name": "adverts"})
    assert "models/adverts" in capsys.readouterr().err
    assert manifest_path(work.folder / "models/adverts").is_file()


@pytest.mark.parametrize("path", ["file", "file/model"])
def test_an_unusable_save_path_fails_before_training(work, clicks, capsys, path):
    (work.folder / "file").write_text("mine")
    with pytest.raises(ShardfmError, match=r"angel\.save\.model\.path"):
        work.train(clicks, save=path, replace="true")
    assert "epoch" not in capsys.readouterr().out
    assert (work.folder / "file").read_text() == "mine"


@pytest.mark.parametrize("action", ["train", "inctrain"])
def test_a_save_that_fails_at_any_file_keeps_the_old_model(work, monkeypatch, action):
    data = work.write(click_lines(100))
    model = work.train(data, servers=2)
    before, create, failed = files_in(model), Location.create, set()
    for allowed in itertools.count():
        created = itertools.count()

        def fill_disk(location, allowed=allowed, created=created):
            file = create(location)
            if next(created) < allowed:
                return file
            file.close()
            failed.add(location.name)
            raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(Location, "create", fill_disk)
        try:
            work.train(data, action, load=model, save=model, replace="true", servers=2)
            break
        except ShardfmError as error:
            assert "No space left" in str(error)
        assert files_in(model) == before
    assert "manifest.json" in failed
    assert len(failed) > 10
    assert files_in(model) != before


@pytest.mark.parametrize("stop", ["terminate", "kill"])
def test_a_job_that_is_stopped_keeps_the_old_model(work, clicks, stop):
    model = work.train(clicks)
    before, expected = files_in(model), work.predict(model, clicks)
    endless = flags(train=clicks, load=model, save=model, epochs=10**6, patience=0, ratio=0.1)
    with started("inctrain", *endless) as process:
        for epoch in ("epoch=2", "epoch=3"):  # By the second line, an epoch has been saved.
            assert process.stdout.readline().startswith(epoch)
        getattr(process, stop)()
        process.communicate(timeout=60)
    assert process.returncode != 0
    assert work.predict(model, clicks) == expected
    assert (files_in(model) == before) == (stop == "terminate")
    work.inctrain(model, clicks, save=model)
    assert len(list(model.glob("v*"))) == len(list(model.glob("v*/manifest.json"))) == 2


def test_predictions_are_replaced_only_on_request_and_wholly(work, clicks):
    model, out = work.train(clicks), work.folder / "out"
    work.predict(model, ["1 1:1"] * 70_000, out=out)
    before = files_in(out)
    assert {"_SUCCESS", "part-00001.txt"} <= before.keys()
    with pytest.raises(ShardfmError, match=DELETE_ON_EXIST):
        work.predict(model, ["1 2:1"], out=out)
    with pytest.raises(ShardfmError, match="line 70001"):
        work.predict(model, ["1 2:1"] * 70_000 + ["1 2:x"], out=out, replace="true")
    assert files_in(out) == before
    assert work.predict(model, ["1 2:1"], out=out, replace="true") == work.predict(model, ["1 2:1"])


def test_a_failed_prediction_leaves_nothing(work, clicks):
    with pytest.raises(ShardfmError, match="line 70001"):
        work.predict(work.train(clicks), ["1 2:1"] * 70_000 + ["1 2:x"], out=work.folder / "a/b")
    assert not (work.folder / "a").exists()


def test_predictions_never_replace_other_files_or_their_own_input(work, clicks):
    model, folder = work.train(clicks), work.folder / "rows"
    folder.mkdir()
    (folder / "part-0.txt").write_text("1 1:1\n")
    for data, out in [(clicks, model), (clicks, work.folder), (folder, folder)]:
        before = files_in(work.folder)
        with pytest.raises(ShardfmError, match=r"angel\.predict\.out\.path"):
            work.predict(model, data, out=out, replace="true")
        assert files_in(work.folder) == before


@pytest.mark.parametrize("mode", ["new", "deleteonexist", "inctrain"])
def test_a_model_that_another_job_saved_meanwhile_stays(work, clicks, monkeypatch, mode):
    folder, publish = work.path("model"), outputs.publish_model
    options = {"replace": mode != "new"}
    if mode == "inctrain":
        options |= {"action": "inctrain", "load": work.train(clicks, save=folder)}
    expected_other, expected_own = (work.train(clicks, seed=seed, **options) for seed in (1, 0))

    def after_a_rival(*arguments, **more):
        monkeypatch.setattr(outputs, "publish_model", publish)
        work.train(clicks, save=folder, seed=1, **options)
        publish(*arguments, **more)

    monkeypatch.setattr(outputs, "publish_model", after_a_rival)
    with pytest.raises(ShardfmError, match="another job saved") as refusal:
        work.train(clicks, save=folder, seed=0, **options)
    assert_same_model(folder, expected_other)
    sibling = Path(str(refusal.value).split()[-1])
    assert_same_model(sibling, expected_own)
    assert manifest_path(sibling).with_name("report.html").is_file()


@pytest.mark.parametrize("failing_move", [1, 2, 3])
def test_an_interrupted_swap_keeps_the_earlier_predictions(work, clicks, monkeypatch, failing_move):
    out, move, moves = work.path("out"), Location.move_to, itertools.count(1)
    work.predict(work.train(clicks), clicks, out=out)
    before, other = files_in(out), work.train(clicks, seed=1)

    def interrupted(source, target):
        if next(moves) == failing_move:
            raise KeyboardInterrupt
        move(source, target)

    monkeypatch.setattr(Location, "move_to", interrupted)
    with pytest.raises(KeyboardInterrupt):
        work.predict(other, clicks, out=out, replace=True)
    assert files_in(out) == before


def test_the_previous_version_is_kept_and_deleting_the_current_one_rolls_back(work, clicks):
    model, versions, expected = work.path("model"), [], []
    for seed in range(3):
        work.train(clicks, save=model, seed=seed, replace=True)
        versions.append(manifest_path(model).parent)
        expected.append(work.predict(model, clicks))
    assert sorted(model.iterdir()) == versions[1:]
    assert work.predict(versions[1], clicks) == expected[1] != expected[2]
    with pytest.raises(ShardfmError, match=DELETE_ON_EXIST):
        work.inctrain(versions[1], clicks, save=model)
    with pytest.raises(ShardfmError, match="is one version of a model"):
        work.train(clicks, save=versions[1], replace=True)
    shutil.rmtree(versions[2])
    assert work.predict(model, clicks) == expected[1]


def test_deleting_an_old_version_keeps_other_files_and_the_last_intact_version(work, clicks):
    model = work.train(clicks)
    first_version = manifest_path(model).parent
    (first_version / "notes.txt").write_text("mine")
    intact_manifest = manifest_path(work.train(clicks, save=model, replace=True))
    manifest_path(work.train(clicks, save=model, replace=True)).write_text("{")
    work.train(clicks, save=model, replace=True)
    assert files_in(first_version) == {"notes.txt": b"mine"}
    assert intact_manifest.is_file()


def test_a_running_prediction_survives_two_replacements_of_its_model(work, clicks, monkeypatch):
    model, verify = work.train(clicks), manifest.verify
    expected = work.predict(model, clicks)

    def replace_twice_and_verify(*arguments):
        monkeypatch.setattr(manifest, "verify", verify)
        for _ in range(2):
            work.inctrain(model, clicks, save=model)
        verify(*arguments)

    monkeypatch.setattr(manifest, "verify", replace_twice_and_verify)
    assert work.predict(model, clicks) == expected
    assert work.predict(model, clicks) != expected
    work.inctrain(model, clicks, save=model)
    assert len(list(model.iterdir())) == 2


def test_a_log_is_appended_to_only_if_it_is_ours(work, clicks):
    directory = work.folder / "logs"
    model = work.train(clicks, log=directory)
    (directory / ".log").write_text("mine")
    work.evaluate(model, clicks, log=directory)
    assert len((directory / "log").read_text().splitlines()) == 2
    (directory / "log").write_text("level=INFO started=yes\n")
    with pytest.raises(ShardfmError, match=r"not a log of shardfm's.*angel\.log\.path"):
        work.train(clicks, log=directory, replace=True)
    assert files_in(directory) == {"log": b"level=INFO started=yes\n", ".log": b"mine"}
