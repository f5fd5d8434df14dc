"""The accuracy tables of docs/models.md: train with the settings in accuracy.toml, then test."""

import argparse
import tempfile
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path

from common import print_table, results, shardfm
from log_files import ensure_log_file

SETTINGS = Path(__file__).with_name("accuracy.toml")
DATA = {
    "census": "census_148d_train.dummy and census_148d_test.dummy, from Angel's data folder",
    "criteo": "train.tsv.gz, validation.tsv.gz and test.tsv.gz",
    "frappe": "train.libsvm, validation.libsvm and test.libsvm",
    "log": "the generated log, which is written there if absent",
}


def train(suite: dict, name: str, data: Path, scratch: Path) -> Path:
    """A run that names another in `from` starts from that one's model."""
    model = scratch / name
    if not model.exists():
        own = dict(suite["runs"][name])
        options = {
            "ml.model.class.name": name,
            "angel.workergroup.number": 2,
            "angel.train.data.path": data / suite["train"],
            "angel.save.model.path": model,
        }
        if "validate" in suite:
            options["angel.validate.data.path"] = data / suite["validate"]
        if start := own.pop("from", None):
            options["ml.pretrain.model.path"] = train(suite, start, data, scratch)
        shardfm("train", options | suite.get("options", {}) | own)
    return model


def measure(suite: dict, names: list[str], data: Path) -> list[list[str]]:
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in names:
            model = train(suite, name, data, Path(scratch))
            test = {
                "angel.load.model.path": model,
                "angel.validate.data.path": data / suite["test"],
            }
            (figures,) = results(shardfm("evaluate", test))
            rows.append([name, *(f"{figures[metric]:.4f}" for metric in suite["metrics"])])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, files in DATA.items():
        parser.add_argument(f"--{name}", type=Path, metavar="FOLDER", help=f"holds {files}")
    parser.add_argument(
        "--only", nargs="+", default=["*"], help="such as criteo/ffm 'frappe-auc/*'"
    )
    given, printed = parser.parse_args(), False
    for title, suite in tomllib.loads(SETTINGS.read_text()).items():
        names = [
            n for n in suite["runs"] if any(fnmatchcase(f"{title}/{n}", p) for p in given.only)
        ]
        if names and (data := getattr(given, suite["data"])):
            if suite["data"] == "log":
                for split in ("train", "validate", "test"):
                    ensure_log_file(data, suite[split])
            header = [title, *(f"test {metric}" for metric in suite["metrics"])]
            print_table(header, measure(suite, names, data))
            print(flush=True)
            printed = True
    if not printed:
        parser.error("nothing to run: give a folder of data, and check --only")


if __name__ == "__main__":
    main()
