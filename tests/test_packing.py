"""`shardfm pack`, and a job under spark-submit that takes its archive to a standalone cluster."""

import os
import re
import shutil
import subprocess
import tarfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pyspark
import pytest
from support import PATIENCE, ROOT, TOKEN, assert_same_model, flags

from shardfm.core.errors import ShardfmError
from shardfm.driver import cli
from shardfm.driver.commands import pack

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    path = tmp_path_factory.mktemp("packed") / "my python.tar.gz"
    with pytest.MonkeyPatch.context() as patch:  # A small archive, for the full one to replace.
        patch.setattr(pack, "_needed", lambda *_: None)
        cli.run(["pack", str(path)])
    with pytest.raises(ShardfmError, match="add --replace"):
        cli.run(["pack", str(path)])
    cli.run(["pack", str(path), "--replace"])
    yield path
    shutil.rmtree(path.parent)


def test_the_archive_stands_alone(archive):
    folder = archive.parent / "un packed"
    with tarfile.open(archive) as packed:
        assert all(member.isfile() and member.mode & 0o004 for member in packed)
        packed.extractall(folder, filter="data")
    code = """
import importlib.util, shardfm.ps.hosted, shardfm.worker.executor, shardfm.worker.scoring, sys
assert not any(map(importlib.util.find_spec, ["pyspark", "pytest"]))
for name in ("shardfm.ps.hosted", "numba", "grpc", "google.protobuf", "pyarrow"):
    print(sys.modules[name].__file__)
"""
    files = subprocess.check_output([folder / "bin/python", "-c", code], text=True).splitlines()
    assert [Path(file).resolve().is_relative_to(folder) for file in files] == [True] * 5


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("taken.tgz", "not an archive that shardfm wrote"),
        ("a.zip", ".tar.gz"),
        ("no/folder.tgz", "cannot write"),
    ],
)
def test_a_bad_target_is_refused(tmp_path, name, message):
    (tmp_path / "taken.tgz").write_text("mine")
    with pytest.raises(ShardfmError, match=message):
        cli.run(["pack", name, "--replace"])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@contextmanager
def standalone_spark(folder):
    """Gives the master's URL."""
    command = [ROOT / "deploy/standalone-spark.sh", "1", "4", "0"]
    variables = os.environ | {"TMPDIR": str(folder)}
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as script:
        try:
            yield re.search(r"spark://\S+", script.stdout.readline())[0]
        finally:
            script.terminate()


def watch_arguments(process):
    """The arguments of all that runs below this test, until `process` ends."""
    seen, deadline = set(), time.monotonic() + 2 * PATIENCE
    while process.poll() is None and time.monotonic() < deadline:
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                seen.add(" ".join(child.cmdline()))
        time.sleep(0.3)
    process.kill()
    return "\n".join(seen)


@pytest.mark.spark
def test_spark_submit_on_a_standalone_cluster(work, clicks, archive, servers):
    expected, logs = work.train(clicks), work.folder / "logs"
    logs.mkdir()
    theirs = "executor.memoryOverhead=777m eventLog.enabled=true eventLog.compress=false "
    theirs += f"eventLog.dir={logs} ui.enabled=false log.level=INFO"
    ours = {
        "angel.job.name": "clicks",
        "shardfm.python.archive": archive,
        "spark.pyspark.python": "/no/such/python",
        "spark.driver.memory": "2g",
        "spark.executor.memoryOverhead": "1g",
    }
    job = flags(train=clicks, save="model", epochs=1, ratio=0, workers=2, addresses=servers(1))
    with standalone_spark(logs) as master, (logs / "driver.log").open("w") as output:
        submit = [Path(pyspark.__path__[0], "bin/spark-submit"), "--master", master]
        submit += [f"--conf=spark.{setting}" for setting in theirs.split()]
        submit += [ROOT / "deploy/submit.py", "train", *job, *flags(**ours)]
        driver = subprocess.Popen(submit, stdout=output, stderr=output)
        arguments = watch_arguments(driver)
        files = [path for name in ("*.log", "std???", "*app-*") for path in logs.rglob(name)]
        written = "".join(path.read_text() for path in files if path.is_file())
    said = (logs / "driver.log").read_text()
    assert driver.returncode == 0, said[-3000:]
    assert_same_model(expected, work.folder / "model")
    assert "Spark up: spark.driver.memory, spark.executor.memoryOverhead\n" in said
    for setting in ('memoryOverhead":"777m', 'cores.max":"2', 'app.name":"clicks'):
        assert setting in written
    assert "Running task" in written and "pyspark.daemon" in arguments
    assert not re.findall(rf"{TOKEN}|[0-9a-f]{{64}}", arguments + written)  # or the job's token
    assert not list(logs.glob("tmp*/master.log"))
