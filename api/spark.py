"""Spark ML estimators, for `Pipeline` and `CrossValidator`."""

from shardfm.driver.estimators.spark import Classifier, ClassifierModel, Regressor, RegressorModel

__all__ = ["Classifier", "ClassifierModel", "Regressor", "RegressorModel"]
