"""The options of an all-subsets class, checked without any rows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import pandas as pd

from pacbayes_pymc.classes.subsets.families import FAMILIES
from pacbayes_pymc.classes.subsets.priors.slabs import SLABS, Slab
from pacbayes_pymc.errors import PacBayesError, check_choice, check_count, check_number


@dataclass(frozen=True, eq=False)
class SubsetsOptions:
    """The fields of `Subsets`, which documents them."""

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

    def __post_init__(self) -> None:
        if not isinstance(self.formula, str) or "~" not in self.formula:
            raise PacBayesError(
                f"formula must be text such as 'y ~ a + b', but is {self.formula!r}."
            )
        check_choice("family", self.family, FAMILIES)
        check_choice("coefficient_prior", self.coefficient_prior, SLABS)
        slab = slab_of(self)
        if not (slab.is_prior or FAMILIES[self.family].closed_form):
            raise PacBayesError(
                "coefficient_prior='bic' is for the Gaussian family. Use 'g', the unit-information "
                "prior that BIC approximates."
            )
        if self.g is not None:
            check_number("g", self.g, 0)
            if not slab.takes_g:
                raise PacBayesError("g applies only with coefficient_prior='g'.")
        if self.max_terms is not None:
            check_count("max_terms", self.max_terms, 0)
        if not isinstance(self.heredity, bool):
            raise PacBayesError(f"heredity must be True or False, but is {self.heredity!r}.")
        self._settle_model_prior()
        always = (self.always,) if isinstance(self.always, str) else self.always
        object.__setattr__(self, "always", tuple(always))
        self._settle_candidates()

    def _settle_candidates(self) -> None:
        if isinstance(self.candidates, str):
            check_choice("candidates, if not a list of subsets,", self.candidates, ("nested",))
        elif self.candidates is not None:
            listed = tuple(x if isinstance(x, str) else tuple(x) for x in self.candidates)
            if not listed:
                raise PacBayesError("candidates is empty. List at least one subset.")
            object.__setattr__(self, "candidates", listed)

    def _settle_model_prior(self) -> None:
        """Check it, and keep a copy that the caller cannot change."""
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


def slab_of(options: SubsetsOptions) -> Slab:
    """Return the prior of the included slopes."""
    return SLABS[options.coefficient_prior](options.g)
