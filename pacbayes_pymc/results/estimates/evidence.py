"""The classes under Bayes' rule, which alone gives Bayes factors."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.ensemble import SavedEnsemble
from pacbayes_pymc.averaging.reading import require_one_measure
from pacbayes_pymc.averaging.terms import TermTables, why_no_factors
from pacbayes_pymc.core.draws import Posterior, Tempering
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.protocols import ClassWithData, naming
from pacbayes_pymc.errors import PacBayesError, check_choice, warn

BAYES = Tempering(1.0)


@dataclass(frozen=True, eq=False)
class BayesRule:
    """What a fit's classes give under their likelihood at rate 1."""

    fitted: Average
    seed: Seed
    _sampled: dict[str, Posterior] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def average(self) -> Average:
        """That posterior, weighed by evidence. It is sampled, unless the fit has it."""
        found = self._among(self.fitted.posteriors)
        if found.ensemble.split.holds_back:
            warn(
                f"An estimator learns from some of the rows, so Bayes factors are those of the "
                f"other {found.ensemble.size}, given these."
            )
        return found

    def _among(self, names: Collection[str]) -> Average:
        fitted = self.fitted
        ensemble = fitted.ensemble
        if reason := why_no_factors(fitted.posteriors[name] for name in names):
            raise PacBayesError(reason)
        if fitted.tempering.loss is not None and not isinstance(ensemble, SavedEnsemble):
            # A loss reads no likelihood, so nothing has shown yet that these can be compared.
            classes = {name: ensemble.classes[name] for name in names}
            if not any(own.predictor.rounded for own in classes.values()):
                data = {name: own.data for name, own in classes.items()}
                require_one_measure(data, "a Bayes factor from this fit")
        members = {name: ensemble.members[name] for name in names}
        weights = ensemble.prior_weights[[name in names for name in ensemble.members]]
        weights = weights / weights.sum() if weights.any() else np.full(len(names), 1 / len(names))
        posteriors = {name: self._posterior(name) for name in names}
        some = replace(ensemble, members=members, prior_weights=weights, engines={})
        return Average(some, BAYES, posteriors)

    def _posterior(self, name: str) -> Posterior:
        fitted = self.fitted
        ensemble = fitted.ensemble
        if fitted.tempering.is_bayes and not math.isnan(fitted.posteriors[name].log_normalizer):
            return fitted.posteriors[name]
        if isinstance(ensemble, SavedEnsemble):
            raise PacBayesError(
                "Bayes factors need the likelihood's ln Z at rate 1, which this file does not "
                "hold. Use pb.load(path, classes)."
            )
        if name not in self._sampled:
            self._sampled[name] = self.sample(name, ensemble.classes[name])
        return self._sampled[name]

    def sample(self, name: str, own: ClassWithData, *stream: str) -> Posterior:
        """Sample a class, or a variant of it, and pass on what went badly.

        The engine is a new one, so the result does not depend on what else was read of the fit.
        """
        ensemble = self.fitted.ensemble
        seed = self.seed.child("evidence", name, *stream)
        assert ensemble.sampling is not None
        with naming(name):
            engine = own.engine(replace(ensemble.sampling, seed=seed))
            trace = ensemble.engines[name].trace if ensemble.engines else None
            if trace is not None and not stream and self.fitted.tempering.is_bayes:
                engine.start_from(trace, BAYES)
            found = engine.sample(BAYES)
        for message in found.warnings:
            warn(f"Class {name!r}, {' '.join(('at rate 1', *stream))}: {message}")
        return found

    def reference(self, against: Any) -> str:
        """Return the class that the others are compared with; by default that of the highest Z."""
        if against is not None:
            return check_choice("against", against, self.fitted.posteriors)
        posteriors = self.average.posteriors
        return max(posteriors, key=lambda name: posteriors[name].log_normalizer)

    def table(self, against: Any) -> pd.DataFrame:
        """Return each class's log Bayes factor with its error."""
        reference = self.reference(against)
        found = {name: (x.log_normalizer, x.error) for name, x in self.average.posteriors.items()}
        return compared(pd.DataFrame(found, ["log_normalizer", "error"]).T, reference)

    @cached_property
    def of_terms(self) -> pd.Series | float:
        """Each term's Bayes factor, for which only the formulas are sampled; NaN if none exists."""
        fitted = self.fitted
        names = [name for name, own in fitted.posteriors.items() if own.terms]
        if not TermTables(fitted).has_factors:
            return math.nan
        try:
            return TermTables(self._among(names)).odds_ratios
        except PacBayesError:
            return math.nan


def compared(evidence: pd.DataFrame, reference: str) -> pd.DataFrame:
    """Turn the classes' `log_normalizer` and its `error` into log Bayes factors with theirs."""
    others = evidence.index != reference
    logs, errors = evidence["log_normalizer"], evidence["error"]
    table = {
        "ln_bayes_factor": (logs - logs[reference]).where(others, 0.0),
        "error": np.hypot(errors, errors[reference]).where(others, 0.0),
    }
    return pd.DataFrame(table).rename_axis("class")
