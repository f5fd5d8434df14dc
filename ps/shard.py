"""One shard of a job: its table, and the order in which workers may read and change it."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from msgspec.structs import replace

from shardfm.core import metrics
from shardfm.core.errors import Diverged, Lost, ShardfmError, describe, may_pass
from shardfm.core.metrics import Report
from shardfm.core.sharding import Loading, ShardSpec, Snapshot
from shardfm.core.storage import Location
from shardfm.core.store import EPOCH_END, Order, Place, Places, Push, Weights, Window
from shardfm.ps import persist
from shardfm.ps.client.protocol import JobEnded, Status
from shardfm.ps.inbox import Inbox, Step
from shardfm.ps.queue import WindowQueue
from shardfm.ps.table import Table


class NotYet(Exception):
    """What the call waits for has not happened within the shard's patience. Call again."""


class Shard:
    """A step is applied by the first call that needs its result. A push never waits."""

    def __init__(self, spec: ShardSpec, number: int, patience: float | None = None) -> None:
        self.spec, self.number = spec, number
        self.table = Table(spec, number)
        self.rows = 0  # applied in this epoch
        self.total_rows, self.waited_seconds = 0, 0.0
        self._patience = patience
        self._lock = threading.Lock()
        self._moved = threading.Condition(self._lock)  # The clocks, or the table's users.
        self._news = threading.Condition(self._lock)  # Orders and reports: rare, so kept apart.
        self._order = Order(epoch=-1)
        self._inbox = Inbox([Place()] * spec.workers, spec.staleness, EPOCH_END)
        self._queue = WindowQueue(spec.workers, 0)
        self._reports: dict[int, Report] = {}
        self._readers = 0
        self._writing = False
        self._held_for: str | None = None
        self._running: set[str] = set()
        self._done: dict[str, Any] = {}
        self._ended: tuple[type[ShardfmError], str] | None = None

    def _wait(
        self, on: threading.Condition, ready: Callable[[], bool], limit: float | None
    ) -> bool:
        arrived = on.wait_for(lambda: self._ended is not None or ready(), limit)
        if self._ended is not None:
            kind, reason = self._ended
            raise kind(reason)
        return arrived

    @contextmanager
    def _after(self, ready: Callable[[], bool], take: Callable[[], list[Step]]) -> Iterator[None]:
        """Apply some steps, and hold the table as it then stands. Many may read it at once."""
        started = time.perf_counter()
        with self._lock:
            arrived = self._wait(self._moved, lambda: not self._writing and ready(), self._patience)
            self.waited_seconds += time.perf_counter() - started
            if not arrived:
                raise NotYet
            due = take()
            self._writing = bool(due)
            self._readers += 1
        try:
            if due:
                self._apply(due)
            yield
        finally:
            with self._lock:
                self._readers -= 1
                if not self._readers:
                    self._moved.notify_all()

    def _reading(self, step: int) -> Any:
        def ready() -> bool:
            blocked = self._held_for or (self._readers and self._inbox.has_due(step))
            return self._inbox.allows(step) and not blocked

        return self._after(ready, lambda: self._inbox.take_due(step))

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Nobody may read a table that was left half changed."""
        try:
            yield
        except NotYet:
            raise
        except Exception as error:
            self.end(describe(error), may_pass(error))
            raise

    def _apply(self, steps: list[Step]) -> None:
        order = self._order
        with self._all_or_nothing():
            while steps:
                pushes = steps.pop(0)
                rows = sum(push.rows for push in pushes)
                self.table.apply(pushes, order, order.rows_seen + self.rows)
                self.rows += rows
                self.total_rows += rows
            if min(self._inbox.applied) == EPOCH_END:
                self.table.end_epoch()
        self._end_writing()

    def _end_writing(self) -> None:
        with self._lock:
            self._writing = False
            self._moved.notify_all()

    def pull(
        self, keys: np.ndarray, step: int, weights: Weights, packed: bool = False
    ) -> Iterable[None]:
        with self._reading(step):
            self.table.read(keys, weights, packed)
        return ()

    def push(self, push: Push) -> None:
        for name, gradient in push.gradients.items():
            if not math.isfinite(np.vdot(gradient, gradient)):  # Optimizers square it.
                raise Diverged(f"a gradient of the {name} weights is not finite")
        with self._lock:
            self._wait(self._moved, lambda: True, 0)
            slowest = self._inbox.slowest
            current = (push.attempt, push.epoch) == (self.spec.attempt, self._order.epoch)
            moved = current and self._inbox.accept(push)
            if moved and (self._inbox.slowest > slowest or self._held_for):
                self._moved.notify_all()

    def take(self, worker: int, epoch: int, number: int) -> Window | None:
        with self._lock:
            return self._queue.take(worker, number) if epoch == self._order.epoch else None

    def report(self, worker: int, epoch: int, report: Report) -> None:
        report.validation.groups.compact(self.spec.workers)
        with self._lock:
            if epoch == self._order.epoch:
                self._reports.setdefault(worker, report)
                self._news.notify_all()

    def next_order(self, after_epoch: int) -> Order:
        with self._lock:
            if not self._wait(self._news, lambda: self._order.epoch > after_epoch, self._patience):
                raise NotYet
            return self._order

    def begin(self, order: Order) -> None:
        if order.epoch > self._order.epoch:
            self._once(f"epoch {order.epoch}", lambda: self._begin(order))

    def _begin(self, order: Order) -> None:
        places = order.resume or Places((Place(),) * self.spec.workers)
        with self._reading(EPOCH_END):
            self.table.begin_epoch(order)
            with self._lock:
                self._inbox = Inbox(places.by_worker, self.spec.staleness)
                self._queue = WindowQueue(self.spec.workers, order.windows_each, places.takers)
                self.rows = places.rows
                self._order = replace(order, resume=order.resume and Places(places.by_worker))
                self._reports = {}
                self._news.notify_all()

    def status(self, wait_seconds: float) -> Status:
        workers = range(self.spec.workers)
        with self._lock:
            if not self._wait(self._news, lambda: len(self._reports) == len(workers), wait_seconds):
                return Status(self.rows, self.table.steps)
            reports = [self._reports[worker] for worker in workers]
        training = metrics.merge(report.training for report in reports)
        validation = metrics.merge(report.validation for report in reports)
        with self._reading(EPOCH_END):
            return Status(self.rows, self.table.steps, Report(training, validation))

    def _once[T](self, name: str, work: Callable[[], T]) -> T:
        """A call that is repeated, even while the first still runs, gets the first one's answer."""
        with self._lock:
            if not self._wait(self._news, lambda: name not in self._running, self._patience):
                raise NotYet
            if name in self._done:
                return self._done[name]
            self._running.add(name)
        try:
            with self._all_or_nothing():
                self._done[name] = work()
            return self._done[name]
        finally:
            with self._lock:
                self._running.remove(name)
                self._news.notify_all()

    def hold(self, target: str) -> list[int]:
        with self._lock:
            self._wait(self._moved, lambda: True, 0)
            if target not in self._done and target not in self._running:
                self._held_for = target
            return list(self._inbox.applied)

    def save(self, target: str, clocks: Sequence[int] = ()) -> Snapshot:
        def between_epochs() -> Snapshot:
            with self._reading(EPOCH_END):
                return persist.save(self.table, self.number, Location.of(target), settle=True)

        def within_epoch() -> Snapshot:
            with self._after(
                lambda: not self._readers and self._inbox.has_reached(clocks),
                lambda: self._inbox.take_before(clocks),
            ):
                snapshot = persist.save(self.table, self.number, Location.of(target), settle=False)
                with self._lock:
                    places = Places(tuple(self._inbox.places), tuple(self._queue.takers))
                    self._held_for = None
                return replace(snapshot, places=places if self.number == 0 else None)

        return self._once(target, within_epoch if clocks else between_epochs)

    def load(self, loading: Loading) -> None:
        def fill() -> None:
            with self._lock:  # Arrays move as they grow, so nobody may read them meanwhile.
                if not self._wait(self._moved, lambda: not self._readers, self._patience):
                    raise NotYet
                self._writing = True
            persist.load(self.table, self.number, loading)
            self._end_writing()

        if self._order.epoch >= 0 and "load" not in self._done:
            raise ShardfmError(f"server {self.number} already holds weights for this job")
        self._once("load", fill)

    def end(self, reason: str, lost: bool = False) -> None:
        with self._lock:
            self._ended = self._ended or (Lost if lost else JobEnded, reason)
            self._moved.notify_all()
            self._news.notify_all()
