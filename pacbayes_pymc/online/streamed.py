"""PyMC classes as a stream reads them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.ensemble import Ensemble, bind
from pacbayes_pymc.core.draws import Sampling
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.protocols import BoundClass, Specification, naming
from pacbayes_pymc.core.provenance import Cause
from pacbayes_pymc.data import Fingerprint, Rows, Table
from pacbayes_pymc.data.repeats import count_shared
from pacbayes_pymc.errors import PacBayesError

ONE_ROW = pd.RangeIndex(1)


class Streamed:
    """The rows that a model holds serve only to give its containers their shapes.

    All classes' inputs travel in one `Rows`, each under its class's position and its own name.
    """

    def __init__(self, named: Mapping[str, Specification], weights: np.ndarray) -> None:
        classes: dict[str, BoundClass] = {}
        self.bindings = []
        for name, specification in named.items():
            with naming(name):
                streamed = specification._for_streams()
            alone = bind({name: streamed}, None, weights[:1], Sampling(8, 1, Seed(0)))
            classes[name] = alone.first
            with naming(name):
                self.bindings.append(alone.first.stream.checked())
        self.ensemble = Ensemble(classes, weights, alone.split)
        # The rows that a model holds have shaped nothing.
        self._shaping = [own.earlier_rows() for own in classes.values()]
        if len({c.outcome.labels and len(c.outcome.labels) for c in classes.values()}) > 1:
            raise PacBayesError("The classes have different kinds of response.")

    @property
    def obstacle(self) -> str | None:
        """Why the first prior may know rows that are still to come, if it may."""
        # The rows that a model holds are not the stream's, so they may well have shaped its priors.
        # And a stream's bound allows for earlier responses among the predictors.
        harmless = (Cause.KNOWN_ROWS, Cause.COPIED_RESPONSE)
        for name, own in self.ensemble.classes.items():
            if (obstacle := own.provenance.obstacle) and obstacle.cause not in harmless:
                return f"in class {name!r} {obstacle}"
        return None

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
            for name, b in zip(self.ensemble.classes, self.bindings, strict=True)
        ]
