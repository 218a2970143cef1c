"""A scikit-learn estimator with random hyperparameters, as one class."""

from pacbayes_pymc.classes.estimators.specification import Estimator

__all__ = ["Estimator"]
