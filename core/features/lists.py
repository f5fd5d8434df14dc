"""Cells that hold several categories: Arrow lists and maps, or lists in text."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardfm.core.features import cells
from shardfm.core.features.list_text import parse_list
from shardfm.core.features.spec import LITERAL_TEXT, Column, Role, Schema

DEFAULT_SEPARATOR = "|"
# Lists of integers are the commonest, and need no parser.
_BRACKETED_INTEGERS = r"^\s*(\[[-\d\s,]*\]|\{[-\d\s,]*\}|\([-\d\s]*,[-\d\s,]*\))\s*$"
_BARE_INTEGERS = r"^\s*\d+(\s*,\s*\d+)+,?\s*$"
# A column that mixes typed lists and text is a struct of these. Rows with text have an empty list.
MIXED_FIELDS = ["shardfm.list", "shardfm.text"]
_NO_ROWS = np.empty(0, np.intp)


@dataclass
class Items:
    """A column's entries in row order. A cell with no item has one entry, which means missing."""

    rows: np.ndarray
    keys: np.ndarray
    weights: np.ndarray  # not finite where an item's weight is not a number
    rounded_rows: np.ndarray  # those with a floating-point item that has lost digits
    abbreviated_rows: np.ndarray  # those whose text omits items


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.MapType)


def _is_mixed(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and kind.names == MIXED_FIELDS


def list_parts(array: pa.Array) -> list[pa.Array]:
    """The lists and the text of a mixed column, or any other column alone."""
    return array.flatten() if _is_mixed(array.type) else [array]


def list_role(kind: pa.DataType) -> Role | None:
    """For a list of values, or of (value, weight) pairs as a map is. None for any other type."""
    if _is_mixed(kind):
        kind = kind.field(0).type
    if not is_list(kind):
        return None
    item = kind.field(0).type
    if pa.types.is_struct(item) and item.num_fields == 2:
        return None if any(pa.types.is_nested(part.type) for part in item) else "weighted"
    return None if pa.types.is_nested(item) else "multi"


def _flatten(lists: pa.Array, rows: np.ndarray) -> tuple[np.ndarray, pa.Array]:
    """The row of each item, given the `rows` of `lists`, and the items."""
    return np.repeat(rows, pc.list_value_length(lists).fill_null(0).to_numpy()), lists.flatten()


def _split_text(
    text: pa.Array, column: Column, separator: str, point: int
) -> tuple[np.ndarray, pa.Array, np.ndarray]:
    """As `split_cells`. Each cell is read by its own syntax, whatever training's was."""

    def match_cells(pattern: str) -> np.ndarray:
        return pc.match_substring_regex(text, pattern).fill_null(False).to_numpy(False)

    def select_cells(mask: np.ndarray) -> pa.Array:
        return text if mask.all() else text.filter(mask)

    bare = f"|{_BARE_INTEGERS}" * (separator == DEFAULT_SEPARATOR)
    is_plain = ~match_cells(rf"^\s*([\[({{]|set\(\)){bare}")
    parts, abbreviated_rows = [], []
    if not is_plain.all():
        is_integers = match_cells(_BRACKETED_INTEGERS + bare)
        spaced = pc.replace_substring(select_cells(is_integers), ",", " ")
        integers = pc.ascii_split_whitespace(pc.ascii_trim(spaced, "[]{}() \t\r\n"))
        parts.append(_flatten(integers, np.flatnonzero(is_integers)))

        rows = np.flatnonzero(~is_plain & ~is_integers)
        distinct = text.take(rows).dictionary_encode()
        parsed = [parse_list(cell, separator) for cell in distinct.dictionary.to_pylist()]
        indices, items = distinct.indices.to_numpy(), []
        for found in parsed:
            names = found.names if found else []
            if found and found.weights and column.role == "weighted":
                pairs = zip(names, found.weights, strict=True)
                names = [f"{name}:{weight.replace('.', chr(point))}" for name, weight in pairs]
            items.append(names)
        parts.append(_flatten(pa.array(items, pa.list_(pa.string())).take(indices), rows))
        is_plain[rows] = np.array([found is None for found in parsed], bool)[indices]
        is_abbreviated = np.array([bool(found and found.is_abbreviated) for found in parsed], bool)
        abbreviated_rows = rows[is_abbreviated[indices]].tolist()
    plain = select_cells(is_plain)
    if column.separator:
        plain = pc.replace_substring(plain, column.separator, separator)
    parts.append(_flatten(pc.split_pattern(plain, separator), np.flatnonzero(is_plain)))
    if len(parts) == 1:
        return *parts[0], _NO_ROWS
    item_rows, all_names = np.concatenate([rows for rows, _ in parts]), [n for _, n in parts]
    order = item_rows.argsort(kind="stable")
    ordered_names = pa.concat_arrays(all_names).take(order)
    return item_rows[order], ordered_names, np.array(abbreviated_rows, np.intp)


def split_cells(
    array: pa.Array, column: Column, schema: Schema, point: int
) -> tuple[np.ndarray, pa.Array, np.ndarray]:
    """The row of each item, the items in row order, and the rows whose text omits items."""
    if pa.types.is_map(array.type):
        array = array.cast(pa.list_(pa.struct([array.type.key_field, array.type.item_field])))
    elif not is_list(array.type):
        text = cells.as_text(array).cast(pa.string())
        if schema.rules_version >= 2:
            return _split_text(cells.clean_cells(text), column, schema.multi_separator, point)
        array = pc.split_pattern(text, schema.multi_separator)
    return *_flatten(array, np.arange(len(array))), _NO_ROWS


def split_weights(items: pa.Array, column: Column, point: int) -> tuple[pa.Array, np.ndarray]:
    """The names of `items` and their unscaled weights, which are NaN where an item has none."""
    if pa.types.is_struct(items.type):
        names, numbers = items.flatten()
    elif column.role == "weighted":
        pattern = r"(?s)^(?:(?P<name>.*):(?P<weight>[^:]*)|(?P<bare>[^:]*))$"
        name, numbers, bare = pc.extract_regex(cells.as_text(items), pattern).flatten()
        names = pc.binary_join_element_wise(name, bare, pa.scalar("", name.type))
    else:
        return items, np.full(len(items), np.nan)
    return names, cells.numbers_of([numbers], point)[0]


def _merge_items(typed: Items, text: Items, is_text: np.ndarray) -> Items:
    """The entries of `text` for the rows in `is_text`, and those of `typed` for the others."""
    rows = np.r_[typed.rows, text.rows]
    indices = np.flatnonzero(np.r_[~is_text[typed.rows], is_text[text.rows]])
    indices = indices[rows[indices].argsort(kind="stable")]
    return Items(
        rows[indices],
        np.r_[typed.keys, text.keys][indices],
        np.r_[typed.weights, text.weights][indices],
        np.union1d(typed.rounded_rows, text.rounded_rows),
        text.abbreviated_rows,
    )


def items_of(array: pa.Array, column: Column, schema: Schema, point: int) -> Items:
    if _is_mixed(array.type):
        typed, text = (items_of(part, column, schema, point) for part in list_parts(array))
        return _merge_items(typed, text, array.field(1).is_valid().to_numpy(False))
    rows, items, abbreviated_rows = split_cells(array, column, schema, point)
    names, weights = split_weights(items, column, point)
    weights = np.where(np.isnan(weights), 1.0, weights * column.weight_scale)

    salts, rules = np.array([cells.salt_for(column.name)]), schema.get_text_rules(column)
    keys, is_rounded = cells.hash_columns([names], salts, point, rules)
    keys, missing = keys[:, 0], cells.missing_keys(salts)[0]
    present = keys != missing
    empty = np.flatnonzero(np.bincount(rows[present], minlength=len(array)) == 0)
    places = rows[present].searchsorted(empty)
    return Items(
        np.insert(rows[present], places, empty),
        np.insert(keys[present], places, missing),
        np.insert(weights[present], places, 1.0),
        _NO_ROWS if is_rounded is None or rules == LITERAL_TEXT else rows[is_rounded[0]],
        abbreviated_rows,
    )
