"""Click-through models on Spark and sharded gRPC parameter servers."""

import importlib.util
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from shardfm.core.errors import ShardfmError

if TYPE_CHECKING:
    from shardfm.driver.estimators.scikit import Classifier as Classifier
    from shardfm.driver.estimators.scikit import Regressor as Regressor
    from shardfm.worker.serving import Model

# Without the estimators, so that `from shardfm import *` needs no scikit-learn.
__all__ = ["Model", "ShardfmError", "load", "submit"]


def __getattr__(name: str) -> Any:
    """Classes are imported on first use, so that `import shardfm` costs nothing."""
    if name in ("Classifier", "Regressor"):
        if importlib.util.find_spec("sklearn") is None:
            raise ImportError(f"shardfm.{name} needs scikit-learn: pip install 'shardfm[sklearn]'")
        return getattr(importlib.import_module("shardfm.driver.estimators.scikit"), name)
    if name == "Model":
        return importlib.import_module("shardfm.worker.serving").Model
    if name == "spark":
        return importlib.import_module("shardfm.spark")
    raise AttributeError(f"module 'shardfm' has no attribute {name!r}")


def load(path: str | os.PathLike[str]) -> Model:
    """Open a model directory. Its weights are mapped, and the first score verifies them."""
    from shardfm.core.modelfile.manifest import open_model
    from shardfm.core.storage import Location
    from shardfm.worker.serving import Model

    for _ in range(2):  # A save may delete the version that is being opened.
        with suppress(ShardfmError, FileNotFoundError):
            return Model(open_model(Location.of(path)))
    return Model(open_model(Location.of(path)))


def submit(options: Mapping[str, object]) -> dict[str, float | None]:
    """Run a job as `shardfm submit` does, and return its metrics.

    The keys are those of `shardfm options`. A Spark DataFrame, or a pandas, polars or Arrow
    table, can stand for any data path. Raises `ShardfmError` for bad options or input.
    """
    from shardfm.driver.job import run_job
    from shardfm.driver.python_jobs import options_of

    return run_job(options_of(options))
