"""A formula as a class.

The rest of this folder is imported on first use, so that users of PyMC classes alone never wait
for Numba and formulaic.
"""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pymc as pm

from pacbayes_pymc.classes.subsets.options import SubsetsOptions, likelihood_name
from pacbayes_pymc.core.class_prior import ClassPrior
from pacbayes_pymc.core.protocols import ClassData, PriorValues, Specification, StreamFormula
from pacbayes_pymc.data import Table
from pacbayes_pymc.errors import PacBayesError

if TYPE_CHECKING:
    from pacbayes_pymc.classes.subsets.with_data import SubsetsData


@dataclass(frozen=True, eq=False)
class Subsets(SubsetsOptions, Specification):
    """Every subset of a formula's terms, each with an intercept.

    Parameters
    ----------
    formula
        Such as ``"y ~ a + log(b) + group * c + offset(log(t))"``. ``y ~ .`` means all columns that
        have no other role. Put backticks round a name with spaces. A factor enters or leaves as a
        whole. Beside classes of y, a Gaussian formula of ``log(y)`` or ``sqrt(y)`` predicts y.
    family
        ``"gaussian"``, ``"student-t"`` (4 degrees of freedom), ``"binomial"``, or with the log
        link ``"poisson"``, ``"negative-binomial"`` or ``"gamma"``.
    coefficient_prior
        ``"independent"``: each standardised slope is N(0, τ²σ²), with τ ~ HalfCauchy(0.5). It
        predicts well, but keeps weak terms in. To select terms, use Zellner's ``"g"``,
        ``"zellner-siow"``, ``"hyper-g"`` or ``"hyper-g-n"`` (both with a = 3), or ``"bic"``
        weights. There are also ``"aic"`` weights, and for the Gaussian family the g of empirical
        Bayes, ``"eb-local"`` or ``"eb-global"``.
    model_prior
        ``"beta-binomial"`` (each size equally likely), ``("beta-binomial", a, b)``, ``"uniform"``,
        or an inclusion probability: one for all terms, or one for each, by name or in order.
    g
        The g of ``coefficient_prior="g"``, or the scale of ``"zellner-siow"``, under which g is
        InverseGamma(1/2, scale/2). By default it is the number of rows.
    always
        Terms that are in every model. The model prior does not count them.
    heredity
        Whether an interaction needs its lower-order terms.
    max_terms
        The most terms that a model may have besides those in `always`.
    candidates
        The only subsets to use, each a list of terms or a text such as ``"a + b"``. Or
        ``"nested"``: no term, the first, the first two, and so on.
    weights
        The column of case weights, as R's ``lm`` and ``glm`` read them. For labels and counts, a
        row of weight 2 counts as two rows. For measurements and amounts, it has half the variance.
        For a binomial response of shares, they are the trials.
    trials
        The column of trials, of which a binomial response counts the successes.
    missing
        ``"refuse"`` rows with missing values, or ``"drop"`` them for every class in the average.
    link
        For the binomial family: ``"logit"``, which is the default, ``"probit"`` or ``"cloglog"``.

    References
    ----------
    Liang, Paulo, Molina, Clyde and Berger (2008). Mixtures of g priors for Bayesian variable
    selection.

    George and Foster (2000). Calibration and empirical Bayes variable selection.

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> subsets = pb.Subsets("target ~ .", coefficient_prior="g", max_terms=2)
    >>> pb.bma(subsets, patients, progressbar=False).best_model
    ('bmi', 's5')
    """

    _has_terms = True

    def to_pymc(self, data: Any) -> pm.Model:
        """Return this class on `data` as a PyMC model, with the indicators `included`.

        Each column of the design matrix is a `pm.Data` of its own name. The priors are scaled to
        `data`, so the model gets no certificate on those rows.

        Parameters
        ----------
        data
            The rows that the model will hold.

        Returns
        -------
        pm.Model
        """
        from pacbayes_pymc.classes.subsets.to_pymc import build_model

        if data is not None and (unusable := self._unusable(Table(data))) is not None:
            data = Table(data).without(unusable)
        return build_model(self._read(None if data is None else Table(data)))

    def _unusable(self, table: Table) -> np.ndarray | None:
        from pacbayes_pymc.classes.subsets.formula.extras import unusable_rows

        return unusable_rows(self, table, response=True)

    def _read(self, table: Table | None, prior: ClassPrior | None = None) -> "SubsetsData":
        from pacbayes_pymc.classes.subsets.with_data import SubsetsData

        if table is None:
            raise PacBayesError("A formula needs data: pass a DataFrame as the second argument.")
        return SubsetsData(self, table, prior)

    def _takes_unasked(self, column: Any, table: Table) -> bool:
        from pacbayes_pymc.classes.subsets.formula.extras import parsed_for

        names = tuple(map(str, table.names))
        parsed = parsed_for(self, table)
        written = {name for factor in parsed.written for name in factor.variables(names)}
        used = {factor.text for term in parsed.terms for factor in term}
        return str(column) in used - written

    def _response_names(self) -> list[str]:
        from pacbayes_pymc.classes.subsets.formula.parsing import parse

        response = parse(self.formula).response
        return response.variables(None)[:1] or [response.text]

    def _with_prior(self, prior: ClassPrior) -> Specification:
        from pacbayes_pymc.classes.subsets.history.summaries import kind_of

        prior.check_kind(kind_of(self))
        return _AmongTasks(self, prior)

    def _values_under(self, prior: ClassPrior, size: int, rng: np.random.Generator) -> PriorValues:
        from pacbayes_pymc.classes.subsets.history.summaries import values_under

        return PriorValues(values_under(self, prior, size, rng), {})

    def _for_streams(self) -> StreamFormula:
        from pacbayes_pymc.classes.subsets import streaming

        streaming.check_streamable(self)
        return StreamFormula(
            self,
            f"{''.join(self.formula.split())} {likelihood_name(self)} {self.trials}",
            self.family == "binomial" and self.trials is None,
            partial(streaming.examples_for, self),
            partial(streaming.model_for, self),
        )

    def _for_partial_data(self) -> Specification:
        return _AmongTasks(self, ClassPrior())

    def _as_pymc(self, data: Any) -> tuple[pm.Model, str | None]:
        return self.to_pymc(data), None


@dataclass(frozen=True, eq=False)
class _AmongTasks(Specification):
    """A formula that keeps constant columns and absent levels, whose effects others may know."""

    subsets: Subsets
    prior: ClassPrior

    def _read(self, table: Table | None) -> ClassData:
        return self.subsets._read(table, self.prior)

    def _unusable(self, table: Table) -> np.ndarray | None:
        return self.subsets._unusable(table)

    def _completed(self, task: pd.DataFrame | dict[Any, Any]) -> Any:
        from pacbayes_pymc.classes.subsets.formula.parsing import parse

        columns = dict(task.items())
        names = tuple(map(str, columns))
        factors = [factor for term in parse(self.subsets.formula, names).terms for factor in term]
        absent = [f.text for f in factors if f.kind == "lookup" and f.text not in names]
        n = len(next(iter(columns.values())))
        return columns | {name: np.ones(n) for name in absent} if absent else task

    def _as_pymc(self, data: Any) -> tuple[pm.Model, str | None]:
        raise PacBayesError("A formula under a learned prior has no PyMC form.")

    def _takes_unasked(self, column: Any, table: Table) -> bool:
        return self.subsets._takes_unasked(column, table)

    def _response_names(self) -> list[str]:
        return self.subsets._response_names()

    def _with_prior(self, prior: ClassPrior) -> Specification:
        return self.subsets._with_prior(prior)
