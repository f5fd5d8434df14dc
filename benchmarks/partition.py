"""Cut a host off in mid-training, and check that the job's predictions do not change.

Needs root, iproute2 and nftables. Each host is a network namespace that reaches only the others.
The first runs Spark's master and the driver. The rest each run a Spark worker, and cannot see this
Python environment, so their executors have only what `shardfm pack` packed.
Further arguments are options of the cluster job, such as -Dshardfm.silence.timeout.ms=10000.
"""

import argparse
import os
import re
import shlex
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import pyspark
from common import SHARDFM, run, shardfm

from shardfm.driver.demo import write_click_log

_PATIENCE = 600
_CUT = """
table bridge partition {{
  chain forward {{
    type filter hook forward priority 0
    iifname "host{0}" counter drop
    oifname "host{0}" counter drop
  }}
}}
"""


def call(line: str, given: str | None = None) -> str:
    done = subprocess.run(line.split(), input=given, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{line} failed: {done.stderr}")
    return done.stdout


def address(host: int) -> str:
    return f"10.77.0.{host + 1}"


class Network:
    """Hosts 0 to `count` - 1 on one bridge, which has a namespace of its own."""

    def __init__(self, count: int, folder: Path, stack: ExitStack) -> None:
        self._folder, self._stack = folder, stack
        self._switch = switch = self._add("switch")
        call(f"ip -n {switch} link add name hub up type bridge")
        self._hosts = [self._add(str(host)) for host in range(count)]
        for host, name in enumerate(self._hosts):
            call(f"ip -n {switch} link add host{host} type veth peer name eth0 netns {name}")
            call(f"ip -n {switch} link set host{host} master hub up")
            call(f"ip -n {name} address add {address(host)}/24 dev eth0")
            call(f"ip -n {name} link set eth0 up")
            call(f"ip -n {name} link set lo up")
        names = "".join(f"{address(host)} host{host}\n" for host in range(count))
        (folder / "hosts").write_text(f"127.0.0.1 localhost\n{names}")
        (folder / "spark").mkdir()

    def _add(self, suffix: str) -> str:
        name = f"shardfm-{os.getpid()}-{suffix}"
        call(f"ip netns add {name}")
        self._stack.callback(self._remove, name)
        return name

    @staticmethod
    def _remove(name: str) -> None:
        while processes := call(f"ip netns pids {name}").split():
            for process in processes:
                with suppress(ProcessLookupError):
                    os.kill(int(process), signal.SIGKILL)
            time.sleep(0.1)
        call(f"ip netns delete {name}")

    def start(self, host: int, log: str, command: Sequence[object]) -> subprocess.Popen[bytes]:
        """Its mounts and host name are its own. Its output goes to the file `log`."""
        folder = self._folder
        steps = [
            ["hostname", f"host{host}"],
            ["mount", "--bind", folder / "hosts", "/etc/hosts"],
            ["mount", "--bind", "/dev/null", "/etc/resolv.conf"],
            ["mount", "--bind", pyspark.__path__[0], folder / "spark"],
        ]
        if host:
            steps.append(
                ["mount", "-t", "tmpfs", "-o", "ro", "none", sysconfig.get_path("purelib")]
            )
        script = " && ".join(shlex.join(map(str, step)) for step in [*steps, ["exec", *command]])
        variables = {
            "PATH": os.environ["PATH"],
            "HOME": folder,
            "TMPDIR": folder,
            "SPARK_HOME": folder / "spark",
            "SPARK_LOCAL_DIRS": folder,
            "SPARK_LOCAL_IP": address(host),
            "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false",
        }
        inside = ["ip", "netns", "exec", self._hosts[host], "unshare", "--uts", "sh", "-c", script]
        with (folder / log).open("w") as output:
            return subprocess.Popen(
                inside, stdout=output, stderr=output, env=variables, cwd=folder, process_group=0
            )

    def cut(self, host: int) -> None:
        call(f"ip netns exec {self._switch} nft -f -", _CUT.format(host))

    def heal(self) -> int:
        """Returns the number of packets that were dropped."""
        rules = call(f"ip netns exec {self._switch} nft list ruleset")
        call(f"ip netns exec {self._switch} nft flush ruleset")
        return sum(map(int, re.findall(r"packets (\d+)", rules)))


def wait_for(done: Callable[[], object], process: subprocess.Popen[bytes], log: Path) -> None:
    deadline = time.monotonic() + _PATIENCE
    while not done() and process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.05)
    if not done():
        sys.exit(f"{log.name} ended early or hangs:\n{log.read_text()[-4000:]}")


def start_spark(network: Network, folder: Path, hosts: int) -> str:
    master = f"spark://{address(0)}:7077"
    spark_class, deploy = folder / "spark/bin/spark-class", "org.apache.spark.deploy"
    log = folder / "master.log"
    process = network.start(
        0, log.name, [spark_class, f"{deploy}.master.Master", "--host", address(0)]
    )
    wait_for(lambda: "ALIVE" in log.read_text(), process, log)
    for host in range(1, hosts + 1):
        if not network.start(host, "probe.log", [sys.executable, "-c", "import shardfm"]).wait():
            sys.exit(f"host {host} can import shardfm without the archive")
        worker = [f"{deploy}.worker.Worker", master, "--host", address(host), "--cores", 2]
        work = ["--work-dir", folder / f"work{host}"]
        network.start(host, f"worker{host}.log", [spark_class, *worker, *work])
    wait_for(lambda: log.read_text().count("Registering worker") >= hosts, process, log)
    return master


def predictions(model: Path, data: Path) -> bytes:
    out = model.with_suffix(".predictions")
    paths = {"load.model": model, "predict.data": data, "predict.out": out}
    shardfm("predict", {f"angel.{name}.path": path for name, path in paths.items()})
    return b"".join(part.read_bytes() for part in sorted(out.glob("[!_.]*")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=3, help="each has a worker and a server")
    parser.add_argument("--cut", type=int, default=2, help="the host to cut off; 0 is the driver's")
    parser.add_argument("--seconds", type=float, default=30, help="how long the cut lasts")
    parser.add_argument("--rows", type=int, default=400_000)
    parser.add_argument("--epochs", type=int, default=8, help="the cut comes after the second")
    given, more = parser.parse_known_args()
    if not 0 <= given.cut <= given.hosts:
        parser.error("--cut must be from 0 to --hosts")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="shardfm-partition-")))
        network = Network(given.hosts + 1, folder, stack)
        train, test = folder / "train.libsvm", folder / "test.libsvm"
        write_click_log(train, given.rows, seed=1)
        write_click_log(test, 50_000, seed=2)
        job = {
            "angel.train.data.path": train,
            "angel.workergroup.number": given.hosts,
            "ml.epoch.num": given.epochs,
            "ml.data.validate.ratio": 0,  # So that the last epoch is the one saved.
        }
        shardfm("train", job | {"angel.save.model.path": folder / "calm"})
        expected = predictions(folder / "calm", test)
        run([SHARDFM, "pack", str(folder / "python.tar.gz")])
        job |= {
            "angel.save.model.path": folder / "cut",
            "angel.ps.number": given.hosts,
            "shardfm.python.archive": folder / "python.tar.gz",
            "shardfm.spark.slots.wait.ms": 120_000,
            "spark.master": start_spark(network, folder, given.hosts),
            "spark.driver.host": address(0),
            "spark.ui.enabled": "false",
        }
        log, flags = folder / "driver.log", [f"-D{key}={value}" for key, value in job.items()]
        driver = network.start(0, log.name, [SHARDFM, "train", *flags, *more])

        def epochs() -> int:
            return max(map(int, re.findall(r"^epoch=(\d+)", log.read_text(), re.M)), default=0)

        wait_for(lambda: epochs() >= 2, driver, log)
        network.cut(given.cut)
        before = epochs()
        time.sleep(given.seconds)
        during, dropped, healed = epochs(), network.heal(), time.monotonic()
        wait_for(lambda: driver.poll() == 0, driver, log)
        print(log.read_text())
        print(
            f"Host {given.cut} was cut off for {given.seconds:g} s after epoch {before} of "
            f"{given.epochs}, and {dropped} packets were dropped. "
            f"The job ended {time.monotonic() - healed:.0f} s after the cut did."
        )
        if not dropped or during == given.epochs:
            sys.exit("The cut did not hold the job up: raise --rows or --epochs.")
        if not expected or predictions(folder / "cut", test) != expected:
            sys.exit("The predictions DIFFER from those of the undisturbed local run.")
        print("The predictions are identical to those of the undisturbed local run.")


if __name__ == "__main__":
    main()
