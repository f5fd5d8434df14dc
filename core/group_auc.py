"""Group AUC over all rows of each group, in any row order and in bounded memory."""

from dataclasses import dataclass, field

import numpy as np

from shardfm.core.keys import mix

MAX_RECORDS = 1 << 21
# `weight` is negated for a negative row.
RECORD_DTYPE = np.dtype([("hash", "<u8"), ("score", "<f4"), ("weight", "<f4")])
_SCORE_STEP = np.float32(1 / 64)
_MAX_IMBALANCE = 4  # A partition may keep this multiple of an equal share of MAX_RECORDS.


def _find_run_starts(*columns: np.ndarray) -> np.ndarray:
    """A mask of the elements that differ from their predecessor in any of `columns`."""
    is_start = np.ones(len(columns[0]), bool)
    is_start[1:] = np.any([column[1:] != column[:-1] for column in columns], axis=0)
    return is_start


def _aggregate_records(records: np.ndarray) -> np.ndarray:
    """One record for each group, score and class, sorted in that order."""
    records = records.take(np.lexsort((records["weight"] > 0, records["score"], records["hash"])))
    starts = np.flatnonzero(
        _find_run_starts(records["hash"], records["score"], records["weight"] > 0)
    )
    aggregated = records.take(starts)
    aggregated["weight"] = np.add.reduceat(records["weight"], starts, dtype=np.float64)
    return aggregated


@dataclass
class GroupScores:
    """The scores of each group's rows: all of them, up to MAX_RECORDS rows.

    Past that, scores are rounded to _SCORE_STEP, which bounds the records of one group, and only
    the groups with the lowest hashes are kept, each with all of its rows. What is kept does not
    depend on the order of additions and merges.
    """

    chunks: list[np.ndarray] = field(default_factory=list)
    max_hash: int = 2**64 - 1
    is_estimate: bool = False
    _record_count: int = field(init=False)

    def __post_init__(self) -> None:
        self._record_count = sum(map(len, self.chunks))

    def add_rows(
        self, scores: np.ndarray, labels: np.ndarray, weights: np.ndarray, groups: np.ndarray
    ) -> None:
        records = np.empty(len(groups), RECORD_DTYPE)
        records["hash"], records["score"] = mix(groups), scores
        records["weight"] = np.where(labels > 0, weights, -weights)
        self.merge(GroupScores([records.compress(records["weight"] != 0)]))

    def merge(self, other: GroupScores) -> None:
        self.max_hash = min(self.max_hash, other.max_hash)
        self.is_estimate |= other.is_estimate
        for chunk in other.chunks:
            self.chunks.append(chunk.compress(chunk["hash"] <= self.max_hash))
            self._record_count += len(self.chunks[-1])
        if self._record_count > 1.5 * MAX_RECORDS:
            self.compact()

    def compact(self, partition_count: int = 1) -> np.ndarray:
        """Enforce the record limit, and return the records.

        As one of `partition_count` partitions that one process will hold at once, keep fewer.
        """
        limit = min(MAX_RECORDS, _MAX_IMBALANCE * MAX_RECORDS // partition_count)
        records = np.concatenate([np.empty(0, RECORD_DTYPE), *self.chunks])
        self.chunks = []
        self.is_estimate |= len(records) > limit
        if self.is_estimate:
            records["score"] = np.round(records["score"] / _SCORE_STEP) * _SCORE_STEP
            records = _aggregate_records(records.compress(records["hash"] <= self.max_hash))
        if len(records) > limit:
            hashes = records["hash"]
            self.max_hash = max(int(hashes[limit]) - 1, int(hashes[0]))  # At least one group.
            records = records.compress(hashes <= self.max_hash)
        self.chunks, self._record_count = [records], len(records)
        return records

    def compute_metrics(self, total_weight: float) -> dict[str, float | None]:
        """No metrics without groups. `total_weight` is that of all rows added."""
        records = _aggregate_records(self.compact())
        if not len(records):
            return {}
        starts = np.flatnonzero(_find_run_starts(records["hash"], records["score"]))
        positives, negatives = (
            np.add.reduceat(np.maximum(sign * records["weight"], 0), starts, dtype=np.float64)
            for sign in (1, -1)
        )
        group_ids = np.cumsum(_find_run_starts(records["hash"][starts])) - 1
        group_positives = np.bincount(group_ids, positives)
        group_negatives = np.bincount(group_ids, negatives)
        earlier_negatives = np.cumsum(group_negatives) - group_negatives
        lower_negatives = np.cumsum(negatives) - negatives / 2 - earlier_negatives[group_ids]
        pair_weights = group_positives * group_negatives
        is_mixed, group_weights = pair_weights > 0, group_positives + group_negatives
        aucs = (
            np.bincount(group_ids, positives * lower_negatives)[is_mixed] / pair_weights[is_mixed]
        )
        metrics: dict[str, float | None] = {
            "gauc": float(np.average(aucs, weights=group_weights[is_mixed])) if len(aucs) else None,
            "gauc.skipped": int((~is_mixed).sum()),
        }
        if self.is_estimate:
            metrics["gauc.sample.share"] = min(float(group_weights.sum()) / total_weight, 1.0)
        return metrics
