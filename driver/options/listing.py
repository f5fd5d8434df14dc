"""The option table as text: for `--help`, `shardfm options`, the docs and the manifest."""

import re
import textwrap
from typing import Any

from shardfm.driver.options.entry import Option
from shardfm.driver.options.table import PARAMETERS, TABLE, Options

_SECRET = re.compile(r"secret|password|token|credential|key", re.IGNORECASE)


def _as_text(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(map(str, value)) or "none"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _default(entry: Option) -> str:
    return entry.otherwise or ("" if entry.default in (None, ()) else _as_text(entry.default))


def _meaning(entry: Option) -> str:
    return entry.meaning + (f" (also {', '.join(entry.aliases)})" if entry.aliases else "")


def as_help(*, common_only: bool) -> str:
    lines = []
    for entry in TABLE.values():
        if entry.common or not common_only:
            meaning = entry.meaning if common_only else _meaning(entry)
            meaning += f" [{default}]" if (default := _default(entry)) else ""
            start = f"  {entry.key:<33}"
            lines.append(
                textwrap.fill(meaning, 100, initial_indent=start, subsequent_indent=" " * 35)
            )
    return "\n".join(lines)


def as_markdown() -> str:
    rows = [
        f"| `{e.key}` | {_default(e)} | {_meaning(e)} | {f'`{name}`' * (name in PARAMETERS)} |"
        for name, e in TABLE.items()
    ]
    header = ["| Key | Default | Meaning | In estimators |", "|---|---|---|---|"]
    return "\n".join([*header, *rows]).replace("<", "&lt;")


def as_saved(options: Options) -> dict[str, str]:
    """Every option that has a value, less any Spark setting that might hold a secret."""
    values = {entry.key: getattr(options, name) for name, entry in TABLE.items()}
    defaults = {entry.key: entry.default for entry in TABLE.values()}
    ours = {
        key: _as_text(value)
        for key, value in values.items()
        if value not in (None, "") and (value, defaults[key]) != ((), ())
    }
    spark = {
        key: value
        for key, value in options.spark.items()
        if not _SECRET.search(key + value) and "Env." not in key and "@" not in value
    }
    return ours | spark
