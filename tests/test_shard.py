"""One shard in this process: its steps, its quorum, admission and memory."""

import errno
import itertools
import tracemalloc

import numpy as np
import pytest
from support import begun_shard, keys_of, linear_weights, pull, push_of, shard_spec

from shardfm.core.errors import ShardfmError
from shardfm.core.specs import OptimizerSpec
from shardfm.core.store import EPOCH_END, Order
from shardfm.ps.shard import NotYet, Shard


def test_a_step_waits_for_every_worker():
    shard = begun_shard(shard_spec(workers=2))
    shard.push(push_of([5], 4, worker=0))
    assert linear_weights(shard, [5], step=0) == [0]
    with pytest.raises(NotYet):
        pull(shard, [5], step=1)
    shard.push(push_of([5], 8, worker=1, rows=3))
    assert linear_weights(shard, [5], step=1) == [-3]


def test_workers_holding_0_1_and_100_batches_all_finish():
    shard = begun_shard(shard_spec(workers=3))
    shard.push(push_of([], 0, worker=0, rows=0, next_step=EPOCH_END))
    shard.push(push_of([1], 8, worker=1, rows=1, next_step=EPOCH_END))
    for step in range(100):
        pull(shard, [2], step)
        following = step + 1 if step < 99 else EPOCH_END
        shard.push(
            push_of([2], 0 if step == 0 else 7, worker=2, step=step, next_step=following, rows=7)
        )
    assert linear_weights(shard, [1, 2]) == pytest.approx([-1, -99])
    assert (shard.status(0).rows, shard.status(0).steps) == (701, 100)


def test_pushes_add_up_in_worker_order_however_they_arrive():
    gradients = [1e8, 1, -1e8]  # In float32 their sum depends on the order.
    for arrival in itertools.permutations(range(3)):
        shard = begun_shard(shard_spec(workers=3))
        for worker in arrival:
            shard.push(push_of([5], gradients[worker], worker=worker))
        assert linear_weights(shard, [5], step=1) == [0]


@pytest.mark.parametrize("rank", [1, 19])
@pytest.mark.parametrize("workers", [1, 2, 3, 5])
def test_embeddings_move_by_the_sum_of_the_rows_that_pushes_have_for_them(workers, rank):
    random, keys = np.random.default_rng(workers), np.sort(keys_of(range(60)))
    decaying = OptimizerSpec("sgd", rate=1.0, l2=0.5)  # It would move a row that has no gradient.
    shard = begun_shard(shard_spec(workers, decaying, rank, admission=100))
    owners = random.random(len(keys)) < 0.7
    rows = shard.table.add_vectors(shard.table.add_keys(keys)[owners])
    shard.table.stores["embedding"].rows.array[rows] = 1
    sums, counts, moved = np.zeros((len(keys), rank)), np.zeros(len(keys)), owners & False
    for worker in range(workers):
        (sent,) = (random.random(len(keys)) < 0.5).nonzero()
        push = push_of(keys[sent], 0, worker=worker, rank=rank)
        counts[sent] += 1
        if worker % 2:  # As over gRPC, where only some keys have a row.
            (push.embedded,) = (random.random(len(sent)) < 0.6).nonzero()
            sent = sent[push.embedded]
        push.gradients["embedding"] = random.normal(size=(len(sent), rank)).astype("f4")
        sums[sent] += push.gradients["embedding"]
        moved[sent] = True
        shard.push(push)
    change = (sums + 0.5 * counts[:, None]) / workers * moved[:, None]
    found = pull(shard, keys, step=1, rank=rank)["embedding"]
    np.testing.assert_allclose(found, (1 - change) * owners[:, None], atol=1e-5)


@pytest.mark.parametrize("gradient", [np.nan, np.inf, -np.inf, 1e30])
def test_a_gradient_that_is_not_finite_is_refused(gradient):
    shard = begun_shard(shard_spec())
    with pytest.raises(ShardfmError, match="not finite"):
        shard.push(push_of([5], gradient))
    shard.push(push_of([5], 2))
    assert linear_weights(shard, [5], step=1) == [-2]


def test_pulls_neither_create_nor_count_a_key():
    shard = begun_shard(shard_spec(admission=2))
    for _ in range(3):
        assert not pull(shard, [5, 6], step=0)["embedding"].any()
    assert len(shard.table.index) == 0
    shard.push(push_of([5], 1))
    assert linear_weights(shard, [5], step=1) == [-1]
    assert len(shard.table.stores["embedding"]) == 0


def test_an_embedding_reads_zero_until_its_key_is_admitted():
    shard = begun_shard(shard_spec(admission=3))
    for step in range(3):
        assert not pull(shard, [5], step)["embedding"].any()
        assert len(shard.table.stores["embedding"]) == 0
        shard.push(push_of([5], 1, step=step))
    assert linear_weights(shard, [5], step=3) == [-3]
    assert len(shard.table.stores["embedding"]) == 1
    shard.push(push_of([5], 1, step=3))
    assert pull(shard, [5], step=4)["embedding"].all()


def test_a_server_at_its_memory_limit_names_the_option_and_serves_no_more():
    shard = begun_shard(shard_spec(memory_limit=100_000))
    shard.push(push_of(np.sort(keys_of(range(100))), 1))
    assert linear_weights(shard, [0], step=1) == [-1]
    shard.push(push_of(np.sort(keys_of(range(10_000))), 1, step=1))
    for _ in range(2):
        with pytest.raises(ShardfmError, match=r"angel\.ps\.memory\.gb"):
            pull(shard, [0], step=2)


def test_a_table_of_more_than_two_to_the_31_floats():
    rank = 4096
    shard = begun_shard(shard_spec(rank=rank))
    keys = np.sort(keys_of(range(2**31 // rank + 10)))
    try:  # Rows that start at zero are never written, so they take address space only.
        shard.table.add_vectors(shard.table.add_keys(keys))
    except OSError as error:
        if error.errno != errno.ENOMEM:
            raise
        pytest.skip("this machine will not lend 11 GB of address space")
    assert len(shard.table.stores["embedding"]) * rank > 2**31
    shard.push(push_of(keys[-2:], 3, rank=rank))
    found = pull(shard, np.r_[keys[:10], keys[-3:]], step=1, rank=rank)["embedding"]
    assert not found[:-2].any()
    assert (found[-2:] == -3).all()


def test_repeating_an_order_does_not_restart_the_epoch():
    shard = begun_shard(shard_spec())
    shard.push(push_of([5], 2))
    shard.begin(Order(0))
    shard.push(push_of([5], 2))
    assert linear_weights(shard, [5], step=1) == [-2]


def test_saving_and_loading_work_in_chunks(work, monkeypatch):
    peaks = {}

    def measured(name):
        method = getattr(Shard, name)

        def measure(shard, *arguments):
            tracemalloc.start()
            try:
                return method(shard, *arguments)
            finally:
                peaks[name] = max(peaks.get(name, 0), tracemalloc.get_traced_memory()[1])
                tracemalloc.stop()

        return measure

    lines = [f"{row % 2} {row}:1" for row in range(30_000)]
    options = {"rank": 512, "servers": 1, "embedding": "adagrad", "batch": 1000}
    work.inctrain(work.train(lines[:2], **options), lines[:2], **options)  # Compiles the kernels.
    for name in ("save", "load"):
        monkeypatch.setattr(Shard, name, measured(name))
    work.inctrain(work.train(lines, **options), lines[:2], **options)
    table_bytes = 30_000 * 512 * 2 * 4
    assert 0 < peaks["save"] < table_bytes / 4
    assert 0 < peaks["load"] < table_bytes / 4


@pytest.mark.parametrize(
    ("rows", "next_step", "moved"), [(10_000, EPOCH_END, 0.5), (10_000, 1, 1), (100, EPOCH_END, 1)]
)
def test_only_a_large_last_step_is_halved(rows, next_step, moved):
    shard = begun_shard(shard_spec())
    shard.push(push_of([5], rows, rows=rows, next_step=next_step))
    assert linear_weights(shard, [5], step=1) == [pytest.approx(-moved)]
