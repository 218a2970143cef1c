"""Drawing hyperparameters. A draw is a row of numbers, in which a choice is its position."""

import math
import re
from collections.abc import Mapping
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import scipy
from pytensor.tensor.variable import TensorVariable

from pacbayes_pymc.classes.pymc.interpreter.program import Sampler
from pacbayes_pymc.errors import PacBayesError

# A prior's quantiles come from this many draws. Loading retrains from them, so they must stay.
_QUANTILES = 2000


class Hyperparameters:
    """Each name has a list of choices, or a scalar PyMC distribution."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.names = list(given)
        self._random = {name: own for name, own in given.items() if isinstance(own, TensorVariable)}
        self._choices = {}
        for name, own in given.items():
            if isinstance(own, list | tuple | range | np.ndarray) and len(own):
                self._choices[name] = own.tolist() if isinstance(own, np.ndarray) else list(own)
            elif name not in self._random or own.ndim or own.owner is None:
                raise PacBayesError(
                    f"The hyperparameter {name!r} must be a list of choices, or a scalar "
                    "distribution such as pm.LogNormal.dist(0, 1)."
                )
        self.listed = np.array([name in self._choices for name in self.names], dtype=bool)

    @property
    def description(self) -> list[Any]:
        """The names and choices, by which a saved summary's positions keep their meaning."""
        return [
            [name, *(re.sub(r" at 0x\w+", "", repr(c)) for c in self._choices.get(name, ()))]
            for name in self.names
        ]

    def grid(self, most: int) -> np.ndarray | None:
        """Return every combination, if there are only lists and at most so many."""
        shape = [len(own) for own in self._choices.values()]
        if self._random or math.prod(shape) > most:
            return None
        return np.array(list(np.ndindex(*shape)), dtype=float).reshape(math.prod(shape), len(shape))

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Return draws × names."""
        columns = {name: rng.integers(len(own), size=size) for name, own in self._choices.items()}
        if self._random:
            try:
                drawn = Sampler([], list(self._random.values()))([], {}, size, rng)
            except (NotImplementedError, ValueError, KeyError) as error:
                raise PacBayesError(
                    f"Cannot draw the hyperparameters ({error}). Use proper distributions."
                ) from error
            columns |= dict(zip(self._random, drawn, strict=True))
        return np.array([columns[name] for name in self.names], dtype=float).reshape(-1, size).T

    @cached_property
    def _quantiles(self) -> np.ndarray:
        return np.sort(self.draw(_QUANTILES, np.random.default_rng(0)), axis=0)

    def near(self, draw: np.ndarray, spread: float, rng: np.random.Generator) -> np.ndarray:
        """Jitter a draw's numbers on the normal scale of their own prior, which keeps supports."""
        moved = draw.copy()
        for j in np.flatnonzero(~self.listed):
            own = self._quantiles[:, j]
            below = np.searchsorted(own, draw[j])
            up_to = np.searchsorted(own, draw[j], "right")
            rank = (below + up_to + 1) / (2 * len(own) + 2)
            score = scipy.special.ndtri(rank) + spread * rng.standard_normal()
            place = int(len(own) * scipy.special.ndtr(score))
            moved[j] = own[min(place, len(own) - 1)]
        return moved

    def settings(self, draw: np.ndarray) -> dict[str, Any]:
        """Return what `set_params` takes."""
        found = {}
        for name, value in zip(self.names, draw.tolist(), strict=True):
            if name in self._choices:
                found[name] = self._choices[name][int(value)]
            else:
                found[name] = value if self._random[name].dtype.startswith("float") else int(value)
        return found

    def for_trace(self, draws: np.ndarray) -> dict[str, np.ndarray]:
        """Return each name's numbers. A choice that is no number shows as its position."""
        found = {}
        for name, column in zip(self.names, draws.T, strict=True):
            own = self._choices.get(name)
            if own is None:
                found[name] = column.astype(self._random[name].dtype)
            elif all(isinstance(choice, Real) for choice in own):
                found[name] = np.array(own, dtype=float)[column.astype(int)]
            else:
                found[name] = column.astype(int)
        return found
