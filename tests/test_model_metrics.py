"""Group AUC, normalised entropy, calibration, and weights in ranking losses."""

import math

import numpy as np
import pytest
from support import click_lines, job

from shardfm.core import group_auc
from shardfm.core.keys import mix
from shardfm.core.losses import LOSSES
from shardfm.core.metrics import Tally, merge
from shardfm.driver import scoring


def tally(scores, labels, groups=(), weights=()):
    made = Tally()
    arrays = (np.array(numbers, np.float32) for numbers in (scores, labels, weights))
    made.observe(LOSSES["logistic"], *arrays, np.array(groups, np.uint64))
    return made


def metrics(*tallies):
    return merge(tallies).metrics(LOSSES["logistic"])


def test_group_auc_weighs_groups_by_their_rows_and_counts_those_of_one_class():
    first = tally([2, 1, 5, 5], [1, 0, 1, 1], [1, 1, 2, 2])
    second = tally([0, 3, 2, 1], [0, 0, 1, 0], [4, 3, 3, 3])
    figures = metrics(first, second)
    assert (figures["gauc"], figures["gauc.skipped"]) == (pytest.approx(0.7), 2)


def test_group_auc_counts_ties_half_and_only_within_a_group():
    assert metrics(tally([0, 1, 1, 1, 1], [0, 1, 1, 0, 0], [1, 1, 2, 2, 2]))["gauc"] == 0.7


def test_group_auc_is_absent_without_groups_and_undefined_without_a_mixed_one():
    assert "gauc" not in metrics(tally([0, 1], [0, 1]))
    assert metrics(tally([0, 1], [0, 1], [1, 2]))["gauc"] is None


def test_weight_two_equals_the_row_twice():
    scores, labels, groups = np.array([[3, 2, 1, 0, 1, 2], [0, 1, 0, 1, 0, 1], [1, 1, 1, 1, 2, 2]])
    weights = np.array([2, 1, 1, 2, 1, 2])
    repeated = [np.repeat(array, weights) for array in (scores, labels, groups)]
    assert metrics(tally(scores, labels, groups, weights)) == pytest.approx(
        metrics(tally(*repeated))
    )
    once = LOSSES["bpr"].of_rows(scores * 1.0, labels, weights, groups)
    twice = LOSSES["bpr"].of_rows(repeated[0] * 1.0, repeated[1], np.empty(0), repeated[2])
    np.testing.assert_allclose(np.repeat(once, weights, axis=1), twice)


def test_entropy_and_calibration_are_relative_to_the_click_rate():
    prior = metrics(tally([math.log(1 / 3)] * 4, [1, 0, 0, 0]))
    assert (prior["ne"], prior["calibration"]) == pytest.approx((1, 1))
    even = metrics(tally([0] * 4, [1, 0, 0, 0]))
    assert (even["ne"], even["calibration"]) == pytest.approx((0.693147 / 0.562335, 2), 1e-5)
    none = metrics(tally([0, 0], [0, 0]))
    assert (none["ne"], none["calibration"]) == (None, None)


def generate_rows(row_count, group_count):
    """(scores, labels, groups), with the groups interleaved."""
    random = np.random.default_rng(0)
    scores = random.normal(size=row_count).astype(np.float32)
    labels = scores + random.logistic(size=row_count) > 0
    return scores, labels, random.integers(group_count, size=row_count)


def compute_expected_gauc(scores, labels, groups):
    aucs, row_counts = [], []
    for group in np.unique(groups):
        rows = groups == group
        if (differences := scores[rows & labels, None] - scores[rows & ~labels]).size:
            aucs.append((1 + np.sign(differences).mean(dtype=np.float64)) / 2)
            row_counts.append(rows.sum())
    return np.average(aucs, weights=row_counts)


def split_into_tallies(columns, tally_count):
    parts = zip(*(np.array_split(column, tally_count) for column in columns), strict=True)
    return [tally(*part) for part in parts]


def test_group_auc_joins_a_groups_rows_across_tallies(monkeypatch):
    monkeypatch.setattr(group_auc, "MAX_RECORDS", 2000)
    columns = generate_rows(2000, 150)
    actual = metrics(*split_into_tallies(columns, 7))
    assert actual["gauc"] == pytest.approx(compute_expected_gauc(*columns), abs=1e-9)
    assert "gauc.sample.share" not in actual


def test_past_the_limit_group_auc_keeps_whole_groups_in_any_merge_order(monkeypatch):
    monkeypatch.setattr(group_auc, "MAX_RECORDS", 1000)
    scores, labels, groups = columns = generate_rows(20_000, 1000)
    merged = Tally()
    for part in split_into_tallies(columns, 50):
        merged.groups.merge(part.groups)
        assert sum(map(len, merged.groups.chunks)) <= 1500
    actual = merged.groups.compute_metrics(20_000)
    is_kept = mix(groups.astype(np.uint64)) <= merged.groups.max_hash
    expected = compute_expected_gauc(
        np.round(scores[is_kept] * 64), labels[is_kept], groups[is_kept]
    )
    assert actual["gauc"] == pytest.approx(expected, abs=1e-9)
    assert actual["gauc.sample.share"] == is_kept.mean() == pytest.approx(0.05, abs=0.005)
    for tally_count in (1, 3, 40):
        assert actual.items() <= metrics(*split_into_tallies(columns, tally_count)[::-1]).items()


def test_groups_with_more_rows_than_the_limit_are_all_kept(monkeypatch):
    monkeypatch.setattr(group_auc, "MAX_RECORDS", 1500)
    columns = generate_rows(5000, 2)
    actual = metrics(*split_into_tallies(columns, 5))
    assert actual["gauc"] == pytest.approx(compute_expected_gauc(*columns), abs=2e-4)
    assert actual["gauc.sample.share"] == 1


def test_the_records_of_all_partitions_together_are_bounded(monkeypatch):
    monkeypatch.setattr(group_auc, "MAX_RECORDS", 1000)
    parts = split_into_tallies(generate_rows(20_000, 1000), 20)
    assert 3000 < sum(len(part.groups.compact(20)) for part in parts) <= 4000


@pytest.mark.parametrize("max_records", [3000, 500])
def test_group_auc_of_interleaved_groups_is_the_same_in_every_job(
    work, servers, monkeypatch, max_records
):
    monkeypatch.setattr(group_auc, "MAX_RECORDS", max_records)
    monkeypatch.setattr(scoring, "_TASK_ROWS", 500)
    groups, lines = np.arange(3000) % 101, click_lines(3000)
    data = work.write([f"{s[0]} qid:{g}{s[1:]}" for s, g in zip(lines, groups, strict=True)])
    options = {"train": work.write(lines), "validate": data, "epochs": 1, "workers": 6}
    local = job("train", save="local", **options)
    assert job("train", save="remote", addresses=servers(1), **options) == local
    evaluated = work.evaluate("local", data)
    assert local["validate.gauc"] == pytest.approx(evaluated["gauc"])
    assert ("gauc.sample.share" in evaluated) == (max_records < 3000)
    labels = np.array([line[0] == "1" for line in lines])
    expected = compute_expected_gauc(work.scores("local", data), labels, groups)
    assert evaluated["gauc"] == pytest.approx(expected, abs=0.05 if max_records < 3000 else 1e-6)
