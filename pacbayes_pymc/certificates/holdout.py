"""Certificates from rows that a fit never saw. There any of its predictions is a fixed rule."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy

from pacbayes_pymc._betting import holdout_bound
from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.certified import has_certified
from pacbayes_pymc.averaging.ensemble import ByClass, Ensemble, any_of
from pacbayes_pymc.averaging.excerpts import some_rows
from pacbayes_pymc.averaging.points import point, probabilities, vote
from pacbayes_pymc.averaging.reading import table_for
from pacbayes_pymc.certificates import premises
from pacbayes_pymc.certificates.baseline import Guessing
from pacbayes_pymc.certificates.certificate import Certificate
from pacbayes_pymc.certificates.measuring import Measured, measured_once
from pacbayes_pymc.data import Fingerprint, Outcome, Table
from pacbayes_pymc.data.groups import EACH_ROW, Groups
from pacbayes_pymc.data.overlap.repeats import (
    copies_among,
    count_shared,
    count_split_copies,
    is_same_table,
)
from pacbayes_pymc.diagnostics.independence import RowSample
from pacbayes_pymc.errors import PacBayesError, check_choice, listing
from pacbayes_pymc.losses import Loss, Squared, ZeroOne, _as_certain

PREDICTORS = ("draw", "mean", "median", "certified", "label")
UNSEEN = "these rows had no part in making or picking this fit"
# Matches that chance gives less often than this may be copies, though they prove nothing.
_DOUBT = 0.1
# A correlation of this many times the limit of a check would hardly pass it.
_SURELY_SHOWN = 1.5
# New rows' losses vary more than the training rows' do, and too bold a bet costs more than a timid
# one. So the guess at their variance is raised by this factor, and has a floor.
_CAUTION = 2.0
_LEAST_VARIANCE_SHARE = 0.02
# Two fresh groups may well differ in a factor that is no grouping, such as sex.
_FEWEST_LEVELS = 3


@dataclass(frozen=True, repr=False)
class BareCertificate(Certificate):
    """A bound from which nothing follows for the columns of `predict`.

    Those are made to suit the fit's own loss, so a draw's bound under another does not cover them.
    """

    @property
    def prediction_bound(self) -> None:
        """There is none."""

    def _consequence(self) -> str:
        return ""


def check_predictor(predictor: str, loss: Loss, own: Loss, outcome: Outcome) -> None:
    """Refuse what a fit with its `own` loss does not predict, or `loss` cannot score."""
    check_choice("predictor", predictor, PREDICTORS)
    if predictor == "label" and outcome.labels is None:
        raise PacBayesError(f"The response {outcome.name!r} holds numbers. Use 'mean' or 'median'.")
    if predictor not in ("median", "certified"):
        return
    if outcome.labels is not None:
        raise PacBayesError(f"The response {outcome.name!r} holds labels. Use 'label' or 'mean'.")
    if loss._reads_density:
        raise PacBayesError(
            f"{loss!r} scores a density, and the {predictor} prediction has none. Use "
            "predictor='mean', which here is the averaged predictive density, or another `loss`."
        )
    if predictor == "certified" and not has_certified(own):
        raise PacBayesError(
            f"A fit with the loss {own!r} has no `certified` prediction. Use predictor='mean'."
        )


def _fresh_groups(ensemble: Ensemble, data: Any, rows: ByClass, groups: Any) -> Groups | None:
    """Read the groups of fresh rows, by default as the fit's were. They must be new."""
    ours = ensemble.split.groups
    if groups is None and (ours is None or ours.labels is None):
        return ours
    if groups is None and ours is not None and ours.column is None:
        raise PacBayesError(
            "The fit has groups, so these rows need theirs: pass `groups`. If these rows are "
            "independent of each other and of the fit's, pass groups='rows'."
        )
    table = table_for(next(iter(rows)), data)
    column = ours and ours.column
    theirs = Groups.read(column if groups is None else groups, table, any_of(rows).index)
    if theirs and (known := _known_groups(ensemble, rows, theirs)):
        raise PacBayesError(
            f"The fit has learned from the groups {listing(known)}, and a hold-out bound needs "
            "groups that it never saw. Split the table by group."
        )
    return theirs


def _known_groups(ensemble: Ensemble, rows: ByClass, theirs: Groups) -> list[Any]:
    """Return those that the fit has among its `groups`, in a column, or in a factor's levels."""
    if theirs.labels is None or theirs.codes is None:
        return []
    ours = ensemble.split.groups
    known = theirs.shared_with(ours) if ours else []
    for name, own in ensemble.classes.items():
        source = Table(own.data.source)
        if theirs.column in source and theirs.column not in rows[name].inputs:
            known += theirs.shared_with(Groups(pd.Index(source.vector(theirs.column))))
        for factor, levels in own.provenance.factors().items():
            codes = rows[name].inputs.get(factor)
            if codes is not None and _lies_within(codes, theirs.codes):
                known += list(theirs.labels[np.isin(codes, levels)].unique())
        if theirs.column in rows[name].inputs and theirs.column in own.rows.inputs:
            seen = np.isin(rows[name].inputs[theirs.column], own.rows.inputs[theirs.column])
            known += list(theirs.labels[seen].unique()) if seen.ndim == 1 else []
    return list(dict.fromkeys(known))


def _lies_within(levels: np.ndarray, groups: np.ndarray) -> bool:
    """Whether each of a factor's levels is in one group only, and they are too many for chance."""
    if levels.ndim > 1:
        return False
    spans = pd.Series(groups).groupby(levels).nunique()
    return len(spans) >= _FEWEST_LEVELS and bool((spans == 1).all())


def group_codes(ensemble: Ensemble, data: Any, rows: ByClass) -> np.ndarray | None:
    """Return the groups of any rows, as far as the fit's own `groups` can tell them."""
    split = ensemble.split
    if split.groups is None or split.groups.codes is None:
        return None
    if data is None:
        return split.groups.codes[split.weighed]
    table = table_for(next(iter(rows)), data)
    column = split.groups.column
    groups = Groups.read(column, table, any_of(rows).index) if column in table else None
    return None if groups is None else groups.codes


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Rows that a theorem covers, as one fit reads them.

    Attributes
    ----------
    own
        The fit's loss, which shapes its predictions whichever loss scores them.
    data
        The user's table, without the rows that the fit leaves out.
    doubtful
        The rows that may be copies of training rows, and so count at the worst.
    """

    training: RowSample
    fresh: RowSample
    own: Loss
    data: Any
    assumptions: tuple[str, ...]
    doubtful: np.ndarray

    @classmethod
    def of(
        cls,
        training: RowSample,
        own: Loss,
        pool: Fingerprint | None,
        data: Any,
        groups: Any,
        loss: Loss,
    ) -> "HeldOut":
        """Read rows that `loss` is to score. They must not be left over from a design's `pool`."""
        average = training.average
        ensemble = average.ensemble
        data, groups = ensemble.usable(data, True, groups)
        by_row = isinstance(groups, str) and groups == EACH_ROW
        rows = ensemble.read(data, True, ensemble.split.grouped if groups is None else not by_row)
        loss._check_response(any_of(rows).y)
        fresh = RowSample.of_fresh(average, data, rows, _fresh_groups(ensemble, data, rows, groups))
        unseen, doubtful = _check_fresh(training, fresh, loss, pool)
        assumptions = (*premises.of_any_rows(ensemble, loss, fresh.split), *unseen)
        return cls(training, fresh, own, data, assumptions, doubtful)

    @property
    def y(self) -> np.ndarray:
        """The responses."""
        return any_of(self.fresh.rows).y

    def losses(self, loss: Loss, predictor: str, rows: ByClass | None = None) -> np.ndarray:
        """Return the loss on each of these rows, or of others."""
        return _losses(self.fresh.average, rows or self.fresh.rows, loss, predictor, self.own)

    def variance_share(self, loss: Loss, predictor: str) -> float:
        """Guess, from the training rows, the losses' variance over that of coin flips."""
        # Such a loss may be all but 0 on those rows, and 0 or 1 on new ones.
        if not loss._smooth or predictor == "label":
            return 1.0
        losses = self.losses(loss, predictor, some_rows(self.fresh.average.ensemble.rows))
        most = losses.mean() * (1 - losses.mean())
        share = _CAUTION * losses.var() / most if most else 1.0
        return float(np.clip(share, _LEAST_VARIANCE_SHARE, 1))


def certificate(
    held: HeldOut, loss: Loss, predictor: str, delta: float, price: float
) -> Certificate:
    """Bound the risk by fresh rows alone. The choice of the loss has cost `price` nats."""
    fresh, split = held.fresh, held.fresh.split
    measured = measured_once(np.where(held.doubtful, 1.0, held.losses(loss, predictor)), split)
    if isinstance(loss, ZeroOne) and predictor != "draw" and not split.grouped:
        risk_bound = clopper_pearson(measured, delta)
    else:
        share, level = held.variance_share(loss, predictor), delta * math.exp(-price)
        risk_bound = max(holdout_bound(own, measured.n, level, share) for own in measured.spreads)
    numbers = risk_bound, measured.risk, price, measured.n, delta
    kind = BareCertificate if predictor == "draw" and loss != held.own else Certificate
    found = kind(*numbers, "holdout", loss, held.assumptions, predictor=predictor)
    found = replace(found, units=premises.units(split), scope=fresh.scope(held.training))
    losses = partial(_losses, predictor=predictor, deciding=held.own)
    return Guessing(fresh.average, fresh.rows, split).beside(found, split.certified, losses)


def _check_fresh(
    training: RowSample, fresh: RowSample, loss: Loss, pool: Fingerprint | None
) -> tuple[list[str], np.ndarray]:
    """Refuse rows that no theorem covers. Return the assumptions, and doubtful rows."""
    ensemble, rows, groups = fresh.average.ensemble, fresh.rows, fresh.split.groups
    for name, own in ensemble.classes.items():
        reason = own.provenance.holdout_obstacle(rows[name])
        if loss._reads_density:
            reason = reason or own.provenance.density_obstacle(rows[name])
        if reason:
            raise PacBayesError(f"No theorem covers class {name!r}, because {reason}.")
    vouched = fresh.split.vouched
    unseen, doubtful = _check_vouched(ensemble, rows) if vouched else _check_unseen(ensemble, rows)
    if sign := fresh.obstacle or _inherited_dependence(training, fresh):
        raise PacBayesError(f"No theorem covers these rows, because {sign}.")
    if pool is not None and not vouched and count_shared(predictors_of(ensemble, rows), [pool]):
        raise PacBayesError(
            "These rows are from the design's pool, whose leftovers are not random either. "
            "Certify on rows that were set aside before the pool was passed."
        )
    ours = ensemble.split.groups
    if groups is not None and not vouched and (ours is None or ours.column != groups.column):
        unseen.append("no training row belongs to one of these groups")
    return unseen, doubtful


def _inherited_dependence(training: RowSample, fresh: RowSample) -> str | None:
    """Take rows that are too few to show the training rows' dependence to have it too."""
    if fresh.split.groups or training.split.groups:
        return None
    before, now = training.neighbours, fresh.neighbours
    if before and now and before.are_alike and before.correlation < _SURELY_SHOWN * now.limit:
        return f"they are too few to check, and in the training table {training.dependence}"
    return None


def _losses(
    average: Average, rows: ByClass, loss: Loss, predictor: str, deciding: Loss
) -> np.ndarray:
    """Return each row's loss, of the very prediction that a fit with the `deciding` loss makes."""
    y = any_of(rows).y
    if predictor == "label":
        codes = decisions(average, rows, deciding)
        return decision_losses(loss, codes, y, average.ensemble.outcome.width)
    if predictor == "draw":
        if loss._reads_density or loss == deciding or not isinstance(deciding, Squared):
            return average.row_losses(rows, loss)
        parts = (  # the fit keeps each draw's prediction within its range
            loss._of_draws(deciding._restrict(average.predictions(block)), any_of(block).y)
            for block in average.blocks(rows)
        )
        return np.concatenate([average.draw_weights @ np.fmin(x, 1.0) for x in parts]).clip(max=1)
    if loss._reads_density:
        with np.errstate(over="ignore"):
            scored = np.exp(average.log_densities(rows))
    else:
        scored = point(average, rows, deciding, predictor)
    return loss._of_point(scored, y)


def decisions(average: Average, rows: ByClass, deciding: Loss) -> np.ndarray:
    """Return the codes of the column `label`."""
    votes = [vote(average, probabilities(average, own), deciding) for own in average.blocks(rows)]
    return np.concatenate(votes)


def decision_losses(loss: Loss, codes: np.ndarray, y: np.ndarray, width: int) -> np.ndarray:
    """Score labels as certain predictions."""
    scored = 1.0 * (codes == y) if loss._reads_density else _as_certain(codes, width)
    return loss._of_point(scored, y)


def clopper_pearson(measured: Measured, delta: float) -> float:
    """The exact binomial bound, for one classifier that is either right or wrong on a row."""
    errors = math.ceil(measured.risk * measured.n - 1e-9)
    if errors == measured.n:
        return 1.0
    return float(scipy.special.betainccinv(errors + 1, measured.n - errors, delta))


def _check_vouched(ensemble: Ensemble, rows: ByClass) -> tuple[list[str], np.ndarray]:
    """Take the user's word that equal rows are new, unless they are the training table's own."""
    data = ensemble.first.data
    theirs = any_of(rows)
    if is_same_table(data.fingerprint(theirs), data.fingerprint(data.rows)):
        raise PacBayesError(
            "These rows are from the training table itself: they have its index labels, its order "
            "or its tally. groups='rows' vouches only for rows that are equal by chance. Pass "
            "fresh rows, or read `fit.certificate`."
        )
    return [UNSEEN], np.zeros(len(theirs), dtype=bool)


def _check_unseen(ensemble: Ensemble, rows: ByClass) -> tuple[list[str], np.ndarray]:
    """Refuse copies of rows that the fit has seen. Return the assumptions, and doubtful rows."""
    doubtful = []
    equal = []
    for name, own in ensemble.classes.items():
        new = own.data.fingerprint(rows[name])
        seen = own.seen()
        equal.append(np.isin(new.keyed, seen[0].keyed).any())
        doubtful.append(copies_among(new, seen[:1], _DOUBT))
        if shared := count_shared(new, seen) or count_split_copies(seen[0].rows, new.rows):
            raise PacBayesError(
                f"{shared} of these rows are training rows or copies of them, and a hold-out bound "
                "needs rows that the fit never saw. Pass fresh rows, or read `fit.certificate`. "
                "Drop duplicates before you split a table, and oversample only afterwards. If "
                "equal rows are distinct records, pass groups='rows'."
            )
    repeats = min(doubtful, key=np.sum)
    assumption = UNSEEN
    if repeats.any():
        assumption += f" ({repeats.sum()} equal a training row, and count at the worst loss)"
    return [assumption, premises.NOT_COPIED] if all(equal) else [assumption], repeats


def predictors_of(ensemble: Ensemble, rows: ByClass) -> Fingerprint:
    """Hash rows without their responses."""
    own = any_of(rows)
    return ensemble.first.data.fingerprint(replace(own, response=np.zeros(len(own))))
