"""Classes as a stream reads them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.ensemble import bind
from pacbayes_pymc.core.predictor import energies, has_point_mass
from pacbayes_pymc.core.protocols import ClassWithData, Specification, naming
from pacbayes_pymc.core.provenance import Cause
from pacbayes_pymc.core.stream import Stream, Translator
from pacbayes_pymc.data import Fingerprint, Rows, Table
from pacbayes_pymc.data.overlap.repeats import count_shared
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.losses import Loss
from pacbayes_pymc.tuning.scale import checked_loss

ONE_ROW = pd.RangeIndex(1)
# So many draws from the prior show whether a likelihood has a point mass.
_TRIALS = 8
# The example rows are not the stream's, so they may well have shaped the priors. And a stream's
# bound allows for earlier responses among the predictors.
_HARMLESS = (Cause.KNOWN_ROWS, Cause.COPIED_RESPONSE)


def require_row(x: Any) -> None:
    """Refuse anything but one row's values by name."""
    if not isinstance(x, Mapping | pd.Series):
        raise PacBayesError(
            f"x must be a dict of one row's values, but is of type {type(x).__name__}."
        )


@dataclass(frozen=True, eq=False)
class StreamedClass:
    """One class of a stream. All classes' inputs travel in one `Rows`, its own under `prefix`."""

    name: str
    prefix: str
    with_data: ClassWithData
    stream: Stream
    translate: Translator | None

    def own(self, rows: Rows) -> Rows:
        """Return the rows as this class reads them."""
        inputs = {
            name.removeprefix(self.prefix): values
            for name, values in rows.inputs.items()
            if name.startswith(self.prefix)
        }
        return Rows(inputs, rows.response, rows.index)

    def read(self, x: Any) -> Rows:
        """Check and convert the predictors of many rows, without the prefix."""
        given = self.translate(x, False) if self.translate else x
        return self.with_data.predictor.read(Table(given), response=False)

    def read_one(self, x: Any) -> dict[str, np.ndarray]:
        """Return those of one row."""
        given = self.translate(x, True) if self.translate else x
        if (found := self.stream.read_one(given)) is not None:
            return found
        return self.with_data.predictor.read(Table.of_row(given), response=False).inputs

    def predict(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        """Return hypotheses × rows of predictions."""
        return self.with_data.predictor.predict(theta, self.own(rows))

    def predict_and_score(self, theta: np.ndarray, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Return the predictions and the log-likelihoods, in one pass."""
        return self.stream.predict_and_score(theta, self.own(rows))

    def measure(self) -> str:
        """Say what the likelihood is for. Rows are yet to come, so only 0 can be tried."""
        own = self.with_data
        with naming(self.name):
            own.data.check_weighable()
        if own.outcome.discrete:
            return "counts"
        theta = self.stream.prior_draws(_TRIALS, np.random.default_rng(0))

        def log_likelihood(y: np.ndarray) -> np.ndarray:
            return own.predictor.log_likelihood(theta, replace(own.rows, response=y))

        has_zeros = has_point_mass(log_likelihood, np.zeros(len(own.rows))).any()
        return "amounts with exact zeros" if has_zeros else "measurements"

    def log_factors(self, theta: np.ndarray, row: Rows, loss: Loss | None) -> np.ndarray:
        """Return each hypothesis's log-likelihood of one row, or minus its loss."""
        return -energies(self.with_data.predictor, theta, self.own(row), loss)[:, 0]


class Streamed:
    """The rows that a class holds are mere examples, which give its inputs their shapes.

    `joined` has, by class, what later rows have added to those examples.
    """

    def __init__(
        self,
        named: Mapping[str, Specification],
        examples: Table | None = None,
        joined: Mapping[str, Any] | None = None,
    ) -> None:
        self.joined = dict(joined or {})
        self.classes: list[StreamedClass] = []
        alone = []
        for place, (name, specification) in enumerate(named.items()):
            translate = None
            with naming(name):
                if formula := specification._for_streams():
                    if examples is None:
                        raise PacBayesError("This learner takes a PyMC model. Use OnlineGibbs.")
                    specification, translate = formula.model(examples, self.joined.get(name))
            alone.append(bind({name: specification}, None))
            own = alone[-1].first
            assert own.stream is not None
            with naming(name):
                own.stream.check()
            self.classes.append(StreamedClass(name, f"{place} ", own, own.stream, translate))
        counts = {len(own.outcome.labels or ()) for own in alone}
        if len(counts) > 1:
            raise PacBayesError("The classes have different kinds of response.")
        self.label_count = counts.pop() or None
        self._example = alone[0]
        self.discrete = self._example.outcome.discrete
        self._shaping = [own.with_data.earlier_rows() for own in self.classes]

    @cached_property
    def _measures(self) -> dict[str, str]:
        return {own.name: own.measure() for own in self.classes}

    def check_one_measure(self) -> None:
        """Refuse classes whose likelihoods cannot be compared."""
        if len(self.classes) > 1 and len(set(self._measures.values())) > 1:
            kinds = ", ".join(f"{name!r} for {own}" for name, own in self._measures.items())
            raise PacBayesError(
                f"A stream cannot weigh probabilities against densities, but has {kinds}. Give all "
                'classes one kind of likelihood, or pass temper="loss".'
            )

    def checked_loss(self, loss: Loss | None) -> Loss:
        """Return the loss to certify, once it is known to suit the kind of response."""
        return checked_loss(self._example, loss, with_rows=False)

    @property
    def obstacle(self) -> str | None:
        """Why the first prior may know rows that are still to come, if it may."""
        for own in self.classes:
            obstacle = own.with_data.provenance.obstacle
            if obstacle and obstacle.cause not in _HARMLESS:
                return f"in class {own.name!r} {obstacle}"
        return None

    def known_to_prior(self, rows: Rows, level: float) -> int:
        """Count the rows that have also shaped a class's prior."""
        return max(
            count_shared(Fingerprint.of(own.own(rows)), shaping, level)
            for own, shaping in zip(self.classes, self._shaping, strict=True)
        )

    def read(self, x: Any, single: bool) -> Rows:
        """Check and convert the predictors of one row or of many."""
        if single:
            require_row(x)
        inputs: dict[str, np.ndarray] = {}
        for own in self.classes:
            rows = Rows(own.read_one(x), None, ONE_ROW) if single else own.read(x)
            inputs |= {own.prefix + name: values for name, values in rows.inputs.items()}
        return Rows(inputs, None, rows.index)

    def check_responses(self, y: np.ndarray) -> None:
        """Refuse fractions where the likelihood is for whole numbers."""
        if self.discrete and (y != np.round(y)).any():
            raise PacBayesError(
                "The likelihood is for whole numbers, but the response is a fraction."
            )

    def layout(self) -> list[Any]:
        """Describe the classes, so that a file can recognise them."""
        return [(own.name, own.stream.labels.tolist()) for own in self.classes]
