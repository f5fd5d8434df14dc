"""Local mode: any number of workers on one thread a core, with the shards in this process."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits

from shardfm.core.errors import OptionError, ShardfmError
from shardfm.core.memory import usable_memory
from shardfm.core.storage import Location
from shardfm.driver.options.table import Options
from shardfm.ps.client.protocol import ShardLike, end_all
from shardfm.ps.client.store import ShardedStore
from shardfm.ps.shard import Shard
from shardfm.worker.input.files import list_files
from shardfm.worker.plan import TrainingPlan
from shardfm.worker.trainer import Worker, feeds, run_workers


def core_count() -> int:
    return os.process_cpu_count() or 1


@contextmanager
def _running(
    loops: list[Callable[[], None]], shards: Sequence[ShardLike], connections: ExitStack
) -> Iterator[None]:
    """Run each loop on a thread. One that fails ends the job for all."""

    def run(loop: Callable[[], None]) -> None:
        try:
            loop()
        except BaseException as error:
            end_all(shards, error)
            if not isinstance(error, ShardfmError | OSError | MemoryError):
                raise

    with ThreadPoolExecutor(len(loops), "shardfm-worker") as threads:
        futures = [threads.submit(run, loop) for loop in loops]
        try:
            yield
        finally:
            end_all(shards)
            connections.close()  # Or workers would wait for a server that has stopped.
            for future in futures:
                future.result()  # A fault of ours keeps its traceback.


class LocalLauncher:
    name = "this machine"
    shares_disk = True

    def __init__(self, options: Options, threads: ThreadPoolExecutor) -> None:
        self._options, self._threads = options, threads
        self.clustered = bool(options.addresses)

    def layout(self) -> tuple[int, int]:
        options = self._options
        workers = options.workers or core_count()
        return workers, len(options.addresses) or options.servers or min(workers, core_count())

    def server_memory(self) -> int:
        return 0 if self._options.addresses else usable_memory() // self.layout()[1]

    def spread(
        self, function: Callable[..., Any], tasks: Sequence[tuple[Any, ...]]
    ) -> Iterable[Any]:
        futures = deque(self._threads.submit(function, *task) for task in tasks)
        try:
            while futures:
                yield futures[0].result()
                futures.popleft()
        except Exception:  # A task left running could write into a folder that is then deleted.
            wait([future for future in futures if not future.cancel()])
            raise
        finally:  # After Ctrl-C, long tasks stop when they find their folder gone.
            for future in futures:
                future.cancel()

    def fetch(self, path: str, as_table: bool, staging: Location) -> Sequence[Any]:
        list_files(path)  # Fails, and says why.
        return []

    def stage_frame(self, frame: Any, staging: Location) -> Sequence[Any]:
        raise OptionError("a Spark DataFrame cannot be read with angel.deploy.mode=LOCAL")

    @contextmanager
    def training(
        self, plan: TrainingPlan, folders: list[Location]
    ) -> Iterator[Sequence[ShardLike]]:
        spec = plan.servers
        threads = min(core_count(), spec.workers)
        shards: Sequence[ShardLike]
        with ExitStack() as stack, ExitStack() as connections:
            busy = threads == core_count() and not self._options.addresses
            opened = stack.enter_context(feeds(plan, range(spec.workers), threads, busy))
            all_feeds = list(enumerate(opened))
            if self._options.addresses:
                from shardfm.driver.launchers.remote import open_job
                from shardfm.ps.client.remote import connect
                from shardfm.worker.executor import run_remote_worker

                ticket, shards = stack.enter_context(open_job(self._options, spec))
                # These wait on the network, so each has its own thread.
                loops = [
                    partial(
                        run_remote_worker,
                        plan,
                        number,
                        feed,
                        connections.enter_context(connect(ticket, number)),
                    )
                    for number, feed in all_feeds
                ]
            else:
                shards = [Shard(spec, number) for number in range(spec.shards)]
                workers = [
                    Worker(plan, number, feed, ShardedStore(shards, spec.tables, number))
                    for number, feed in all_feeds
                ]
                count = spec.workers if spec.staleness else threads
                loops = [partial(run_workers, workers[t::count], shards[0]) for t in range(count)]
            with _running(list(loops), shards, connections):
                yield shards


@contextmanager
def local_launcher(options: Options) -> Iterator[LocalLauncher]:
    threads = ThreadPoolExecutor(core_count(), "shardfm-task")
    try:
        with threadpool_limits(1):
            yield LocalLauncher(options, threads)
    finally:
        threads.shutdown(cancel_futures=True)
