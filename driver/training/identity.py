"""What makes two runs the same job, so that one may go on from the other's checkpoint."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields

import msgspec
import xxhash
from msgspec import Struct

from shardfm.core.features.spec import DataSpec
from shardfm.core.specs import ModelSpec, TableSpec
from shardfm.driver.inputs.opening import visible_files
from shardfm.driver.launchers.base import Launcher
from shardfm.driver.options.data import DataOptions
from shardfm.driver.options.listing import as_saved
from shardfm.driver.options.model import ModelOptions
from shardfm.driver.options.table import TABLE, Options
from shardfm.driver.options.training import TrainingOptions
from shardfm.driver.training.start import Start
from shardfm.worker.plan import TrainingPlan
from shardfm.worker.survey import Survey, hash_rows, survey

_MIN_TASK_ROWS, _MAX_TASK_COUNT = 1 << 18, 256
_HARMLESS = {"storage_level", "cache_memory_mb", "cache_disk_mb", "cache_path", "staging_path"}
_DECISIVE = {"staleness"} | {
    field.name
    for part in (DataOptions, ModelOptions, TrainingOptions)
    for field in fields(part)
    if field.name in TABLE and field.name not in _HARMLESS
}


class Request(Struct, frozen=True):
    """What is known before anything starts."""

    options: dict[str, str]  # those that shape the model and differ from their defaults
    files: str  # a digest of the input's sizes and times of change
    only_files: bool  # A table or DataFrame has no file times, so `Planned.content` identifies it.

    def difference(self, earlier: Request) -> str | None:
        for key in sorted(self.options | earlier.options):
            if self.options.get(key) != earlier.options.get(key):
                was = earlier.options.get(key)
                return f"with {key}={was}" if was else f"without {key}"
        return "on other data, or its files have changed" if self.files != earlier.files else None


class Planned(Struct, frozen=True):
    """What the options came to, given the data and the cluster."""

    rows: tuple[str, ...]  # the fingerprints of the training and validation data
    first_weights: str
    workers: int
    data: DataSpec
    model: ModelSpec
    tables: tuple[TableSpec, ...]
    batch_ceiling: int
    admission: int
    servers: int  # They may change, but a rerun with no counts takes as many slots as before.
    # The defaults are what format 1, which lacks these fields, implies.
    validation_ratio: float | None = None
    weight_unit: float = 1.0
    content: str | None = None  # a digest of all rows, for input that has no file times

    def difference(self, earlier: Planned) -> str | None:
        """A resumed job takes the other fields from `earlier`, whatever today's defaults are."""
        if self.rows != earlier.rows or earlier.content not in (None, self.content):
            return "on other data"
        if self.first_weights != earlier.first_weights:
            return "that began with another model"
        if self.workers != earlier.workers:
            return f"with {earlier.workers} worker(s)"
        if msgspec.json.encode(self.model) != msgspec.json.encode(earlier.model):
            return "with other settings for its model"
        return None


def request_of(options: Options) -> Request:
    values = as_saved(options)
    changed = [TABLE[n].key for n in _DECISIVE if getattr(options, n) != TABLE[n].default]
    paths = [path for path in ("train_path", "validate_path") if getattr(options, path)]
    listed = [visible_files(options, path) for path in paths]
    files = [file for own in listed for file in own]
    with ThreadPoolExecutor(16) as threads:  # On an object store, each is a request.
        stamps = list(threads.map(lambda file: (file.size, file.location.info().mtime_ns), files))
    return Request({key: values.get(key, "") for key in changed}, _digest(stamps), all(listed))


def weights_digest(start: Start) -> str:
    return _digest([array.xxh3 for array in start.saved.arrays()] if start.saved else [])


def hash_content(plan: TrainingPlan, launcher: Launcher) -> str:
    tasks = []
    for source in filter(None, (plan.training, plan.validation)):
        size = max(_MIN_TASK_ROWS, -(-len(source) // _MAX_TASK_COUNT))
        tasks += [(source, first, first + size) for first in range(0, len(source), size)]
    return _digest(list(launcher.spread(hash_rows, tasks)))


def planned(plan: TrainingPlan, sample: Survey, start: Start, content: str | None) -> Planned:
    samples = [sample, *([survey(plan.validation)] if plan.validation else [])]
    return Planned(
        tuple(sample.fingerprint for sample in samples),
        weights_digest(start),
        plan.servers.workers,
        plan.training.spec,
        plan.model,
        plan.servers.tables,
        plan.schedule.ceiling,
        plan.servers.admission,
        plan.servers.shards,
        plan.validation_ratio,
        plan.weight_unit,
        content,
    )


def _digest(value: object) -> str:
    return xxhash.xxh3_64_hexdigest(msgspec.json.encode(value))
