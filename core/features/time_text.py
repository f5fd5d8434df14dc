"""Kernels that read a date, a time or both, as (days since 1970, hour), in UTC.

The days are NaN without a date, and both are NaN for a missing value. Days of `INVALID` or
`AMBIGUOUS` are errors. No result depends on another cell.
"""

import math
from typing import Any

import numpy as np

from shardfm.core.features.cell_text import lower_head, pack_word, text_number, trim
from shardfm.core.features.spec import COMPACT_LONG_YEAR, COMPACT_SHORT_YEAR
from shardfm.core.features.text import COLON, MINUS, PLUS, POINT, SPACE, ZERO, byte_at, read_whole
from shardfm.core.jit import inlined, kernel

INVALID, AMBIGUOUS = np.inf, -np.inf
_SERIAL_DAY_1970, MIN_SERIAL_DAY, _MAX_SERIAL_DAY = 25569, 32874, 73051  # 1970, 1990 and 2100
LAST_DAY = 2932896  # 9999-12-31, which databases use for "never"
_MISSING_NUMBERS = (0.0, -1.0, -99.0, -999.0, -9999.0, 99991231.0)
_DAY_FIRST, _MONTH_FIRST, _YEAR_FIRST, _INFERRED_MONTH_FIRST = range(1, 5)  # in DATE_ORDERS
_COMMA, _SLASH, _UNDERSCORE, _PARENTHESIS, _BRACKET, _LOWER_A, _LOWER_Z = b",/_([az"
_CJK_UNITS = tuple(int.from_bytes(unit.encode()) for unit in "年月日")

_UNKNOWN, _FILLER, _MONTH, _MERIDIEM, _ZONE = range(5)
_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
_FILLERS = f"t at of st nd rd th tues thur thurs {_WEEKDAYS}"
# Hours east of UTC. CST, IST and BST each name several zones.
_ZONES = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9, "kst": 9}
_ZONES |= {"est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_VOCABULARY = (
    dict.fromkeys(_FILLERS.split(), (_FILLER, 0))
    | {word: (_ZONE, hours) for word, hours in _ZONES.items()}
    | {"am": (_MERIDIEM, 0), "pm": (_MERIDIEM, 12), "sept": (_MONTH, 9)}
    | {word[:3]: (_FILLER, 0) for word in _WEEKDAYS.split()}
    | {
        word[:length]: (_MONTH, month)
        for month, word in enumerate(_MONTHS.split(), 1)
        for length in (3, 9)
    }
)
_WORDS = np.array([pack_word(word.encode()[:8]) for word in _VOCABULARY])
_MEANINGS = np.array(list(_VOCABULARY.values()))


@inlined
def _count_days(year: int, month: int, day: int) -> float:
    """Days since 1970 in the Gregorian calendar, or INVALID."""
    is_leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    month_length = 28 + is_leap if month == 2 else 30 + ((month + (month >> 3)) & 1)
    if not (year >= 1 and 1 <= month <= 12 and 1 <= day <= month_length):
        return INVALID
    year -= month <= 2  # Years start in March here, so that a leap day ends one.
    day_of_year = (153 * ((month + 9) % 12) + 2) // 5 + day - 1
    return float(365 * year + year // 4 - year // 100 + year // 400 + day_of_year - 719468)


@kernel
def parse_number(number: float, compact: int) -> tuple[float, float]:
    """By magnitude: a spreadsheet's day, digits such as 20240301, or s, ms, us or ns since 1970.

    `compact` is `Column.compact_time`. With a long year, 10 and 12 digits are a date followed by
    the hour, or the hour and minute. With a short year, 8 digits are YYMMDDHH.
    """
    if math.isnan(number) or number in _MISSING_NUMBERS:
        return np.nan, np.nan
    if compact == COMPACT_SHORT_YEAR and 1e7 <= number < 1e8:
        date, hour = np.int64(number) // 100, np.int64(number) % 100
        days = _count_days(2000 + date // 10000, date // 100 % 100, date % 100)
        if days != INVALID and hour < 24:
            return days, float(hour)
    is_compact = compact == COMPACT_LONG_YEAR
    for clock_digits in range(0, 8, 2):
        scale = 10**clock_digits
        if 19e6 * scale <= number < 21.01e6 * scale and (is_compact or clock_digits % 6 == 0):
            date, hour = np.int64(number) // scale, np.int64(number) % scale * 100 // scale
            days = _count_days(date // 10000, date // 100 % 100, date % 100)
            return days if hour < 24 else INVALID, float(hour)
    if MIN_SERIAL_DAY <= number < _MAX_SERIAL_DAY:
        hours = np.int64((number - _SERIAL_DAY_1970) * 86400 + 0.5) // 3600
        return float(hours // 24), float(hours % 24)
    if not 1e8 <= number < 1e20:
        return INVALID, np.nan
    while number >= 1e11:
        number /= 1000
    hours = np.int64(number) // 3600
    return float(hours // 24), float(hours % 24)


@inlined
def _is_digit(text: np.ndarray, position: int, stop: int) -> bool:
    return position < stop and ZERO <= byte_at(text, position) <= ZERO + 9


@inlined
def _is_letter(text: np.ndarray, position: int, stop: int) -> bool:
    return position < stop and _LOWER_A <= byte_at(text, position) | 32 <= _LOWER_Z


@inlined
def _is_cjk_unit(text: np.ndarray, position: int, stop: int, number_count: int) -> bool:
    """Whether the Chinese character for year, month or day follows a date's number 1, 2 or 3."""
    if position + 3 > stop or not 1 <= number_count <= 3:
        return False
    code = np.int64(0)
    for index in range(position, position + 3):
        code = code * 256 + np.int64(byte_at(text, index))
    return bool(code == _CJK_UNITS[number_count - 1])


@inlined
def _read_pair(text: np.ndarray, position: int, stop: int) -> tuple[int, int]:
    """The number in `:dd` at `position` and where it ends, or 0 and `position`."""
    has_digits = _is_digit(text, position + 1, stop) and _is_digit(text, position + 2, stop)
    if not (has_digits and byte_at(text, position) == COLON):
        return 0, position
    tens, ones = byte_at(text, position + 1) - ZERO, byte_at(text, position + 2) - ZERO
    return 10 * tens + ones, position + 3


@inlined
def _read_clock(text: np.ndarray, value: int, width: int, end: int, stop: int) -> tuple[int, int]:
    """Minutes in H, H:MM[:SS[.f]], HHMM or HHMMSS[.f], or -1, and where that ends.

    `value` is the first `width` digits, which end at `end`.
    """
    if width <= 2:
        hour = value
        minute, end = _read_pair(text, end, stop)
        second, end = _read_pair(text, end, stop)
    else:
        value *= 100 if width == 4 else 1
        hour, minute, second = value // 10000, value // 100 % 100, value % 100
    if _is_digit(text, end + 1, stop) and byte_at(text, end) in (POINT, _COMMA):
        end += 1
        while _is_digit(text, end, stop):
            end += 1
    is_valid = width in (1, 2, 4, 6) and hour <= 24 and minute < 60 and second <= 60
    return 60 * hour + minute if is_valid else -1, end


@inlined
def _expand_year(year: int, width: int) -> int:
    return year if width == 4 else year + (2000 if year < 69 else 1900) if width == 2 else 0


@inlined
def _resolve_date(
    values: tuple[int, int, int], widths: tuple[int, int, int], separator: int, order: int
) -> float:
    """Days for three numbers that `separator` joins."""
    first, second, third = values
    if separator not in (MINUS, _SLASH, POINT, _UNDERSCORE) or widths[1] > 2:
        return INVALID
    if widths[0] == 4:
        return _count_days(first, second, third) if widths[2] <= 2 else INVALID
    is_version = separator != _SLASH and widths[2] == 2 and widths[0] + widths[1] < 4  # 1.2.10
    if is_version or widths[0] > 2:
        return INVALID
    has_short_year = widths[0] == 2 and widths[2] <= 2
    year_first = _count_days(_expand_year(first, 2), second, third) if has_short_year else INVALID
    if order == _YEAR_FIRST and has_short_year:
        return year_first
    year = _expand_year(third, widths[2])
    day_first, month_first = _count_days(year, second, first), _count_days(year, first, second)
    if order == _DAY_FIRST or (separator == POINT and order != _MONTH_FIRST):
        return day_first
    if order in (_MONTH_FIRST, _INFERRED_MONTH_FIRST):
        return month_first
    days = min(day_first, month_first)
    is_clear = day_first == month_first or max(day_first, month_first) == INVALID
    return days if days == INVALID or (is_clear and year_first in (days, INVALID)) else AMBIGUOUS


@kernel
def parse_text(
    text: np.ndarray, start: int, stop: int, point: int, order: int, compact: int
) -> tuple[float, float]:
    """`order` is an index in DATE_ORDERS."""
    position, stop = trim(text, start, stop)
    number = text_number(text, position, stop, point, False)
    if not math.isinf(number):
        return parse_number(number, compact)
    values, widths, number_count, month, separator = (0, 0, 0), (0, 0, 0), 0, 0, 0
    minutes, meridiem, offset, has_zone, is_bare_hour = -1, -1, 0, False, False
    value: Any  # an int64, which mypy does not take for an int
    while position < stop:
        byte = np.int64(byte_at(text, position))
        has_date = number_count + (month > 0) == 3
        is_offset = (byte in (PLUS, MINUS)) and minutes >= 0 and _is_digit(text, position + 1, stop)
        if is_offset or _is_digit(text, position, stop):
            unsigned, end = read_whole(text, position + is_offset, stop)
            value, width = np.int64(unsigned), end - position - is_offset
            following = byte_at(text, end) if end < stop else 0
            if not 0 < width <= 8:
                return INVALID, np.nan
            if is_offset:
                offset, end = _read_clock(text, value, width, end, stop)
                if has_zone or is_bare_hour or not 0 <= offset <= 14 * 60:  # 13-05 is no zone.
                    return INVALID, np.nan
                offset, has_zone = offset if byte == PLUS else -offset, True
            elif minutes < 0 and (has_date or (following == COLON and width <= 2)):
                is_bare_hour = following != COLON and width <= 2
                minutes, end = _read_clock(text, value, width, end, stop)
                if minutes < 0:
                    return INVALID, np.nan
            elif has_date:
                return INVALID, np.nan
            elif width == 8 and number_count + month == 0:
                values, widths = (value // 10000, value // 100 % 100, value % 100), (4, 2, 2)
                number_count, separator = 3, MINUS
            else:
                values, widths = (values[1], values[2], value), (widths[1], widths[2], width)
                number_count += 1
                if number_count < 3 and following < 128:
                    separator = following if number_count == 1 or following == separator else 0
            position = end
        elif _is_letter(text, position, stop):
            end = position + 1
            while _is_letter(text, end, stop):
                end += 1
            word, kind, value = lower_head(text, position, end), _UNKNOWN, 0
            for index in range(len(_WORDS)):
                if _WORDS[index] == word:
                    kind, value = _MEANINGS[index, 0], _MEANINGS[index, 1]
                    break
            if kind == _MONTH and not (month or has_date):
                month = value
            elif kind == _MERIDIEM and 0 <= minutes < 13 * 60:
                meridiem = value
            elif kind == _ZONE and minutes >= 0:
                offset = offset if has_zone else 60 * value
            elif kind == _UNKNOWN and has_zone and has_date:  # a zone's name after its offset
                break
            elif kind != _FILLER:
                return INVALID, np.nan
            position = end
        elif byte in (_PARENTHESIS, _BRACKET) and has_zone:  # The zone's name adds nothing.
            break
        elif byte in (SPACE, _COMMA, _SLASH, POINT, MINUS, _UNDERSCORE) or (
            byte == COLON and has_date and minutes < 0  # as in a web server's log
        ):
            position += 1
        elif _is_cjk_unit(text, position, stop, number_count):
            position, separator = position + 3, MINUS
        else:
            return INVALID, np.nan

    if is_bare_hour and meridiem < 0 and widths[0] != 4:  # 10.11.12.13 is no date.
        days = INVALID
    elif number_count == 3 and month == 0:
        if values[0] + values[1] + values[2] == 0 and widths[0] == 4:  # MySQL's missing date
            return np.nan, np.nan
        days = _resolve_date(values, widths, separator, order)
    elif number_count == 2 and month and widths[1] == 4:
        days = _count_days(values[1], month, values[2])
    elif number_count == 2 and month:
        days = _count_days(_expand_year(values[2], widths[2]), month, values[1])
    else:
        days = np.nan if number_count + month == 0 and minutes >= 0 else INVALID
    minutes = max(minutes, 0)
    minutes = (minutes if meridiem < 0 else minutes % 720 + 60 * meridiem) - offset
    if days + minutes // 1440 == LAST_DAY:
        return np.nan, np.nan
    return days + minutes // 1440, float(minutes % 1440 // 60)


@kernel
def parse_text_column(
    text: np.ndarray, offsets: np.ndarray, point: int, order: int, compact: int, times: np.ndarray
) -> None:
    """Fill `times` as [days or hour, row]."""
    for row in range(times.shape[1]):
        start, stop = np.int64(offsets[row]), np.int64(offsets[row + 1])
        times[0, row], times[1, row] = parse_text(text, start, stop, point, order, compact)


@kernel
def parse_number_column(numbers: np.ndarray, compact: int, times: np.ndarray) -> None:
    for row in range(len(numbers)):
        times[0, row], times[1, row] = parse_number(numbers[row], compact)
