"""Subsets without a closed form: the other families' likelihoods, and every loss."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pacbayes_pymc import losses
from pacbayes_pymc.classes.subsets.compiled import energies, jumps
from pacbayes_pymc.classes.subsets.compiled.algebra import TINY
from pacbayes_pymc.classes.subsets.compiled.search import Record
from pacbayes_pymc.classes.subsets.compiled.space import Space
from pacbayes_pymc.classes.subsets.compiled.target import Target, log_targets
from pacbayes_pymc.classes.subsets.families import Family
from pacbayes_pymc.classes.subsets.solvers.energy import Callback, energy_of
from pacbayes_pymc.classes.subsets.solvers.normal_prior import NormalPrior
from pacbayes_pymc.classes.subsets.solvers.solution import Sample
from pacbayes_pymc.classes.subsets.solvers.statistics import CACHED_NUMBERS
from pacbayes_pymc.classes.subsets.solvers.walker import State, Triple
from pacbayes_pymc.data import blocks

# A row's energy is smoothed over a normal distribution, at these standard deviations.
_GRID = np.linspace(-4, 4, 40)
_GRID_WEIGHTS = np.exp(-(_GRID**2) / 2) / np.exp(-(_GRID**2) / 2).sum()
# The least smoothing, as a share of the intercept's prior spread and of a clipped loss's scale.
_LEAST_SMOOTHING = 1e-5
_LEAST_SMOOTHING_OF_SCALE = 0.01
# Rows that curve the wrong way flatten the stand-in, but to no less than this share.
_LEAST_CURVATURE = 0.15
# So many draws tell the spread of each row's predictor.
_TUNING_DRAWS = 100
# Newton's method only has to reach the posterior's bulk, where the pilot takes over.
_NEWTON_STEPS = 12
_NEWTON_TOLERANCE = 0.01
_NEWTON_SMOOTHING = 0.01
_SHORTEST_STEP = 1e-3
# A chain starts from the best of so many draws, so that one from the tails does no harm.
_FIRST_DRAWS = 8
# A loss in Python takes about this many times the work of a compiled one, in addition.
_CALLBACK_WORK = 30


@dataclass(frozen=True, eq=False)
class General:
    """A `Walker` whose state holds the coefficients."""

    model: Target
    space: Space
    family: Family
    loss: losses.Loss | None
    constant: float
    # The callback must outlive the model that holds its address.
    callback: Callback | None = None
    tuning_rounds = 1
    warnings = ()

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
            used = weights > 0
            design = np.ascontiguousarray(design[:, used])
            y = y[used]
            weights = weights[used]
        energy, callback = energy_of(family, loss, y, weights)
        surrogate = np.zeros((len(design), len(design) + 1))
        model = Target(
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
        return cls(model, space.with_intercept(), family, loss, constant, callback)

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
        return np.fmin(self.family.losses(self.loss, linear, y), 1.0)

    def _smoothed(self, betas: np.ndarray, width: float) -> Triple:
        """Return each row's mean predictor, and the energy's slope and curvature around it.

        Smoothing over the predictor's spread gives even the 0-1 loss a slope and a curvature.
        """
        design = self.model.design
        energy = self.model.energy
        centre, slope, curvature = np.empty((3, design.shape[1]))
        least = _LEAST_SMOOTHING / math.sqrt(self.model.precision[0, 0])
        if isinstance(self.loss, losses.ClippedSquared | losses.ClippedAbsolute):
            least = min(least, _LEAST_SMOOTHING_OF_SCALE * float(self.loss.scale))
        for part in blocks(len(centre), len(betas) + len(_GRID)):
            linear = betas @ design[:, part]
            centre[part] = linear.mean(axis=0)
            spread = linear.std(axis=0)
            spread = np.maximum(spread, width + least)
            values = self._energies(centre[part] + _GRID[:, None] * spread, energy.response[part])
            values -= _GRID_WEIGHTS @ values
            slope[part] = (_GRID_WEIGHTS * _GRID) @ values / spread
            curvature[part] = (_GRID_WEIGHTS * _GRID**2) @ values / spread**2
        return centre, slope, curvature

    def _expanded(self, betas: np.ndarray, width: float = 0.0) -> "General":
        """Fit the stand-in to the smoothed energy."""
        design = self.model.design
        energy = self.model.energy
        centre, slope, curvature = self._smoothed(betas, width)
        positive = np.maximum(curvature, 0) * energy.weights
        net_share = curvature @ energy.weights / max(positive.sum(), TINY)
        positive *= max(_LEAST_CURVATURE, net_share)
        surrogate = np.zeros_like(self.model.surrogate)
        for part in blocks(len(centre), len(design), CACHED_NUMBERS):
            pull = positive[part] * centre[part] - energy.weights[part] * slope[part]
            surrogate += design[:, part] @ np.column_stack(
                [design[:, part].T * positive[part, None], pull]
            )
        return replace(self, model=self.model._replace(surrogate=surrogate))

    def tuned(self, betas: np.ndarray) -> "General":
        """Refit the stand-in around some draws."""
        return self._expanded(betas[:: max(1, len(betas) // _TUNING_DRAWS)])

    def from_scratch(self) -> "General":
        """Fit a likelihood's stand-in at the ridge fit of all columns, by damped Newton steps."""
        model = self.model
        walker = self
        beta = model.centre.copy()
        ridge = np.diag(np.diag(model.precision))

        def objective(beta: np.ndarray) -> float:
            gap = beta - model.centre
            fit = self._energies((beta @ model.design)[None], model.energy.response)[0]
            return float(fit @ model.energy.weights + gap @ ridge @ gap / 2)

        for _ in range(_NEWTON_STEPS):
            walker = self._expanded(beta[None], _NEWTON_SMOOTHING)
            matrix = walker.model.surrogate
            goal = np.linalg.solve(matrix[:, :-1] + ridge, matrix[:, -1] + ridge @ model.centre)
            step = goal - beta
            current = objective(beta)
            while not objective(beta + step) <= current and np.abs(step).max() > _SHORTEST_STEP:
                step /= 2
            beta += step
            if np.abs(step).max() < _NEWTON_TOLERANCE:
                break
        return walker

    def first_state(self) -> State:
        """Start with the smallest subset, at the stand-in's minimum."""
        space = self.space
        model = self.model
        subset = np.zeros(len(space.log_odds), dtype=bool)
        if len(space.listed):
            subset = space.listed[space.listed.sum(axis=1).argmin()]
        node = int(model.log_nodes.argmax())
        subsets = np.tile(subset, (_FIRST_DRAWS, 1))
        nodes = np.full(_FIRST_DRAWS, node)
        rng = np.random.default_rng(0)
        betas, targets, _ = jumps.propose_all(model, space, subsets, nodes, rng)
        return subset, node, betas[targets.argmax()]

    def state_at(self, beta: np.ndarray) -> State:
        """Return the state with these coefficients, at their most probable node."""
        targets = log_targets(self.model, np.tile(beta, (self.nodes, 1)), np.arange(self.nodes))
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
            record.work[0] += _CALLBACK_WORK * (record.work[0] - before)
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
    ) -> Sample:
        """Return the coefficients, no σ, and the log target but for the subset's prior."""
        targets = log_targets(self.model, betas, nodes)
        self._raise_failure()
        return Sample(betas, np.zeros(len(betas)), np.zeros(len(betas)), targets + self.constant)

    def coefficients(self, mean: np.ndarray) -> np.ndarray:
        """A chain's mean is in the right form already."""
        return mean
