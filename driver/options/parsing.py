"""From a command line to `Options`."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from shardfm.core.errors import OptionError
from shardfm.driver.options import angel
from shardfm.driver.options.submission import spark_key
from shardfm.driver.options.table import TABLE, Options

Pair = tuple[str, str]

_PATHS = (str, PurePath, list, tuple)
_BY_KEY = {
    key: (name, parse or entry.parse)
    for name, entry in TABLE.items()
    for key, parse in {entry.key: None, **entry.aliases}.items()
}


def split_arguments(arguments: Sequence[str]) -> Iterator[Pair]:
    """Takes `-Dk=v`, `-D k=v`, `-Dk v`, `--k v`, `--k=v`, and Angel's `k:v` and `jar FILE`."""
    rest = iter(arguments)
    for argument in rest:
        if argument == "--json":
            yield TABLE["output_format"].key, "json"
            continue
        key, colon, value = argument.partition(":")
        if colon and "=" not in key and (key in _BY_KEY or angel.is_unused(key)):
            yield key, value
            continue
        if argument == "jar":
            argument = "--angel.job.jar"
        if not argument.startswith(("-D", "--")):
            hint = " (quote a glob, so that the shell leaves it)" if Path(argument).exists() else ""
            raise OptionError(f"expected -Dkey=value, not {argument!r}{hint}")
        key, equals, value = (argument[2:] or next(rest, "")).partition("=")
        if not equals:
            value = next(rest, "--")
            if value.startswith(("-D", "--")):
                raise OptionError(f"{key or argument} needs a value")
        yield key, value


def read_file(path: str) -> list[Pair]:
    try:
        content = Path(path).read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise OptionError(f"cannot read the options file {path}: {error}") from None
    if content.lstrip().startswith("<"):
        from xml.etree import ElementTree

        try:
            properties = ElementTree.fromstring(content).iter("property")
        except ElementTree.ParseError as error:
            raise OptionError(f"{path}: {error}") from None
        return [
            (p.findtext("name", "").strip(), p.findtext("value", "").strip()) for p in properties
        ]
    pairs = []
    for number, line in enumerate(map(str.strip, content.splitlines()), 1):
        if line and not line.startswith("#"):
            key, equals, value = line.removeprefix("-D").partition("=")
            try:
                if not equals:
                    raise OptionError("expected key=value")
                pairs.append((key.strip(), value.strip()))
                from_pairs(pairs[-1:])
            except OptionError as error:
                raise OptionError(f"{path}, line {number}: {error}") from None
    return pairs


def from_pairs(pairs: Sequence[Pair]) -> Options:
    """The last value of a key wins."""
    values: dict[str, Any] = {}
    spark, unused = {}, {}
    for key, value in pairs:
        if key in _BY_KEY:
            name, parse = _BY_KEY[key]
            try:
                if not value:  # Most often a shell variable that was never set.
                    raise ValueError("a value")
                values[name] = parse("adagrad" if angel.is_adadelta(key, value) else value)
            except ValueError as expected:
                raise OptionError(f"{key}={value}: expected {expected}") from None
        elif passed := spark_key(key):
            spark[passed] = value
        elif angel.is_unused(key):
            unused[key] = value
        else:
            close = difflib.get_close_matches(key.lower(), _BY_KEY, n=1, cutoff=0.7)
            hint = f"Did you mean {close[0]}?" if close else "`shardfm options` lists them all."
            raise OptionError(f"unknown option {key}. {hint}")
    given, remarks = frozenset(values), angel.remarks(dict(pairs))
    return Options(**values, spark=spark, unused=tuple(unused), given=given, remarks=remarks)


def from_arguments(arguments: Sequence[str]) -> Options:
    return _with_file(list(split_arguments(arguments)))


def from_mapping(given: Mapping[str, object]) -> Options:
    """From Python values. What is not a path, where data is expected, is taken for a DataFrame."""
    pairs, frames = [], {}
    for key, value in given.items():
        if value is None:
            continue
        if key.endswith(".data.path") and key in _BY_KEY and not isinstance(value, _PATHS):
            frames[_BY_KEY[key][0]], value = value, "the DataFrame"
        items = value if isinstance(value, list | tuple) else [value]
        pairs.append((key, ",".join(map(str, items))))
    return replace(_with_file(pairs), frames=frames)


def _with_file(pairs: list[Pair]) -> Options:
    options = from_pairs(pairs)
    if options.options_file:
        return from_pairs([*read_file(options.options_file), *pairs])
    return options
