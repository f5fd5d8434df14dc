"""Angel's rate schedules, and its number of updates for each epoch."""

import math

import pytest
from support import assert_same_model, by_id, manifest_of

from shardfm.core.rates import RateSchedule


def test_warm_restarts_follow_the_recurrence():
    schedule = RateSchedule("warmrestarts", decay=0.5, period=3)
    peak, period, done, restarts = 1.0, 3, 0, 0
    for count in range(100):
        if done == period:
            restarts, done, period = restarts + 1, 0, 2 * period
            peak /= math.sqrt(1 + 0.5 * restarts)
        expected = 0.1 + (peak - 0.1) * (1 + math.cos(math.pi * done / period)) / 2
        assert schedule.scale(count) == pytest.approx(expected)
        done += 1


@pytest.mark.parametrize(
    ("name", "scales"),
    [
        ("standarddecay", [1, 0.5, 0.2]),
        ("correctiondecay", [1, 0.5 / 1.5, 0.1]),
        ("constantlearningrate", [1, 1, 1]),
    ],
)
def test_the_other_schedules(name, scales):
    schedule = RateSchedule(name, decay=3, beta=0.5, start=7)
    assert [schedule.scale(7 + count) for count in (0, 1, 1000)] == pytest.approx(scales)


@pytest.mark.parametrize(
    ("by_step", "scales"), [(False, [1, 1, 0.5, 0.5]), (True, [1, 0.5, 7**-0.5, 10**-0.5])]
)
def test_a_schedule_counts_epochs_or_updates(work, by_step, scales):
    """Under the hinge loss, far from the margin, each step's gradient is known."""
    options = {"model": "lr", "loss": "hinge", "linear": "sgd", "rate": 0.01, "workers": 1}
    options |= {"decay": 3, "ml.opt.decay.on.batch": by_step, "ml.num.update.per.epoch": 2}
    model = work.train(["1 1:1", "0 1:-1"] * 10, epochs=2, **options)
    assert by_id(model, "linear.weights", [1])[1] == pytest.approx([0.01 * sum(scales)])
    assert manifest_of(model)["progress"]["steps"] == 4


def test_a_schedule_goes_on_in_the_next_run(work, clicks):
    options = {"ml.opt.decay.class.name": "WarmRestarts", "ml.opt.decay.on.batch": True}
    resumed = work.inctrain(work.train(clicks, **options), clicks)
    assert_same_model(resumed, work.train(clicks, epochs=2, **options))
