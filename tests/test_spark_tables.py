"""Tables on real executors: files, DataFrames, paths that only Hadoop opens, and S3."""

import gzip

import pytest
from delta_logs import write_delta_log, write_edited_table
from pyspark.sql import SparkSession, functions
from support import KEYS, assert_same_model, click_lines, flags
from tables import (
    as_csv,
    click_table,
    create_event_table,
    data,
    features_in,
    s3_round_trip,
    save_csv,
    save_parquet,
)
from test_spark import LOOPBACK

import shardfm
from shardfm.core.errors import ShardfmError
from shardfm.driver.launchers.spark_session import spark_context
from shardfm.driver.options.parsing import from_arguments

pytestmark = pytest.mark.spark

MASTER = "local-cluster[1,3,1024]"
ON_SPARK = {"master": MASTER, "servers": 1}
TABLE = click_table(3000)


@pytest.fixture(scope="module")
def spark(s3_environment, tmp_path_factory):
    settings = {f"spark.executorEnv.{name}": value for name, value in s3_environment.items()}
    mount = "spark.hadoop.fs.viewfs.mounttable.default.link./mounted"
    settings[mount] = tmp_path_factory.getbasetemp().as_uri()
    options = from_arguments(flags(master=MASTER, **LOOPBACK, **settings))
    with spark_context(options) as context:
        yield SparkSession(context)


def submit(action, **options):
    given = {KEYS[name]: value for name, value in options.items()}
    return shardfm.submit({"action.type": action} | given)


def test_executors_read_gzip_csv_and_parquet(work, spark):
    plain, parquet = save_csv(work, TABLE), save_parquet(work, TABLE, row_group_size=700)
    packed = work.write(gzip.compress(plain.read_bytes()), ".csv.gz")
    model = work.train(plain)
    assert_same_model(model, work.train(packed, validate=plain, **ON_SPARK))
    assert work.predict(model, parquet, **ON_SPARK) == work.predict(model, plain)


def test_a_dataframe_gives_the_same_model_and_predictions(work, spark):
    files = [save_parquet(work, part) for part in (TABLE[:1100], TABLE[:0], TABLE[1100:])]
    first, empty, second = (spark.read.parquet(str(file)) for file in files)
    frame, path = first.union(empty).union(second), save_csv(work, TABLE)
    model = work.train(path)
    submit("train", train=frame, save="framed", epochs=1, workers=2, servers=1, ratio=0)
    assert_same_model(model, work.folder / "framed")
    submit("predict", predict=frame.drop("label"), load=model, out="out")
    assert (work.folder / "out/part-00000.txt").read_text() == work.predict(model, path)
    with pytest.raises(ShardfmError, match="the DataFrame has no column 'city'"):
        submit("evaluate", validate=first.drop("city"), load=model)
    with pytest.raises(ShardfmError, match="no rows in the DataFrame"):
        submit("evaluate", validate=empty, load=model)


def test_spark_reads_what_only_hadoop_can_open(work, spark):
    def mounted(path):
        return f"viewfs:///mounted/{path.relative_to(work.folder.parent)}"

    folder, path = work.folder / "days", save_csv(work, TABLE)
    folder.mkdir()
    (folder / "1.csv.gz").write_bytes(gzip.compress(as_csv(TABLE[:1000]).encode()))
    (folder / "2.csv").write_text(as_csv(TABLE[1000:]), "utf-8-sig")
    model = work.train(path)
    for source in (folder, save_parquet(work, TABLE)):
        assert work.predict(model, mounted(source), **ON_SPARK) == work.predict(model, path)
    bad = work.write([*click_lines(5), "", "1 4:abc"])
    with pytest.raises(ShardfmError, match=f"{bad.name}, line 7: '4:abc'"):
        work.train(mounted(bad), **ON_SPARK)
    with pytest.raises(ShardfmError, match=r"no such file or folder: viewfs:/+mounted/.*/none"):
        work.train(mounted(work.folder / "none"), **ON_SPARK)


def test_hadoop_paths_are_listed_as_other_paths_are(work, spark):
    def assert_same_predictions(model, directory):
        uri = f"viewfs:/mounted/{directory.relative_to(work.folder.parent)}"
        assert work.predict(model, uri, **ON_SPARK) == work.predict(model, directory)

    delta_directory, log_directory = work.folder / "delta", work.folder / "log"
    write_edited_table(delta_directory)
    model = work.train(delta_directory, **data(categorical_cols="item,hour"))
    assert_same_predictions(model, delta_directory)

    for hour in ("07", "08"):
        (log_directory / f"hour={hour}").mkdir(parents=True)
        (log_directory / f"hour={hour}/part [1].txt").write_text("item,site\n3,a\n4,b\n")
    (log_directory / "hour=08/part-2.txt._COPYING_").write_text("item,site\n5")
    assert_same_predictions(model, log_directory)

    write_delta_log(work.folder / "vectors", TABLE.select(["label", "slot"]), deleted_rows=[1])
    with pytest.raises(ShardfmError, match=r"deletion vector.*spark.read.format"):
        assert_same_predictions(model, work.folder / "vectors")


def test_csv_that_spark_writes_is_read_exactly(work, spark):
    cells = ['the "Hub", TX', '27"', '"', 'a",b', "C:\\new, D:\\", "C:\\new", '{"a":1,"b":2}']
    path = save_parquet(work, {"label": [0, 1] * 7, "a": cells * 2, "b": cells[::-1] * 2})
    spark.read.parquet(str(path)).write.csv(str(work.folder / "csv"), header=True)
    options = data(categorical_cols="a,b")
    assert features_in(work.folder / "csv", **options) == features_in(path, **options)


def test_a_table_scores_the_same_as_csv_that_spark_writes(work, spark):
    path = save_parquet(work, create_event_table())
    lists = {name: functions.to_json(name) for name in ("history", "tags")}
    spark.read.parquet(str(path)).withColumns(lists).write.csv(
        str(work.folder / "csv"), header=True
    )
    model = work.train(path)
    assert work.predict(model, work.folder / "csv") == work.predict(model, path)


def test_executors_and_servers_use_s3(work, spark, bucket):
    s3_round_trip(work, bucket, save_parquet(work, TABLE), **ON_SPARK)
