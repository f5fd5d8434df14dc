"""Peak memory of training, evaluation and prediction, on 2M and on 20M rows."""

import argparse
import json
import tempfile
from pathlib import Path

from common import find_current_version, print_table, shardfm
from log_files import add_data_argument, ensure_log_file


def peaks(path: Path, scratch: Path, more: dict[str, str]) -> dict[str, float]:
    model = scratch / "model"
    train = {"angel.train.data.path": path, "angel.save.model.path": model, "ml.epoch.num": 2}
    evaluate = {"angel.load.model.path": model, "angel.validate.data.path": path}
    predict = {
        "angel.load.model.path": model,
        "angel.predict.data.path": path,
        "angel.predict.out.path": scratch / "predictions",
    }
    jobs = {"train": train, "evaluate": evaluate, "predict": predict}
    found = {action: shardfm(action, options | more).peak_mb for action, options in jobs.items()}
    manifest = find_current_version(model) / "manifest.json"
    arrays = [
        item
        for part in json.loads(manifest.read_text())["parts"]
        for item in part["arrays"].items()
    ]
    # Scoring maps only keys and weights.
    scored = sum(array["size"] for name, array in arrays if name in ("keys", "weights")) / 2**20
    trained = sum(array["size"] for _, array in arrays) / 2**20
    return found | {"train model": trained, "evaluate model": scored, "predict model": scored}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--format", choices=["libsvm", "parquet"], default="libsvm")
    parser.add_argument("-D", action="append", default=[], metavar="key=value")
    given = parser.parse_args()
    more = dict(option.split("=", 1) for option in given.D)
    paths = [ensure_log_file(given.data, f"train-{size}.{given.format}") for size in ("2m", "20m")]
    with tempfile.TemporaryDirectory() as scratch:
        peaks(paths[0], Path(scratch), more)  # Compiling kernels takes memory too.
        both = [peaks(path, Path(scratch), more) for path in paths]
    rows = []
    for action in ("train", "evaluate", "predict"):
        small, large = (found[action] - found[f"{action} model"] for found in both)
        cells = [f"{found[action]:.0f} ({found[f'{action} model']:.0f})" for found in both]
        rows.append([action, *cells, f"{large / small - 1:+.0%}"])
    print_table(["Peak MB (the model's share)", "Small", "Large", "Growth, model aside"], rows)


if __name__ == "__main__":
    main()
