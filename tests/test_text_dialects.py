"""Escapes, separators, formats without an extension, and blank rows."""

import csv
import gzip

import pyarrow as pa
import pytest
from support import click_lines, columns, read_source
from tables import as_csv, data, features_in, save_parquet

from shardfm.core.errors import ShardfmError

CATEGORICAL = data(categorical_cols="*")


def format_spark_row(cells):
    def format_cell(cell):
        escaped = cell.replace("\\", "\\\\").replace('"', '\\"')
        return f'"{escaped}"' if set(cell) & set('",\n') else cell

    return ",".join(map(format_cell, cells))


def create_table(cell, row_count=4):
    """Its last row has `cell`."""
    cells = ["x"] * (row_count - 1) + [cell]
    return pa.table({"label": ["0", "1"] * (row_count // 2), "a": cells, "b": ["y"] * row_count})


@pytest.mark.parametrize("row_count", [4, 12_000], ids=["in the head", "after the head"])
@pytest.mark.parametrize(
    "cell",
    ['the "Hub", TX', '27"', '"', 'a",b', 'say "a"\nor "b"', "C:\\a, D:\\", 'x\\"y', "a\\\\b"],
)
def test_backslash_escapes_and_doubled_quotes_are_told_apart(work, cell, row_count):
    table = create_table(cell, row_count)
    lines = [format_spark_row(row.values()) for row in table.to_pylist()]
    spark_path = work.folder / "part-00000-1f0e-c000.csv"
    spark_path.write_text("\n".join(["label,a,b", *lines]))
    paths = [save_parquet(work, table), work.write(as_csv(table), ".csv"), spark_path]
    if '"' in cell:
        paths.append(work.write(spark_path.read_text(), ".csv"))
    expected, *others = (
        read_source(path, **CATEGORICAL).read(row_count - 2, row_count).rows.keys.tolist()
        for path in paths
    )
    assert others == [expected] * len(others)


def test_escapes_in_the_first_row_do_not_change_the_width(work):
    options = data(has_header=False) | CATEGORICAL
    escaped = work.write(['1,"a \\"b\\", c",x', "0,d,x"], ".csv")
    doubled = work.write(['1,"a ""b"", c",x', "0,d,x"], ".csv")
    assert features_in(escaped, **options) == features_in(doubled, **options)


def test_escapes_in_unquoted_cells_and_spaces_before_quotes_are_read(work):
    table = create_table('"Hub" 27"')
    expected = features_in(save_parquet(work, table), **CATEGORICAL)
    escaped = as_csv(table, doublequote=False, escapechar="\\")
    padded = as_csv(table, "\t", quoting=csv.QUOTE_ALL).replace("\t", ", ")
    for text in (escaped, padded):
        assert features_in(work.write(text, ".csv"), **CATEGORICAL) == expected


def test_a_converted_file_keeps_its_name_and_line_numbers(work):
    path = work.write(["label,a", '1,"a \\"b\\"', 'c"', "", "0,x,y"], ".csv")
    with pytest.raises(ShardfmError, match=f"{path}, line 5: the row has 3 cells"):
        features_in(path)


@pytest.mark.parametrize("separator", [None, "::"])
def test_cells_can_be_separated_by_two_colons(work, separator):
    rows = [("1", "Up: 2, The", "a|b|c|d"), ("0", "It", "a|b|c|e|f")]
    options = data(has_header=False) | CATEGORICAL
    expected = features_in(work.write(list(map("\t".join, rows)), ".tsv"), **options)
    path = work.write(list(map("::".join, rows)), ".dat")
    assert features_in(path, **options, **data(separator=separator)) == expected
    with_header = work.write(["label::1::2", *map("::".join, rows)], ".csv")
    assert features_in(with_header, **CATEGORICAL, **data(separator=separator)) == expected


def test_tokens_can_be_separated_by_two_colons(work):
    path = work.write(["1::3::17", "0::4"], ".dummy")
    expected = features_in(work.write(["1 3 17", "0 4"], ".dummy"))
    assert features_in(path, **data(separator="::")) == expected


@pytest.mark.parametrize(("suffix", "own", "other"), [(".tsv", "\t", ","), (".csv", ",", "|")])
def test_the_formats_own_separator_wins_if_it_fits_every_row(work, suffix, own, other):
    lines = [f"{label}{own}{other.join('abcd')}" for label in (0, 1)]
    for path, options in (
        (work.write(lines, suffix), {}),
        (work.write(lines, ""), {"type": suffix[1:]}),
    ):
        source = read_source(path, **data(has_header=False), **options)
        assert source.spec.schema.input_names == ["1"]
    source = read_source(work.write([f"label{own}{other.join('ayz')}", *lines], suffix))
    assert source.spec.schema.input_names == [other.join("ayz")]


CRITEO_ROW = "\t".join(["1", "", *["-1"] * 12, "", *["68fd1e64"] * 25])
TEXTS = {
    "libsvm": ["# a, b", "1", "0\t3:1\t4:0.5"],
    "libffm": ["1 0:3:1 1:4:0.5", "0 0:2:1 1:4:1"],
    "csv": ["label,a", "1,x 3:1", "0,y 4:1"],
    "tsv": ["label\ta", "1\t3:1", "0\t4:1"],
    "criteo": [CRITEO_ROW, f"0{CRITEO_ROW[1:]}"],
}


@pytest.mark.parametrize("data_type", TEXTS)
def test_content_gives_the_format_of_a_file_without_a_known_extension(work, data_type):
    text = "\n".join(TEXTS[data_type]).encode()
    for path in (work.write(text, ".txt"), work.write(gzip.compress(text), "")):
        assert read_source(path).spec.type == data_type
        assert features_in(path) == features_in(path, type=data_type)


def test_a_model_trained_on_parquet_scores_text_without_an_extension(work):
    model = work.train(path := save_parquet(work, create_table("z")))
    text_path = work.write(as_csv(create_table("z"), ";"), "")
    assert work.predict(model, text_path) == work.predict(model, path)


@pytest.mark.parametrize(
    ("header", "row", "blank"),
    [("a,b,c", "x,y,z", ",,"), ("a,b", "x,y", '"", '), ("a", "x", ""), ("a", "x", '""')],
)
def test_a_blank_row_never_shifts_predictions(work, header, row, blank):
    model = work.train(work.write([f"label,{header}", f"1,{row}", f"0,{blank}"], ".csv"))
    expected = work.scores(model, work.write([f"id,{header}", f"1,{row}", f"2,{blank}"], ".csv"))
    path = work.write([header, row, blank, row], ".csv")
    with pytest.raises(ShardfmError, match=rf"{path}, line 3: .*ml\.data\.blank\.rows"):
        work.predict(model, path)
    row_ids, scores, *_ = columns(work.predict(model, path, **data(blank_rows="keep")))
    assert (row_ids.tolist(), scores.tolist()) == ([0, 1, 2], expected[[0, 1, 0]].tolist())
    assert len(work.scores(model, path, **data(blank_rows="skip"))) == 2
    assert len(work.scores(model, work.write([header, row, blank, blank], ".csv"))) == 1
    with_ids = work.write([f"id,{header}", f"7,{row}", f",{blank}", "", f"8,{row}"], ".csv")
    assert columns(work.predict(model, with_ids, id_column="id"))[0].tolist() == [7, 8]


def test_an_empty_line_is_blank_where_it_cannot_be_a_row(work):
    model = work.train(work.write(["label,a,b", "1,x,y", "0,z,y"], ".csv"))
    assert len(work.scores(model, work.write(["a,b", "x,y", "", "z,y"], ".csv"))) == 2


def test_an_empty_line_among_unlabelled_sparse_rows_is_ambiguous(work):
    model = work.train(click_lines(50))
    assert len(work.scores(model, ["1 3:1", "", "0 4:1"])) == 2
    with pytest.raises(ShardfmError, match=r"line 2: .*ml\.data\.blank\.rows"):
        work.predict(model, ["3:1", "", "4:1"])
    expected = work.predict(model, ["1 3:1", "1", "1 4:1"])
    assert work.predict(model, ["3:1", "", "4:1"], **data(blank_rows="keep")) == expected
