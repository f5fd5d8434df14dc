"""scikit-learn estimators. A fit is the job that `shardfm train` runs."""

import inspect
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from shardfm.core.errors import ShardfmError
from shardfm.core.features.spec import plain_name
from shardfm.core.losses import loss_of, sigmoid
from shardfm.core.modelfile.arrays import ArrayFile, ArrayWriter, map_array
from shardfm.core.modelfile.manifest import open_model
from shardfm.core.storage import Location
from shardfm.driver.estimators.copies import reports_of, save_copy
from shardfm.driver.estimators.parameters import check_task, job_options
from shardfm.driver.job import run_job
from shardfm.driver.options.table import PARAMETERS
from shardfm.driver.python_jobs import is_path
from shardfm.worker.input.matrices import Matrix, is_matrix
from shardfm.worker.input.memory_tables import are_dicts, as_arrow
from shardfm.worker.input.vectors import VECTORS, as_vectors
from shardfm.worker.serving import Model

_DEFAULTS: dict[str, Any] = dict.fromkeys([*PARAMETERS, "save_path", "options"])
_DEFAULTS["verbose"] = False


class InputError(ShardfmError, ValueError):
    """scikit-learn's tools expect a ValueError."""


@contextmanager
def _as_value_errors() -> Iterator[None]:
    try:
        yield
    except ShardfmError as error:
        raise InputError(str(error)) from None


@dataclass
class _Arrays:
    """A model's arrays, held so that a pickle carries them."""

    by_path: dict[str, np.ndarray]

    def __call__(self, array: ArrayFile) -> np.ndarray:
        return np.asarray(self.by_path[array.path])


def _has_names(data: Any) -> bool:
    tabular = hasattr(data, "columns") or hasattr(data, "__arrow_c_stream__")
    return tabular or (are_dicts(data) and len(data) > 0)


class _Estimator(BaseEstimator):
    _classifies: bool

    def __init__(self, **parameters: Any) -> None:
        if unknown := parameters.keys() - _DEFAULTS.keys():
            raise TypeError(f"{type(self).__name__} has no parameter {min(unknown)!r}")
        for name, value in (_DEFAULTS | parameters).items():
            setattr(self, name, value)

    # scikit-learn, help() and editors read the parameters from here.
    __init__.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)]
        + [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
            for name, default in _DEFAULTS.items()
        ]
    )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, validation: Any = None) -> Self:
        """Train on a path, a table, an array or a sparse matrix.

        Without `y`, the labels are in the data, as on the command line. `validation` is data
        that holds its labels, or a pair (X, y).
        """
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        with _as_value_errors(), tempfile.TemporaryDirectory(prefix="shardfm-fit-") as scratch:
            folder = Location.of(self.save_path or os.path.join(scratch, "model"))
            own = {"action": "train", "save_path": folder}
            own["train_path"], roles = self._training_input(X, y, sample_weight)
            if (label := plain_name(roles.get("label_column", ""))) and _has_names(validation):
                table = as_arrow(validation)  # Its labels are classes, which must be numbered too.
                if same := [name for name in table.column_names if plain_name(name) == label]:
                    validation = table, table[same[0]].to_numpy()
            if isinstance(validation, tuple) and not is_path(validation):
                features, labels = validation
                validation = self._validation_input(features, labels, roles.get("label_column"))
            parameters = self.get_params(deep=False)
            options = job_options(
                parameters, self._classifies, validate_path=validation, **own, **roles
            )
            self.metrics_ = run_job(options)
            saved = open_model(folder)
            check_task(saved.manifest.model.loss, self._classifies)
            hold = np.asarray if self.save_path else np.array
            self._arrays = _Arrays(
                {a.path: hold(map_array(saved.folder, a)) for a in saved.arrays()}
            )
            self._fitted_with, self._reports = parameters, reports_of(saved)
            self.model_ = Model(saved, self._arrays)
        return self

    def _labels(self, y: Any, first: bool) -> np.ndarray:
        raise NotImplementedError

    def _features(self, X: Any, reset: bool) -> Any:
        """A table as Arrow's, or else an array or a sparse matrix of the fitted width."""
        if _has_names(X):
            return as_arrow(X)
        X = X if is_matrix(X) or hasattr(X, "__array__") else np.array(X, object)
        checks = {"accept_sparse": "csr", "dtype": None, "ensure_all_finite": False}
        X = check_array(X, estimator=self, input_name="X", **checks)
        return validate_data(self, X, reset=reset, skip_check_array=True)

    def _as_table(self, features: Any) -> pa.Table:
        if is_matrix(features) or (self.data_type == "dense" and isinstance(features, np.ndarray)):
            return pa.table({VECTORS: as_vectors(Matrix.of(features))})
        return as_arrow(features)

    def _training_input(self, X: Any, y: Any, weights: Any) -> tuple[Any, dict[str, str]]:
        """The job's input, and the options that name the columns which were added to it."""
        if is_path(X):
            if y is not None or weights is not None:
                raise ShardfmError("files hold their own labels and weights: leave out y")
            self._labels(None, first=True)
            return X, {}
        table = self._as_table(self._features(X, reset=True))
        if _has_names(X):
            self.n_features_in_ = table.num_columns
            self.feature_names_in_ = np.array(table.column_names, object)
        names = [plain_name(name) for name in table.column_names]
        if y is None and not _has_names(X):
            raise ShardfmError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        label = plain_name(self.label_column or "")
        if y is None and label and label in names and not self.label_transform:
            y = table[names.index(label)].to_numpy()
        added = {"label": self._labels(y, first=True), "weight": weights}
        if weights is not None:
            added["weight"] = check_array(weights, ensure_2d=False, input_name="sample_weight")
            if not added["weight"].any():
                raise ShardfmError("every sample weight is zero")
        roles = {}
        for role, values in added.items():
            if values is None:
                continue
            name: Any = role
            if VECTORS not in names:
                name = getattr(y, "name", None) if role == "label" else None
                name = name if isinstance(name, str) and name.strip() else role
                while plain_name(name) in names:
                    name += "_"
                name = roles[f"{role}_column"] = getattr(self, f"{role}_column") or name
                names.append(plain_name(name))
            table = _with_column(table, name, values, role)
        return table, roles

    def _validation_input(self, X: Any, y: Any, label: str | None) -> pa.Table:
        table = self._as_table(self._named(self._features(X, reset=False)))
        label = "label" if VECTORS in table.column_names else label or self.label_column
        if not label:
            raise ShardfmError("validation=(X, y) needs a y for training too, or label_column")
        return _with_column(table, label, self._labels(y, first=False), "label")

    def _named(self, features: Any) -> Any:
        """An array's columns stand for those of the table that was fitted, in their order."""
        if isinstance(features, np.ndarray) and hasattr(self, "feature_names_in_"):
            return as_arrow(features).rename_columns(list(self.feature_names_in_))
        return features

    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        with _as_value_errors():
            if is_path(X):
                return self._scores_of_files(X)
            if not _has_names(X):
                X = self._named(self._features(X, reset=False))
            return self.model_.score(X).astype(np.float64)

    def _scores_of_files(self, path: Any) -> np.ndarray:
        from pyarrow import parquet

        with tempfile.TemporaryDirectory(prefix="shardfm-predict-") as scratch:
            model, out = os.path.join(scratch, "model"), os.path.join(scratch, "out")
            self.save(model)
            own = {"action": "predict", "predict_format": "parquet", "deploy_mode": "local"}
            own |= {"predict_path": path, "load_path": model, "predict_out_path": out}
            options = job_options(self._fitted_with, self._classifies, **own)
            run_job(replace(options, spark={}))
            return parquet.read_table(out, columns=["pred"])[0].to_numpy().astype(np.float64)

    def save(self, path: str | os.PathLike[str], *, replace: bool = False) -> None:
        """Write a model folder, for the command line and for `shardfm.load`."""
        check_is_fitted(self)

        def write(version: Location) -> None:
            for array in self.model_.saved.arrays():
                writer = ArrayWriter(version, array.path, array.dtype, array.shape)
                writer.append(self._arrays(array))
                writer.close()

        save_copy(self.model_.saved, self._reports, Location.of(path), replace, write)


def _with_column(table: pa.Table, name: str, values: np.ndarray, role: str) -> pa.Table:
    if values.shape != (len(table),):
        raise ShardfmError(f"X has {len(table):,} rows, but the {role}s have shape {values.shape}")
    same = [own for own in table.column_names if plain_name(own) == plain_name(name)]
    return table.drop_columns(same).append_column(name, pa.array(values))


class Classifier(ClassifierMixin, _Estimator):
    """A model of two classes. Each parameter is an option, and None is its default."""

    _classifies = True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _labels(self, y: Any, first: bool) -> Any:
        if y is None:
            self.classes_ = np.array([0, 1])
            return None
        y = column_or_1d(y, warn=True)
        if (kind := type_of_target(y, "y", raise_unknown=True)) != "binary":
            raise ShardfmError(f"Only binary classification is supported, but y is {kind}")
        if first:
            self.classes_ = np.unique(y)
            if self.negative_column and self.classes_.tolist() == [1]:  # A log of positives.
                self.classes_ = np.array([0, 1])
            if len(self.classes_) < 2:
                raise ShardfmError("y has only one class, and training needs both")
        elif not np.isin(y, self.classes_).all():
            raise ShardfmError("the validation labels have a class that y lacks")
        return (y == self.classes_[1]).astype(np.int8)

    def decision_function(self, X: Any) -> np.ndarray:
        """Raw scores."""
        return self._scores(X)

    def predict_proba(self, X: Any) -> np.ndarray:
        scores = self._scores(X)
        log_odds = loss_of(self.model_.manifest.model).log_odds(scores)
        return sigmoid(np.column_stack([-log_odds, log_odds]))

    def predict(self, X: Any) -> np.ndarray:
        positive = self._scores(X) > 0
        return self.classes_[positive.astype(np.intp)]


class Regressor(RegressorMixin, _Estimator):
    """A model of a number. Each parameter is an option, and None is its default."""

    _classifies = False

    def _labels(self, y: Any, first: bool) -> Any:
        if y is None:
            return None
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        return column_or_1d(y, warn=True)

    def predict(self, X: Any) -> np.ndarray:
        return self._scores(X)
