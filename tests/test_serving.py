"""`shardfm.load`: the command line's scores, from rows that Python holds."""

import pickle
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas
import polars
import pyarrow as pa
import pytest
from msgspec.structs import replace
from networks import EXAMPLES
from scipy import sparse
from sklearn.datasets import load_svmlight_file
from support import ROOT, Workspace, click_lines, columns, files_in, keys_of, python
from tables import click_table, data, save_csv, save_parquet

import shardfm
from shardfm import ShardfmError
from shardfm.core.modelfile import manifest
from shardfm.core.modelfile.manifest import SavedModel
from shardfm.core.modelfile.store import SavedStore
from shardfm.driver.options.model import MODELS

TABLE = click_table(600)
PLAIN = TABLE.drop_columns(["tags", "day"])  # Its dicts take the short way.
LINES = click_lines(300)


def same(ours, theirs):
    assert np.ptp(theirs) > 0.01
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5)


def as_dicts(lines):
    pairs = ([token.split(":") for token in line.split()[1:]] for line in lines)
    return [{int(name): float(value) for name, value in row} for row in pairs]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    work = Workspace(tmp_path_factory.mktemp("serving"))
    return work.train(save_csv(work, PLAIN), **data(crosses="city*slot"))


@pytest.fixture(scope="module")
def model(folder):
    return shardfm.load(folder)


@pytest.mark.parametrize("name", MODELS)
def test_every_model_scores_tables_and_dicts_as_the_command_does(work, name):
    options = data(crosses="city*slot", numeric_encoding="values")
    folder = work.train(save_csv(work, TABLE), model=name, **options)
    fresh = click_table(50, seed=1)
    _, scores, chances, _ = columns(work.predict(folder, save_csv(work, fresh)))
    model = shardfm.load(folder)
    same(model.score(fresh), scores)
    same(model.predict(fresh.to_pylist()), chances)
    same([model.predict(row) for row in fresh.to_pylist()], chances)


@pytest.mark.parametrize("name", MODELS)
def test_every_model_scores_matrices_and_dicts_as_the_command_does(work, name):
    path = work.write(LINES)
    folder = work.train(path, model=name, index_offset=3, negative_rate=0.5)
    model, scores = shardfm.load(folder), work.scores(folder, path)
    matrix, _ = load_svmlight_file(str(path), zero_based=True)
    for rows in (matrix, sparse.coo_array(matrix), matrix.toarray(), as_dicts(LINES)):
        same(model.score(rows), scores)
    assert model.score(as_dicts(LINES)[7]) == pytest.approx(scores[7], abs=1e-5)


@pytest.mark.parametrize("name", EXAMPLES)
def test_angels_networks_score_as_the_command_does(work, name):
    path = save_csv(work, PLAIN)
    folder = work.train(path, **{"angel.ml.conf": EXAMPLES[name]})
    same(
        list(map(shardfm.load(folder).score, PLAIN[:50].to_pylist())),
        work.scores(folder, path)[:50],
    )


@pytest.mark.parametrize("options", [{}, data(numeric_encoding="values", normalize=True)])
def test_every_kind_of_table_gives_the_same(work, options):
    folder = work.train(save_csv(work, PLAIN), loss="squared", **options)
    model, expected = shardfm.load(folder), work.scores(folder, save_parquet(work, PLAIN))
    frame = PLAIN.to_pandas(integer_object_nulls=True)
    shouted = PLAIN.rename_columns([f" {name.upper()}" for name in PLAIN.column_names])
    for rows in (
        PLAIN.to_batches()[0],
        pa.concat_tables([PLAIN[:7], PLAIN[:0], PLAIN[7:]]),
        frame.set_axis(frame.index[::-1])[frame.columns[::-1]].assign(unread=object()),
        frame.astype({"city": "category", "slot": "category", "views": "Int32"}),
        PLAIN.to_pandas(types_mapper=pandas.ArrowDtype),
        polars.from_arrow(PLAIN).with_columns(polars.col("city").cast(polars.Categorical)),
        frame.to_dict("records"),
        shouted,
        shouted.to_pylist(),
    ):
        same(model.predict(rows), expected)
    same(model.predict(pa.concat_tables([PLAIN] * 15)), np.tile(expected, 15))
    same(model.predict(PLAIN.to_pylist() * 15), np.tile(expected, 15))


def test_a_dict_and_a_column_give_the_same_keys_for_awkward_cells(model):
    row = PLAIN.to_pylist()[0]
    numbers = [0, -0.0, 260, 260.0, -3, -0.5, 2.5, 1e-7, 1e12, 123456.789, float("nan"), None]
    numbers += [np.float32(0.1), np.int8(4), np.float64(7), Decimal("2.50"), " 12 ", "NA", ""]
    numbers += [
        sign * 2**bits + step
        for sign in (1, -1)
        for bits in (5, 7, 8, 15, 16, 31, 32, 62)
        for step in (-1, 0)
    ]
    numbers += [-(2**63), 2.0**53, -7.0, np.int64(-9), np.str_("8"), " " * 300 + "5"]
    others = [
        True,
        2**64 - 1,
        False,
        "x" * 70_000,
        datetime(2024, 3, 13, 5),
        "a\0b",
        "é" * 20,
        b"raw",
        date(2024, 3, 13),
        pandas.NA,
        "007",
    ]
    for name, values in {"price": numbers, "views": numbers, "city": numbers + others}.items():
        for value in values:
            table = pa.Table.from_pylist([row]).drop_columns(name)
            kind = pa.uint64() if value is others[1] else None
            table = table.append_column(name, pa.array([value], kind, from_pandas=True))
            assert model.encode(row | {name: value}).keys.tolist() == (
                model.encode(table).keys.tolist()
            ), (name, value)
    mixed = [row | {"city": value} for value in (260, "260", 260.0, Decimal(260), 10**30)]
    assert len(set(model.score(mixed[:4]))) == 1
    assert len(model.score(mixed)) == 5


def test_encode_spells_out_values_and_fields(work):
    model = shardfm.load(work.train(LINES))
    rows = model.encode([{5: 1, 2**64 - 1: 1}, {}, {0: 1}])
    assert rows.offsets.tolist() == [0, 2, 2, 3]
    assert rows.keys.tolist() == keys_of([5, 2**64 - 1, 0]).tolist()
    assert (rows.values.tolist(), rows.fields.tolist()) == ([1, 1, 1], [0, 1, 0])
    assert model.score({}) == model.score({10**9: 1})


def test_libffm_and_dense_models_take_their_own_kind_of_row(work):
    lines = [f"{n % 2} 0:{n % 6}:1 0:9:0.5 2:{20 + n % 4}:2" for n in range(200)]
    folder = work.train(work.write(lines, ".libffm"), model="ffm", min_count=1)
    rows = [{(0, n % 6): 1, (0, 9): 0.5, (2, 20 + n % 4): 2} for n in range(200)]
    same(shardfm.load(folder).score(rows), work.scores(folder, work.write(lines, ".libffm")))
    for wrong in ({1: 1}, sparse.eye(3)):
        with pytest.raises(ShardfmError, match=r"\(field, id\): value"):
            shardfm.load(folder).score(wrong)

    array = np.random.default_rng(0).integers(-1, 3, (200, 4))
    path = work.write([" ".join(map(str, [int(row[0] > 0), *row])) for row in array], ".dense")
    folder = work.train(path, model="deepfm")
    for rows in (array, sparse.csr_array(array)):
        same(shardfm.load(folder).score(rows), work.scores(folder, path))
    with pytest.raises(ShardfmError, match="row 1: the row has 3 values instead of 4"):
        shardfm.load(folder).score(array[:, :3])


def test_bad_rows_are_named(work, model):
    row = PLAIN.to_pylist()[0]
    without = {name: value for name, value in row.items() if name != "city"}
    for rows, message in [
        (without, "no column 'city'"),
        ([row, without], "row 2 has no column 'city'"),
        ([row, row | {"price": "cheap"}], "row 2: 'cheap' in column 'price' is not a finite"),
        (row | {"price": float("inf")}, "'inf' in column 'price'"),
        (row | {"user_id": 2.0**60}, "too large to have kept its digits"),
        (row | {"city": ["a", "b"]}, "single values are expected"),
        (row | {"city": object()}, "column 'city' cannot be read"),
        (row | {"city": "\ud800"}, "column 'city' cannot be read"),
        ("clicks.csv", "not this str"),
        (polars.Series([1]), "expected a pandas"),
        (sparse.eye(2), "cannot score a matrix"),
    ]:
        with pytest.raises(ShardfmError, match=message):
            model.score(rows)
    numbers = shardfm.load(work.train(LINES, index_range=500))
    for rows, message in [
        ([{1: 1}, {501: 1}], "row 2: id 501 is not within 0 to 500"),
        ({1: float("nan")}, "id 1 has the value nan"),
        ({-1: 1}, "id: value"),
        ({"city": 1}, "id: value"),
        ({1: 3e38, 41: 3e38}, "too large to score"),
        ([{}, {1: 3e38, 41: 3e38}], "row 2: the values are too large to score"),
        (PLAIN, "trained on libsvm"),
    ]:
        with pytest.raises(ShardfmError, match=message):
            numbers.score(rows)
    with pytest.raises(ShardfmError, match="there is no model in"):
        shardfm.load("nowhere")
    assert len(model.predict([])) == len(model.predict(PLAIN[:0])) == 0


def test_threads_share_a_model_and_unseen_keys_change_nothing(folder, model):
    rows = [row | {"user_id": number} for number, row in enumerate(PLAIN.to_pylist())]
    before, expected = files_in(folder), model.score(rows).tolist()
    spelt = [{name.upper(): cell for name, cell in row.items()} for row in rows]
    with ThreadPoolExecutor(8) as threads:
        found = threads.map(lambda rows: list(map(model.score, rows)), [rows, spelt] * 4)
        assert list(found) == [expected] * 8
    assert files_in(folder) == before
    assert pickle.loads(pickle.dumps(model)).score(rows).tolist() == expected


def test_an_open_model_outlives_its_folder(work):
    folder = work.train(LINES)
    model, expected = shardfm.load(folder), work.scores(folder, LINES)
    shutil.rmtree(folder)
    same(model.score(as_dicts(LINES)), expected)


def test_loading_imports_neither_the_driver_nor_grpc_nor_spark():
    folder = ROOT / "tests/released/format-1/fm.libsvm"
    code = (
        f"import shardfm, sys; shardfm.load({str(folder)!r}).score({{1: 1}}); print(*sys.modules)"
    )
    loaded = set(python(code).split())
    assert "shardfm.core.models" in loaded
    assert not loaded & {"shardfm.driver", "shardfm.ps", "grpc", "pyspark", "sklearn"}


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("spread", ["even", "bunched", "one", "none"])
def test_the_store_finds_any_keys_in_slim_parts(model, dtype, spread):
    random = np.random.default_rng(0)
    known = {
        "even": random.integers(0, 2**64, 5000, np.uint64),
        "bunched": np.array([*range(2000), *(2**n for n in range(64)), 2**64 - 1], np.uint64),
        "one": np.array([77], np.uint64),
        "none": np.empty(0, np.uint64),
    }[spread]
    known = np.unique(known)
    weights = random.normal(size=(len(known), 8)).astype(dtype)
    template = next(part for part in model.manifest.parts if part.table == "embedding")
    parts = [part for part in model.manifest.parts if part.table == "bias"]
    arrays = {
        array.path: np.load(str(model.saved.folder / array.path)) for array in model.saved.arrays()
    }
    for number, span in enumerate(filter(len, np.array_split(np.arange(len(known)), 3))):
        own = {"keys": known[span], "weights": weights[span]}
        files = {name: replace(template.arrays[name], path=f"{name}{number}") for name in own}
        arrays |= {files[name].path: array for name, array in own.items()}
        parts.insert(0, replace(template, first_key=int(own["keys"][0]), arrays=files))
    saved = SavedModel(model.saved.folder, replace(model.manifest, parts=tuple(parts)))

    ends = np.array([0, 2**64 - 1], np.uint64)
    wanted = np.unique(np.concatenate([known[::2], known[-1:], known[::3] + np.uint64(1), ends]))
    pulled = SavedStore(saved, lambda array: arrays[array.path]).pull(wanted)
    expected = np.zeros((len(wanted), 8), np.float32)
    expected[np.isin(wanted, known)] = weights[np.isin(known, wanted)]
    np.testing.assert_array_equal(pulled["embedding"], expected, strict=True)
    assert not pulled["linear"].any()


def test_a_newer_model_that_is_copied_over_an_older_one_is_the_one_loaded(work):
    for rank in range(1, 7):
        shutil.copytree(work.train(["1 1:1", "0 2:1"], rank=rank), "live", dirs_exist_ok=True)
        assert shardfm.load("live").manifest.model.rank == rank


def test_a_model_loads_while_it_is_being_replaced(work, monkeypatch):
    folder, check = work.train(["1 1:1", "0 2:1"]), manifest.check_size

    def replace_first(*arguments):
        monkeypatch.setattr(manifest, "check_size", check)
        for _ in range(2):  # One save keeps the version that is being opened.
            work.train(["1 1:1", "0 2:1"], save=folder, replace=True, rank=3)
        check(*arguments)

    monkeypatch.setattr(manifest, "check_size", replace_first)
    assert shardfm.load(folder).manifest.model.rank == 3


def test_dates_periods_and_uuids_score_as_their_text(work):
    import pandas
    import polars

    ids = [uuid.UUID(int=2**127 + number) for number in range(2)]
    rows = [f"{n % 2},2024-03-1{n % 2},2024-0{n % 2 + 1},{ids[n % 2]}" for n in range(200)]
    path = work.write(["label,day,month,device", *rows], ".csv")
    model, frame = shardfm.load(work.train(path)), pandas.read_csv(path)
    expected = model.score(frame)
    dates = pandas.to_datetime(frame["day"])
    same(
        model.score(frame.assign(day=dates, month=pandas.PeriodIndex(frame["month"], freq="M"))),
        expected,
    )
    dicts = [dict(frame.iloc[n]) | {"day": dates[n], "device": ids[n]} for n in range(2)]
    same(list(map(model.score, dicts)), expected[:2])
    devices = polars.Series("device", ids * 100, polars.Object)
    same(model.score(polars.from_pandas(frame).with_columns(devices)), expected)
