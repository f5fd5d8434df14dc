"""A column of Python values as an Arrow array, in which no cell depends on its neighbours.

Arrow infers one type for a column and coerces the other values to it: True to 1.0, a datetime to
its date. So values of several types are converted type by type, to the text that each stands for.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from shardfm.core.errors import ShardfmError
from shardfm.core.features import cells
from shardfm.core.features.lists import MIXED_FIELDS

_UNFIT = (pa.ArrowException, OverflowError, UnicodeError, TypeError, ValueError)
_COMPATIBLE_NUMBERS = {int, float, np.int64, np.float64}  # Arrow refuses any inexact conversion.
_CONTAINERS = list | tuple | set | frozenset | np.ndarray | Mapping
_PANDAS_RANGES = ("Interval", "Period")


def _format_values(values: Sequence[Any]) -> list[Any]:
    """The text of `values` of one type."""
    if isinstance(values[0], int) or type(values[0]).__name__ in _PANDAS_RANGES:
        return list(map(str, values))  # An int may be too long for Arrow.
    array = pa.array(values, from_pandas=True)
    texts = cells.as_text(array).to_pylist()
    if pa.types.is_floating(array.type):  # Arrow would write a large integer with an exponent.
        pairs = zip(values, texts, strict=True)
        return [str(int(n)) if abs(n) <= 2**53 and n.is_integer() else text for n, text in pairs]
    return texts


def _list_items(value: Any) -> list[Any]:
    """The items of a container, or none. A mapping's are (name, weight) pairs."""
    if isinstance(value, _CONTAINERS):
        return list(value.items() if isinstance(value, Mapping) else value)
    return []


def _convert_lists(values: Sequence[Any]) -> pa.Array:
    lists = list(map(_list_items, values))
    items = [tuple(i.values()) if isinstance(i, Mapping) else i for own in lists for i in own]
    if items and all(isinstance(item, tuple | list) and len(item) == 2 for item in items):
        names, weights = (_convert_values(list(part)) for part in zip(*items, strict=True))
        flat = pa.StructArray.from_arrays([names, weights], ["name", "weight"])
    else:
        flat = _convert_values(items)
    return pa.ListArray.from_arrays(np.cumsum([0, *map(len, lists)], dtype=np.int32), flat)


def _convert_by_type(values: Sequence[Any]) -> pa.Array:
    indices_by_type: dict[type, list[int]] = {}
    for index, value in enumerate(values):
        indices_by_type.setdefault(type(value), []).append(index)
    if any(issubclass(kind, _CONTAINERS) for kind in indices_by_type):
        lists = _convert_lists(values)
        text = _convert_by_type([None if isinstance(v, _CONTAINERS) else v for v in values])
        if text.null_count == len(text):
            return lists
        return pa.StructArray.from_arrays([lists, text], MIXED_FIELDS)
    texts = np.empty(len(values), object)
    for indices in indices_by_type.values():
        texts[indices] = _format_values([values[index] for index in indices])
    return pa.array(texts.tolist())


def _is_coerced(values: Any, array: pa.Array) -> bool:
    """Whether Arrow may have changed some of `values` to fit the type of `array`."""
    if cells.is_text(array.type) or getattr(values, "dtype", np.dtype(object)) != np.dtype(object):
        return False
    if pa.types.is_struct(array.type):  # Arrow gives each dict the keys of all the others.
        weights = (w for value in values if isinstance(value, Mapping) for w in value.values())
        return all(weight is None or isinstance(weight, Real) for weight in weights)
    types = set(map(type, values)) - {type(None)}
    return len(types) > 1 and not types <= _COMPATIBLE_NUMBERS


def _convert_values(values: Any) -> pa.Array:
    with suppress(*_UNFIT):
        array = pa.array(values, from_pandas=True)
        if re.search(r"pandas\.(interval|period)", str(array.type)):  # As `to_csv` does.
            # `astype(str)` writes integer bounds as floats if any other row is missing.
            return pa.array(values.astype("category").cat.rename_categories(str))
        if array.null_count == len(array):  # The type of a missing value means nothing.
            return pa.nulls(len(array), pa.string())
        if not _is_coerced(values, array):
            return array
    return _convert_by_type(list(values))


def column_of(name: object, values: Any) -> pa.Array:
    """`values` is a list, a numpy array or a pandas series."""
    try:
        return _convert_values(values)
    except _UNFIT as error:
        raise ShardfmError(f"column {name!r} cannot be read: {error}") from None
