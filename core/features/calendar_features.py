"""A column of dates or times, of any type or spelling, as calendar features."""

import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from shardfm.core.features import cells, time_text
from shardfm.core.features.spec import DATE_ORDERS, Column
from shardfm.core.features.text import POINT

PROBLEMS = {
    time_text.INVALID: (
        "is not a date or time. Write it as 2024-03-01 13:05:00, set ml.data.date.order, or name "
        "the column in ml.data.categorical.cols when training"
    ),
    time_text.AMBIGUOUS: (
        "could have the day or the month first, or a two-digit year. Set ml.data.date.order to "
        "dmy, mdy or ymd, or write dates as 2024-03-01"
    ),
}


def parse_times(array: pa.Array, point: int, date_order: str, compact: int) -> np.ndarray:
    """float64 as [days or hour, row], with the meanings of `time_text.py`."""
    array = cells.decoded(array)
    kind, times = array.type, np.full((2, len(array)), np.nan)
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        instants = array.to_numpy(False).astype("datetime64[h]")
        np.copyto(times, np.divmod(instants.view(np.int64), 24), where=~np.isnat(instants))
        times[:, times[0] == time_text.LAST_DAY] = np.nan
    elif pa.types.is_integer(kind) or pa.types.is_floating(kind):
        time_text.parse_number_column(cells.numbers_of([array])[0], compact, times)
    elif pa.types.is_nested(kind) or pa.types.is_duration(kind):
        times[0] = time_text.INVALID
    else:
        buffers = cells.get_text_buffers(cells.clean_cells(cells.as_text(array)))
        time_text.parse_text_column(*buffers, point, DATE_ORDERS.index(date_order), compact, times)
    return times


def parse_time_value(value: object, column: Column) -> tuple[float, float]:
    """As `parse_times`, for one Python value. Other types than the usual ones are INVALID."""
    if isinstance(value, datetime.date | datetime.time):
        value = value.isoformat()
    if isinstance(value, str):
        text, order = np.frombuffer(value.encode(), np.uint8), DATE_ORDERS.index(column.date_order)
        return time_text.parse_text(text, 0, len(text), POINT, order, column.compact_time)
    if value is None or type(value) in (int, float):
        number = np.nan if value is None else float(value)  # type: ignore[arg-type]
        return time_text.parse_number(number, column.compact_time)
    return time_text.INVALID, np.nan


def compute_part(part: str, days: Any, hours: Any) -> Any:
    """A `Column.calendar_part`, from floats or arrays of them. NaN stays NaN."""
    if part == "hour":
        return hours
    if part == "period":
        return days
    if part == "weekday":
        return (days + 3) % 7 + 1  # Monday is 1.
    # The calendar repeats every 400 years. Years start in March here, so a leap day ends one.
    day_of_era = (days + 719468) % 146097
    year = (day_of_era - day_of_era // 1460 + day_of_era // 36524 - day_of_era // 146096) // 365
    day_of_year = day_of_era - (365 * year + year // 4 - year // 100)
    month = (5 * day_of_year + 2) // 153
    return (month + 2) % 12 + 1 if part == "month" else day_of_year - (153 * month + 2) // 5 + 1
