"""What a formula's coefficients say about rows."""

import numpy as np

from pacbayes_pymc.classes.subsets.formula.matrix import DesignMatrix
from pacbayes_pymc.classes.subsets.priors.reference import included_terms
from pacbayes_pymc.core.draws import Variables
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.predictor import Predictor
from pacbayes_pymc.data import Rows, Table


class LinearPredictor(Predictor):
    """A hypothesis is the intercept, the standardised slopes, and σ (0 if there is none)."""

    def __init__(self, design: DesignMatrix) -> None:
        self.design = design
        self._family = design.family

    def read(self, table: Table, response: bool) -> Rows:
        return self.design.read(table, response)

    @staticmethod
    def _linear(theta: np.ndarray, rows: Rows) -> np.ndarray:
        linear = theta[:, 1:-1] @ rows.inputs["x"].T
        linear += theta[:, :1]
        return linear

    def predict(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        return self._family.mean(self._linear(theta, rows))

    def log_likelihood(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        return self._family.log_likelihood(self._linear(theta, rows), rows.y, theta[:, -1:])

    def sigma(self, theta: np.ndarray, rows: Rows) -> np.ndarray | None:
        return theta[:, -1:] if self._family.closed_form else None

    def simulate(self, theta: np.ndarray, rows: Rows, rng: np.random.Generator) -> np.ndarray:
        return self._family.simulate(self._linear(theta, rows), theta[:, -1:], rng)

    def simulate_alike(self, theta: np.ndarray, rows: Rows, seed: Seed) -> np.ndarray:
        if not self._family.closed_form:
            return super().simulate_alike(theta, rows, seed)
        noise = seed.rng().standard_normal((len(theta), 1))
        return self._linear(theta, rows) + theta[:, -1:] * noise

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
        if theta[:, -1].any():
            values["sigma"] = theta[:, -1]
        dims = {"beta": ("column",), "included": ("term",)}
        return Variables(values, dict(dims), {"column": design.names, "term": design.terms})
