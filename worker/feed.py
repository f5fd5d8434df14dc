"""One worker's batches: its blocks, read a window at a time, shuffled and cut."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardfm.core.batch import Batch, make_batch
from shardfm.core.rows import Rows, concatenate
from shardfm.core.store import EPOCH_END, Order, Place, Window
from shardfm.ps.client.protocol import ShardLike
from shardfm.worker.ahead import Ahead
from shardfm.worker.blocks import Blocks
from shardfm.worker.cache import Cache
from shardfm.worker.plan import TrainingPlan
from shardfm.worker.schedule import REORDER, SHUFFLE

_VALIDATION_BLOCKS = 4  # blocks' worth of rows in a batch
_MOST_PADDING = 1.25


@dataclass
class Turn:
    step: int
    place: Place  # where this batch starts
    batch: Batch | None  # None at the epoch's end


class Feed:
    def __init__(self, plan: TrainingPlan, worker: int, cache: Cache, ahead: Ahead) -> None:
        self._plan, self._worker, self._cache, self._ahead = plan, worker, cache, ahead
        self._schedule = plan.schedule
        self._blocks_of = functools.cache(plan.schedule.blocks_of)
        self.blocks = Blocks(plan, cache)

    def training(self, order: Order, coordinator: ShardLike) -> Iterator[Turn]:
        """This worker's turns in an epoch, from wherever the order says that it stood."""
        schedule, worker = self._schedule, self._worker
        start = order.resume.by_worker[worker] if order.resume else Place()
        steps: Iterator[int]
        if schedule.queued:
            steps = itertools.count(start.turn)
            sizes = iter(lambda: schedule.free_turn_rows(order.rows_seen + coordinator.rows), None)
            taken = (
                coordinator.take(worker, order.epoch, n) for n in itertools.count(start.window)
            )
            windows: Iterable[Window] = iter(taken.__next__, None)
        else:
            turns = functools.partial(schedule.turns, worker, order.rows_seen)
            steps = (step for step, _ in itertools.islice(turns(), start.turn, None))
            sizes = (size for _, size in itertools.islice(turns(), start.turn, None))
            count = len(schedule.windows(worker, self._blocks_of(worker)))
            windows = (Window(worker, position) for position in range(start.window, count))

        prepare = functools.partial(self._preparer(order), sizes)
        done, turn, skipped = start.window, start.turn, start.skipped
        rows = start.rows
        firsts = itertools.chain([rows], itertools.repeat(0))
        for blocks, batches in self._ahead.map(prepare, zip(windows, firsts, strict=False)):
            for batch in batches:
                yield Turn(next(steps), Place(done, rows, turn, skipped), batch)
                rows, turn = rows + len(batch), turn + 1
            done, rows, skipped = done + 1, 0, skipped + self.blocks.bad_training.within(blocks)
        yield Turn(EPOCH_END, Place(done, 0, turn, skipped), None)

    def _preparer(
        self, order: Order
    ) -> Callable[[Iterator[int], tuple[Window, int]], tuple[list[int], Iterator[Batch]]]:
        """A function that gives a window's blocks, and its batches from a given row on."""
        schedule, cache = self._schedule, self._cache
        settled = schedule.settled(order.rows_seen)
        shuffle_number = 0 if settled else order.epoch + 1

        @functools.cache
        def dealt(owner: int) -> tuple[list[np.ndarray], np.ndarray, Any]:
            windows = schedule.windows(owner, self._blocks_of(owner))
            reorder = schedule.random(REORDER, order.epoch, owner)
            return windows, reorder.permutation(len(windows)), reorder.bit_generator

        def prepare(
            sizes: Iterator[int], start: tuple[Window, int]
        ) -> tuple[list[int], Iterator[Batch]]:
            (owner, position), first = start
            windows, numbers, reorder = dealt(owner)
            number = int(numbers[position])
            blocks, key = windows[number].tolist(), (owner, "batches", number)
            if (batches := cache.get(key) if settled else None) is None:
                keep, keep_held = not (settled or order.last), (owner, "validation", 0) not in cache
                rows = self.blocks.training_rows(blocks, keep=keep, keep_held=keep_held)
                random = schedule.random(SHUFFLE, shuffle_number, owner, number)
                if not settled:  # Out of step, a batch's size is known only when its turn comes.
                    cut = _cut(rows, random, sizes, first, schedule.window_rows)
                    return blocks, cut if schedule.queued else _handing_over(list(cut))
                full = itertools.repeat(schedule.full_turn_rows)
                batches = list(_cut(rows, random, full, 0, schedule.window_rows))
                if not order.last:
                    cache.put(key, batches)
            shuffled = np.random.Generator(reorder.jumped(position)).permutation(len(batches))
            ends = np.cumsum([len(batches[i]) for i in shuffled])
            return blocks, _handing_over([batches[i] for i in shuffled[ends > first]])

        return prepare

    def validation(self, order: Order) -> Iterator[Batch]:
        plan, worker = self._plan, self._worker
        if plan.validation is not None:
            count = -(-len(plan.validation) // self._schedule.block_rows)
            blocks, share = np.arange(worker, count, self._schedule.workers), 1.0
        elif plan.validation_ratio:
            blocks, share = self._blocks_of(worker), plan.validation_ratio
        else:
            return iter(())
        size = int(_VALIDATION_BLOCKS / share)

        def prepare(number: int) -> Batch:
            key = (worker, "validation", number)
            if (batches := self._cache.get(key)) is None:
                mine = blocks[number * size : (number + 1) * size].tolist()
                batches = [make_batch(concatenate(list(map(self.blocks.validation_rows, mine))))]
                if not order.last:
                    self._cache.put(key, batches)
            return batches[0]

        return self._ahead.map(prepare, range(-(-len(blocks) // size)))


def _handing_over(batches: list[Batch]) -> Iterator[Batch]:
    """Each batch is freed once it has been used."""
    batches.reverse()
    while batches:
        yield batches.pop()


def _cut(
    rows: Rows, random: np.random.Generator, sizes: Iterator[int], first: int, as_if: int
) -> Iterator[Batch]:
    """Shuffle rows, or whole groups, into batches of up to `sizes` rows, none of them tiny.

    Nearly `as_if` rows make as many batches as those would, so that workers finish their windows
    in the same step. Otherwise each would wait in turn while another reads.
    """
    if len(rows.groups):
        starts = rows.group_starts()
        shuffled = random.permutation(len(starts))
        lengths = np.diff(starts, append=len(rows))[shuffled]
        ends = np.cumsum(lengths)
        order = np.repeat(starts[shuffled] - (ends - lengths), lengths) + np.arange(len(rows))
    else:
        order, ends = random.permutation(len(rows)), np.arange(1, len(rows) + 1)
    padded = as_if if len(rows) < as_if <= len(rows) * _MOST_PADDING else len(rows)
    while left := len(rows) - first:
        batches_left = -(-left * padded // (len(rows) * next(sizes)))
        stop = int(ends[ends.searchsorted(first + -(-left // batches_left))])
        yield make_batch(rows, order[first:stop])
        first = stop
