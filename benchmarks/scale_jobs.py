"""What the scale benchmarks share: ordinary jobs on generated rows, and their processes."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path
from unittest import mock

import psutil
from common import SHARDFM
from generated_log import TEST_START, ClickLog

from shardfm.core.features.spec import DataSpec
from shardfm.core.memory import reuse_freed_memory
from shardfm.core.metrics import Metrics
from shardfm.core.modelfile.manifest import Manifest, open_model
from shardfm.core.storage import Location
from shardfm.driver.console import Console
from shardfm.driver.inputs.opening import Inputs
from shardfm.driver.job import run_job
from shardfm.driver.options.parsing import from_arguments
from shardfm.worker.input.source import Source

FM = {"ml.fm.rank": 16, "ml.epoch.num": 1, "ml.data.validate.ratio": 0}
EXECUTORS = {"spark.executorEnv.PYTHONPATH": str(Path(__file__).resolve().parent)}

os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that servers and models go too.


def job(
    action: str,
    log: ClickLog,
    options: Mapping[str, object],
    on_progress: Callable[[int], None] = lambda rows: None,
    after_epoch: Callable[[], None] = lambda: None,
) -> Metrics:
    """Run a job with this process as its driver. Only its reader and progress bar are replaced."""

    def open_log(_: Inputs, option: str, known: DataSpec | None, labels: str) -> Source:
        return Source([log], known or DataSpec("libsvm"), labels)

    @contextmanager
    def progress(*_: object) -> Iterator[Callable[[int], None]]:
        yield on_progress
        after_epoch()

    reuse_freed_memory()  # As the command does.
    with (
        tempfile.NamedTemporaryFile("w", prefix="generated-") as stand_in,
        mock.patch.object(Inputs, "open", open_log),
        mock.patch.object(Console, "progress", progress),
        redirect_stdout(sys.stderr),
    ):
        print(log, file=stand_in, flush=True)
        role = "validate" if action == "evaluate" else "train"
        given = {
            "action.type": action,
            f"angel.{role}.data.path": stand_in.name,
            "angel.output.path.deleteonexist": "true",
            **options,
        }
        return run_job(from_arguments([f"-D{key}={value}" for key, value in given.items()]))


def tested(model: Path, rows: int) -> Metrics:
    return job("evaluate", ClickLog(rows, TEST_START), {"angel.load.model.path": model})


def manifest_of(model: Path) -> Manifest:
    return open_model(Location.of(str(model))).manifest


def keys_in(model: Path, table: str) -> int:
    parts = manifest_of(model).parts
    return sum(part.arrays["keys"].shape[0] for part in parts if part.table == table)


@contextmanager
def standalone_servers(count: int, root: Path) -> Iterator[dict[str, psutil.Process]]:
    """Each one's process, by its address."""
    with ExitStack() as stack:
        started = []
        for _ in range(count):
            command = [SHARDFM, "server", "--root", str(root)]
            started.append(stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE)))
            stack.callback(started[-1].terminate)
        yield {s.stdout.readline().split()[-1].decode(): psutil.Process(s.pid) for s in started}


def workers_and_servers() -> tuple[list[psutil.Process], list[psutil.Process]]:
    """A running job's processes. Servers listen, and workers are connected to them."""
    driver, sockets = psutil.Process(), {}
    for process in driver.children(recursive=True):
        with suppress(psutil.Error):
            if "java" not in (process.name(), process.parent().name()):  # Spark and its daemons
                sockets[process] = process.net_connections("tcp")
    ports = {s.laddr.port: p for p in sockets for s in sockets[p] if s.status == psutil.CONN_LISTEN}
    workers = [p for p in sockets if any(s.raddr and s.raddr.port in ports for s in sockets[p])]
    return workers or [driver], list(ports.values())  # In local mode, workers are its threads.


def peak_bytes(process: psutil.Process) -> int:
    """The kernel's own record of the most that was ever resident."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def cpu_seconds(process: psutil.Process) -> float:
    """From Linux's clock for that process. psutil would count in ticks of 10 ms."""
    return time.clock_gettime(~process.pid << 3 | 2)
