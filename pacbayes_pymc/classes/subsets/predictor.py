"""What a formula's coefficients say about rows."""

from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.classes.subsets.families.family import OFFSET, WEIGHTS, Cases
from pacbayes_pymc.classes.subsets.families.measurements import Measurements
from pacbayes_pymc.classes.subsets.formula.matrix import DesignMatrix
from pacbayes_pymc.classes.subsets.priors.reference import included_terms
from pacbayes_pymc.core.draws import Variables
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.predictor import Predictor
from pacbayes_pymc.data import Rows, Table
from pacbayes_pymc.errors import PacBayesError


class LinearPredictor(Predictor):
    """A hypothesis is the intercept, the standardised slopes, and σ or a shape, or else 0."""

    def __init__(self, design: DesignMatrix) -> None:
        self.design = design
        self._family = design.family

    def read(self, table: Table, response: bool) -> Rows:
        return self.design.read(table, response)

    @staticmethod
    def _linear(theta: np.ndarray, rows: Rows) -> np.ndarray:
        linear = theta[:, 1:-1] @ rows.inputs["x"].T
        linear += theta[:, :1]
        if OFFSET in rows.inputs:
            linear += rows.inputs[OFFSET]
        return linear

    def _cases(self, rows: Rows) -> Cases:
        """Return the rows' cases, for what needs their spread."""
        cases = Cases.of(rows)
        is_weighted = self.design.cases.weights is not None and self._family.weights_set_spread
        if is_weighted and (cases.weights is None or not cases.weights.all()):
            other = ", or ask for the mean alone, as by interval='mean'"
            raise PacBayesError(
                f"A row's spread depends on its weight, and {self.design.extras.weights!r} is "
                f"absent or 0. Give each row its weight{other * (not self._family.is_transformed)}."
            )
        return cases

    def predict(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        cases = self._cases(rows) if self._family.is_transformed else Cases.of(rows)
        return self._family.expected(self._linear(theta, rows), cases, theta[:, -1:])

    def log_likelihood(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        linear = self._linear(theta, rows)
        return self._family.log_likelihood(linear, self._cases(rows), theta[:, -1:])

    def sigma(self, theta: np.ndarray, rows: Rows) -> np.ndarray | None:
        if not self._family.closed_form or self._family.is_transformed:
            return None
        return Measurements.scales(theta[:, -1:], self._cases(rows).weights)

    def case_weights(self, rows: Rows) -> np.ndarray | None:
        return rows.inputs.get(WEIGHTS)

    def powers(self, rows: Rows) -> np.ndarray | None:
        return None if self._family.weights_set_spread else rows.inputs.get(WEIGHTS)

    def count_column(self) -> Any:
        """In a table, most cells differ from another in their response alone."""
        rows = self.design.rows
        powers = self.powers(rows)
        if powers is None or powers.max() <= 1 or (powers != powers.round()).any():
            return None
        cells = np.column_stack([own for name, own in rows.inputs.items() if name != WEIGHTS])
        is_table = not cells.size or pd.DataFrame(cells).duplicated(keep=False).mean() > 0.5
        return self.design.extras.weights if is_table else None

    def limits(self, rows: Rows) -> tuple[Any, Any]:
        return self._family.limits(Cases.of(rows))

    def trials(self, rows: Rows) -> np.ndarray | None:
        most = self.limits(rows)[1]
        return np.broadcast_to(most, len(rows)) if np.isfinite(most).all() else None

    def exposure(self, rows: Rows) -> np.ndarray | None:
        trials = self.trials(rows)
        has_factor = trials is None and OFFSET in rows.inputs and not self._family.has_sigma
        return np.exp(rows.inputs[OFFSET]) if has_factor else trials

    def reliance(self, theta: np.ndarray, column: Any) -> tuple[np.ndarray, str] | None:
        design = self.design
        reading = design.columns.reading(column)
        is_known = column in design.extras.offsets.variables or not reading.any()
        if is_known or design.forced[reading].any():
            return None
        places = np.flatnonzero(reading)
        included = included_terms(design, theta[:, 1:-1])[:, places]
        needed = (design.needs | np.diag(reading))[places].all(axis=0) & reading
        needed[places] &= (included == included.any(axis=1, keepdims=True)).all(axis=0)
        return included.any(axis=1), design.terms[needed.argmax()] if needed.any() else ""

    def simulate(self, theta: np.ndarray, rows: Rows, rng: np.random.Generator) -> np.ndarray:
        linear = self._linear(theta, rows)
        return self._family.simulate(linear, self._cases(rows), theta[:, -1:], rng)

    def simulate_alike(self, theta: np.ndarray, rows: Rows, seed: Seed) -> np.ndarray:
        linear = self._linear(theta, rows)
        cases = self._cases(rows)
        rng = seed.rng()
        if isinstance(self._family, Measurements):
            return self._family.simulate(linear, cases, theta[:, -1:], rng, alike=True)
        start = rng.bit_generator.state
        found = np.empty(linear.shape)
        for row in range(len(rows)):
            rng.bit_generator.state = start
            own = slice(row, row + 1)
            found[:, own] = self._family.simulate(
                linear[:, own], cases.take(own), theta[:, -1:], rng
            )
        return found

    def variables(self, theta: np.ndarray, by_row: bool) -> Variables:
        design = self.design
        raw = design.raw_coefficients(theta[:, :-1])
        included = included_terms(design, theta[:, 1:-1]).astype(np.int8)
        values = {
            "Intercept": raw[:, 0],
            "beta": raw[:, 1:],
            "included": included,
            "size": included.sum(axis=1),
        }
        if self._family.noise_name and theta[:, -1].any():
            values[self._family.noise_name] = theta[:, -1]
        dims = {"beta": ("column",), "included": ("term",)}
        return Variables(values, dict(dims), {"column": design.names, "term": design.terms})
