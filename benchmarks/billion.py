"""One FM job on a billion generated rows, through Spark executors and gRPC servers.

It is tested against the same job on 10M rows. Models go to the temporary folder (TMPDIR).
"""

import argparse
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import psutil
from common import print_table, print_targets
from generated_log import ClickLog
from scale_jobs import (
    EXECUTORS,
    FM,
    cpu_seconds,
    job,
    keys_in,
    manifest_of,
    peak_bytes,
    standalone_servers,
    tested,
    workers_and_servers,
)

WORKERS = SERVERS = 2
SPARK = {"spark.master": "local-cluster[2,2,1024]", "angel.ps.number": SERVERS, **EXECUTORS}
PARTS = 10


@dataclass
class Sample:
    rows: int
    time: float
    peaks: list[list[int]]  # of each worker, and of each server
    cpu: list[float]  # of all workers, and of all servers


def sample(rows: int) -> Sample:
    roles = workers_and_servers()
    peaks = [[peak_bytes(process) for process in role] for role in roles]
    return Sample(rows, time.perf_counter(), peaks, [sum(map(cpu_seconds, role)) for role in roles])


def train(rows: int, options: dict[str, object]) -> list[Sample]:
    """Samples from the first step and from the end of each tenth of the rows."""
    samples: list[Sample] = []

    def watch(done: int) -> None:
        if done > max(samples[-1].rows if samples else 0, len(samples) * rows // PARTS - 1):
            with suppress(psutil.Error, OSError):  # A lost process is for the job to deal with.
                samples.append(sample(done))
                print(f"{done:,} of {rows:,} rows", file=sys.stderr, flush=True)

    job("train", ClickLog(rows), options, watch, after_epoch=lambda: watch(rows))
    return samples


def speed(before: Sample, after: Sample) -> float:
    return (after.rows - before.rows) / (after.time - before.time)


def describe(before: Sample, after: Sample) -> list[str]:
    rows = after.rows - before.rows
    costs = [(end - start) / rows for start, end in zip(before.cpu, after.cpu, strict=True)]
    return [
        f"{after.rows:,}",
        f"{speed(before, after):,.0f}",
        *(", ".join(f"{peak / 1e6:.0f}" for peak in role) for role in after.peaks),
        " + ".join(f"{cost * 1e6:.2f}" for cost in costs),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000_000)
    parser.add_argument("--few-rows", type=int, default=10_000_000)
    parser.add_argument("--test-rows", type=int, default=2_000_000)
    parser.add_argument("--no-spark", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        model, cluster = Path(scratch, "model"), SPARK
        if given.no_spark:
            servers = stack.enter_context(standalone_servers(SERVERS, Path(scratch)))
            cluster = {"shardfm.ps.addresses": ",".join(servers)}
        options = FM | cluster | {"angel.workergroup.number": WORKERS}
        train(given.few_rows, options | {"angel.save.model.path": Path(scratch, "few")})
        few = tested(Path(scratch, "few"), given.test_rows)

        started = time.perf_counter()
        samples = train(given.rows, options | {"angel.save.model.path": model})
        minutes = (time.perf_counter() - started) / 60
        header = ["Rows", "Rows/s", "Workers' peak MB", "Servers' peak MB", "CPU µs a row"]
        print_table(header, [describe(*pair) for pair in pairwise(samples)])
        print(flush=True)
        many, seen = tested(model, given.test_rows), manifest_of(model).progress.rows_seen
        keys = [keys_in(model, table) for table in ("linear", "embedding")]

    later = samples[1:] if len(samples) > 2 else samples  # At first, the batch is still growing.
    speeds = [speed(*pair) for pair in pairwise(later)] or [1]
    slowest = min(speeds) / statistics.median(speeds)
    growth = max(later[-1].peaks[0]) / max(later[0].peaks[0]) - 1
    better = many["logloss"] < few["logloss"]
    print_targets(
        [
            ("Rows trained", f"{seen:,}", f"{given.rows:,}", seen == given.rows),
            ("Minutes, start-up and saving included", f"{minutes:.1f}"),
            ("Keys, and those with an embedding", f"{keys[0]:,}; {keys[1]:,}"),
            ("Workers' peak after the first tenth", f"{growth:+.1%}", "<= +10%", growth <= 0.1),
            ("Slowest later tenth, of the median", f"{slowest:.2f}x", ">= 0.8x", slowest >= 0.8),
            ("Test logloss", f"{many['logloss']:.4f}", f"< {few['logloss']:.4f}", better),
            ("Test AUC", f"{many['auc']:.4f}", f"> {few['auc']:.4f}", many["auc"] > few["auc"]),
        ]
    )


if __name__ == "__main__":
    main()
