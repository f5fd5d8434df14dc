"""Estimators for scikit-learn and Spark ML, over the same options and job."""
