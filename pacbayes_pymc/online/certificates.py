"""What a learner's ledger certifies."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from pacbayes_pymc import losses
from pacbayes_pymc._betting import least_log_wealth, single_bet_bound
from pacbayes_pymc.certificates.certificate import Certificate
from pacbayes_pymc.online.progress import COMPLEXITY, ROWS, TEST, TRAINING, Progress

FORMS = ("betting", "catoni", "hoeffding", "haddouche-guedj")
# The best rate falls as the stream grows. The choice among these costs ln 32.
RATES = 2.0 ** (np.arange(-26, 6) / 2)
# What a rate costs: by Hoeffding's lemma, and as published.
_SLOPES = {"hoeffding": 1 / 8, "haddouche-guedj": 1 / 2}
# The published Rényi bound pays this many times for its confidence.
_PUBLISHED_RENYI = 1.5


def stream_bound(
    form: str,
    loss: float,
    complexity: float,
    rows: int,
    delta: float,
    renyi: bool = False,
    squares: float = math.inf,
) -> float:
    """Bound the mean conditional risk, given the summed loss and the summed complexity in nats.

    For each rate the exponentiated gap is a supermartingale, so by Ville's inequality the bound
    holds at all times at once. The Rényi form pays for a Cauchy-Schwarz step. The betting form is
    Catoni's, less what it gains if the losses' summed `squares` fall short of their sum.
    """
    confidence = math.log(len(RATES) / delta)
    doubled = 2 if renyi else 1
    if form in ("betting", "catoni"):
        bets = -np.expm1(-doubled * RATES)
        log_wealth = -doubled * RATES * loss / rows
        if form == "betting":
            log_wealth = least_log_wealth(loss / rows, squares / rows, bets)
        with np.errstate(over="ignore"):
            bounds = single_bet_bound(log_wealth, bets, doubled * (complexity + confidence), rows)
    else:
        slope = doubled * _SLOPES[form]
        if renyi and form == "haddouche-guedj":
            confidence *= _PUBLISHED_RENYI
        bounds = (loss + (complexity + confidence) / RATES) / rows + slope * RATES
    return float(np.clip(bounds.min(), 0, 1)) if np.isfinite(complexity) else 1.0


@dataclass(frozen=True, repr=False)
class StreamCertificate(Certificate):
    """A bound on the mean, over the rows so far, of each row's expected loss given the past.

    `kind` is ``"test"`` for the predictions that were made, and ``"training"`` for the posterior
    just after each row, on a redraw of that row.
    """

    kind: str = "test"

    @property
    def prediction_bound(self) -> float | None:
        """None, since no one predictor is certified."""
        return None

    def _subject(self) -> str:
        whose = "the prediction of each row after learning all earlier ones"
        if self.kind == "training":
            whose = "a draw from the posterior just after each row, on a redraw of that row"
        return (
            f"and at all times at once: for {whose}, averaged over the {self.n} rows so far and "
            "each given its past, the"
        )

    def _consequence(self) -> str:
        if self.vacuous:
            return ""
        return (
            "It says nothing of future rows, of the latest posterior alone, or of predictions "
            "made before earlier rows were learned."
        )


@dataclass(frozen=True, eq=False)
class Audit:
    """A learner's progress, with no row left untested in its memory, and the form of its bounds.

    `obstacle` is what was known against the first prior before any row came. `own_units` counts the
    columns that took their unit from the row at which they first changed.
    """

    progress: Progress
    form: str
    delta: float
    renyi: bool
    trains: bool
    obstacle: str | None
    own_units: int

    @property
    def reason(self) -> str | None:
        """Why there is no certificate, if there is none."""
        known = self.progress.memory.known
        if known and not self.obstacle:
            return f"its prior was learned from, or scaled to, {known} of the stream's rows"
        return self.obstacle

    def _bound_at(self, sums: np.ndarray, training: bool) -> float:
        """A copy may be easy to predict, so the summed risk is divided by the records alone."""
        rows, test, trained, complexity, test_squares, squares = sums
        bound_for = partial(stream_bound, self.form, rows=rows, delta=self.delta)
        if training:
            bound = bound_for(trained, complexity, renyi=self.renyi, squares=squares)
            # Such a row has scaled its own step's prior, so its redraw counts at the worst loss.
            bound += self.own_units / rows
        else:
            bound = bound_for(test, 0.0, squares=test_squares)
        return min(1.0, bound * self.progress.memory.entries)

    def certificate(self, training: bool) -> StreamCertificate | None:
        """Return the training or the test certificate, if there is one."""
        sums = self.progress.ledger.sums
        if not sums[ROWS] or self.reason or (training and not self.trains):
            return None
        return StreamCertificate(
            self._bound_at(sums, training),
            float(sums[TRAINING if training else TEST] / sums[ROWS]),
            float(sums[COMPLEXITY]) if training else 0.0,
            int(sums[ROWS]),
            self.delta,
            self.form,
            self.progress.loss,
            self._assumptions(),
            kind="training" if training else "test",
        )

    @property
    def _left_out(self) -> int:
        return self.progress.seen - int(self.progress.ledger.sums[ROWS])

    def _assumptions(self) -> tuple[str, ...]:
        fixed = (
            "the learner, its settings and any scaling of a row were fixed without that row or "
            "later ones"
        )
        if self._left_out:
            fixed += f" (the first {self._left_out} rows set the scales, and are left out)"
        found = [fixed, "no row was skipped because of its response, such as a refused one"]
        entries = self.progress.memory.entries
        if entries > 1:
            found.append(
                "copies of a row count as one record (each record came about "
                f"{entries:.4g} times, and the bound is raised by that factor)"
            )
        loss = self.progress.loss
        if isinstance(loss, losses.Squared):
            found.append(f"every response lies from {loss.low:.12g} to {loss.high:.12g}")
        return tuple(found)

    def history(self) -> pd.DataFrame:
        """Return the average losses and their bounds, by the number of rows seen."""
        points = self.progress.ledger.path()

        def bounds(training: bool) -> list[float]:
            return [np.nan if self.reason else self._bound_at(sums, training) for sums in points]

        table = {"loss": points[:, TEST] / points[:, ROWS], "bound": bounds(training=False)}
        if self.trains:
            table["training_loss"] = points[:, TRAINING] / points[:, ROWS]
            table["training_bound"] = bounds(training=True)
        rows = (points[:, ROWS] + self._left_out).astype(int)
        return pd.DataFrame(table, pd.Index(rows, name="rows"), dtype=float)
