"""What a shard offers, whether it is in this process or behind gRPC."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from shardfm.core.errors import ShardfmError, describe, may_pass
from shardfm.core.metrics import Report
from shardfm.core.sharding import Loading, Snapshot
from shardfm.core.store import Order, Push, Weights, Window


class JobEnded(ShardfmError):
    """The job failed or was stopped elsewhere. The message is that of the first cause."""


@dataclass
class Status:
    rows: int  # applied in this epoch
    steps: int  # since the model began
    report: Report | None = None  # once every worker has finished the epoch


class ShardLike(Protocol):
    """Every shard takes pulls and pushes. Workers report to, and take orders from, shard 0."""

    rows: int  # applied in this epoch, as of the last pull

    def pull(self, keys: np.ndarray, step: int, weights: Weights) -> Iterable[None]:
        """Fill `weights`, once the steps before `step` are applied, as far as staleness asks.

        A remote shard does so as the result is iterated, with a pause after each request.
        """

    def push(self, push: Push) -> None: ...

    def take(self, worker: int, epoch: int, number: int) -> Window | None:
        """The worker's window `number` from the shared queue, unless that is empty."""

    def report(self, worker: int, epoch: int, report: Report) -> None: ...

    def next_order(self, after_epoch: int) -> Order: ...

    def begin(self, order: Order) -> None: ...

    def status(self, wait_seconds: float) -> Status: ...

    def hold(self, target: str) -> list[int]:
        """Apply nothing more until `target` is saved. Returns the workers' clocks, as applied."""

    def save(self, target: str, clocks: Sequence[int] = ()) -> Snapshot:
        """Write the table once the epoch has ended or, after `hold`, as it stands at `clocks`."""

    def load(self, loading: Loading) -> None: ...

    def end(self, reason: str, lost: bool = False) -> None:
        """Fail every call that waits, and every later one, with `Lost` or with `JobEnded`."""


def on_all[S, T](shards: Sequence[S], action: Callable[[S], T]) -> list[T]:
    """Call every shard at once. The first failure, or Ctrl-C, does not wait for the others."""
    threads = ThreadPoolExecutor(min(len(shards), 64), "shardfm-call")
    try:
        futures = [threads.submit(action, shard) for shard in shards]
        for future in as_completed(futures):
            future.result()
        return [future.result() for future in futures]
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def end_all(shards: Sequence[ShardLike], cause: BaseException | None = None) -> None:
    reason = "the job has ended" if cause is None else describe(cause)
    on_all(shards, lambda shard: shard.end(reason, cause is not None and may_pass(cause)))
