"""Checkpoints and attempts, with faults placed inside this process. See also faults.py."""

import itertools
import json
import os
import random
import resource
import shutil
import signal
import subprocess
import time
from unittest.mock import Mock

import faults
import pyarrow as pa
import pytest
from support import (
    COMMAND,
    KEYS,
    PATIENCE,
    assert_same_model,
    click_lines,
    command,
    files_in,
    flags,
    flip_bit,
    job,
    manifest_of,
    manifest_path,
    started,
)

import shardfm
from shardfm.core.errors import Diverged, ShardfmError
from shardfm.core.modelfile import manifest
from shardfm.core.modelfile.arrays import ArrayWriter
from shardfm.core.storage import Location
from shardfm.driver.training import action, epochs
from shardfm.driver.training.checkpoints import Checkpoints
from shardfm.driver.training.keeper import Keeper
from shardfm.worker import schedule
from shardfm.worker.trainer import Worker

pytestmark = pytest.mark.slow

OFTEN = {"checkpoint_ms": 1}


@pytest.fixture
def stumble(monkeypatch):
    """Call it with the numbers of the batches, over all workers and attempts, that are to fail."""
    learn = Worker._learn

    def arrange(*failing, error=None):
        counter = itertools.count()

        def learn_or_fail(*arguments):
            if next(counter) in failing:
                raise error or OSError("the storage hiccuped")
            time.sleep(0.001)  # Gives the timer a chance.
            learn(*arguments)

        monkeypatch.setattr(Worker, "_learn", learn_or_fail)
        return counter

    return arrange


@pytest.fixture
def interrupted(work, monkeypatch):
    """Runs a job until Ctrl-C comes just after a checkpoint for which `when` holds."""

    def run(data, when=lambda standing: standing.progress.epochs == 1, **options):
        keep = Keeper.keep

        def keep_and_stop(keeper, *arguments, **more):
            keep(keeper, *arguments, **more)
            if when(keeper.safe):
                raise KeyboardInterrupt

        options = {"save": work.folder / "model", "epochs": 2, "checkpoint_ms": 10**6} | options
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Keeper, "keep", keep_and_stop)
            work.train(data, **options)
        return options

    return run


def same_run(first, second):
    assert_same_model(first, second)
    for key in ("metrics", "progress"):
        assert manifest_of(first)[key] == manifest_of(second)[key]


RECIPES = {
    "growing batches": {"batch": 2000, "min_count": 3},
    "settled batches": {"batch": 140, "workers": 3, "ratio": 0.2, "patience": 0},
    "idle workers": {"batch": 200, "workers": 7, "servers": 3, "linear": "ftrl"},
    "decay and dropout": {"model": "deepfm", "ml.fclayer.dims": 8, "ml.fclayer.dropout": 0.3},
    "plateaus": {"ratio": 0.2, "rate": 0.3, "epochs": 8, "ml.learn.plateau.factor": 0.5},
    "eviction": {"ml.evict.idle.rows": 300, "embedding": "adam", "cache": "none"},
    "rates by step": {"ml.opt.decay.on.batch": True, "decay": 0.1, "negative_rate": 0.5},
}


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_job_that_loses_workers_ends_with_the_same_model(
    work, clicks, stumble, monkeypatch, capsys, recipe
):
    monkeypatch.setattr(schedule, "_BLOCK_ENTRIES", 100)  # Several windows for each worker.
    options = {"epochs": 3, "batch": 256} | RECIPES[recipe]
    counter = stumble()
    expected = work.train(clicks, **options)
    lines = capsys.readouterr().out.count("epoch=")
    stumble(*random.Random(recipe).sample(range(8, next(counter)), 6))
    same_run(work.train(clicks, **options, **OFTEN), expected)
    said = capsys.readouterr()
    assert "Going on from row" in said.err
    assert said.out.count("epoch=") == lines
    assert not list(work.folder.glob("*.checkpoints"))


def test_groups_and_bad_rows_are_counted_once(work, stumble, monkeypatch, capsys):
    monkeypatch.setattr(schedule, "_BLOCK_ENTRIES", 100)
    chance = random.Random(0)
    rows = [f"{chance.randrange(2)},u{n // 5},i{chance.randrange(40)}" for n in range(3000)]
    rows[5::100] = ["maybe,u,i"] * 30
    data = work.write(["label,user,item", *rows], ".csv")
    options = {"ml.data.group.col": "user", "max_bad": 30, "batch": 200}
    expected = work.train(data, **options)
    capsys.readouterr()
    stumble(12, 25)
    same_run(work.train(data, **options, **OFTEN), expected)
    assert "Skipped 30 bad training" in capsys.readouterr().err


def test_without_checkpoints_an_attempt_starts_over(work, clicks, stumble, capsys):
    expected = work.train(clicks, epochs=2, ratio=0.1)
    stumble(60)
    same_run(work.train(clicks, epochs=2, ratio=0.1), expected)
    assert "Going on from the start" in capsys.readouterr().err


def test_attempts_are_limited(work, clicks, stumble):
    stumble(*range(10**4))
    with pytest.raises(ShardfmError, match=r"hiccuped.*attempt 3 of 3"):
        work.train(clicks, attempts=3, **OFTEN)
    assert not any(work.folder.iterdir())


def test_bad_input_is_not_retried(work, servers, capsys):
    lines = click_lines(1000) * 80
    lines[700] = "1 4:abc"  # The survey does not read this row.
    with pytest.raises(ShardfmError, match="line 701"):
        work.train(lines, addresses=servers(1))
    said = capsys.readouterr().err
    assert "Training fm" in said
    assert "Attempt" not in said


@pytest.mark.parametrize("count", [1, 5])
def test_a_checkpoint_loads_on_any_number_of_servers(
    work, clicks, interrupted, stumble, servers, capsys, count
):
    options = {"min_count": 30, "ratio": 0.1, "workers": 3, "batch": 256}
    stumble()
    given = interrupted(clicks, lambda s: s.weights.places, servers=3, **options, **OFTEN)
    assert not list(work.folder.rglob("manifest.json"))
    changed = {"servers": None, "addresses": servers(count), "workers": None, "cache": "none"}
    same_run(work.train(clicks, **given | changed), work.train(clicks, epochs=2, **options))
    assert "Going on from row" in capsys.readouterr().err


def test_checkpoints_on_an_object_store(work, clicks, interrupted, bucket, capsys):
    given = interrupted(clicks, save=f"{bucket}/model", ratio=0.1)
    resumed = work.predict(work.train(clicks, **given), clicks)
    assert "Going on from the end of epoch 1" in capsys.readouterr().err
    assert resumed == work.predict(work.train(clicks, epochs=2, ratio=0.1), clicks)
    assert [info.base_name for info in Location.of(bucket).children()] == ["model"]


def test_a_checkpoint_of_another_job_is_refused_and_kept(work, interrupted):
    data, start = work.write(click_lines(500)), work.train(click_lines(100))
    given = interrupted(data)
    before = files_in(work.folder)

    def refused(problem, rows=data, **changes):
        with pytest.raises(ShardfmError, match=rf"model\.checkpoints is from a job {problem}"):
            work.train(rows, **given | changes)

    refused(r"without ml\.learn\.rate", rate=0.3)
    refused(r"with ml\.epoch\.num=2", epochs=3)
    refused(r"with 2 worker", workers=3)
    refused("that began with another model", load=start)
    assert files_in(work.folder) == before
    refused("on other data", work.write(click_lines(500, seed=1)))
    stamp = data.stat()
    data.write_text(data.read_text().replace("0 ", "1 ", 1))
    refused("on other data")
    os.utime(data, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    refused("on other data")


def test_a_damaged_checkpoint_is_an_error_never_a_fresh_start(work, clicks, interrupted):
    given = interrupted(clicks)
    file = next(work.folder.glob("model.checkpoints/*/linear*.weights.npy"))
    file.write_bytes(file.read_bytes()[:-1] + b"\1")
    with pytest.raises(ShardfmError, match="fails its checksum"):
        work.train(clicks, **given)


def test_a_checkpoint_counts_only_once_its_manifest_is_whole(work, clicks, interrupted, capsys):
    given = interrupted(clicks)
    (whole,) = work.folder.glob("model.checkpoints/*")
    cut_short = whole.with_name(whole.name[:-17] + "00000099-00000000")
    cut_short.mkdir()
    (cut_short / "checkpoint.json").write_bytes((whole / "checkpoint.json").read_bytes()[:-9])
    assert_same_model(work.train(clicks, **given), work.train(clicks, epochs=2))
    assert "from the end of epoch 1" in capsys.readouterr().err


def test_a_damaged_checkpoint_manifest_is_an_error_and_is_kept(work, clicks, interrupted):
    given = interrupted(clicks)
    (file,) = work.folder.glob("model.checkpoints/*/checkpoint.json")
    text = file.read_bytes()
    bits = random.Random(0).sample(range(8 * len(text)), 30)
    for damaged in (b"", text[:-9], *(flip_bit(text, bit) for bit in bits)):
        file.write_bytes(damaged)
        with pytest.raises(ShardfmError, match=r"is damaged \(.*checkpoint\.json"):
            work.train(clicks, **given)
        assert file.read_bytes() == damaged


def test_a_resumed_job_does_not_hide_or_delete_a_newer_model(work, clicks, interrupted):
    model = work.folder / "model"

    def save_another_model(standing):
        options = {"save": model, "angel.ps.backup.auto.enable": False}
        return standing.progress.epochs == 1 and work.train(clicks, **options)

    given = interrupted(clicks, save_another_model, replace=True)
    before = files_in(newer_version := manifest_path(model).parent)
    with pytest.raises(ShardfmError, match="another job saved a model") as caught:
        work.train(clicks, **given)
    assert files_in(newer_version) == before
    assert manifest_path(model).parent == newer_version
    assert_same_model(work.folder / str(caught.value).split()[-1], work.train(clicks, epochs=2))


def test_a_checkpoint_from_a_later_release_says_so(work, clicks, interrupted):
    given = interrupted(clicks)
    (file,) = work.folder.glob("model.checkpoints/*/checkpoint.json")
    file.write_text(json.dumps({"format_version": 99}))
    with pytest.raises(ShardfmError, match="upgrade shardfm"):
        work.train(clicks, **given)


def test_old_checkpoints_are_pruned_and_other_files_stay(work, clicks, interrupted):
    root = work.folder / "mine"
    root.mkdir()
    (root / "notes.txt").write_text("keep")
    given = interrupted(clicks, lambda s: s.progress.epochs == 4, epochs=5, checkpoint_path=root)
    assert len(list(root.iterdir())) == 2
    work.train(clicks, **given)
    assert files_in(root) == {"notes.txt": b"keep"}


@pytest.mark.parametrize("moment", ["in the manifest", "before the old one goes", "after that"])
def test_a_day_is_trained_once_if_the_driver_stops_while_publishing(
    work, clicks, monkeypatch, moment
):
    model, days = work.train(clicks), [work.write(click_lines(500, seed=n)) for n in (1, 2)]
    expected, delete_older = work.inctrain(model, days[0]), manifest.delete_older

    def stop(version, **more):
        if moment == "in the manifest":
            (version / "manifest.json").write(b'{"format_version": 1, ')
        if moment == "after that":
            delete_older(version, **more)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(manifest, "delete_older", stop)
        work.inctrain(model, days[0], save=model, **OFTEN)
    same_run(work.inctrain(model, days[0], save=model, **OFTEN), expected)
    assert not list(work.folder.glob("*.checkpoints"))
    same_run(work.inctrain(model, days[1], save=model), work.inctrain(expected, days[1]))


def test_a_published_job_is_not_taken_for_one_on_another_table(work, monkeypatch):
    def train(rows):
        table = pa.table({"label": [0, 1] * rows, "user": ["a", "b"] * rows})
        given = {"save": "model", "replace": True, "epochs": 1, "train": table} | OFTEN
        shardfm.submit({KEYS[name]: value for name, value in given.items()})

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(manifest, "delete_older", Mock(side_effect=KeyboardInterrupt))
        train(50)
    train(100)
    assert manifest_of(work.folder / "model")["progress"]["rows_seen"] == 200


def test_a_table_that_changed_outside_the_sample_does_not_resume(monkeypatch):
    labels, keep = [0, 1] * 40_000, Keeper.keep

    def train():
        table = pa.table({"label": labels, "user": ["a", "b"] * 40_000})
        options = {"save": "model", "epochs": 2, "train": table, "checkpoint_ms": 10**6}
        shardfm.submit({KEYS[name]: value for name, value in options.items()})

    def keep_and_interrupt(*arguments):
        keep(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Keeper, "keep", keep_and_interrupt)
        train()
    labels[700] = 1  # The survey does not read this row.
    with pytest.raises(ShardfmError, match="on other data"):
        train()


def test_jobs_with_other_save_paths_can_share_a_checkpoint_folder(
    work, clicks, interrupted, capsys
):
    given = interrupted(clicks, checkpoint_path="shared", ratio=0.1)
    other = work.train(clicks, **given | {"save": work.folder / "other"})
    assert "Going on" not in capsys.readouterr().err
    same_run(work.train(clicks, **given), other)
    assert "Going on from the end of epoch 1" in capsys.readouterr().err


@pytest.mark.parametrize(("ratio", "said"), [(0, "Going on from"), (0.1, "has been deleted")])
def test_the_unfinished_model_may_be_deleted(work, clicks, interrupted, capsys, ratio, said):
    """With validation, it held the best epoch."""
    given = interrupted(clicks, ratio=ratio)
    shutil.rmtree(given["save"])
    same_run(work.train(clicks, **given), work.train(clicks, epochs=2, ratio=ratio))
    assert said in capsys.readouterr().err


def test_a_run_that_diverged_does_not_stand_in_the_way_of_a_lower_rate(work, clicks, stumble):
    stumble(60, error=Diverged("the loss is inf"))
    with pytest.raises(ShardfmError, match="diverged"):
        work.train(clicks, epochs=3, **OFTEN)
    assert not any(work.folder.iterdir())


def test_a_write_that_fails_for_a_passing_reason_is_tried_again(work, clicks, servers, monkeypatch):
    expected, close, counter = work.train(clicks, epochs=2), ArrayWriter.close, itertools.count()

    def close_or_fail(writer):
        if next(counter) == 20:
            raise OSError("503 Slow Down")
        return close(writer)

    monkeypatch.setattr(ArrayWriter, "close", close_or_fail)
    same_run(work.train(clicks, epochs=2, addresses=servers(1)), expected)
    assert next(counter) > 20


def test_sigterm_does_not_wait_for_a_server_that_has_stopped(work, clicks):
    with started("server") as server:
        address = server.stdout.readline().split()[-1]
        options = flags(train=clicks, save="model", epochs=10**6, ratio=0, silence_ms=10**6)
        with started("train", *options, *flags(addresses=address)) as driver:
            assert driver.stdout.readline().startswith("epoch=1")
            server.send_signal(signal.SIGSTOP)
            driver.terminate()
            assert driver.wait(PATIENCE) == 143


def test_a_driver_that_was_replaced_stops_and_deletes_nothing(work, clicks, monkeypatch):
    model, judge = Location.of(work.folder / "model"), epochs.EpochLoop._judge

    def taken_over(loop, shards, report, standing):
        if standing.progress.epochs == 2:
            Checkpoints.of(model, None).begin(loop.keeper.version)
        return judge(loop, shards, report, standing)

    monkeypatch.setattr(epochs.EpochLoop, "_judge", taken_over)
    with pytest.raises(ShardfmError, match="taken over"):
        work.train(clicks, save=model, epochs=3, checkpoint_ms=10**6)
    assert len(list(work.folder.glob("model.checkpoints/*/checkpoint.json"))) == 1


def test_a_running_jobs_checkpoint_is_not_adopted(work, clicks, monkeypatch, capsys):
    options = {"save": work.folder / "model", "replace": True, "checkpoint_ms": 10**6}
    described, waiting = action._described, [True]

    def run_another_first(*arguments):
        if waiting and waiting.pop():
            work.train(clicks, **options)
        return described(*arguments)

    monkeypatch.setattr(action, "_described", run_another_first)
    with pytest.raises(ShardfmError, match="another job saved a model"):
        work.train(clicks, **options)
    assert_same_model(options["save"], work.train(clicks))
    assert "Going on" not in capsys.readouterr().err


def test_local_jobs_write_checkpoints_only_if_asked(work, clicks, servers, monkeypatch):
    commits = []
    monkeypatch.setattr(Checkpoints, "commit", lambda *_: commits.append(1))
    work.train(clicks)
    work.train(clicks, addresses=servers(1), **{"angel.ps.backup.auto.enable": False})
    assert not commits
    work.train(clicks, addresses=servers(1), epochs=3)
    assert len(commits) == 3


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_job_leaves_only_its_checkpoint(work, clicks, servers, stop):
    options = {"train": clicks, "save": "model", "epochs": 200, "ratio": 0, "workers": 2}
    with started("train", *flags(addresses=servers(2), **options)) as driver:
        while not driver.stdout.readline().startswith("epoch=3"):
            assert driver.poll() is None
        driver.send_signal(stop)
        said = driver.communicate(timeout=PATIENCE)[1]
    assert driver.returncode == 128 + stop
    assert "Traceback" not in said
    assert "can go on" in said
    assert len(list(work.folder.glob("model.checkpoints/*"))) == 1
    assert not list(work.folder.glob("model/*/*"))
    job("train", **options)
    assert_same_model(work.folder / "model", work.train(clicks, epochs=200))


@pytest.mark.parametrize("during", ["a checkpoint", "the save"])
def test_a_full_disk_keeps_the_previous_model(work, clicks, during):
    def fill_up():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    options = {"train": clicks, "save": "model", "rank": 64, "ratio": 0, "replace": True}
    assert command("train", *flags(epochs=1, **options)).returncode == 0
    before = files_in(work.folder)
    given = flags(epochs=2 if during == "a checkpoint" else 1, checkpoint_ms=10**6, **options)
    done = subprocess.run(
        [COMMAND, "train", *given], capture_output=True, text=True, preexec_fn=fill_up
    )
    assert done.returncode == 1
    assert f"cannot write to {work.folder}/model" in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
    assert files_in(work.folder) == before


@pytest.mark.parametrize(
    "seed", [4, 8, 6, *(pytest.param(seed, marks=pytest.mark.spark) for seed in (10, 1))]
)
def test_real_processes_survive_a_fault(tmp_path, seed):
    struck, _ = faults.run(faults.Scenario.of(seed), tmp_path)
    assert struck
