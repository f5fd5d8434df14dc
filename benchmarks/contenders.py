"""How shardfm and each peer are run on one piece of work, all on the same two threads."""

import itertools
import json
import re
import statistics
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from common import Run, results, run, shardfm, xlearn

THREADS = 2
SPARK = {"spark.master": "local-cluster[2,2,1024]", "angel.ps.number": 2}
_XLEARN_TUNED = {"lr": 0.05, "init": 0.05, "lambda": 2e-3}
_VOWPAL_TUNED = ["--ftrl", "--ftrl_alpha", "0.04", "--ftrl_beta", "1", "-b", "22"]
_XLEARN_KINDS = {"lr": "linear", "fm": "fm", "ffm": "ffm"}
# Our model: its name in DeepCTR-Torch, and the settings that give it our shape.
_DEEPCTR = {
    "deepfm": ("DeepFM", {}),
    "widedeep": ("WDL", {}),
    "nfm": ("NFM", {}),
    "afm": ("AFM", {"attention_factor": 8}),
    "pnn": ("PNN", {}),
    "dcn": ("DCN", {"cross_num": 2, "cross_parameterization": "matrix"}),
    "xdeepfm": ("xDeepFM", {"cin_layer_size": (16, 16), "cin_split_half": False}),
}


class Result(NamedTuple):
    """Rows per second, so that more is always better."""

    speed: float
    logloss: float | None = None  # on the test rows, after one epoch
    peak_mb: float | None = None


@dataclass
class Work:
    model: str
    train: Path
    test: Path
    scratch: Path
    peers: str  # a Python that has them
    rank: int = 16
    hidden: tuple[int, ...] = (400, 400, 400)
    options: dict[str, object] = field(default_factory=dict)
    rows: int = 0

    def __post_init__(self) -> None:
        self.rows = self.rows or count_lines(self.train)

    @property
    def epochs(self) -> int:
        """Steady state is all of them but the first."""
        return 6 if self.model in _XLEARN_KINDS and self.rows <= 2_000_000 else 3


def count_lines(path: Path) -> int:
    with path.open("rb") as file:
        return sum(chunk.count(b"\n") for chunk in iter(lambda: file.read(1 << 24), b""))


def warm(path: Path) -> None:
    """Bring a file into the page cache, so that nobody is timed on the disk."""
    with path.open("rb", buffering=0) as file:
        while file.read(1 << 20):
            pass


def head(path: Path, rows: int, scratch: Path) -> Path:
    target = scratch / f"{rows}-{path.name}"
    with path.open("rb") as source, target.open("wb") as file:
        file.writelines(itertools.islice(source, rows))
    return target


def train(work: Work, epochs: int, more: dict[str, object] | None = None) -> Run:
    options = {
        "ml.model.class.name": work.model,
        "angel.train.data.path": work.train,
        "angel.save.model.path": work.scratch / "model",
        "angel.workergroup.number": THREADS,
        "ml.data.validate.ratio": 0,
        "ml.epoch.num": epochs,
        "ml.fm.rank": work.rank,
        "ml.fclayer.dims": ",".join(map(str, work.hidden)),
    }
    if work.train.is_file():
        warm(work.train)
    return shardfm("train", options | work.options | (more or {}))


def our_epoch(work: Work) -> Result:
    """The whole process, from a text file to a saved model."""
    done = train(work, 1)
    scored = {"angel.load.model.path": work.scratch / "model"}
    tested = shardfm("evaluate", scored | {"angel.validate.data.path": work.test})
    return Result(work.rows / done.seconds, results(tested)[0]["logloss"], done.peak_mb)


def our_steady(work: Work, more: dict[str, object] | None = None) -> Result:
    _, *later = results(train(work, work.epochs, more))
    return Result(work.rows / statistics.mean(epoch["seconds"] for epoch in later))


def our_spark(work: Work) -> Result:
    return our_steady(work, SPARK)


def our_prediction(work: Work) -> Result:
    """The training file, scored into text."""
    train(work, 1)
    options = {
        "angel.load.model.path": work.scratch / "model",
        "angel.predict.data.path": work.train,
        "angel.predict.out.path": work.scratch / "predictions",
    }
    return Result(work.rows / shardfm("predict", options).seconds)


def _xlearn(work: Work, **job: object) -> Run:
    kind, model = _XLEARN_KINDS[work.model], work.scratch / f"xlearn-{work.model}"
    warm(work.train)
    return xlearn(work.peers, kind=kind, model=model, **job)


def _xlearn_training(work: Work, epochs: int) -> Run:
    settings = _XLEARN_TUNED | {"k": work.rank, "nthread": THREADS, "epoch": epochs}
    return _xlearn(work, train=work.train, settings=settings)


def xlearn_epoch(work: Work) -> Result:
    done = _xlearn_training(work, 1)
    tested = _xlearn(work, test=work.test, out=work.scratch / "scores")
    logloss = float(re.findall(r"test loss is: (\S+)", tested.output)[0])
    return Result(work.rows / done.seconds, logloss, done.peak_mb)


def xlearn_steady(work: Work) -> Result:
    printed = _xlearn_training(work, 3).output
    _, *later = map(float, re.findall(r"%\s+\]\s+\d+ .* ([\d.]+)$", printed, re.M))
    return Result(work.rows / statistics.mean(later))


def xlearn_prediction(work: Work) -> Result:
    """It needs the model that `xlearn_epoch` has left."""
    return Result(work.rows / _xlearn(work, test=work.train, out=work.scratch / "scores").seconds)


def _for_vowpal(path: Path, scratch: Path) -> Path:
    """Values of 1 are left out, which is its shortest form."""
    target = scratch / f"{path.parent.name}-{path.stem}.vw"
    if not target.exists():
        with path.open("rb") as source, target.open("wb") as file:
            while lines := source.read(1 << 22) + source.readline():
                lines = (b"\n" + lines).replace(b"\n0 ", b"\n-1 | ").replace(b"\n1 ", b"\n1 | ")
                file.write(lines[1:].replace(b":1 ", b" ").replace(b":1\n", b"\n"))
    return target


def vowpal_epoch(work: Work) -> Result:
    command = [work.peers, "-m", "vowpalwabbit", "--loss_function", "logistic"]
    model, log = str(work.scratch / "vowpal"), ["--driver_output", "stdout"]
    data, test = (str(_for_vowpal(path, work.scratch)) for path in (work.train, work.test))
    warm(Path(data))
    done = run([*command, *_VOWPAL_TUNED, "--quiet", "-d", data, "-f", model])
    tested = run([*command, *log, "-t", "-d", test, "-i", model])
    logloss = float(re.findall(r"average loss = (\S+)", tested.output)[0])
    return Result(work.rows / done.seconds, logloss, done.peak_mb)


def mllib_steady(work: Work) -> Result:
    script = Path(__file__).with_name("run_mllib.py")
    return Result(float(run([sys.executable, str(script), str(work.train), str(THREADS)]).output))


def _torch(script: str, work: Work, kind: str, settings: dict[str, object]) -> Result:
    if kind != "AFM":
        settings = settings | {"dnn_hidden_units": work.hidden}
    job = {"train": work.train, "test": work.test, "rank": work.rank, "threads": THREADS}
    job |= {"kind": kind, "settings": settings}
    done = run([work.peers, str(Path(__file__).with_name(script)), json.dumps(job, default=str)])
    return Result(*map(float, done.output.split()[-2:]))


def deepctr_steady(work: Work) -> Result:
    return _torch("run_deepctr.py", work, *_DEEPCTR[work.model])


def torch_steady(work: Work) -> Result:
    return _torch("run_torch_deepfm.py", work, "fp32", {})


def torch_bf16_steady(work: Work) -> Result:
    return _torch("run_torch_deepfm.py", work, "bf16", {})
