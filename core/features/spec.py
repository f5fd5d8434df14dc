"""What a model remembers about its input."""

import functools
from typing import Literal

from msgspec import Struct

TABLE_TYPES = ("csv", "tsv", "parquet", "criteo")
RULES_VERSION = 2  # of new models

# category: a key for each value. count: logarithmic buckets. real: quantile buckets.
# value: one key, times the standardised number. multi, weighted: several categories in a cell.
Role = Literal["category", "count", "real", "value", "multi", "weighted"]
NUMERIC_ROLES = ("count", "real", "value")
LIST_ROLES = ("multi", "weighted")

# Which spellings of a category share a key. LITERAL_TEXT is rules version 1. CANONICAL_TEXT also
# unifies missing values, instants, exponents and Unicode forms; the third keeps `NA` a category.
LITERAL_TEXT, CANONICAL_TEXT, CANONICAL_TEXT_WITH_NA = range(3)
# The order of a date such as 3/1/24: undetermined, or day, month or year first. The last is month
# first as inferred from a sample, which leaves dotted dates day first.
DATE_ORDERS = ("", "dmy", "mdy", "ymd", "m/d/y")
# Numbers that are a date and an hour: 2024030113, which is otherwise in seconds, and 24030113.
COMPACT_LONG_YEAR, COMPACT_SHORT_YEAR = 1, 2


@functools.lru_cache(1 << 14)  # Serving meets the same names in every call.
def plain_name(name: str) -> str:
    """Columns are matched whatever their letter case and spacing."""
    return " ".join(name.split()).casefold()


class Column(Struct, frozen=True, omit_defaults=True):
    name: str
    role: Role
    edges: tuple[float, ...] = ()  # of quantile buckets
    mean: float = 0.0
    deviation: float = 1.0
    source: str = ""  # the input column that a calendar feature is derived from
    calendar_part: str = ""  # hour, weekday, day, month or period
    date_order: str = ""  # one of DATE_ORDERS
    compact_time: int = 0  # COMPACT_LONG_YEAR, COMPACT_SHORT_YEAR or neither
    keeps_na: bool = False  # `NA` is a code, as for Namibia, and not a missing value.
    separator: str = ""  # between list items, in addition to `Schema.multi_separator`
    weight_scale: float = 1.0  # the factor on the weights of list items

    @property
    def input_name(self) -> str:
        return self.source or self.name


class Schema(Struct, frozen=True):
    """Column i is field i, and cross j is field len(columns) + j.

    Columns with one entry a row come first, so without lists a row's entry i is field i.
    """

    columns: tuple[Column, ...]
    crosses: tuple[tuple[str, ...], ...] = ()
    label: str | None = None  # None in a log of positives
    weight: str | None = None
    group: str | None = None
    id: str | None = None
    multi_separator: str = "|"
    buckets: int = 32  # the most that a column of reals was given
    negative_column: str | None = None
    negatives: int = 0
    headerless_width: int = 0  # cells in a row, if files have no header
    rules_version: int = 1  # of the rules that turn cells into keys; format 1 models lack it
    # (name, whether all its values were integers) for each column that directory names gave.
    integer_partitions: tuple[tuple[str, bool], ...] = ()
    ignored: tuple[str, ...] = ()  # names and patterns of the columns that training left out
    added: tuple[str, ...] = ()  # the input columns that `inctrain` runs added

    @property
    def input_names(self) -> list[str]:
        """The distinct input columns that the features are read from, in field order."""
        return list(dict.fromkeys(column.input_name for column in self.columns))

    def get_text_rules(self, column: Column | None = None) -> int:
        if self.rules_version < 2:
            return LITERAL_TEXT
        return CANONICAL_TEXT_WITH_NA if column and column.keeps_na else CANONICAL_TEXT


class ValueScaling(Struct, frozen=True):
    """Each value of sparse text is multiplied by 2 to the power of its key's exponent."""

    keys: bytes  # little-endian uint64, ascending
    exponents: bytes  # int8, one for each of `keys`
    default_exponent: int  # for all other keys


class DataSpec(Struct, frozen=True):
    type: str
    index_offset: int = 0  # added to each id of sparse text
    index_range: int = -1  # the largest id allowed; -1 for any
    dense_width: int = 0  # values in a row of dense text
    label_transform: str = "notrans"
    label_threshold: float = 0.0
    normalize: bool = False
    schema: Schema | None = None  # for tables
    fields: int = 0  # in sparse text, if the model needs them
    field_starts: tuple[int, ...] = ()  # each field's first id, after the offset
    value_scaling: ValueScaling | None = None
