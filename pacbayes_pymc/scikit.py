"""`Subsets` behind scikit-learn's interface."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from pacbayes_pymc import losses
from pacbayes_pymc.averaging.certified import certified, has_certified
from pacbayes_pymc.classes import Subsets
from pacbayes_pymc.data import blocks
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.fitting import entry as fitting

# The least probability that still wins when it is stored in single precision.
_JUST_OVER_HALF = 0.5 + 1e-6
# The parameters that go to `Subsets`. The others go to `fit`.
_FOR_SUBSETS = ("coefficient_prior", "model_prior", "max_terms")


@dataclass(eq=False, repr=False, kw_only=True)
class _OverSubsets(BaseEstimator):
    coefficient_prior: str = "independent"
    model_prior: Any = "beta-binomial"
    max_terms: int | None = None
    temper: Any = "likelihood"
    learning_rate: Any = "auto"
    loss: Any = None
    delta: float = 0.05
    draws: int = 500
    chains: int = 2
    random_state: Any = None

    def _average(self, X: np.ndarray, y: np.ndarray, family: str, sample_weight: Any) -> None:
        options = self.get_params(deep=False)
        priors = {name: options.pop(name) for name in _FOR_SUBSETS}
        seed = options.pop("random_state")
        data = pd.DataFrame(X, columns=[f"x{j}" for j in range(X.shape[1])]).assign(y=y)
        if sample_weight is not None:
            weights = (
                np.full(len(y), sample_weight) if np.isscalar(sample_weight) else sample_weight
            )
            weights = check_array(weights, ensure_2d=False, dtype=float, ensure_non_negative=True)
            if weights.shape != y.shape or not weights.any():
                raise PacBayesError("sample_weight must give each row one weight, not all zero.")
            data["weight"] = weights
            priors["weights"] = "weight"
        subsets = Subsets("y ~ .", family=family, **priors)
        fit = fitting.fit(subsets, data, random_seed=seed, progressbar=False, **options)
        means = fit.coefficients["mean"].to_numpy()
        self.intercept_ = means[0]
        self.coef_ = means[1:]
        self.inclusion_ = fit.inclusion.to_numpy()
        self.certificate_ = fit.certificate
        self.learning_rate_ = fit.learning_rate
        self._loss = fit.loss
        average = fit._average
        theta = average.posteriors["model"].draws.theta
        drawn = average.ensemble.first.variables(theta, by_row=False).values
        self._draws = np.column_stack([drawn["Intercept"], drawn["beta"]])

    def _over_draws(self, X: np.ndarray, each: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Average a function of each draw's linear predictor."""
        intercepts, slopes = self._draws[:, 0], self._draws[:, 1:]
        scores = (intercepts + X[part] @ slopes.T for part in blocks(len(X), len(slopes)))
        return np.concatenate([each(own).mean(axis=1) for own in scores])

    def _checked(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, dtype=np.float64)


class PACBayesRegressor(RegressorMixin, _OverSubsets):
    """A linear regression that averages over all subsets of the features.

    The parameters are those of `Subsets` and `fit`. After fitting it has `coef_`, `intercept_`,
    `inclusion_`, `learning_rate_` and `certificate_`. In a pipeline, an earlier step that learns
    more than a shift and a scale from the same rows voids the certificate.

    Parameters
    ----------
    coefficient_prior, model_prior, max_terms
        As in `Subsets`.
    temper, learning_rate, loss, delta, draws, chains
        As in `fit`.
    random_state
        The `random_seed` of `fit`.

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> x, y = patients[["bmi", "bp"]], patients["target"]
    >>> pb.PACBayesRegressor(random_state=1).fit(x, y).coef_.round()
    array([8., 1.])
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Average the subsets. A row of weight 2 has half the variance, as in R's ``lm``.

        Parameters
        ----------
        X
            Rows × features.
        y, sample_weight
            Each row's response, and its weight.

        Returns
        -------
        The estimator itself
        """
        X, y = validate_data(self, X, y, y_numeric=True, ensure_min_samples=2, dtype=np.float64)
        self._average(X, y, "gaussian", sample_weight)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the prediction that `certificate_` covers, which it calls `certified`.

        It is the posterior mean, but for rows whose draws scatter too far. Under
        `pb.losses.Squared` each draw is first clipped to the loss's range.

        Parameters
        ----------
        X
            Rows × features.

        Returns
        -------
        ndarray
        """
        X = self._checked(X)
        if self._loss.convex:
            return self._over_draws(X, self._loss._restrict)
        means = X @ self.coef_ + self.intercept_
        weights = np.full(len(self._draws), 1 / len(self._draws))
        for part in blocks(len(X), len(weights)) if has_certified(self._loss) else ():
            draws = self._draws[:, :1] + self._draws[:, 1:] @ X[part].T
            means[part] = certified(means[part], draws, weights, self._loss)
        return means


class PACBayesClassifier(ClassifierMixin, _OverSubsets):
    """A logistic regression of two labels that averages over all subsets of the features.

    The parameters and attributes are those of `PACBayesRegressor`.

    Parameters
    ----------
    coefficient_prior, model_prior, max_terms
        As in `Subsets`.
    temper, learning_rate, loss, delta, draws, chains
        As in `fit`.
    random_state
        The `random_seed` of `fit`.

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> x, y = patients[["bmi", "bp"]], patients["target"]
    >>> pb.PACBayesClassifier(random_state=1).fit(x, y > 140).score(x, y > 140) > 0.7
    True
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Average the subsets. A row of weight 2 counts as two rows, as in R's ``glm``.

        Parameters
        ----------
        X
            Rows × features.
        y, sample_weight
            Each row's response, and its weight.

        Returns
        -------
        The estimator itself
        """
        X, y = validate_data(self, X, y, ensure_min_samples=2, dtype=np.float64)
        check_classification_targets(y)
        if type_of_target(y) != "binary":
            raise PacBayesError(
                "Only binary classification is supported. For more labels, use pb.Estimator."
            )
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise PacBayesError("The response has only one class.")
        self._average(X, codes, "binomial", sample_weight)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the two labels' averaged probabilities.

        Where the certificate covers the vote and the average is on the other side of one half, it
        is moved just across, since scikit-learn needs `predict` to be the more probable label.

        Parameters
        ----------
        X
            Rows × features.

        Returns
        -------
        ndarray
            Rows × labels.
        """
        X = self._checked(X)
        second = self._over_draws(X, expit)
        if isinstance(self._loss, losses.ZeroOne | losses.Hinge):
            elected = self._over_draws(X, lambda scores: expit(scores) > 0.5) > 0.5
            second = np.where(elected, np.maximum(second, _JUST_OVER_HALF), np.minimum(second, 0.5))
        return np.column_stack([1 - second, second])

    def predict(self, X: Any) -> np.ndarray:
        """Return the more probable label. Under `ZeroOne` or `Hinge` it is the draws' vote.

        Under a `Custom` loss it is their vote by that loss's own threshold.

        Parameters
        ----------
        X
            Rows × features.

        Returns
        -------
        ndarray
        """
        codes = self.predict_proba(X).argmax(axis=1)
        if isinstance(self._loss, losses.Custom):
            decide = self._loss._decisions
            codes = 1 * (self._over_draws(self._checked(X), lambda x: decide(expit(x), 1)) > 0.5)
        return self.classes_[codes]
