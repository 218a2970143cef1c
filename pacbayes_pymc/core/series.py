"""What forecasts need of a class: to learn from earlier rows alone, and to go on from them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pacbayes_pymc.core.draws import Posterior, Sampling, Tempering
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.predictor import Predictor, energies
from pacbayes_pymc.core.weights import effective_share, log_of, log_sum, normalise, resample
from pacbayes_pymc.data import Rows, Table, blocks
from pacbayes_pymc.errors import PacBayesError

# Each draw has rows of its own. So many draws share a call, which meets each with all their rows.
_PAIRED_CELLS = 10_000
# Draws serve until reweighting has left this share of their effective number.
_LEAST_EFFECTIVE = 0.1


class Feed(NamedTuple):
    """A column that holds an earlier response, which may itself have to be forecast.

    Attributes
    ----------
    place
        Where that is in a row of the column, if it is a matrix.
    is_open
        Marks the rows ahead whose cell depends on the response of another.
    values
        Given paths × rows ahead of responses, returns paths × some positions of its values.
    """

    column: Any
    place: tuple[int, ...]
    is_open: np.ndarray
    values: Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Ahead:
    """The rows that follow an origin, in the order of time.

    Attributes
    ----------
    table
        Their columns. The cells that `feeds` fill hold stand-ins, which no result may depend on.
        A backtest has read its rows already, and gives the columns only with `feeds`.
    steps
        How far each lies ahead, from 1.
    whole
        Whether responses are whole numbers, even for a class that has a density.
    noise
        A sample of errors, for draws that have learned no noise of their own.
    """

    table: Mapping[Any, Any]
    steps: np.ndarray
    feeds: tuple[Feed, ...] = ()
    whole: bool = False
    noise: np.ndarray | None = None

    def is_fed(self) -> np.ndarray:
        """Mark the rows that read the response of another row ahead."""
        return np.any([np.zeros(len(self.steps)), *(own.is_open for own in self.feeds)], 0)

    def fed(self, positions: np.ndarray, responses: np.ndarray) -> Table:
        """Return some rows once for each path, path after path, given paths × rows of responses."""
        columns = Table(self.table).take(np.tile(positions, len(responses)))
        found = {
            name: own.reset_index(drop=True) if isinstance(own, pd.Series | pd.DataFrame) else own
            for name, own in columns.items()
        }
        for column, place, opened, convert in self.feeds:
            values = np.array(found[column], dtype=float)
            drawn = convert(responses, positions)
            is_open = np.tile(opened[positions], len(responses))
            cells: Any = (is_open, *place)
            values[cells] = drawn.ravel()[is_open]
            labels = getattr(found[column], "columns", None)
            found[column] = values if labels is None else pd.DataFrame(values, columns=labels)
        return Table(found)

    def respond(
        self,
        means: np.ndarray,
        limits: tuple[Any, Any],
        simulate: Callable[[], np.ndarray],
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Return draws × rows of responses: from the class, or else from the `noise`."""
        if self.noise is None:
            found = simulate()
        else:
            found = np.clip(means + rng.choice(self.noise, (len(means), 1)), *limits)
        return found.round() if self.whole else found


class Paths(NamedTuple):
    """Draws × rows. Each draw has read its own simulated responses, where the true ones are ahead.

    Attributes
    ----------
    means
        The predictions, given what the draw has read.
    log_densities
        Likewise, those of the true responses, if these are known and the draws have a density.
    """

    means: np.ndarray
    responses: np.ndarray
    log_densities: np.ndarray | None = None

    @classmethod
    def joined(cls, parts: "list[Paths]", axis: int) -> "Paths":
        """Join the paths of several draws, or of several rows."""
        fields: Any = (
            None if own[0] is None else np.concatenate(own, axis)
            for own in zip(*parts, strict=True)
        )
        return cls(*fields)


def follow(predictor: Predictor, theta: np.ndarray, rows: Rows, ahead: Ahead, seed: Seed) -> Paths:
    """Return the paths of a class that reads each row by itself. No row affects an earlier one."""
    is_fed = ahead.is_fed()
    if not is_fed.any():
        return _at_once(predictor, theta, rows, ahead, seed, alike=True)
    parts: list[Paths] = []
    responses = np.zeros((len(theta), len(rows)))
    for step in np.unique(ahead.steps):
        positions = np.flatnonzero(ahead.steps == step)
        own, here = seed.child(int(step)), rows.take(positions)
        if is_fed[positions].any():
            versions = predictor.read(ahead.fed(positions, responses), response=False)
            parts.append(_paired(predictor, theta, here, versions, ahead, own))
        else:
            parts.append(_at_once(predictor, theta, here, ahead, own))
        responses[:, positions] = parts[-1].responses
    return Paths.joined(parts, axis=1)


def _at_once(
    predictor: Predictor,
    theta: np.ndarray,
    rows: Rows,
    ahead: Ahead,
    seed: Seed,
    alike: bool = False,
) -> Paths:
    rng = seed.rng()

    def simulate() -> np.ndarray:
        if alike and len(rows) > 1:
            return predictor.simulate_alike(theta, rows, seed)
        return predictor.simulate_new(theta, rows, rng)

    means = predictor.predict(theta, rows)
    is_scored = rows.response is not None and ahead.noise is None
    return Paths(
        means,
        ahead.respond(means, predictor.limits(rows), simulate, rng),
        predictor.log_density(theta, rows) if is_scored else None,
    )


def _paired(
    predictor: Predictor, theta: np.ndarray, rows: Rows, versions: Rows, ahead: Ahead, seed: Seed
) -> Paths:
    """Give each draw its own version of the rows."""
    count = len(rows)
    tiled = rows.take(np.tile(np.arange(count), len(theta)))
    versions = Rows(tiled.inputs | versions.inputs, tiled.response, versions.index)
    parts = []
    for part in blocks(len(theta), 1, int(np.sqrt(_PAIRED_CELLS / count))):
        some = versions.take(slice(part.start * count, part.stop * count))
        found = _at_once(predictor, theta[part], some, ahead, seed.child(part.start))
        draws = np.arange(part.stop - part.start)[:, None]
        cells = draws, draws * count + np.arange(count)
        parts.append(Paths(*(None if own is None else own[cells] for own in found)))  # type: ignore[arg-type]
    return Paths.joined(parts, axis=0)


class Earlier:
    """A class that has learned from the `known` rows of a table alone, and may learn from more.

    Attributes
    ----------
    rows
        All rows of the table, as the `predictor` reads them.
    theta, log_weights
        The draws. Their weights sum to the factor by which Z has grown since the `posterior`.
    """

    def __init__(
        self, predictor: Predictor, posterior: Posterior, rows: Rows, known: np.ndarray
    ) -> None:
        self.predictor = predictor
        self.posterior = posterior
        self.rows = rows
        self.known = known
        self.theta = posterior.draws.weighted
        self.log_weights = log_of(posterior.draws.positive_weights)
        self._enough = _LEAST_EFFECTIVE * effective_share(self.log_weights)

    @property
    def log_gain(self) -> float:
        """What the rows since the `posterior` have added to ln Z."""
        return float(log_sum(self.log_weights))

    def learn(self, known: np.ndarray, tempering: Tempering, rng: np.random.Generator) -> bool:
        """Take in the further rows that are `known` now. Return whether the draws still serve."""
        rows = self.rows.take(np.flatnonzero(known & ~self.known))
        found = self.log_weights.copy()
        for part in blocks(len(rows), len(self.theta)):
            own = energies(self.predictor, self.theta, rows.take(part), tempering.loss)
            found -= tempering.rate * np.where(np.isnan(own), np.inf, own).sum(axis=1)
        self.known = known
        if not np.isfinite(found.max()):
            return False
        self.log_weights = found
        return effective_share(found) >= self._enough

    def some_draws(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Return equally weighted draws."""
        return self.theta[resample(normalise(self.log_weights), size, rng)]

    def paths(self, theta: np.ndarray, positions: np.ndarray, ahead: Ahead, seed: Seed) -> Paths:
        """Forecast some of the `rows`. Their responses are scored, and never read."""
        return follow(self.predictor, theta, self.rows.take(positions), ahead, seed)


class TooEarlyError(PacBayesError):
    """The rows before an origin are too few, or too alike, for a class to learn from."""


@contextmanager
def too_early() -> Iterator[None]:
    """Blame any refusal on the lack of rows, since the class has taken the whole table."""
    try:
        yield
    except PacBayesError as error:
        raise TooEarlyError(str(error)) from None


class Series(ABC):
    """A class whose rows follow each other in time.

    Attributes
    ----------
    obstacle
        How a forecast could know what comes after its origin, as a clause to follow "because".
    assumptions
        What a forward certificate must take on trust besides, as in a `Provenance`.
    carries_over
        Whether a row's result depends on the rows before it, so that none may be skipped.
    has_states
        Whether each step has parameters of its own, which leave small residuals.
    histories
        The columns that hold the response itself, of which a row reads only the earlier rows.
    """

    predictor: Predictor
    obstacle: str | None = None
    assumptions: tuple[str, ...] = ()
    carries_over: bool = False
    has_states: bool = False
    histories: Collection[Any] = ()

    @abstractmethod
    def before(
        self, known: np.ndarray, tempering: Tempering, sampling: Sampling, latest: Earlier | None
    ) -> Earlier:
        """Learn from the table's rows that a mask marks. The `latest` may show the way.

        Nothing of the result may depend on the other rows, but for the names of their levels.
        """

    def read(self, table: Table) -> Rows:
        """Convert rows that continue the table, with their responses."""
        return self.predictor.read(table, response=True)

    def after(self, theta: np.ndarray, ahead: Ahead, seed: Seed, scored: bool = False) -> Paths:
        """Forecast rows that continue the table.

        If they are `scored` they have responses, which each later row may then read.
        """
        rows = self.predictor.read(Table(ahead.table), response=scored)
        return follow(self.predictor, theta, rows, ahead, seed)
