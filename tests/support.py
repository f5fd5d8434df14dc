"""Helpers that the tests share. Whatever reaches below the public surface is kept here."""

import itertools
import json
import subprocess
import sys
import sysconfig
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from shardfm.core.keys import mix
from shardfm.core.sharding import ShardSpec
from shardfm.core.specs import OptimizerSpec, TableSpec
from shardfm.core.storage import Location
from shardfm.core.store import EPOCH_END, Order, Push
from shardfm.driver.inputs.opening import Inputs
from shardfm.driver.job import run_job
from shardfm.driver.options.parsing import from_arguments
from shardfm.ps.shard import Shard

ROOT = Path(__file__).resolve().parent.parent
COMMAND = str(Path(sysconfig.get_path("scripts")) / "shardfm")
TOKEN = "the-servers-secret"
PATIENCE = 120  # Seconds before a wait counts as a hang. No test measures speed.

KEYS = {
    "addresses": "shardfm.ps.addresses",
    "attempts": "angel.worker.max-attempts",
    "batch": "ml.batch.size",
    "cache": "angel.task.data.storage.level",
    "cache_disk_mb": "shardfm.cache.disk.mb",
    "cache_memory_mb": "shardfm.cache.memory.mb",
    "cache_path": "shardfm.cache.path",
    "checkpoint_ms": "angel.ps.backup.interval.ms",
    "checkpoint_path": "shardfm.checkpoint.path",
    "decay": "ml.learn.decay",
    "embedding": "ml.embedding.optimizer",
    "epochs": "ml.epoch.num",
    "has_label": "ml.data.has.label",
    "id_column": "ml.data.id.col",
    "index_offset": "ml.data.index.offset",
    "index_range": "ml.feature.index.range",
    "l1": "ml.reg.l1",
    "l2": "ml.reg.l2",
    "linear": "ml.inputlayer.optimizer",
    "load": "angel.load.model.path",
    "log": "angel.log.path",
    "loss": "ml.loss",
    "master": "spark.master",
    "max_bad": "ml.data.max.bad.rows",
    "min_count": "ml.embedding.min.count",
    "model": "ml.model.class.name",
    "negative_rate": "ml.data.negative.sample.rate",
    "out": "angel.predict.out.path",
    "patience": "ml.early.stop.patience",
    "predict": "angel.predict.data.path",
    "rank": "ml.fm.rank",
    "rate": "ml.learn.rate",
    "ratio": "ml.data.validate.ratio",
    "replace": "angel.output.path.deleteonexist",
    "save": "angel.save.model.path",
    "seed": "ml.seed",
    "server_gb": "angel.ps.memory.gb",
    "servers": "angel.ps.number",
    "silence_ms": "shardfm.silence.timeout.ms",
    "staleness": "angel.staleness",
    "train": "angel.train.data.path",
    "type": "ml.data.type",
    "validate": "angel.validate.data.path",
    "worker_gb": "angel.worker.memory.gb",
    "workers": "angel.workergroup.number",
}


def flags(**options):
    """`-Dkey=value` for each option, by its short name in KEYS or its own key. None omits it."""
    return [
        f"-D{KEYS.get(key, key)}={value}" for key, value in options.items() if value is not None
    ]


def job(action, **options):
    return run_job(from_arguments([f"-Daction.type={action}", *flags(**options)]))


def command(*arguments):
    """The installed command, in a process of its own."""
    return subprocess.run([COMMAND, *arguments], capture_output=True, text=True, timeout=PATIENCE)


def python(code):
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


class Workspace:
    """Runs jobs in a folder, giving each file and output a new name."""

    def __init__(self, folder):
        self.folder, self._numbers = folder, itertools.count()

    def path(self, stem, suffix=""):
        return self.folder / f"{stem}{next(self._numbers)}{suffix}"

    def write(self, content, suffix=".libsvm"):
        """From lines, text or bytes."""
        if isinstance(content, list):
            content = "".join(f"{line}\n" for line in content)
        path = self.path("data", suffix)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def _data(self, data):
        return self.write(data) if isinstance(data, list) else data

    def train(self, data, action="train", **options):
        """Returns the model's folder. The worker count is fixed, or results would vary by host."""
        options = {"epochs": 1, "workers": 2, "ratio": 0, "save": self.path("model")} | options
        job(action, train=self._data(data), **options)
        return options["save"]

    def inctrain(self, model, data, /, **options):
        return self.train(data, "inctrain", load=model, **options)

    def predict(self, model, data, /, **options):
        """Returns the output's text."""
        options = {"out": self.path("out")} | options
        job("predict", load=model, predict=self._data(data), **options)
        return "".join(path.read_text() for path in sorted(options["out"].glob("[!_.]*")))

    def scores(self, model, data, /, **options):
        return columns(self.predict(model, data, **options))[1]

    def evaluate(self, model, data, /, **options):
        return job("evaluate", load=model, validate=self._data(data), **options)


def columns(predictions):
    return np.array([line.split(",") for line in predictions.splitlines()], float).T


def click_lines(rows, seed=0, fields=5, size=40):
    """libsvm rows that a model can learn, with one feature in each field."""
    appeal = np.random.default_rng(99).normal(0, 1, fields * size + 1)
    random = np.random.default_rng(seed)
    ids = 1 + size * np.arange(fields) + (random.random((rows, fields)) ** 2 * size).astype(int)
    values = random.choice([1, 1, 1, 0.5, 2], ids.shape)
    labels = (appeal[ids] * values).sum(axis=1) + random.logistic(size=rows) > 0
    return [
        " ".join([str(int(label)), *(f"{i}:{v:g}" for i, v in zip(names, numbers, strict=True))])
        for label, names, numbers in zip(labels, ids.tolist(), values.tolist(), strict=True)
    ]


def keys_of(ids):
    return mix(np.array(ids, np.uint64))


def read_source(path, labels="numbers", **options):
    """The rows of an input, as a job would see them."""
    given = from_arguments(flags(train=path, **options))
    launcher = SimpleNamespace(spread=itertools.starmap, shares_disk=True)
    staging = Location.of(Path(str(path)).parent / "_staging")
    return Inputs(given, launcher, staging, print).open("train_path", None, labels)


def entries_of(rows):
    """Each row as a list of (key, value)."""
    values = rows.values if len(rows.values) else np.ones(len(rows.keys))
    entries = list(zip(rows.keys.tolist(), values.tolist(), strict=True))
    return [entries[start:stop] for start, stop in itertools.pairwise(rows.offsets.tolist())]


def manifest_path(model):
    """That of the current version."""
    return max(model.glob("v*/manifest.json"))


def flip_bit(content, bit_index):
    damaged = bytearray(content)
    damaged[bit_index // 8] ^= 1 << bit_index % 8
    return bytes(damaged)


def manifest_of(model):
    return json.loads(manifest_path(model).read_text())


def arrays_of(model):
    """A saved model by `table.array`, in key order, read with nothing but json and numpy."""
    found = {}
    for part in sorted(manifest_of(model)["parts"], key=lambda part: part["first_key"]):
        for name, array in part["arrays"].items():
            path = manifest_path(model).parent / array["path"]
            found.setdefault(f"{part['table']}.{name}", []).append(np.load(path))
    return {name: np.concatenate(parts) for name, parts in found.items()}


def by_id(model, name, ids):
    """The rows of one array for those of `ids` that its table holds."""
    arrays = arrays_of(model)
    keys = arrays.get(name.partition(".")[0] + ".keys", np.empty(0)).tolist()
    return {
        id_: arrays[name][keys.index(key)].tolist()
        for id_, key in zip(ids, keys_of(ids).tolist(), strict=True)
        if key in keys
    }


def assert_same_model(first, second):
    """Bit for bit: keys, weights, optimizer state and counts."""
    ours, theirs = arrays_of(first), arrays_of(second)
    assert ours.keys() == theirs.keys()
    assert ours["linear.weights"].any()
    for name in ours:
        np.testing.assert_array_equal(ours[name], theirs[name], err_msg=name)


def files_in(folder):
    return {
        str(path.relative_to(folder)): path.is_file() and path.read_bytes()
        for path in folder.rglob("*")
    }


def shard_spec(workers=1, optimizer=None, rank=2, **more):
    """An FM's tables, starting at zero. By default a step subtracts its mean gradient."""
    optimizer = optimizer or OptimizerSpec("sgd", rate=1.0)
    tables = (
        TableSpec("bias", 1, optimizer, dense_rows=1),
        TableSpec("linear", 1, optimizer),
        TableSpec("embedding", rank, optimizer),
    )
    return ShardSpec(tables, workers, shards=1, **more)


def begun_shard(spec):
    shard = Shard(spec, 0, patience=0)  # A pull that would wait raises NotYet.
    shard.begin(Order(0, count_keys=True))
    return shard


def push_of(keys, gradient, *, worker=0, step=0, next_step=None, epoch=0, rows=1, rank=2, **more):
    """A push that gives every weight of ascending `keys`, and the bias, the same gradient."""
    shapes = {"bias": (1, 1), "linear": (len(keys), 1), "embedding": (len(keys), rank)}
    return Push(
        worker=worker,
        epoch=epoch,
        step=step,
        next_step=step + 1 if next_step is None else next_step,
        rows=rows,
        weight=float(rows),
        keys=np.array(keys, np.uint64),
        counts=np.ones(len(keys), np.uint32),
        gradients={name: np.full(shape, gradient, np.float32) for name, shape in shapes.items()},
        **more,
    )


def pull(shard, keys, step=EPOCH_END, rank=2):
    shapes = {"bias": (1, 1), "linear": (len(keys), 1), "embedding": (len(keys), rank)}
    weights = {name: np.full(shape, np.nan, np.float32) for name, shape in shapes.items()}
    list(shard.pull(np.array(keys, np.uint64), step, weights))
    return weights


def linear_weights(shard, keys, step=EPOCH_END):
    return pull(shard, keys, step)["linear"].ravel().tolist()


@contextmanager
def grpc_server(root, port=0):
    """A server on this process's threads. Gives its address."""
    from shardfm.ps.server import Endpoint, serving
    from shardfm.ps.service import Service

    with serving(Service(TOKEN, [Location.of(root)]), Endpoint("127.0.0.1", port)) as bound:
        yield f"127.0.0.1:{bound.port}"


@contextmanager
def started(*arguments):
    """The installed command, running beside the test."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([COMMAND, *map(str, arguments)], **pipes) as process:
        try:
            yield process
        finally:
            process.kill()
