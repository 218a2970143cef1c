"""PyMC classes as a stream reads them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging import fitting
from pacbayes_pymc.averaging.average import Ensemble
from pacbayes_pymc.classes.pymc.model.separation import COPIED_RESPONSE, SHAPED_BY_THEM
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.protocols import Candidate, Sampling, Specification, naming
from pacbayes_pymc.data import Fingerprint, Rows, Table
from pacbayes_pymc.data.repeats import count_shared
from pacbayes_pymc.errors import PacBayesError

ONE_ROW = pd.RangeIndex(1)


class Streamed:
    """The rows that a model holds serve only to give its containers their shapes.

    All classes' inputs travel in one `Rows`, each under its class's position and its own name.
    """

    def __init__(self, named: Mapping[str, Specification], weights: np.ndarray) -> None:
        candidates: dict[str, Candidate] = {}
        self.bindings = []
        for name, specification in named.items():
            with naming(name):
                if not specification._holds_rows:
                    raise PacBayesError(
                        "Online learners take PyMC classes. For a formula, use "
                        "pb.Subsets(formula).to_pymc(earlier_rows)."
                    )
            candidates |= fitting.bind(
                {name: specification}, None, weights[:1], Sampling(8, 1, Seed(0))
            ).candidates
            with naming(name):
                self.bindings.append(candidates[name].for_streams())
        self.ensemble = Ensemble(candidates, weights)
        # The rows that a model holds come first. They have shaped nothing.
        self._shaping = [candidate.seen()[1:] for candidate in candidates.values()]
        if len({c.outcome.labels and len(c.outcome.labels) for c in candidates.values()}) > 1:
            raise PacBayesError("The classes have different kinds of response.")

    @property
    def obstacle(self) -> str | None:
        """Why the first prior may know rows that are still to come, if it may."""
        # The rows that a model holds are not the stream's, so they may well have shaped its priors.
        # And a stream's bound allows for earlier responses among the predictors.
        candidates = self.ensemble.candidates.items()
        harmless = (SHAPED_BY_THEM, COPIED_RESPONSE)
        return next(
            (
                f"in class {name!r} {c.obstacle}"
                for name, c in candidates
                if c.obstacle and not c.obstacle.startswith(harmless)
            ),
            None,
        )

    def known_to_prior(self, rows: Rows, level: float) -> int:
        """Count the rows that have also shaped a class's prior."""
        return max(
            count_shared(Fingerprint.of(self.own(rows, place)), shaping, level)
            for place, shaping in enumerate(self._shaping)
        )

    def read(self, x: Any, single: bool) -> Rows:
        """Check and convert the predictors of one row or of many."""
        if single and not isinstance(x, Mapping | pd.Series):
            raise PacBayesError(
                f"x must be a dict of one row's values, but is of type {type(x).__name__}."
            )
        inputs: dict[str, np.ndarray] = {}
        index = ONE_ROW
        for place, binding in enumerate(self.bindings):
            if (own := binding.read_one(x) if single else None) is None:
                rows = binding.read(
                    Table({k: [v] for k, v in x.items()} or {"": [0]} if single else x),
                    response=False,
                )
                own, index = rows.inputs, rows.index
            inputs |= {f"{place} {name}": values for name, values in own.items()}
        return Rows(inputs, None, index)

    @staticmethod
    def own(rows: Rows, place: int) -> Rows:
        """Return the rows as one class reads them."""
        prefix = f"{place} "
        inputs = {
            name.removeprefix(prefix): x
            for name, x in rows.inputs.items()
            if name.startswith(prefix)
        }
        return Rows(inputs, rows.response, rows.index)

    def check_responses(self, y: np.ndarray) -> None:
        """Refuse fractions where the likelihood is for whole numbers."""
        if self.ensemble.outcome.discrete and (y != np.round(y)).any():
            raise PacBayesError(
                "The likelihood is for whole numbers, but the response is a fraction."
            )

    def layout(self) -> list[Any]:
        """Describe the classes, so that a file can recognise them."""
        return [
            (name, b.parameters.labels.tolist())
            for name, b in zip(self.ensemble.candidates, self.bindings, strict=True)
        ]
