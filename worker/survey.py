"""What a bounded sample from across the input says about it."""

from dataclasses import dataclass

import numpy as np
import xxhash

from shardfm.core.batch import make_batch
from shardfm.core.features.negatives import pool_of
from shardfm.core.rows import Rows, concatenate
from shardfm.worker.input.source import Source

_PLACES = 64
_PLACE_ENTRIES = 20_000
_MAX_PLACE_ROWS = 512
_POOL_ROWS = 8192


def sample_spans(rows: int, row_entries: float) -> list[tuple[int, int]]:
    """Evenly spaced spans of rows, which cover the whole of a small input."""
    length = int(np.clip(_PLACE_ENTRIES / max(row_entries, 1), 1, _MAX_PLACE_ROWS))
    if rows <= length * _PLACES:
        return [(first, min(rows, first + 8 * length)) for first in range(0, rows, 8 * length)]
    firsts = [(rows - length) * place // (_PLACES - 1) for place in range(_PLACES)]
    return [(first, first + length) for first in firsts]


@dataclass(frozen=True)
class Survey:
    rows: int
    complete: bool  # The sample is the whole input.
    weight: float  # of the sample, in units of its mean row
    label_mean: float
    label_deviation: float
    row_entries: float
    grouped: bool
    fingerprint: str
    fields: int  # as many as rows name; if they name none, the commonest length of a row
    sampled: int  # rows
    keys: int  # in the sample
    lone_keys: int  # those that it has only once
    median_weight: float  # of the sample's rows with a positive weight
    group_count: int  # in the sample; a row without a group is its own
    sample: Rows

    def estimate_mean_label(self, classifies: bool, negative_rate: float = 1.0) -> float:
        """After keeping `negative_rate` of the negatives. Smoothed, as a class may be absent."""
        if not classifies:
            return self.label_mean
        positives = self.label_mean * self.weight + 0.5
        negatives = (1 - self.label_mean) * self.weight + 0.5
        return positives / (positives + negatives * negative_rate)


def _count_fields(sample: Rows) -> int:
    if len(sample.fields):
        return int(sample.fields.max()) + 1
    return int(np.bincount(np.diff(sample.offsets), minlength=1).argmax())


def survey(source: Source) -> Survey:
    head = source.read(0, 8).rows
    spans = sample_spans(len(source), len(head.keys) / max(len(head), 1))
    sample = concatenate([source.read(*span).rows for span in spans])
    labels = sample.labels.astype(np.float64)
    weights = sample.weights.astype(np.float64) if len(sample.weights) else np.ones(len(sample))
    total = max(weights.sum(), 1e-300)
    mean = float((labels * weights).sum() / total)
    digest = xxhash.xxh3_64(str(len(source)).encode())
    for array in (sample.keys, sample.values, sample.labels):
        digest.update(array.tobytes())
    counts = make_batch(sample).counts
    positive_weights = weights[weights > 0] if weights.any() else np.ones(1)
    return Survey(
        rows=len(source),
        complete=sum(stop - first for first, stop in spans) == len(source),
        weight=float(np.count_nonzero(weights)),
        label_mean=mean,
        label_deviation=float(((labels - mean) ** 2 * weights).sum() / total) ** 0.5,
        row_entries=len(sample.keys) / max(len(sample), 1),
        grouped=bool(len(sample.groups)),
        fingerprint=digest.hexdigest(),
        fields=_count_fields(sample),
        sampled=max(len(sample) // source.copies, 1),
        keys=len(counts),
        lone_keys=int(np.count_nonzero(counts == 1)),
        median_weight=float(np.quantile(positive_weights, 0.5, method="lower")),
        group_count=len(np.unique(sample.groups)) or len(sample),
        sample=sample,
    )


def hash_rows(source: Source, first: int, stop: int) -> bytes:
    """A digest of everything that training reads in these rows."""
    digest = xxhash.xxh3_64()
    for start in range(first, min(stop, len(source)), _POOL_ROWS):
        rows = source.read(start, min(start + _POOL_ROWS, stop)).rows
        for array in vars(rows).values():
            digest.update(array.tobytes())
    return digest.digest()


def distinct_keys(source: Source, first: int, stop: int, field: int) -> np.ndarray:
    """The keys that one of a table's columns has in these rows."""
    found = [np.empty(0, np.uint64)]
    for start in range(first, min(stop, len(source)), _POOL_ROWS):
        rows = source.read(start, min(start + _POOL_ROWS, stop)).rows
        found.append(rows.keys[rows.offsets[:-1] + np.uint32(field)])
        if (len(found) - 1) * _POOL_ROWS > len(found[0]):
            found = [pool_of(np.concatenate(found))]
    return pool_of(np.concatenate(found))
