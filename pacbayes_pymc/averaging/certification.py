"""From an average's draws to its certificate."""

from dataclasses import replace

import numpy as np

from pacbayes_pymc import bounds
from pacbayes_pymc.averaging.average import Average, ByClass, Family, any_of
from pacbayes_pymc.certificate import PAC_BAYES_BOUNDS, Certificate
from pacbayes_pymc.data import Fingerprint
from pacbayes_pymc.errors import PacBayesError, warn
from pacbayes_pymc.losses import Loss, Squared

_INDEPENDENT = "the rows are independent draws from the same distribution as new rows"


def records_of(family: Family) -> np.ndarray | None:
    """Number the record of each row, if some rows are copies that chance cannot explain."""
    return None


def obstacle(family: Family) -> str | None:
    """Say why the training rows give no certificate, if they do not."""
    for name, candidate in family.candidates.items():
        if candidate.obstacle:
            return f"no theorem covers class {name!r}, because {candidate.obstacle}"
    if len(any_of(family.certified_rows)) < 2:
        return "too few rows are left to certify on"
    return None


def _range_of(loss: Loss) -> list[str]:
    if isinstance(loss, Squared):
        return [f"every response lies from {loss.low:g} to {loss.high:g}"]
    return []


def certificate(average: Average, loss: Loss, bound: str, delta: float) -> Certificate:
    """Apply a PAC-Bayes bound. The caller must have ruled out any `obstacle`."""
    family = average.family
    rows = family.certified_rows
    risk, kl, n = average.risk(rows, loss), average.kl + loss._price, len(any_of(rows))
    assumptions = [_INDEPENDENT, *_range_of(loss)]
    for candidate in family.candidates.values():
        assumptions += candidate.assumptions
        assumptions += (
            ["the past tasks share no rows with this one"]
            if candidate.prior and candidate.prior.lessons
            else []
        )
    paid = f" (the automatic scale is paid for with {loss._price:.1f} nats)" if loss._price else ""
    assumptions.append(
        f"the settings, such as the loss and the seed, were not picked by their result{paid}"
    )
    risk_bound = PAC_BAYES_BOUNDS[bound](risk, kl, n, delta)
    return Certificate(
        risk_bound, risk, kl, n, delta, bound, loss, tuple(dict.fromkeys(assumptions))
    )


def holdout_certificate(average: Average, rows: ByClass, loss: Loss, delta: float) -> Certificate:
    """Bound the risk by fresh rows alone."""
    doubtful = []
    for name, candidate in average.family.candidates.items():
        if not candidate.separate:
            raise PacBayesError(f"No theorem covers class {name!r}, because {candidate.obstacle}.")
        seen, new = candidate.seen(), candidate.fingerprint(rows[name])
        doubtful.append(max(old.doubtful_in(new) for old in seen))
        if shared := max(old.shared_with(new) for old in seen):
            raise PacBayesError(
                f"{shared} of these rows are training rows, and a hold-out bound needs rows that "
                "the fit never saw. Pass fresh rows, or read `fit.certificate`."
            )
    risk, n = average.risk(rows, loss), len(any_of(rows))
    unseen = "these rows had no part in making or picking this fit"
    if repeats := min(doubtful):
        unseen += f", although {repeats} of them equal a training row"
        warn(f"{repeats} of these rows equal a training row. Make sure that they are new records.")
    assumptions = (_INDEPENDENT, *_range_of(loss), unseen)
    return Certificate(
        bounds.holdout(risk, n, delta), risk, 0.0, n, delta, "holdout", loss, assumptions
    )


def predictors_of(family: Family, rows: ByClass) -> Fingerprint:
    """Hash rows without their responses."""
    own = any_of(rows)
    return family.first.fingerprint(replace(own, response=np.zeros(len(own))))
