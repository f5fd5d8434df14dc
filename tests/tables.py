"""One click log, and ways to save it and to see what is read from it."""

import csv
import io

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from pyarrow.fs import FileSelector
from support import entries_of, job, read_source

from shardfm.core.storage import Location

LONG_ID = 2**62 + 1  # float64 cannot tell it from its neighbours.


def click_table(rows=600, seed=0):
    random = np.random.default_rng(seed)

    def holed(values):
        return pa.array(values, mask=random.random(rows) < 0.1)

    city, price = random.integers(0, 4, rows), random.uniform(1, 90, rows).round(2)
    cities = np.array(["São Paulo", "Paris, TX", 'the "Hub"', "two\nlines"])
    return pa.table(
        {
            "label": (city % 2 + price / 90 + random.normal(0, 0.3, rows) > 1).astype(int),
            "user_id": holed(LONG_ID + random.integers(0, 50, rows)),
            "slot": holed(random.integers(255, 265, rows)),
            "city": holed(cities[city]),
            "price": holed(price),
            "views": holed(random.lognormal(2, 1.5, rows).astype(int)),
            "mobile": holed(random.random(rows) < 0.5),
            "day": holed(np.datetime64("2024-03-13") + random.integers(0, 5, rows)),
            "tags": [[*map(str, random.choice(list("abcde"), n))] for n in city],
        }
    )


def create_event_table(row_count=400, seed=0):
    """A log with a column of each kind that tools write differently, and missing values in most."""
    random = np.random.default_rng(seed)

    def add_nulls(values, kind=None):
        return pa.array(values, kind, mask=random.random(row_count) < 0.1)

    microseconds = random.integers(0, 6 * 86400 * 10**6, row_count) // 1000 * 1000
    times = np.datetime64("2024-03-01T00:00:00", "us") + microseconds
    words = np.array(["caf\u00e9", "it's", "a, b", 'say "hi"', "\u65b0\u95fb", "back\\slash"])
    site_indices, hours = random.integers(0, 6, row_count), microseconds // 3600_000_000 % 24
    return pa.table(
        {
            "label": (site_indices % 2 + hours / 24 + random.normal(0, 0.3, row_count) > 1) * 1,
            "row": np.arange(row_count),
            "user_id": add_nulls(12_341_030 + 5.0 * random.integers(0, 30, row_count)),
            "site": add_nulls(words[site_indices]),
            "price": add_nulls(random.uniform(1, 90, row_count).round(2)),
            "mobile": add_nulls(random.random(row_count) < 0.5),
            "time": add_nulls(times).cast(pa.timestamp("us", "Asia/Kolkata")),
            "signup": add_nulls(np.datetime64("2021-01-01") + random.integers(0, 900, row_count)),
            "history": add_nulls([random.integers(0, 40, n % 4).tolist() for n in hours]),
            "tags": add_nulls([random.choice(words, n % 3).tolist() for n in hours]),
            "day": times.astype("datetime64[D]"),
            "slot": hours // 6 + 7,
        }
    )


def as_csv(table, separator=",", **dialect):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, **{"lineterminator": "\n"} | dialect)
    writer.writerow(table.column_names)
    for row in table.to_pylist():
        writer.writerow("|".join(cell) if isinstance(cell, list) else cell for cell in row.values())
    return text.getvalue()


def save_csv(work, table):
    return work.write(as_csv(table), ".csv")


def save_parquet(work, table, **options):
    path = work.path("data", ".parquet")
    parquet.write_table(pa.table(table), path, **options)
    return path


def data(**options):
    """Options under ml.data, with _ for a dot."""
    return {f"ml.data.{name.replace('_', '.')}": value for name, value in options.items()}


def rows_in(path, labels="numbers", **options):
    source = read_source(path, labels, **options)
    return source.read(0, len(source)).rows


def features_in(path, **options):
    rows = rows_in(path, **options)
    return list(zip(rows.labels.tolist(), entries_of(rows), strict=True))


def roles_in(path, **options):
    return {c.name: c.role for c in read_source(path, **options).spec.schema.columns}


def s3_round_trip(work, bucket, file, **options):
    """Train, go on training and predict in a bucket, and compare with the same on disk."""
    root = Location.of(bucket)
    (root / "data" / file.name).write(file.read_bytes())
    options |= {"shardfm.staging.path": f"{bucket}/staging", "log": f"{bucket}/logs"}
    model = work.train(f"{bucket}/data", save=f"{bucket}/model", **options)
    work.inctrain(model, f"{bucket}/d*/*{file.suffix}", save=model, **options)
    job("predict", load=model, predict=f"{bucket}/data", out=f"{bucket}/out", **options)

    expected = work.predict(work.train(file, epochs=2), file)
    assert (root / "out/part-00000.txt").read().decode() == expected
    assert (root / "logs/log").read().count(b"epoch=") == 2
    left = [info.path for info in root.system.get_file_info(FileSelector(root.native, True, True))]
    assert not [path for path in left if "_staging-" in path or "_temporary" in path]
