"""The options of an all-subsets class, checked without any rows."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import pandas as pd

from pacbayes_pymc.classes.subsets.families import FAMILIES, Binomial, Family
from pacbayes_pymc.classes.subsets.families.links import LINKS
from pacbayes_pymc.classes.subsets.priors.slabs import SLABS, Slab
from pacbayes_pymc.errors import PacBayesError, check_choice, check_count, check_number

_BETA_BINOMIAL = "beta-binomial"


@dataclass(frozen=True, eq=False)
class SubsetsOptions:
    """The fields of `Subsets`, which documents them."""

    formula: str
    _: KW_ONLY
    family: str = "gaussian"
    coefficient_prior: str = "independent"
    model_prior: str | float | Sequence[Any] | Mapping[str, float] = "beta-binomial"
    g: float | None = None
    always: str | Sequence[str] = ()
    heredity: bool = True
    max_terms: int | None = None
    candidates: str | Sequence[str | Sequence[str]] | None = None
    weights: Hashable | None = None
    trials: Hashable | None = None
    missing: str = "refuse"
    link: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.formula, str) or "~" not in self.formula:
            raise PacBayesError(
                f"formula must be text such as 'y ~ a + b', but is {self.formula!r}."
            )
        check_choice("family", self.family, FAMILIES)
        check_choice("coefficient_prior", self.coefficient_prior, SLABS)
        if slab_of(self).is_empirical and not FAMILIES[self.family].closed_form:
            raise PacBayesError(
                f"coefficient_prior={self.coefficient_prior!r} is for the Gaussian family. Use "
                "'hyper-g-n', which also learns g from the rows."
            )
        if self.g is not None:
            check_number("g", self.g, 0)
            if self.coefficient_prior not in ("g", "zellner-siow"):
                raise PacBayesError("g applies only with coefficient_prior='g' or 'zellner-siow'.")
        if self.link is not None:
            if self.family != "binomial":
                raise PacBayesError("link applies only with family='binomial'.")
            check_choice("link", self.link, LINKS)
        if self.max_terms is not None:
            check_count("max_terms", self.max_terms, 0)
        if not isinstance(self.heredity, bool):
            raise PacBayesError(f"heredity must be True or False, but is {self.heredity!r}.")
        self._settle_model_prior()
        always = (self.always,) if isinstance(self.always, str) else self.always
        object.__setattr__(self, "always", tuple(always))
        self._settle_candidates()
        self._check_columns()

    def _check_columns(self) -> None:
        check_choice("missing", self.missing, ("refuse", "drop"))
        for role, name in (("weights", self.weights), ("trials", self.trials)):
            if not isinstance(name, Hashable):
                raise PacBayesError(
                    f"{role} must be the name of a column, but is of type {type(name).__name__}. "
                    "Add the values to the data, so that they stay with their rows."
                )
        if self.trials is not None and self.family != "binomial":
            raise PacBayesError(
                "trials applies only with family='binomial'. For counts within an exposure, add "
                "offset(log(exposure)) to the formula."
            )

    @property
    def _beta_shapes(self) -> tuple[float, float] | None:
        """The two shapes of the model prior, if that is beta-binomial."""
        prior: Any = self.model_prior
        if isinstance(prior, str):
            return (1.0, 1.0) if prior == _BETA_BINOMIAL else None
        return prior[1:] if isinstance(prior, tuple) and _BETA_BINOMIAL in prior[:1] else None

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
            check_choice("model_prior, if not a probability,", prior, (_BETA_BINOMIAL, "uniform"))
            return
        if isinstance(prior, Mapping | pd.Series):
            prior = dict(prior.items())
        elif isinstance(prior, Iterable):
            prior = tuple(prior)
        if isinstance(prior, tuple) and prior and isinstance(prior[0], str):
            if prior[0] != _BETA_BINOMIAL or len(prior) != 3:
                raise PacBayesError(
                    f"model_prior with shapes must be ('beta-binomial', a, b), but is {prior!r}."
                )
            shapes = (check_number("Each shape in model_prior", shape, 0) for shape in prior[1:])
            object.__setattr__(self, "model_prior", (_BETA_BINOMIAL, *shapes))
            return
        values = prior.values() if isinstance(prior, dict) else prior
        for value in values if isinstance(values, Iterable) else [values]:
            check_number(
                "Each probability in model_prior (force a term with `always`)", value, 0, 1
            )
        object.__setattr__(self, "model_prior", prior)


def family_of(options: SubsetsOptions) -> Family:
    """Return the family with its link."""
    return Binomial(options.link) if options.link else FAMILIES[options.family]


def likelihood_name(options: SubsetsOptions) -> str:
    """Name the family, or its link if that is not the usual one. Files hold this name."""
    return options.family if options.link in (None, "logit") else str(options.link)


def slab_of(options: SubsetsOptions) -> Slab:
    """Return the prior of the included slopes."""
    return SLABS[options.coefficient_prior](options.g)
