"""The networks in examples/angel: test AUC on census, and speed beside the built-in model."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from common import print_table, results, shardfm
from threadpoolctl import threadpool_limits

from shardfm.core import passes
from shardfm.core.batch import make_batch
from shardfm.core.keys import mix
from shardfm.core.losses import loss_of
from shardfm.core.memory import reuse_freed_memory
from shardfm.core.modelfile.manifest import SavedModel, open_model
from shardfm.core.modelfile.store import SavedStore
from shardfm.core.rows import Rows, offsets_of
from shardfm.core.storage import Location

EXAMPLES = Path(__file__).resolve().parent.parent / "examples" / "angel"
# What gives the built-in model of each name the example's shape. `dcn` is another network here.
SHAPES = {
    "deepfm": {"ml.fclayer.dims": "100,100"},
    "widedeep": {"ml.fclayer.dims": "100,100"},
    "nfm": {"ml.fclayer.dims": "50,50"},
    "pnn": {"ml.fclayer.dims": "200,200"},
    "afm": {"ml.afm.attention.size": 10},
    "dcn": {},
}
BATCH_ROWS, REPEATS = 8192, 25


def train(data: Path, folder: Path, options: dict) -> SavedModel:
    paths = {"angel.train.data.path": data, "angel.save.model.path": folder}
    shardfm("train", paths | options | {"angel.workergroup.number": 2})
    return open_model(Location.of(folder))


def step_microseconds(models: list[SavedModel], data: Path) -> list[float]:
    """CPU time a row for the forward and backward pass: the best of passes taken in turn."""
    cells = np.loadtxt(data, max_rows=BATCH_ROWS)
    ids, labels = cells[:, 1:].astype(np.uint64), (cells[:, 0] > 0).astype(np.float32)
    batch = make_batch(Rows(offsets_of(np.full(len(ids), ids.shape[1])), mix(ids.ravel()), labels))
    times = np.empty((REPEATS, len(models)))
    for repeat, number in np.ndindex(times.shape):
        spec, weights = models[number].manifest.model, SavedStore(models[number]).pull(batch.keys)
        started = time.process_time()
        passes.learn(spec, loss_of(spec), batch, weights, (0,))
        times[repeat, number] = time.process_time() - started
    return (times.min(axis=0) / len(batch) * 1e6).tolist()


def measure(name: str, census: Path, scratch: Path) -> list[str]:
    data, test = (census / f"census_148d_{part}.dummy" for part in ("train", "test"))
    models = [train(data, scratch / "json", {"angel.ml.conf": EXAMPLES / f"{name}.json"})]
    paths = {"angel.load.model.path": scratch / "json", "angel.validate.data.path": test}
    (figures,) = results(shardfm("evaluate", paths))
    if SHAPES[name]:
        options = {"ml.model.class.name": name, "ml.epoch.num": 1, **SHAPES[name]}
        models.append(train(data, scratch / "built-in", options))
    times = [f"{microseconds:.2f}" for microseconds in step_microseconds(models, data)]
    return [name, f"{figures['auc']:.4f}", *times, ""][:4]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("census", type=Path, help="holds census_148d_train.dummy and _test.dummy")
    given = parser.parse_args()
    reuse_freed_memory()
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        rows = [measure(name, given.census, Path(scratch)) for name in SHAPES]
    print_table(["Network", "Test AUC", "Microseconds a row", "The built-in model's"], rows)


if __name__ == "__main__":
    main()
