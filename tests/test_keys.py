"""Batches and the key index, against np.unique and a dict."""

import numpy as np
import pytest
from support import keys_of

from shardfm.core.batch import make_batch
from shardfm.core.keys import range_starts
from shardfm.core.rows import Rows
from shardfm.ps.index import KeyIndex


def test_the_mixing_that_saved_models_rely_on_is_splitmix64():
    assert keys_of([0, 0x9E3779B97F4A7C15]).tolist() == [0, 0xE220A8397B1DCDAF]


def key_pool(kind, random):
    if kind == "crowded":  # All start their search at the first slot or the last.
        return np.array([*range(150), *range(2**64 - 150, 2**64)], np.uint64)
    return random.integers(0, 2**64, {"one": 1, "few": 50, "many": 300_000}[kind], np.uint64)


@pytest.mark.parametrize("rows", [0, 1, 7, 300, 12_000, 25_000])
@pytest.mark.parametrize("kind", ["one", "few", "many", "crowded"])
def test_a_batch_agrees_with_np_unique(kind, rows):
    random = np.random.default_rng(rows)
    offsets = np.r_[0, random.integers(0, 14, rows).cumsum()].astype(np.uint32)
    keys = random.choice(key_pool(kind, random), offsets[-1])
    labels, values = random.random(rows, np.float32), random.random(len(keys), np.float32)
    for chosen in (np.arange(rows), random.permutation(rows)[: rows // 2]):
        batch = make_batch(Rows(offsets, keys, labels, values), chosen)
        entries = [entry for row in chosen for entry in range(offsets[row], offsets[row + 1])]
        distinct, index, counts = np.unique(keys[entries], return_inverse=True, return_counts=True)
        np.testing.assert_array_equal(batch.keys, distinct)
        np.testing.assert_array_equal(batch.index, index)
        np.testing.assert_array_equal(batch.counts, counts)
        np.testing.assert_array_equal(batch.values, values[entries])
        np.testing.assert_array_equal(batch.labels, labels[chosen])
        np.testing.assert_array_equal(np.diff(batch.offsets), np.diff(offsets)[chosen])


@pytest.mark.parametrize(("shards", "number"), [(1, 0), (3, 0), (3, 1), (3, 2), (7, 4)])
def test_the_index_agrees_with_a_dict(shards, number):
    random = np.random.default_rng(number)
    low, high = [*range_starts(shards).tolist(), 2**64][number : number + 2]
    edges = np.array([*range(low, low + 100), *range(high - 100, high)], np.uint64)
    pool = np.r_[edges, random.integers(low, high, 150_000, np.uint64)]
    index, known = KeyIndex(shards), {}
    for size in (0, 1, 10, 600, 600, 5000, 200_000, 1000):
        keys = np.r_[random.choice(pool, size), random.choice(edges, min(size, 50))]
        found, _ = index.find(keys)
        assert found.tolist() == [known.get(key, -1) for key in keys.tolist()]
        expected = [known.setdefault(key, len(known)) for key in keys.tolist()]
        assert index.find_or_add(keys).tolist() == expected
        assert len(index) == len(known)
        in_order = [known[key] for key in sorted(known)]
        for chunks in (1, 5):
            parts = [index.sorted_entries(chunk, chunks) for chunk in range(chunks)]
            assert np.concatenate(parts).tolist() == in_order


@pytest.mark.parametrize("parts", [1, 2, 3, 7, 1000, 65_537])
def test_ranges_start_at_the_ceiling_of_an_equal_share(parts):
    assert range_starts(parts).tolist() == [-(-part * 2**64 // parts) for part in range(parts)]
