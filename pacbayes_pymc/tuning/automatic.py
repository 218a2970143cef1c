"""What `learning_rate="auto"` decides: how the classes are weighed, and then the rate."""

import math
from dataclasses import dataclass, field

from pacbayes_pymc.averaging.average import EVIDENCE, Average, Stored, Weighting, preview
from pacbayes_pymc.averaging.ensemble import Ensemble
from pacbayes_pymc.averaging.stacking import Stacking, better_stack
from pacbayes_pymc.core.draws import Tempering
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.diagnostics.independence import RowSample
from pacbayes_pymc.diagnostics.influence import Influence
from pacbayes_pymc.tuning import rates

# Rates that answer over-confidence lie on a grid, so that the seed seldom changes them.
_STEPS_PER_HALVING = 4
# The search is spared where a formula has fewer effective parameters than this for each row, and
# shows no over-confidence at all. A lower rate has nothing to mend there.
_FEW_PARAMETERS_PER_ROW = 0.2
_SLIGHT_EXCESS = 1.2


@dataclass(frozen=True)
class Choice:
    """A rate, the `rule` that gave it, and the cross-validated `errors` of those tried."""

    rate: float
    rule: str
    stacks: bool
    errors: dict[float, float] = field(default_factory=dict)


def automatic(ensemble: Ensemble, tempering: Tempering, weighting: str, seed: Seed) -> Choice:
    """Choose on previews."""
    stacks = weighting == Stacking.name
    if ensemble.joint:
        return Choice(1.0, "fixed", stacks)
    if tempering.loss is not None:
        rate, errors = rates.by_prediction(
            ensemble, tempering, seed, Stacking() if stacks else EVIDENCE
        )
        rule = "noise" if rates.counts_errors(ensemble, tempering.loss) else "auto"
        return Choice(rate, rule, stacks, errors)
    first = preview(ensemble, tempering)
    weights = _weights_at_every_rate(first, weighting)
    stacks = stacks or weights is not EVIDENCE
    influence = Influence.of(Average(ensemble, tempering, first.posteriors, weights))
    excess = influence.excess or 1.0
    rate = 1.0
    errors = {}
    is_one_formula = len(ensemble.classes) == 1 and ensemble.first.terms is not None
    is_calm = excess < _SLIGHT_EXCESS and influence.by_row.mean() < _FEW_PARAMETERS_PER_ROW
    if not (is_one_formula and is_calm):
        rate, errors = rates.by_prediction(ensemble, tempering, seed, weights, first)
    if excess > influence.most_excess():
        steps = round(_STEPS_PER_HALVING * math.log2(excess))
        honest = max(2 ** (-steps / _STEPS_PER_HALVING), min(1, rates.lowest_rate(ensemble)))
        if honest < rate:
            return Choice(honest, "confidence", stacks, errors)
    return Choice(rate, "auto" if rate < 1 else "kept", stacks, errors)


def _weights_at_every_rate(first: Average, weighting: str) -> Weighting:
    """Stacking weights hardly change with the rate, so those at rate 1 serve its search."""
    if weighting == EVIDENCE.name or len(first.posteriors) == 1:
        return EVIDENCE
    if weighting == "auto":
        if first.ensemble.has_rows and RowSample.of_training(first).is_series:
            return EVIDENCE  # between its neighbours, a row favours the class that wiggles most
        return better_stack(first) or EVIDENCE
    stacking = Stacking()
    return Stored(stacking.log_weights(first), stacking.errors(first), stacking.name)
