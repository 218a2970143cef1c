"""The coefficients in the units that some rows would give them alone."""

import numpy as np

from pacbayes_pymc.classes.subsets.formula.matrix import DesignMatrix
from pacbayes_pymc.classes.subsets.options import SubsetsOptions
from pacbayes_pymc.errors import PacBayesError

# Relearned columns that reproduce the standardised ones this closely differ by rounding alone.
_ROUNDING = 1e-6
_ADVICE = "state knots, bounds and centres as fixed numbers"


class Units:
    """The fit's columns are standardised by all rows. A reference needs them by its own.

    Attributes
    ----------
    blind
        The columns that are constant in those rows. Their slopes keep their raw units.
    obstacle
        Why the hypotheses themselves depend on the other rows, if they do.
    """

    def __init__(self, options: SubsetsOptions, design: DesignMatrix, rows: np.ndarray) -> None:
        self._design = design
        x = design.rows.inputs["x"][rows]
        shares = design.family.shares(design.cases.take(rows))
        self._shares = np.ones(len(x)) if shares is None else shares
        self._means = np.average(x, axis=0, weights=self._shares)
        self.blind = np.ptp(x, axis=0) == 0
        self._scales = np.where(self.blind, 1 / design.spreads, self._spreads(x))
        # The slopes of the columns that those rows alone would make, and by column ln |Jacobian|.
        self._map: np.ndarray | None = None
        self._log_jacobians = np.log(self._scales)
        self.obstacle: str | None = None
        if design.columns.learns:
            self.obstacle = self._relearn(rows, with_parents=options.candidates is None)

    def _spreads(self, x: np.ndarray) -> np.ndarray:
        """Rows count by their weights and trials, as in a design that is made of them."""
        centred = x - np.average(x, axis=0, weights=self._shares)
        return np.sqrt(np.average(np.square(centred), axis=0, weights=self._shares))

    def _relearn(self, rows: np.ndarray, with_parents: bool) -> str | None:
        """Express each term by its own relearned columns and, under heredity, its parents'.

        Return why that cannot be done, if so.
        """
        design = self._design
        # What stands in for an aliased column is learned from all rows, and would enter the map.
        narrowed = np.isin(np.arange(len(design.terms)), design.all_owners[design.aliased])
        if (design.columns.learning & (narrowed | design.needs @ narrowed)).any():
            return f"a term with aliased columns learns from the rows ({_ADVICE})"
        try:
            theirs = design.relearned(rows)
        except PacBayesError:
            return f"a transform learns more than a shift and a scale from the rows ({_ADVICE})"
        blind = np.ptp(theirs[rows], axis=0) == 0
        theirs = (theirs - theirs.mean(axis=0)) / np.where(blind, 1.0, self._spreads(theirs[rows]))
        mapping = np.zeros((len(blind),) * 2)
        log_jacobians = np.zeros(len(blind))
        for term in np.unique(design.owners):
            own = np.flatnonzero(design.owners == term)
            both = np.append(own, np.flatnonzero(design.needs[term][design.owners] & with_parents))
            ours = design.rows.inputs["x"][:, own]
            block = np.linalg.lstsq(theirs[:, both], ours)[0]
            mapping[np.ix_(both, own)] = block
            log_jacobians[own[0]] = np.linalg.slogdet(block[: len(own)])[1]
            error = np.abs(theirs[:, both] @ block - ours).max()
            exact = error < _ROUNDING and len(ours) > len(both) + 2  # too few rows fit anything
            if not exact or not np.isfinite(log_jacobians).all():
                return (
                    f"the term {design.terms[term]!r} learns more than a shift and a scale from "
                    f"the rows ({_ADVICE})"
                )
        self._map = mapping
        self.blind = blind
        self._log_jacobians = log_jacobians
        return None

    def convert(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the linear predictor at those rows' means, the slopes, and ln |Jacobian|."""
        slopes = coefficients[:, 1:]
        level = coefficients[:, 0] + slopes @ self._means
        mapped = slopes * self._scales if self._map is None else slopes @ self._map.T
        return level, mapped, (slopes != 0) @ self._log_jacobians
