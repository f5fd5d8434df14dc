"""Eight workers over gRPC at each staleness: their accuracy, and their time with a straggler.

Workers are this process's threads, so that one can be
made to sleep, at each of its steps, for four of the undisturbed synchronous job's step times.
"""

import argparse
import io
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import numpy as np
from common import SHARDFM, find_current_version, print_table
from log_files import add_data_argument, ensure_log_file

import shardfm
from shardfm.worker.trainer import Worker


@contextmanager
def server(root: str) -> Iterator[str]:
    command = [SHARDFM, "server", "--root", root]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()


def train(data: Path, model: Path, address: str, staleness: int, sleep: float) -> dict[str, float]:
    learn, printed = Worker._learn, io.StringIO()

    def straggle(worker: Worker, batch, weights, push, tally) -> None:
        if sleep and push.worker == 3:
            time.sleep(sleep)
        learn(worker, batch, weights, push, tally)

    options = {
        "angel.train.data.path": data / "train.libsvm",
        "angel.save.model.path": model,
        "angel.output.path.deleteonexist": True,
        "angel.workergroup.number": 8,
        "angel.staleness": staleness,
        "shardfm.ps.addresses": address,
        "shardfm.output.format": "json",
        "ml.fm.rank": 16,
        "ml.epoch.num": 1,
        "ml.data.validate.ratio": 0,
    }
    with redirect_stdout(printed), redirect_stderr(io.StringIO()):
        with mock.patch.object(Worker, "_learn", straggle):
            shardfm.submit(options)
        scored = {"angel.load.model.path": model, "angel.validate.data.path": data / "test.libsvm"}
        auc = shardfm.submit({"action.type": "evaluate", **scored})["auc"]
    epoch = json.loads(printed.getvalue().splitlines()[0])
    version = find_current_version(model)
    steps = json.loads((version / "manifest.json").read_text())["progress"]["steps"]
    sightings = sum(int(np.load(file).sum()) for file in version.rglob("*.counts.npy"))
    return {"auc": auc, "seconds": epoch["seconds"], "steps": steps, "sightings": sightings}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--runs", type=int, default=3)
    given, rows = parser.parse_args(), []
    for file_name in ("train.libsvm", "test.libsvm"):
        ensure_log_file(given.data, file_name)
    with tempfile.TemporaryDirectory() as scratch, server(scratch) as address:
        job = given.data, Path(scratch, "model"), address
        train(*job, 0, 0)  # Loads the kernels.
        plain = train(*job, 0, 0)
        sleep = 4 * plain["seconds"] / plain["steps"]
        for pause in (0, sleep):
            for staleness in (0, 4, -1):
                runs = [train(*job, staleness, pause) for _ in range(given.runs)]
                aucs = [run["auc"] for run in runs]
                once = all(run["sightings"] == plain["sightings"] for run in runs)
                rows.append(
                    [
                        f"{pause * 1000:.0f} ms",
                        str(staleness),
                        f"{min(aucs):.4f} to {max(aucs):.4f}",
                        f"{statistics.median(run['seconds'] for run in runs):.2f}",
                        "yes" if once else "NO",
                    ]
                )
    print_table(["Sleep", "Staleness", "Test AUC", "Seconds", "Each row once"], rows)


if __name__ == "__main__":
    main()
