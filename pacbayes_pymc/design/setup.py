"""All that stays fixed in a design: its classes, and the rows to choose from."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy

from pacbayes_pymc import io, losses
from pacbayes_pymc.averaging import reading
from pacbayes_pymc.averaging.ensemble import ByClass, Ensemble, split
from pacbayes_pymc.classes import specifications
from pacbayes_pymc.core.draws import Sampling
from pacbayes_pymc.core.execution import Runner
from pacbayes_pymc.data import Table
from pacbayes_pymc.design.choosing import BatchRule
from pacbayes_pymc.design.raw_rows import Levels, RawRows
from pacbayes_pymc.errors import PacBayesError, check_count, check_number, listing
from pacbayes_pymc.fitting.entry import options_of
from pacbayes_pymc.fitting.options import Options
from pacbayes_pymc.history import MixturePrior

# A batch is picked from eight times its rows, each with 500 predictions: 640 MB at this size.
_MOST_IN_BATCH = 20_000
# The rehearsal binds the classes to this many candidates, and reads the rest in blocks.
_REHEARSED_ROWS = 2000
_READ_AT_ONCE = 50_000
# Enough Sobol points to cover a few ranges finely, and to leave a choice for each row of a batch.
_CANDIDATES = 4096
_PER_ROW = 16


class Ranges:
    """A (low, high) pair for each numeric column, or a list of words for a factor."""

    def __init__(self, bounds: Any) -> None:
        if not isinstance(bounds, Mapping) or not bounds:
            raise PacBayesError("bounds must map columns to ranges, such as {'dose': (0, 10)}.")
        self.bounds = {name: _checked_range(name, own) for name, own in bounds.items()}
        self.levels = {name: own for name, own in self.bounds.items() if isinstance(own[0], str)}

    def _rows(self, unit: np.ndarray) -> RawRows:
        """Map points of the unit cube to the ranges."""
        columns = {}
        for (name, own), share in zip(self.bounds.items(), unit.T, strict=True):
            if name in self.levels:
                codes = np.minimum(share * len(own), len(own) - 1).astype(int)
                columns[name] = np.array(own, dtype=object)[codes]
            else:
                columns[name] = own[0] + share * (own[1] - own[0])
        return RawRows(columns, pd.RangeIndex(len(unit)))

    def space_filling(self, size: int, rng: np.random.Generator) -> RawRows:
        """Return a Latin hypercube, optimised unless it is too small to be rearranged."""
        method = "random-cd" if size > 2 and len(self.bounds) > 1 else None
        cube = scipy.stats.qmc.LatinHypercube(len(self.bounds), optimization=method, rng=rng)
        return self._rows(cube.random(size))

    def candidates(self, size: int, rng: np.random.Generator) -> RawRows:
        """Return fresh Sobol points, enough to choose a batch of `size` from."""
        power = int(np.ceil(np.log2(max(_CANDIDATES, _PER_ROW * size))))
        return self._rows(scipy.stats.qmc.Sobol(len(self.bounds), rng=rng).random_base2(power))


def _checked_range(name: Any, own: Any) -> list[Any]:
    values = [] if isinstance(own, str) or not np.iterable(own) else list(own)
    if values and all(isinstance(value, str) for value in values):
        return values
    if len(values) != 2:
        raise PacBayesError(
            f"bounds[{name!r}] must be (low, high) or a list of words, but is {own!r}."
        )
    low = check_number(f"The lower bound of {name!r}", values[0])
    return [low, check_number(f"The upper bound of {name!r}", values[1], low)]


class Setup:
    """A design has either a `pool` or `ranges`.

    Attributes
    ----------
    named, weights
        The classes under their prior, and their weights.
    seed
        The root of all the design's randomness.
    responses
        The names that the response may have.
    inputs, levels, ordered
        The candidates' other columns, the levels of their factors, and which of those are ordered.
    rehearsed
        The classes with made-up responses. They read rows before there is a fit.
    reopened
        Whether the design comes from a file, which may have kept only the text of some labels.
    """

    def __init__(
        self, classes: Any, pool: Any, bounds: Any, rule: BatchRule, options: Options
    ) -> None:
        if options.groups is not None:
            raise PacBayesError(
                "A design has no certificate of its own, so it takes no `groups`. Pass them to "
                "design.fit.certify."
            )
        if options.order is not None:
            raise PacBayesError("A design chooses its rows, so it takes no `order`.")
        if options.weighting == "stacking":
            raise PacBayesError(
                "A design weighs its classes by evidence, from batch to batch. To stack them at "
                "the end, pass the measured rows to pb.fit."
            )
        self.rule = rule
        self.options = replace(options, reference="prior")  # chosen rows have no random share
        self.seed = options.sampling.seed
        named, self.weights = options.with_prior(specifications(classes))
        self.responses = next(iter(named.values()))._response_names()
        self.named = {name: own._for_partial_data() for name, own in named.items()}
        self.ranges = None if bounds is None else Ranges(bounds)
        self.pool = None if pool is None else RawRows.of(pool)
        largest = min(rule.batch_size, len(self.pool)) if self.pool else rule.batch_size
        check_count("batch_size", largest, most=_MOST_IN_BATCH)
        levels, self.ordered = (self.ranges.levels, []) if self.ranges else _factors_of(pool)
        self.levels = {name: own for name, own in levels.items() if name not in self.responses}
        rng = self.seed.rng("rehearsal")
        candidates = self.candidates(rng)
        self.inputs = list(candidates.without(self.responses).columns)
        self.rehearsed = self._rehearse(candidates, rng)
        self.reopened = False

    @property
    def sampling(self) -> Sampling:
        """How to draw. A runner lets go of its executor, so each fit gets a new one."""
        sampling = self.options.sampling
        return replace(sampling, runner=Runner(sampling.runner.executor))

    def bind(self, rows: RawRows, levels: Levels, stream: str) -> Ensemble:
        """Bind the classes to rows, with the random stream of that name."""
        seed = self.seed.child(stream, len(rows))
        weighs = stream != "rehearsal" and not self.options.from_loss
        table = reading.read(self.named, rows.for_user(levels, self.ordered), by_likelihood=weighs)
        return split(table, self.weights, seed).sampled_by(replace(self.sampling, seed=seed))

    def _with_any_response(self, raw: RawRows) -> RawRows:
        made_up = {self.responses[0]: 1 + np.arange(len(raw)) % 2}
        return RawRows(raw.without(self.responses).columns | made_up, raw.index)

    def _rehearse(self, raw: RawRows, rng: np.random.Generator) -> Ensemble:
        """Bind the classes to candidates with made-up responses, to refuse bad ones now."""
        picked = rng.permutation(len(raw))[:_REHEARSED_ROWS]
        sample = raw.take(np.resize(picked, max(2, len(picked))))
        ensemble = self.bind(self._with_any_response(sample), self.levels, "rehearsal")
        if ensemble.split.holds_back:
            raise PacBayesError("A design takes PyMC classes and formulas, but no Estimator.")
        for start in range(0, len(raw), _READ_AT_ONCE):
            raw.take(slice(start, start + _READ_AT_ONCE)).read_by(ensemble)
        return ensemble

    def candidates(self, rng: np.random.Generator) -> RawRows:
        """Return the pool, or fresh rows from the ranges."""
        if self.ranges is not None:
            return self.ranges.candidates(self.rule.batch_size, rng)
        assert self.pool is not None
        return self.pool

    def unread(self) -> list[Any]:
        """Name the pool's columns without which every class reads the same rows."""
        if self.pool is None:
            return []
        sample = self._with_any_response(self.pool.take(slice(2))).columns
        whole = self.rehearsed.read(sample, response=True)
        for name in self.inputs:
            fewer = {other: x for other, x in sample.items() if other != name}
            with suppress(PacBayesError):
                if _are_equal(self.rehearsed.read(fewer, response=True), whole):
                    sample = fewer
        return [name for name in self.inputs if name not in sample]

    def to_record(self, unread: list[Any]) -> dict[str, Any]:
        """Describe all but the levels, which measured rows add to, in plain values and arrays."""
        prior = self.options.prior
        return {
            "pool": self.pool and io.to_record(self.pool.without(unread + self.responses)),
            "bounds": self.ranges and self.ranges.bounds,
            "ordered": [name for name in self.ordered if name not in unread],
            "classes": list(self.named),
            "design": dict(vars(self.rule)),
            "options": self.options.to_record(),
            "prior": prior._to_record() if isinstance(prior, MixturePrior) else None,
        }

    @classmethod
    def from_record(
        cls, record: dict[str, Any], levels: Levels, classes: Any, loss: losses.Loss | None
    ) -> "Setup":
        """Undo `to_record`, given the levels, the classes and any custom loss again."""
        if list(specifications(classes)) != record["classes"]:
            raise PacBayesError(
                f"The file's classes are {listing(record['classes'])}. Pass the same."
            )
        arguments = Options.from_record(record["options"], loss)
        arguments["prior"] = record["prior"] and MixturePrior._from_record(record["prior"])
        pool = io.from_record(RawRows, record["pool"])
        table = pool and pool.for_user(levels, record["ordered"])
        rule = BatchRule(**record["design"])
        setup = cls(classes, table, record["bounds"], rule, options_of(**arguments))
        setup.pool = pool
        setup.reopened = True
        return setup


def _are_equal(first: ByClass, second: ByClass) -> bool:
    pairs = ((own.inputs, second[name].inputs) for name, own in first.items())
    return all(
        a.keys() == b.keys() and all(np.array_equal(a[x], b[x]) for x in a) for a, b in pairs
    )


def _factors_of(pool: Any) -> tuple[Levels, list[Any]]:
    """Return the pool's levels, which a small batch will not all show, and which are ordered."""
    table = Table(pool)
    levels: Levels = {}
    ordered = []
    for name in table.names:
        column = table.column(name)
        if getattr(getattr(column, "dtype", None), "ordered", False):  # a formula may compare it
            ordered.append(name)
        if np.ndim(column) == 1 and column.dtype.kind == "O" and not pd.isna(column).any():
            with suppress(PacBayesError):  # a class that reads the column will say what is wrong
                if table.is_text(name):
                    levels[name] = table.levels(name)
    return levels, ordered
