"""Each optimizer against its paper's equations, written for one row in float64."""

from collections import defaultdict

import numpy as np
import pytest
from support import begun_shard, by_id, linear_weights, pull, push_of, shard_spec

from shardfm.core.specs import OptimizerSpec
from shardfm.ps.optimizers import OPTIMIZERS, Gradients


def soft(numbers, by):
    return np.sign(numbers) * np.maximum(np.abs(numbers) - by, 0)


def sgd(w, state, g, c, l1, l2):
    return soft(w - c.rate * (g + l2 * w), c.rate * l1)


def momentum(w, state, g, c, l1, l2):
    state["v"] = c.beta * state["v"] + g + l2 * w
    return soft(w - c.rate * state["v"], c.rate * l1)


def adagrad(w, state, g, c, l1, l2):
    """Duchi et al. 2011, with the composite update for L1."""
    g = g + l2 * w
    state["n"] += g**2
    rate = c.rate / np.sqrt(c.beta + state["n"])
    return soft(w - rate * g, rate * l1)


def adam(w, state, g, c, l1, l2):
    """Kingma and Ba 2015, Algorithm 1, with t counted for this row."""
    g = g + l2 * w
    state["t"] += 1
    state["m"] = c.beta * state["m"] + (1 - c.beta) * g
    state["v"] = c.gamma * state["v"] + (1 - c.gamma) * g**2
    rate = c.rate / (np.sqrt(state["v"] / (1 - c.gamma ** state["t"])) + 1e-8)
    return soft(w - rate * state["m"] / (1 - c.beta ** state["t"]), rate * l1)


def ftrl(w, state, g, c, *_):
    """McMahan et al. 2013, Algorithm 1. z is stored, and starts where it gives the first w."""
    if "z" not in state:
        state["z"] = -w * (c.beta / c.rate + c.l2) - np.sign(w) * c.l1
    sigma = (np.sqrt(state["n"] + g**2) - np.sqrt(state["n"])) / c.rate
    state["z"] = state["z"] + g - sigma * w
    state["n"] += g**2
    return -soft(state["z"], c.l1) / ((c.beta + np.sqrt(state["n"])) / c.rate + c.l2)


# The rule, its constants, and whether it takes the mean gradient rather than the sum.
PAPERS = {
    "sgd": (sgd, OptimizerSpec("sgd", 0.3, 0.2, 0.1), True),
    "momentum": (momentum, OptimizerSpec("momentum", 0.2, 0.3, 0.1, 0.8), True),
    "adam": (adam, OptimizerSpec("adam", 0.1, 0.2, 0.1, 0.8, 0.95), True),
    "adagrad": (adagrad, OptimizerSpec("adagrad", 0.3, 0.2, 0.1, 0.7), False),
    "ftrl": (ftrl, OptimizerSpec("ftrl", 0.3, 0.9, 0.4, 0.7), False),
}


def paper_step(name, w, state, gradient, exposure, weight):
    rule, constants, averages = PAPERS[name]
    scale = 1 / weight if averages else 1
    penalties = constants.l1 * exposure * scale, constants.l2 * exposure * scale
    return rule(w, state, gradient * scale, constants, *penalties)


@pytest.mark.parametrize("width", [1, 5, 16, 37])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_updates_follow_the_paper_and_move_only_touched_rows(name, width):
    random, optimizer, count = np.random.default_rng(width), OPTIMIZERS[name], 30
    rows = np.zeros((count, width + optimizer.state_width(width)), np.float32)
    rows[::2, :width] = random.normal(0, 0.3, (count // 2, width))
    expected = rows[:, :width].astype(np.float64)
    states, zeroed = [defaultdict(float) for _ in range(count)], 0
    for _ in range(40):  # Rows are touched unevenly, so their step counts differ.
        where = random.permutation(count)[: random.integers(1, 20)].astype(np.int32)
        gradients = random.normal(0, 1, (len(where), width)).astype(np.float32)
        exposures = random.uniform(0.5, 3, len(where)).astype(np.float32)
        weight, before = random.uniform(3, 8), rows.copy()
        optimizer.update(PAPERS[name][1], rows, where, Gradients(gradients), exposures, weight)

        for row, gradient, exposure in zip(where, gradients.astype(float), exposures, strict=True):
            step = gradient, float(exposure), weight
            expected[row] = paper_step(name, expected[row], states[row], *step)
            zeroed += np.count_nonzero(rows[row, :width] == 0)
        np.testing.assert_allclose(rows[:, :width], expected, rtol=1e-4, atol=1e-5)
        untouched = np.setdiff1d(np.arange(count), where)
        np.testing.assert_array_equal(rows[untouched], before[untouched])
    assert zeroed, "L1 never set a weight to exactly 0"


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_workers_are_averaged_by_rows_into_one_update(name):
    shard = begun_shard(shard_spec(workers=2, optimizer=PAPERS[name][1]))
    expected, states = np.zeros(3), [defaultdict(float) for _ in range(3)]
    for step, (small, large) in enumerate([(6, -30), (-11, 40), (25, 9)]):
        shard.push(push_of([1, 2], small, worker=0, step=step, rows=1))
        shard.push(push_of([2, 3], large, worker=1, step=step, rows=9))
        for key, sums in enumerate([(small, 1), (small + large, 2), (large, 1)]):
            expected[key] = paper_step(name, expected[key], states[key], *sums, weight=10)
        assert linear_weights(shard, [1, 2, 3], step + 1) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("rank", [1, 5, 37])
def test_embeddings_and_the_bias_are_averaged_by_rows(rank):
    shard = begun_shard(shard_spec(workers=2, rank=rank))
    for worker in (0, 1):  # Admits the keys.
        shard.push(push_of([1, 2, 3], 0, worker=worker, rank=rank))
    shard.push(push_of([1, 2], 10, worker=0, step=1, rows=1, rank=rank))
    shard.push(push_of([2, 3], -30, worker=1, step=1, rows=9, rank=rank))
    weights = pull(shard, [1, 2, 3], 2, rank)
    np.testing.assert_allclose(weights["embedding"].T, [[-1, 2, 3]] * rank, rtol=1e-6)
    np.testing.assert_allclose(weights["bias"], [[2]], rtol=1e-6)


XOR_RATES = {"sgd": 0.5, "momentum": 0.1, "adam": 0.05, "adagrad": 0.2, "ftrl": 0.2}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_fm_learns_xor(work, name):
    xor = ["0 1:1 3:1", "1 1:1 4:1", "1 2:1 3:1", "0 2:1 4:1"]
    penalties = {"l1": 0.01 if name == "ftrl" else 1e-4, "l2": 1e-4}
    options = {"linear": name, "embedding": name, "rate": XOR_RATES[name], **penalties}
    figures = work.evaluate(work.train(xor * 500, epochs=6, batch=32, **options), xor)
    assert figures["accuracy"] == 1
    assert figures["logloss"] < 0.1


@pytest.mark.parametrize(
    ("decay", "scales"), [(0, [1, 1, 1]), (3, [1, 1 / 2, 7**-0.5]), (99, [1, 0.2, 0.2])]
)
def test_the_rate_decays_by_epoch_down_to_a_fifth(work, decay, scales):
    options = {"model": "lr", "loss": "squared", "linear": "sgd", "rate": 0.5, "l2": 0}
    model = work.train(["1 1:1", "-1 2:1"], epochs=3, workers=1, decay=decay, **options)
    weight = 0.0  # By symmetry the bias stays 0.
    for scale in scales:
        weight += 0.5 * scale * (1 - weight) / 2
    assert by_id(model, "linear.weights", [1])[1] == pytest.approx([weight], rel=1e-5)
