"""Where Spark ML models live: executors read them from a folder, never from the driver."""

import atexit
import functools
import itertools
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from pyspark import SparkContext
from pyspark.ml.util import MLWriter

from shardfm.core.errors import ShardfmError
from shardfm.core.modelfile.manifest import SavedModel, has_manifest, lease_model
from shardfm.core.storage import Location
from shardfm.driver.estimators.copies import reports_of, save_copy
from shardfm.worker.transform import copy_file

_HOME_PREFIX = "shardfm-model-"
# Both last until Python exits, because a lazy DataFrame can outlive its model.
_OPEN_VERSIONS: set[Location] = set()
_LEASES = ExitStack()


def qualified(context: SparkContext, path: str) -> Location:
    """The place that Spark means by a path, which without a scheme may be on HDFS."""
    jvm: Any = context._jvm
    hadoop_path = jvm.org.apache.hadoop.fs.Path(path)
    system = hadoop_path.getFileSystem(context._jsc.hadoopConfiguration())
    return Location.of(system.makeQualified(hadoop_path).toString())


def shared_root(context: SparkContext, staging_path: str | None) -> str | None:
    """A folder that every executor reaches, if one is known."""
    local = str(context.master).startswith("local")
    return staging_path or (tempfile.gettempdir() if local else context.getCheckpointDir())


def protect_version(version: Location) -> None:
    """Keep later saves, ours and Spark ML's, from deleting a version that executors will read."""
    _install_overwrite_guard()
    is_private = version.parent.parent.name.startswith(_HOME_PREFIX)
    if version not in _OPEN_VERSIONS and not is_private:
        _LEASES.enter_context(lease_model(version))
    _OPEN_VERSIONS.add(version)


@functools.cache
def _install_overwrite_guard() -> None:
    """Wrap `MLWriter.save`. A pipeline's writer deletes its path before it calls any stage, so
    no method of a stage can refuse in time."""
    save = MLWriter.save

    @functools.wraps(save)
    def save_unless_in_use(self: MLWriter, path: str) -> None:
        if self.shouldOverwrite:
            target = qualified(self.sc, path)
            for version in list(_OPEN_VERSIONS):
                if target.contains(version) and has_manifest(version):
                    raise ShardfmError(
                        f"a Spark ML model is read from {version.parent}, which overwriting "
                        f"{path} would delete: save to another path"
                    )
        save(self, path)

    MLWriter.save = save_unless_in_use  # type: ignore[method-assign]


def _delete(folder: Location) -> None:
    with suppress(OSError):
        folder.delete()


@contextmanager
def model_home(root: str) -> Iterator[Location]:
    """A path for a model, which lasts until Python exits: a lazy DataFrame can outlive its model.

    It has a parent of its own, which takes the checkpoints that go beside a model.
    """
    parent = Location.of(root)
    if parent == Location.of(tempfile.gettempdir()):  # Private: others share this folder.
        home = Location.of(tempfile.mkdtemp(prefix=_HOME_PREFIX))
    else:
        home = parent / f"{_HOME_PREFIX}{secrets.token_hex(8)}"
    try:
        yield home / "model"
    except BaseException:
        _delete(home)
        raise
    atexit.register(_delete, home)


def copy_model(context: SparkContext, saved: SavedModel, folder: Location) -> SavedModel:
    def write(version: Location) -> None:
        pairs = [(saved.folder / array.path, version / array.path) for array in saved.arrays()]
        tasks = context.parallelize(pairs, min(len(pairs), context.defaultParallelism))
        tasks.mapPartitions(lambda own: itertools.starmap(copy_file, own)).collect()

    return save_copy(saved, reports_of(saved), folder, False, write)
