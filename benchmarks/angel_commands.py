"""Runs published angel-submit commands on this machine, on the census data.

The file has a block for each command: comment lines, then key=value lines, then a blank line.
Only placeholders, paths, the data's shape and the deploy mode are changed.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import SHARDFM, print_table, shardfm

AFM = Path(__file__).resolve().parent.parent / "examples" / "angel" / "afm.json"
SVM = [
    {"name": "margin", "type": "SimpleInputLayer", "outputdim": 1},
    {"name": "loss", "type": "LossLayer", "inputlayer": "margin", "lossfunc": "hingeloss"},
]
FEATURES, FIELDS, TRAINING_ROWS = 148, 13, 22_792
PLACEHOLDERS = {
    "featureNum": FEATURES,
    "classNum": 2,
    "storageLevel": "memory",
    "jobname": "census",
    "workerNumber": 2,
    "taskNumber": 1,
    "PSNumber": 2,
    "workerMemory": 2,
    "PSMemory": 2,
    "taskMemory": 1,
}
SHAPE = {
    **dict.fromkeys(["ml.feature.index.range", "ml.model.size", "ml.feature.num"], FEATURES),
    "ml.fm.field.num": FIELDS,
}
REFUSED = re.compile(r"SoftmaxRegression|MixedLogisticRegression|MLRRunner")


def commands(file: Path) -> dict[str, dict[str, str]]:
    """By each one's first comment."""
    found = {}
    for block in re.split(r"\n\s*\n", file.read_text()):
        lines = block.strip().splitlines()
        if options := dict(line.split("=", 1) for line in lines if not line.startswith("#")):
            found[lines[0].lstrip("# ").partition(" (")[0]] = options
    return found


def localised(options: dict[str, str], census: Path, scratch: Path) -> dict[str, str]:
    data = census / f"census_148d_train.{options.get('ml.data.type', 'libsvm')}"
    predicts = options["action.type"] == "predict"
    (scratch / "svm.json").write_text(json.dumps({"layers": SVM}))
    paths = {
        **dict.fromkeys(["angel.train.data.path", "angel.predict.data.path"], data),
        "angel.load.model.path": scratch / "earlier",
        "angel.save.model.path": scratch / "model",
        "angel.predict.out.path": scratch / "predictions",
        "angel.log.path": scratch / "log",
        "angel.ml.conf": scratch / "svm.json" if predicts else AFM,
        "angel.deploy.mode": "LOCAL",
    }
    local = {}
    for key, value in options.items():
        value = re.sub(r"\$(\w+)", lambda name: str(PLACEHOLDERS.get(name[1], name[0])), value)
        local[key] = str(paths.get(key, SHAPE.get(key, value) if value.isdigit() else value))
    return local


def train_earlier(options: dict[str, str]) -> None:
    """The model that a command loads, of the kind that the command names."""
    kinds = ("angel.app.submit.class", "ml.model.class.name", "angel.ml.conf", "ml.fm.rank")
    own = {key: options[key] for key in kinds if key in options}
    data = options.get("angel.train.data.path") or options["angel.predict.data.path"]
    paths = {
        "angel.train.data.path": data,
        "angel.save.model.path": options["angel.load.model.path"],
    }
    shardfm("train", own | paths | {"ml.epoch.num": 1})


def outcome(options: dict[str, str], scratch: Path) -> tuple[bool, str]:
    """Whether the command did as it should, and what that was."""
    refused = REFUSED.search(" ".join(options.values()))
    if "angel.load.model.path" in options and not refused:
        train_earlier(options)
    command = [SHARDFM, "submit", "--json", *(f"-D{key}={value}" for key, value in options.items())]
    done = subprocess.run(command, capture_output=True, text=True, cwd=scratch)
    said = done.stderr.strip().rpartition("\n")[2].removeprefix("shardfm: ")
    if refused or done.returncode:
        return bool(refused and done.returncode and refused[0] in said), said
    if options["action.type"] == "predict":
        files = (scratch / "predictions").glob("part-*")
        rows = sum(len(file.read_text().splitlines()) for file in files)
        return rows == TRAINING_ROWS, f"predicted {rows:,} rows"
    epochs = [json.loads(line) for line in done.stdout.splitlines()]
    metric, best = ("validate.auc", max) if "validate.auc" in epochs[0] else ("validate.rmse", min)
    return True, f"best {metric} {best(e[metric] for e in epochs):.4f} in {len(epochs)} epochs"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", type=Path, help="the file of commands")
    parser.add_argument("census", type=Path, help="holds census_148d_train.libsvm and .dummy")
    parser.add_argument("--only", nargs="+", type=int, help="the commands' places, from 1")
    given, rows = parser.parse_args(), []
    for place, (title, options) in enumerate(commands(given.commands).items(), 1):
        if place in (given.only or [place]):
            with tempfile.TemporaryDirectory() as folder:
                scratch, started = Path(folder), time.perf_counter()
                fine, what = outcome(localised(options, given.census.resolve(), scratch), scratch)
            rows.append(
                [title, "yes" if fine else "NO", what, f"{time.perf_counter() - started:.1f}"]
            )
    print_table(["Command", "As it should", "Outcome", "Seconds"], rows)
    sys.exit(any(row[1] == "NO" for row in rows))


if __name__ == "__main__":
    main()
