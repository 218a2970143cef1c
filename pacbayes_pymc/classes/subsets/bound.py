"""A formula with its rows, behind the protocol of all classes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from pacbayes_pymc.classes.subsets import families
from pacbayes_pymc.classes.subsets.formula.matrix import DesignMatrix
from pacbayes_pymc.classes.subsets.history.summaries import summary_of
from pacbayes_pymc.classes.subsets.posterior import SubsetsPosterior
from pacbayes_pymc.classes.subsets.priors.model_prior import ModelPrior
from pacbayes_pymc.classes.subsets.priors.reference import Reference, included_terms, pilot_size
from pacbayes_pymc.classes.subsets.solvers.solver import Solver, Statistics
from pacbayes_pymc.classes.subsets.specification import Subsets
from pacbayes_pymc.comparison.soil import soil
from pacbayes_pymc.core.class_prior import TaskSummary
from pacbayes_pymc.core.execution import Seed, lazy
from pacbayes_pymc.core.protocols import (
    Candidate,
    KnownPosterior,
    Posterior,
    Sampling,
    Tempering,
    Variables,
)
from pacbayes_pymc.data import Fingerprint, Rows, Table
from pacbayes_pymc.data.split import Split
from pacbayes_pymc.errors import listing

# Among fewer rows, a measurement may take just two values by chance.
_ROWS_TO_TELL_LABELS = 10


class SubsetsCandidate(Candidate):
    """Fits on all rows, and is certified on those outside a small pilot."""

    def __init__(
        self,
        options: Subsets,
        table: Table,
        sampling: Sampling,
        split: Split,
        known_levels: Mapping[Any, list[Any]] | None = None,
        design: DesignMatrix | None = None,
    ) -> None:
        self.options = options
        self._sampling = sampling
        self._split = split
        self.design = design = design or DesignMatrix(options, table, known_levels)
        sampling.check_room(len(design.order) + 2)
        self.outcome = design.outcome
        self.rows = design.rows
        self.solver = Solver(
            options, Statistics(design), ModelPrior.of(options, design, design.free), sampling
        )
        self.normal = options.family == "gaussian"
        self.notes = tuple(self._remarks())

    def _remarks(self) -> Iterator[str]:
        design = self.design
        if design.constant:
            yield f"Left out, because constant in these rows: {listing(design.constant)}."
        names = listing(design.names[j] for j in design.aliased)
        if "aliased" in self.rows.inputs:
            yield (
                f"Left out, because other columns determine them in these rows: {names}. A "
                "combination of levels that no row has is predicted as if their slopes were 0."
            )
        elif names:
            yield (
                f"Other columns determine {names} in these rows, so the g-prior gives no weight to "
                "a subset with them all. Use coefficient_prior='independent'."
            )
        if design.unknown:
            yield f"The formula removes {listing(design.unknown)}, which the data lack."
        values = set(np.unique(self.rows.y)[:3].tolist())
        many = len(self.rows) >= _ROWS_TO_TELL_LABELS
        if self.normal and len(values) == 2 and (many or values == {0, 1}):
            yield (
                f"The response {self.outcome.name!r} has only two values, and the Gaussian "
                "family's predictions and intervals go beyond them. For two labels, use "
                'pb.Subsets(formula, family="binomial").'
            )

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
        has_factors = self.design.levels or self.design.columns.lone_levels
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
        if not self.separate or self.design.summarises:
            return "its formula computes a row from other rows (use center() or fixed numbers)"
        if self.design.response_learns:
            return "its response is scaled by the rows"
        for name, once in self.design.columns.lone_levels.items():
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
        if "aliased" in rows.inputs:
            names = (design.names[j] for j in design.aliased)
            columns |= zip(names, rows.inputs["aliased"].T, strict=True)
        return Fingerprint.of(Rows(columns, rows.y, rows.index))

    def summary(self, posterior: Posterior) -> TaskSummary:
        inclusion = posterior.tables["inclusion"]()["probability"].to_numpy()
        return summary_of(self.design, self.options.family, posterior.draws.theta, inclusion)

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

    def _variant(self, design: DesignMatrix | None, **changes: Any) -> "SubsetsCandidate":
        options = replace(self.options, **changes)
        table = Table(self.source)
        return SubsetsCandidate(options, table, self._sampling, self._split, design=design)

    def parts(self, posterior: Posterior, most: int) -> list[Posterior]:
        parts: list[Posterior] = []
        models = posterior.tables["models"]().iloc[:most]
        for probability, flags in zip(models.index, models.to_numpy(), strict=True):
            single = self._variant(self.design, candidates=[models.columns[flags]])
            part = single.posterior(Tempering(1.0))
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
        # Of all priors, only the independent one keeps the columns that BIC has to leave out.
        kept = self.options.coefficient_prior == "independent" and not self.prior
        anew = kept and not self.options._first_conventions
        variant = self._variant(None if anew else self.design, coefficient_prior="bic", g=None)
        return self._widened(variant.posterior(Tempering(1.0)), variant.design)

    def _widened(self, posterior: Posterior, design: DesignMatrix) -> Posterior:
        """Give the hypotheses of a narrower design a slope of 0 for each column that it lacks."""
        present = np.r_[True, np.isin(self.design.order, design.order), True]
        if present.all():
            return posterior
        spread = np.eye(len(present))[present]
        draws = replace(posterior.draws, theta=posterior.draws.theta @ spread)
        centre = None if posterior.centre is None else posterior.centre @ spread
        return KnownPosterior(posterior.log_normalizer, draws, centre=centre)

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
