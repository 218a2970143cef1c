"""A formula's single subsets, and its classical fits."""

from dataclasses import replace

import numpy as np

from pacbayes_pymc.classes.subsets.engine import SubsetsEngine
from pacbayes_pymc.classes.subsets.formula.matrix import DesignMatrix
from pacbayes_pymc.classes.subsets.options import SubsetsOptions, slab_of
from pacbayes_pymc.classes.subsets.priors.own import OwnPriors
from pacbayes_pymc.classes.subsets.priors.slabs import SPARE_ROWS
from pacbayes_pymc.core.draws import KnownPosterior, Posterior, Sampling, Tempering
from pacbayes_pymc.core.protocols import Terms
from pacbayes_pymc.data import Table


class SubsetsTerms(Terms):
    """Fits the class again under other options. `among_tasks` says that it keeps all columns."""

    def __init__(self, priors: OwnPriors, among_tasks: bool) -> None:
        self._scaling_rows = priors.scaling_rows
        self._options = priors.options
        self._design = priors.design
        self._among_tasks = among_tasks
        self._singles: dict[bytes, Posterior] = {}

    def _fitted(
        self, options: SubsetsOptions, design: DesignMatrix, sampling: Sampling
    ) -> Posterior:
        engine = SubsetsEngine(OwnPriors(options, design, self._scaling_rows), sampling)
        return engine.sample(Tempering(1.0))

    def single_models(self, posterior: Posterior, most: int, sampling: Sampling) -> list[Posterior]:
        assert posterior.terms is not None
        found: list[Posterior] = []
        models = posterior.terms.models().iloc[:most]
        for probability, flags in zip(models.index, models.to_numpy(bool), strict=True):
            if bytes(flags) not in self._singles:
                options = replace(self._options, candidates=[models.columns[flags]])
                self._singles[bytes(flags)] = self._fitted(options, self._design, sampling)
            single = self._singles[bytes(flags)]
            log_normalizer = posterior.log_normalizer + np.log(probability)
            found.append(KnownPosterior(log_normalizer, single.draws, centre=single.centre))
        return found

    def linear_columns(self) -> np.ndarray | None:
        x = self._design.rows.inputs["x"]
        is_plain = self._design.family.closed_form and not self._design.cases.inputs
        return x if is_plain and x.shape[1] else None

    def by_bic(self, sampling: Sampling) -> Posterior | None:
        design = self._design
        # With more columns, BIC would prefer to interpolate.
        if not 0 < len(design.order) <= design.family.size(design.cases) - SPARE_ROWS:
            return None
        options = replace(self._options, coefficient_prior="bic", g=None)
        # Of all priors, only the independent one keeps the columns that BIC has to leave out.
        if not (slab_of(self._options).dense or self._among_tasks):
            design = DesignMatrix(options, Table(design.source, design.quirks))
        return self._widened(self._fitted(options, design, sampling), design)

    def _widened(self, posterior: Posterior, design: DesignMatrix) -> Posterior:
        """Give the hypotheses of a narrower design a slope of 0 for each column that it lacks."""
        present = np.r_[True, np.isin(self._design.order, design.order), True]
        if present.all():
            return posterior
        spread = np.eye(len(present))[present]
        draws = replace(posterior.draws, theta=posterior.draws.theta @ spread)
        centre = None if posterior.centre is None else posterior.centre @ spread
        return KnownPosterior(posterior.log_normalizer, draws, centre=centre)
