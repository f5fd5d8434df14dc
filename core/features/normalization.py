"""One spelling for cells that differ only invisibly, or in how a tool writes the same value.

Kernels mark the few cells that may need it, and Python rewrites those.
"""

import re
import unicodedata
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np

from shardfm.core.features.text import MINUS, PLUS, POINT, SPACE, ZERO, byte_at
from shardfm.core.jit import inlined, kernel

_SPACES = "\u00a0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_HYPHENS = "\u2010\u2011\u2212"
# Zero-width characters, the soft hyphen, direction marks, variation selectors and the BOM.
_INVISIBLE = (0xAD, 0x61C, 0x180E, 0xFE0E, 0xFE0F, 0xFEFF)
_INVISIBLE_RANGES = (*range(0x200B, 0x2010), *range(0x202A, 0x202F), *range(0x2060, 0x206A))
_TRANSLATION = (
    dict.fromkeys(map(ord, _SPACES), " ")
    | dict.fromkeys(map(ord, _HYPHENS), "-")
    | dict.fromkeys((*_INVISIBLE, *_INVISIBLE_RANGES), "")
    | {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}  # full-width forms of ASCII
)
# Code points that cleaning leaves alone in any context: Latin, Greek, Cyrillic, kana, Han, Hangul.
STABLE_RANGES = np.array(
    [
        (0xAE, 0x2FF),
        (0x388, 0x482),
        (0x4E00, 0x9FFF),
        (0xAC00, 0xD7A3),
        (0x3041, 0x3096),
        (0x30A0, 0x30FF),
        (0x1E00, 0x1EFF),
        (0xA1, 0xAC),
    ]
)

# Thousands, grouped by a no-break, narrow no-break or thin space.
_GROUPED_NUMBER = re.compile(r"\s*[-+\u2212]?\d{1,3}(?:[\u00a0\u202f\u2009]\d{3})+(?:[.,]\d+)?\s*")
# A hex token such as 1e345678 has neither a fraction nor a signed exponent.
_SCIENTIFIC = re.compile(r"-?[0-9](?:\.[0-9]+[eE][-+]?|[eE][-+])[0-9]{1,3}")
_ISO_INSTANT = re.compile(
    r"((?:\d{4}-\d\d-\d\d[T ]|\d{8}T)\d\d[\d:.,]*) ?(?:Z|UTC|GMT|([-+][\d:]+))?", re.I
)
_INTERVAL = re.compile(r"[\[(][-\w.+]+, [-\w.+]+[\])]")
_MAX_EXACT_FLOAT = 2**53
_MIN_SPREADSHEET_EXPONENT = 11  # From 12 digits on, spreadsheets write six, as in 1.23457E+11.
_LOWER_E, _LOWER_T, _PARENTHESIS, _BRACKET = b"et(["


def clean_cell(cell: bytes) -> bytes:
    """NFC, with `_TRANSLATION` applied. A `cell` that is not UTF-8 is returned unchanged."""
    try:
        text = cell.decode()
    except UnicodeDecodeError:
        return cell
    if _GROUPED_NUMBER.fullmatch(text):
        text = "".join(text.split())
    return unicodedata.normalize("NFC", text.translate(_TRANSLATION)).encode()


def _expand_scientific(text: str) -> str | None:
    number = Decimal(text)
    has_fewer_digits = len(number.as_tuple().digits) <= number.adjusted()
    is_abbreviated = "E+" in text and number.adjusted() >= _MIN_SPREADSHEET_EXPONENT
    if abs(number) > _MAX_EXACT_FLOAT or (is_abbreviated and has_fewer_digits):
        return None
    return f"{number.normalize():f}"


def _format_instant(local_time: str, offset: str | None) -> str:
    """As `cells.as_text` writes a timestamp."""
    instant = datetime.fromisoformat(local_time + (offset or "Z")).astimezone(UTC)
    text = instant.replace(tzinfo=None).isoformat(" ")
    return text.rstrip("0") if instant.microsecond else text


def canonicalize_cell(cell: bytes, point: int) -> bytes | None:
    """The text whose key a category has, or None for a number that has lost digits."""
    cell = cell if cell.isascii() else clean_cell(cell)
    text = cell.decode("latin-1").strip(' \t\r"')
    if _SCIENTIFIC.fullmatch(number := text.replace(chr(point), ".")):
        expanded = _expand_scientific(number)
        return None if expanded is None else expanded.encode()
    if instant := _ISO_INSTANT.fullmatch(text):
        try:
            return _format_instant(*instant.groups()).encode()
        except ValueError, OverflowError:
            return cell
    if _INTERVAL.fullmatch(text):  # pandas writes integer bounds as floats if any row is missing.
        return re.sub(r"\.0\b", "", text).encode("latin-1")
    return cell


@inlined
def needs_cleaning(text: np.ndarray, start: int, stop: int) -> bool:
    """Whether the UTF-8 in text[start:stop] has a non-ASCII character outside `STABLE_RANGES`."""
    while start < stop:
        lead = np.int64(byte_at(text, start))
        if lead < 0x80:
            start += 1
            continue
        length = 2 if lead < 0xE0 else 3
        if lead >= 0xF0 or start + length > stop:
            return True
        code_point = lead & (0x7F >> length)
        for position in range(start + 1, start + length):
            code_point = code_point << 6 | np.int64(byte_at(text, position)) & 0x3F
        is_stable = False
        for index in range(len(STABLE_RANGES)):
            is_stable |= STABLE_RANGES[index, 0] <= code_point <= STABLE_RANGES[index, 1]
        if not is_stable:
            return True
        start += length
    return False


@kernel
def has_variant_bytes(text: np.ndarray, start: int, stop: int) -> bool:
    """Whether text[start:stop] has a non-ASCII byte, an opening bracket or a signed exponent.

    The loop vectorises, so testing many cells at once costs less than testing each.
    """
    found = start < stop and byte_at(text, start) in (_PARENTHESIS, _BRACKET)
    for position in range(np.uint64(start + 1), np.uint64(max(stop, start + 1))):
        byte, previous = text[position], text[position - np.uint64(1)]
        is_exponent = (np.uint8(previous | 32) == _LOWER_E) & ((byte == PLUS) | (byte == MINUS))
        found |= (byte >= 0x80) | (byte == _PARENTHESIS) | (byte == _BRACKET) | is_exponent
    return found


@kernel
def may_be_variant(text: np.ndarray, start: int, stop: int) -> bool:
    """False if `canonicalize_cell` would leave text[start:stop] unchanged."""
    if needs_cleaning(text, start, stop):
        return True
    if start == stop:
        return False
    length, first = stop - start, byte_at(text, start)
    if first in (_PARENTHESIS, _BRACKET):
        for position in range(start, stop - 1):
            if byte_at(text, position) == POINT and byte_at(text, position + 1) == ZERO:
                return True
        return False
    if not (first == MINUS or ZERO <= first <= ZERO + 9):
        return False
    if length > 10 and byte_at(text, start + 4) == MINUS == byte_at(text, start + 7):
        is_plain = length == 19 and byte_at(text, start + 10) == SPACE
        return not (is_plain and byte_at(text, start + 16) > ZERO + 9)
    if length > 10 and byte_at(text, start + 8) | 32 == _LOWER_T:
        return True
    second = start + 1 + (first == MINUS)
    if second + 1 < stop and not ZERO <= byte_at(text, second) <= ZERO + 9:
        for position in range(max(second, stop - 5), stop - 1):
            if byte_at(text, position) | 32 == _LOWER_E:
                return True
    return False
