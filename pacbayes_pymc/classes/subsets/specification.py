"""The options of an all-subsets class."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

import pandas as pd
import pymc as pm

from pacbayes_pymc.core.class_prior import ClassPrior
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.protocols import Sampling, Specification
from pacbayes_pymc.data import Table
from pacbayes_pymc.data.split import Split
from pacbayes_pymc.errors import PacBayesError, check_choice, check_count, check_number

if TYPE_CHECKING:
    from pacbayes_pymc.classes.subsets.bound import SubsetsCandidate

FAMILIES = ("gaussian", "binomial", "poisson")
COEFFICIENT_PRIORS = ("independent", "g", "hyper-g", "zellner-siow", "bic")


@dataclass(frozen=True, eq=False)
class Subsets(Specification):
    """Every subset of a formula's terms, each with an intercept.

    Parameters
    ----------
    formula
        Such as ``"y ~ a + log(b) + group * c"``. ``y ~ .`` means all other columns. Put backticks
        round a name with spaces. A factor enters or leaves as a whole.
    family
        ``"gaussian"``, ``"binomial"`` (two labels, logit link) or ``"poisson"`` (log link).
    coefficient_prior
        ``"independent"``: each standardised slope is N(0, τ²σ²), with τ ~ HalfCauchy(0.5). Or
        Zellner's ``"g"``, ``"hyper-g"`` (a = 3), ``"zellner-siow"``, or ``"bic"`` weights.
    model_prior
        ``"beta-binomial"`` (each size equally likely), ``"uniform"``, or an inclusion probability:
        one for all terms, or one for each, by name or in order.
    g
        The g of ``coefficient_prior="g"``; by default the number of rows.
    always
        Terms that are in every model. The model prior does not count them.
    heredity
        Whether an interaction needs its lower-order terms.
    max_terms
        The most terms that a model may have besides those in `always`.
    candidates
        The only subsets to use, each a list of terms or a text such as ``"a + b"``. Or
        ``"nested"``: no term, the first, the first two, and so on.
    """

    formula: str
    _: KW_ONLY
    family: str = "gaussian"
    coefficient_prior: str = "independent"
    model_prior: str | float | Sequence[float] | Mapping[str, float] = "beta-binomial"
    g: float | None = None
    always: str | Sequence[str] = ()
    heredity: bool = True
    max_terms: int | None = None
    candidates: str | Sequence[str | Sequence[str]] | None = None
    # Format 1 gave code only floats and categoricals, and kept aliased columns and identifiers.
    _first_conventions: bool = field(default=False, init=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.formula, str) or "~" not in self.formula:
            raise PacBayesError(
                f"formula must be text such as 'y ~ a + b', but is {self.formula!r}."
            )
        check_choice("family", self.family, FAMILIES)
        check_choice("coefficient_prior", self.coefficient_prior, COEFFICIENT_PRIORS)
        if self.coefficient_prior == "bic" and self.family != "gaussian":
            raise PacBayesError(
                "coefficient_prior='bic' is for the Gaussian family. Use 'g', the unit-information "
                "prior that BIC approximates."
            )
        if self.g is not None:
            check_number("g", self.g, 0)
            if self.coefficient_prior != "g":
                raise PacBayesError("g applies only with coefficient_prior='g'.")
        if self.max_terms is not None:
            check_count("max_terms", self.max_terms, 0)
        if not isinstance(self.heredity, bool):
            raise PacBayesError(f"heredity must be True or False, but is {self.heredity!r}.")
        self._check_model_prior()
        always = (self.always,) if isinstance(self.always, str) else self.always
        object.__setattr__(self, "always", tuple(always))
        if isinstance(self.candidates, str):
            check_choice("candidates, if not a list of subsets,", self.candidates, ("nested",))
        elif self.candidates is not None:
            listed = tuple(x if isinstance(x, str) else tuple(x) for x in self.candidates)
            if not listed:
                raise PacBayesError("candidates is empty. List at least one subset.")
            object.__setattr__(self, "candidates", listed)

    def _check_model_prior(self) -> None:
        prior: Any = self.model_prior
        if isinstance(prior, str):
            check_choice("model_prior, if not a probability,", prior, ("beta-binomial", "uniform"))
            return
        if isinstance(prior, Mapping | pd.Series):
            prior = dict(prior.items())
        elif isinstance(prior, Iterable):
            prior = tuple(prior)
        values = prior.values() if isinstance(prior, dict) else prior
        for value in values if isinstance(values, Iterable) else [values]:
            check_number(
                "Each probability in model_prior (force a term with `always`)", value, 0, 1
            )
        object.__setattr__(self, "model_prior", prior)

    def to_pymc(self, data: Any) -> pm.Model:
        """Return this class on `data` as a PyMC model, with the indicators `included`.

        Each column of the design matrix is a `pm.Data` of its own name. The priors are scaled to
        `data`, so the model gets no certificate on those rows.
        """
        from pacbayes_pymc.classes.subsets.to_pymc import build_model

        seed = Seed(0)
        return build_model(
            self._bind(None if data is None else Table(data), Sampling(1, 1, seed), Split(seed))
        )

    def _bind(self, table: Table | None, sampling: Sampling, split: Split) -> "SubsetsCandidate":
        # Imported here, so that users of PyMC classes alone never wait for Numba and formulaic.
        from pacbayes_pymc.classes.subsets.bound import SubsetsCandidate

        if table is None:
            raise PacBayesError("A formula needs data: pass a DataFrame as the second argument.")
        return SubsetsCandidate(self, table, sampling, split)

    def _response_names(self) -> list[str]:
        from pacbayes_pymc.classes.subsets.formula.parsing import response_column

        return [response_column(self.formula)]

    def _with_first_conventions(self) -> Specification:
        first = copy.copy(self)
        object.__setattr__(first, "_first_conventions", True)
        return first

    def _with_prior(self, prior: ClassPrior) -> Specification:
        from pacbayes_pymc.classes.subsets.history.learned import Informed

        return Informed(self, prior)

    def _as_pymc(self, data: Any) -> tuple[pm.Model, str | None]:
        return self.to_pymc(data), None
