"""A model's free variables as the columns of one array, with their prior."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from pytensor.graph.basic import Variable

from pacbayes_pymc.classes.pymc.caching import built_once
from pacbayes_pymc.classes.pymc.graph.observations import DRAWING_ERRORS
from pacbayes_pymc.classes.pymc.graph.prior_graphs import PriorGraphs
from pacbayes_pymc.classes.pymc.interpreter.program import Batched
from pacbayes_pymc.data import blocks
from pacbayes_pymc.engines.frozen_schedule import Start
from pacbayes_pymc.engines.metropolis import GRADIENTS_FROM
from pacbayes_pymc.engines.particles import LogFactor
from pacbayes_pymc.engines.problem import MOST_DENSE
from pacbayes_pymc.errors import PacBayesError, listing

MOST_PARAMETERS = 50_000  # the default 4,000 draws of so many take 1.6 GB
_LARGEST_WHOLE = 1e12  # beyond it, rounding spoils a log mass such as the Poisson's
# A transform is tried on so many draws that some pass even a narrow one, such as a long `ordered`.
# There and back again, they may change by rounding only.
_TRANSFORM_DRAWS = 2000
_RELATIVE_ERROR = 1e-6
_ABSOLUTE_ERROR = 1e-9
_POTENTIAL_DRAWS = 400
# A constraint may use a large number for infinity. The exponential of this one is 0.
_RULED_OUT = -750.0


class Parameters:
    """Prior graphs with the values of their shared variables fixed, which fixes the shapes."""

    def __init__(self, graphs: PriorGraphs, feed: Mapping[Variable, np.ndarray]) -> None:
        self.graphs = graphs
        self.feed = feed
        self.structure = graphs.structure
        self.names = [rv.name for rv in self.structure.free]
        if (count := int(graphs.count(feed, np.random.default_rng(0))[0])) > MOST_PARAMETERS:
            raise PacBayesError(
                f"The model has {count:,} parameters, and the limit is {MOST_PARAMETERS:,}. "
                "Simplify it, or sample pb.temper(model, rate) with NUTS."
            )
        sample = self._first_draws(2)[: len(self.names)]
        self._dtypes = [x.dtype for x in graphs.values]
        self._lay_out([x.shape[1:] for x in sample])
        if graphs.restricted:
            self._check_transforms()

    def _lay_out(self, shapes: list[tuple[int, ...]]) -> None:
        self.shapes = shapes
        self._sizes = list(map(math.prod, shapes))
        self.labels = np.repeat(self.names, self._sizes)  # the variable of each column
        self.discrete = np.repeat([not x.startswith("float") for x in self._dtypes], self._sizes)
        self.wants_gradients = int((~self.discrete).sum()) >= GRADIENTS_FROM

    def reshaped(
        self, feed: Mapping[Variable, np.ndarray], shapes: list[tuple[int, ...]]
    ) -> "Parameters":
        """Return the parameters under a feed that is known to give them these shapes."""
        other = copy.copy(self)
        for built in ("prior", "potential", "further"):
            vars(other).pop(built, None)
        other.feed = feed
        other._lay_out(shapes)
        return other

    def given(self, response: np.ndarray) -> "Parameters":
        """Return these parameters for priors and Potentials that read this response."""
        pairs = self.structure.observations.split(response).items()
        fed = {own.holder: values.astype(own.holder.dtype) for own, values in pairs}
        return Parameters(self.graphs, {**self.feed, **fed})

    def _first_draws(self, size: int) -> list[np.ndarray]:
        rng = np.random.default_rng(0)
        try:
            return self.graphs.sampler([], self.feed, size, rng)
        except DRAWING_ERRORS:
            for rv in self.structure.free:
                try:
                    self.graphs.sampler_of(rv)([], self.feed, size, rng)
                except DRAWING_ERRORS as error:
                    raise PacBayesError(
                        f"Cannot draw {rv.name!r} from its prior ({error}). Every prior must be "
                        "proper and have valid parameters; a CustomDist needs `random` or `dist`."
                    ) from error
            raise

    def _check_transforms(self) -> None:
        """Refuse a transform that projects the prior, where `ordered` only cuts it."""
        draws = self._first_draws(_TRANSFORM_DRAWS)
        values, natural = draws[: len(self.names)], draws[len(self.names) :]
        inside = np.isfinite(self.join(values)).all(axis=1)
        again = self.graphs.constrain(values, self.feed)
        for name, value, before, after in zip(self.names, values, natural, again, strict=True):
            same = np.allclose(before[inside], after[inside], _RELATIVE_ERROR, _ABSOLUTE_ERROR)
            if name in self.graphs.restricted and (not same or value.size == 0):
                raise PacBayesError(
                    f"The transform of {name!r} changes its prior in a way that cannot be "
                    "normalised. Use a distribution with that support, such as pm.Dirichlet."
                )

    def require_few(self, purpose: str, remedy: str) -> None:
        """Refuse more parameters than full covariance matrices allow."""
        if len(self.discrete) > MOST_DENSE:
            raise PacBayesError(
                f"The model has {len(self.discrete):,} parameters, and the limit for {purpose} is "
                f"{MOST_DENSE}. {remedy}"
            )

    def split(self, theta: np.ndarray) -> list[np.ndarray]:
        """Cut particles × columns into the variables' values."""
        parts = []
        start = 0
        for shape, size, dtype in zip(self.shapes, self._sizes, self._dtypes, strict=True):
            part = theta[:, start : start + size].reshape(len(theta), *shape)
            parts.append(part.astype(dtype, copy=False))
            start += size
        return parts

    @staticmethod
    def join(values: Sequence[np.ndarray]) -> np.ndarray:
        """Undo `split`."""
        return np.concatenate([x.reshape(len(x), -1) for x in values], axis=1, dtype=float)

    def evaluate(
        self, function: Callable[..., list[np.ndarray]], theta: np.ndarray, width: int = 0
    ) -> list[np.ndarray]:
        """Call a function of the values and the feed in blocks, for results of up to this width."""
        parts = blocks(len(theta), max(theta.shape[1], width))
        found = [function(self.split(theta[part]), self.feed) for part in parts]
        return [np.concatenate(own) for own in zip(*found, strict=True)]

    def expression(self, variable: Variable) -> Batched | None:
        """Return a Deterministic as such a function, or None if it draws numbers of its own."""
        real = (x for x, own in self.graphs.as_real.items() if own in self.feed)
        return self.graphs.expression(variable, *real)

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Return exact prior draws; NaN for one that a transform such as `ordered` rules out."""
        return self.join(self.graphs.sampler([], self.feed, size, rng)[: len(self.names)])

    def redrawn(
        self, theta: np.ndarray, variables: tuple[Variable, ...], rng: np.random.Generator
    ) -> np.ndarray:
        """Draw some variables afresh from their priors, given the others."""
        sampler = self.graphs.sampler_given_others(variables)
        return self.join(sampler(self.split(theta), self.feed, len(theta), rng))

    def constrain(self, theta: np.ndarray) -> dict[str, np.ndarray]:
        """Return the free variables as a trace holds them."""
        values = self.graphs.constrain(self.split(theta), self.feed)
        return dict(zip(self.names, values, strict=True))

    def unconstrain(self, natural: Mapping[str, np.ndarray]) -> np.ndarray:
        """Undo `constrain`."""
        if absent := [name for name in self.names if name not in natural]:
            raise PacBayesError(f"The trace lacks {listing(absent)}. Is it from this model?")
        wanted = self.constrain(np.zeros((1, len(self.discrete))))
        for name, example in wanted.items():
            if natural[name].shape[1:] != example.shape[1:]:
                raise PacBayesError(
                    f"{name!r} has shape {natural[name].shape[1:]} in the trace, but "
                    f"{example.shape[1:]} in the model. Is the trace from this model?"
                )
        values = [np.asarray(natural[name], dtype=x.dtype) for name, x in wanted.items()]
        return self.join(self.graphs.unconstrain(values, self.feed))

    def _log_factor(self, terms: list[Variable]) -> LogFactor:
        scalar = self.graphs.total(*terms)

        def values(theta: np.ndarray) -> np.ndarray:
            return scalar.value(self.split(theta), self.feed)[0]

        slope = scalar.gradient if self.wants_gradients else None
        if slope is None:
            return LogFactor(values)
        return LogFactor(values, lambda theta: self.join(slope(self.split(theta), self.feed)))

    @built_once
    def prior(self) -> Start:
        """The free variables' own distribution, which is the certificate's reference."""
        factors = [LogFactor(self._log_fits, np.zeros_like)] if self.discrete.any() else []
        factors += map(self._log_factor, self.graphs.log_prior)
        return Start(self._draw_within_dtypes, dict.fromkeys(factors, 1.0))

    def _draw_within_dtypes(self, size: int, rng: np.random.Generator) -> np.ndarray:
        theta = self.draw(size, rng)
        if not self.discrete.any():
            return theta
        whole = np.where(self.discrete & (np.abs(theta) <= _LARGEST_WHOLE), theta, 0)
        beyond = (self.join(self.split(whole)) != whole).any(axis=0)
        if beyond.any():
            raise PacBayesError(
                f"Prior draws of {listing(dict.fromkeys(self.labels[beyond].tolist()))} overflow "
                "the variable's own dtype, so they would not follow its density. Leave out `dtype`."
            )
        return theta

    def _log_fits(self, theta: np.ndarray) -> np.ndarray:
        """Rule out whole numbers beyond their type: as a bool, 2 would count as 1 again."""
        fits = (self.join(self.split(theta)) == theta).all(axis=1)
        fits &= (np.abs(theta[:, self.discrete]) <= _LARGEST_WHOLE).all(axis=1)
        return np.where(fits, 0.0, -np.inf)

    @built_once
    def potential(self) -> LogFactor | None:
        """The user's Potentials."""
        return self._log_factor(self.graphs.potentials) if self.graphs.potentials else None

    def reshaping(self) -> list[str]:
        """Name the Potentials that do more than rule values out."""
        if not self.graphs.potentials:
            return []
        # What `ordered` rules out is as good a point as any.
        theta = np.nan_to_num(self.draw(_POTENTIAL_DRAWS, np.random.default_rng(0)))
        width = max(map(np.size, self.feed.values()))
        values = self.evaluate(self.graphs.function(*self.graphs.potentials), theta, width)
        pairs = zip(self.structure.potentials, values, strict=True)
        return [potential.name for potential, own in pairs if not _only_rules_out(own)]

    @built_once
    def further(self) -> LogFactor | None:
        """The likelihood of the observed variables that are not the response."""
        return self._log_factor(self.graphs.further) if self.graphs.further else None


def _only_rules_out(values: np.ndarray) -> bool:
    others = values[np.isfinite(values) & (values != 0)]
    return not others.size or bool((values == 0).any() and others.max() < _RULED_OUT)
