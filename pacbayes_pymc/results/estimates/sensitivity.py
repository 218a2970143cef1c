"""The classes' evidence as some of their priors widen."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.ensemble import with_rows
from pacbayes_pymc.averaging.loo import RELIABLE_SHAPE
from pacbayes_pymc.core.draws import Posterior
from pacbayes_pymc.core.protocols import for_each, naming
from pacbayes_pymc.core.versions import effective_size, smooth_ratios
from pacbayes_pymc.core.weights import log_mean, log_of, normalise
from pacbayes_pymc.errors import PacBayesError, check_choice, check_number, listing
from pacbayes_pymc.results.estimates.evidence import BayesRule, compared
from pacbayes_pymc.results.variables import posterior_of

Names: TypeAlias = str | Iterable[str]

# Beyond this factor, a formula's quadrature would lose the prior's tails.
_WIDEST = 1000.0
# Ratios that leave a larger error in ln Z rest on too few draws to show their own tail.
_LARGEST_ERROR = 0.02


class _Evidence(NamedTuple):
    log_normalizer: float
    error: float
    pareto_k: float = math.nan
    refitted: bool = False


def sensitivity(
    bayes: BayesRule, var_names: Names | Mapping[str, Names], scales: Any, against: Any
) -> pd.DataFrame:
    """Return a row for each scale and class. All that is refused is refused before any sampling."""
    scales = [
        check_number("Each of scales", scale, 1 / _WIDEST, _WIDEST, closed=True)
        for scale in (scales if np.iterable(scales) else [scales])
    ]
    if not scales:
        raise PacBayesError("scales is empty. Pass factors such as (0.5, 1, 2, 4).")
    widened = _by_class(bayes.fitted, var_names)
    reference = bayes.reference(against)
    log_priors = log_of(bayes.average.ensemble.prior_weights)
    tables = {}
    for scale in dict.fromkeys(scales):
        found = [_evidence(bayes, name, names, scale) for name, names in widened.items()]
        table = pd.DataFrame(found, list(widened))
        factors = compared(table, reference)
        factors.insert(0, "weight", normalise(log_priors + table["log_normalizer"].to_numpy()))
        tables[scale] = factors.join(table.drop(columns="error"))
    return pd.concat(tables, names=["scale", "class"])


def _by_class(average: Average, asked: Names | Mapping[str, Names]) -> dict[str, list[str]]:
    """Return the variables to widen in each class."""
    classes = average.ensemble.classes
    found: dict[str, list[str]] = {name: [] for name in classes}
    wishes = [(list(classes), asked)]
    if isinstance(asked, Mapping):
        wishes = [([check_choice("A class", key, classes)], own) for key, own in asked.items()]
    for among, names in wishes:
        for variable in [names] if isinstance(names, str) or not np.iterable(names) else names:
            if not isinstance(variable, str):
                raise PacBayesError(f"var_names must be names, but holds {variable!r}.")
            has = for_each(dict.fromkeys(among, variable), lambda *own: _has(average, *own))
            if not any(has.values()):
                held = (f"{name!r} has {_widenable(average, name)}" for name in among)
                raise PacBayesError(f"No prior is named {variable!r}: {'; '.join(held)}.")
            for name in filter(has.get, among):
                found[name].append(variable)
    if not any(found.values()):
        raise PacBayesError("var_names is empty. Name the variables whose priors are to widen.")
    return found


def _widenable(average: Average, name: str) -> str:
    priors = average.ensemble.classes[name].data.priors()
    return listing((key for key, why in priors.items() if why is None), 20) or "none to widen"


def _has(average: Average, name: str, variable: str) -> bool:
    """Whether a class has a variable that is not constant. If so, its prior has to widen."""
    own = average.ensemble.classes[name]
    priors = own.data.priors()
    if variable not in priors:
        if variable not in own.variables(average.posteriors[name].draws.theta[:1], True).values:
            return False
        draws = posterior_of(average, name, by_row=False).data_vars.get(variable)
        if draws is not None and (draws == draws[0, 0]).all():
            return False
    if why := priors.get(variable, "it has no distribution of its own"):
        raise PacBayesError(
            f"The prior of {variable!r} cannot be widened, because {why}. The class has "
            f"{_widenable(average, name)}. To name variables by class, pass {{class: names}}."
        )
    return True


def _evidence(bayes: BayesRule, name: str, variables: list[str], scale: float) -> _Evidence:
    ensemble = bayes.average.ensemble
    own, posterior = ensemble.classes[name], bayes.average.posteriors[name]
    if scale == 1 or not variables:
        return _Evidence(posterior.log_normalizer, posterior.error)
    with naming(name):
        data, log_ratios = own.data.widened(variables, scale)
    shape = math.nan
    # The Z of rounded counts, or of held-back rows, is not that of the draws' own posterior.
    if log_ratios is not None and not (own.predictor.rounded or ensemble.split.holds_back):
        shift, error, shape = _mean_ratio(posterior, log_ratios(posterior.draws.theta))
        if shape <= RELIABLE_SHAPE and error <= _LARGEST_ERROR:
            # Both come from the same draws, so their errors may add up in full.
            return _Evidence(posterior.log_normalizer + shift, posterior.error + error, shape)
    wider = with_rows(data, ensemble.split, bayes.seed, own.predictor.rounded)
    found = bayes.sample(name, wider, f"and scale {scale:g}")
    return _Evidence(found.log_normalizer, found.error, shape, refitted=True)


def _mean_ratio(posterior: Posterior, log_ratios: np.ndarray) -> tuple[float, float, float]:
    """Return ln of the draws' mean ratio, which is that of the Zs, with its error and its k."""
    if not np.isfinite(log_ratios).all():
        return math.nan, math.nan, math.inf
    shift = log_mean(log_ratios)
    ratios = np.exp(log_ratios - shift).reshape(posterior.draws.chains, -1, 1)
    size = min(effective_size(ratios)[0], ratios.size)
    return shift, ratios.std() / math.sqrt(size), smooth_ratios(log_ratios[None], False)[1][0]
