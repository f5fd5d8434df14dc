"""A worker's blocks as rows: read, split into training and validation, and cached."""

from collections.abc import Iterable

import numpy as np

from shardfm.core.keys import salt_of, uniform
from shardfm.core.rows import Rows, concatenate
from shardfm.worker.cache import Cache
from shardfm.worker.input.source import Block, Source
from shardfm.worker.plan import TrainingPlan
from shardfm.worker.schedule import SAMPLING

_VALIDATION_SALT = np.uint64(0x5EED)  # Not from the seed: runs are compared on the same rows.


class _BadRows:
    """Counted by block, because a block may be read more than once."""

    def __init__(self) -> None:
        self._counts: dict[int, int] = {}
        self.total = 0

    def note(self, source: Source, block: int, skipped: np.ndarray) -> None:
        if len(skipped) and block not in self._counts:
            self._counts[block] = len(skipped)
            self.total += len(skipped)
            source.check_skipped(self.total, int(skipped[0]))

    def within(self, blocks: Iterable[int]) -> int:
        return sum(self._counts.get(block, 0) for block in blocks)


class Blocks:
    def __init__(self, plan: TrainingPlan, cache: Cache) -> None:
        self._plan, self._cache = plan, cache
        self._sampling_salt = salt_of(plan.schedule.seed, SAMPLING)
        self.bad_training, self.bad_validation = _BadRows(), _BadRows()

    def _read(self, source: Source, block: int, grouped: bool, bad: _BadRows) -> Block:
        size = self._plan.schedule.block_rows
        read = (source.read_groups if grouped else source.read)(block * size, (block + 1) * size)
        bad.note(source, block, read.skipped)
        return read

    def _split(self, block: int) -> tuple[Rows, Rows]:
        """A block's training rows, and those held out."""
        plan = self._plan
        read = self._read(plan.training, block, plan.grouped, self.bad_training)
        read.rows.weights = read.rows.weights / np.float32(plan.weight_unit)
        if not plan.validation_ratio and plan.negative_rate == 1:
            return read.rows, Rows.empty()
        rows, numbers = read.rows, read.numbers.astype(np.uint64)
        drawn_by = rows.groups if len(rows.groups) else numbers
        draws = uniform(drawn_by, _VALIDATION_SALT) - plan.fold * plan.validation_ratio
        held = (draws >= 0) & (draws < plan.validation_ratio)
        kept = ~held
        if plan.negative_rate < 1:
            kept &= (rows.labels > 0) | (uniform(numbers, self._sampling_salt) < plan.negative_rate)
        held_rows = rows.take(np.flatnonzero(held)) if held.any() else Rows.empty()
        return rows.take(np.flatnonzero(kept)), held_rows

    def training_rows(self, window: list[int], *, keep: bool, keep_held: bool) -> Rows:
        """Kept in one piece, so that the window's batches can later take its place in memory."""
        key = ("rows", *window)
        if cached := self._cache.get(key, release=not keep):
            return cached[0]
        parts = []
        for block in window:
            rows, held = self._split(block)
            parts.append(rows)
            if self._plan.validation_ratio and keep_held:
                self._cache.put(("held", block), [held])
        rows = concatenate(parts)
        if keep:
            self._cache.put(key, [rows])
        return rows

    def validation_rows(self, block: int) -> Rows:
        if (source := self._plan.validation) is not None:
            return self._read(source, block, source.grouped, self.bad_validation).rows
        cached = self._cache.get(("held", block), release=True)
        return cached[0] if cached else self._split(block)[1]
