"""The `Fit` of a design's measured rows."""

from dataclasses import replace

from pacbayes_pymc.averaging.ensemble import Ensemble
from pacbayes_pymc.core.draws import Sampling, Tempering
from pacbayes_pymc.design.setup import Setup
from pacbayes_pymc.design.state import State
from pacbayes_pymc.design.updating import tempering_for
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.fitting.stages import Given, run
from pacbayes_pymc.results.result import Fit


class _ChosenRows(Given):
    """Rows that a design has chosen, each with the rate of its batch."""

    withheld = (
        "the rows were chosen and not drawn at random, so the objective bounds nothing. "
        "fit.certify(fresh_random_rows) gives a certificate"
    )

    def __init__(self, setup: Setup, tempering: Tempering, rows: int) -> None:
        self.stream = "fit", rows
        self.candidates = None if setup.pool is None else setup.pool.columns
        self._reopened = setup.reopened
        self._tempering = tempering

    def tempering(self, ensemble: Ensemble) -> Tempering:
        return self._tempering

    def started(self, ensemble: Ensemble, sampling: Sampling) -> Ensemble:
        return replace(ensemble, reopened=self._reopened).sampled_by(sampling)


def fit_of(setup: Setup, state: State) -> Fit:
    """Draw from the posterior at the end of the chain."""
    if state.measured is None or state.loss is None:
        raise PacBayesError(
            "There is no fit yet. Tell the design some rows whose responses differ."
        )
    classes = setup.classes
    options = replace(
        classes.options,
        loss=state.loss,
        prior=None,  # the classes have it already
        class_weights=classes.weights,
        sampling=classes.sampling,
        progressbar=False,
    )
    tempering = tempering_for(state.rates, state.loss if options.from_loss else None)
    data = state.measured.for_user(state.levels, classes.ordered)
    return run(classes.named, data, options, _ChosenRows(setup, tempering, len(state.measured)))
