"""Keys that have been idle for some runs or rows."""

import random

import numpy as np
import pytest
from support import arrays_of, begun_shard, by_id, keys_of, pull, push_of, shard_spec

RUNS, ROWS = "ml.evict.idle.runs", "ml.evict.idle.rows"


def day(*ids, rows=40):
    return [f"{row % 2} {ids[row % len(ids)]}:1" for row in range(rows)]


def held(model, table="linear"):
    return set(by_id(model, f"{table}.weights", range(20)))


def test_a_key_goes_after_its_idle_runs_and_the_others_are_untouched(work):
    evicting, keeping = work.train(day(1, 2, 3), **{RUNS: 2}), work.train(day(1, 2, 3))
    for ids, expected in [((2, 4), {1, 2, 3, 4}), ((2, 5), {2, 4, 5}), ((6, 7), {2, 5, 6, 7})]:
        evicting, keeping = (work.inctrain(m, day(*ids), epochs=2) for m in (evicting, keeping))
        assert held(evicting) == held(evicting, "embedding") == expected
        for name in ("linear.weights", "linear.counts", "embedding.weights", "embedding.state"):
            assert by_id(evicting, name, [*expected]) == by_id(keeping, name, [*expected])
    assert held(keeping) == set(range(1, 8))


def test_running_a_day_again_ages_no_key(work):
    model = work.inctrain(work.train(day(1, 2), **{RUNS: 2}), day(3, 4))
    assert held(work.inctrain(model, day(3, 4))) == {1, 2, 3, 4}


def test_a_key_that_comes_back_starts_anew(work):
    model = work.inctrain(work.train(day(1, 2), **{RUNS: 1}), day(3, 4))
    assert by_id(work.inctrain(model, day(1, 3, rows=10)), "linear.counts", [1, 3]) == {1: 5, 3: 25}


def test_idle_rows_count_across_runs(work):
    model = work.train(day(1, 2, rows=1000), **{ROWS: 2500})
    for number, gone in [(3, False), (4, False), (5, True)]:
        model = work.inctrain(model, day(number, 10, rows=1000))
        assert held(model) == {10, *range(3 if gone else 1, number + 1)}


def test_memory_stays_level_within_one_epoch(work):
    lines = [f"{row % 2} {row}:1" for row in range(40_000)]
    model = work.train(lines, server_gb=0.0006, servers=1, batch=200, **{ROWS: 2000})
    assert 2000 <= len(arrays_of(model)["linear.keys"]) < 2000 * 1.5


@pytest.mark.parametrize("seed", range(5))
def test_eviction_agrees_with_a_dictionary(seed):
    chance, idle = random.Random(seed), 8
    shard, keys = begun_shard(shard_spec(admission=2, idle_rows=idle)), np.sort(keys_of(range(300)))
    weights = {}  # by key: its sightings, and the step of the last
    for step in range(100):
        weights = {key: seen for key, seen in weights.items() if seen[1] >= step - idle}
        chosen = sorted(chance.sample(range(300), 40))
        weights |= {key: (weights.get(key, (0,))[0] + 1, step) for key in chosen}
        shard.push(push_of(keys[chosen], 1, step=step))
        found = pull(shard, keys, step + 1)
        sightings = np.array([weights.get(key, (0,))[0] for key in range(300)])
        np.testing.assert_array_equal(found["linear"][:, 0], -sightings)
        np.testing.assert_array_equal(found["embedding"][:, 1], -np.maximum(sightings - 2, 0))
        assert len(shard.table.index) == len(weights)
        assert len(shard.table.stores["embedding"]) == (sightings >= 2).sum()


@pytest.mark.parametrize("idle", [1900, 2100, 4500])
def test_a_key_that_returns_in_a_later_epoch_gets_its_embedding_again(work, idle):
    lines = [f"{row % 2} {row}:1" for row in range(2000)]
    arrays = arrays_of(work.train(lines, epochs=4, batch=20, **{ROWS: idle}))
    assert len(arrays["embedding.keys"]) == len(arrays["linear.keys"]) > 1800
