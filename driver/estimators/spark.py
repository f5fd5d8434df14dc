"""Spark ML estimators. A fit is the job that `shardfm train` runs, on the DataFrame's session."""

import os
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Self

from pyspark.ml import Estimator, Model
from pyspark.ml.functions import array_to_vector
from pyspark.ml.linalg import VectorUDT
from pyspark.ml.param import Param, Params, shared
from pyspark.ml.util import (
    DefaultParamsReadable,
    DefaultParamsReader,
    DefaultParamsWritable,
    DefaultParamsWriter,
    MLReadable,
    MLReader,
    MLWritable,
    MLWriter,
)
from pyspark.sql import Column, DataFrame, functions
from pyspark.sql.types import DoubleType, StructField, StructType

from shardfm.core.errors import OptionError, ShardfmError
from shardfm.core.features.spec import plain_name
from shardfm.core.losses import LOSSES
from shardfm.core.metrics import Metrics
from shardfm.core.modelfile.manifest import SavedModel, open_model
from shardfm.core.storage import Location
from shardfm.driver.estimators import spark_folders
from shardfm.driver.estimators.parameters import check_task, job_options
from shardfm.driver.job import run_job
from shardfm.driver.launchers.spark_reading import check_classic, map_arrow_batches, numbered
from shardfm.driver.options.table import PARAMETERS
from shardfm.worker.input.vectors import VECTORS
from shardfm.worker.transform import SCORE, with_scores

# A fit holds its slots until it ends, so two at once could each starve the other's workers.
_ONE_FIT = threading.Lock()
_FOLD_COLUMN = re.compile(r"(CrossValidator|TrainValidationSplit)_[0-9a-f]+_rand")
_OPTIONS = {
    name: f"{entry.key}: {entry.meaning}"
    for name, entry in PARAMETERS.items()
    if name not in ("label_column", "weight_column", "deploy_mode")
}
_OPTIONS |= {"options": "a dict of more options by key", "verbose": "print notes and metrics"}


def _column(name: str) -> Column:
    return functions.col("`{}`".format(name.replace("`", "``")))


def _is_vector(frame: DataFrame, name: str) -> bool:
    return name in frame.columns and isinstance(frame.schema[name].dataType, VectorUDT)


def _places(frame: DataFrame, names: Sequence[str]) -> dict[str, int]:
    found = list(map(plain_name, frame.columns))
    for name in names:
        if (count := found.count(plain_name(name))) != 1:
            raise ShardfmError(
                f"the DataFrame has {'more than one' if count else 'no'} column {name!r}"
            )
    return {name: found.index(plain_name(name)) for name in names}


class _Params(
    shared.HasFeaturesCol,
    shared.HasInputCols,
    shared.HasLabelCol,
    shared.HasWeightCol,
    shared.HasPredictionCol,
):
    _classifies: ClassVar[bool]

    def setParams(self, **parameters: Any) -> Self:
        if unknown := [name for name in parameters if not self.hasParam(name)]:
            raise TypeError(f"{type(self).__name__} has no parameter {unknown[0]!r}")
        return self._set(**{name: value for name, value in parameters.items() if value is not None})

    def _given(self, name: str) -> Any:
        return self.getOrDefault(name) if self.isDefined(name) else None


def _plain(value: Any) -> Any:
    """Spark saves parameters as JSON, after it has deleted what they replace."""
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _setter(name: str) -> Callable[[_Params, Any], _Params]:
    return lambda stage, value: stage.setParams(**{name: value})


for _name, _meaning in _OPTIONS.items():
    setattr(_Params, _name, Param(Params._dummy(), _name, _meaning, _plain))
for _name in (
    *("featuresCol", "inputCols", "labelCol", "weightCol"),
    *("predictionCol", "probabilityCol", "rawPredictionCol", "threshold"),
):
    setattr(_Params, f"set{_name[0].upper()}{_name[1:]}", _setter(_name))


class _ClassifierParams(
    _Params, shared.HasProbabilityCol, shared.HasRawPredictionCol, shared.HasThreshold
):
    _classifies = True


class _RegressorParams(_Params):
    _classifies = False


class _Writer(MLWriter):
    def __init__(self, model: _Model) -> None:
        super().__init__()
        self._model = model

    def save(self, path: str) -> None:
        target = spark_folders.qualified(self.sc, path)
        has_content = target.children() if target.is_folder() else target.exists()
        if self.shouldOverwrite and has_content and not (target / "metadata").is_folder():
            raise ShardfmError(
                f"{path} is not a saved Spark ML stage, so it is not overwritten: "
                "move or delete it, or save to another path"
            )
        super().save(path)

    def saveImpl(self, path: str) -> None:
        DefaultParamsWriter.saveMetadata(self._model, path, self.sc)
        folder = spark_folders.qualified(self.sc, path) / "model"
        spark_folders.copy_model(self.sc, self._model.saved, folder)


class _Reader(MLReader):
    def __init__(self, kind: type[_Model]) -> None:
        super().__init__()
        self._kind = kind

    def load(self, path: str) -> _Model:
        metadata = DefaultParamsReader.loadMetadata(path, self.sc)
        directory = spark_folders.qualified(self.sc, path) / "model"
        # With a private copy, the model can be saved over the path that it came from.
        if root := spark_folders.shared_root(self.sc, metadata["paramMap"].get("staging_path")):
            with spark_folders.model_home(root) as home:
                spark_folders.copy_model(self.sc, open_model(directory), home)
            directory = home
        model = self._kind(str(directory))
        model._resetUid(metadata["uid"])
        DefaultParamsReader.getAndSetParams(model, metadata)
        return model


class _Model(Model, _Params, MLReadable, MLWritable):
    saved: SavedModel

    def __init__(self, folder: str | os.PathLike[str], **parameters: Any) -> None:
        """From any model folder that the executors reach."""
        super().__init__()
        self.saved = open_model(Location.of(folder))
        check_task(self.saved.manifest.model.loss, self._classifies)
        self.setParams(**parameters)
        spark_folders.protect_version(self.saved.folder)

    @property
    def metrics(self) -> Metrics:
        """Those of the saved epoch."""
        return self.saved.manifest.metrics

    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader:
        return _Reader(cls)

    def _outputs(self, score: Column) -> list[tuple[str, Column]]:
        raise NotImplementedError

    def _transform(self, dataset: DataFrame) -> DataFrame:
        check_classic(dataset)
        schema, vectors = self.saved.manifest.data.schema, self.getFeaturesCol()
        if not (schema or _is_vector(dataset, vectors)):
            raise ShardfmError(f"the model needs a column {vectors!r} of vectors: see featuresCol")
        inputs = _places(dataset, schema.input_names if schema else [vectors])
        outputs = {name: column for name, column in self._outputs(_column(SCORE)) if name}
        if taken := [name for name in dataset.columns if name.lower() in map(str.lower, outputs)]:
            raise ShardfmError(f"the DataFrame already has the output column {taken[0]!r}")
        plain = numbered(dataset)
        scored = map_arrow_batches(
            plain,
            partial(with_scores, self.saved.folder, inputs),
            StructType([*plain.schema.fields, StructField(SCORE, DoubleType())]),
        )
        return scored.select(*plain.columns, *outputs.values()).toDF(*dataset.columns, *outputs)


class ClassifierModel(_Model, _ClassifierParams):
    """Adds the columns rawPrediction, probability and prediction."""

    __module__ = "shardfm.spark"  # Saved pipelines name it.

    def _outputs(self, score: Column) -> list[tuple[str, Column]]:
        log_odds = score * LOSSES[self.saved.manifest.model.loss].log_odds_per_score
        no, yes = (1 / (1 + functions.exp(side)) for side in (log_odds, -log_odds))
        return [
            (self.getRawPredictionCol(), array_to_vector(functions.array(-score, score))),
            (self.getProbabilityCol(), array_to_vector(functions.array(no, yes))),
            (self.getPredictionCol(), (yes > self.getThreshold()).cast("double")),
        ]


class RegressorModel(_Model, _RegressorParams):
    """Adds the column prediction."""

    __module__ = "shardfm.spark"

    def _outputs(self, score: Column) -> list[tuple[str, Column]]:
        return [(self.getPredictionCol(), score)]


class _Estimator(Estimator, _Params, DefaultParamsReadable, DefaultParamsWritable):
    _model: ClassVar[type[_Model]]

    def __init__(self, **parameters: Any) -> None:
        super().__init__()
        self.setParams(**parameters)

    def _input(self, dataset: DataFrame) -> dict[str, Any]:
        """The options that give the job its rows, and say which column is which."""
        roles = {
            "label": self.getLabelCol(),
            "weight": self._given("weightCol"),
            "group": self._given("group_column"),
        }
        if self._given("negative_column") and roles["label"] not in dataset.columns:
            del roles["label"]  # A log of positives needs none.
        roles = {role: name for role, name in roles.items() if name}
        names, features = self._given("inputCols"), self.getFeaturesCol()
        _places(dataset, [*roles.values(), *(names or ())])
        if not names and _is_vector(dataset, features):
            others = (_column(name).alias(role) for role, name in roles.items())
            frame = dataset.select(_column(features).alias(VECTORS), *others)
            return {"train_path": frame, "group_column": None}
        if not names and self.isSet("featuresCol"):
            raise OptionError(f"featuresCol: the DataFrame has no column {features!r} of vectors")
        names = names or [name for name in dataset.columns if not _FOLD_COLUMN.fullmatch(name)]
        once = {plain_name(name): name for name in [*names, *roles.values()]}
        frame = dataset.select(*map(_column, once.values()))
        return {"train_path": frame, **{f"{role}_column": name for role, name in roles.items()}}

    def _fit(self, dataset: DataFrame) -> _Model:
        check_classic(dataset)
        context = dataset.sparkSession.sparkContext
        root = spark_folders.shared_root(context, self._given("staging_path"))
        if root is None:
            raise OptionError(
                "executors need a folder for the model that all of them reach: set staging_path, "
                "or call SparkContext.setCheckpointDir"
            )
        parameters = {name: self._given(name) for name in _OPTIONS}
        with _ONE_FIT, spark_folders.model_home(root) as folder:
            own = {"action": "train", "save_path": folder, **self._input(dataset)}
            run_job(job_options(parameters, self._classifies, **own))
            return self._copyValues(self._model(str(folder)))


class Classifier(_Estimator, _ClassifierParams):
    """A model of two classes, on plain columns or on MLlib's vectors. See docs/python.md."""

    __module__ = "shardfm.spark"
    _model = ClassifierModel


class Regressor(_Estimator, _RegressorParams):
    """A model of a number, on plain columns or on MLlib's vectors. See docs/python.md."""

    __module__ = "shardfm.spark"
    _model = RegressorModel
