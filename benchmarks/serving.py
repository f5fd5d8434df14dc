"""Opening a model, scoring raw rows against PyTorch, and fitting from memory against Parquet."""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from common import print_table, run
from latency import median_microseconds
from log_files import add_data_argument, add_peers_argument, ensure_log_file
from pyarrow import parquet

import shardfm

RANK = 16
REQUESTS = [(1, 5000), (500, 100)]  # rows in a call, and calls
OPEN_KEYS = (100, 10_000_000)
FITS = 3
_TORCH = str(Path(__file__).with_name("run_torch_fm.py"))
# Otherwise glibc may map each large tensor anew, which makes PyTorch four times slower.
_KEEP_MEMORY = [f"MALLOC_{name}_THRESHOLD_={32 << 20}" for name in ("MMAP", "TRIM")]


def train(data: object, folder: Path, **options: object) -> float:
    settings = {"angel.train.data.path": data, "angel.save.model.path": folder}
    settings |= {"ml.epoch.num": 1, "ml.fm.rank": RANK, "shardfm.quiet": True}
    started = time.perf_counter()
    shardfm.submit(settings | {"angel.output.path.deleteonexist": True} | options)
    return time.perf_counter() - started


def keys_in(model: shardfm.Model) -> int:
    parts = model.manifest.parts
    return sum(part.arrays["keys"].shape[0] for part in parts if part.table == "linear")


def row(title: str, ours: float, other: float, unit: str) -> list[str]:
    return [title, f"{ours:,.2f} {unit}", f"{other:,.2f} {unit}", f"{ours / other:.2f}"]


def opening(scratch: Path) -> list[list[str]]:
    times = []
    for keys in OPEN_KEYS:
        ids = np.arange(keys).reshape(10, -1)
        table = pa.table({"label": ids[0] % 2} | {f"c{n}_id": own for n, own in enumerate(ids)})
        folder = scratch / f"keys-{keys}"
        train(table, folder, **{"ml.embedding.min.count": 1, "ml.data.validate.ratio": 0})
        assert keys_in(shardfm.load(folder)) == keys
        times.append(median_microseconds(shardfm.load, [folder] * 30) / 1000)
    return [row(f"Open {OPEN_KEYS[1]:,} keys, against {OPEN_KEYS[0]}", times[1], times[0], "ms")]


def scoring(folder: Path, scratch: Path, python: str) -> list[list[str]]:
    train(folder / "train.parquet", scratch / "fm")
    model = shardfm.load(scratch / "fm")
    rows = max(size * calls for size, calls in REQUESTS)
    table = parquet.read_table(folder / "test.parquet", columns=model.columns)[:rows]
    # PyTorch gets the same rows, and so the same pattern of hot and cold ids.
    keys = keys_in(model)
    ids = (model.encode(table).keys % np.uint64(keys)).astype(np.int64)
    np.save(scratch / "ids.npy", ids.reshape(rows, -1))
    job = {"keys": keys, "rank": RANK, "ids": str(scratch / "ids.npy"), "requests": REQUESTS}
    theirs = json.loads(run(["env", *_KEEP_MEMORY, python, _TORCH, json.dumps(job)]).output)

    lines = []
    for (size, calls), other in zip(REQUESTS, theirs, strict=True):
        if size == 1:
            title, requests = "One raw row in a dict", table[:calls].to_pylist()
        else:
            title = f"{size} raw rows in an Arrow table"
            requests = [table.take(np.arange(size) + call * size) for call in range(calls)]
        ours = median_microseconds(model.predict, requests)
        lines.append(row(f"{title}, against PyTorch on ready ids", ours, other, "µs"))
    return lines


def fitting(folder: Path, scratch: Path) -> list[list[str]]:
    path = folder / "train.parquet"
    table = parquet.read_table(path)
    inputs = {"Parquet": path, "Arrow": table, "pandas": table.to_pandas()}
    rounds = [[train(data, scratch / "fit") for data in inputs.values()] for _ in range(FITS)]
    best = dict(zip(inputs, np.min(rounds, axis=0), strict=True))
    return [
        row(f"Fit one epoch from {name}, against Parquet", best[name], best["Parquet"], "s")
        for name in ("Arrow", "pandas")
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    add_peers_argument(parser)
    parser.add_argument("--only", choices=["open", "score", "fit"])
    arguments = parser.parse_args()
    for file_name in ("train.parquet", "test.parquet"):
        ensure_log_file(arguments.data, file_name)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        parts = {
            "open": lambda: opening(scratch),
            "score": lambda: scoring(arguments.data, scratch, arguments.peers),
            "fit": lambda: fitting(arguments.data, scratch),
        }
        chosen = [part for key, part in parts.items() if arguments.only in (None, key)]
        lines = [line for part in chosen for line in part()]
    print_table(["Measure", "shardfm", "Against", "Ratio"], lines)


if __name__ == "__main__":
    main()
