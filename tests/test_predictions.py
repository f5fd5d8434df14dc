"""Prediction files: Parquet, tasks that run twice, and a driver that is killed in the swap."""

import csv
import io
import os
import shutil

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from support import click_lines, columns, files_in, job
from tables import click_table, save_csv

from shardfm.core.errors import ShardfmError
from shardfm.core.storage import Location
from shardfm.driver import scoring
from shardfm.driver.launchers.local import LocalLauncher

PARQUET = {"shardfm.predict.format": "parquet"}
LINES = click_lines(250)


@pytest.fixture(autouse=True)
def _small_tasks(monkeypatch):
    monkeypatch.setattr(scoring, "_TASK_ROWS", 100)


def test_parquet_holds_what_text_does_and_replaces_it_only_on_request(work):
    data = work.write(LINES)
    model, out = work.train(data), work.folder / "out"
    text = columns(work.predict(model, data, out=out))
    with pytest.raises(ShardfmError, match="deleteonexist"):
        job("predict", load=model, predict=data, out=out, **PARQUET)
    job("predict", load=model, predict=data, out=out, replace=True, **PARQUET)
    assert sorted(os.listdir(out)) == [
        ".shardfm-output.json",
        "_SUCCESS",
        *(f"part-0000{n}.parquet" for n in range(3)),
    ]
    table = parquet.read_table(out)
    assert table.column_names == ["rowID", "pred", "prob", "label"]
    np.testing.assert_array_equal(np.float32(table.columns), np.float32(text))

    before = files_in(out)
    with pytest.raises(ShardfmError, match="line 251"):
        bad = work.write([*LINES, "1 x"])
        job("predict", load=model, predict=bad, out=out, replace=True, **PARQUET)
    assert files_in(out) == before


def test_parquet_keeps_ids_as_text_and_regression_has_no_classes(work):
    names = ['a,"b"', *(f"00{n}" for n in range(249))]
    data = save_csv(work, click_table(250).append_column("name", pa.array(names)))
    model = work.train(data, loss="squared", id_column="name")
    job("predict", load=model, predict=data, out="out", **PARQUET)
    table = parquet.read_table("out")
    assert table.column_names == ["rowID", "pred"]
    assert table["rowID"].to_pylist() == names


@pytest.mark.parametrize("options", [{}, PARQUET])
def test_tasks_that_run_twice_write_each_row_once(work, monkeypatch, options):
    data = work.write(LINES)
    model, spread = work.train(data), LocalLauncher.spread
    job("predict", load=model, predict=data, out="once", **options)

    def twice(launcher, function, tasks):
        list(spread(launcher, function, tasks))
        return spread(launcher, function, tasks)

    monkeypatch.setattr(LocalLauncher, "spread", twice)
    job("predict", load=model, predict=data, out="twice", **options)
    assert files_in(work.folder / "twice") == files_in(work.folder / "once")


@pytest.mark.parametrize("replacing", [False, True])
def test_a_kill_anywhere_in_the_swap_looks_unfinished_and_can_be_rerun(work, replacing):
    """A kill leaves the folder as it is at that moment, so each moment is copied."""
    data, out = work.write(LINES), work.folder / "out"
    model, moments = work.train(data), []
    old = work.predict(work.train(data, seed=1), LINES[:150], out=out) if replacing else None

    def watched(step):
        def run(location, *arguments):
            step(location, *arguments)
            if Location.of(out).contains(location):
                moments.append(shutil.copytree(out, work.path("killed")))

        return run

    with pytest.MonkeyPatch.context() as patch:
        for name in ("move_to", "write", "delete"):
            patch.setattr(Location, name, watched(getattr(Location, name)))
        new = work.predict(model, data, out=out, replace=replacing)

    partial = 0
    for folder in moments:
        text = "".join(part.read_text() for part in sorted(folder.glob("part-*")))
        finished = (folder / "_SUCCESS").exists()
        if finished or (folder / "part-00000.txt").exists():
            assert text in (old, new)
        partial += text not in ("", old, new)
        assert work.predict(model, data, out=folder, replace=finished) == new
        assert files_in(folder) == files_in(out)
    assert partial == 2 + replacing


def test_formula_ids_stay_text_and_other_ids_stay_exact(work):
    formulas = ["=1+1", "+1+1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", " =1", "'=1+1", "\uff1d1+1"]
    formulas += ['=HYPERLINK("a","b")', "-2+cmd|' /C calc'!A0", "+SUM(A1:A9)", "-a\n=1"]
    exact = ["-5", "-1.5e-3", "+4915112345678", "+Ab/9+xQzz0=", "+Ab/9+xQ", "+w==", "-Ab_9-xQzz0"]
    exact += ["-", "a=1+1", "a@b.c", "'a", "a;=1+1", "a\t=1+1"]
    ids = formulas + exact
    names = pa.array(ids + ["plain"] * (250 - len(ids)))
    parquet.write_table(click_table(250).append_column("name", names), "data.parquet")
    model = work.train("data.parquet", id_column="name")
    job("predict", load=model, predict="data.parquet", out="out")
    text = (work.folder / "out/part-00000.txt").read_bytes().decode()
    rows_by_delimiter = {
        delimiter: list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))
        for delimiter in ",;\t"
    }
    actual = [row[0] for row in rows_by_delimiter[","]][: len(ids)]
    assert actual == [f"'{formula}" for formula in formulas] + exact
    for rows in rows_by_delimiter.values():
        assert not any(cell.startswith(("=", "@")) for row in rows for cell in row)
