"""The costs of a synchronous FM step for 1 to 20 workers and servers, and estimates from them.

Only CPU time is measured, but other work on the machine raises that too.
"""

import argparse
import itertools
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import print_table, print_targets
from generated_log import ID_BITS, ClickLog
from pyspark import SparkConf, SparkContext
from scale_jobs import EXECUTORS, FM, job, standalone_servers
from step_costs import Step, StepMeter

from shardfm.driver.launchers.spark_settings import default_servers

LINK = 10e9 / 8  # bytes a second each way, for every process
KEY_BYTES = 176  # the most that a server spends on a key with an embedding of 16


def seconds(step: Step, reading: float, link: float = np.inf) -> float:
    """A step's time with a core for each process. `reading` is CPU seconds a row.

    Servers idle while workers compute. Workers wait while their pushes, and then the replies,
    cross the busiest link, and while a server handles them. Only reading fills that wait.
    """
    waiting = step.server + step.wire / min(step.workers, step.servers) / link
    return step.worker + max(waiting, reading * step.rows / step.workers)


def speed(step: Step, reading: float, link: float = np.inf) -> float:
    return step.rows / seconds(step, reading, link)


def print_costs(steps: list[Step], reading: float) -> None:
    header = ["Workers", "Servers", "Rows a step", "A worker's ms", "A server's ms"]
    header += ["Workers' µs a row", "Servers' µs a row", "Bytes a row", "Estimated rows/s"]
    rows = [
        [
            *(f"{count:,.0f}" for count in (s.workers, s.servers, s.rows)),
            *(f"{cpu * 1e3:.1f}" for cpu in (s.worker, s.server)),
            *(f"{cpu / s.rows * 1e6:.2f}" for cpu in (s.worker * s.workers, s.server * s.servers)),
            f"{s.wire / s.rows:.0f}",
            f"{speed(s, reading) / 1e6:.1f}M",
        ]
        for s in steps
    ]
    print_table(header, rows)


def print_estimates(steps: list[Step], reading: float) -> None:
    header = ["Rows", "Workers", "Servers", "Estimated minutes", "At 10 Gbit/s", "TB sent"]
    header += ["A server's tables, GB"]
    tables = (2**ID_BITS).sum() * KEY_BYTES
    rows = [
        [
            *(f"{count:,}" for count in (total, step.workers, step.servers)),
            *(f"{total / speed(step, reading, link) / 60:.1f}" for link in (np.inf, LINK)),
            f"{total * step.wire / step.rows / 1e12:.2f}",
            f"{tables / step.servers / 1e9:.2f}",
        ]
        for total, step in itertools.product((10**9, 10**10), steps)
    ]
    print_table(header, rows)


def median(steps: list[Step]) -> Step:
    costs = np.median([(step.worker, step.server) for step in steps], axis=0)
    return replace(steps[0], worker=costs[0], server=costs[1])


def by_default(workers: int) -> tuple[int, int]:
    return workers, default_servers(workers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2, 8, 20])
    parser.add_argument("--servers", type=int, nargs="+", default=[1, 8, 15, 20])
    parser.add_argument("--cluster", type=int, default=200, help="workers of the largest estimate")
    parser.add_argument("--rows", type=int, default=131_000, help="for each worker in an epoch")
    parser.add_argument(
        "--model-rows", type=int, default=10_000_000, help="enough for full batches"
    )
    parser.add_argument("--repeats", type=int, default=3, help="of the layouts that are compared")
    parser.add_argument("--no-spark", action="store_true", help="workers are the driver's threads")
    given = parser.parse_args()
    most = max(given.workers)
    few, many, cluster = map(by_default, (2, most, given.cluster))
    grid = sorted({*itertools.product(given.workers, given.servers), few, many})
    chosen = {*map(by_default, given.workers), *((most, n) for n in given.servers), few, cluster}

    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        model, spark = Path(scratch, "model"), {}
        job("train", ClickLog(given.model_rows), FM | {"angel.save.model.path": model})
        count = max(servers for _, servers in (*grid, cluster))
        servers = stack.enter_context(standalone_servers(count, Path(scratch)))
        meter = StepMeter(model, servers, given.rows)
        apart = {layout: meter.apart(*layout) for layout in sorted(chosen)}
        again = [
            {layout: meter.apart(*layout) for layout in (few, many)}
            for _ in range(1, given.repeats)
        ]
        for layout in (few, many):  # The host drifts, so the two that are compared take turns.
            apart[layout] = median([runs[layout] for runs in (apart, *again)])
        if not given.no_spark:  # One session for all jobs, so that its Python processes stay.
            spark = {"spark.master": f"local[{most}]"}
            settings = spark | EXECUTORS | {"spark.ui.showConsoleProgress": "false"}
            stack.enter_context(SparkContext(conf=SparkConf().setAll(list(settings.items()))))
        uncached = meter.whole(*few, spark | {"angel.task.data.storage.level": "none"})
        whole = {layout: meter.whole(*layout, spark) for layout in grid}
        tiny = meter.whole(*few, spark | {"ml.batch.size": 1024})

    reading = (uncached.worker - whole[few].worker) * uncached.workers / uncached.rows
    for title, steps in (("Whole jobs on these cores", whole), ("On a core of its own", apart)):
        print(f"{title}:\n")
        print_costs(list(steps.values()), reading)
        print()
    print_estimates([apart[many], apart[cluster]], reading)
    print()

    def gain(steps: dict[tuple[int, int], Step], link: float = np.inf) -> float:
        return speed(steps[many], reading, link) / speed(steps[few], reading, link)

    by_servers = [(step.servers, step.worker) for step in apart.values() if step.workers == most]
    call = np.polyfit(*zip(*by_servers, strict=True), 1)[0]
    share, times = call * many[1] / seconds(apart[many], reading), gain(apart)
    print_targets(
        [
            ("Generating, shuffling and batching", f"{reading * 1e6:.2f} µs a row"),
            ("A worker's peak memory, with no cache", f"{uncached.worker_peak / 1e6:.0f} MB"),
            (f"Rows/s of {most} workers over 2", f"{times:.1f}x", ">= 6x", times >= 6),
            ("The same at 10 Gbit/s", f"{gain(apart, LINK):.1f}x"),
            ("The same by the costs of whole jobs", f"{gain(whole):.1f}x"),
            ("A worker's CPU for one more server", f"{call * 1e3:.2f} ms a step"),
            (f"Its calls' share of a step of {most}", f"{share:.0%}", "< 25%", share < 0.25),
            *(
                (
                    f"The driver's part in a step of {s.rows:,.0f} rows",
                    f"{s.driver * 1e6:.0f} µs, {s.driver_wire:.1f} of {s.wire:,.0f} bytes",
                )
                for s in (whole[few], tiny)
            ),
        ]
    )


if __name__ == "__main__":
    main()
