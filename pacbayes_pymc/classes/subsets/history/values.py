"""Draws of a formula's raw coefficients under a learned prior, without any rows."""

from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.classes.subsets.families import FAMILIES
from pacbayes_pymc.classes.subsets.history.learned_priors import SUREST
from pacbayes_pymc.classes.subsets.history.population import summary_for
from pacbayes_pymc.classes.subsets.options import SubsetsOptions
from pacbayes_pymc.core.class_prior import ClassPrior, TaskSummary


def values_under(
    options: SubsetsOptions, prior: ClassPrior, size: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """A slope is 0 in the draws of a task that says nothing of it. Without sizes, give terms."""
    counts = prior.learned_counts(size, rng)
    if not counts:
        return {}
    terms = {name: term for own in prior.summaries.values() for name, term in own["terms"].items()}
    noise_name = FAMILIES[options.family].noise_name
    parts = [
        _drawn(summary_for(prior, name), terms, noise_name, n, rng) for name, n in counts.items()
    ]
    table = pd.concat(parts).astype(float).fillna(0.0)
    names = [name for name in table if name.startswith("included[") != prior.has_sizes]
    return {name: table[name].to_numpy() for name in names}


def _drawn(
    summary: TaskSummary,
    terms: dict[str, str],
    noise_name: str | None,
    size: int,
    rng: np.random.Generator,
) -> pd.DataFrame:
    def normal(mean: float, variance: float) -> np.ndarray:
        return np.nan_to_num(mean + np.sqrt(variance) * rng.standard_normal(size))

    chances = summary["chances"].items()
    present = {term: rng.random(size) < np.clip(own, 1 - SUREST, SUREST) for term, own in chances}
    found: dict[str, Any] = {"Intercept": normal(*summary["level"])}
    for name, (mean, variance, centre) in summary["columns"].items():
        slopes = normal(mean, variance) * present.get(terms[name], True)
        found["Intercept"] -= slopes * centre
        found[f"beta[{name}]"] = slopes
    if noise_name:
        found[noise_name] = np.exp(normal(*summary["noise"]))
    return pd.DataFrame(found | {f"included[{term}]": own for term, own in present.items()})
