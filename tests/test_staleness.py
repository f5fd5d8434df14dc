"""Workers that do not keep step: what a pull must see, the shared queue, and whole jobs."""

import itertools
import random
import threading
import time
from collections import Counter

import numpy as np
import pytest
from support import (
    arrays_of,
    begun_shard,
    click_lines,
    eventually,
    linear_weights,
    pull,
    push_of,
    shard_spec,
)

from shardfm.core.centring import Centred
from shardfm.core.losses import LOSSES
from shardfm.core.store import EPOCH_END
from shardfm.ps.queue import WindowQueue
from shardfm.ps.shard import NotYet
from shardfm.worker import schedule
from shardfm.worker.trainer import Worker


def test_a_worker_leads_the_slowest_by_no_more_than_the_staleness():
    shard = begun_shard(shard_spec(workers=2, staleness=2))
    for step in range(3):
        pull(shard, [5], step)
        shard.push(push_of([5], 1, step=step))
    with pytest.raises(NotYet):
        pull(shard, [5], step=3)
    shard.push(push_of([6], 1, worker=1))
    assert linear_weights(shard, [6], step=3) != [0]


def test_asynchronous_pulls_never_wait_and_a_step_is_any_workers_worth_of_pushes():
    shard = begun_shard(shard_spec(workers=3, staleness=-1))
    seen = []
    for step in range(7):
        seen += linear_weights(shard, [5], step)
        shard.push(push_of([5], 1, step=step))
    assert seen == [0, 0, 0, -1, -1, -1, -2]


@pytest.mark.parametrize("staleness", [1, 3])
@pytest.mark.parametrize("seed", range(5))
def test_a_pull_sees_every_push_older_than_the_staleness(staleness, seed):
    chance, clocks = random.Random(seed), [0] * 4
    shard = begun_shard(shard_spec(workers=4, staleness=staleness))
    for _ in range(200):
        worker = chance.choices(range(4), [1, 2, 4, 8])[0]
        step = clocks[worker]
        old = [4 * s + w for s in range(step - staleness) for w in range(4)]
        if min(clocks) < step - staleness:
            with pytest.raises(NotYet):
                pull(shard, old, step)
            continue
        assert all(linear_weights(shard, old, step))
        shard.push(push_of([4 * step + worker], 1, worker=worker, step=step))
        clocks[worker] += 1
    assert min(clocks) > 5


@pytest.mark.parametrize("seed", range(5))
def test_the_queue_gives_each_window_once_and_its_own_to_a_worker_first(seed):
    chance, queue = random.Random(seed), WindowQueue(3, 4)
    taken = {worker: [] for worker in range(3)}
    for _ in range(60):
        worker = chance.choices(range(3), [1, 3, 9])[0]
        window = queue.take(worker, len(taken[worker]))
        assert queue.take(worker, len(taken[worker])) == window
        taken[worker] += [window] if window else []
    assert sorted(itertools.chain(*taken.values())) == list(itertools.product(range(3), range(4)))
    replayed = WindowQueue(3, 4, queue.takers)
    for worker, windows in taken.items():
        assert [replayed.take(worker, n) for n in range(len(windows))] == windows
        own = [window.owner == worker for window in windows]
        assert own == sorted(own, reverse=True)


def test_a_shard_is_whole_only_when_every_worker_has_finished():
    shard = begun_shard(shard_spec(workers=2, staleness=-1))
    shard.push(push_of([5], 1, next_step=EPOCH_END))
    with pytest.raises(NotYet):
        pull(shard, [5])
    shard.push(push_of([5], 3, worker=1, next_step=EPOCH_END))
    assert linear_weights(shard, [5]) == [-2]


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("staleness", [2, -1])
def test_each_row_is_used_once_despite_a_straggler_and_lost_workers(
    work, servers, monkeypatch, capsys, staleness, remote
):
    monkeypatch.setattr(schedule, "_QUEUE_BLOCK_ROWS", 4)
    learn, counter = Worker._learn, itertools.count()

    def straggle(worker, batch, weights, push, tally):
        if next(counter) in (30, 70):
            raise OSError("the storage hiccuped")
        time.sleep(0.001 if push.worker else 0.03)
        learn(worker, batch, weights, push, tally)

    monkeypatch.setattr(Worker, "_learn", straggle)
    lines = [f"{row % 2} {row}:1" for row in range(3000)]
    place = {"addresses": servers(2)} if remote else {"servers": 2}
    model = work.train(lines, staleness=staleness, workers=3, batch=96, checkpoint_ms=1, **place)
    np.testing.assert_array_equal(arrays_of(model)["linear.counts"], np.ones(3000))
    said = capsys.readouterr()
    assert "rows=3000" in said.out
    assert "Going on from row" in said.err


def test_asynchronous_workers_take_over_a_stuck_ones_rows(work, monkeypatch):
    monkeypatch.setattr(schedule, "_QUEUE_BLOCK_ROWS", 4)
    learn, rows = Worker._learn, Counter()

    def wait_for_the_other(worker, batch, weights, push, tally):
        assert push.worker or eventually(lambda: rows[1] > 2500)
        rows[push.worker] += len(batch)
        learn(worker, batch, weights, push, tally)

    monkeypatch.setattr(Worker, "_learn", wait_for_the_other)
    work.train(click_lines(3000), staleness=-1, workers=2)
    assert rows[1] > 2500
    assert rows.total() == 3000


def test_pulls_overlap_compute_once_batches_have_stopped_growing(work, monkeypatch):
    pull_for, ahead = Worker._pull, []

    def noted(worker, batch, step):
        ahead.extend(["ahead" in threading.current_thread().name] * len(batch))
        return pull_for(worker, batch, step)

    monkeypatch.setattr(Worker, "_pull", noted)
    work.train(click_lines(30_000), staleness=-1, workers=1, batch=600, epochs=1, ratio=0)
    assert ahead == sorted(ahead)
    assert ahead.index(True) == pytest.approx((2 * 600 / 8) ** 2, abs=1200)


@pytest.mark.parametrize("staleness", [1, 4, -1])
def test_stale_training_learns_as_well(work, capsys, staleness):
    data, test = work.write(click_lines(20_000)), work.write(click_lines(5000, seed=1))
    options = {"workers": 4, "epochs": 3, "ratio": 0.1, "patience": 0}
    synchronous = work.evaluate(work.train(data, **options), test)["auc"]
    rows = [line.split()[-2] for line in capsys.readouterr().out.splitlines()[:3]]
    stale = work.evaluate(work.train(data, staleness=staleness, **options), test)["auc"]
    assert [line.split()[-2] for line in capsys.readouterr().out.splitlines()[:3]] == rows
    assert stale > synchronous - 0.005 > 0.8


def test_centring_leaves_the_optimum_where_it_is():
    """Least squares with a constant: the gradient is zero there, and elsewhere points downhill."""
    chance, loss = np.random.default_rng(0), Centred(**vars(LOSSES["squared"]))
    rows = np.c_[np.ones(50), chance.normal(1, 1, (50, 3))]
    labels, weights = chance.normal(2, 1, 50), chance.random(50)
    best = np.linalg.solve(rows.T * weights @ rows, rows.T * weights @ labels)

    def gradient(at):
        return rows.T * weights @ loss.of_rows(rows @ at, labels, weights, np.empty(0))[1]

    np.testing.assert_allclose(gradient(best), 0, atol=1e-10)
    assert all(gradient(best + away) @ away > 0 for away in chance.normal(size=(20, 4)))
    assert gradient(best + np.eye(4)[0])[0] == pytest.approx(weights.sum() / 4)
