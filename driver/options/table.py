"""Every option, once. Each part of the table gives keys, defaults, checks and meanings."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from shardfm.core.errors import OptionError
from shardfm.driver.options.cluster import ClusterOptions
from shardfm.driver.options.data import DataOptions
from shardfm.driver.options.entry import Option
from shardfm.driver.options.job import JobOptions
from shardfm.driver.options.model import ModelOptions
from shardfm.driver.options.submission import SubmissionOptions
from shardfm.driver.options.training import TrainingOptions


@dataclass(frozen=True)
class Options(  # The last is listed first.
    SubmissionOptions, ClusterOptions, TrainingOptions, ModelOptions, DataOptions, JobOptions
):
    spark: Mapping[str, str] = field(default_factory=dict)  # every `spark.*` key
    frames: Mapping[str, Any] = field(default_factory=dict)  # Spark's, in place of data paths
    tables: Mapping[str, Any] = field(default_factory=dict)  # Arrow's, likewise
    given: frozenset[str] = frozenset()  # the attributes that the user set
    unused: tuple[str, ...] = ()  # Angel's keys that were given and mean nothing here


# By attribute of `Options`.
TABLE: dict[str, Option] = {f.name: f.metadata["option"] for f in fields(Options) if f.metadata}

# Those that estimators take as parameters, by the same names. They settle the others themselves.
_SETTLED = {f.name for f in fields(JobOptions)} | {"folds", "classification", "classes"}
_SETTLED -= {"job_name", "load_path", "pretrain_path", "log_path", "options_file"}
PARAMETERS = {name: entry for name, entry in TABLE.items() if name not in _SETTLED}


def required(options: Options, name: str) -> str:
    value = getattr(options, name)
    if value is None:
        raise OptionError(f"{options.action} needs {TABLE[name].key}")
    return value
