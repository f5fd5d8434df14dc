"""Which format an input has, and how its ids and labels are to be read."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from msgspec.structs import replace

from shardfm.core.errors import OptionError, ShardfmError
from shardfm.core.features.spec import TABLE_TYPES, DataSpec
from shardfm.driver.options.table import TABLE, Options

_EXTENSIONS = {
    **dict.fromkeys([".libsvm", ".svm", ".svmlight", ".libfm"], "libsvm"),
    **dict.fromkeys([".libffm", ".ffm"], "libffm"),
    **dict.fromkeys([".parquet", ".parq", ".pq"], "parquet"),
    **{f".{kind}": kind for kind in ("dummy", "dense", "csv", "tsv")},
}
_PACKED = (".gz", ".gzip", ".zst", ".zstd", ".bz2")
_SPARSE_OPTIONS = ("index_offset",)
_TABLE_OPTIONS = (
    *("label_column", "weight_column", "group_column", "negative_column", "negatives", "crosses"),
    *("multi_separator", "numeric_encoding", "buckets", "date_order"),
    *(f"{role}_columns" for role in ("numeric", "categorical", "multi", "weighted", "ignored")),
)

CELL_SEPARATORS = (",", "\t", ";", "|", "::")

_NUMBER = r"[-+]?[\d.]+([eE][-+]?\d+)?"
_FEATURE_TOKENS = {"libsvm": re.compile(r"\d+:[^:]*"), "libffm": re.compile(r"\d+:\d+:[^:]*")}
_SPARSE_TOKEN = re.compile(rf"{_NUMBER}|(qid|\d+)(:[^:,;|]+){{1,2}}")
_CRITEO_ROW = re.compile(r"[01](\t-?\d*){13}(\t([0-9a-f]{8})?){26}")
_DETECTION_LINE_COUNT = _DETECTION_TOKEN_COUNT = 30


def type_by_extension(names: Sequence[str]) -> str | None:
    found = {}
    for name in names:
        suffixes = [s for s in PurePosixPath(name.lower()).suffixes if s not in _PACKED]
        if suffixes and suffixes[-1] in _EXTENSIONS:
            found[_EXTENSIONS[suffixes[-1]]] = name
    if len(found) > 1 and set(found) != {"csv", "tsv"}:
        first, second, *_ = found.values()
        raise ShardfmError(f"{first} and {second} differ in format: name the files of one")
    return next(iter(found), None)


def type_by_content(head: str, options: Options, known: DataSpec | None) -> str:
    """The format of text that starts with `head`. `known` is how the model's data was read."""
    if known and known.type in ("criteo", "dummy", "dense"):
        return known.type
    lines = [line for line in head.splitlines() if line.strip() and line.lstrip()[0] != "#"]
    lines, separator = lines[:_DETECTION_LINE_COUNT] or [""], options.separator
    common_separators = [
        candidate
        for candidate in ((separator,) if separator else CELL_SEPARATORS)
        if 2 * sum(candidate in line for line in lines) >= len(lines)
    ]
    table_type = "tsv" if "\t" in common_separators else "csv"
    if known and known.schema:
        return table_type
    rows = [
        line.partition("#")[0].replace(separator or " ", " ").split()[:_DETECTION_TOKEN_COUNT]
        for line in lines
    ]
    token_counts = {
        kind: sum(bool(pattern.fullmatch(token)) for row in rows for token in row)
        for kind, pattern in _FEATURE_TOKENS.items()
    }
    sparse_type = max(token_counts, key=token_counts.__getitem__)
    if known:
        return sparse_type if token_counts[sparse_type] else known.type
    starts_sparse = all(map(_SPARSE_TOKEN.fullmatch, rows[0]))
    if starts_sparse and token_counts[sparse_type]:
        return sparse_type
    if options.has_header is None and _CRITEO_ROW.fullmatch(lines[0]):
        return "criteo"
    has_table_options = options.given & {"has_header", *_TABLE_OPTIONS}
    is_table = has_table_options or (common_separators and not starts_sparse)
    return table_type if is_table else sparse_type


def data_spec(options: Options, kind: str, name: str, known: DataSpec | None) -> DataSpec:
    """How to read an input of this kind, given how the model's own was read."""
    is_table = kind in TABLE_TYPES
    for option in _SPARSE_OPTIONS if is_table else _TABLE_OPTIONS:
        if getattr(options, option) != TABLE[option].default:
            raise OptionError(
                f"{TABLE[option].key} does not apply to {kind} data: see ml.data.type"
            )
    if known and is_table != (known.schema is not None):
        raise OptionError(f"the model's data is {known.type}, so it cannot read {name} as {kind}")
    if known and (kind == "dummy") != (known.type == "dummy") and options.index_offset is None:
        raise OptionError(
            f"the model's data is {known.type}, but {name} is {kind}, and Angel counts "
            "dummy ids from 0 and the others from 1. Set ml.data.index.offset to "
            f"{known.index_offset + (1 if kind == 'dummy' else -1)} if these files do too, "
            f"or to {known.index_offset} if their ids are the same"
        )
    if known and known.fields and (kind == "libffm") != (known.type == "libffm"):
        raise OptionError(f"the model's fields come from {known.type} data, but {name} is {kind}")
    spec = known or DataSpec(kind)
    if kind != spec.type:
        spec = replace(spec, type=kind, index_range=-1)
    names = ("index_offset", "index_range", "label_transform", "label_threshold", "normalize")
    given = {name: value for name in names if (value := getattr(options, name)) is not None}
    if known and given.get("normalize", known.normalize) != known.normalize:
        raise OptionError("ml.data.normalize differs from the model's")
    return replace(spec, **given)
