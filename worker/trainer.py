"""The worker loop, the same on a thread and on an executor."""

import heapq
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import numpy as np
from msgspec.structs import replace

from shardfm.core import passes
from shardfm.core.batch import Batch
from shardfm.core.centring import LONG_ROW_ENTRIES, Centred
from shardfm.core.losses import loss_of
from shardfm.core.memory import recycling
from shardfm.core.metrics import Report, Tally
from shardfm.core.store import EPOCH_END, Order, Push, Store, Weights
from shardfm.ps.client.protocol import ShardLike
from shardfm.worker.ahead import Ahead
from shardfm.worker.cache import Cache
from shardfm.worker.feed import Feed, Turn
from shardfm.worker.plan import TrainingPlan
from shardfm.worker.validation import Validator

_NO_INDICES = np.empty(0, np.int64)
_DROPOUT = 0xD809  # Keeps its draws apart from those of the schedule.


class Worker:
    def __init__(self, plan: TrainingPlan, number: int, feed: Feed, store: Store) -> None:
        self._plan, self._number, self._feed, self._store = plan, number, feed, store
        self._validator, loss = Validator(plan, number, store), loss_of(plan.model)
        swings = plan.servers.staleness or plan.schedule.row_entries > LONG_ROW_ENTRIES
        self._training_loss = Centred(**vars(loss)) if swings else loss

    def epoch(self, order: Order, coordinator: ShardLike) -> Iterator[int]:
        """Train and validate, yielding each step's number just before waiting for its weights."""
        report = Report(Tally(), Tally())
        if order.resume:
            report.training.sums.update(order.resume.by_worker[self._number].sums)
        turns = self._feed.training(order, coordinator)
        turn = next(turns)
        if turn.step > 0:
            self._store.push(_sealed(self._blank_push(order, 0), turn, report.training))
        while (batch := turn.batch) is not None:
            if self._plan.schedule.looks_ahead(order.rows_seen + coordinator.rows):
                turn = self._train_ahead(order, turn, turns, report.training)
                break
            yield turn.step
            push = self._blank_push(order, turn.step)
            self._learn(*self._pull(batch, turn.step), push, report.training)
            turn = next(turns)
            self._store.push(_sealed(push, turn, report.training))

        yield EPOCH_END
        self._validator.validate(self._feed.validation(order), report.validation)
        report.training.sums["skipped"] = turn.place.skipped
        report.validation.sums["skipped"] = self._feed.blocks.bad_validation.total
        coordinator.report(self._number, order.epoch, report)

    def _train_ahead(self, order: Order, turn: Turn, turns: Iterator[Turn], tally: Tally) -> Turn:
        """While a step is computed, push the one before and pull for the next. Returns the end."""

        def pulled(turn: Turn) -> tuple[Turn, tuple[Batch, Weights] | None]:
            return turn, None if turn.batch is None else self._pull(turn.batch, turn.step)

        def exchange(push: Push | None) -> tuple[Turn, tuple[Batch, Weights] | None]:
            if push:
                self._store.push(push)
            return pulled(next(turns))

        push, (turn, ready) = None, pulled(turn)
        calls = ThreadPoolExecutor(1, "shardfm-ahead")
        try:
            while ready:
                coming, push = calls.submit(exchange, push), self._blank_push(order, turn.step)
                self._learn(*ready, push, tally)
                turn, ready = coming.result()
                push = _sealed(push, turn, tally)
        finally:  # After a failure, the call under way returns only once the job has been ended.
            calls.shutdown(wait=False)
        if push:
            self._store.push(push)
        return turn

    def _blank_push(self, order: Order, step: int) -> Push:
        return Push(self._number, order.epoch, step, step, self._plan.servers.attempt)

    def _pull(self, batch: Batch, step: int) -> tuple[Batch, Weights]:
        batch = passes.prepare(self._plan.model, batch)
        return batch, self._store.pull(batch.keys, step)

    def _learn(self, batch: Batch, weights: Weights, push: Push, tally: Tally) -> None:
        """Forward and backward. The result goes into `push`."""
        model = self._plan.model
        stream = self._plan.schedule.seed, _DROPOUT, push.epoch, push.step, self._number
        losses, push.gradients = passes.learn(model, self._training_loss, batch, weights, stream)
        squares = np.square(batch.labels, dtype=np.float64)
        tally.count(batch.weights, loss=losses, label=batch.labels, squared_label=squares)
        push.rows, push.weight = len(batch), len(batch)
        push.keys, push.counts = batch.keys, batch.counts
        if len(batch.weights):
            push.weight = float(batch.weights.sum(dtype=np.float64))
            push.exposures = batch.exposures()
        if len(indices := self._find_linear_only_keys(batch)):
            # A key that is never counted is never given an embedding.
            push.exposures = push.exposures if len(push.exposures) else batch.counts.astype("f4")
            push.counts = batch.counts.copy()
            push.counts[indices] = 0

    def _find_linear_only_keys(self, batch: Batch) -> np.ndarray:
        """Indices into `batch.keys`: those of crosses, and the plan's `linear_only_keys`."""
        schema, indices = self._plan.training.spec.schema, _NO_INDICES
        if len(keys := self._plan.linear_only_keys):
            indices = np.minimum(batch.keys.searchsorted(keys), len(batch.keys) - 1)
            indices = indices[batch.keys[indices] == keys]
        if schema and schema.crosses and len(batch.fields):
            indices = np.r_[indices, batch.index[batch.fields >= len(schema.columns)]]
        return indices


def _sealed(push: Push, following: Turn, tally: Tally) -> Push:
    """Add what comes next, which is all that a checkpoint needs to know of a worker."""
    push.next_step, push.place = following.step, replace(following.place, sums=dict(tally.sums))
    return push


@contextmanager
def feeds(
    plan: TrainingPlan, numbers: Sequence[int], threads: int, cores_busy: bool = False
) -> Iterator[list[Feed]]:
    """The feeds of the workers in one process, which share a cache and reading threads."""
    with ExitStack() as stack:
        cache = stack.enter_context(closing(Cache(plan.cache)))
        helpers = ThreadPoolExecutor(threads, "shardfm-read")
        stack.callback(helpers.shutdown, cancel_futures=True)
        yield [Feed(plan, number, cache, Ahead(helpers, cores_busy)) for number in numbers]


def run_workers(workers: Sequence[Worker], coordinator: ShardLike) -> None:
    """Run workers on this thread until told to stop.

    The one with the earliest step goes first, so it never waits for another of them. Workers
    that do not keep step need a thread each.
    """
    order = coordinator.next_order(-1)
    with recycling(), np.errstate(all="ignore"):  # Servers refuse what has overflowed, with advice.
        while not order.stop:
            for _ in heapq.merge(*(worker.epoch(order, coordinator) for worker in workers)):
                pass
            order = coordinator.next_order(order.epoch)
