"""References for a Bambi model that has taken its priors and units from the rows at hand.

The model is built again on the first records of the split, which no bound then counts. Each draw
is a hypothesis of that model too, and is certified as one.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pacbayes_pymc.classes.pymc.bambi.rebuilding import check_repeatable, scaled_to
from pacbayes_pymc.classes.pymc.bambi.units import ChangeOfUnits, check_linear
from pacbayes_pymc.classes.pymc.binding import Binding
from pacbayes_pymc.classes.pymc.guards.provenance import PymcProvenance
from pacbayes_pymc.classes.pymc.references import PymcReferences
from pacbayes_pymc.core.draws import Draws, Sampling
from pacbayes_pymc.core.execution import Seed, lazy
from pacbayes_pymc.core.protocols import PilotClass, References
from pacbayes_pymc.core.provenance import Cause, Obstacle, Provenance
from pacbayes_pymc.core.reference import PilotFits, Reference
from pacbayes_pymc.data import Rows
from pacbayes_pymc.data.split import Split
from pacbayes_pymc.engines.annealer import AnnealedDraws
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.losses import Loss

# So many rows give a standard deviation within about a quarter.
_FEWEST_ROWS = 8
_GROWTH = 1.5
# A reference may subtract the log prior again. Below this, rounding would spoil the difference.
_LEAST_LOG_PRIOR = -1e9


@dataclass(frozen=True, eq=False)
class _InOtherUnits(Reference):
    """A `reference` of the rebuilt model. Without a change of `units`, no draw has mass."""

    reference: Reference
    units: ChangeOfUnits | None

    def log_masses(self, draws: Draws) -> np.ndarray:
        assert isinstance(draws, AnnealedDraws)
        if (units := self.units) is None:
            return np.full(len(draws.theta), -np.inf)
        theta = units(draws.theta)
        names = units.own.parameters.names
        theirs = units.other.factors.log_density(names, theta)
        theirs = np.where(theirs > _LEAST_LOG_PRIOR, theirs, -np.inf)
        ours = units.own.factors.log_density(names, draws.theta)
        log_masses = draws.log_masses + theirs + units.log_jacobian - ours
        moved = replace(draws, theta=theta, log_masses=log_masses, rough=units(draws.rough))
        return self.reference.log_masses(moved)


class _Scaled(NamedTuple):
    """The model on the first `records`."""

    records: int
    units: ChangeOfUnits


@dataclass(eq=False)
class BambiReferences(References):
    """References of the rebuilt model, for the draws of the fit's `binding`.

    Attributes
    ----------
    bambi, read_by
        They return the user's model, and the table as another Bambi model reads it.
    written
        The fit's own. Where the model cannot be built again, they serve for an objective alone.
    """

    draws = AnnealedDraws

    binding: Binding
    bambi: Callable[[], Any]
    read_by: Callable[[Any], Binding]
    written: References
    split: Split
    seed: Seed

    @cached_property
    def scaled(self) -> _Scaled | Obstacle | str:
        """The model on the fewest records that will do, or why there is none.

        Whether they do depends on no later record. So the later ones are still a random sample.
        """
        split = self.split
        try:
            bambi = self.bambi()
            check_repeatable(bambi)
            check_linear(bambi)
            records, model = self._first_to_do(bambi, most=math.ceil(split.record_count / 2))
            units = ChangeOfUnits(bambi, model, self.binding, self.read_by(model))
        except PacBayesError as error:
            return str(error).rstrip(".")
        return PymcProvenance(units.other, split).obstacle or _Scaled(records, units)

    def _first_to_do(self, bambi: Any, most: int) -> tuple[int, Any]:
        records = 1
        while records < most:
            if self.split.first(records).sum() >= _FEWEST_ROWS:
                with suppress(PacBayesError):
                    return records, self._built_on(bambi, records)
            records = math.ceil(_GROWTH * records)
        return most, self._built_on(bambi, most)

    def _built_on(self, bambi: Any, records: int) -> Any:
        return scaled_to(bambi, pd.DataFrame(self.binding.source)[self.split.first(records)])

    def own_prior(self, loss: Loss, thrifty: bool) -> Reference:
        if not isinstance(self.scaled, _Scaled):
            return self.written.own_prior(loss, thrifty)
        units = self.scaled.units
        references = PymcReferences(units.other, self.split, self.seed)
        return _InOtherUnits(references.own_prior(loss, thrifty), units)

    def pilot(self, records: int, sampling: Sampling) -> PilotClass:
        if not isinstance(self.scaled, _Scaled):
            return self.written.pilot(records, sampling)
        bambi = self.bambi()
        model = self._built_on(bambi, max(records, self.scaled.records))
        other = self.read_by(model)
        units = None
        # This reads all rows, so its failure may take mass away, but must choose no other pilot.
        with suppress(PacBayesError):
            units = ChangeOfUnits(bambi, model, self.binding, other)
        return _Pilot(PymcReferences(other, self.split, self.seed).pilot(records, sampling), units)


class _Pilot(PilotClass):
    def __init__(self, rebuilt: PilotClass, units: ChangeOfUnits | None) -> None:
        self.rows, self.predictor, self.engine = rebuilt.rows, rebuilt.predictor, rebuilt.engine
        self._rebuilt = rebuilt
        self._units = units

    def reference(self, fits: PilotFits, loss: Loss) -> Reference | None:
        found = self._rebuilt.reference(fits, loss)
        return found and _InOtherUnits(found, self._units)


class BambiProvenance(Provenance):
    """That of the `written` model, whose knowing the rows is no obstacle once it is rebuilt."""

    def __init__(self, written: PymcProvenance, references: BambiReferences) -> None:
        self._written = written
        self._references = references
        self.shaping_rows = written.shaping_rows
        self.normalised = written.normalised
        self.assumptions = (
            "a Bambi model's formulas, stated priors and levels were fixed without these rows (for "
            "the bound, its default priors and units come from rows that are not counted)",
            *written.assumptions[len(PymcProvenance.assumptions) :],
        )

    @lazy
    def obstacle(self) -> Obstacle | None:
        """Why no theorem covers the rebuilt model either."""
        found = self._written.entangled or self._references.scaled
        if isinstance(found, str):
            text = "Bambi has scaled it to these rows, and it cannot be built again on some of them"
            return Obstacle(Cause.KNOWN_ROWS, f"{text}: {found}")
        return found if isinstance(found, Obstacle) else None

    @lazy
    def uncertified(self) -> np.ndarray | None:
        """The rows that the rebuilt prior knows."""
        found = self._references.scaled
        return self._references.split.first(found.records) if isinstance(found, _Scaled) else None

    def factors(self) -> Mapping[Any, np.ndarray]:
        return self._written.factors()

    def density_obstacle(self, rows: Rows) -> Obstacle | None:
        return self._written.density_obstacle(rows)

    def holdout_obstacle(self, rows: Rows) -> Obstacle | None:
        return self._written.holdout_obstacle(rows)
