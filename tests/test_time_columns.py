"""Dates and times become calendar features, alike from every type and spelling."""

import datetime

import numpy as np
import pandas
import pyarrow as pa
import pytest
from support import read_source
from tables import data, rows_in, save_csv, save_parquet

import shardfm
from shardfm.core.errors import ShardfmError
from shardfm.core.features.calendar_features import compute_part, parse_times
from shardfm.core.features.text import POINT

MARCH_1 = (datetime.date(2024, 3, 1) - datetime.date(1970, 1, 1)).days


def parse_cells(cells, date_order="", compact=0):
    return parse_times(pa.array(cells), POINT, date_order, compact).T


def write_column(work, cells, name="seen"):
    return save_csv(work, pa.table({"label": np.arange(len(cells)) % 2, name: cells}))


def get_columns(path, **options):
    return read_source(path, **options).spec.schema.columns


def create_times(day_count, first_day="2024-03-02"):
    hours = np.linspace(0, 24 * day_count - 1, 200).astype(int)
    return pandas.Series(pandas.Timestamp(first_day) + pandas.to_timedelta(hours, "h"))


def test_spellings_of_one_instant():
    spellings = [
        *("2024-03-01 13:05:00", "2024-03-01T13:05:00.123456789Z", "2024-03-01t13:05"),
        *("2024-03-01 18:35:00+05:30", "2024-03-02T01:05:00.000+1200", "2024-02-29 23:59:60-14"),
        *("2024-03-01 13:05:00 UTC", "2024-03-01T14:05+01:00[Europe/Paris]", "2024-03-01-13"),
        *("2024/03/01 13:05", "2024.3.1 13:05:00,5", "01.03.2024 13:05", "01.03.24, 13:05"),
        *("20240301T130500Z", "20240301 1305", "20240301130500", "1-Mar-24 1:05 PM"),
        *("Fri, 01 Mar 2024 13:05:00 GMT", "March 1st, 2024 at 1:05\u202fpm", "1 MARCH 2024 1 PM"),
        *("Fri Mar  1 08:05:00 EST 2024", "01/Mar/2024:06:05:00 -0700", " 2024-Mar-01 13:05 "),
        *("2024-03-01 21:05:00 +0800 CST", "2024年3月1日 13:05", "2024年03月01日13:05:00"),
        "Fri Mar 01 2024 14:05:00 GMT+0100 (Central European Standard Time)",
        *(
            "1709298300",
            "1709298300.25",
            "45352.54167",
            "1.7092983E12",
            "1709298000000000",
            "1709298000000000000",
        ),
    ]
    for spelling, actual in zip(spellings, parse_cells(spellings).tolist(), strict=True):
        assert actual == [MARCH_1, 13], spelling
    assert (
        parse_cells(["3/1/2024 13:05", "03-01-24 1:05 PM"], "mdy").tolist() == [[MARCH_1, 13]] * 2
    )
    assert parse_cells(["1/3/2024 12:05 AM", "20240301"], "dmy").tolist() == [[MARCH_1, 0]] * 2
    assert parse_cells([2024030113, 202403011305], compact=1).tolist() == [[MARCH_1, 13]] * 2


def test_other_text_is_invalid_or_missing():
    invalid = ["2024-02-30", "2023-02-29", "2024-13-01", "2024-03-01 25:00", "2024-03-01 13:5"]
    invalid += [
        "1.2.10",
        "10.11.12.13",
        "10,11,12",
        "2024-03",
        "2024-03/01",
        "market 1 2024",
        "1234",
    ]
    invalid += ["2024-03-01 13:05 IST", "2024-03-01 13:05 PM", "16:9", "9" * 30, "T", "March"]
    invalid += ["2024-03-01-13-05"]
    assert [
        c for c, (days, _) in zip(invalid, parse_cells(invalid), strict=True) if days != np.inf
    ] == []
    assert np.isnan(parse_cells(["", None, "NaT", "\\N", "0", "0000-00-00 00:00:00"])).all()
    for cells in (["-999", "99991231", "9999-12-31"], [-999, 99991231], [datetime.date.max]):
        assert np.isnan(parse_cells(cells)).all()


def test_calendar_parts_equal_those_of_pandas():
    seconds = np.random.default_rng(0).integers(-(2**32), 2**32, 3000)
    times = pandas.to_datetime(seconds, unit="s")
    for cells in (times, times.strftime("%Y-%m-%dT%H:%M:%S"), times.strftime("%B %d, %Y %I:%M %p")):
        days, hours = parse_cells(cells).T
        expected = {"hour": times.hour, "weekday": times.day_of_week + 1}
        for part, values in (expected | {"day": times.day, "month": times.month}).items():
            np.testing.assert_array_equal(compute_part(part, days, hours), values, part)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (create_times(7), ["hour", "weekday"]),
        (create_times(1).dt.date, ["weekday"]),
        (create_times(7).dt.time, ["hour"]),
        (create_times(40).dt.date, ["weekday", "period"]),
        (create_times(800), ["hour", "weekday", "day", "month", "period"]),
    ],
)
def test_the_span_of_a_column_selects_its_features(work, capsys, cells, expected):
    for save in (save_csv, save_parquet):
        columns = get_columns(save(work, pa.table({"label": [0, 1] * 100, "seen": cells})))
        assert [column.name for column in columns] == [f"seen:{part}" for part in expected]
        assert f"date or time: seen ({', '.join(expected)})" in capsys.readouterr().out


@pytest.mark.parametrize("day_count", [3, 40])
@pytest.mark.parametrize(
    "pattern",
    [
        "%m/%d/%Y %H:%M",
        "%d/%m/%y %H:%M",
        "%d.%m.%Y %H:%M",
        "%Y%m%d%H",
        "%y%m%d%H",
        "seconds",
        "%y/%m/%d %H:%M",
        "%y-%m-%d %T",
        "%y.%m.%d %T",
    ],
)
def test_a_spelling_gives_the_keys_of_the_typed_column(work, pattern, day_count):
    times = create_times(day_count)
    is_epoch = pattern == "seconds"
    cells = times.dt.as_unit("s").astype("int64") if is_epoch else times.dt.strftime(pattern)
    typed = save_parquet(work, {"label": [0, 1] * 100, "event_time": times})
    actual = rows_in(write_column(work, cells, "event_time"))
    np.testing.assert_array_equal(actual.keys, rows_in(typed).keys)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("user", 1709298300 + np.arange(200)),
        ("update_id", 20240301 + np.arange(200) % 20),
        ("watch_time", np.arange(200) ** 4),
        ("hour", np.arange(200) % 24),
        ("os_version", ["10.11.12", "11.10.13"] * 100),
        ("release", [f"1.{n % 12}.{10 + n % 7}" for n in range(200)]),
        ("duration", [f"{n % 3:02}:{n % 60:02}:10" for n in range(200)]),
        ("time", [f"00:{n % 60:02}:10" for n in range(200)]),
        ("time", [f"{n % 26}:30" for n in range(200)]),
        ("clip", [f"{n % 15}:{n % 60:02}" for n in range(200)]),
        ("created_by", 1000000000 + 7 * np.arange(200)),
        ("updated_by_user", 1_300_000_000_000_000_000 + np.arange(200)),
        ("timelineid", 40000 + np.arange(200)),
        ("lifetime_value", 40000.5 + np.arange(200)),
        ("time_budget", 40000 + np.arange(200)),
        ("app_ver", ["10.11.20", "11.01.30"] * 100),
        ("month", ["2024-03", "2024-04"] * 100),
    ],
)
def test_other_columns_are_not_times(work, name, cells):
    assert [column.name for column in get_columns(write_column(work, cells, name))] == [name]


def test_an_ambiguous_date_order_is_refused_until_it_is_set(work):
    path = write_column(work, [f"1/{month}/2024" for month in range(1, 9)])
    with pytest.raises(ShardfmError, match=r"line 3: .*'1/2/2024'.*ml\.data\.date\.order"):
        read_source(path)
    expected = rows_in(write_column(work, [f"2024-{month:02}-01" for month in range(1, 9)])).keys
    np.testing.assert_array_equal(rows_in(path, **data(date_order="dmy")).keys, expected)


def test_the_date_order_is_saved_and_never_inferred_from_the_scored_file(work):
    times = create_times(40)
    iso_path, day_first_path = (
        write_column(work, times.dt.strftime(pattern)) for pattern in ("%F %T", "%d/%m/%Y %T")
    )
    iso_model, day_first_model = work.train(iso_path), work.train(day_first_path)
    with pytest.raises(ShardfmError, match=r"ml\.data\.date\.order"):
        work.predict(iso_model, day_first_path)
    expected = work.predict(iso_model, iso_path)
    assert work.predict(iso_model, day_first_path, **data(date_order="dmy")) == expected
    model = shardfm.load(day_first_model)
    assert model.score({"seen": "02/03/2024 05:00"}) == model.score({"seen": "2024-03-02 05:00"})
    with pytest.raises(ShardfmError, match="row 1: '03/13/2024' in column 'seen' is not a date"):
        model.score({"seen": "03/13/2024"})
    with pytest.raises(ShardfmError, match="could have the day or the month first"):
        shardfm.load(iso_model).score({"seen": "02/03/2024"})


@pytest.mark.parametrize(("pattern", "order"), [("%m.%d.%Y", "mdy"), ("%y/%m/%d", "ymd")])
def test_an_explicit_date_order_applies(work, pattern, order):
    times = create_times(700)
    actual = rows_in(write_column(work, times.dt.strftime(pattern)), **data(date_order=order))
    np.testing.assert_array_equal(actual.keys, rows_in(write_column(work, times.dt.date)).keys)


def test_sparse_dates_that_may_have_the_year_first_are_refused(work):
    times = create_times(700)
    with pytest.raises(ShardfmError, match="dmy, mdy or ymd"):
        read_source(write_column(work, times.dt.strftime("%y/%m/%d")))
    assert get_columns(write_column(work, times.dt.strftime("%d/%m/%y")))[0].date_order == "dmy"


def test_an_inferred_month_first_order_leaves_dotted_dates_day_first(work):
    order = get_columns(write_column(work, create_times(40).dt.strftime("%m/%d/%Y")))[0].date_order
    assert parse_cells(["3/1/2024", "01.03.2024"], order).tolist() == [[MARCH_1, 0]] * 2


def test_a_categorical_instant_has_one_key(work):
    cells = ["2024-03-01", "2024-03-01T00:00:00", "2024-03-01 00:00:00.000", "20240301T000000Z"]
    cells += ["2024-03-01T05:30+05:30", "2024-03-01 00:00:00+00:00", "2024-02-29 23:00-01"]
    options = data(categorical_cols="seen")
    keys = rows_in(write_column(work, [*cells, "2024-03-01T00:00:00.5"]), **options).keys
    typed = pa.array([1709251200000, 1709251200500], pa.timestamp("ms", "Asia/Tokyo"))
    expected = rows_in(save_parquet(work, {"label": [0, 1], "seen": typed}), **options).keys
    assert keys.tolist() == [expected[0]] * len(cells) + [expected[1]]
    assert expected[0] != expected[1]


def test_crosses_name_a_time_column_or_its_features(work):
    table = {"label": [0, 1] * 100, "site": list("ab") * 100, "seen": create_times(7)}
    path, options = save_parquet(work, table), data(crosses="site*seen,site*seen:weekday")
    model = work.train(path, **options)
    crosses = shardfm.load(model).manifest.data.schema.crosses
    assert crosses == (("site", "seen:hour"), ("site", "seen:weekday"))
    assert work.predict(model, path, **options) == work.predict(model, path)


def test_a_date_partition_does_not_hurt_the_next_day(work):
    random = np.random.default_rng(0)
    user_effects, item_effects = random.normal(0, 1.2, 40), random.normal(0, 1.2, 20)
    for day in range(1, 9):
        users, items = random.integers(0, 40, 3000), random.integers(0, 20, 3000)
        labels = user_effects[users] + item_effects[items] + random.logistic(size=3000) > 0
        directory = work.folder / ("train" if day < 8 else "test") / f"day=2024-03-0{day}"
        directory.mkdir(parents=True)
        frame = pandas.DataFrame({"label": labels * 1, "user": users, "item": items})
        frame.to_csv(directory / "part.csv", index=False)
    models = [
        work.train(work.folder / "train", epochs=None, ratio=None, **options)
        for options in ({}, data(ignore_cols="day"))
    ]
    with_day, without_day = (work.evaluate(m, work.folder / "test")["logloss"] for m in models)
    assert with_day < without_day + 0.005
