"""Reweighting all classes' particles row by row, and deciding when to renew them.

The state holds

- ``theta``, each class's particles, and ``log_weights``, as classes × particles;
- ``kept``, the rows, and ``known``, how many of them each cloud was last moved for exactly;
- ``log_z``, each class's log weight, less what its next exact move returns;
- ``lumpy``, whether each cloud is so, once that has been tested;
- ``anchor``, the clouds' moments some rows ago, and ``strayed``, whether they have since moved
  further than a normal can follow.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.weights import log_sum, normalise, resample
from pacbayes_pymc.data import Rows
from pacbayes_pymc.errors import PacBayesError, warn
from pacbayes_pymc.losses import Loss
from pacbayes_pymc.online.particles import kept as keeping
from pacbayes_pymc.online.particles.clouds import KEPT, Renewal
from pacbayes_pymc.online.progress import Progress, State, Steps, capped

# Early posteriors are far from normal, so for this many first rows all moves are exact.
EXACT_ROWS = 200
# Exact moves are dear and leave no error behind, so they can wait for this effective share.
_KEPT_IF_EXACT = 0.35
# Rows that are evaluated together. Those after a renewal are evaluated again.
_BLOCK = 64
_BLOCK_CELLS = 2**22
# Forgetting needs a renewal, so it waits until about this share is due.
_FORGOTTEN_AT_ONCE = 0.1
_NEVER = 2**62
# Exact moves forget nothing, so they end after this many periods, which is half the memory.
_EXACT_PERIODS = 5
# A class that starts again is this many nats behind: all but out, and still a positive weight.
_RESTART_NATS = 700
# In `known`: the cloud has started again, and no exact move can follow.
_RESTARTED = -1
# A row that leaves fewer effective particles than this share is taken in by steps.
_SURPRISE = 0.5
# The anchor moves on once the rows have grown by this factor, so the corrections' time is linear.
_GROWTH = 1.25
# In the anchor's standard deviations. On a steady stream a mean moves by about a half.
_FARTHEST = 2.5


class _LastRows(NamedTuple):
    """Rows, the log weights without the last of them, and which clouds it has worn."""

    rows: Rows
    before: np.ndarray
    worn: np.ndarray


@dataclass(frozen=True, eq=False)
class ParticleFilter:
    """The Gibbs update. After `switch` rows, if any, the energy changes to the loss."""

    log_priors: np.ndarray
    from_loss: bool
    rate: float
    forgetting: float
    seed: Seed
    switch: int | None = None
    renewals: Sequence[Renewal] = ()

    def first_state(self) -> State:
        """Return the state before any row."""
        size = len(self.renewals[0].first)
        return {
            "theta": [renewal.first for renewal in self.renewals],
            "log_weights": np.repeat(self.log_priors[:, None] - math.log(size), size, axis=1),
            "kept": keeping.NOTHING,
            "known": [0] * len(self.renewals),
            "log_z": self.log_priors,
            "lumpy": [None] * len(self.renewals),
            "anchor": None,
            "strayed": False,
        }

    @property
    def _period(self) -> int:
        """The rows from one forgetting to the next."""
        return math.ceil(_FORGOTTEN_AT_ONCE / self.forgetting) if self.forgetting else _NEVER

    @property
    def _exact_rows(self) -> int:
        """Exact moves end before anything is forgotten, and before the energy changes."""
        return min(EXACT_ROWS, _EXACT_PERIODS * self._period, self.switch or EXACT_ROWS)

    def energy(self, loss: Loss) -> tuple[Loss | None, float]:
        """Return the loss to learn from, or None for the likelihood, and the rate."""
        if not self.from_loss:
            return None, self.rate
        return (None, 1.0) if loss._needs_scale else (loss, self.rate)

    def _predictions(self, progress: Progress, rows: Rows) -> np.ndarray:
        """Return classes × particles × rows."""
        pairs = zip(self.renewals, progress.state["theta"], strict=True)
        found = [own.member.predict(theta, rows) for own, theta in pairs]
        return progress.loss._restrict(np.array(found))

    def predict(self, progress: Progress, rows: Rows) -> np.ndarray:
        """Return the weighted mean of the particles' predictions."""
        log_weights = progress.state["log_weights"]
        weights = np.exp(log_weights - log_weights.max())
        predictions = self._predictions(progress, rows)
        known = np.where(np.isfinite(predictions), predictions, 0.0)
        return np.einsum("km,kmn...->n...", weights / weights.sum(), known)

    def room(self, seen: int) -> int:
        """Count the rows up to the next forgetting or the end of the exact moves."""
        room = self._period - seen % self._period
        return min(room, self._exact_rows - seen) if seen < self._exact_rows else room

    def least(self, seen: int) -> float:
        """Return the effective share of its particles below which a cloud is worn."""
        return min(KEPT, _KEPT_IF_EXACT) if seen < self._exact_rows else KEPT

    def block(self, seen: int, rows: Rows) -> Rows:
        """Return the first rows, which can be evaluated together."""
        particles = len(self.renewals) * len(self.renewals[0].first)
        room = min(_BLOCK, max(1, _BLOCK_CELLS // particles), self.room(seen))
        return rows.take(slice(room)) if len(rows) > room else rows

    def _evaluated(
        self, progress: Progress, rows: Rows
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the predictions, the losses and the log factors, as classes × particles × rows."""
        energy, rate = self.energy(progress.loss)
        if energy:
            predictions = self._predictions(progress, rows)
        else:
            pairs = zip(self.renewals, progress.state["theta"], strict=True)
            found = [own.member.predict_and_score(theta, rows) for own, theta in pairs]
            predictions, terms = map(np.array, zip(*found, strict=True))
            predictions = progress.loss._restrict(predictions)
        shape = predictions.shape[:3]
        if progress.loss._needs_scale:
            losses = np.zeros(shape)
        else:
            flat = predictions.reshape(-1, *predictions.shape[2:])
            losses = capped(progress.loss, flat, rows.y).reshape(shape)
        return predictions, losses, -rate * losses if energy else rate * terms

    def advance(self, progress: Progress, rows: Rows) -> tuple[State, Steps]:
        """Reweight the same particles along a `block`, until they are due to be renewed."""
        from pacbayes_pymc.online.particles.reweighting import reweighted

        predictions, losses, factors = self._evaluated(progress, rows)
        averaged, (trained, kl, common, squares), before, after, worn = reweighted(
            progress.state["log_weights"],
            factors,
            losses,
            predictions.reshape(*losses.shape, -1),
            self.least(progress.seen),
        )
        if math.isnan(kl[-1]):
            raise PacBayesError(
                f"Row {progress.seen + len(kl)} has a zero or undefined likelihood under every "
                "particle. Check its values."
            )
        taken = rows.take(slice(len(kl))) if len(kl) < len(rows) else rows
        state = self.after(progress, taken, after, common, _LastRows(taken, before, worn))
        return state, Steps(averaged.reshape(-1, *predictions.shape[3:]), trained, kl, squares)

    def after(
        self,
        progress: Progress,
        rows: Rows,
        log_weights: np.ndarray,
        common: np.ndarray,
        last: _LastRows | None = None,
    ) -> State:
        """Return the state once `rows` have reweighted it. The `last` may call for a renewal."""
        log_z = progress.state["log_z"] - common.sum()
        state: State = dict(progress.state, log_weights=log_weights, log_z=log_z)
        keeps = state["kept"] and (progress.seen < self._exact_rows or not self.forgetting)
        state["kept"] = keeping.appended(state["kept"], rows, progress.seen) if keeps else None
        if last:
            self._renew(state, progress, last)
        if progress.seen + len(rows) == self._exact_rows:
            state["anchor"] = self._anchor(state, self._exact_rows)
        top = state["log_weights"].max()
        state["log_weights"] = state["log_weights"] - top
        state["log_z"] = state["log_z"] - top
        return state

    def _renew(self, state: State, progress: Progress, last: _LastRows) -> None:
        """Make `state` the next prior. The ledger has the reweighted cloud, never this one."""
        seen = progress.seen + len(last.rows)
        exact = progress.seen < self._exact_rows
        forgets = not exact and seen % self._period == 0
        if not (forgets or last.worn.any()):
            return
        for name in ("theta", "known", "lumpy"):  # the old state shares these lists
            state[name] = list(state[name])
        kept = (1 - self.forgetting) ** self._period if forgets else 1.0
        for k, renewal in enumerate(self.renewals):
            if not np.isfinite(
                log_sum(state["log_weights"][k])
            ):  # the class cannot explain this row
                theta = renewal.first
                total = log_sum(state["log_weights"]) - _RESTART_NATS
                state["known"][k] = _RESTARTED
            elif not (forgets or last.worn[k]):
                continue
            elif exact and state["known"][k] != _RESTARTED:
                theta, total = self._moved(state, k, progress.loss, seen)
            else:
                theta, total = self._redrawn(state, k, progress.loss, seen, last, kept)
            state["theta"][k] = theta
            state["log_weights"][k] = total - math.log(len(theta))
        if not exact:
            totals = log_sum(state["log_weights"], axis=1)
            wanted = kept * (totals - totals.max()) + (1 - kept) * self.log_priors
            state["log_weights"] += (wanted - totals)[:, None]
            if state["kept"]:
                self._correct(state, progress.loss, seen)

    def _anchor(self, state: State, seen: int) -> dict[str, Any]:
        pairs = zip(state["theta"], state["log_weights"], strict=True)
        return {"rows": seen, "moments": [_moments(theta, own) for theta, own in pairs]}

    def _has_strayed(self, state: State) -> bool:
        """A redrawn cloud takes the old rows for a normal, which holds only near its mean."""
        if state["strayed"] or not state["anchor"]:
            return bool(state["strayed"])
        for k, (mean, spread) in enumerate(state["anchor"]["moments"]):
            now = _moments(state["theta"][k], state["log_weights"][k])[0]
            is_far = np.abs(now - mean) > _FARTHEST * spread
            if is_far[~self.renewals[k].member.stream.discrete].any():
                return True
        return False

    def _correct(self, state: State, loss: Loss, seen: int) -> None:
        """Now and then, lead clouds that have strayed back to the posterior of all rows."""
        state["strayed"] = self._has_strayed(state)
        if state["anchor"] and seen < _GROWTH * state["anchor"]["rows"]:
            return
        if state["strayed"] and state["kept"]["share"] == 1:
            with suppress(PacBayesError):  # any cloud may predict, and `posteriors` will say so
                solved = [self._solved(state, k, loss, seen) for k in range(len(self.renewals))]
                totals = log_sum(state["log_weights"], axis=1)
                is_normalised = all(own.member.stream.is_normalised for own in self.renewals)
                if is_normalised and _RESTARTED not in state["known"]:
                    totals = self.log_priors + [log_z for _, log_z in solved]
                state["theta"] = [theta for theta, _ in solved]
                state["log_weights"] = np.zeros_like(state["log_weights"]) + totals[:, None]
                state["strayed"] = False
        state["anchor"] = self._anchor(state, seen)

    def _solved(self, state: State, k: int, loss: Loss, seen: int) -> tuple[np.ndarray, float]:
        """Return class `k`'s posterior of the kept rows, and its ln Z."""
        if state["known"][k] == _RESTARTED:
            return resampled(state, k), -np.inf
        member = self.renewals[k].member
        rows = member.own(keeping.rows_of(state["kept"]))
        before = rows.index < (self.switch or 0)
        parts = [(rows.take(before), None, 1.0), (rows.take(~before), *self.energy(loss))]
        rng = self.seed.rng("solve", k, seen)
        return member.stream.solve(resampled(state, k), parts, bool(state["lumpy"][k]), rng)

    def posteriors(self, progress: Progress) -> list[np.ndarray]:
        """Return each class's equally weighted cloud, or go back to the kept rows if in doubt."""
        state = progress.state
        found = [resampled(state, k) for k in range(len(self.renewals))]
        if not state["kept"] or self.forgetting:
            return found
        strayed = self._has_strayed(state)
        doubtful = [k for k, lumpy in enumerate(state["lumpy"]) if strayed or lumpy]
        if doubtful and state["kept"]["share"] < 1:
            warn(
                "The stream has drifted, or its posterior is far from normal. This is the "
                f"posterior of an even sample of {len(keeping.rows_of(state['kept']))} rows, so it "
                "is wider than that of all. To follow a drift, pass `forgetting`."
            )
        for k in doubtful:
            found[k] = self._solved(state, k, progress.loss, progress.seen)[0]
        return found

    def widened(self, progress: Progress, before: "ParticleFilter") -> Progress:
        """Carry progress over from a filter with fewer parameters. New ones follow their prior."""
        state = dict(progress.state)
        theta = []
        moments = []
        for k, (old, new) in enumerate(zip(before.renewals, self.renewals, strict=True)):
            stream = new.member.stream
            drawn = stream.prior_draws(len(new.first), self.seed.rng("joined", k, progress.seen))
            places = _places(old.member.stream.labels, stream.labels)
            moments.append(_moments(drawn, np.zeros(len(drawn))))
            if state["anchor"]:
                moments[k][:, places] = state["anchor"]["moments"][k]
            drawn[:, places] = state["theta"][k]
            theta.append(drawn)
        state["theta"] = theta
        state["anchor"] = state["anchor"] and state["anchor"] | {"moments": moments}
        state["kept"] = state["kept"] and keeping.changed(state["kept"], self._padded)
        return replace(progress, state=state, memory=progress.memory.changed(self._padded))

    def _padded(self, inputs: dict[str, np.ndarray], rows: int) -> dict[str, np.ndarray]:
        found = {}
        for member in (own.member for own in self.renewals):
            for name, example in member.with_data.rows.inputs.items():
                given = inputs.get(member.prefix + name, np.zeros((rows, 0)))
                if given.shape[1:] != example.shape[1:]:
                    given = np.pad(given, ((0, 0), (0, example.shape[1] - given.shape[1])))
                found[member.prefix + name] = given
        return found

    def _moved(self, state: State, k: int, loss: Loss, seen: int) -> tuple[np.ndarray, Any]:
        """Move class `k` exactly to the posterior of the early rows; return it with its weight."""
        renewal = self.renewals[k]
        early = renewal.member.own(keeping.rows_of(state["kept"]))
        known = state["known"][k]
        energy, rate = self.energy(loss)
        rng = self.seed.rng("renewal", k, seen)
        try:
            theta, gain = renewal.member.stream.carry(
                state["theta"][k], early, known, energy, rate, renewal.afresh(known), rng
            )
        except PacBayesError as error:
            raise PacBayesError(
                f"Row {seen} lies too far from the model. Check its values."
            ) from error
        total = state["log_z"][k] + gain
        state["known"][k] = seen
        if not renewal.afresh(seen):
            state["log_z"][k] = total
        return theta, total

    def _redrawn(
        self, state: State, k: int, loss: Loss, seen: int, last: _LastRows, kept: float
    ) -> tuple[np.ndarray, Any]:
        """Redraw class `k` from its moments; return it with its weight."""
        renewal = self.renewals[k]
        theta = state["theta"][k]
        if state["lumpy"][k] is None:
            state["lumpy"][k] = renewal.is_lumpy(theta)
        lumpy = state["lumpy"][k]
        rng = self.seed.rng("renewal", k, seen)
        weights = normalise(state["log_weights"][k])
        total: Any = log_sum(state["log_weights"][k])
        if last.worn[k] and weights @ weights > 1 / (_SURPRISE * len(theta)):
            row = last.rows.take(slice(-1, None))
            energy, rate = self.energy(loss)
            theta, total = renewal.through(theta, last.before[k], row, energy, rate, lumpy, rng)
            weights = np.full(len(theta), 1 / len(theta))
        return renewal.redrawn(theta, weights, lumpy, rng, kept), total


def _moments(theta: np.ndarray, log_weights: np.ndarray) -> np.ndarray:
    """Return the means above the standard deviations."""
    weights = normalise(log_weights)
    mean = weights @ theta
    return np.array([mean, np.sqrt(weights @ np.square(theta - mean))])


def resampled(state: State, k: int) -> np.ndarray:
    """Return class `k`'s particles, equally weighted."""
    theta = state["theta"][k]
    return theta[resample(normalise(state["log_weights"][k]), len(theta), np.random.default_rng(0))]


def _places(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return where the old parameters stand among the new: first in their variables."""
    ranks = [np.count_nonzero(old[:j] == name) for j, name in enumerate(old)]
    return np.array([np.flatnonzero(new == name)[r] for name, r in zip(old, ranks, strict=True)])
