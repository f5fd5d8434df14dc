"""The key or number of one cell's bytes, inside kernels."""

from typing import Any

import numpy as np
import xxhash

from shardfm.core.features.spec import CANONICAL_TEXT_WITH_NA, LITERAL_TEXT
from shardfm.core.features.text import (
    MINUS,
    QUOTE,
    RETURN,
    SPACE,
    TAB,
    ZERO,
    byte_at,
    leading_digits,
    read_real,
    read_whole,
    word_at,
)
from shardfm.core.jit import inlined
from shardfm.core.keys import mix

NEGATIVE_SALT, TEXT_SALT, MISSING_SALT = (
    np.uint64(xxhash.xxh64_intdigest(word)) for word in (b"-", b"t", b"")
)
NOT_A_NUMBER = np.inf  # What `text_number` gives for text; NaN is a missing number.
# In any letter case. None is longer than five bytes.
MISSING_SPELLINGS = frozenset(
    [
        r"na",
        r"n/a",
        r"#n/a",
        r"#na",
        r"<na>",
        r"nan",
        r"-nan",
        r"nat",
        r"null",
        r"none",
        r"\n",
        r"?",
        r"-",
    ]
)

_LOWER_T = ord("t")
_LOWER_CASE = np.uint64(0x2020202020202020)


def pack_word(text: bytes) -> np.uint64:
    return np.uint64(int.from_bytes(text, "little"))


_MIDNIGHT = pack_word(b"00:00:00")
_TRUE, _FALSE, _YES, _NO, _NA = map(pack_word, (b"true", b"false", b"yes", b"no", b"NA"))
_MISSING_WORDS = tuple(  # as `lower_head` reads them
    pack_word(bytes(byte | 0x20 for byte in text.encode())) for text in sorted(MISSING_SPELLINGS)
)


@inlined
def missing_keys(salts: Any) -> Any:
    return mix(salts ^ MISSING_SALT)


@inlined
def whole_key(size: np.uint64, negative: bool, salt: np.uint64) -> np.uint64:
    return mix(size ^ salt ^ (NEGATIVE_SALT if negative else np.uint64(0)))


@inlined
def trim(text: np.ndarray, start: int, stop: int) -> tuple[int, int]:
    if start < stop and byte_at(text, start) > SPACE and byte_at(text, stop - 1) > SPACE:
        return start, stop
    first = start
    while start < stop and byte_at(text, start) in (SPACE, TAB):
        start += 1
    while start < stop and byte_at(text, stop - 1) in (SPACE, TAB, RETURN):
        stop -= 1
    # After `, ` a CSV reader takes quotes for text.
    if first < start < stop - 1 and byte_at(text, start) == QUOTE == byte_at(text, stop - 1):
        return start + 1, stop - 1
    return start, stop


@inlined
def _head(text: np.ndarray, start: int, stop: int) -> np.uint64:
    """Up to the first eight bytes of a cell that is not empty."""
    return word_at(text, start) & ~np.uint64(0) >> np.uint64(8 * max(8 - (stop - start), 0))


@inlined
def lower_head(text: np.ndarray, start: int, stop: int) -> np.uint64:
    return _head(text, start, stop) | _LOWER_CASE >> np.uint64(8 * max(8 - (stop - start), 0))


@inlined
def text_key(
    text: np.ndarray, start: int, stop: int, point: int, rules: int, salt: np.uint64
) -> tuple[np.uint64, bool]:
    """The key, and whether the cell starts as a number or a date does, and may be a variant.

    `has_variant_bytes` finds the other variants.
    """
    if start == stop:
        return missing_keys(salt), False
    is_canonical = rules != LITERAL_TEXT
    timestamp = stop - start == 19 and byte_at(text, start + 10) == SPACE
    if timestamp and word_at(text, start + 11) == _MIDNIGHT:  # That is how pandas holds a date.
        stop = start + 10
    word = _head(text, start, stop)
    digits = leading_digits(word)
    after = word >> np.uint64(8 * digits & 63) & np.uint64(0xFF)
    is_suspect = False
    # Hex tokens start with a digit as often as not, so one rare test decides, not several.
    if (digits >= min(stop - start, 8)) | (after == point) | (after == MINUS):
        negative = byte_at(text, start) == MINUS
        first = start + negative
        size, end = read_whole(text, first, stop)
        max_padded_digits = 1 + is_canonical  # Hours, days and months are written 07 as often as 7.
        if end > first and (byte_at(text, first) != ZERO or end <= first + max_padded_digits):
            if end + 1 < stop and byte_at(text, end) == point:
                end += 1
                while end < stop and byte_at(text, end) == ZERO:
                    end += 1
            if end == stop:
                return whole_key(size, negative and size != 0, salt), False
        is_compact_instant = stop - start > 10 and byte_at(text, start + 8) | 32 == _LOWER_T
        is_suspect = (after == point) | (after == MINUS) | is_compact_instant
    state = salt ^ TEXT_SALT * np.uint64(stop - start)
    if stop - start <= 5:
        lower = lower_head(text, start, stop)
        is_missing = is_canonical and lower in _MISSING_WORDS
        if is_missing and not (rules == CANONICAL_TEXT_WITH_NA and word == _NA):
            return missing_keys(salt), False
        word = lower if lower in (_TRUE, _FALSE) else word  # Tools differ in how they spell these.
    while stop - start > 8:
        start += 8
        state, word = mix(state ^ word), _head(text, start, stop)
    return mix(state ^ word), is_suspect


@inlined
def text_number(text: np.ndarray, start: int, stop: int, point: int, words: bool) -> float:
    number, end = read_real(text, start, stop, point)
    if start == stop:
        number = np.nan
    elif end != stop:
        word = lower_head(text, start, stop)
        number = np.nan if word in _MISSING_WORDS else NOT_A_NUMBER
        if words and word in (_TRUE, _YES, _FALSE, _NO):
            number = 1.0 if word in (_TRUE, _YES) else 0.0
    return number
