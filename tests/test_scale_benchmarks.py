"""The scale benchmarks at toy size, so that they still run when a release needs them."""

import importlib
import subprocess
import sys

import numpy as np
import pytest
from support import PATIENCE, ROOT

from shardfm.core.keys import mix
from shardfm.ps import index

pytestmark = pytest.mark.slow

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="they read /proc")


@pytest.fixture
def generated(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("generated_log")


def tables_of(script, arguments):
    """The cells of each table row that a benchmark prints."""
    command = [sys.executable, ROOT / "benchmarks" / script, *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in done.stdout.splitlines()]


def figures_of(script, arguments):
    return {row[0]: row[1:] for row in tables_of(script, arguments) if row}


def test_a_generated_row_depends_only_on_its_number_and_the_seed(generated):
    whole = generated.ClickLog(1000, start=10**10).read(0, 1000).rows
    part = generated.ClickLog(10**11).read(10**10 + 700, 300).rows
    assert np.array_equal(part.keys, whole.keys[700 * 39 :])
    assert np.array_equal(part.labels, whole.labels[700:])
    other = generated.ClickLog(1000, start=10**10, seed=1).read(0, 1000).rows
    assert not np.array_equal(other.keys, whole.keys)


def test_generated_rows_are_distinct_even_with_two_ids_a_field(generated, monkeypatch):
    monkeypatch.setattr(generated, "ID_BITS", np.ones(39, np.uint64))
    starts = (0, 1 << 32, generated.TEST_START)
    keys = np.concatenate([generated.ClickLog(9999, n).read(0, 9999).rows.keys for n in starts])
    assert len(np.unique(keys)) == 2 * 39
    assert len(np.unique(keys.reshape(-1, 39), axis=0)) == 3 * 9999


def test_generated_ids_have_a_head_and_a_long_tail(generated):
    rows = generated.ClickLog(20_000).read(0, 20_000).rows
    _, counts = np.unique(rows.keys[38::39], return_counts=True)
    assert counts.max() > 1000
    assert np.count_nonzero(counts == 1) > 4000
    assert 0.2 < rows.labels.mean() < 0.3


@linux_only
def test_more_rows_give_a_better_model():
    found = figures_of("billion.py", "--rows 200000 --few-rows 5000 --test-rows 20000 --no-spark")
    assert found["Rows trained"][0] == "200,000"
    assert found["Test logloss"][1].endswith(": met")
    assert float(found["Test AUC"][0]) > 0.67


@linux_only
def test_every_key_gets_an_embedding_and_is_loaded_again():
    found = figures_of("many_keys.py", "--keys 39000")
    assert found["Keys with an embedding"][0].startswith("39,000 ")
    first, second = (float(found[f"`{a}`: training loss"][0][:6]) for a in ("train", "inctrain"))
    assert second < first - 0.1
    assert found["Peak so far, servers"][1].endswith("MISSED")  # Python alone is far larger.


def test_batch_ceilings_are_compared():
    arguments = "--rows 8000 --test-rows 20000 --workers 2 --ceilings 16 128"
    found = figures_of("batch_ceiling.py", arguments)
    (small, _, many), (large, _, few) = (
        map(float, found[f"AUC, logloss and steps at {n}"][0].split(", ")) for n in (16, 128)
    )
    assert (many, few) == pytest.approx((8000 / 16, 8000 / 128), abs=1.5)
    assert float(found["Change in AUC"][0]) == pytest.approx(large - small, abs=2e-4)
    assert found["Change in AUC"][1].endswith("MISSED") == (abs(large - small) > 0.002)


@linux_only
def test_sizing_counts_the_bytes_that_steps_carry(generated):
    arguments = "--workers 2 --servers 1 2 --cluster 3 --rows 2048 --model-rows 1000000 --no-spark"
    arguments += " --repeats 1"
    steps = [row for row in tables_of("sizing.py", arguments) if row[:2] == ["2", "1"]]
    assert len(steps) == 2  # of a whole job, and of processes apart
    seen = np.sort(generated.ClickLog(10**6).read(0, 10**6).rows.keys)
    for step in steps:
        each = int(step[2].replace(",", "")) // 2
        keys = np.unique(generated.ClickLog(each, start=1 << 32).read(0, each).rows.keys)
        embedded = np.count_nonzero(
            seen.searchsorted(keys, "right") - seen.searchsorted(keys) >= 10
        )
        sent = len(keys) * (8 + 4 + 8 + 4 + 4) + embedded * 2 * 16 * 4
        assert float(step[7]) == pytest.approx(sent / each, rel=0.05)


def test_a_large_index_fills_to_three_quarters(monkeypatch):
    monkeypatch.setattr(index, "_CROWDED_SLOTS", 4096)
    keys, crowded = mix(np.arange(3073, dtype=np.uint64)), index.KeyIndex(shards=1)
    for stop, slots in ((1024, 2048), (1025, 4096), (3072, 4096), (3073, 8192)):
        crowded.find_or_add(keys[len(crowded) : stop])
        assert crowded.used_bytes == stop * index.ENTRY.itemsize + 4 * slots
        assert crowded.find(keys)[0].tolist() == [*range(stop), *[-1] * (len(keys) - stop)]
        in_order = np.concatenate([crowded.sorted_entries(chunk, 7) for chunk in range(7)])
        assert np.array_equal(in_order, np.argsort(keys[:stop]))
