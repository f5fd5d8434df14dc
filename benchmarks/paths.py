"""Each way of running one FM job, beside the plain job plus the work that the way must add.

Jobs run in this process, with kernels loaded, so that start-up time hides nothing.
"""

import argparse
import gzip
import io
import itertools
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import scipy.sparse
from common import find_current_version, print_table, run
from common import shardfm as command
from log_files import add_data_argument, ensure_log_file

import shardfm

Row = tuple[str, float, float, str]  # the way, its seconds, those explained, and by what
PARAMETERS = {"rank": 16, "epochs": 1, "validate_ratio": 0.0, "worker_groups": 2}
TINY_FILES = 5000


def timed(work: Callable[[], object], repeats: int = 3) -> float:
    seconds = []
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        for _ in range(repeats):
            started = time.perf_counter()
            work()
            seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)


class Paths:
    def __init__(self, data: Path, scratch: Path) -> None:
        self.scratch, self.model = scratch, scratch / "model"
        self.text = ensure_log_file(data, "train.libsvm")
        self.parquet = ensure_log_file(data, "train.parquet")
        self.options = {
            "angel.train.data.path": self.text,
            "angel.save.model.path": self.model,
            "angel.output.path.deleteonexist": "true",
            "angel.workergroup.number": 2,
            "ml.data.validate.ratio": 0,
            "ml.epoch.num": 1,
            "ml.fm.rank": 16,
        }

    def job(self, more: dict[str, object] | None = None) -> float:
        return timed(partial(shardfm.submit, self.options | (more or {})))

    def reading(self, source: object) -> float:
        return self.job({"angel.train.data.path": source})

    def files(self) -> Iterator[Row]:
        packed, folder = self.scratch / "train.libsvm.gz", self.scratch / "tiny"
        with self.text.open("rb") as source, gzip.open(packed, "wb", 1) as target:
            shutil.copyfileobj(source, target)
        unpacking = timed(lambda: gzip.decompress(packed.read_bytes()), 1)
        yield "One gzip file", self.reading(packed), self.job() + unpacking, "and `gzip.decompress`"

        folder.mkdir()
        lines = self.text.read_bytes().splitlines(keepends=True)
        bounds = np.linspace(0, len(lines), TINY_FILES + 1).astype(int)
        for number, (first, stop) in enumerate(itertools.pairwise(bounds)):
            (folder / f"{number:05}.libsvm").write_bytes(b"".join(lines[first:stop]))
        opening = timed(lambda: [len(file.read_bytes()) for file in folder.iterdir()])
        yield (
            f"{TINY_FILES:,} files",
            self.reading(folder),
            self.job() + opening,
            "and reading them",
        )

    def optimizers(self) -> Iterator[Row]:
        for name in ("ftrl", "adam", "momentum", "sgd"):
            chosen = {f"ml.{part}.optimizer": name for part in ("inputlayer", "embedding")}
            yield f"`{name}`", self.job(chosen), self.job(), ""

    def _model_io(self) -> float:
        """Reading a model's bytes, and writing them through to the disk."""

        def copy() -> None:
            with (self.scratch / "copy").open("wb") as target:
                files = find_current_version(self.model).rglob("*.npy")
                target.writelines(file.read_bytes() for file in files)
                target.flush()
                os.fsync(target.fileno())

        return timed(copy)

    def upkeep(self) -> Iterator[Row]:
        validated = self.job({"angel.validate.data.path": self.text})
        yield "Validation on as many rows", validated, 1.5 * self.job(), "and half of it again"
        yield "A twentieth held out", self.job({"ml.data.validate.ratio": 0.05}), self.job(), ""
        three = {"ml.epoch.num": 3}
        kept = self.job(three | {"shardfm.checkpoint.path": self.scratch / "checkpoints"})
        explained = self.job(three) + 3 * self._model_io()
        yield "Three epochs with checkpoints", kept, explained, "and writing the model each time"
        loaded = {"action.type": "inctrain", "angel.load.model.path": self.model}
        resumed = self.job(loaded | {"angel.save.model.path": self.scratch / "next"})
        yield (
            "Load, train and save",
            resumed,
            self.job() + self._model_io(),
            "and copying the model",
        )

    def interfaces(self) -> Iterator[Row]:
        imports = timed(partial(run, [sys.executable, "-c", "import numba, pyarrow.fs"]))
        whole = timed(partial(command, "train", self.options))
        yield "The command line", whole, self.job() + imports, "and importing numba and pyarrow"
        table = pq.read_table(self.parquet)
        reading = timed(partial(pq.read_table, self.parquet))
        yield "Parquet", self.reading(self.parquet), self.job() + reading, "and `read_table`"
        frame, estimator = table.to_pandas(), shardfm.Classifier(**PARAMETERS)
        labels = frame.pop("label")
        yield (
            "scikit-learn, on pandas",
            timed(partial(estimator.fit, frame, labels)),
            self.job(),
            "",
        )
        scoring = timed(partial(estimator.model_.predict, frame))
        yield "`predict` on pandas, on one thread", scoring, self.job(), ""
        ids = frame.to_numpy()
        starts = np.arange(0, ids.size + 1, ids.shape[1])
        matrix = scipy.sparse.csr_array((np.ones(ids.size), ids.ravel(), starts))
        yield "scikit-learn, on CSR", timed(partial(estimator.fit, matrix, labels)), self.job(), ""

    def spark(self) -> Iterator[Row]:
        from pyspark.sql import SparkSession

        import shardfm.spark

        builder = SparkSession.builder.master("local[4]").config("spark.ui.enabled", "false")
        builder = builder.config("spark.ui.showConsoleProgress", "false")
        with builder.config("spark.driver.memory", "4g").getOrCreate() as session:
            session.sparkContext.setLogLevel("ERROR")
            rows = session.read.parquet(str(self.parquet))

            def drain(frame) -> None:
                frame.write.format("noop").mode("overwrite").save()

            passing = timed(lambda: drain(rows.mapInArrow(lambda parts: parts, rows.schema)))
            plain, why = (
                self.reading(self.parquet),
                "on Parquet, and a `mapInArrow` that does nothing",
            )
            estimator, fitted = shardfm.spark.Classifier(**PARAMETERS, servers=2), []
            fitting = timed(lambda: fitted.append(estimator.fit(rows)))
            yield "Spark ML's `fit`", fitting, plain + passing, why
            scoring = timed(lambda: drain(fitted[0].transform(rows)))
            yield "Spark ML's `transform`", scoring, plain / 2 + passing, f"halved, {why}"


def main() -> None:
    groups = ["files", "optimizers", "upkeep", "interfaces", "spark"]
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    given = parser.parse_args()
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    with tempfile.TemporaryDirectory() as scratch:
        paths = Paths(given.data, Path(scratch))
        rows = itertools.chain.from_iterable(getattr(paths, group)() for group in given.only)
        print_table(
            ["Way", "Seconds", "Explained", "Ratio", "By the plain job"],
            ([way, f"{us:.2f}", f"{due:.2f}", f"{us / due:.2f}", by] for way, us, due, by in rows),
        )


if __name__ == "__main__":
    main()
