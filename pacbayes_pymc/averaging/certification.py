"""From an average's draws to its certificate."""

from dataclasses import replace

import numpy as np

from pacbayes_pymc import bounds
from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.ensemble import ByClass, Ensemble, any_of, records_of
from pacbayes_pymc.core.certificate import PAC_BAYES_BOUNDS, Certificate
from pacbayes_pymc.data import Fingerprint
from pacbayes_pymc.data.repeats import copies_among, count_shared, count_split_copies
from pacbayes_pymc.errors import PacBayesError, warn
from pacbayes_pymc.losses import Loss, Squared

_INDEPENDENT = "the rows are independent draws from the same distribution as new rows"
_NOT_COPIED = "rows that are equal were not copied, which in data as coarse as these may not show"
# Matches that chance gives less often than this earn a warning, though they prove nothing.
_DOUBT = 0.1


def copies_note(ensemble: Ensemble) -> str | None:
    """Say that some training rows are copies, if they are."""
    split = ensemble.split
    if split.records is None:
        return None
    copies = len(split.records) - split.record_count
    return (
        f"{copies} of the {len(split.records)} rows are copies of others, more than chance "
        "explains. The certificate counts each record once, but the posterior learns from every "
        "copy and may be too sure. If they are duplicates or oversampling, drop them."
    )


def obstacle(ensemble: Ensemble) -> str | None:
    """Say why the training rows give no certificate, if they do not."""
    for name, own in ensemble.classes.items():
        if reason := own.provenance.obstacle:
            return f"no theorem covers class {name!r}, because {reason}"
    return "too few rows are left to certify on" if _certified_count(ensemble) < 2 else None


def _certified_count(ensemble: Ensemble) -> int:
    records = ensemble.certified_records
    return len(any_of(ensemble.certified_rows)) if records is None else len(np.unique(records))


def _evidence(losses: np.ndarray, records: np.ndarray | None) -> tuple[float, int, str]:
    """Return the mean loss, the number of independent units, and the assumption on them."""
    if records is None:
        return float(losses.mean()), len(losses), _INDEPENDENT
    firsts = np.unique(records, return_index=True)[1]
    # Some copies may be new records after all. The higher of the two means allows for either.
    risk = max(losses[firsts].mean(), losses.mean())
    assumption = (
        f"the {len(firsts)} distinct records among these {len(losses)} rows are independent draws "
        "from the same distribution as new rows (copies count as one record)"
    )
    return float(risk), len(firsts), assumption if len(firsts) < len(losses) else _INDEPENDENT


def _range_of(loss: Loss) -> list[str]:
    if isinstance(loss, Squared):
        return [f"every response lies from {loss.low:.12g} to {loss.high:.12g}"]
    return []


def certificate(average: Average, loss: Loss, bound: str, delta: float) -> Certificate:
    """Apply a PAC-Bayes bound. The caller must have ruled out any `obstacle`."""
    ensemble = average.ensemble
    if _certified_count(ensemble) < 2:  # an obstacle, but a search for the rate still asks
        return Certificate(1.0, np.nan, np.nan, 0, delta, bound, loss, ())
    losses = average.row_losses(ensemble.certified_rows, loss)
    risk, n, independent = _evidence(losses, ensemble.certified_records)
    kl = average.kl + loss._price
    assumptions = [independent, *_range_of(loss)]
    if ensemble.has_ties:
        assumptions.append(_NOT_COPIED)
    for own in ensemble.classes.values():
        assumptions += own.provenance.assumptions
        if own.prior and own.prior.summaries:
            assumptions.append("the past tasks share no rows with this one")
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
    ensemble = average.ensemble
    doubtful = []
    equal = []
    for name, own in ensemble.classes.items():
        if reason := own.provenance.holdout_obstacle(rows[name]):
            raise PacBayesError(f"No theorem covers class {name!r}, because {reason}.")
        new = own.data.fingerprint(rows[name])
        seen = own.seen()
        equal.append(np.isin(new.keyed, seen[0].keyed).any())
        doubtful.append(int(copies_among(new, seen[:1], _DOUBT).sum()))
        if shared := count_shared(new, seen) or count_split_copies(seen[0].rows, new.rows):
            raise PacBayesError(
                f"{shared} of these rows are training rows or copies of them, and a hold-out bound "
                "needs rows that the fit never saw. Pass fresh rows, or read `fit.certificate`. "
                "Drop duplicates before you split a table, and oversample only afterwards."
            )
    records = records_of(ensemble.data, rows)
    risk, n, independent = _evidence(average.row_losses(rows, loss), records)
    unseen = "these rows had no part in making or picking this fit"
    if repeats := min(doubtful):
        unseen += f", although {repeats} of them equal a training row"
        warn(f"{repeats} of these rows equal a training row. Make sure that they are new records.")
    assumptions = (independent, *_range_of(loss), unseen, *[_NOT_COPIED] * all(equal))
    return Certificate(
        bounds.holdout(risk, n, delta), risk, 0.0, n, delta, "holdout", loss, assumptions
    )


def predictors_of(ensemble: Ensemble, rows: ByClass) -> Fingerprint:
    """Hash rows without their responses."""
    own = any_of(rows)
    return ensemble.first.data.fingerprint(replace(own, response=np.zeros(len(own))))
