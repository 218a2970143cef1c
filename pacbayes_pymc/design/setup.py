"""All that stays fixed in a design: its classes, and the rows to choose from."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pacbayes_pymc import io, losses
from pacbayes_pymc.averaging import reading
from pacbayes_pymc.averaging.ensemble import ByClass, Ensemble, split
from pacbayes_pymc.classes import specifications
from pacbayes_pymc.core.draws import Sampling
from pacbayes_pymc.core.execution import Runner, Seed
from pacbayes_pymc.core.protocols import Specification
from pacbayes_pymc.design.choosing import BatchRule, read
from pacbayes_pymc.design.raw_rows import Levels, RawRows
from pacbayes_pymc.design.sources import Ranges, levels_of, ordered_in
from pacbayes_pymc.errors import PacBayesError, check_count, listing
from pacbayes_pymc.fitting.entry import options_of
from pacbayes_pymc.fitting.options import Options
from pacbayes_pymc.history import MixturePrior

# A batch is picked from eight times its rows, each with 500 predictions: 640 MB at this size.
_MOST_IN_BATCH = 20_000
# The rehearsal binds the classes to this many candidates, and reads the rest in blocks.
_REHEARSED_ROWS = 2000
_READ_AT_ONCE = 50_000


@dataclass(frozen=True, eq=False)
class DesignClasses:
    """The classes under their prior. `responses` are the names that the response may have."""

    named: dict[str, Specification]
    weights: np.ndarray
    options: Options
    responses: list[str]
    ordered: list[Any]

    @property
    def seed(self) -> Seed:
        """The root of all the design's randomness."""
        return self.options.sampling.seed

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

    def with_any_response(self, raw: RawRows) -> RawRows:
        """Give candidates made-up responses."""
        columns = {name: x for name, x in raw.columns.items() if name not in self.responses}
        return RawRows(columns | {self.responses[0]: 1 + np.arange(len(raw)) % 2}, raw.index)

    def rehearse(self, raw: RawRows, levels: Levels, rng: np.random.Generator) -> Ensemble:
        """Bind the classes to candidates with made-up responses, to refuse bad ones now."""
        picked = rng.permutation(len(raw))[:_REHEARSED_ROWS]
        sample = raw.take(np.resize(picked, max(2, len(picked))))
        ensemble = self.bind(self.with_any_response(sample), levels, "rehearsal")
        if ensemble.split.holds_back:
            raise PacBayesError("A design takes PyMC classes and formulas, but no Estimator.")
        for start in range(0, len(raw), _READ_AT_ONCE):
            read(ensemble, raw, slice(start, start + _READ_AT_ONCE))
        return ensemble


@dataclass(frozen=True, eq=False)
class Setup:
    """A design has either a `pool` or `ranges`.

    Attributes
    ----------
    inputs, levels
        The candidates' columns without the response, and the levels of their factors.
    scout
        The classes as they were rehearsed. They read rows before there is a fit.
    reopened
        Whether the design comes from a file, which may have kept only the text of some labels.
    """

    classes: DesignClasses
    rule: BatchRule
    pool: RawRows | None
    ranges: Ranges | None
    inputs: list[Any]
    levels: Levels
    scout: Ensemble
    reopened: bool = False

    @classmethod
    def of(cls, classes: Any, pool: Any, bounds: Any, rule: BatchRule, options: Options) -> "Setup":
        """Check the user's classes against the pool or the bounds."""
        if options.groups is not None:
            raise PacBayesError(
                "A design has no certificate of its own, so it takes no `groups`. Pass them to "
                "design.fit.certify."
            )
        if options.weighting == "stacking":
            raise PacBayesError(
                "A design weighs its classes by evidence, from batch to batch. To stack them at "
                "the end, pass the measured rows to pb.fit."
            )
        options = replace(options, reference="prior")  # chosen rows have no random share
        named, weights = options.with_prior(specifications(classes))
        responses = next(iter(named.values()))._response_names()
        named = {name: own._for_partial_data() for name, own in named.items()}
        ranges = None if bounds is None else Ranges(bounds)
        raw = None if pool is None else RawRows.of(pool)
        largest = min(rule.size, len(raw)) if raw else rule.size
        check_count("batch_size", largest, most=_MOST_IN_BATCH)
        levels = ranges.levels if ranges else levels_of(pool)
        levels = {name: own for name, own in levels.items() if name not in responses}
        ordered = [] if pool is None else ordered_in(pool)
        checked = DesignClasses(named, weights, options, responses, ordered)
        rng = checked.seed.rng("rehearsal")
        candidates = ranges.candidates(rule.size, rng) if ranges else raw
        assert candidates is not None
        inputs = [name for name in candidates.columns if name not in responses]
        scout = checked.rehearse(candidates, levels, rng)
        return cls(checked, rule, raw, ranges, inputs, levels, scout)

    def candidates(
        self, unused: np.ndarray, rng: np.random.Generator
    ) -> tuple[RawRows, np.ndarray]:
        """Return rows to choose from, and the positions of those that are free."""
        if self.ranges is not None:
            raw = self.ranges.candidates(self.rule.size, rng)
            return raw, np.arange(len(raw))
        assert self.pool is not None
        return self.pool, np.flatnonzero(unused)

    def unread(self) -> list[Any]:
        """Name the pool's columns without which every class reads the same rows."""
        if self.pool is None:
            return []
        sample = self.classes.with_any_response(self.pool.take(slice(2))).columns
        whole = self.scout.read(sample, response=True)
        for name in self.inputs:
            fewer = {other: x for other, x in sample.items() if other != name}
            with suppress(PacBayesError):
                if _are_equal(self.scout.read(fewer, response=True), whole):
                    sample = fewer
        return [name for name in self.inputs if name not in sample]

    def to_record(self, unread: list[Any]) -> dict[str, Any]:
        """Describe all but the levels, which measured rows add to, in plain values and arrays."""
        prior = self.classes.options.prior
        return {
            "pool": self.pool and io.to_record(self.pool.without(unread + self.classes.responses)),
            "bounds": self.ranges and self.ranges.bounds,
            "ordered": [name for name in self.classes.ordered if name not in unread],
            "classes": list(self.classes.named),
            "design": self.rule.to_record(),
            "options": self.classes.options.to_record(),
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
        rule = BatchRule.of(**record["design"])
        setup = cls.of(classes, table, record["bounds"], rule, options_of(**arguments))
        return replace(setup, pool=pool, reopened=True)


def _are_equal(first: ByClass, second: ByClass) -> bool:
    pairs = ((own.inputs, second[name].inputs) for name, own in first.items())
    return all(
        a.keys() == b.keys() and all(np.array_equal(a[x], b[x]) for x in a) for a, b in pairs
    )
