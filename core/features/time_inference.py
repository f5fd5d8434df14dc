"""Whether a sampled column holds dates or times, how to read them, and which features they give."""

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from shardfm.core.features.calendar_features import PROBLEMS, compute_part, parse_times
from shardfm.core.features.sample import Sample
from shardfm.core.features.spec import COMPACT_LONG_YEAR, COMPACT_SHORT_YEAR, Column
from shardfm.core.features.time_text import AMBIGUOUS, INVALID, MIN_SERIAL_DAY

# Names are case-folded, so a word such as the second of eventTime has no visible start.
_TIME_NAME = re.compile(
    r"((?<!life)time|stamp|epoch|(?<!up)(?<!candi)date|created|updated|modified)"
    r"(at|on|utc|local|ms|millis|seconds|key)?(?![a-z])"
    r"|day$|(?<![a-z])(ts|dt|ds|pt|ymd|hour|at|when|(date|time)of[a-z]+)(?![a-z])"
)
_ID_OR_AMOUNT_NAME = re.compile(r"(?<![a-z])(by(?![a-z])|(u?ids?|user|value|amount|count)$)")
_SERIAL_DAY_NAME = re.compile(r"(date|time|stamp|day|(?<![a-z])(at|dt)|ed ?at)$")
_DURATION_NAME = re.compile(
    r"duration|elapsed|length|spent|dwell|watch|(?<![a-z])(dur|play|stay|run|wait|lap|total|avg)"
    r"(time|(?![a-z]))|time.?(on|to)(?![a-z])"
)
_VERSION_NAME = re.compile(r"(?<!con)version|(?<![a-z])(app|os|sdk)?(ver|build)(?![a-z])")
_SHORT_YEAR_TEXT = re.compile(r"(?<![\d:])\d\d[-/._]\d\d?[-/._]\d\d?(?!\d)")
_TIME_TEXT = re.compile(
    r"\d[-/._年]\d\d?[-/._月]\d|\d:\d\d|\d{8}T\d"
    r"|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec).*\d\d",
    re.I,
)
_DAYS_1900, _DAYS_1990, _DAYS_2100 = -25567, 7305, 47482
_MIN_PARSED_SHARE = 0.9
# A calendar part is a feature only if the sample spans this many days: several of its cycles, or
# for the month, one.
_MIN_SPAN_DAYS = {"weekday": 0, "day": 90, "month": 360, "period": 14}


def _parse_sample(sample: Sample, date_order: str = "", compact: int = 0) -> np.ndarray:
    return np.hstack([parse_times(a, point, date_order, compact) for a, point in sample.pieces])


def _is_consecutive(days: np.ndarray, min_day_count: int) -> bool:
    """Whether `days` are at least half of the days in their range, as those of a log are."""
    distinct = np.unique(days[np.isfinite(days)])
    return len(distinct) >= min_day_count and 2 * len(distinct) > distinct[-1] - distinct[0]


def _is_log(days: np.ndarray, other_days: np.ndarray, has_clock: bool) -> bool:
    """Whether only the first of two readings of the same cells gives consecutive days."""
    # January 1 to 7 could also be monthly dates, but no series is on the 3rd of each month.
    is_monthly = (compute_part("day", other_days[np.isfinite(other_days)], 0) == 1).all()
    is_consecutive = _is_consecutive(days, 2) and not _is_consecutive(other_days, 2)
    return is_consecutive and (has_clock or not is_monthly)


def infer_date_order(sample: Sample) -> str:
    """The order of dates such as 3/1/24, from DATE_ORDERS; "" if none is such, or nothing tells."""
    times = {order: _parse_sample(sample, order) for order in ("dmy", "m/d/y")}
    invalid_counts = {
        order: np.count_nonzero(days == INVALID) for order, (days, _) in times.items()
    }
    min_invalid_count = min(invalid_counts.values())
    readings = {o: days for o, (days, _) in times.items() if invalid_counts[o] == min_invalid_count}
    has_clock = bool((times["dmy"][1] > 0).any())
    if any(map(_SHORT_YEAR_TEXT.search, sample.select_texts(np.isinf(sample.numbers), 20))):
        days = _parse_sample(sample, "ymd")[0]
        if np.count_nonzero(days == INVALID) <= min_invalid_count:
            if all(_is_log(days, other_days, has_clock) for other_days in readings.values()):
                return "ymd"
            # Days of the month that are misread as years spread the dates over decades.
            if 2 * _compute_span(days) <= min(map(_compute_span, readings.values())):
                return ""
    for order, days in readings.items():
        if all(_is_log(days, other, has_clock) for o, other in readings.items() if o != order):
            return order
    return ""


def _compute_span(days: np.ndarray) -> float:
    dates = days[np.isfinite(days)]
    return float(np.ptp(dates)) if len(dates) else 0.0


def _are_clock_times(sample: Sample, hours: np.ndarray, has_time_name: bool) -> bool:
    """Whether valid cells with no date are times of day, and not durations such as 00:03:45."""
    hour_count = len(np.unique(hours[np.isfinite(hours)]))
    if hour_count < 2 or _DURATION_NAME.search(sample.name):
        return False
    return has_time_name or (
        hour_count > 12 and all(text.count(":") > 1 for text in sample.present_texts)
    )


def _infer_compact_time(sample: Sample) -> int:
    """The `Column.compact_time` under which all numbers are valid as a date and a time."""
    numbers = sample.numbers[np.isfinite(sample.numbers) & (sample.numbers > 0)]
    numbers = numbers[numbers != 99991231]

    def are_valid(compact: int) -> bool:
        return bool(np.isfinite(parse_times(pa.array(numbers), 0, "", compact)).all())

    if not len(numbers):
        return 0
    if ((numbers >= 1e7) & (numbers < 1e8)).all():
        return COMPACT_SHORT_YEAR if not are_valid(0) and are_valid(COMPACT_SHORT_YEAR) else 0
    dates = numbers / np.where(numbers < 1e11, 100, 10_000)
    in_range = ((dates > 19e6) & (dates < 21e6)).all()
    return COMPACT_LONG_YEAR if in_range and are_valid(COMPACT_LONG_YEAR) else 0


def _may_hold_times(sample: Sample, has_time_name: bool) -> bool:
    """A quick test, which spares most columns the parser."""
    if any(pa.types.is_duration(array.type) for array, _ in sample.pieces):
        return False
    if has_time_name and (np.nan_to_num(sample.numbers, posinf=0) >= MIN_SERIAL_DAY).any():
        return True
    is_text = np.isinf(sample.numbers)
    texts = sample.select_texts(is_text, max_count=20) if is_text.any() else []
    return any(_TIME_TEXT.search(text[:64]) for text in texts)


def _select_features(
    source: str, times: np.ndarray, bucket_count: int, input_names: Collection[str]
) -> list[tuple[str, str, tuple[float, ...]]]:
    """The name, calendar part and bucket edges of each feature."""
    days = times[0][np.isfinite(times[0])]
    parts, span = ["hour"] if (times[1] > 0).any() or not len(days) else [], 0.0
    if len(days):
        span = float(np.ptp(np.quantile(days, [0.01, 0.99], method="nearest")))
        parts += [part for part, min_span in _MIN_SPAN_DAYS.items() if span >= min_span]
    features = []
    for part in parts:
        name, edges = f"{source}:{part}", np.empty(0)
        while name in input_names:
            name += "_"
        if part == "period":  # A bucket averages a week or more, and later dates join the last.
            count = min(bucket_count, int(span // 7))
            edges = np.unique(np.quantile(days, np.arange(1, count) / count, method="higher"))
        features.append((name, part, tuple(edges.tolist())))
    return features


def infer_calendar_columns(
    sample: Sample, date_order: str | None, bucket_count: int, input_names: Collection[str]
) -> list[Column]:
    """The features of a column of dates or times, and none for any other column.

    Their names differ from all `input_names`. `date_order` overrides what the sample shows.
    """
    name = sample.name
    has_time_name = bool(_TIME_NAME.search(name)) and not _ID_OR_AMOUNT_NAME.search(name)
    # A version such as 10.11.12 is also a valid date.
    is_version = bool(_VERSION_NAME.search(name)) and not has_time_name
    if is_version or not _may_hold_times(sample, has_time_name):
        return []
    compact, is_number = _infer_compact_time(sample), np.isfinite(sample.numbers)
    days, hours = _parse_sample(sample, date_order or "", compact)
    # A number is a time only if its column's name says so, and its date is plausible.
    earliest = np.where(sample.numbers < 1e8, _DAYS_1900, _DAYS_1990)
    is_plausible = has_time_name & (days >= earliest) & (days < _DAYS_2100)
    if not _SERIAL_DAY_NAME.search(name) or _DURATION_NAME.search(name):
        is_plausible &= sample.numbers >= 1e5  # Serial days have five digits, as many amounts do.
    is_present = ~(np.isnan(days) & np.isnan(hours))
    is_parsed = np.where(is_number, is_plausible, days != INVALID)[is_present]
    min_share = 1 if is_number[is_present].all() else _MIN_PARSED_SHARE
    dates = days[np.isfinite(days)]
    is_recent = not len(dates) or ((dates >= _DAYS_1900) & (dates < _DAYS_2100)).any()
    if not (len(is_parsed) and is_parsed.mean() >= min_share and is_recent):
        return []
    has_dates = (days < INVALID).any()
    if not (has_dates or (is_parsed.all() and _are_clock_times(sample, hours, has_time_name))):
        return []

    date_order = date_order or infer_date_order(sample)
    times = _parse_sample(sample, date_order, compact)
    if (is_ambiguous := times[0] == AMBIGUOUS).any():  # An invalid cell is only a bad row.
        raise sample.create_error(int(is_ambiguous.argmax()), "like dates", PROBLEMS[AMBIGUOUS])
    return [
        Column(
            feature_name,
            "real" if part == "period" else "category",
            edges,
            source=sample.name,
            calendar_part=part,
            date_order=date_order,
            compact_time=compact,
        )
        for feature_name, part, edges in _select_features(name, times, bucket_count, input_names)
    ]
