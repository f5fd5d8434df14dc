"""Whether a sampled column holds lists, what separates their items, and how to scale weights."""

import math
import re

import numpy as np

from shardfm.core.errors import ShardfmError
from shardfm.core.features import lists
from shardfm.core.features.list_text import EMPTY_SET, LIST_NAME, parse_list
from shardfm.core.features.sample import Sample
from shardfm.core.features.spec import Column, Role, Schema

_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?:[, ]\d{2,3})*[, ]\d{3}")
_MIN_BRACKETED_SHARE, _MIN_SEPARATED_SHARE = 0.9, 0.05
_MIN_DISTINCT_LATER_ITEMS = 8
_MIN_UNSCALED, _MAX_UNSCALED = 1 / 64, 4.0  # of the 99th percentile of absolute weights
_MAX_EXPONENT = 120


def get_typed_role(sample: Sample) -> Role | None:
    """For columns whose type is a list."""
    if sample.nested_type is None:
        return None
    if role := lists.list_role(sample.nested_type):
        return role
    raise ShardfmError(
        f"column {sample.name!r} holds {sample.nested_type}: flatten it, or set ml.data.ignore.cols"
    )


def _infer_bracketed_role(texts: list[str], separator: str) -> Role | None:
    bracketed = [text for text in texts if text.startswith(("[", "(", "{", EMPTY_SET))]
    if len(bracketed) < _MIN_SEPARATED_SHARE * len(texts):
        return None
    parsed = [(text, found) for text in bracketed if (found := parse_list(text, separator))]
    if not parsed or len(parsed) < _MIN_BRACKETED_SHARE * len(bracketed):
        return None
    if any(found.weights for _, found in parsed):
        return "weighted"
    has_several_items = any(len(found.names) > 1 for _, found in parsed)
    # [deleted] among other words, or a {UUID}, is one category.
    is_all_lists = len(parsed) >= _MIN_BRACKETED_SHARE * len(texts)
    has_only_lists = is_all_lists and any(
        text[0] == "[" or text in ("{}", EMPTY_SET) for text, _ in parsed
    )
    return "multi" if has_only_lists or (has_several_items and is_all_lists) else None


def _are_integer_lists(rows: list[list[str]], has_list_name: bool) -> bool:
    """Whether cells such as 39,43 cannot be numbers with a decimal comma."""
    later_items = {item for row in rows for item in row[1:]}
    if has_list_name or any(len(row) > 2 for row in rows):
        return True
    if any(len(item) > 1 and item[0] == "0" for item in later_items):
        return False
    # Fractions either have one length or no trailing zeros.
    lengths = {len(row[1]) if len(row) > 1 else 0 for row in rows}
    has_trailing_zero = any(len(item) > 1 and item[-1] == "0" for item in later_items)
    is_varied = len(lengths) > 1 and len(later_items) >= _MIN_DISTINCT_LATER_ITEMS
    return is_varied and has_trailing_zero and _share_vocabulary(rows)


def _are_three_digit_ids(rows: list[list[str]]) -> bool:
    """Amounts of several magnitudes would have first groups of one and two digits too."""
    items, lengths = {item for row in rows for item in row}, set(map(len, rows))
    is_varied = len(lengths) > 1 and len(items) >= _MIN_DISTINCT_LATER_ITEMS
    return is_varied and all(len(item) == 3 and item[0] != "0" for item in items)


def _share_vocabulary(rows: list[list[str]]) -> bool:
    """Whether later items also occur first, unlike the state in "Paris, TX"."""
    first_items, later_items = {row[0] for row in rows}, {item for row in rows for item in row[1:]}
    return 2 * len(later_items & first_items) >= len(later_items)


def _is_separator(separator: str, texts: list[str], has_list_name: bool) -> bool:
    separated = [text for text in texts if separator in text]
    if len(separated) < max(_MIN_SEPARATED_SHARE * len(texts), 1):
        return False
    rows = [[item for part in text.split(separator) if (item := part.strip())] for text in texts]
    rows = list(filter(None, rows))
    if all(item.isdecimal() for row in rows for item in row):
        if all(map(_THOUSANDS.fullmatch, separated)) and not has_list_name:
            return _are_three_digit_ids(rows)
        if separator == ",":
            return _are_integer_lists(rows, has_list_name)
        return separator == ";" or has_list_name or len(set(map(len, rows))) > 2
    has_amounts = any(re.search(r"\d,\d", text) for text in separated)  # as in $1,200 or -3,5
    if separator == " ":  # Beside another separator, a space is part of an item.
        return has_list_name and not any(re.search("[|,;]", text) for text in texts)
    if separator == "," and has_amounts:
        return False
    return has_list_name or (len(set(map(len, rows))) > 1 and _share_vocabulary(rows))


def infer_list_column(sample: Sample, separator: str, has_list_role: bool) -> Column | None:
    """The column, if its type or its text shows lists. `separator` is ml.data.multi.separator."""
    if role := get_typed_role(sample):
        return Column(sample.name, role)
    if any(map(sample.contains_text, "[({")) and (
        role := _infer_bracketed_role(sample.present_texts, separator)
    ):
        return Column(sample.name, role)
    if sample.contains_text(separator):
        words = sample.select_texts(np.isinf(sample.numbers))
        if sum(separator in word for word in words) >= max(_MIN_SEPARATED_SHARE * len(words), 1):
            return Column(sample.name, "multi")
    has_list_name = has_list_role or bool(LIST_NAME.search(sample.name))
    for other in filter(sample.contains_text, ",; " * (separator == lists.DEFAULT_SEPARATOR)):
        if _is_separator(other, sample.present_texts, has_list_name):
            return Column(sample.name, "multi", separator=other)
    return None


def compute_weight_scale(sample: Sample, column: Column, schema: Schema) -> float:
    """A power of two that brings a weighted column's larger weights to about 1."""
    parts = []
    for array, point in sample.pieces:
        for part in lists.list_parts(array):
            _, items, _ = lists.split_cells(part, column, schema, point)
            parts.append(np.abs(lists.split_weights(items, column, point)[1]))
    weights = np.concatenate(parts)
    weights = weights[np.isfinite(weights) & (weights > 0)]
    magnitude = np.quantile(weights, 0.99, method="higher") if len(weights) else 1.0
    if _MIN_UNSCALED <= magnitude <= _MAX_UNSCALED:
        return 1.0
    return 2.0 ** int(np.clip(-math.ceil(math.log2(magnitude)), -_MAX_EXPONENT, _MAX_EXPONENT))
