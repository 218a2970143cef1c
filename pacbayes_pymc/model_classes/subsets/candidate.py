"""A formula with its rows, behind the protocol of all classes."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.data import Fingerprint, Rows, Table
from pacbayes_pymc.errors import listing
from pacbayes_pymc.execution import Seed, lazy
from pacbayes_pymc.model_classes.protocol import (
    Candidate,
    KnownPosterior,
    Posterior,
    Sampling,
    Tempering,
    Variables,
)
from pacbayes_pymc.model_classes.split import Split
from pacbayes_pymc.model_classes.subsets import families
from pacbayes_pymc.model_classes.subsets.design import Design
from pacbayes_pymc.model_classes.subsets.lessons import lesson_of
from pacbayes_pymc.model_classes.subsets.model_prior import ModelPrior
from pacbayes_pymc.model_classes.subsets.posterior import SubsetsPosterior
from pacbayes_pymc.model_classes.subsets.reference import Reference, included_terms, pilot_size
from pacbayes_pymc.model_classes.subsets.soil import soil
from pacbayes_pymc.model_classes.subsets.solver import Solver, Statistics
from pacbayes_pymc.model_classes.subsets.specification import Subsets
from pacbayes_pymc.priors import Lesson


class SubsetsCandidate(Candidate):
    """Fits on all rows, and is certified on those outside a small pilot."""

    def __init__(
        self,
        options: Subsets,
        table: Table,
        sampling: Sampling,
        split: Split,
        known_levels: Mapping[Any, list[Any]] | None = None,
    ) -> None:
        self.options, self._sampling, self._split = options, sampling, split
        self.design = design = Design(
            options.formula, options.family, options.always, options.heredity, table, known_levels
        )
        self.outcome, self.rows = design.outcome, design.rows
        self.solver = Solver(
            options, Statistics(design), ModelPrior.of(options, design, design.free), sampling
        )
        self.normal = options.family == "gaussian"
        if design.constant:
            self.notes = (f"Left out, because constant in these rows: {listing(design.constant)}.",)

    @cached_property
    def reserved(self) -> np.ndarray:
        n = len(self.rows)
        return self._split.ranks(n) < pilot_size(self._split.record_count(n))

    @lazy
    def assumptions(self) -> tuple[str, ...]:
        formula = (
            f"the formula was written without looking at the rows ({self.reserved.sum()} random "
            "ones set the prior's scales, and are not certified)"
        )
        has_factors = self.design.terms and (
            self.design.columns.levels or "C(" in self.options.formula
        )
        return (
            formula,
            *(["every level of each factor occurs in these rows"] if has_factors else []),
        )

    @cached_property
    def _reference(self) -> Reference:
        return Reference(self.options, self.design, self.reserved)

    @lazy
    def separate(self) -> bool:
        return self.design.separate

    @lazy
    def obstacle(self) -> str | None:
        if not self.separate:
            return "its formula computes a row from other rows (use center() or fixed numbers)"
        if self.design.response_learns:
            return "its response is scaled by the rows"
        for name in self.design.levels:
            once = pd.Series(self.source[name]).value_counts().eq(1).sum()
            if once > 0.1 * len(self.rows):
                return f"{once} levels of {name!r} occur only once, so new rows will have others"
        return self._reference.obstacle

    @property
    def source(self) -> Mapping[Any, Any]:
        return self.design.source

    def read(self, table: Table, response: bool) -> Rows:
        return self.design.read(table, response)

    def fingerprint(self, rows: Rows) -> Fingerprint:
        design = self.design
        raw = rows.inputs["x"] * design.spreads + design.means
        raw[np.abs(raw) < 1e-12 * design.spreads] = 0  # rounding has moved the zeros
        columns = dict(zip((design.names[j] for j in design.order), raw.T, strict=True))
        return Fingerprint.of(Rows(columns, rows.y, rows.index))

    def lesson(self, posterior: Posterior) -> Lesson:
        inclusion = posterior.tables["inclusion"]()["probability"].to_numpy()
        return lesson_of(self.design, self.options.family, posterior.draws.theta, inclusion)

    def refits(self, tempering: Tempering) -> bool:
        return self.solver.has_closed_form(tempering)

    def _answer(self, tempering: Tempering, final: bool) -> Posterior:
        return SubsetsPosterior(
            self.solver.solve(tempering, final),
            self.design,
            self.options.family == "gaussian",
            lambda: self.solver.prior.log_total,
            lambda coefficients: self._reference.log_density(coefficients),
        )

    def preview(self, tempering: Tempering) -> Posterior:
        return self._answer(tempering, final=False)

    def posterior(self, tempering: Tempering) -> Posterior:
        return self._answer(tempering, final=True)

    def _variant(self, **changes: Any) -> "SubsetsCandidate":
        options = replace(self.options, **changes)
        return SubsetsCandidate(options, Table(self.source), self._sampling, self._split)

    def parts(self, posterior: Posterior, most: int) -> list[Posterior]:
        parts: list[Posterior] = []
        models = posterior.tables["models"]().iloc[:most]
        for probability, flags in zip(models.index, models.to_numpy(), strict=True):
            part = self._variant(candidates=[models.columns[flags]]).posterior(Tempering(1.0))
            log_normalizer = posterior.log_normalizer + np.log(probability)
            parts.append(KnownPosterior(log_normalizer, part.draws, centre=part.centre))
        return parts

    def classical(self, method: str, posterior: Posterior) -> Posterior | None:
        x = self.rows.inputs["x"]
        if self.options.family != "gaussian" or not x.shape[1]:
            return None
        if method != "bic":
            return soil(x, self.rows.y, method == "soil-arm", self._sampling.seed.rng("soil"))
        if x.shape[1] > len(x) - 3:  # BIC would prefer whatever interpolates the rows
            return None
        return self._variant(coefficient_prior="bic", g=None).posterior(Tempering(1.0))

    @staticmethod
    def _linear(theta: np.ndarray, rows: Rows) -> np.ndarray:
        linear = theta[:, 1:-1] @ rows.inputs["x"].T
        linear += theta[:, :1]
        return linear

    def predict(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        return families.mean_of(self.options.family, self._linear(theta, rows))

    def log_likelihood(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        return families.log_likelihood(
            self.options.family, self._linear(theta, rows), rows.y, theta[:, -1:]
        )

    def sigma(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        return theta[:, -1:]

    def simulate(self, theta: np.ndarray, rows: Rows, rng: np.random.Generator) -> np.ndarray:
        return families.simulate(self.options.family, self._linear(theta, rows), theta[:, -1:], rng)

    def simulate_alike(self, theta: np.ndarray, rows: Rows, seed: Seed) -> np.ndarray:
        if self.options.family != "gaussian":
            return super().simulate_alike(theta, rows, seed)
        return self._linear(theta, rows) + theta[:, -1:] * seed.rng().standard_normal(
            (len(theta), 1)
        )

    def variables(self, theta: np.ndarray, by_row: bool) -> Variables:
        design, raw = self.design, self.design.raw_coefficients(theta[:, :-1])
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
