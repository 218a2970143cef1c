"""A formula whose rows follow each other in time."""

import numpy as np

from pacbayes_pymc.classes.subsets.engine import check_response
from pacbayes_pymc.classes.subsets.formula.matrix import DesignMatrix
from pacbayes_pymc.classes.subsets.history.engine import engine_for
from pacbayes_pymc.classes.subsets.predictor import LinearPredictor
from pacbayes_pymc.classes.subsets.priors.reference import OwnPriors
from pacbayes_pymc.core.class_prior import ClassPrior
from pacbayes_pymc.core.draws import Sampling, Tempering
from pacbayes_pymc.core.provenance import LEARNED_FROM_THEM, Provenance
from pacbayes_pymc.core.series import Earlier, Series, too_early
from pacbayes_pymc.data import Table
from pacbayes_pymc.errors import PacBayesError


class SubsetsSeries(Series):
    """Reads the earlier rows anew, since they alone may set its transforms and scales."""

    def __init__(
        self, priors: OwnPriors, prior: ClassPrior | None, provenance: Provenance, steps: np.ndarray
    ) -> None:
        self._priors = priors
        self._prior = prior
        design = priors.design
        self.predictor = LinearPredictor(design)
        if design.response_learns:
            raise PacBayesError(
                "Its response or its offset is scaled by the rows, so each origin would forecast "
                "another quantity. Scale it beforehand, with fixed numbers."
            )
        if prior and provenance.obstacle is LEARNED_FROM_THEM:
            self.obstacle = LEARNED_FROM_THEM.text

    def before(
        self, known: np.ndarray, tempering: Tempering, sampling: Sampling, latest: Earlier | None
    ) -> Earlier:
        whole, options = self._priors.design, self._priors.options
        table = Table(whole.source, whole.quirks)
        earlier = Table(table.take(known), whole.quirks)
        with too_early():
            design = DesignMatrix(
                options, earlier, whole.columns.all_levels, whole.family.is_transformed
            )
            if design.outcome.labels != whole.outcome.labels:
                raise PacBayesError("Some label has not occurred yet.")
            check_response(options, design, self._prior)
            priors = OwnPriors(options, design, np.ones(len(design.rows), dtype=bool))
            posterior = engine_for(priors, self._prior, sampling).preview(tempering)
        try:
            rows = design.read(table, response=True)
        except PacBayesError as error:
            raise PacBayesError(
                f"The backtest must predict later rows from the first {known.sum()}. {error} Of "
                "the splines, cr() goes on beyond its rows as a line."
            ) from None
        return Earlier(LinearPredictor(design), posterior, rows, known)
