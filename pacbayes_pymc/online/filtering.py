"""Reweighting all classes' particles row by row, and deciding when to renew them.

The state holds

- ``theta``, each class's particles, and ``log_weights``, as classes × particles;
- ``early``, the first rows, and ``known``, how many of them each cloud was last moved for;
- ``log_z``, each class's log weight, less what `Renewal.exactly` returns next;
- ``lumpy``, whether each cloud is so, once that has been tested.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.weights import log_sum, normalise
from pacbayes_pymc.data import Rows
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.losses import Loss
from pacbayes_pymc.online.clouds import KEPT, Renewal
from pacbayes_pymc.online.progress import Progress, State, Steps, capped

# Early posteriors are far from normal, so this many first rows are kept for exact moves.
EXACT_ROWS = 200
# Exact moves are dear and leave no error behind, so they can wait for this effective share.
_KEPT_IF_EXACT = 0.35
# Rows that are evaluated together. Those after a renewal are evaluated again.
_BLOCK = 64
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


class _Reweighted(NamedTuple):
    """Rows, the log weights without and with the last of them, and which clouds are worn."""

    rows: Rows
    before: np.ndarray
    after: np.ndarray
    worn: np.ndarray


@dataclass(frozen=True, eq=False)
class ParticleFilter:
    """The Gibbs update. After `switch` rows, if any, the energy changes to the loss."""

    renewals: list[Renewal]
    log_priors: np.ndarray
    from_loss: bool
    rate: float
    forgetting: float
    switch: int | None
    seed: Seed

    def first_state(self) -> State:
        """Return the state before any row."""
        size = len(self.renewals[0].first)
        return {
            "theta": [renewal.first for renewal in self.renewals],
            "log_weights": np.repeat(self.log_priors[:, None] - math.log(size), size, axis=1),
            "early": None,
            "known": [0] * len(self.renewals),
            "log_z": self.log_priors,
            "lumpy": [None] * len(self.renewals),
        }

    @property
    def _period(self) -> int:
        """The rows from one forgetting to the next."""
        return math.ceil(_FORGOTTEN_AT_ONCE / self.forgetting) if self.forgetting else _NEVER

    @property
    def _exact_rows(self) -> int:
        """Exact moves end before anything is forgotten, and before the energy changes."""
        return min(EXACT_ROWS, _EXACT_PERIODS * self._period, self.switch or EXACT_ROWS)

    def _energy(self, loss: Loss) -> tuple[Loss | None, float]:
        """Return the loss to learn from, or None for the likelihood, and the rate."""
        if not self.from_loss:
            return None, self.rate
        return (None, 1.0) if loss._needs_scale else (loss, self.rate)

    def _predictions(self, progress: Progress, rows: Rows) -> np.ndarray:
        """Return classes × particles × rows."""
        pairs = zip(self.renewals, progress.state["theta"], strict=True)
        found = [own.member.predict(theta, rows) for own, theta in pairs]
        return progress.loss._restrict(np.array(found))

    def _with_log_likelihoods(
        self, progress: Progress, rows: Rows
    ) -> tuple[np.ndarray, np.ndarray]:
        pairs = zip(self.renewals, progress.state["theta"], strict=True)
        found = [own.member.predict_and_score(theta, rows) for own, theta in pairs]
        predictions, terms = map(np.array, zip(*found, strict=True))
        return progress.loss._restrict(predictions), np.where(terms < np.inf, terms, -np.inf)

    def predict(self, progress: Progress, rows: Rows) -> np.ndarray:
        """Return the weighted mean of the particles' predictions."""
        log_weights = progress.state["log_weights"]
        weights = np.exp(log_weights - log_weights.max())
        predictions = self._predictions(progress, rows)
        known = np.where(np.isfinite(predictions), predictions, 0.0)
        return np.einsum("km,kmn...->n...", weights / weights.sum(), known)

    def block(self, seen: int, rows: Rows) -> Rows:
        """Return the first rows, up to the next forgetting or the end of the exact moves."""
        room = min(_BLOCK, self._period - seen % self._period)
        if seen < self._exact_rows:
            room = min(room, self._exact_rows - seen)
        return rows.take(slice(room)) if len(rows) > room else rows

    def _evaluated(
        self, progress: Progress, rows: Rows
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the predictions, the losses and the log factors, as classes × particles × rows."""
        energy, rate = self._energy(progress.loss)
        if energy:
            predictions = self._predictions(progress, rows)
        else:
            predictions, terms = self._with_log_likelihoods(progress, rows)
        shape = predictions.shape[:3]
        if progress.loss._needs_scale:
            losses = np.zeros(shape)
        else:
            flat = predictions.reshape(-1, *predictions.shape[2:])
            losses = capped(progress.loss, flat, rows.y).reshape(shape)
        return predictions, losses, -rate * losses if energy else rate * terms

    def advance(self, progress: Progress, rows: Rows) -> tuple[State, Steps]:
        """Reweight the same particles along a `block`, until they are due to be renewed."""
        from pacbayes_pymc.online.reweighting import reweighted

        predictions, losses, factors = self._evaluated(progress, rows)
        least = min(KEPT, _KEPT_IF_EXACT) if progress.seen < self._exact_rows else KEPT
        averaged, (trained, kl, common, squares), before, after, worn = reweighted(
            progress.state["log_weights"],
            factors,
            losses,
            predictions.reshape(*losses.shape, -1),
            least,
        )
        if math.isnan(kl[-1]):
            raise PacBayesError(
                f"Row {progress.seen + len(kl)} has a zero or undefined likelihood under every "
                "particle. Check its values."
            )
        taken = rows.take(slice(len(kl))) if len(kl) < len(rows) else rows
        state = dict(
            progress.state, log_weights=after, log_z=progress.state["log_z"] - common.sum()
        )
        self._renew(state, progress, _Reweighted(taken, before, after, worn))
        top = state["log_weights"].max()
        state["log_weights"] = state["log_weights"] - top
        state["log_z"] = state["log_z"] - top
        return state, Steps(averaged.reshape(-1, *predictions.shape[3:]), trained, kl, squares)

    def _renew(self, state: State, progress: Progress, last: _Reweighted) -> None:
        """Make `state` the next prior. The ledger has the reweighted cloud, never this one."""
        seen = progress.seen + len(last.rows)
        exact = progress.seen < self._exact_rows
        forgets = not exact and seen % self._period == 0
        state["early"] = _appended(state["early"], last.rows) if exact else None
        if not (forgets or last.worn.any()):
            return
        for name in ("theta", "known", "lumpy"):  # the old state shares these lists
            state[name] = list(state[name])
        kept = (1 - self.forgetting) ** self._period if forgets else 1.0
        for k, renewal in enumerate(self.renewals):
            if not np.isfinite(log_sum(last.after[k])):  # the class cannot explain this row
                theta = renewal.first
                total = log_sum(last.after) - _RESTART_NATS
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

    def _moved(self, state: State, k: int, loss: Loss, seen: int) -> tuple[np.ndarray, Any]:
        """Move class `k` exactly to the posterior of the early rows; return it with its weight."""
        renewal = self.renewals[k]
        early = Rows(state["early"]["inputs"], state["early"]["response"], pd.RangeIndex(seen))
        energy, rate = self._energy(loss)
        rng = self.seed.rng("renewal", k, seen)
        try:
            theta, gain = renewal.exactly(
                state["theta"][k], early, state["known"][k], energy, rate, rng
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
        self, state: State, k: int, loss: Loss, seen: int, last: _Reweighted, kept: float
    ) -> tuple[np.ndarray, Any]:
        """Redraw class `k` from its moments; return it with its weight."""
        renewal = self.renewals[k]
        theta = state["theta"][k]
        if state["lumpy"][k] is None:
            state["lumpy"][k] = renewal.is_lumpy(theta)
        lumpy = state["lumpy"][k]
        rng = self.seed.rng("renewal", k, seen)
        weights = normalise(last.after[k])
        total: Any = log_sum(last.after[k])
        if last.worn[k] and weights @ weights > 1 / (_SURPRISE * len(theta)):
            row = last.rows.take(slice(-1, None))
            energy, rate = self._energy(loss)
            theta, total = renewal.through(theta, last.before[k], row, energy, rate, lumpy, rng)
            weights = np.full(len(theta), 1 / len(theta))
        return renewal.redrawn(theta, weights, lumpy, rng, kept), total


def _appended(early: dict[str, Any] | None, rows: Rows) -> dict[str, Any]:
    if early is None:
        inputs = {name: x.copy() for name, x in rows.inputs.items()}
        return {"inputs": inputs, "response": rows.y.copy()}
    inputs = {name: np.concatenate([x, rows.inputs[name]]) for name, x in early["inputs"].items()}
    return {"inputs": inputs, "response": np.concatenate([early["response"], rows.y])}
