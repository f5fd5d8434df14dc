"""One table means the same however it is saved."""

import csv
import datetime
import tempfile
import threading
import time
from decimal import Decimal

import pyarrow as pa
import pytest
from pyarrow import parquet
from support import assert_same_model, click_lines, columns, command, flags, read_source
from tables import as_csv, click_table, data, features_in, rows_in, save_csv, save_parquet

from shardfm.core.errors import ShardfmError
from shardfm.core.features.faults import MAX_FIELDS, MAX_LINE_BYTES, MAX_ROW_FEATURES
from shardfm.driver.inputs import opening as inputs
from shardfm.worker.input import indexing

TABLE = click_table()
TEXT = as_csv(TABLE)
CODECS = ("gzip", "zstd", "bz2")


def packed(text, codec):
    sink = pa.BufferOutputStream()
    with pa.CompressedOutputStream(sink, codec) as stream:
        stream.write(text.encode())
    return sink.getvalue().to_pybytes()


def retyped(table, name, kind):
    cells = table[name]
    cells = pa.array(cells.to_pylist(), kind) if name == "tags" else cells.cast(kind)
    return table.set_column(table.column_names.index(name), name, cells)


def test_the_command_trains_on_a_csv_file_and_scores_parquet(work):
    trained = command("train", *flags(train=work.write(TEXT, ".csv"), save="model", rate=0.2))
    assert trained.returncode == 0, trained.stderr
    assert "categorical: user_id, slot, city, mobile\n" in trained.stderr
    unseen = save_parquet(work, click_table(seed=1))
    done = command("evaluate", *flags(validate=unseen, load="model"))
    assert float(done.stdout.split("auc=")[1].split()[0]) > 0.8


def test_csv_tsv_and_parquet_give_one_model(work):
    table = click_table(5000)
    files = [
        save_csv(work, table),
        work.write(as_csv(table, "\t"), ".tsv"),
        save_parquet(work, table, row_group_size=700),
    ]
    options = {"epochs": 2, "ratio": 0.1, **data(crosses="city*slot")}
    model = work.train(files[0], **options)
    for file in files[1:]:
        assert_same_model(model, work.train(file, **options))
        assert work.predict(model, file) == work.predict(model, files[0])


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("city", pa.dictionary(pa.int8(), pa.string())),
        ("city", pa.large_string()),
        ("city", pa.string_view()),
        ("city", pa.binary()),
        ("city", pa.large_binary()),
        ("slot", pa.float64()),
        ("slot", pa.float32()),
        ("slot", pa.uint16()),
        ("slot", pa.string()),
        ("slot", pa.decimal128(38, 18)),
        ("user_id", pa.uint64()),
        ("user_id", pa.decimal128(20, 0)),
        ("price", pa.float32()),
        ("price", pa.decimal128(10, 2)),
        ("label", pa.bool_()),
        ("label", pa.decimal128(38, 18)),
        ("tags", pa.large_list(pa.large_string())),
        ("tags", pa.list_(pa.dictionary(pa.int32(), pa.string()))),
    ],
    ids=str,
)
def test_a_parquet_columns_type_does_not_matter(work, name, kind):
    path = work.path("data", ".parquet")
    with parquet.ParquetWriter(path, retyped(TABLE, name, kind).schema) as writer:
        for first, stop in ((0, 2), (2, 300), (300, None)):  # Each has its own dictionary.
            writer.write_table(retyped(TABLE[first:stop], name, kind))
    assert features_in(path) == features_in(work.write(TEXT, ".csv"))


NOON = datetime.datetime(2024, 3, 13, 12)


@pytest.mark.parametrize(
    ("cells", "texts"),
    [
        *(
            (pa.array([NOON, None], pa.timestamp(unit)), ["2024-03-13 12:00:00", ""])
            for unit in ("ms", "us", "ns")
        ),
        (pa.array([NOON, None], pa.timestamp("us", "UTC")), ["2024-03-13 12:00:00", ""]),
        (pa.array([NOON.time(), None]), ["12:00:00", ""]),
        (pa.array([Decimal(0), Decimal("1.5")], pa.decimal128(38, 18)), ["0", "1.5"]),
        (pa.array([1.5, float("nan")]), ["1.5", ""]),
        (pa.array([b"\xff" * 16, None], pa.uuid()), ["ffffffff-ffff-ffff-ffff-ffffffffffff", ""]),
        (pa.array([NOON.replace(hour=0), None], pa.timestamp("ns")), ["2024-03-13", ""]),
        (pa.nulls(2), ["", ""]),
    ],
)
def test_a_typed_category_has_the_key_of_its_text(work, cells, texts):
    def read(column):
        path = save_parquet(work, {"label": [0, 1], "a": column})
        return features_in(path, **data(categorical_cols="a"))

    assert read(cells) == read(texts or cells.storage)


def test_maps_and_lists_of_pairs_are_weighted_categories(work):
    pairs = [[("a", 2.0), ("b:c", 0.5)], [], None, [("d", None)]]
    pair = pa.struct({"name": pa.string(), "weight": pa.float64()})
    text = work.write(["label,tags", "0,a:2|b:c:0.5", "1,", "0,", "1,d"], ".csv")
    expected = features_in(text, **data(multi_weighted_cols="tags"))
    assert [[value for _, value in row] for _, row in expected] == [[2, 0.5], [1], [1], [1]]
    for kind in (pa.map_(pa.string(), pa.float64()), pa.list_(pair)):
        path = save_parquet(work, {"label": [0, 1, 0, 1], "tags": pa.array(pairs, kind)})
        assert features_in(path) == expected


@pytest.mark.parametrize("cells", [[{"x": 1}] * 2, [[[1]]] * 2, [[{"x": 1}]] * 2], ids=str)
def test_other_nested_columns_are_refused_by_name_unless_ignored(work, cells):
    path = save_parquet(work, {"label": [0, 1], "a": ["x", "y"], "deep": cells})
    for options in ({}, data(multi_weighted_cols="deep"), data(categorical_cols="deep")):
        with pytest.raises(ShardfmError, match="column 'deep' holds"):
            rows_in(path, **options)
    assert len(rows_in(path, **data(ignore_cols="deep")).keys) == 2


def test_folder_names_of_a_partitioned_table_are_columns(work):
    table = TABLE.select([0, 1, 4, 2, 3])[:200]
    parquet.write_to_dataset(table, work.folder / "log", partition_cols=["slot", "city"])
    (work.folder / "log/_SUCCESS").touch()
    roles = data(categorical_cols="user_id", numeric_cols="price")
    found = features_in(work.folder / "log", **roles)
    assert sorted(found) == sorted(features_in(save_csv(work, table), **roles))


def test_files_may_order_and_type_their_columns_differently(work):
    first, second = TABLE[:300], retyped(TABLE[300:], "slot", pa.float64()).select(range(8, -1, -1))
    for save in (save_csv, save_parquet):
        both = f"{save(work, first)},{save(work, second)}"
        assert features_in(both) == features_in(save(work, TABLE))


@pytest.mark.parametrize("codec", CODECS)
def test_compressed_text_is_read_to_its_end_or_refused(work, codec):
    half = len(TEXT) // 2
    joined = work.write(packed(TEXT[:half], codec) + packed(TEXT[half:], codec), ".csv.gz")
    assert features_in(joined) == features_in(work.write(TEXT, ".csv"))
    lines = "\n".join(click_lines(50))
    assert features_in(work.write(packed(lines, codec))) == features_in(work.write(lines))
    for kept in (12, 2000, -1):
        cut = work.write(packed(TEXT, codec)[:kept], ".csv.gz")
        with pytest.raises(ShardfmError, match=f"cannot read {cut}"):
            rows_in(cut)


def test_truncated_parquet_is_refused_by_name(work):
    cut = work.write(save_parquet(work, TABLE).read_bytes()[:-9], ".parquet")
    with pytest.raises(ShardfmError, match=f"cannot read {cut} as Parquet"):
        rows_in(cut)


HEADER, _, BODY = TEXT.partition("\n")
SAME_TABLE = {
    "semicolons": as_csv(TABLE, ";"),
    "decimal commas": as_csv(TABLE, ";").replace(".", ","),
    "tabs": as_csv(TABLE, "\t"),
    "all quoted": as_csv(TABLE, quoting=csv.QUOTE_ALL),
    "BOM": "\ufeff" + TEXT,
    "CRLF": as_csv(TABLE, lineterminator="\r\n"),
    "CR": TEXT.replace("\n", "\r"),
    "no last newline": TEXT.rstrip("\n"),
    "blank rows": f"\n{HEADER}\n\n,,,,,,,,\n{BODY}  \n\n",
    "header case and spaces": f"{HEADER.upper().replace(',', ' , ')}\n{BODY}",
    "title": f"Clicks by label,,,,,,,,\nexported today\n\n{TEXT}",
    "separator hint": "sep=;\n" + as_csv(TABLE, ";"),
    "row numbers": as_csv(TABLE.add_column(0, "", [range(len(TABLE))])),
}


@pytest.mark.parametrize("variant", SAME_TABLE)
def test_ways_of_saving_a_csv_file_change_nothing(work, variant):
    assert features_in(work.write(SAME_TABLE[variant], ".csv")) == features_in(
        work.write(TEXT, ".csv")
    )


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_must_be_named(work, encoding):
    path = work.write(TEXT.encode(encoding), ".csv")
    with pytest.raises(ShardfmError, match=r"line \d+: this is not UTF-8.*ml.data.encoding"):
        rows_in(path)
    assert features_in(path, **data(encoding=encoding)) == features_in(work.write(TEXT, ".csv"))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["label,a", '1,"x', 'y"', "", "0,x,z"], "line 5: the row has 3 cells instead of 2"),
        (["label,a,b", "1,x,y", "0,x"], "line 3: the row has 2 cells instead of 3"),
        (["label,a", "1,x", ",y"], "line 3: '' in column 'label' is no label"),
        (["label,a", "1,x", "label,a"], "line 3: 'label' in column 'label' is no label"),
        (["label,a", "1,x", '0,"y', "1,z"], "line 3: .*quote"),
        (["label,a", "1,x", '0,"5 inch', "1,z", '0,"6 inch'], "line 3: .*quote"),
        (["label,a", "1,x", "0,y\r1,z", "1,x"], "line 3: a carriage return"),
        (["label,a", "1,x", "0,y\0"], "line 3: .*NUL byte"),
        (["label,a, A", "1,x,y"], "two columns named 'a'"),
        (["1,x", "0,z"], "line 1: no header.*ml.data.has.header=false"),
        (["member,paid", "n,1", "y,0", "n,1"], "line 1: no header.*ml.data.label.col"),
        (["click,target,a", "1,0,x"], "both click and target could be the label"),
        (["label;a", "1;1.234", "0;2.345"], "line 2: the mark in '1.234'.*ml.data.decimal"),
        (["label,a"], "there are no rows"),
    ],
)
def test_a_doubtful_csv_file_is_refused_with_its_cause(work, lines, message):
    path = work.write(lines, ".csv")
    with pytest.raises(ShardfmError, match=message) as caught:
        rows_in(path)
    assert str(path) in str(caught.value) or "could be the label" in message


def test_bad_rows_of_a_table_can_be_skipped_but_not_in_predictions(work):
    path = work.write(["label,a", "1,x,x", "1,x", "?,y", "0,y", "0"], ".csv")
    assert features_in(path, max_bad=3) == features_in(
        work.write(["label,a", "1,x", "0,y"], ".csv")
    )
    model = work.train(path, max_bad=3)
    with pytest.raises(ShardfmError, match=r"more than ml\.data\.max\.bad\.rows=2"):
        work.train(path, max_bad=2)
    with pytest.raises(ShardfmError, match="line 2: the row has 3 cells"):
        work.predict(model, path, max_bad=3)


def test_a_headerless_file_has_numbered_columns_and_may_lack_its_label(work):
    rows = [("x", 1, "p"), ("y", 0, "q"), ("x", 1, "q")]
    path = work.write([f"{a},{label},{b}" for a, label, b in rows], ".csv")
    model = work.train(path, **data(has_header=False, label_col=1))
    unlabelled = work.write([f"{a},{b}" for a, _, b in rows], ".csv")
    assert work.predict(model, unlabelled) == work.predict(model, path)
    assert columns(work.predict(model, path))[1].argmin() == 1


def test_criteo_is_counts_then_tokens_with_or_without_a_label(work):
    cells = [
        "\t".join([str(n), "", *["-1"] * 11, token, "", *['"68fd1e64'] * 24])
        for n, token in ((1000, "12345e10"), (1001, "1.2345e14"))
    ]
    path = work.write([f"{label}\t{row}" for label, row in enumerate(cells)], ".txt")
    keys = rows_in(path, type="criteo").keys.reshape(2, 39)
    assert (keys[0] != keys[1]).nonzero()[0].tolist() == [13]
    model = work.train(path, type="criteo")
    assert work.predict(model, work.write(cells, ".tsv")) == work.predict(model, path)


def test_libffm_dense_and_qid_rows_train_as_their_libsvm_twin(work):
    rows = [(1, 2, 0.5), (0, 1, 3), (1, 4, 1)] * 5
    model = work.train([f"{y} 1:{a} 2:{b}" for y, a, b in rows])
    libffm = work.write([f"{y} 0:1:{a} 1:2:{b}" for y, a, b in rows], ".ffm")
    dense = work.write([f"{y} {a} {b}" for y, a, b in rows], ".dense")
    assert_same_model(model, work.train(libffm))
    assert_same_model(model, work.train(dense))
    grouped = work.write([f"{y} qid:{n // 3} 1:{a} 2:{b}" for n, (y, a, b) in enumerate(rows)])
    assert rows_in(grouped).group_starts().tolist() == [0, 3, 6, 9, 12]
    assert work.predict(model, grouped) == work.predict(model, libffm)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (lambda: "x" * (MAX_LINE_BYTES + 1), "line 3: .* longer than the limit of 16 MiB"),
        (lambda: "x|" * MAX_ROW_FEATURES + "x", "line 3: .* limit of 1,000,000 features"),
    ],
)
def test_a_row_past_a_limit_is_refused(work, row, message):
    path = work.write(packed(f"label,a\n1,x\n0,{row()}\n", "zstd"), ".csv")
    with pytest.raises(ShardfmError, match=message):
        rows_in(path, **data(multi_cols="a"))


def test_too_many_columns_are_refused(work):
    table = pa.table({"label": [1]} | {f"c{n}": [1] for n in range(MAX_FIELDS)})
    for save in (save_csv, save_parquet):
        with pytest.raises(ShardfmError, match="limit of 10,000 columns"):
            read_source(save(work, table))


@pytest.fixture
def temporary(work, monkeypatch):
    folder = work.folder / "temporary"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.mark.parametrize("named", [False, True])
def test_staged_copies_go_when_the_job_ends_or_fails(work, temporary, named):
    options = {"shardfm.staging.path": temporary if named else None}
    good = work.write(packed(TEXT, "gzip"), ".csv.gz")
    bad = work.write(packed(TEXT + "1,2\n", "gzip"), ".csv.gz")
    model = work.train(good, validate=save_parquet(work, TABLE), **options)
    work.predict(model, good, **options)
    for action in (work.inctrain, work.predict, work.evaluate):
        with pytest.raises(ShardfmError, match="2 cells"):
            action(model, bad, **options)
    assert not any(temporary.iterdir())


def test_a_task_that_outlasts_a_failed_one_leaves_no_staged_copy(work, temporary, monkeypatch):
    bad, good = work.write(b"\0"), work.write(packed("1 1:1", "gzip"))
    begun = threading.Event()

    def open_text(file, *rest):
        if file.name == str(bad):
            begun.wait(1)
        else:
            begun.set()
            time.sleep(0.2)
        return indexing.open_text(file, *rest)

    monkeypatch.setattr(inputs, "open_text", open_text)
    with pytest.raises(ShardfmError, match="not UTF-8"):
        work.train(f"{bad},{good}")
    assert not any(temporary.iterdir())
