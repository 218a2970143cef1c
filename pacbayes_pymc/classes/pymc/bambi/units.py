"""The same hypotheses in the units of a Bambi model that was built on other rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.classes.pymc.bambi import design, expressions
from pacbayes_pymc.classes.pymc.bambi.plain_model import CENTRED, plain_model_of
from pacbayes_pymc.classes.pymc.binding import Binding
from pacbayes_pymc.errors import PacBayesError, listing

_PROBES_PER_COLUMN = 50
_TRIAL_DRAWS = 5
# Relative to a column's size, and to a log-likelihood that sums several columns.
_ROUNDING = 1e-9
_SUMMED_ROUNDING = 1e-6


@dataclass(frozen=True, eq=False)
class _Linear:
    """The `matrix` takes one formula's coefficients to the other model's. Each has a `label`."""

    labels: np.ndarray
    matrix: np.ndarray

    @property
    def changed(self) -> list[str]:
        differs = (self.matrix != np.eye(len(self.matrix))).any(axis=1)
        return list(dict.fromkeys(self.labels[differs].tolist()))


class ChangeOfUnits:
    """Maps parameters of the `own` binding to those of the `other` with the same predictions.

    Where there is no such map, the error gives the reason, as a clause to follow "because".
    """

    def __init__(self, bambi: Any, rebuilt: Any, own: Binding, other: Binding) -> None:
        self.own = own
        self.other = other
        self._maps = list(_maps(bambi, rebuilt))
        model = own.pymc_model
        changed = [name for one in self._maps for name in one.changed]
        free = [x for x in own.factors.replaceable if model.rvs_to_transforms[model[x]] is None]
        if bounded := [name.removesuffix(CENTRED) for name in changed if name not in free]:
            raise PacBayesError(
                f"the prior of {listing(bounded)} is bounded or unnormalised, and so tied to its "
                "units (give it a normal prior, or centre and scale with fixed numbers)"
            )
        if not (np.array_equal(own.parameters.labels, other.parameters.labels) and self._agrees()):
            raise PacBayesError("it would be another model there (compute its columns beforehand)")

    def _agrees(self) -> bool:
        theta = np.nan_to_num(self.own.parameters.draw(_TRIAL_DRAWS, np.random.default_rng(0)))
        pairs = (self.own, theta), (self.other, self(theta))
        with np.errstate(all="ignore"):
            ours, theirs = (x.model.log_likelihood(at, x.rows) for x, at in pairs)
        return np.allclose(ours, theirs, _SUMMED_ROUNDING, _SUMMED_ROUNDING, equal_nan=True)

    @property
    def log_jacobian(self) -> float:
        """The log determinant. A response with several categories has a set of slopes for each."""
        columns = self.own.factors.columns
        return sum(
            columns(one.labels).sum() / len(one.labels) * np.linalg.slogdet(one.matrix)[1]
            for one in self._maps
        )

    def __call__(self, theta: np.ndarray) -> np.ndarray:
        """Return the other model's parameters. Those that change have no transform."""
        values = self.own.parameters.constrain(theta)
        found = theta.copy()
        for one in self._maps:
            widths = {name: (one.labels == name).sum() for name in one.labels.tolist()}
            stacked = np.hstack([values[x].reshape(len(theta), n, -1) for x, n in widths.items()])
            for name in one.changed:
                moved = one.matrix[one.labels == name] @ stacked
                found[:, self.own.factors.columns([name])] = moved.reshape(len(theta), -1)
        return found


def check_linear(bambi: Any) -> None:
    """Refuse a transform whose constants no linear map of the common terms can make up for."""
    common = {id(x) for term in design.terms_of(bambi, "common") for x in term.term.components}
    for own in filter(expressions.has_state, design.components(bambi)):
        if id(own) not in common or expressions.wraps_state(own):
            raise _other_functions([own.name])


def _other_functions(names: list[str]) -> PacBayesError:
    return PacBayesError(
        f"{listing(names)} would give other functions there (centre and scale with fixed numbers, "
        "as in I((x - 50) / 10))"
    )


def _maps(bambi: Any, rebuilt: Any) -> Iterator[_Linear]:
    """Yield for each formula: undo its centring, change its basis, and centre as the other does."""
    theirs = design.predicted_parameters(rebuilt)
    for name, ours in design.predicted_parameters(bambi).items():
        if not ours.common_terms:
            continue
        terms = ours.common_terms.values()
        labels = [design.label_of(x) for x in terms for _ in range(x.data[0].size)]
        is_centred = design.is_centred(bambi, ours)
        if ours.intercept_term:
            labels.insert(0, design.label_of(ours.intercept_term) + CENTRED * is_centred)
        matrix = _change_of_basis(ours, theirs[name], plain_model_of(bambi).rows, len(labels))
        if is_centred:
            matrix[:, 1:] -= np.outer(matrix[:, 0], _centres(ours))
            matrix[0] += _centres(theirs[name]) @ matrix[1:]
        yield _Linear(np.array(labels), matrix)


def _centres(parameter: Any) -> np.ndarray:
    return np.column_stack([term.data for term in parameter.common_terms.values()]).mean(axis=0)


def _change_of_basis(ours: Any, theirs: Any, rows: pd.DataFrame, width: int) -> np.ndarray:
    """Solve their columns · matrix = our columns, before centring.

    That must hold for new rows too. So it is solved on rows whose values are combined at random,
    in which no column follows others by accident.
    """
    parts = [own for term in ours.common_terms.values() for own in term.term.components]
    if not (learned := [own.name for own in parts if expressions.has_state(own)]):
        return np.eye(width)
    rng = np.random.default_rng(0)
    distinct = {name: x.drop_duplicates().array for name, x in rows.items()}
    size = _PROBES_PER_COLUMN * width
    probes = pd.DataFrame(
        {name: x[rng.integers(len(x), size=size)] for name, x in distinct.items()}
    )
    both = np.array([_columns(own, rows, probes) for own in (ours, theirs)])
    both = both[:, np.isfinite(both).all(axis=(0, 2))]
    sizes = np.linalg.norm(both, axis=1, keepdims=True)
    target, basis = both / np.where(sizes > 0, sizes, 1)
    matrix, _, rank, _ = np.linalg.lstsq(basis, target, rcond=_ROUNDING)
    is_fixed = any(len(distinct[x]) == 1 for own in parts for x in own.var_names if x in distinct)
    if is_fixed or rank < width or np.abs(basis @ matrix - target).max() > _ROUNDING:
        raise _other_functions(list(dict.fromkeys(learned)))
    # What only rounding has moved stays as it is.
    still = np.abs(matrix - np.eye(width)) < _ROUNDING
    matrix = np.where(still, np.eye(width), matrix)
    return matrix * sizes[0] / sizes[1].T


def _columns(parameter: Any, rows: pd.DataFrame, probes: pd.DataFrame) -> np.ndarray:
    terms = (expressions.settled(term.term, rows) for term in parameter.common_terms.values())
    with np.errstate(all="ignore"):
        columns = [term.eval_new_data(probes) for term in terms]
    return np.column_stack([np.ones(len(probes))] * bool(parameter.intercept_term) + columns)
