"""shardfm and its peers in turn, on the same rows and the same two threads.

Each side's figure is its best run, so that a slow run of the peer does not inflate the lead.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import contenders as c
import numpy  # noqa: F401 (so that its BLAS can be named)
from common import print_table
from contenders import Result, Work
from log_files import add_data_argument, add_peers_argument, ensure_log_file
from speed_chart import chart
from threadpoolctl import threadpool_info

Runner = Callable[[Work], Result]
_SLACK = 0.002  # by which our test logloss may be worse


class Contest(NamedTuple):
    title: str
    work: str
    ours: Runner
    peer: str
    theirs: Runner
    target: float


DEEPCTR = "DeepCTR-Torch", c.deepctr_steady
CONTESTS = [
    Contest("FM, steady", "fm", c.our_steady, "xLearn", c.xlearn_steady, 3.5),
    Contest("FFM, steady", "ffm", c.our_steady, "xLearn", c.xlearn_steady, 2),
    Contest("LR, steady", "lr", c.our_steady, "xLearn", c.xlearn_steady, 2),
    Contest("FM, text to model", "fm", c.our_epoch, "xLearn", c.xlearn_epoch, 4),
    Contest("FFM, text to model", "ffm", c.our_epoch, "xLearn", c.xlearn_epoch, 3),
    Contest("LR with FTRL, text to model", "ftrl", c.our_epoch, "Vowpal Wabbit", c.vowpal_epoch, 3),
    Contest("FM, text to predictions", "fm", c.our_prediction, "xLearn", c.xlearn_prediction, 3),
    Contest("FFM, text to predictions", "ffm", c.our_prediction, "xLearn", c.xlearn_prediction, 3),
    Contest("FM on Spark, steady", "fm", c.our_spark, "xLearn", c.xlearn_steady, 1.5),
    Contest("FM on Spark, steady", "fm", c.our_spark, "Spark MLlib", c.mllib_steady, 25),
    Contest("FFM on Spark, steady", "ffm", c.our_spark, "xLearn", c.xlearn_steady, 0.8),
    Contest("DeepFM 400x3", "wide", c.our_steady, *DEEPCTR, 2),
    Contest("DeepFM 400x3", "wide", c.our_steady, "PyTorch", c.torch_steady, 1.5),
    Contest("DeepFM 400x3", "wide", c.our_steady, "PyTorch bf16", c.torch_bf16_steady, 0.85),
    Contest("DeepFM 128-64", "narrow", c.our_steady, *DEEPCTR, 6),
    Contest("DeepFM 128-64", "narrow", c.our_steady, "PyTorch", c.torch_steady, 2.5),
    Contest("DeepFM 128-64", "narrow", c.our_steady, "PyTorch bf16", c.torch_bf16_steady, 2),
    Contest("NFM 400x3", "nfm", c.our_steady, *DEEPCTR, 2),
    Contest("Wide&Deep 400x3", "widedeep", c.our_steady, *DEEPCTR, 2),
    Contest("AFM", "afm", c.our_steady, *DEEPCTR, 15),
]


def works(data: Path, scratch: Path, peers: str) -> dict[str, Work]:
    """The slowest peers get only the first rows."""

    def work(model: str, train: str, rows: int = 0, **settings: object) -> Work:
        files = [ensure_log_file(data, name) for name in (train, f"test{Path(train).suffix}")]
        if rows:
            files = [c.head(files[0], rows, scratch), c.head(files[1], rows // 5, scratch)]
        return Work(model, *files, scratch, peers, **settings)

    return {
        "fm": work("fm", "train.libsvm"),
        "ffm": work("ffm", "train.libffm", rank=4),
        "lr": work("lr", "train.libsvm"),
        "ftrl": work("lr", "train-10m.libsvm", options={"ml.inputlayer.optimizer": "ftrl"}),
        "wide": work("deepfm", "train.libsvm", 250_000),
        "narrow": work("deepfm", "train.libsvm", 500_000, hidden=(128, 64)),
        "nfm": work("nfm", "train.libsvm", 250_000),
        "widedeep": work("widedeep", "train.libsvm", 250_000),
        "afm": work("afm", "train.libsvm", 100_000),
    }


def figures_of(contests: list[Contest], by_name: dict[str, Work], repeats: int) -> list[dict]:
    seen: dict[tuple[str, Runner], list[Result]] = {}

    def measure(name: str, runner: Runner, times: int) -> None:
        if len(runs := seen.setdefault((name, runner), [])) < times:
            runs.append(runner(by_name[name]))
            print(name, runner.__name__, *runs[-1], file=sys.stderr, flush=True)

    def get_best_run(name: str, runner: Runner) -> Result:
        return max(seen[name, runner], key=lambda run: run.speed)

    for contest in contests:  # These give the accuracy, and compile our kernels.
        measure(contest.work, c.our_epoch, 1)
    accuracy = {name: runs.pop().logloss for (name, _), runs in seen.items()}
    for times in range(1, repeats + 1):
        for contest in contests:
            if contest.peer == "xLearn":
                measure(contest.work, c.xlearn_epoch, 1)
            measure(contest.work, contest.ours, times)
            measure(contest.work, contest.theirs, times)
    figures = []
    for title, name, ours, peer, theirs, target in contests:
        judged = c.xlearn_epoch if peer == "xLearn" else theirs
        our_run, peer_run = get_best_run(name, ours), get_best_run(name, theirs)
        figures.append(
            {
                "title": title,
                "work": name,
                "peer": peer,
                "target": target,
                "rows": by_name[name].rows,
            }
            | {"ours": our_run.speed, "theirs": peer_run.speed}
            | {"logloss": [accuracy[name], get_best_run(name, judged).logloss]}
            | {"peak_mb": [our_run.peak_mb, peer_run.peak_mb]}
        )
    return figures


def cells_of(figure: dict) -> list[str]:
    lead, (ours, theirs) = figure["ours"] / figure["theirs"], figure["logloss"]
    met = lead >= figure["target"] and (theirs is None or ours <= theirs + _SLACK)
    return [
        figure["title"],
        *(f"{figure[key]:,.0f}" for key in ("rows", "ours")),
        figure["peer"],
        f"{figure['theirs']:,.0f}",
        f"{lead:.2f}x",
        f"{ours:.4f} / {theirs:.4f}" if theirs else "",
        "{:,.0f} / {:,.0f}".format(*figure["peak_mb"]) if all(figure["peak_mb"]) else "",
        f"{figure['target']}x: {'met' if met else 'MISSED'}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    add_peers_argument(parser)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of 'title, peer'")
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    parser.add_argument("--figures", type=Path, help="a JSON file to write, for limits.py")
    given = parser.parse_args()
    contests = [k for k in CONTESTS if any(part in f"{k.title}, {k.peer}" for part in given.only)]
    if "bf16" not in Path("/proc/cpuinfo").read_text():
        print("PyTorch bf16 is skipped: this CPU emulates bfloat16, more slowly than float32")
        contests = [contest for contest in contests if contest.theirs is not c.torch_bf16_steady]
    print("BLAS kernels:", *(library["architecture"] for library in threadpool_info()))
    with tempfile.TemporaryDirectory() as scratch:
        figures = figures_of(contests, works(given.data, Path(scratch), given.peers), given.repeats)
    if given.figures:
        given.figures.write_text(json.dumps(figures))
    header = [
        "Work",
        "Rows",
        "Rows/s",
        "Peer",
        "Its rows/s",
        "Lead",
        "Logloss",
        "Peak MB",
        "Target",
    ]
    print_table(header, map(cells_of, figures))
    if given.chart:
        given.chart.write_text(chart(figures))


if __name__ == "__main__":
    main()
