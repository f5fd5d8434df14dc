"""The entry that a number makes in its column, and the kernels that fill a table's rows."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from shardfm.core.features import cell_text
from shardfm.core.features.faults import FLOAT32_MAX
from shardfm.core.features.normalization import has_variant_bytes, may_be_variant
from shardfm.core.features.spec import Column, Schema
from shardfm.core.features.text import POINT, byte_at
from shardfm.core.jit import inlined, kernel
from shardfm.core.keys import mix

_ROLES = ("category", "count", "real", "value")
_CATEGORY, _COUNT, _REAL, _VALUE = range(4)
_WHOLE, _NEGATIVE, _FLOAT, _TEXT, _BOOLEAN, _NULL = range(6)
_TRUE_FALSE = np.frombuffer(b"truefalse", np.uint8)
_ONE = np.uint64(1)


def rules_of(columns: Sequence[Column], schema: Schema) -> tuple[np.ndarray, np.ndarray]:
    """For each column its role, its span of the constants, and its text rules.

    The constants are edges, or mean and deviation. They are float32, so that a number lands alike
    from text and from a float32 column.
    """
    rules, constants = np.empty((len(columns), 4), np.int64), list[float]()
    for field, column in enumerate(columns):
        own = (column.mean, column.deviation) if column.role == "value" else column.edges
        span = len(constants), len(constants) + len(own)
        rules[field] = _ROLES.index(column.role), *span, schema.get_text_rules(column)
        constants += own
    return rules, np.array(constants, np.float32)


@inlined
def log_bucket(size: float) -> int:
    """0, 1 and 2 are themselves; above that, floor(ln^2), which won the Criteo challenge."""
    return int(size) if size < 3 else 2 + int(math.log(np.floor(size)) ** 2)


_SMALL_BUCKETS = np.array([log_bucket(size) for size in range(4096)], np.uint8)


@inlined
def _number_entry(
    number: float, field: int, rules: np.ndarray, constants: np.ndarray, salt: np.uint64
) -> tuple[np.uint64, np.float32]:
    """The key and value of a number that is NaN, for missing, or within float32's range."""
    role, first, stop = rules[field, 0], rules[field, 1], rules[field, 2]
    bucket, value, size = 0, np.float32(1), abs(number)
    if math.isnan(number):
        return cell_text.missing_keys(salt), value
    if role == _COUNT:
        small = size < len(_SMALL_BUCKETS)
        bucket = np.int64(_SMALL_BUCKETS[np.uint64(size)]) if small else log_bucket(size)  # type: ignore[assignment]
    elif role == _REAL:
        left = stop - first
        while left > 0:
            half = (left + 1) >> 1
            bucket += half * (constants[first + bucket + half - 1] <= np.float32(number))
            left >>= 1
    else:
        value = (np.float32(number) - constants[first]) / constants[first + 1]
    negative = (role == _COUNT) & (number <= -1)
    return cell_text.whole_key(np.uint64(bucket), negative, salt), value


@kernel
def of_numbers(
    numbers: np.ndarray,
    fields: np.ndarray,
    rules: np.ndarray,
    constants: np.ndarray,
    salts: np.ndarray,
    keys: np.ndarray,
    values: np.ndarray,
) -> bool:
    """Fill some fields of [row, field] from [column, row]. False if a number is too large."""
    fine = True
    for first in range(0, len(keys), 64):  # In tiles, because this transposes.
        for column in range(len(fields)):
            field = np.uint64(fields[column])
            for row in range(np.uint64(first), np.uint64(min(first + 64, len(keys)))):
                number = numbers[column, row]
                if abs(number) > FLOAT32_MAX:
                    number, fine = 0.0, False
                keys[row, field], value = _number_entry(
                    number, field, rules, constants, salts[field]
                )
                if len(values):
                    values[row, field] = value
    return fine


@inlined
def _big_endian(packed: np.ndarray, start: int, size: int) -> np.uint64:
    number = np.uint64(0)
    for position in range(start, start + size):
        number = number << np.uint64(8) | np.uint64(byte_at(packed, position))
    return number


@inlined
def _next_cell(packed: np.ndarray, start: int) -> tuple[int, np.uint64, Any]:
    """A MessagePack value's kind, its bits or its text's length, and where it ends."""
    tag, start = np.int64(byte_at(packed, start)), start + 1
    if tag < 0x80:
        return _WHOLE, np.uint64(tag), start
    if tag >= 0xE0:
        return _NEGATIVE, np.uint64(0x100 - tag), start
    if 0xA0 <= tag < 0xC0:
        return _TEXT, np.uint64(tag - 0xA0), start + tag - 0xA0
    if 0xD9 <= tag <= 0xDB:
        size = 1 << (tag - 0xD9)
        length = _big_endian(packed, start, size)
        return _TEXT, length, start + size + np.int64(length)
    if 0xCB <= tag <= 0xD3:
        size = 1 << (tag & 3)
        bits = _big_endian(packed, start, size)
        if tag < 0xD0:
            return _FLOAT if tag == 0xCB else _WHOLE, bits, start + size
        return _NEGATIVE, (~bits & ~np.uint64(0) >> np.uint64(64 - 8 * size)) + _ONE, start + size
    return _NULL if tag == 0xC0 else _BOOLEAN, np.uint64(tag & 1), start


@kernel
def of_packed(
    packed: np.ndarray,
    check_variants: bool,
    rules: np.ndarray,
    constants: np.ndarray,
    salts: np.ndarray,
    keys: np.ndarray,
    values: np.ndarray,
) -> bool:
    """Fill [row, field] from a MessagePack array of numbers, strings, booleans and nils.

    False if a cell is at fault, is a category that only Arrow can spell or, with
    `check_variants`, may not be canonical.
    """
    end = 1 if packed[0] < 0xA0 else 3 if packed[0] == 0xDC else 5
    for row in range(len(keys)):
        for field in range(len(rules)):
            kind, bits, end = _next_cell(packed, end)
            salt, is_category = salts[field], rules[field, 0] == _CATEGORY
            number = np.nan if kind == _NULL else -1.0 * bits if kind == _NEGATIVE else 1.0 * bits
            if kind == _FLOAT:
                number = np.uint64(bits).view(np.float64)
            elif kind == _BOOLEAN:
                number = cell_text.NOT_A_NUMBER
            elif kind == _TEXT:
                start, stop = cell_text.trim(packed, end - np.int64(bits), end)
                if not is_category:
                    number = cell_text.text_number(packed, start, stop, POINT, False)

            if not is_category:
                if abs(number) > FLOAT32_MAX:
                    return False
                keys[row, field], value = _number_entry(number, field, rules, constants, salt)
                if len(values):
                    values[row, field] = value
            elif kind == _TEXT:
                keys[row, field], is_suspect = cell_text.text_key(
                    packed, start, stop, POINT, rules[field, 3], salt
                )
                is_suspect = check_variants and (
                    is_suspect or has_variant_bytes(packed, start, stop)
                )
                if is_suspect and may_be_variant(packed, start, stop):
                    return False
            elif kind == _BOOLEAN:
                start, stop = (0, 4) if bits else (4, 9)
                keys[row, field], _ = cell_text.text_key(
                    _TRUE_FALSE, start, stop, POINT, rules[field, 3], salt
                )
            elif math.isnan(number):
                keys[row, field] = cell_text.missing_keys(salt)
            elif kind != _FLOAT or (number == np.floor(number) and abs(number) <= 2.0**53):
                size = np.uint64(abs(number)) if kind == _FLOAT else bits
                keys[row, field] = cell_text.whole_key(size, number < 0, salt)
            else:
                return False
    return True


@kernel
def cross(keys: np.ndarray, fields: np.ndarray, salt: np.uint64, place: int) -> None:
    for row in range(len(keys)):
        crossed = salt
        for position in range(len(fields)):
            crossed = mix(crossed ^ keys[row, fields[position]])
        keys[row, place] = crossed


@kernel
def even_rows(width: int, offsets: np.ndarray, labels: np.ndarray) -> None:
    """Rows of one length, all positive until a label says otherwise."""
    offsets[0] = 0
    for row in range(len(labels)):
        offsets[row + 1], labels[row] = (row + 1) * width, 1
