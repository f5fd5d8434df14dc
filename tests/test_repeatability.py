"""What must not change a model, by so much as a bit, and what every epoch must cover."""

import itertools
import random
from collections import Counter, defaultdict

import pytest
from support import Workspace, arrays_of, assert_same_model, click_lines, keys_of

from shardfm.ps.client import wire
from shardfm.ps.shard import Shard
from shardfm.worker import schedule

pytestmark = pytest.mark.slow

# The batch grows for four epochs and then stays at its ceiling, where whole batches are cached.
SETTINGS = {"epochs": 6, "batch": 250, "ratio": 0.1, "patience": 0, "min_count": 40, "rate": 0.01}


@pytest.fixture(scope="module")
def baseline(tmp_path_factory, clicks):
    return Workspace(tmp_path_factory.mktemp("baseline")).train(clicks, servers=1, **SETTINGS)


def test_the_seed_alone_decides_the_draws(work, clicks, baseline):
    assert_same_model(baseline, work.train(clicks, servers=1, **SETTINGS))
    other = arrays_of(work.train(clicks, seed=1, **SETTINGS))
    assert other["linear.weights"].tolist() != arrays_of(baseline)["linear.weights"].tolist()


@pytest.mark.parametrize("count", [2, 3, 7])
def test_any_number_of_servers(work, clicks, baseline, count):
    assert_same_model(baseline, work.train(clicks, servers=count, **SETTINGS))


@pytest.mark.parametrize("chunk_bytes", [wire.CHUNK_BYTES, 1500])
@pytest.mark.parametrize("count", [1, 3])
def test_through_grpc(work, clicks, baseline, servers, monkeypatch, count, chunk_bytes):
    monkeypatch.setattr(wire, "CHUNK_BYTES", chunk_bytes)
    assert_same_model(baseline, work.train(clicks, addresses=servers(count), **SETTINGS))


@pytest.mark.parametrize("level", ["memory", "disk", "none"])
def test_any_cache_level(work, clicks, baseline, level):
    folder = work.folder / "cache"
    folder.mkdir()
    assert_same_model(baseline, work.train(clicks, cache=level, cache_path=folder, **SETTINGS))
    assert not any(folder.iterdir())


def test_any_cache_budget(work):
    data = work.write(click_lines(12_000, fields=20))  # About 3 MB once parsed.
    settings = SETTINGS | {"epochs": 5, "batch": 600}
    whole = work.train(data, **settings)
    for memory, disk in [(0, 0), (1, 0), (0, 1), (1, 1), (1, 100)]:
        budget = {"cache_memory_mb": memory, "cache_disk_mb": disk}
        assert_same_model(whole, work.train(data, **budget, **settings))


@pytest.mark.parametrize("files", [2, 9, 150])
def test_any_split_into_files(work, clicks, baseline, files):
    lines, folder = clicks.read_text().splitlines(), work.folder / "parts"
    cuts = sorted(random.Random(files).choices(range(len(lines)), k=files - 1))
    folder.mkdir()
    for number, (first, stop) in enumerate(itertools.pairwise([0, *cuts, len(lines)])):
        (folder / f"part-{number:03d}").write_text("\n".join(lines[first:stop]))
    assert_same_model(baseline, work.train(folder, **SETTINGS))


SPELLINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "runs of spaces": lambda text: text.replace(" ", "   ").replace("\n", " \n "),
    "bom": lambda text: "\ufeff" + text,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n \t\n"),
    "comments": lambda text: "# head\n" + text.replace("\n", " # 1:1 é\n#\n"),
    "no last newline": str.rstrip,
    "signed labels": lambda text: f"\n{text}".replace("\n0 ", "\n-1 ").replace("\n1 ", "\n+1 "),
    "decimals": lambda text: text.replace(":1 ", ":1.000 ").replace(":0.5", ":5e-1"),
}


@pytest.mark.parametrize(
    "names", [[name] for name in SPELLINGS] + [["comments", "bom", "crlf"]], ids="+".join
)
def test_any_way_of_saving_the_rows(work, clicks, baseline, names):
    text = clicks.read_text()
    for name in names:
        text = SPELLINGS[name](text)
    assert text != clicks.read_text()
    assert_same_model(baseline, work.train(work.write(text), **SETTINGS))


@pytest.fixture
def pushed(monkeypatch):
    """By epoch, how often each key reached a server."""
    pushes, push = [], Shard.push

    def record(shard, given):
        pushes.append(
            (given.epoch, dict(zip(given.keys.tolist(), given.counts.tolist(), strict=True)))
        )
        push(shard, given)

    def by_epoch():
        counts = defaultdict(Counter)
        while pushes:
            epoch, keys = pushes.pop()
            counts[epoch].update(keys)
        return counts

    monkeypatch.setattr(Shard, "push", record)
    return by_epoch


@pytest.mark.parametrize("workers", [1, 2, 3, 8, 37])
@pytest.mark.parametrize(
    ("rows", "batch"), [(2, None), (65, 1), (1001, 100), (9001, 300), (9001, None)]
)
def test_each_row_is_used_once_an_epoch(work, pushed, rows, batch, workers):
    lines = [f"{row % 2} {row}:1" for row in range(rows)]
    work.train(lines, model="lr", epochs=3, workers=workers, batch=batch, seed=rows + workers)
    once = dict.fromkeys(keys_of(range(rows)).tolist(), 1)
    assert pushed() == {0: once, 1: once, 2: once}


@pytest.mark.parametrize("seed", range(3))
def test_workers_finish_their_windows_in_the_same_steps(work, monkeypatch, seed):
    windows, push = defaultdict(list), Shard.push

    def record(shard, given):
        windows[given.worker].append(given.place.window)
        push(shard, given)

    monkeypatch.setattr(Shard, "push", record)
    monkeypatch.setattr(schedule, "_BLOCK_ENTRIES", 1000)  # Ten windows, of unequal sizes.
    lines = [f"{row % 2} {row % 99}:1" for row in range(62_800)]
    work.train(lines, model="lr", epochs=2, ratio=0, workers=2, servers=1, batch=1100, seed=seed)
    assert max(windows[0]) > 5
    assert windows[0] == windows[1]


def test_batches_stay_full_where_windows_have_far_fewer_rows_than_expected(work, monkeypatch):
    sizes, push = [], Shard.push
    monkeypatch.setattr(Shard, "push", lambda *given: sizes.append(given[1].rows) or push(*given))
    monkeypatch.setattr(schedule.Schedule, "window_rows", 40_000)
    lines = [f"{row % 2} {row % 99}:1" for row in range(20_000)]
    work.train(lines, model="lr", epochs=1, ratio=0, workers=2, servers=1, batch=128)
    assert sum(sizes) / len(sizes) > 60


def test_the_same_rows_are_held_out_in_every_epoch_and_run(work, pushed):
    lines = [f"{row % 2} {row}:1" for row in range(4000)]
    epochs = []
    for workers, seed in [(1, 0), (5, 7)]:
        work.train(lines, model="lr", epochs=2, ratio=0.25, workers=workers, seed=seed)
        epochs += pushed().values()
    assert epochs == [epochs[0]] * 4
    assert set(epochs[0].values()) == {1}
    assert len(epochs[0]) == pytest.approx(3000, abs=120)
