"""Statistics of a table's columns in the training sample: the profile, and label leakage."""

import itertools
from collections.abc import Sequence

import numpy as np

from shardfm.core.batch import make_batch
from shardfm.core.features import cells
from shardfm.core.features.spec import Schema
from shardfm.core.profile import ColumnProfile
from shardfm.core.rows import Rows

_MIN_RAREST_KEYS, _MIN_RAREST_SHARE = 16, 0.1
_MAX_REFERENCE_KEYS, _MAX_TOTAL_REFERENCE_KEYS = 128, 1 << 14
_MIN_LEAKAGE_ROWS, _MAX_LEAKAGE_ROWS = 100, 8192
# The correlation with the label from which one column is implausibly good.
_CLASS_LEAKAGE_CORRELATION, _NUMBER_LEAKAGE_CORRELATION = 0.65, 0.95


def _list_fields(schema: Schema) -> list[tuple[str, str]]:
    """Each field's name and role."""
    fields: list[tuple[str, str]] = [(column.name, column.role) for column in schema.columns]
    return fields + [("*".join(cross), "cross") for cross in schema.crosses]


def _select_reference_keys(
    keys: np.ndarray, counts: np.ndarray, limit: int
) -> tuple[np.ndarray, np.ndarray]:
    """An unseen value resembles its column's rarest values, so only those keep their counts.

    They must hold a share of the entries: a model is not fitted to a tail of a few rows.
    A column with at most `limit` keys lists all, so that a key whose weight is 0 stays known.
    """
    sorted_counts = np.sort(counts)
    share_key_count = 1 + sorted_counts.cumsum().searchsorted(_MIN_RAREST_SHARE * counts.sum())
    max_count = 2 * sorted_counts[: max(_MIN_RAREST_KEYS, share_key_count)].max(initial=0)
    counts = counts * (counts <= max_count)
    if len(keys) <= limit:
        return keys, counts
    # Systematic sampling in proportion to the counts, over keys in the order of their hashes.
    draws = (np.arange(limit) + 0.5) / limit * counts.sum()
    return np.unique(keys[counts.cumsum().searchsorted(draws)], return_counts=True)


def build_profile(schema: Schema, sample: Rows) -> tuple[ColumnProfile, ...]:
    batch, fields = make_batch(sample.spelt_out()), _list_fields(schema)
    key_fields = np.empty(len(batch.keys), np.uint16)
    key_fields[batch.index] = batch.fields
    order = key_fields.argsort(kind="stable")
    bounds = key_fields[order].searchsorted(np.arange(len(fields) + 1))
    limit = min(
        max(_MAX_TOTAL_REFERENCE_KEYS // len(fields), _MIN_RAREST_KEYS), _MAX_REFERENCE_KEYS
    )
    missing_keys = cells.missing_keys(np.array([cells.salt_for(name) for name, _ in fields]))
    text_rules = {column.name: schema.get_text_rules(column) for column in schema.columns}
    profile = []
    for (name, role), missing_key, (start, stop) in zip(
        fields, missing_keys, itertools.pairwise(bounds), strict=True
    ):
        keys, counts = batch.keys[order[start:stop]], batch.counts[order[start:stop]]
        entry_count = max(int(counts.sum()), 1)
        reference_keys, reference_counts = _select_reference_keys(keys, counts, limit)
        if role == "value":  # Its only other key means missing, which scores as the mean value: 0.
            reference_counts = np.zeros_like(reference_counts)
        profile.append(
            ColumnProfile(
                name,
                role,
                int(missing_key),
                missing_share=int(counts[keys == missing_key].sum()) / entry_count,
                unseen_share=int(np.count_nonzero(counts == 1)) / entry_count,
                reference_keys=reference_keys.astype("<u8").tobytes(),
                reference_counts=reference_counts.astype("<u4").tobytes(),
                text_rules=text_rules.get(name, 0),
            )
        )
    return tuple(profile)


def list_linear_only_keys(schema: Schema, profile: Sequence[ColumnProfile]) -> np.ndarray:
    """The weekdays of dates that span under two weeks, and so have no `period` feature.

    Each such weekday is a single date, so its interactions would fit that date's noise.
    """
    long_sources = {column.source for column in schema.columns if column.calendar_part == "period"}
    keys = (
        column_profile.reference_keys
        for column, column_profile in zip(schema.columns, profile, strict=False)
        if column.calendar_part == "weekday" and column.source not in long_sources
    )
    return np.frombuffer(b"".join(keys), "<u8")


def find_leaking_columns(schema: Schema, sample: Rows, classifies: bool) -> dict[str, float]:
    """The columns that alone predict the label, with their correlations with it.

    Each row is predicted by a ridge regression on its key, fitted to all other rows.
    """
    if len(sample) < _MIN_LEAKAGE_ROWS:
        return {}
    stride = -(-len(sample) // _MAX_LEAKAGE_ROWS)
    batch = make_batch(sample.take(np.arange(0, len(sample), stride)).spelt_out())
    labels = batch.labels - batch.labels.mean(dtype=np.float64)
    entry_labels = np.repeat(labels, np.diff(batch.offsets))
    values = batch.values.astype(np.float64)
    products, squares = (
        np.bincount(batch.index, terms)[batch.index] - terms
        for terms in (values * entry_labels, values * values)
    )
    predictions = values * products / (squares + 1)
    covariances, variances, label_variances = (
        np.bincount(batch.fields, terms)
        for terms in (predictions * entry_labels, predictions**2, entry_labels**2)
    )
    correlations = covariances / np.maximum(np.sqrt(variances * label_variances), 1e-300)
    threshold = _CLASS_LEAKAGE_CORRELATION if classifies else _NUMBER_LEAKAGE_CORRELATION
    pairs = zip(schema.columns, correlations.tolist(), strict=False)  # Crosses are left out.
    return {column.name: correlation for column, correlation in pairs if correlation >= threshold}
