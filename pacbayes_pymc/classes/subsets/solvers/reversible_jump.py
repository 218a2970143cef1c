"""Subsets without a closed form: the other families' likelihoods, and every loss."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy

from pacbayes_pymc import losses
from pacbayes_pymc.classes.subsets.compiled import annealing, energies, jumps, newton
from pacbayes_pymc.classes.subsets.compiled.search import Record
from pacbayes_pymc.classes.subsets.compiled.space import Space
from pacbayes_pymc.classes.subsets.compiled.target import Target, laplace, log_targets
from pacbayes_pymc.classes.subsets.families import Cases, Family
from pacbayes_pymc.classes.subsets.solvers.energy import Callback, surrogate_near
from pacbayes_pymc.classes.subsets.solvers.solution import Sample, State, like_together
from pacbayes_pymc.core.threads import on_all_cores
from pacbayes_pymc.core.weights import normalise
from pacbayes_pymc.data import blocks

# So many draws tell the spread of each row's predictor.
_TUNING_DRAWS = 100
# The curvature by the logarithm of σ or of a shape is a difference over this distance.
_DIFFERENCE = 0.01
# A chain starts from the best of so many draws, so that one from the tails does no harm.
_FIRST_DRAWS = 8
# A loss in Python takes about this many times the work of a compiled one, in addition.
_CALLBACK_WORK = 30
# In nanoseconds: what any evaluation takes, a row's likelihood, and one job for a thread.
_LEAST_WORK = 800
_ROW_WORK = 6
_JOB_WORK = 2e7


def in_parts(job: Callable[[slice], Any], count: int, work: float, fewest: int = 2) -> list[Any]:
    """Share out `count` items of so many nanoseconds each, in at least the `fewest` jobs."""
    parts = blocks(count, int(work), int(min(_JOB_WORK, work * count / fewest)))
    return on_all_cores([partial(job, part) for part in parts], work * count)


@dataclass(frozen=True, eq=False)
class ReversibleJump:
    """A chain's target. A state holds the coefficients, and last ln σ, the log shape or 0."""

    model: Target
    space: Space
    family: Family
    loss: losses.Loss | None
    cases: Cases
    constant: float
    # The callback must outlive the model that holds its address.
    callback: Callback | None
    tuning_rounds = 1
    warnings = ()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An address is good only for the callback and the process that gave it."""
        vars(self).update(state)
        if self.callback is not None:
            energy = self.model.energy._replace(address=self.callback.address)
            vars(self)["model"] = self.model._replace(energy=energy)

    @property
    def nodes(self) -> int:
        """The number of nodes."""
        return len(self.model.prior.scales)

    @property
    def columns(self) -> int:
        """The length of a state."""
        return len(self.model.prior.centre) + 1

    @property
    def has_noise(self) -> bool:
        """Whether a state's last entry is a parameter."""
        return self.model.prior.noise_spread > 0

    @property
    def rugged(self) -> bool:
        """Whether the loss may jump, so that the surrogate cannot follow the posterior's peaks."""
        return self.model.energy.kind in (energies.ZERO_ONE, energies.HINGE, energies.CALLBACK)

    def work(self, inclusion: np.ndarray) -> float:
        """Estimate the nanoseconds of one draw from the surrogate, by a fit to timings."""
        design = self.model.design
        rows = len(design.offset)
        costs = np.where(np.isnan(design.usual), rows / 8, np.diff(design.pointers))
        starts = self.space.starts
        chances = np.append(np.ones(starts[0]), np.repeat(inclusion, np.diff(starts)))
        return float(_LEAST_WORK + _ROW_WORK * rows + chances @ costs + chances.sum() ** 2 / 6)

    def noise_spread(self, beta: np.ndarray, rate: float = 1.0) -> float:
        """Return the sd of a state's last entry given the others, by the target's curvature."""
        states = np.tile(beta, (3, 1))
        states[:, -1] += _DIFFERENCE * np.arange(-1, 2)
        plain = self.model._replace(prior=self.model.prior._replace(dense=False))
        curvature = -np.diff(log_targets(plain, states, np.zeros(3, dtype=np.int64)), 2)[0]
        least = self.model.prior.noise_spread**-2
        return float(np.fmax(rate * curvature / _DIFFERENCE**2, least) ** -0.5)

    def tuned(self, betas: np.ndarray) -> "ReversibleJump":
        """Refit the surrogate around some states."""
        betas = betas[:: max(1, len(betas) // _TUNING_DRAWS)]
        model = self.model
        if self.has_noise:
            middle = betas.mean(axis=0)
            spread = max(self.noise_spread(middle), betas[:, -1].std())
            model = model._replace(noise_guess=float(middle[-1]), guess_spread=float(spread))
        surrogate = surrogate_near(betas, model, self.family, self.loss, self.cases)
        return replace(self, model=model._replace(surrogate=surrogate))

    @property
    def prior_state(self) -> np.ndarray:
        """A new state at the prior's centre."""
        return np.append(self.model.prior.centre, self.model.prior.noise_centre)

    def find_mode(
        self, columns: np.ndarray, beta: np.ndarray, centres: np.ndarray, precisions: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """Move `beta` to the likelihood's mode under independent normals, in some columns.

        Return the energy there, and the precision of those columns' coefficients.
        """
        model = self.model
        prior = np.array([centres, precisions])
        squares = np.ones((2, len(beta) - 1, len(beta) - 1))
        chosen, found = np.zeros((1, len(beta) - 1), dtype=bool), np.empty(1)
        chosen[0, columns] = True
        given = chosen, beta[None], prior, beta.copy(), np.inf
        newton.find_modes(model.design, model.energy.rows, *given, squares, found)
        return found[0], squares[0][columns[:, None], columns] + np.diag(precisions[columns])

    def ridge_fit(self, width: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """Return the mode with all columns and its precision, under a prior `width` times wider."""
        prior = self.model.prior
        beta = self.prior_state
        precisions = np.r_[np.diag(prior.precision) / width**2, (prior.noise_spread or 1.0) ** -2]
        return beta, self.find_mode(np.arange(self.columns - 1), beta, beta, precisions)[1]

    def from_scratch(self) -> "ReversibleJump":
        """Fit a likelihood's surrogate at the ridge fit of all columns."""
        return self.tuned(self.ridge_fit()[0][None])

    def states(self, coefficients: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Return the states that hold these draws."""
        last = np.log(noise) if self.has_noise else np.zeros(len(coefficients))
        return np.column_stack([coefficients, last])

    def laplace(
        self, subsets: np.ndarray, nodes: np.ndarray, modes: np.ndarray | None = None
    ) -> np.ndarray:
        """Return subsets × nodes of ln Z under the surrogate, and write their `modes` if asked."""
        modes = np.zeros((0, 0, 0)) if modes is None else modes
        sizes = self.space.count_columns(subsets)
        work = len(nodes) * (_LEAST_WORK + float(np.mean(sizes**3.0)) / 20) if len(sizes) else 1.0
        scores = np.empty((len(subsets), len(nodes)))
        score = partial(laplace, self.model, self.space)
        in_parts(lambda at: score(subsets[at], nodes, scores[at], modes[at]), len(subsets), work)
        return np.fmax(scores, -np.inf)

    def subset_means(self, subsets: np.ndarray) -> np.ndarray:
        """Return the intercept and slopes that each subset would have alone, by the surrogate."""
        means = np.empty((len(subsets), self.columns - 1))
        for part in blocks(len(subsets), self.nodes * self.columns):
            modes = np.zeros((len(means[part]), self.nodes, self.columns - 1))
            scores = self.laplace(subsets[part], np.arange(self.nodes), modes)
            modes[np.isinf(scores)] = 0.0
            with np.errstate(invalid="ignore"):  # a singular subset has no mean
                means[part] = np.einsum("jt,jtp->jp", normalise(scores, axis=1), modes)
        return means

    def _proposed(
        self, subsets: np.ndarray, nodes: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Draw from the surrogate; return the states, their log targets and their log weights."""
        order, back = like_together(subsets, nodes)
        betas = np.zeros((len(subsets), self.columns))
        targets, log_weights = annealing.anneal(
            self.model, self.space, subsets[order], nodes[order], betas, True, 0, 1.0, rng
        )
        self._raise_failure()
        return betas[back], targets[back], log_weights[back]

    def first_state(self) -> State:
        """Start with the smallest subset, at the surrogate's minimum."""
        space = self.space
        subset = np.zeros(len(space.log_odds), dtype=bool)
        if len(space.listed):
            subset = space.listed[space.listed.sum(axis=1).argmin()]
        node = int(self.model.prior.log_nodes.argmax())
        subsets = np.tile(subset, (_FIRST_DRAWS, 1))
        nodes = np.full(_FIRST_DRAWS, node)
        betas, targets, _ = self._proposed(subsets, nodes, np.random.default_rng(0))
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
        betas, _, log_weights = self._proposed(subsets, nodes, rng)
        return log_weights + self.constant, betas

    def complete(
        self, subsets: np.ndarray, nodes: np.ndarray, betas: np.ndarray, rng: np.random.Generator
    ) -> Sample:
        """Return the draws, with the log target but for the subset's prior."""
        targets = log_targets(self.model, betas, nodes)
        self._raise_failure()
        return self.sample_of(betas, targets)

    def sample_of(self, betas: np.ndarray, targets: np.ndarray) -> Sample:
        """Any normalised guess at the density of the noise keeps the masses unbiased."""
        noise = of_noise = np.zeros(len(betas))
        if self.has_noise:
            model = self.model
            noise = np.exp(betas[:, -1])
            of_noise = scipy.stats.norm.logpdf(betas[:, -1], model.noise_guess, model.guess_spread)
        return Sample(betas[:, :-1], noise, of_noise, targets + self.constant - of_noise)

    def coefficients(self, mean: np.ndarray) -> np.ndarray:
        """Drop the noise from a chain's mean."""
        return mean[:-1]
