"""Options from Python, where data may be a table instead of a path."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from shardfm.driver.options.parsing import from_mapping
from shardfm.driver.options.table import TABLE, Options


def is_path(data: Any) -> bool:
    items = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(item, str | os.PathLike) for item in items)


def is_spark_frame(data: Any) -> bool:
    return type(data).__module__.startswith("pyspark.sql")


def options_of(given: Mapping[str, object]) -> Options:
    held = {
        name: data
        for name, entry in TABLE.items()
        if entry.key.endswith(".data.path") and (data := given.get(entry.key)) is not None
        if not (is_path(data) or is_spark_frame(data))
    }
    options = from_mapping({**given, **{TABLE[name].key: "the table" for name in held}})
    if not held:
        return options
    from shardfm.worker.input.memory_tables import as_arrow

    return replace(options, tables={name: as_arrow(data) for name, data in held.items()})
