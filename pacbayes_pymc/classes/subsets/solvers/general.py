"""Subsets without a closed form: the other families' likelihoods, and every loss."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pacbayes_pymc import losses
from pacbayes_pymc.classes.subsets.compiled import energies, jumps
from pacbayes_pymc.classes.subsets.compiled.search import Record
from pacbayes_pymc.classes.subsets.compiled.space import Space
from pacbayes_pymc.classes.subsets.families import Family
from pacbayes_pymc.classes.subsets.priors import slabs
from pacbayes_pymc.classes.subsets.solvers.chains import State, Triple
from pacbayes_pymc.classes.subsets.solvers.energy import Callback, energy_of
from pacbayes_pymc.data import blocks

_GRID = np.linspace(-4, 4, 40)
_GRID_WEIGHTS = np.exp(-(_GRID**2) / 2) / np.exp(-(_GRID**2) / 2).sum()


@dataclass(frozen=True, eq=False)
class NormalPrior:
    """The fields of `jumps.General` that describe the coefficients' prior."""

    centre: np.ndarray
    precision: np.ndarray
    dense: bool
    scales: np.ndarray
    log_nodes: np.ndarray

    @classmethod
    def of(cls, slab: slabs.Slab, family: Family, gram: np.ndarray, y: np.ndarray) -> "NormalPrior":
        """Scale the chosen prior to the response."""
        scales, log_nodes = slab.scales(len(y))
        unit = float(y.std()) if family.has_sigma else 1.0
        centre = np.append(family.link(y), np.zeros(len(gram)))
        precision = np.eye(len(centre)) / unit**2
        precision[0, 0] /= slabs.INTERCEPT_SPREAD**2
        if slab.dense:
            precision[1:, 1:] = family.information(y) * gram
        return cls(centre, precision, slab.dense, scales, log_nodes)


@dataclass(frozen=True, eq=False)
class General:
    """A `chains.Walker` whose state holds the coefficients."""

    model: jumps.General
    space: Space
    family: Family
    loss: losses.Loss | None
    constant: float
    # The callback must outlive the model that holds its address.
    callback: Callback | None = None
    tuning_rounds = 1

    @classmethod
    def of(
        cls,
        family: Family,
        loss: losses.Loss | None,
        design: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        prior: NormalPrior,
        space: Space,
    ) -> "General":
        """`design` is columns × rows with the intercept first; `weights` include the rate."""
        if not weights.all():
            design, y, weights = (
                np.ascontiguousarray(design[:, weights > 0]),
                y[weights > 0],
                weights[weights > 0],
            )
        energy, callback = energy_of(family, loss, y, weights)
        surrogate = np.zeros((len(design), len(design) + 1))
        model = jumps.General(
            design,
            energy,
            prior.centre,
            prior.precision,
            prior.dense,
            prior.scales,
            prior.log_nodes,
            surrogate,
        )
        constant = family.omitted_constant(y, weights) if loss is None else 0.0
        space = space._replace(starts=space.starts + 1, most_columns=space.most_columns + 1)
        return cls(model, space, family, loss, constant, callback)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An address is good only for the callback and the process that gave it."""
        vars(self).update(state)
        if self.callback is not None:
            energy = self.model.energy._replace(address=self.callback.address)
            vars(self)["model"] = self.model._replace(energy=energy)

    @property
    def nodes(self) -> int:
        """The number of nodes."""
        return len(self.model.scales)

    @property
    def columns(self) -> int:
        """The number of columns, with the intercept."""
        return len(self.model.design)

    @property
    def rugged(self) -> bool:
        """Whether the loss may jump, so that the stand-in cannot follow the posterior's peaks."""
        return self.model.energy.kind in (energies.ZERO_ONE, energies.HINGE, energies.CALLBACK)

    def _energies(self, linear: np.ndarray, y: np.ndarray) -> np.ndarray:
        if self.loss is None:
            return -self.family.log_likelihood(linear, y, 1.0)
        return np.fmin(self.loss._of_draws(self.family.mean(linear), y), 1.0)

    def _expanded(self, betas: np.ndarray, width: float = 0.0) -> "General":
        """Fit the stand-in to the energy, smoothed over the spread of each row's predictor.

        Smoothing gives even the 0-1 loss a slope and a curvature.
        """
        design, energy = self.model.design, self.model.energy
        centre, slope, curvature = np.empty((3, design.shape[1]))
        least = 1e-5 / math.sqrt(self.model.precision[0, 0])
        if isinstance(self.loss, losses._Clipped):  # smoothing must not hide a narrow loss
            least = min(least, 0.01 * float(self.loss.scale))
        for part in blocks(len(centre), len(betas) + len(_GRID)):
            linear = betas @ design[:, part]
            centre[part], spread = linear.mean(axis=0), linear.std(axis=0)
            spread = np.maximum(spread, width + least)
            values = self._energies(centre[part] + _GRID[:, None] * spread, energy.response[part])
            values -= _GRID_WEIGHTS @ values
            slope[part] = (_GRID_WEIGHTS * _GRID) @ values / spread
            curvature[part] = (_GRID_WEIGHTS * _GRID**2) @ values / spread**2
        positive = np.maximum(curvature, 0) * energy.weights
        positive *= max(0.15, curvature @ energy.weights / max(positive.sum(), 1e-300))
        surrogate = np.zeros_like(self.model.surrogate)
        for part in blocks(len(centre), len(design), 2**17):
            pull = positive[part] * centre[part] - energy.weights[part] * slope[part]
            surrogate += design[:, part] @ np.column_stack(
                [design[:, part].T * positive[part, None], pull]
            )
        return replace(self, model=self.model._replace(surrogate=surrogate))

    def tuned(self, betas: np.ndarray) -> "General":
        """Refit the stand-in around some draws."""
        return self._expanded(betas[:: max(1, len(betas) // 100)])

    def from_scratch(self) -> "General":
        """Fit a likelihood's stand-in at the ridge fit of all columns, by damped Newton steps."""
        model, walker = self.model, self
        beta, ridge = model.centre.copy(), np.diag(np.diag(model.precision))

        def objective(beta: np.ndarray) -> float:
            gap = beta - model.centre
            fit = self._energies((beta @ model.design)[None], model.energy.response)[0]
            return float(fit @ model.energy.weights + gap @ ridge @ gap / 2)

        for _ in range(12):
            walker = self._expanded(beta[None], 0.01)
            matrix = walker.model.surrogate
            step = (
                np.linalg.solve(matrix[:, :-1] + ridge, matrix[:, -1] + ridge @ model.centre) - beta
            )
            current = objective(beta)
            while not objective(beta + step) <= current and np.abs(step).max() > 1e-3:
                step /= 2
            beta += step
            if np.abs(step).max() < 0.01:
                break
        return walker

    def first_state(self) -> State:
        """Start with the smallest subset, at the stand-in's minimum."""
        space, model = self.space, self.model
        subset = np.zeros(len(space.log_odds), dtype=bool)
        subset = space.listed[space.listed.sum(axis=1).argmin()] if len(space.listed) else subset
        node = int(model.log_nodes.argmax())
        betas, targets, _ = jumps.propose_all(
            model, space, np.tile(subset, (8, 1)), np.full(8, node), np.random.default_rng(0)
        )
        return subset, node, betas[targets.argmax()]

    def state_at(self, beta: np.ndarray) -> State:
        """Return the state with these coefficients, at their most probable node."""
        targets = jumps.log_targets(
            self.model, np.tile(beta, (self.nodes, 1)), np.arange(self.nodes)
        )
        if not np.isfinite(targets.max()):
            return self.first_state()
        return beta[self.space.starts[:-1]] != 0, int(targets.argmax()), beta

    def _raise_failure(self) -> None:
        if self.callback and self.callback.failure:
            raise self.callback.failure

    def walk(self, record: Record, thin: int, rng: np.random.Generator) -> None:
        """Run one stretch of a chain."""
        before = record.work[0]
        jumps.walk(self.model, self.space, record, thin, rng)
        if self.model.energy.kind == energies.CALLBACK:
            record.work[0] += 30 * (record.work[0] - before)
        self._raise_failure()

    def weigh(
        self, subsets: np.ndarray, nodes: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw each subset's coefficients; return their log importance weights, and them."""
        betas, targets, densities = jumps.propose_all(self.model, self.space, subsets, nodes, rng)
        self._raise_failure()
        return targets - densities + self.constant, betas

    def complete(
        self, subsets: np.ndarray, nodes: np.ndarray, betas: np.ndarray, rng: np.random.Generator
    ) -> Triple:
        """Return the coefficients, no σ, and the log target but for the subset's prior."""
        targets = jumps.log_targets(self.model, betas, nodes)
        self._raise_failure()
        return betas, np.zeros(len(betas)), targets + self.constant

    def coefficients(self, mean: np.ndarray) -> np.ndarray:
        """A chain's mean is in the right form already."""
        return mean
