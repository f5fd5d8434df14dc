"""What the benchmarks share: timing whole processes, and running us and xLearn."""

import itertools
import json
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

SHARDFM = str(Path(sysconfig.get_path("scripts")) / "shardfm")
_XLEARN = str(Path(__file__).with_name("run_xlearn.py"))


@dataclass
class Run:
    output: str
    seconds: float
    peak_mb: float


def run(command: Sequence[str]) -> Run:
    environment = {"USER": "benchmark", "SPARK_LOCAL_IP": "127.0.0.1", **os.environ}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # Only an editable install lacks bytecode.
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=errors, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, status
        output.seek(0)
        errors.seek(0)
        if status:
            sys.exit(f"{' '.join(command)} failed:\n{output.read()}{errors.read()}")
        return Run(output.read(), seconds, usage.ru_maxrss / 1024)


def shardfm(action: str, options: Mapping[str, object]) -> Run:
    given = {"angel.output.path.deleteonexist": "true", **options}
    return run([SHARDFM, action, "--json", *(f"-D{key}={value}" for key, value in given.items())])


def find_current_version(model_directory: Path) -> Path:
    return max(model_directory.glob("v*/manifest.json")).parent


def results(done: Run) -> list[dict[str, float]]:
    """Our lines of metrics."""
    return [json.loads(line) for line in done.output.splitlines()]


def xlearn(python: str, **job: object) -> Run:
    # It keeps a binary cache beside its input, so each run gets a fresh link to the file.
    with tempfile.TemporaryDirectory() as scratch:
        for role in job.keys() & {"train", "test"}:
            Path(scratch, role).symlink_to(Path(str(job[role])).resolve())
            job[role] = Path(scratch, role)
        done = run([python, _XLEARN, json.dumps(job, default=str)])
    done.output = re.sub(r"\x1b\[\d+m", "", done.output)
    return done


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for cells in itertools.chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(cells) + " |", flush=True)


def print_targets(figures: Sequence[tuple[str, str] | tuple[str, str, str, bool]]) -> None:
    """Each is a title and a figure, then its target, if any, and whether that is met."""
    rows = [
        [title, figure, f"{target[0]}: {'met' if target[1] else 'MISSED'}" if target else ""]
        for title, figure, *target in figures
    ]
    print_table(["", "Figure", "Target"], rows)
