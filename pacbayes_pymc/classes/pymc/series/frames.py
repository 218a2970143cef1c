"""The rows that a row's result needs before it, as far as trials show."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pytensor.graph.basic import Constant

from pacbayes_pymc.classes.pymc.binding import Binding
from pacbayes_pymc.classes.pymc.graph.row_model import RowModel, alone
from pacbayes_pymc.classes.pymc.guards import separation
from pacbayes_pymc.classes.pymc.guards.provenance import data_test, hides_response
from pacbayes_pymc.classes.pymc.interpreter.dependence import reaching
from pacbayes_pymc.classes.pymc.series.lengths import Lengths, is_about
from pacbayes_pymc.classes.pymc.series.states import State, carried, find_states
from pacbayes_pymc.data import Rows

# What a graph raises where a length was misread.
MISFITS = (*separation.SHAPE_ERRORS, TypeError, NotImplementedError)
# Trials split the steps at these shares. The first rows may set a level, as nothing forecasts them.
_CUTS = (0.25, 0.6, 1.0)
_ROUNDING = 1e-9
# Later rows are moved by up to so many ranges, which is past any clipping at a few deviations.
_FAR = 30
# Memory is measured at so many draws, and this factor allows for the others.
_MEMORY_DRAWS = 50
_MEMORY_MARGIN = 1.5


class Frame(NamedTuple):
    """Rows to evaluate together, for the sake of those in some `places`.

    The `sources` say where each is in the table.
    """

    model: RowModel
    rows: Rows
    places: np.ndarray
    sources: np.ndarray

    @classmethod
    def of_all(cls, model: RowModel, rows: Rows, places: np.ndarray) -> "Frame":
        """Return a frame that is the whole table."""
        return cls(model, rows, places, np.arange(len(rows)))

    @property
    def wanted(self) -> Rows:
        """Those rows, which the model evaluates among all."""
        is_all = np.array_equal(self.places, np.arange(len(self.rows)))
        return self.rows if is_all else self.rows.take(self.places)


class Frames:
    """A table's `rows` and their `steps`, which a model with these `lengths` is to go through.

    Without `fewer`, the model takes only all rows at once. It then gets copies of the first in
    place of the later ones, unless it `looks_ahead`, and would become another model.
    """

    hides_response = False

    def __init__(
        self,
        lengths: Lengths,
        rows: Rows,
        steps: np.ndarray,
        fewer: bool = True,
        looks_ahead: bool = False,
    ) -> None:
        self.lengths = lengths
        self.rows = rows
        self.steps = steps
        self.fewer = fewer
        self.looks_ahead = looks_ahead

    @property
    def are_plain(self) -> bool:
        """Whether any rows can be evaluated by themselves, by the model as it is."""
        return self.fewer and self.lengths.model.sliceable and not self.lengths.states

    def of(self, positions: np.ndarray, memory: int | None = None) -> Frame:
        """Return what some rows need: nothing later, and the earlier steps of that `memory`."""
        own = self.steps[positions]
        needed = self.steps <= own.max()
        if not self.fewer:
            rows = self.rows if self.looks_ahead else self._blanked(needed)
            return Frame.of_all(self.lengths.model, rows, positions)
        if self.lengths.model.separate:
            rows = alone(self.rows, positions)
            return Frame(self.lengths.at(rows), rows, np.arange(len(rows)), positions)
        if memory is not None:
            needed &= self.steps >= own.min() - memory
        kept = np.flatnonzero(needed)
        rows = alone(self.rows, kept)
        return Frame(self.lengths.at(rows), rows, np.searchsorted(kept, positions), kept)

    def _blanked(self, needed: np.ndarray) -> Rows:
        found = alone(self.rows, np.where(needed, np.arange(len(needed)), self.steps.argmin()))
        codes = {
            name: self.rows.inputs[name]
            for name in self.lengths.model.indexes
            if name in found.inputs
        }
        return replace(found, inputs=found.inputs | codes, index=self.rows.index)

    def memory(self, theta: np.ndarray, known: np.ndarray) -> int | None:
        """Return after how many steps these draws forget the start of a series, if they do.

        The trial is on a series that is made up from the `known` rows.
        """
        model, steps = self.lengths.model, self.steps
        if model.separate or self.lengths.states or not self.fewer:
            return None
        rng = np.random.default_rng(0)
        rows = _moved(model, alone(self.rows, rng.choice(known, len(steps))), steps >= 0, 1.0, rng)
        theta = theta[:: -(-len(theta) // _MEMORY_DRAWS)]
        longest = 0
        try:
            for function in model.telling:
                whole = function(theta, rows)
                for start in (1, steps.max() // 4):
                    later = np.flatnonzero(steps >= start)
                    same = _are_same(function(theta, alone(rows, later)), whole[:, later], True)
                    longest = max(longest, (steps[later] - start + 1)[~same].max(initial=0))
        except MISFITS:
            return None
        return int(_MEMORY_MARGIN * longest) if longest < steps.max() / 2 else None

    def agree(self, theta: np.ndarray, shorter: Frame, longer: Frame) -> bool:
        """Whether the places of two frames give the same results, at draws for the longer."""
        parameters = longer.model.parameters, shorter.model.parameters
        cut = carried(theta, self.lengths.states, *parameters)
        pairs = zip(shorter.model.telling, longer.model.telling, strict=True)
        for ours, theirs in pairs:
            found, expected = ours(cut, shorter.rows), theirs(theta, longer.rows)
            if (found.shape[1], expected.shape[1]) != (len(shorter.rows), len(longer.rows)):
                return False
            if not _are_same(found[:, shorter.places], expected[:, longer.places]).all():
                return False
        return True


def frames_of(binding: Binding, steps: np.ndarray) -> Frames:
    """Find the plainest form of a model that takes the earlier rows alone, if any does."""
    found = _plainest(binding, steps)
    found.hides_response = hides_response(binding)
    return found


def _plainest(binding: Binding, steps: np.ndarray) -> Frames:
    model, rows = binding.model, binding.all_rows
    theta = separation.probes(binding.parameters)
    ahead = _looks_ahead(binding, theta, steps)
    states = () if ahead else find_states(model, theta, rows, steps)
    for stretched in () if ahead else (True,) if states else (False, True):
        with suppress(*MISFITS):
            lengths = Lengths(binding, _of_later_rows(binding, steps, states), states, stretched)
            frames = Frames(lengths, rows, steps)
            earlier = [np.flatnonzero(steps < cut) for cut in _cuts(steps)]
            if all(
                frames.agree(theta, frames.of(x), Frame.of_all(model, rows, x)) for x in earlier
            ):
                return frames
    return Frames(Lengths(binding, _of_later_rows(binding, steps, ())), rows, steps, False, ahead)


def _cuts(steps: np.ndarray) -> list[int]:
    """Two are neighbours, so that not all fall between the weeks or years that a model pools."""
    first, *others = (max(1, int(share * steps.max())) for share in _CUTS)
    return sorted({first, first + 1, *others})


def _looks_ahead(binding: Binding, theta: np.ndarray, steps: np.ndarray) -> bool:
    """Whether results change with the later rows, or with the responses of their own step."""
    rng = np.random.default_rng(0)
    model, rows = binding.model, binding.all_rows
    before = [function(theta, rows) for function in model.telling]
    for cut, reach in ((x - 1, y) for x in _cuts(steps) for y in (0.0, _FAR, -_FAR)):
        others = _moved(model, rows, steps > cut, reach, rng).inputs
        own = _moved(model, rows, steps >= cut, reach, rng).inputs
        changed = replace(rows, inputs=others | {name: own[name] for name in binding.histories})
        for function, expected in zip(model.telling, before, strict=True):
            with suppress(IndexError):  # a moved value may be no valid index
                if not _are_same(function(theta, changed), expected)[steps <= cut].all():
                    return True
    return False


def _moved(
    model: RowModel, rows: Rows, marked: np.ndarray, reach: float, rng: np.random.Generator
) -> Rows:
    """Give some rows the inputs of others, and move these by up to so many ranges.

    What is never negative stays so, since one invalid parameter spoils every row's likelihood.
    """
    inputs = {}
    for name, values in rows.inputs.items():
        found = values[rng.integers(len(values), size=marked.sum())].astype(float)
        is_real = model.graphs.inputs[model.holders[name]].dtype == "float64"
        if is_real and np.isfinite(values).all():
            width = np.ptp(values.astype(float), axis=0)
            moved = found + reach * np.where(width, width, 1) * rng.random(found.shape)
            found = np.where((moved < 0) & (values.min(axis=0) >= 0), found / _FAR**2, moved)
        inputs[name] = values.astype(float)
        inputs[name][marked] = found
    return replace(rows, inputs=inputs, origin=None)


def _are_same(found: np.ndarray, expected: np.ndarray, finite: bool = False) -> np.ndarray:
    """Mark the rows whose results differ by rounding only, at all draws.

    PyMC gives no row a finite likelihood if one has an invalid parameter. So what is not finite
    tells nothing, unless it has to be.
    """
    tells = np.isfinite(found) & np.isfinite(expected)
    size = np.abs(np.where(tells, expected, 0))
    with np.errstate(all="ignore"):
        close = np.abs(found - expected) <= _ROUNDING * (size + size.mean(axis=1, keepdims=True))
    same = np.where(tells, close, not finite)
    return same.reshape(*same.shape[:2], -1).all(axis=(0, 2))


def follows_positions(model: RowModel, rows: Rows) -> bool:
    """Whether the order of the rows matters."""
    theta, turn = separation.probes(model.parameters), np.roll(np.arange(len(rows)), 1)
    pairs = ((own(theta, alone(rows, turn)), own(theta, rows)[:, turn]) for own in model.telling)
    return not model.separate and not all(_are_same(*pair).all() for pair in pairs)


def _of_later_rows(
    binding: Binding, steps: np.ndarray, states: tuple[State, ...]
) -> frozenset[str]:
    """Name the Potentials and further observed variables that may know of later rows."""
    structure, observations = binding.structure, binding.observations
    is_data = data_test(binding.model, binding.all_rows)
    timed = [structure.free[own.place] for own in states]
    lengths = len(steps), steps.max() + 1

    def knows(outputs: list) -> Iterator[bool]:
        for x in reaching(outputs):
            held = x.data if isinstance(x, Constant) else binding.parameters.feed.get(x, 0)
            shape = np.array(np.shape(held))
            yield x in timed or is_data(x) or any(is_about(shape, n).any() for n in lengths)

    gaps = [own.observed for own in observations.imputed_predictors]
    names = [x.name for x in structure.potentials if any(knows([x]))]
    for own in observations.further:
        if own.rv in gaps or any(knows([*own.rv.owner.inputs, own.holder])):
            names.append(own.name)
    return frozenset(names)
