"""Options for reading input."""

import re
from dataclasses import dataclass

from shardfm.driver.options import kinds
from shardfm.driver.options.entry import also, option
from shardfm.driver.options.kinds import choice, flag, text, whole

DATA_TYPES = ("libsvm", "dummy", "dense", "libffm", "csv", "tsv", "parquet", "criteo")


def _parse_separator(value: str) -> str:
    """As `kinds.separator`, or several punctuation characters that no number or quoting uses."""
    if re.fullmatch(r"[!#$%&*,/:;<=>?@^_|~]{2,8}", value):
        return value
    try:
        return kinds.separator(value)
    except ValueError:
        raise ValueError("one character, `tab`, `space`, or punctuation such as ::") from None


# fmt: off
@dataclass(frozen=True)
class DataOptions:
    data_type: str | None = option("ml.data.type", choice(*DATA_TYPES), None,
        ", ".join(DATA_TYPES), otherwise="by extension, else by content", common=True)
    separator: str | None = option("ml.data.splitor", _parse_separator, None,
        "what stands between tokens or cells: one character, or several such as ::",
        otherwise="blanks, or found from the header", aliases=also("ml.data.separator"))
    has_label: bool = option("ml.data.has.label", flag, True,
        "false when the rows to predict start with a feature")
    id_column: str | None = option("ml.data.id.col", text, None,
        "the column that replaces rowID in predictions; in sparse text, any value means the "
        "first token")
    blank_rows: str | None = option("ml.data.blank.rows", choice("skip", "keep"), None,
        "whether predict skips a line of empty cells, or keeps it as a row of missing values",
        otherwise="skip, but one that could shift row numbers is refused")
    index_range: int | None = option("ml.feature.index.range", whole(-1, 2**64 - 1), None,
        "the largest id allowed; -1 allows all", otherwise="the model's, else -1")
    index_offset: int | None = option("ml.data.index.offset", whole(-2**31, 2**31), None,
        "added to every id: 1 reads Angel's dummy files with a libsvm model, -1 the reverse",
        otherwise="the model's, else 0")
    fields: int | None = option("ml.fm.field.num", whole(-1, 10_000), None,
        "the fields of sparse text, for models that need them; -1 counts them",
        otherwise="counted in a sample", aliases=also("ml.field.num"))
    field_starts: tuple[int, ...] = option("ml.data.field.first.ids", kinds.ascending_ids, (),
        "the first id of each field in libsvm or dummy files, whose rows may then have any length",
        otherwise="a feature's field is its place in the sorted row")
    label_transform: str | None = option("ml.data.label.trans.class",
        choice("notrans", "posnegtrans", "zeroonetrans", "addonetrans", "subonetrans"), None,
        "PosNegTrans or ZeroOneTrans (by the threshold), AddOneTrans, SubOneTrans or NoTrans",
        otherwise="the model's, else NoTrans")
    label_threshold: float | None = option("ml.data.label.trans.threshold", kinds.number, None,
        "labels above it are positive, under those two transforms", otherwise="the model's, else 0")
    normalize: bool | None = option("ml.data.normalize", flag, None,
        "scale each row's values to unit length", otherwise="the model's, else false")
    max_bad_rows: int = option("ml.data.max.bad.rows", whole(0, 10_000_000), 0,
        "skip and count up to this many malformed rows of an input; predict never skips")
    validate_ratio: float | None = option("ml.data.validate.ratio", kinds.fraction, None,
        "the share of training rows held out when there is no validation path",
        otherwise="0.05, or 0 under 2,000 rows")
    folds: int | None = option("ml.data.folds", whole(2, 100), None,
        "cross-validate on this many folds of the training data, and save no model")
    negative_rate: float = option("ml.data.negative.sample.rate", kinds.share, 1.0,
        "the share of negative training rows kept; the saved model corrects for it")
    storage_level: str = option("angel.task.data.storage.level",
        choice("memory_disk", "memory", "disk", "none"), "memory_disk",
        "where parsed rows wait for the next epoch: memory_disk, memory, disk or none")
    cache_memory_mb: int | None = option("shardfm.cache.memory.mb", whole(0), None,
        "the cache's memory in each process",
        otherwise="256; at level memory, half of the worker's memory")
    cache_disk_mb: int = option("shardfm.cache.disk.mb", whole(0), 100_000,
        "the cache's disk space in each process; never more than half of what is free")
    cache_path: str | None = option("shardfm.cache.path", text, None,
        "a local folder for the cache", otherwise="the temporary folder")

    staging_path: str | None = option("shardfm.staging.path", text, None,
        "where input that cannot seek is copied for the length of the job",
        otherwise="the cache's folder; on a cluster, the job's output folder")
    encoding: str | None = option("ml.data.encoding", kinds.encoding, None,
        "the encoding of text files, such as utf-16 or cp1252", otherwise="utf-8")

    # Tables
    has_header: bool | None = option("ml.data.has.header", flag, None,
        "false names the columns 0, 1, 2 and so on", otherwise="the model's, else true")
    quotes: bool | None = option("ml.data.quotes", flag, None,
        "false makes a double quote ordinary text; true lets quoted cells hold any lines",
        otherwise="true, but a cell that looks like whole rows is refused")
    decimal_mark: str | None = option("ml.data.decimal",
        choice(".", ",", synonyms={"point": ".", "comma": ","}), None,
        "the decimal mark, point or comma", otherwise="found from each file's first rows")
    date_order: str | None = option("ml.data.date.order", choice("dmy", "mdy", "ymd"), None,
        "whether 03/01/24 has the day (dmy), the month (mdy) or the year (ymd) first",
        otherwise="the model's, else found from a sample of the training data")
    label_column: str | None = option("ml.data.label.col", text, None,
        "the label's column", otherwise="label, click, clicked, is_click, target or y; else 0",
        common=True)
    weight_column: str | None = option("ml.data.weight.col", text, None,
        "a column of row weights")
    group_column: str | None = option("ml.data.group.col", text, None,
        "adjacent rows with one value here stay together, in batches and in the validation split")
    numeric_columns: tuple[str, ...] = option("ml.data.numeric.cols", kinds.names, (),
        "columns of numbers; here and below a comma list, in which * and ? match")
    categorical_columns: tuple[str, ...] = option("ml.data.categorical.cols", kinds.names, (),
        "columns of categories")
    multi_columns: tuple[str, ...] = option("ml.data.multi.cols", kinds.names, (),
        "columns that hold several categories each")
    weighted_columns: tuple[str, ...] = option("ml.data.multi.weighted.cols", kinds.names, (),
        "the same, with each written category:weight")
    ignored_columns: tuple[str, ...] = option("ml.data.ignore.cols", kinds.names, (),
        "columns to leave out")
    multi_separator: str = option("ml.data.multi.separator", kinds.separator, "|",
        "the character between a cell's categories")
    crosses: tuple[str, ...] = option("ml.data.crosses", kinds.names, (),
        "combinations of columns for the linear part, as in site*hour,user*device")
    numeric_encoding: str = option("ml.data.numeric.encoding", choice("buckets", "values"),
        "buckets", "buckets (logarithmic for counts, quantiles for reals) or standardised values")
    buckets: int = option("ml.data.numeric.buckets", whole(2, 4096), 32,
        "the most quantile buckets in a column")
    negative_column: str | None = option("ml.data.negative.col", text, None,
        "for logs of positives: draw negatives by replacing this column with its other values")
    negatives: int | None = option("ml.data.negative.num", whole(0, 100), None,
        "the negatives drawn for each positive row", otherwise="the model's, else 2")
# fmt: on
