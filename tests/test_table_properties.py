"""Seeded properties: a row's score depends on neither its container nor its neighbours."""

import datetime
import json
from decimal import Decimal

import numpy as np
import pandas
import polars
import pytest
from pyarrow import parquet
from support import Workspace, columns
from tables import create_event_table, data, save_parquet

import shardfm

TABLE = create_event_table()
MISSING_VALUES = [None, np.nan, np.float32("nan"), pandas.NA, pandas.NaT, np.datetime64("NaT", "s")]
MISSING_VALUES += ["", " ", "NA", "N/A", "#N/A", "nan", "NaN", "NaT", "NULL", "None", "<NA>", "\\N"]


def assert_scores_equal(actual, expected):
    assert np.ptp(expected) > 0.1
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)


def write_pandas_csv(table, path):
    table.to_pandas().to_csv(path, index=False, na_rep="NA")


def write_python_lists_csv(table, path):
    pandas.DataFrame(table.to_pylist()).to_csv(path, index=False)


def write_polars_csv(table, path):
    lists = {
        name: polars.Series([json.dumps(cell) for cell in table[name].to_pylist()])
        for name in ("history", "tags")
    }
    polars.from_arrow(table).with_columns(**lists).write_csv(path)


def write_partitions(table, path):
    parquet.write_to_dataset(table, path, partition_cols=["day", "slot"])
    for directory in list(path.glob("*/slot=?")):
        directory.rename(directory.with_name(directory.name.replace("=", "=0")))


WRITERS = {
    write_pandas_csv: ".csv",
    write_python_lists_csv: ".csv",
    write_polars_csv: ".csv",
    write_partitions: "",
}


@pytest.fixture(scope="module")
def model_directories(tmp_path_factory):
    """A model of all columns, and one without lists, whose dicts bypass Arrow."""
    work = Workspace(tmp_path_factory.mktemp("properties"))
    path = save_parquet(work, TABLE)
    return [
        work.train(path, epochs=3, id_column="row", **data(ignore_cols=ignored))
        for ignored in (None, "history,tags")
    ]


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("seed", [0, 1])
def test_a_file_format_changes_neither_roles_nor_scores(work, model_directories, write, seed):
    table, path = create_event_table(seed=seed), work.path("data", WRITERS[write])
    write(table, path)
    model = shardfm.load(model_directories[0])
    row_indices, scores, *_ = columns(work.predict(model_directories[0], path))
    assert_scores_equal(scores[row_indices.argsort()], model.score(table))
    if seed == 0:
        retrained = shardfm.load(work.train(path, id_column="row"))
        assert retrained.manifest.data.schema.columns == model.manifest.data.schema.columns


@pytest.mark.parametrize("model_index", [0, 1])
def test_a_python_container_does_not_change_scores(work, model_directories, model_index):
    model, table = shardfm.load(model_directories[model_index]), create_event_table(100, seed=2)
    expected, frame = model.score(table), table.to_pandas()
    write_pandas_csv(table, path := work.path("data", ".csv"))
    for rows in (
        frame,
        frame.to_dict("records"),
        polars.from_arrow(table),
        table.to_pylist(),
        pandas.read_csv(path),
        pandas.read_csv(path, dtype=str, keep_default_na=False).to_dict("records"),
    ):
        assert_scores_equal(model.score(rows), expected)
    assert_scores_equal([model.score(row) for row in table.to_pylist()], expected)


@pytest.mark.parametrize("model_index", [0, 1])
def test_the_spelling_of_a_missing_value_does_not_change_a_score(model_directories, model_index):
    model, row = shardfm.load(model_directories[model_index]), TABLE.drop_null().to_pylist()[0]
    for name in model.columns:
        expected = model.score(row | {name: None})
        rows = [row | {name: value} for value in MISSING_VALUES]
        actual = [*map(model.score, rows), *model.score([row, *rows])[1:]]
        np.testing.assert_allclose(actual, expected, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("model_index", [0, 1])
def test_a_rows_keys_do_not_depend_on_its_neighbours(model_directories, model_index):
    model, random = shardfm.load(model_directories[model_index]), np.random.default_rng(0)
    noon = datetime.datetime(2024, 3, 2, 12)
    tokyo_noon = noon.replace(tzinfo=datetime.timezone(datetime.timedelta(hours=9)))
    times = [noon, tokyo_noon, noon.date(), pandas.Timestamp(tokyo_noon), np.datetime64(noon)]
    times += ["2024-03-02T12:00Z", None, np.nan]
    numbers = [1, 2.5, 3e10, np.float32(0.1), np.int8(4), Decimal("2.50"), "7", None, np.nan]
    choices = {
        "site": [*numbers, *times, True, 2**60 + 1, 2**64 - 1, b"x", pandas.Interval(0, 10)],
        "price": numbers,
        "time": [*times, 1709380800, 1709380800000.0],
        "history": [[1, 2], (2.5,), np.arange(3), ["a", 1], [], [None], None, np.nan, "NA", 7],
    }
    rows = TABLE.to_pylist()
    for index in range(0, 300, 3):
        batch = [
            row | {name: values[random.integers(len(values))] for name, values in choices.items()}
            for row in rows[index : index + 2 + index % 2]
        ]
        expected = [key for row in batch for key in model.encode(row).keys.tolist()]
        assert model.encode(batch).keys.tolist() == expected, batch


def test_intervals_have_one_key_with_or_without_a_missing_neighbour(work):
    ages = pandas.cut(pandas.Series([5, 15, 25, np.nan] * 50), [0, 10, 20, 30])
    frame = pandas.DataFrame({"label": [0, 1, 1, 0] * 50, "age": ages})
    frame.to_csv(path := work.path("data", ".csv"), index=False)
    model = shardfm.load(work.train(path))
    expected = model.score(frame)
    assert_scores_equal(model.score(frame.to_dict("records")), expected)
    assert_scores_equal(model.score(frame[:3].to_dict("records")), expected[:3])
    assert_scores_equal(model.score([{"age": "(0, 10]"}, {"age": "(10.0, 20.0]"}]), expected[:2])


def test_a_dict_cell_is_a_weighted_list(work):
    path = work.write(["label,a", *["0,x:2", "1,y:0.5|z:1"] * 50], ".csv")
    model = shardfm.load(work.train(path, **data(multi_weighted_cols="a")))
    expected = model.score([{"a": "x:2"}, {"a": "y:0.5|z:1"}])
    assert_scores_equal(model.score([{"a": {"x": 2}}, {"a": {"y": 0.5, "z": 1}}]), expected)
    assert_scores_equal(model.score([{"a": [("x", 2)]}, {"a": [("y", 0.5), ("z", 1)]}]), expected)
