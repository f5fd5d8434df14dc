"""Local mode beside xLearn and DeepCTR-Torch, on shapes of data that nothing was tuned to."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import contenders
from common import print_table
from contenders import Work
from log_files import add_data_argument, add_peers_argument
from shaped_logs import Shape

_TEST_ROWS = 20_000
_SMALL = {"hidden": (128, 64)}
SHAPES = {
    "FM 16, 10 fields": ("fm", Shape(2_000_000, 10), {}),
    "FM 16, 200 fields": ("fm", Shape(200_000, 200), {}),
    "FM 4": ("fm", Shape(500_000, 30), {"rank": 4}),
    "FM 10": ("fm", Shape(500_000, 30), {"rank": 10}),
    "FM 128": ("fm", Shape(500_000, 30), {"rank": 128}),
    "FM 16, uneven rows of real values": ("fm", Shape(500_000, 80, uneven=True), {}),
    "LR, uneven rows of real values": ("lr", Shape(500_000, 80, uneven=True), {}),
    "FFM 4, 10 fields": ("ffm", Shape(1_000_000, 10), {"rank": 4}),
    "FFM 4, 200 fields": ("ffm", Shape(20_000, 200), {"rank": 4}),
    "FFM 10": ("ffm", Shape(300_000, 20), {"rank": 10}),
    "FFM 4, uneven rows of real values": ("ffm", Shape(300_000, 40, uneven=True), {"rank": 4}),
    "DeepFM 128-64, 10 fields": ("deepfm", Shape(300_000, 10), _SMALL),
    "DeepFM 128-64, 200 fields": ("deepfm", Shape(40_000, 200), _SMALL),
    "DeepFM 128-64, rank 128": ("deepfm", Shape(50_000, 20), _SMALL | {"rank": 128}),
    "FM 16, 1,000 rows": ("fm", Shape(1000, 30), {}),
    "FM 16, 50M rows": ("fm", Shape(50_000_000, 5), {}),
    "FM 4, 50M distinct keys": ("fm", Shape(5_000_000, 10, fresh=True), {"rank": 4}),
}


def measure(title: str, folder: Path, scratch: Path, peers: str) -> list[str]:
    model, shape, settings = SHAPES[title]
    suffix = ".libffm" if model == "ffm" else ".libsvm"
    test = replace(shape, rows=_TEST_ROWS).write(folder, suffix, seed=1)
    work = Work(model, shape.write(folder, suffix), test, scratch, peers, **settings)
    if shape.rows <= 1000:  # It compiles any kernel that the runs would.
        contenders.our_epoch(work)
    steady, once = contenders.our_steady(work), contenders.our_epoch(work)
    cells = [title, f"{shape.rows:,}", f"{shape.rows / once.speed:.2f}"]
    if model == "deepfm":
        theirs = their_steady = contenders.deepctr_steady(work)
        cells.append("")
    else:
        theirs = contenders.xlearn_epoch(work)
        their_steady = contenders.xlearn_steady(work) if shape.rows > 1000 else None
        cells.append(f"{once.speed / theirs.speed:.2f}x")
    cells.append(f"{steady.speed / their_steady.speed:.2f}x" if their_steady else "")
    return [*cells, "" if shape.fresh else f"{once.logloss:.4f} / {theirs.logloss:.4f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    add_peers_argument(parser)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of titles")
    given = parser.parse_args()
    given.data.mkdir(parents=True, exist_ok=True)
    titles = [title for title in SHAPES if any(part in title for part in given.only)]
    header = ["Shape", "Rows", "Text to model (s)", "Lead", "Steady lead", "Logloss, ours / theirs"]
    with tempfile.TemporaryDirectory() as scratch:
        rows = (measure(title, given.data, Path(scratch), given.peers) for title in titles)
        print_table(header, rows)


if __name__ == "__main__":
    main()
