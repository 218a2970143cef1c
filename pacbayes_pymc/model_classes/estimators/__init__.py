"""A scikit-learn estimator with random hyperparameters, as one class."""

from pacbayes_pymc.model_classes.estimators.specification import Estimator

__all__ = ["Estimator"]
