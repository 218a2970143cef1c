"""Classes, their posteriors and their weights, evaluated on rows a block at a time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.core.protocols import Candidate, Posterior, Tempering, naming
from pacbayes_pymc.core.weights import normalise
from pacbayes_pymc.data import Outcome, Rows, Table, blocks
from pacbayes_pymc.losses import Loss

ByClass = Mapping[str, Rows]
_NEGLIGIBLE = 1e-16


class OwnData(dict[str, Any]):
    """Data by class, for classes that give one name to different containers."""


def table_for(name: str, data: object) -> Table:
    """Return the table that one class reads."""
    return Table(data[name] if isinstance(data, OwnData) else data)


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The classes of an average before any is fitted, with prior weights that sum to 1.

    `records` numbers the record of each row of the table, if some rows are copies.
    """

    candidates: dict[str, Candidate]
    prior_weights: np.ndarray
    records: np.ndarray | None = None

    @property
    def first(self) -> Candidate:
        """Any of the classes. They share their rows and their response."""
        return next(iter(self.candidates.values()))

    @property
    def outcome(self) -> Outcome:
        """The kind of response."""
        return self.first.outcome

    @property
    def rows(self) -> ByClass:
        """The training rows, as each class reads them."""
        return {name: candidate.rows for name, candidate in self.candidates.items()}

    @cached_property
    def _reserved(self) -> np.ndarray:
        return np.any([candidate.reserved for candidate in self.candidates.values()], axis=0)

    @cached_property
    def certified_rows(self) -> ByClass:
        """The training rows that shaped no class's prior."""
        return take(self.rows, ~self._reserved) if self._reserved.any() else self.rows

    @cached_property
    def has_ties(self) -> bool:
        """Whether some records are equal to every class, and were taken for distinct."""
        rows = self.first.given_rows
        if len(pd.unique(rows.y)) == len(rows):
            return False
        hashes = sum(own.fingerprint(own.given_rows).keyed for own in self.candidates.values())
        count = len(rows) if self.records is None else self.records.max() + 1
        return bool(len(pd.unique(hashes)) < count)

    @property
    def certified_records(self) -> np.ndarray | None:
        """The record of each of `certified_rows`, if some rows are copies."""
        if self.records is None:
            return None
        return self.records[self.first.positions][~self._reserved]

    def read(self, data: object, response: bool) -> ByClass:
        """Check and convert the user's rows; None means the training rows."""
        if data is None:
            return self.rows
        found = {}
        for name, candidate in self.candidates.items():
            with naming(name):
                found[name] = candidate.read(table_for(name, data), response)
        return found

    def preview(self, tempering: Tempering) -> "Average":
        """Return a rough average, to guide a choice."""
        posteriors = {}
        for name, candidate in self.candidates.items():
            with naming(name):
                posteriors[name] = candidate.preview(tempering)
        return Average(self, tempering, posteriors)


def take(rows: ByClass, which: object) -> ByClass:
    """Select the same rows for every class."""
    return {name: own.take(which) for name, own in rows.items()}


def any_of(rows: ByClass) -> Rows:
    """Return one class's rows, for the response and the index that all share."""
    return next(iter(rows.values()))


@dataclass(frozen=True, eq=False)
class Share:
    """One class's draws, with their weights and prior masses in the whole average."""

    name: str
    candidate: Candidate
    theta: np.ndarray
    weights: np.ndarray
    log_masses: np.ndarray


@dataclass(frozen=True, eq=False)
class Average:
    """The posterior over classes and their parameters."""

    ensemble: Ensemble
    tempering: Tempering
    posteriors: dict[str, Posterior]

    @cached_property
    def weights(self) -> np.ndarray:
        """The classes' weights, proportional to prior weight times Z."""
        if len(self.posteriors) == 1:  # ln Z may take time, and is not needed
            return np.ones(1)
        log_normalizers = np.array([p.log_normalizer for p in self.posteriors.values()])
        with np.errstate(divide="ignore"):
            return normalise(np.log(self.ensemble.prior_weights) + log_normalizers)

    @property
    def weight_errors(self) -> np.ndarray:
        """The weights' Monte Carlo standard errors, by the delta method."""
        errors = np.array([posterior.error for posterior in self.posteriors.values()])
        slopes = np.diag(self.weights) - np.outer(self.weights, self.weights)
        return np.sqrt(np.square(slopes) @ np.square(errors))

    @cached_property
    def shares(self) -> list[Share]:
        """The draws that count. Predictions and certificates both rest on exactly these."""
        shares = []
        for name, weight, prior in zip(
            self.posteriors, self.weights, self.ensemble.prior_weights, strict=True
        ):
            if weight > _NEGLIGIBLE:
                draws = self.posteriors[name].draws
                kept = draws.weights > 0
                masses = draws.log_masses[kept] + np.log(prior)
                candidate = self.ensemble.candidates[name]
                shares.append(
                    Share(name, candidate, draws.theta[kept], weight * draws.weights[kept], masses)
                )
        return shares

    @cached_property
    def draw_weights(self) -> np.ndarray:
        """The weights of all shares' draws, in order."""
        return np.concatenate([share.weights for share in self.shares])

    def blocks(self, rows: ByClass) -> Iterator[ByClass]:
        """Cut rows into blocks for which all draws' predictions fit in a little memory."""
        width = len(self.draw_weights) * self.ensemble.outcome.width
        return (take(rows, part) for part in blocks(len(any_of(rows)), width))

    def predictions(self, rows: ByClass) -> np.ndarray:
        """Return all draws × rows of predictions. Call it on a block."""
        return np.concatenate([s.candidate.predict(s.theta, rows[s.name]) for s in self.shares])

    def mean(self, rows: ByClass) -> np.ndarray:
        """Return the averaged prediction; exactly, for a class that knows its posterior mean."""
        parts = [
            weight * class_mean(self.ensemble.candidates[name], posterior, rows[name])
            for (name, posterior), weight in zip(self.posteriors.items(), self.weights, strict=True)
            if weight > _NEGLIGIBLE
        ]
        return np.sum(parts, axis=0)

    def row_losses(self, rows: ByClass, loss: Loss) -> np.ndarray:
        """Return the draws' mean loss on each row. An undefined prediction has the worst, 1."""
        parts = []
        for block in self.blocks(rows):
            losses = loss._of_draws(self.predictions(block), any_of(block).y)
            parts.append(self.draw_weights @ np.fmin(losses, 1.0))
        return np.minimum(np.concatenate(parts), 1.0)

    def risk(self, rows: ByClass, loss: Loss) -> float:
        """Return the draws' mean loss."""
        return float(self.row_losses(rows, loss).mean())

    @property
    def kl(self) -> float:
        """Σ ρ ln(ρ/p) over the draws, which takes the place of the KL in every bound."""
        log_masses = np.concatenate([share.log_masses for share in self.shares])
        kl = float(self.draw_weights @ (np.log(self.draw_weights) - log_masses))
        return max(0.0, kl) if np.isfinite(kl) else np.inf


def class_mean(candidate: Candidate, posterior: Posterior, rows: Rows) -> np.ndarray:
    """Return one class's posterior mean prediction."""
    if (centre := posterior.centre) is not None:
        theta, weights = centre[None], np.ones(1)
    else:
        kept = posterior.draws.weights > 0
        theta, weights = posterior.draws.theta[kept], posterior.draws.weights[kept]
    parts = blocks(len(rows), len(theta) * candidate.outcome.width)
    return np.concatenate(
        [np.tensordot(weights, candidate.predict(theta, rows.take(part)), 1) for part in parts]
    )
