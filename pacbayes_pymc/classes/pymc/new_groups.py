"""Predictions for groups that have no parameters, whose effects are drawn from their population.

A variable holds the groups' effects if they can trade places in it: with the codes changed to
match, neither the prior nor any row notices. A new group then borrows a place in a fresh draw of
those variables, given all the others.
"""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import combinations, islice

import numpy as np
import pandas as pd
from pytensor.tensor.variable import TensorVariable

from pacbayes_pymc.classes.pymc.caching import built_for_each, built_once
from pacbayes_pymc.classes.pymc.distributions.kinds import kind_of
from pacbayes_pymc.classes.pymc.graph.row_model import Evaluate, RowModel, alone
from pacbayes_pymc.classes.pymc.inputs.containers import Containers
from pacbayes_pymc.classes.pymc.interpreter.dependence import reaching
from pacbayes_pymc.classes.pymc.interpreter.program import agree
from pacbayes_pymc.data import Rows, blocks
from pacbayes_pymc.errors import PacBayesError

# The effects are sought among at most so many sets of variables, the smallest first.
_MOST_TRIALS = 500
# They are tried at so many mild parameter values, of this spread.
_PROBES = 3
_MILD = 0.5


class Populations:
    """The effects of each container of group codes, and those of single rows."""

    def __init__(self, model: RowModel, training: Rows, containers: Containers) -> None:
        self._model = model
        self._rows = training
        self._parameters = model.parameters
        self._containers = containers
        self._factors = [x for x in model.indexes if x in containers.needed]

    @built_once
    def _probes(self) -> np.ndarray:
        parameters = self._parameters
        rng = np.random.default_rng(0)
        drawn = np.nan_to_num(parameters.draw(_PROBES, rng))
        return np.where(parameters.discrete, drawn, rng.normal(0, _MILD, drawn.shape))

    @built_for_each
    def _level_count(self, name: str) -> int:
        """Return the first code that has no parameters. It is the length of some axis."""
        codes = self._rows.inputs[name]
        natural = self._parameters.constrain(self._probes).values()
        for length in sorted({own for x in natural for own in x.shape[1:] if own > codes.max()}):
            inputs = self._rows.inputs | {name: np.full_like(codes, length)}
            try:
                self._model.telling[-1](self._probes[:1], replace(self._rows, inputs=inputs))
            except IndexError:
                return length
        return int(codes.max()) + 1

    def _unseen(self, rows: Rows) -> dict[str, np.ndarray]:
        """Return, for each container that has any, which of its codes are of new groups."""
        found = {}
        for name in self._factors:
            codes = rows.inputs.get(name)
            known = self._rows.inputs[name]
            if codes is not None and (codes.max() > known.max() or codes.min() < 0 <= known.min()):
                found[name] = (codes >= self._level_count(name)) | (codes < min(0, known.min()))
        return {name: unseen for name, unseen in found.items() if unseen.any()}

    @built_for_each
    def _effects_of(self, name: str | None) -> tuple[TensorVariable, ...]:
        """Return the effects of a container's groups, or without a name those of the rows."""
        effects = self._row_effects() if name is None else self._group_effects(name)
        if set(effects) & set(reaching(self._model.structure.potentials)):
            raise PacBayesError(
                "A Potential reads the groups' effects, so their prior is not their population. "
                "Write it as a distribution, or give the new groups places in the model."
            )
        return effects

    def _group_effects(self, name: str) -> tuple[TensorVariable, ...]:
        rows = self._rows
        codes = rows.inputs[name].astype(int)

        def recoded(order: np.ndarray) -> Rows:
            return replace(rows, inputs=rows.inputs | {name: np.argsort(order)[codes]})

        found = self._search(self._level_count(name), recoded, moves_rows=False)
        if found is None or codes.ndim > 1:
            raise PacBayesError(
                f"The groups of {name!r} have no population to draw a new one from: their effects "
                "depend on each other, on an array with one value for each group, or on another "
                "container. Give the new groups places in the model before fitting it, or give a "
                "group's predictors and outer groups for each row."
            )
        return found

    def _row_effects(self) -> tuple[TensorVariable, ...]:
        rows = self._rows
        found = self._search(len(rows), lambda order: alone(rows, order), moves_rows=True)
        if found is None:
            raise PacBayesError(
                "The rows' own variables depend on each other, as in a GP or a random walk, so a "
                "new row has no population to draw from. Predict by PyMC's own means, with "
                "pm.sample_posterior_predictive on fit.traces."
            )
        for own in self._model.structure.observations.further:
            if set(found) & set(reaching([own.rv])):
                raise PacBayesError(
                    f"{own.name!r} tells of each row's own variable, so a draw from the population "
                    "would ignore it. Add the new rows to the model, with NaN as their response, "
                    "and read their draws in the trace."
                )
        return found

    def _search(
        self, length: int, reorder: Callable[[np.ndarray], Rows], moves_rows: bool
    ) -> tuple[TensorVariable, ...] | None:
        order = np.random.default_rng(0).permutation(length)
        order[order.copy()] = np.roll(order, 1)  # one cycle, so that nothing keeps its place
        rows = reorder(order)
        model = self._for_rows(rows) if moves_rows else self._model
        expected = self._results(self._model, self._probes, self._rows)
        expected[1:] = [own[:, order] if moves_rows else own for own in expected[1:]]
        probes = self._parameters.constrain(self._probes)
        # The axes of this length, along which a prior's elements are independent.
        candidates = [
            (rv, axis)
            for rv in self._model.structure.free
            for axis, own in enumerate(probes[rv.name].shape[1:])
            if own == length
            and (axis < rv.ndim - rv.owner.op.ndim_supp or kind_of(rv) == "ZeroSumNormal")
        ]
        trials = (x for n in range(len(candidates)) for x in combinations(candidates, n + 1))
        for axes in islice(trials, _MOST_TRIALS):
            natural = dict(probes)
            for rv, axis in axes:
                natural[rv.name] = natural[rv.name].take(order, axis + 1)
            found = self._results(model, model.parameters.unconstrain(natural), rows)
            if all(map(agree, found, expected)):
                return tuple(rv for rv, _ in axes)
        return None

    @staticmethod
    def _results(model: RowModel, theta: np.ndarray, rows: Rows) -> list[np.ndarray]:
        parameters = model.parameters
        values = parameters.split(theta)
        totals = (parameters.graphs.total(*terms) for terms in parameters.graphs.log_prior)
        parts = [total.value(values, parameters.feed)[0] for total in totals]
        return [np.array(parts), *(function(theta, rows) for function in model.telling)]

    def _for_rows(self, rows: Rows) -> RowModel:
        """Return the model with priors that read these rows, of which there are as many."""
        parameters = copy.copy(self._parameters)
        parameters.feed = self._containers.feed(rows.inputs, len(rows), parameters.graphs.as_real)
        return replace(self._model, parameters=parameters)

    def evaluate(
        self, function: Evaluate, theta: np.ndarray, rows: Rows, seed: int | None = None
    ) -> np.ndarray:
        """Evaluate a function of draws and rows, some of which may be of new groups.

        Without a `seed`, each draw has one set of effects for all new groups. That is right for
        each group by itself, and makes a row's result independent of the other rows.
        """
        if not self._model.row_effects:
            return self._by_group(function, theta, rows, seed)
        size = len(self._rows)
        parts = []
        for part in blocks(len(rows), 1, size):
            positions = np.arange(len(rows))[part]
            padded = alone(rows, np.resize(positions, size))
            model = self._for_rows(self._borrowing(padded, self._unseen(padded), seed)[0])
            rng = np.random.default_rng([seed or 0, part.start])
            fresh = model.parameters.redrawn(theta, self._effects_of(None), rng)
            parts.append(self._by_group(function, fresh, padded, seed)[:, : len(positions)])
        return np.concatenate(parts, axis=1)

    def _borrowing(
        self, rows: Rows, unseen: Mapping[str, np.ndarray], seed: int | None
    ) -> tuple[Rows, np.ndarray]:
        """Return the rows with known codes, and rows × containers of the redraws that they use."""
        inputs = dict(rows.inputs)
        turns = np.zeros((len(rows), len(unseen)), dtype=int)
        for place, (name, new) in enumerate(unseen.items()):
            self._effects_of(name)
            numbers = pd.factorize(inputs[name][new])[0] * (seed is not None)
            inputs[name] = inputs[name].copy()
            turns[new, place], inputs[name][new] = np.divmod(numbers, self._level_count(name))
            turns[new, place] += 1
        return replace(rows, inputs=inputs, origin=None, new_groups=False), turns

    def _by_group(
        self, function: Evaluate, theta: np.ndarray, rows: Rows, seed: int | None
    ) -> np.ndarray:
        unseen = self._unseen(rows)
        if not unseen:
            return function(theta, replace(rows, new_groups=False))
        known, turns = self._borrowing(rows, unseen, seed)
        patterns, which = np.unique(turns, axis=0, return_inverse=True)
        parts = []
        for number, pattern in enumerate(patterns):
            fresh = theta
            for name, turn in zip(unseen, pattern, strict=True):
                if turn:
                    rng = np.random.default_rng([seed or 0, 1 + self._factors.index(name), turn])
                    fresh = self._parameters.redrawn(fresh, self._effects_of(name), rng)
            parts.append(function(fresh, known.take(which == number)))
        return np.concatenate(parts, axis=1)[:, np.argsort(np.argsort(which, kind="stable"))]
