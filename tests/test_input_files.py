"""Which files and columns a data path gives."""

import json
import sys

import numpy as np
import pyarrow as pa
import pytest
from delta_logs import write_delta_log, write_edited_table
from pyarrow import dataset, parquet
from support import assert_same_model, click_lines, read_source
from tables import as_csv, click_table, data, features_in, save_csv, save_parquet

from shardfm.core.errors import ShardfmError
from shardfm.driver import cli
from shardfm.worker.input.files import list_files

INDEX = np.arange(200)
INTEGER_TABLE = pa.table({"label": INDEX % 7 % 2, "item": INDEX % 50})


def write_files(directory, contents):
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content)
    return directory


def read_unordered_rows(path, **options):
    rows = features_in(path, **data(categorical_cols="*"), **options)
    return sorted((label, sorted(entries)) for label, entries in rows)


@pytest.mark.parametrize(
    "path", ["lake/t", "lake", "lake/*", "lake/t/*", "lake/t/hour=*", "lake/t/*/*/*.parquet"]
)
def test_a_delta_table_gives_its_live_rows(work, path):
    live_rows = write_edited_table(work.folder / "lake/t")
    assert read_unordered_rows(path) == read_unordered_rows(save_parquet(work, live_rows))
    assert len(read_source("lake/t/hour=7")) == live_rows["hour"].to_pylist().count(7)


@pytest.mark.parametrize("mapping_mode", [None, "name"])
def test_deletion_vectors_and_column_mapping_are_applied(work, mapping_mode):
    deleted_rows = [0, 39, *range(80, 120), 125]  # The third row group is deleted whole.
    write_delta_log(directory := work.folder / "t", INTEGER_TABLE, deleted_rows, mapping_mode)
    live_rows = INTEGER_TABLE.append_column("day", [[3] * 200]).take(np.delete(INDEX, deleted_rows))
    expected_path = save_parquet(work, live_rows)
    model = work.train(expected_path)
    assert_same_model(model, work.train(directory))
    assert work.predict(model, directory) == work.predict(model, expected_path)


@pytest.mark.parametrize("options", [{"mapping_mode": "id"}, {"features": ["futureFeature"]}])
def test_an_unsupported_delta_table_is_refused(work, options):
    write_delta_log(work.folder / "t", INTEGER_TABLE, **options)
    with pytest.raises(ShardfmError, match=r"cannot read the Delta table .*spark\.read\.format"):
        read_source("t")


def test_a_delta_table_names_the_extra_that_it_needs(work, monkeypatch):
    write_delta_log(work.folder / "t", INTEGER_TABLE)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(ShardfmError, match=r"shardfm\[delta\]"):
        read_source("t")


@pytest.mark.parametrize("path", ["lake", "lake/t/data", "lake/t/data/*/*.csv"])
@pytest.mark.parametrize(
    ("marker", "format_name"),
    [("metadata/00001-a.metadata.json", "iceberg"), (".hoodie/hoodie.properties", "hudi")],
)
def test_iceberg_and_hudi_tables_are_refused(work, path, marker, format_name):
    write_files(work.folder / "lake/t", {marker: "{}", "data/day=1/0.csv": "label,a\n1,x"})
    with pytest.raises(ShardfmError, match=rf'spark\.read\.format\("{format_name}"\)'):
        read_source(path)


@pytest.mark.parametrize("path", ["stream", "stream/day=1/*"])
def test_a_streaming_sink_gives_its_committed_files(work, path):
    def format_batch(*numbers):
        paths = (f"file:///moved/day=1/part-{number}.libsvm" for number in numbers)
        return "\n".join(["v1", *(json.dumps({"path": path, "action": "add"}) for path in paths)])

    contents = {f"day=1/part-{number}.libsvm": f"{number} 1:1" for number in range(5)}
    batches = {"8": format_batch(0), "9.compact": format_batch(0, 1), "10": format_batch(3)}
    write_files(work.folder / "stream", contents)
    write_files(work.folder / "stream/_spark_metadata", batches | {".11.tmp": format_batch(4)})
    assert read_source(path).read(0, 10).rows.labels.tolist() == [0, 1, 3]


@pytest.mark.parametrize("path", ["log", "log/*"])
def test_files_that_are_still_being_written_are_skipped(work, path):
    names = ["1.csv._COPYING_", "2.csv.tmp", "3.csv.part", "4.csv.crdownload", "~$0.csv", "0.csv~"]
    write_files(work.folder / "log", dict.fromkeys(["0.csv", *names], "label,a\n1,x"))
    assert [file.location.name for file in list_files(path)] == ["0.csv"]
    assert len(list_files("log/*.tmp,log/3.csv.part")) == 2


@pytest.mark.parametrize("suffix", [".libsvm", ".parquet"])
def test_outputs_inside_the_input_directory_are_not_input(work, suffix):
    directory = write_files(work.folder / "log", {"0.libsvm": "\n".join(click_lines(100))})
    if suffix == ".parquet":
        (directory / "0.libsvm").unlink()
        parquet.write_table(INTEGER_TABLE, directory / "0.parquet")
    model = work.train(directory, save=directory / "model", log=directory / "model")
    work.predict(model, directory, out=directory / "scores")
    updated_model = work.inctrain(model, directory, save=directory / "next", log=directory)
    write_files(directory, {"model.checkpoints/v000001-d66c1a16-00000009-d52758f4/a.npy": "x"})
    write_files(directory, {"pipeline/metadata/part-00000": '{"class":"pyspark.ml.pipeline"}'})
    for name, *arguments in (
        ("slim",),
        ("weights", "--format", "parquet"),
        ("exported", "--format", "onnx"),
        ("changes.parquet", "--since", str(model)),
    ):
        cli.run(["export", str(updated_model), str(directory / name), *arguments])
        assert (directory / name).exists()
    write_files(directory, {"exported.0123abcd.data": "x", "old.onnx.0123abcd.data": "x"})
    for path in ("log", "log/*"):
        assert [file.location.name for file in list_files(path)] == [f"0{suffix}"]
    assert [file.location.name for file in list_files("log/scores")] == ["part-00000.txt"]


def test_dated_files_are_not_taken_for_onnx_weights(tmp_path):
    names = ["clicks", "clicks.20240301.data", "views.20240301.data"]
    write_files(tmp_path, dict.fromkeys(names, "1 1:1"))
    assert [file.location.name for file in list_files(str(tmp_path))] == names


@pytest.mark.parametrize("save", [save_csv, save_parquet])
@pytest.mark.parametrize("name", ["slot", "price", "tags", "day"])
def test_a_column_that_a_file_lacks_is_missing_there(work, capsys, save, name):
    table = click_table(300).drop_columns("user_id")
    table = pa.table(
        {other: table[other] for other in table.column_names if other != name} | {name: table[name]}
    )
    head = table[:100].drop_columns(name)
    paths = f"{save(work, head)},{save(work, table[100:])}"
    expected_path = save(work, pa.concat_tables([head, table[100:]], promote_options="default"))
    assert features_in(paths) == features_in(expected_path)
    assert f"Column {name!r} is absent from 1 file(s)" in capsys.readouterr().out


def test_a_file_cannot_lack_the_label_or_every_feature(work):
    table = INTEGER_TABLE.append_column("site", [INDEX % 3])
    complete_path = save_parquet(work, table)
    for names, absent_name in ((["item", "site"], "label"), (["label"], "item")):
        path = save_parquet(work, table.select(names))
        with pytest.raises(ShardfmError, match=f"{path} has no column '{absent_name}'"):
            read_source(f"{path},{complete_path}")
    model, partial_path = work.train(complete_path), save_parquet(work, INTEGER_TABLE)
    assert len(work.scores(model, f"{partial_path},{complete_path}")) == 400
    with pytest.raises(ShardfmError, match="has no column 'site'"):
        work.predict(model, f"{partial_path},{partial_path}")


def test_files_without_a_header_must_have_one_width(work):
    paths = f"{work.write(['1,a'], '.csv')},{work.write(['0,a,b'], '.csv')}"
    with pytest.raises(ShardfmError, match="has 3 columns and no header"):
        read_source(paths, **data(has_header=False))


@pytest.mark.parametrize(
    "values",
    [("007", "08", "-01"), ("007", "0a"), ("007", "__HIVE_DEFAULT_PARTITION__"), ("a%20b%2F", "c")],
)
def test_partition_values_are_typed_as_pyarrow_types_them(work, values):
    for index, value in enumerate(values):
        (directory := work.folder / f"log/hour={value}").mkdir(parents=True)
        parquet.write_table(INTEGER_TABLE[index * 9 :], directory / "0.parquet")
    table = parquet.read_table("log", partitioning=dataset.partitioning(flavor="hive"))
    assert read_unordered_rows("log") == read_unordered_rows(save_parquet(work, table))


@pytest.mark.parametrize("other_value", ["08", "0a"])
def test_a_partition_scores_the_same_alone_and_among_others(work, other_value):
    contents = {
        "log/hour=007/0.csv": "label,a\n1,x",
        f"log/hour={other_value}/0.csv": "label,a\n0,x",
    }
    write_files(
        work.folder, contents | {"new/hour=007/0.csv": "a\nx", "new/hour=all/0.csv": "a\nx"}
    )
    model = work.train(work.folder / "log")
    expected = work.scores(model, work.folder / "log")[0]
    for path in ("log/hour=007", "log/*/*.csv", "new"):
        assert work.scores(model, work.folder / path)[0] == expected


@pytest.mark.parametrize("suffix", [".libsvm", ".csv", ".parquet"])
def test_labels_0_and_minus_1_are_refused_however_far_apart(work, suffix):
    def write_labels(labels):
        if suffix == ".libsvm":
            return work.write([f"{label} 3:1" for label in labels])
        table = pa.table({"label": labels, "a": ["x"] * len(labels)})
        return work.write(as_csv(table), ".csv") if suffix == ".csv" else save_parquet(work, table)

    with pytest.raises(ShardfmError, match="-1 and 0 both occur"):
        work.train(f"{write_labels([1, 0] * 50)},{write_labels([1, -1] * 50)}")
    labels = [1] * 40_000
    labels[550], labels[39_400] = 0, -1  # The survey's sample has neither.
    with pytest.raises(ShardfmError, match=r"(line|row) 3940[12]: labels -1 and 0 both occur"):
        work.train(write_labels(labels))
    model = work.train(write_labels([1, 0] * 5), validate=write_labels([1, -1] * 5))
    assert work.evaluate(model, write_labels([-1, 1, 0, 0]), max_bad=1)["rows"] == 3
