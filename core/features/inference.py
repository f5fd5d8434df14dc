"""The role of a column that the user gave none, from a sample of its cells.

It looks at values, never at a file's types, so that a table means the same in every format.
"""

import re

import numpy as np

from shardfm.core.features.sample import Sample
from shardfm.core.features.spec import Column

_ID_NAME = re.compile(
    r"(^|[^a-z])(uid|user|item|ad|site|app|zip|code|key|hash|type|category|cat)$"
    r"|(^|[^a-z]|user|item|ad|site|app|movie|product|device|session|campaign)ids?$"
)
_AMOUNT_NAME = re.compile(
    r"(^|[^a-z])(count|cnt|total|amount|price|cost|age|duration|length|width|height"
    r"|ms|millis|secs|seconds|minutes|hours|days|weeks|months|years)($|[^a-z])"
)
_COUNT_NAME = re.compile(r"(^|[^a-z])(num|n)($|[^a-z])")  # Ids have such names too: store_num.
# Numbers that a spreadsheet has dressed up: grouped digits, a currency, a percentage, a late sign.
_DRESSED = re.compile(r"[-+(]?[$€£¥]?\s?-?(\d{1,3}([,.' ]\d{3})+|\d+)([.,]\d+)?\s?[%$€£¥]?[-)]?")
_UPPER_CASE_CODE = re.compile(r"[A-Z]{2,5}")
_FEW_VALUES = 32


def is_numeric(sample: Sample) -> bool:
    """Whether a column of single values holds amounts rather than categories."""
    finite, words = sample.numbers[np.isfinite(sample.numbers)], np.isinf(sample.numbers)
    if not words.any():
        return _are_amounts(sample, finite)
    is_dressed = sample.distinct_count > _FEW_VALUES and (
        np.mean([bool(_DRESSED.fullmatch(text)) for text in sample.select_texts(words)]) > 0.9
    )
    if is_dressed or (words.sum() <= len(finite) / 9 and _are_amounts(sample, finite)):
        problem = (
            "is not a plain number. Mend the cell, set ml.data.decimal, or name the column in "
            "ml.data.categorical.cols or ml.data.multi.cols"
        )
        raise sample.create_error(int(words.argmax()), "numeric", problem)
    return False


def _are_amounts(sample: Sample, numbers: np.ndarray) -> bool:
    """Ids taken for amounts lose everything, so doubt means no."""
    if (numbers != np.floor(numbers)).any():
        return True
    values, counts = np.unique(numbers, return_counts=True)
    if len(values) <= _FEW_VALUES or _ID_NAME.search(sample.name) or values[-1] > 2**40:
        return False
    if not _AMOUNT_NAME.search(sample.name):
        low, middle, high = np.quantile(numbers, [0.01, 0.5, 0.99])
        if high - low < 5 * (middle - low) or low > middle / 2:  # Counts have a long tail.
            return False
        # Neighbouring counts are about as frequent as each other; neighbouring ids are not. Nor
        # are the counts of users or items that recur, so for those the name decides.
        common = np.flatnonzero(counts[:-1] >= 20)
        following = np.where(np.diff(values)[common] == 1, counts[common + 1], 0)
        roughness = np.abs(counts[common] - following) / (counts[common] + following)
        if len(common) > 3 and np.median(roughness) > 0.4 and not _COUNT_NAME.search(sample.name):
            return False
    return not (sample.contains_text("0") and sample.has_leading_zeros())


def infer_category_column(sample: Sample) -> Column:
    """`NA` stays a category among codes such as US and EU, if missing has one other spelling."""
    if sample.nested_type is not None or not sample.contains_text("NA"):
        return Column(sample.name, "category")
    spellings = {cell.strip() if cell else b"" for cell in sample.list_distinct(~sample.is_present)}
    keeps_na = (
        len(spellings) == 2
        and b"NA" in spellings
        and len(sample.present_texts) > 0
        and all(map(_UPPER_CASE_CODE.fullmatch, sample.present_texts))
    )
    return Column(sample.name, "category", keeps_na=keeps_na)


def fit_numeric_column(sample: Sample, as_values: bool, buckets: int) -> Column:
    with np.errstate(over="ignore"):
        numbers = sample.numbers.astype(np.float32)
    numbers = numbers[np.isfinite(numbers)].astype(np.float64)
    if as_values:
        mean, deviation = (numbers.mean(), numbers.std()) if len(numbers) else (0, 1)
        return Column(sample.name, "value", mean=float(mean), deviation=float(deviation) or 1.0)
    if not len(numbers):
        return Column(sample.name, "count")
    if (numbers == np.floor(numbers)).all():
        low, high = np.quantile(numbers, [0.01, 0.99])
        if low <= high / 20:  # Logarithms would put years or ages into a handful of buckets.
            return Column(sample.name, "count")
    distinct = np.unique(numbers)
    edges = distinct[1:]
    if len(distinct) > buckets:
        edges = np.unique(np.quantile(numbers, np.arange(1, buckets) / buckets, method="higher"))
    if len(edges) and edges[0] == distinct[0]:  # The least value is common: give it a bucket.
        edges = np.unique(np.r_[distinct[1], edges[1:]])
    return Column(sample.name, "real", tuple(edges.tolist()))
