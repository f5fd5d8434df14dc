"""Seeded jobs of real processes on loopback, each with one kind of fault.

Every job must end with the model and the predictions of an undisturbed local run, and leave no
process or file behind. `python tests/faults.py FIRST_SEED COUNT` runs many; the tests run a few.
"""

import functools
import os
import random
import secrets
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from io import StringIO
from pathlib import Path

import psutil
from lossy_proxy import lossy_proxy
from support import (
    COMMAND,
    TOKEN,
    Workspace,
    assert_same_model,
    click_lines,
    eventually,
    flags,
    manifest_of,
)

HANG_SECONDS = 300
EPOCHS = 3
SPARK = {
    "master": "local-cluster[2,2,1024]",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "shardfm.spark.slots.wait.ms": 120_000,  # Executors start slowly on a busy machine.
}
# (on Spark, victim). Without Spark, the servers are `shardfm server`s and the driver runs workers.
KINDS = [
    *((True, victim) for victim in ("worker", "executor", "server", "driver")),
    *((False, victim) for victim in ("server", "driver", "calls") * 2),
]
MOMENTS = ["any time", "a checkpoint", "the final save"]
RECIPES = [
    {"model": "fm", "ratio": 0.1, "min_count": 3},
    {"model": "deepfm", "ratio": 0.1, "ml.fclayer.dims": 16, "ml.fclayer.dropout": 0.2},
    {"model": "ffm", "ratio": 0, "linear": "ftrl", "embedding": "adam", "decay": 0.5},
    {"model": "lr", "ratio": 0.1, "negative_rate": 0.5, "linear": "momentum"},
]


@dataclass(frozen=True)
class Scenario:
    seed: int
    spark: bool
    victim: str
    moment: str

    @staticmethod
    def of(seed):
        return Scenario(seed, *KINDS[seed % len(KINDS)], MOMENTS[seed % len(MOMENTS)])


class Family:
    """The processes of one job, known by a mark that they inherit."""

    def __init__(self, folder):
        self._folder, self._mark = folder, secrets.token_hex(8)
        self.log = folder / "log.txt"

    def start(self, *arguments, stdout=None):
        environment = os.environ | {
            "FAULT_FAMILY": self._mark,
            "SHARDFM_TOKEN": TOKEN,
            "SPARK_LOCAL_IP": "127.0.0.1",
            "TMPDIR": str(self._folder),
        }
        with self.log.open("a") as log:
            command = [COMMAND, *map(str, arguments)]
            return subprocess.Popen(command, stdout=stdout or log, stderr=log, env=environment)

    def start_server(self, port=0):
        arguments = "--root", self._folder, "--port", port
        server = self.start("server", *arguments, stdout=subprocess.PIPE)
        with server.stdout:
            return server, server.stdout.readline().decode().split()[-1]

    def alive(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("FAULT_FAMILY") == self._mark:
                    found.append(process)
        return found

    def on_spark(self):
        """By role. Servers listen, and workers are connected to them."""
        roles, tasks = {"executor": [], "server": [], "worker": []}, {}
        for process in self.alive():
            with suppress(psutil.Error):
                line = " ".join(process.cmdline())
                if "CoarseGrainedExecutorBackend" in line:
                    roles["executor"].append(process)
                elif "pyspark.daemon" in line and process.num_threads() > 4:
                    tasks[process] = process.net_connections()
        ports = set()
        for process, connections in tasks.items():
            if own := {c.laddr.port for c in connections if c.status == psutil.CONN_LISTEN}:
                roles["server"].append(process)
                ports |= own
        for process, connections in tasks.items():
            if any(c.raddr and c.raddr.port in ports for c in connections):
                roles["worker"].append(process)
        return roles

    def end(self):
        for process in self.alive():
            with suppress(psutil.Error):
                process.kill()


@functools.cache
def _data(folder):
    return Workspace(folder).write(click_lines(40_000, fields=8, size=3000))


@functools.cache
def _undisturbed(folder, **options):
    work = Workspace(Path(tempfile.mkdtemp(dir=folder)))
    with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        model = work.train(_data(folder), **options)
        return model, work.predict(model, _data(folder))


def _await_moment(scenario, chance, driver, model, roles):
    """Returns the roles as last seen, or None if the job ended first."""
    checkpoints = model.with_suffix(".checkpoints")

    def writing():
        """The number of the checkpoint whose files are being written."""
        with suppress(OSError):
            for folder in checkpoints.iterdir():
                if any(folder.glob("linear*")) and not (folder / "checkpoint.json").exists():
                    return int(folder.name.split("-")[2])
        return 0

    def until(condition, pause=0.001):
        deadline = time.monotonic() + HANG_SECONDS
        while driver.poll() is None:
            assert time.monotonic() < deadline, "the job hangs"
            with suppress(OSError):
                if condition():
                    return True
            time.sleep(pause)
        return False

    if not (until(checkpoints.exists, 0.01) and until(lambda: all(roles().values()), 0.02)):
        return None
    seen = roles()
    if scenario.moment == "a checkpoint":
        number = chance.randint(2, 8)
        arrived = until(lambda: writing() >= number)
    elif scenario.moment == "the final save":
        arrived = until(lambda: any(model.glob(f"v*/epoch-{EPOCHS}-*")))
        time.sleep(chance.choice([0, 0.01, 0.05]) * chance.random())
    else:
        moment = time.monotonic() + chance.uniform(0, 2.5)
        arrived = until(lambda: time.monotonic() > moment)
    return seen if arrived else None


def _disturbed(scenario, chance, family, job, model):
    """Run the job to its end. Returns whether the fault struck."""
    with ExitStack() as stack:
        servers = [] if scenario.spark else [family.start_server() for _ in range(2)]
        addresses, faults = [address for _, address in servers], []
        if scenario.victim == "calls":
            proxies = [stack.enter_context(lossy_proxy(a, chance.random())) for a in addresses]
            addresses, faults = zip(*proxies, strict=True)
        place = SPARK | {"servers": 2} if scenario.spark else {"addresses": ",".join(addresses)}
        command = ["train", *job, *flags(**place)]
        driver, struck = family.start(*command), False
        roles = family.on_spark if scenario.spark else dict
        if (
            not faults
            and (seen := _await_moment(scenario, chance, driver, model, roles)) is not None
        ):
            struck = True
            if scenario.victim == "driver":
                driver.kill()
                struck = driver.wait() < 0
                if model.with_suffix(".checkpoints").exists():  # Otherwise it had finished.
                    driver = family.start(*command)
            elif scenario.spark:
                try:
                    chance.choice(seen[scenario.victim]).kill()
                except psutil.NoSuchProcess:
                    struck = False
            else:
                server, address = servers.pop(chance.randrange(2))
                server.kill()
                server.wait()
                servers.append(family.start_server(address.rpartition(":")[2]))
        assert driver.wait(HANG_SECONDS) in (0, -9), "the job failed"
        for server, _ in servers:
            server.terminate()
            server.wait(HANG_SECONDS)
    return struck or any(faults)


def run(scenario, folder):
    """Returns whether the fault struck, and what the job said."""
    chance = random.Random(scenario.seed)
    workers = 2 if scenario.spark else chance.choice([2, 3, 5])
    options = chance.choice(RECIPES) | {"workers": workers, "epochs": EPOCHS, "batch": 700}
    if scenario.moment == "the final save":
        options["ratio"] = 0  # So that the last epoch is the one saved.
    expected, predictions = _undisturbed(folder, **options)
    work = Workspace(Path(tempfile.mkdtemp(dir=folder)))
    family, model = Family(work.folder), work.folder / "model"
    job = flags(train=_data(folder), save=model, silence_ms=4000, checkpoint_ms=100, **options)
    try:
        struck = _disturbed(scenario, chance, family, job, model)
        assert eventually(lambda: not family.alive(), 60), f"left running: {family.alive()}"
        assert "\nTraceback" not in family.log.read_text()
        assert_same_model(model, expected)
        for key in ("metrics", "progress"):
            assert manifest_of(model)[key] == manifest_of(expected)[key]
        with redirect_stderr(StringIO()):
            assert work.predict(model, _data(folder)) == predictions
        assert not model.with_suffix(".checkpoints").exists()
        assert len(list(model.glob("*/*"))) == 3, "more than an epoch, a manifest and a report"
    except (AssertionError, subprocess.TimeoutExpired) as error:
        raise AssertionError(f"{scenario}: {error}\n{family.log.read_text()[-3000:]}") from error
    finally:
        family.end()
    return struck, family.log.read_text()


def main(first_seed, count):
    """Only jobs that a fault struck count."""
    tally, failed, seed = Counter(), 0, first_seed
    with tempfile.TemporaryDirectory() as folder:
        while tally.total() + failed < count:
            scenario, started, seed = Scenario.of(seed), time.monotonic(), seed + 1
            try:
                struck, said = run(scenario, Path(folder))
            except AssertionError as error:
                failed += 1
                print("FAILED", error, flush=True)
                continue
            tally[scenario.spark, scenario.victim] += struck
            resumed = [line.split(", by")[0] for line in said.splitlines() if "Going on" in line]
            seconds = f"{time.monotonic() - started:.0f} s"
            print(scenario, seconds, *resumed if struck else ["missed"], flush=True)
    print(f"{tally.total()} passed, {failed} failed; by (on Spark, victim): {dict(tally)}")
    return failed


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:3])) > 0)
