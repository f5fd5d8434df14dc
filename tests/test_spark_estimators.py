"""The Spark ML estimators, on one session whose tasks may be retried."""

import warnings
from functools import partial, reduce

import numpy as np
import pytest
from networks import EXAMPLES
from pyspark import TaskContext
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.feature import FeatureHasher
from pyspark.ml.linalg import Vectors
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder
from pyspark.sql import SparkSession, functions
from support import Workspace, assert_same_model, click_lines, columns, files_in, flags
from tables import click_table, data, save_csv, save_parquet
from test_spark import LOOPBACK

import shardfm
from shardfm import ShardfmError
from shardfm.driver import scoring
from shardfm.driver.launchers.spark_session import spark_context
from shardfm.driver.options.model import MODELS
from shardfm.driver.options.parsing import from_arguments
from shardfm.spark import Classifier, ClassifierModel, Regressor, RegressorModel

pytestmark = pytest.mark.spark

MASTER = "local[3,2]"
TABLE = click_table(600)
QUICK = {"epochs": 1, "worker_groups": 2, "servers": 1, "validate_ratio": 0}


@pytest.fixture(scope="module")
def spark():
    settings = LOOPBACK | {"spark.sql.shuffle.partitions": 2, "spark.default.parallelism": 1}
    with spark_context(from_arguments(flags(master=MASTER, **settings))) as context:
        yield SparkSession(context)


@pytest.fixture(scope="module")
def frame(spark, tmp_path_factory):
    return spark.read.parquet(str(save_parquet(Workspace(tmp_path_factory.mktemp("rows")), TABLE)))


def folder_of(model, work):
    return work.folder / model.saved.folder.parent.path


def test_the_command_load_and_transform_agree_for_every_model(work, frame):
    path, expected, scored = save_csv(work, TABLE), [], []
    networks = [{"angel.ml.conf": file} for file in EXAMPLES.values()]
    for options in [*({"model": name} | data(crosses="city*slot") for name in MODELS), *networks]:
        folder = work.train(path, **options)
        expected.append(columns(work.predict(folder, path))[1:3].T)
        np.testing.assert_allclose(shardfm.load(folder).score(TABLE), expected[-1][:, 0], atol=1e-5)
        scored.append(ClassifierModel(folder).transform(frame))
    rows = reduce(lambda first, second: first.union(second), scored).collect()
    found = [(row.rawPrediction[1], row.probability[1]) for row in rows]
    np.testing.assert_allclose(found, np.concatenate(expected), rtol=0, atol=1e-5)


def test_plain_columns_give_the_commands_model_and_transform_is_lazy(work, spark, frame):
    extra = frame.withMetadata("city", {"unit": "town"}).withColumn("a.b", functions.lit(0.5))
    model = Classifier(inputCols=TABLE.column_names[1:], threshold=0.4, **QUICK).fit(extra)
    assert_same_model(folder_of(model, work), work.train(save_csv(work, TABLE)))
    assert not list(work.folder.glob("models"))

    scored = model.transform(extra)
    assert scored.schema[: len(extra.columns)] == extra.schema
    assert scored.columns[-3:] == ["rawPrediction", "probability", "prediction"]
    rows = scored.collect()
    assert [row[:-3] for row in rows] == [tuple(row) for row in extra.collect()]
    assert all(row.prediction == (row.probability[1] > 0.4) for row in rows)

    failing = frame.withColumn("price", functions.lit("cheap"))
    pending = model.transform(failing)
    with pytest.raises(Exception, match="'cheap' in column 'price'"):
        pending.collect()
    for wrong, message in [(frame.drop("city"), "no column 'city'"), (scored, "already has")]:
        with pytest.raises(ShardfmError, match=message):
            model.transform(wrong)
    with pytest.raises(ShardfmError, match="no column 'y'"):
        Classifier(labelCol="y").fit(frame)
    with pytest.raises(ShardfmError, match="needs a Classifier"):
        RegressorModel(folder_of(model, work))


@pytest.mark.filterwarnings("error:PySpark does not yet fully support pandas")
def test_a_pandas_frame_gives_the_same_scores_through_spark(work, spark):
    table = TABLE.drop_columns("user_id")  # pandas would convert its nullable integers to floats.
    pandas_frame = table.to_pandas()  # Its text columns have pandas 3's `str` dtype.
    with warnings.catch_warnings(action="ignore"):
        spark_frame = spark.createDataFrame(pandas_frame)
    model = Classifier(**QUICK).fit(spark_frame)
    assert_same_model(folder_of(model, work), work.train(save_csv(work, table)))
    scores = [row.rawPrediction[1] for row in model.transform(spark_frame).collect()]
    np.testing.assert_array_equal(scores, shardfm.load(folder_of(model, work)).score(pandas_frame))


def test_numpy_parameters_can_be_saved_and_columns_have_setters(work, frame):
    estimator = Classifier(rank=np.int64(2), **QUICK).setLabelCol("label").setInputCols(["city"])
    estimator.fit(frame).setThreshold(0.3).save(str(work.folder / "saved"))
    loaded = ClassifierModel.load(str(work.folder / "saved"))
    assert (loaded.getOrDefault("rank"), loaded.getThreshold()) == (2, 0.3)


def test_vectors_give_the_model_of_their_libsvm_file(work, spark):
    lines, rows = click_lines(400), []
    for number, line in enumerate(lines):
        label, *tokens = line.split()
        vector = Vectors.sparse(201, {int(k): float(v) for k, v in (t.split(":") for t in tokens)})
        rows.append((float(label), vector if number % 3 else Vectors.dense(vector.toArray())))
    frame = spark.createDataFrame(rows, ["y", "x"])
    model = Regressor(featuresCol="x", labelCol="y", model="deepfm", **QUICK).fit(frame)
    expected = work.train(lines, model="deepfm", loss="squared")
    assert_same_model(folder_of(model, work), expected)
    scored = model.transform(frame).collect()
    assert [row.x for row in scored] == [vector for _, vector in rows]
    found = [row.prediction for row in scored]
    np.testing.assert_allclose(found, work.scores(expected, lines), atol=1e-5)


def test_parallel_cross_validation_shares_the_slots_and_saves(work, frame):
    frame, estimator = frame.withColumnRenamed("city", "geo.city"), Classifier(**QUICK)
    grid = ParamGridBuilder().addGrid(estimator.rate, [1e-6, 0.2]).build()
    evaluator = BinaryClassificationEvaluator()
    tuned = CrossValidator(
        estimator=estimator, estimatorParamMaps=grid, evaluator=evaluator, numFolds=2, parallelism=2
    ).fit(frame)
    assert tuned.bestModel.getOrDefault("rate") == 0.2
    assert tuned.avgMetrics[1] > 0.8
    tuned.save(str(work.folder / "tuned"))
    loaded = CrossValidatorModel.load(str(work.folder / "tuned"))
    assert loaded.getEstimator().getOrDefault("epochs") == 1
    assert loaded.transform(frame).collect() == tuned.transform(frame).collect()


def test_a_pipeline_can_be_saved_over_the_folder_it_came_from(work, frame):
    hasher = FeatureHasher(inputCols=["city", "mobile"], outputCol="features")
    estimator = Classifier(weightCol="w", hidden=(4,), model="nfm", **QUICK)
    fitted = Pipeline(stages=[hasher, estimator]).fit(frame.withColumn("w", functions.lit(2)))
    fitted.save(path := str(work.folder / "pipeline"))
    PipelineModel.load(path).write().overwrite().save(path)
    assert PipelineModel.load(path).transform(frame).collect() == fitted.transform(frame).collect()
    (folder,) = (work.folder / "pipeline").glob("stages/1_*/model")
    assert_same_model(folder, folder_of(fitted.stages[1], work))


def test_a_model_that_is_read_in_place_survives_overwriting_and_updates(work, frame):
    path, parent = save_csv(work, TABLE), work.folder / "models"
    directory = work.train(path, save=parent / "clicks")
    other_directory = work.train(path)
    model, expected = ClassifierModel(directory), work.scores(directory, path)
    before = files_in(work.folder)
    for stage in (PipelineModel([model]), model):
        for target in (directory, parent):
            with pytest.raises(ShardfmError, match=r"would delete|is not overwritten"):
                stage.write().overwrite().save(str(target))
    with pytest.raises(ShardfmError, match="is not overwritten"):
        model.write().overwrite().save(str(other_directory))
    assert files_in(work.folder) == before
    pending = model.transform(frame)
    for _ in range(2):
        work.inctrain(directory, path, save=directory)
    scores = [row.rawPrediction[1] for row in pending.collect()]
    np.testing.assert_allclose(scores, expected, atol=1e-5)
    ClassifierModel(directory).write().overwrite().save(str(work.folder / "copy"))
    assert len(list(work.folder.glob("copy/model/v*"))) == 1


def test_a_table_in_memory_trains_on_spark(work, spark):
    options = {"spark.master": MASTER}
    estimator = shardfm.Classifier(options=options, **QUICK).fit(TABLE)
    estimator.save("held")
    assert_same_model(work.folder / "held", work.train(save_csv(work, TABLE)))


def test_spark_retries_prediction_tasks_without_doubling_rows(work, spark, monkeypatch):
    path = save_csv(work, TABLE)
    model, marks = work.train(path), str(work.folder / "failed")
    expected, over_spans = work.predict(model, path), scoring._over_spans

    def failing_once(task, *arguments):
        written = task(*arguments)
        if TaskContext.get().attemptNumber() == 0:
            open(marks, "w").close()
            raise OSError("the executor was lost")
        return written

    def flaky(launcher, console, source, task, *arguments):
        return over_spans(launcher, console, source, partial(failing_once, task), *arguments)

    monkeypatch.setattr(scoring, "_over_spans", flaky)
    monkeypatch.setattr(scoring, "_TASK_ROWS", 200)
    assert work.predict(model, path, master=MASTER, out=work.folder / "out") == expected
    assert (work.folder / "failed").exists()
    assert len(files_in(work.folder / "out")) == 5
