"""The `Fit` of a design's measured rows."""

from dataclasses import dataclass, replace
from functools import cached_property

from pacbayes_pymc.averaging.ensemble import Ensemble
from pacbayes_pymc.averaging.reopened import ReopenedEnsemble
from pacbayes_pymc.certificates.holdout import predictors_of
from pacbayes_pymc.core.execution import Runner
from pacbayes_pymc.data import Fingerprint
from pacbayes_pymc.design.raw_rows import RawRows
from pacbayes_pymc.design.setup import Setup
from pacbayes_pymc.design.state import State
from pacbayes_pymc.design.updating import tempering_for
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.fitting import entry as fitting
from pacbayes_pymc.results.result import Fit

_CHOSEN = (
    "the rows were chosen and not drawn at random, so the objective bounds nothing. "
    "fit.certify(fresh_random_rows) gives a certificate"
)


@dataclass(frozen=True, eq=False)
class _PoolHashes:
    """Gives the fingerprint of a pool's predictors, which takes time and is seldom needed."""

    ensemble: Ensemble
    pool: RawRows

    @cached_property
    def _hashed(self) -> Fingerprint:
        return predictors_of(self.ensemble, self.ensemble.read(self.pool.columns, response=False))

    def __call__(self) -> Fingerprint:
        return self._hashed


def fit_of(setup: Setup, state: State) -> Fit:
    """Draw from the posterior at the end of the chain."""
    if state.measured is None or state.loss is None:
        raise PacBayesError(
            "There is no fit yet. Tell the design some rows whose responses differ."
        )
    classes = setup.classes
    ensemble = classes.bind(state.measured, state.levels, "fit")
    if setup.reopened:
        ensemble = ReopenedEnsemble(ensemble.members, ensemble.prior_weights, ensemble.split)
    tempering = tempering_for(state.rates, state.loss if classes.options.from_loss else None)
    settings = classes.options.settings(ensemble, classes.seed)
    settings = replace(settings, loss=state.loss, obstacle=_CHOSEN)
    if setup.pool is not None:
        settings = replace(settings, pool=_PoolHashes(ensemble, setup.pool))
    certifier = classes.options.certifier(ensemble, state.loss)
    return Fit(
        fitting.examined(fitting.sampled(ensemble, tempering, Runner()), settings, certifier)
    )
