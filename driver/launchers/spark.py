"""Spark mode: servers and workers are the tasks of two barrier jobs."""

import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from typing import Any

from py4j.protocol import Py4JError
from pyspark import SparkContext

from shardfm.core.errors import Lost, ShardfmError
from shardfm.core.storage import Location
from shardfm.driver.launchers import spark_reading, spark_session
from shardfm.driver.launchers.negotiation import ServerConnection, is_hosted_tls_enabled
from shardfm.driver.launchers.remote import open_job
from shardfm.driver.launchers.spark_settings import SERVER_GB, default_servers
from shardfm.driver.options.table import Options
from shardfm.ps.certificates import job_identity
from shardfm.ps.client.protocol import ShardLike, end_all
from shardfm.ps.hosted import Hosting, registry
from shardfm.ps.server import Endpoint
from shardfm.worker.executor import run_on_executor
from shardfm.worker.plan import TrainingPlan
from shardfm.worker.tasks import run_partition

_EXIT_SECONDS = 10


class SparkLauncher:
    clustered = True

    def __init__(self, options: Options, context: SparkContext) -> None:
        self._options, self._context = options, context
        self._master = str(context.master)
        self.name = f"Spark ({self._master})"
        self.shares_disk = self._master.startswith("local")

    @cached_property
    def _layout(self) -> tuple[int, int]:
        options = self._options
        workers, outside = options.workers, len(options.addresses)
        hosted = 0 if outside else options.servers or default_servers(workers or 1)
        wanted = (workers or 1) + hosted
        seconds = options.slot_wait_ms / 1000
        slots = spark_session.count_slots(self._context, wanted, seconds, all_of=not workers)
        if slots < wanted:
            raise ShardfmError(
                f"the job needs {wanted} Spark slots at once, for {wanted - hosted} worker(s) and "
                f"{hosted} server(s), but Spark has {slots}. Add executors or cores, lower "
                "angel.workergroup.number or angel.ps.number, or raise shardfm.spark.slots.wait.ms"
            )
        if not (workers or outside or options.servers):
            hosted = default_servers(slots * 4 // 7)
        return workers or slots - hosted, outside or hosted

    def layout(self) -> tuple[int, int]:
        return self._layout

    def server_memory(self) -> int:
        contained = self._master.startswith(("yarn", "k8s")) and not self._options.addresses
        return SERVER_GB << 30 if contained else 0

    def _run(
        self, function: Callable[..., Any], tasks: Sequence[tuple[Any, ...]], *, together: bool
    ) -> list[Any]:
        slices = len(tasks) if together else min(len(tasks), 4 * self._context.defaultParallelism)
        numbers = self._context.parallelize(range(len(tasks)), slices)
        stage = numbers.barrier() if together else numbers
        try:
            results = stage.mapPartitions(partial(run_partition, function, tasks)).collect()
        except Py4JError as error:
            failure = spark_session.explain(error)  # Spark retries all but barrier tasks itself.
            raise Lost(str(failure)) if together else failure from None
        for result in results:
            if isinstance(result, ShardfmError):
                raise result
        return results

    def spread(
        self, function: Callable[..., Any], tasks: Sequence[tuple[Any, ...]]
    ) -> Iterable[Any]:
        return self._run(function, tasks, together=False) if tasks else []

    def fetch(self, path: str, as_table: bool, staging: Location) -> Sequence[Any]:
        return spark_reading.fetch(self._context, path, as_table, staging)

    def stage_frame(self, frame: Any, staging: Location) -> Sequence[Any]:
        return spark_reading.stage_frame(frame, staging)

    @contextmanager
    def _beside(
        self, function: Callable[[int], None], count: int, failed: Callable[[Exception], None]
    ) -> Iterator[None]:
        """Run function(0) to function(count - 1) all at once while the block runs."""
        group = f"shardfm-{secrets.token_hex(4)}"

        def run() -> None:
            try:
                self._context.setJobGroup(group, self._options.job_name)
                self._run(function, [(number,) for number in range(count)], together=True)
            except Exception as error:
                failed(error)

        thread = threading.Thread(target=run, name="shardfm-spark", daemon=True)
        thread.start()
        patience = _EXIT_SECONDS
        try:
            yield
        except BaseException:  # Its tasks may be out of reach, or may never have started.
            patience = 1
            raise
        finally:
            thread.join(patience)
            for _ in range(_EXIT_SECONDS):  # A job that was not yet submitted escapes one order.
                if thread.is_alive():
                    with suppress(Py4JError):
                        self._context.cancelJobGroup(group)
                    thread.join(1)

    @contextmanager
    def _hosted_servers(
        self, count: int, folders: list[Location]
    ) -> Iterator[list[ServerConnection]]:
        options, conf = self._options, self._context.getConf()
        host = str(conf.get("spark.driver.host")).strip("[]")
        silence, token = options.silence_ms / 1000, secrets.token_hex(32)
        bind_host = conf.get("spark.driver.bindAddress") or host
        identity = job_identity() if is_hosted_tls_enabled(options, host, bind_host) else None
        endpoint = Endpoint(bind_host, identity=identity)
        failures: list[Exception] = []
        with registry(endpoint, token) as (port, addresses):
            hosting = Hosting(
                host,
                port,
                token,
                folders,
                silence,
                options.bind_host,
                options.advertised_host,
                identity,
                options.metrics_port,
                start_seconds=silence + options.slot_wait_ms / 1000,
            )
            with self._beside(hosting.run_server, count, failures.append):
                deadline = time.monotonic() + hosting.start_seconds
                while len(addresses) < count:
                    if failures or time.monotonic() > deadline:
                        late = Lost(f"only {len(addresses)} of {count} servers started")
                        raise failures[0] if failures else late
                    time.sleep(0.02)
                trust = identity.job_trust if identity else None
                yield [ServerConnection(addresses[n], trust, token) for n in range(count)]

    def _await_slots(self, wanted: int) -> None:
        """Spark itself would look for a lost executor's successor only every 15 s."""
        seconds = (self._options.slot_wait_ms + self._options.silence_ms) / 1000
        slots = spark_session.count_slots(self._context, wanted, seconds, all_of=False)
        if slots < wanted:
            raise Lost(f"the job needs {wanted} Spark slots at once, but only {slots} are left")

    @contextmanager
    def training(
        self, plan: TrainingPlan, folders: list[Location]
    ) -> Iterator[Sequence[ShardLike]]:
        options, spec = self._options, plan.servers
        if spec.attempt:
            self._await_slots(spec.workers + (0 if options.addresses else spec.shards))
        with ExitStack() as stack:
            hosted: Sequence[ServerConnection] = ()
            if not options.addresses:
                hosted = stack.enter_context(self._hosted_servers(spec.shards, folders))
            ticket, shards = stack.enter_context(open_job(options, spec, hosted))
            end = partial(end_all, shards)
            stack.enter_context(
                self._beside(partial(run_on_executor, plan, ticket), spec.workers, end)
            )
            stack.callback(end)
            yield shards


@contextmanager
def spark_launcher(options: Options) -> Iterator[SparkLauncher]:
    with spark_session.spark_context(options) as context:
        yield SparkLauncher(options, context)
