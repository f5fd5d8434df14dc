"""Reading files into shuffled batches on one core, beside xLearn's reader and pyarrow's."""

import argparse
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet
from common import print_table, xlearn
from log_files import add_data_argument, add_peers_argument, ensure_log_file

from shardfm.core.memory import reuse_freed_memory
from shardfm.core.storage import Location
from shardfm.core.store import Order
from shardfm.driver.inputs.opening import Inputs, inputs_for
from shardfm.driver.launchers.choice import launch
from shardfm.driver.model.choice import model_spec
from shardfm.driver.options.parsing import from_mapping
from shardfm.driver.training import recipe
from shardfm.ps.shard import Shard
from shardfm.worker.input.source import Source
from shardfm.worker.survey import survey
from shardfm.worker.trainer import feeds


@contextmanager
def opened(path: Path, action: str) -> Iterator[tuple[Inputs, Source]]:
    given = {"action.type": action, "angel.train.data.path": path, "angel.workergroup.number": 1}
    options = from_mapping(given | {"ml.data.validate.ratio": 0, "ml.data.has.header": False})
    with (
        launch(options) as launcher,
        inputs_for(options, launcher, Location.of(path.parent), lambda _: None) as inputs,
    ):
        yield inputs, inputs.open("train_path", None, "classes")


def read_into_batches(path: Path) -> None:
    """All that training does to its input in one epoch: scan or stage, survey, parse, shuffle."""
    with opened(path, "train") as (inputs, source):
        options, launcher = inputs.options, inputs.launcher
        model = model_spec(options, None)
        plan = recipe.training_plan(options, launcher, model, source, None, survey(source), None)
        with feeds(plan, [0], threads=1) as (feed,):
            full_size = Order(epoch=0, rows_seen=2**40, last=True)
            turns = feed.training(full_size, Shard(plan.servers, 0))
            assert sum(len(turn.batch or ()) for turn in turns) == len(source)


def read_in_order(path: Path) -> float:
    """The seconds to turn an open input into keys and labels, with no shuffling or batching."""
    with opened(path, "evaluate") as (_, source):
        firsts = range(0, len(source), 8192)
        return seconds(lambda: [len(source.read(first, first + 8192).rows) for first in firsts])


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def best_seconds(action: Callable[[], object]) -> float:
    """Of reads back to back. The first pays for fresh memory, which can cost more than reading."""
    return min(seconds(action) for _ in range(4))


def xlearn_reads(python: str, kind: str, path: Path) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        settings = {"epoch": 1, "k": 4, "nthread": 1}
        done = xlearn(python, kind=kind, train=path, model=f"{scratch}/model", settings=settings)
    return float(re.findall(r"reading problem: ([\d.]+)", done.output)[0])


def pyarrow_reads_tsv(path: Path) -> float:
    reading = pyarrow.csv.ReadOptions(use_threads=False, autogenerate_column_names=True)
    return best_seconds(
        lambda: pyarrow.csv.read_csv(path, reading, pyarrow.csv.ParseOptions(delimiter="\t"))
    )


def pyarrow_reads_parquet(path: Path) -> float:
    return best_seconds(lambda: pyarrow.parquet.read_table(path, use_threads=False))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    add_peers_argument(parser)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    reuse_freed_memory()  # As the command does.

    xlearn_reader = "xLearn", partial(xlearn_reads, given.peers, "linear")
    peers = {"libsvm": xlearn_reader, "libffm": xlearn_reader}
    peers |= {"tsv": ("pyarrow", pyarrow_reads_tsv), "parquet": ("pyarrow", pyarrow_reads_parquet)}
    rows = []
    for kind, (peer, peer_reads) in peers.items():
        path = ensure_log_file(given.data, f"train.{kind}")
        read_into_batches(path)  # Loads the kernels, and the file into the page cache.
        ours = partial(seconds, partial(read_into_batches, path))
        turns = [(peer_reads(path), ours(), read_in_order(path)) for _ in range(given.repeats)]
        them, *us = map(statistics.median, zip(*turns, strict=True))
        rows.append([kind, f"{peer} {them:.2f}", *(f"{s:.2f} ({s / them:.2f})" for s in us)])
    header = ["Seconds (share of the peer's)", "Peer", "To shuffled batches", "To keys, in order"]
    print_table(header, rows)


if __name__ == "__main__":
    main()
