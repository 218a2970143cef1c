"""What rows that a fit never saw prove about it."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.certificates import audit, difference, forward, holdout, premises
from pacbayes_pymc.certificates.certificate import Certificate
from pacbayes_pymc.certificates.subgroups import Subgroups
from pacbayes_pymc.data.groups import EACH_ROW
from pacbayes_pymc.errors import PacBayesError, check_number, listing
from pacbayes_pymc.losses import Loss, Squared, ZeroOne, _Automatic
from pacbayes_pymc.results.forecast_methods import ForecastMethods
from pacbayes_pymc.tuning.scale import checked_loss, scaled_to

_STATED = "the loss was chosen without these rows"


class HoldoutMethods(ForecastMethods):
    """A part of `Fit`."""

    def certify(
        self,
        data: Any,
        delta: float | None = None,
        predictor: str = "draw",
        *,
        groups: Any = None,
        loss: Loss | None = None,
        against: Any = None,
    ) -> Certificate:
        """Return a hold-out certificate from random rows that the fit never saw.

        It needs no assumption on the priors, and is often the tighter one. Training rows are
        refused, and so are rows that plainly depend on each other. Under `order` the rows must
        come later, may depend on each other, and get the forward certificate.

        Parameters
        ----------
        data
            The fresh rows, with their responses.
        delta
            By default the fit's own.
        predictor
            What to bound: a random ``"draw"``, or the ``"mean"``, ``"median"``, ``"certified"`` or
            ``"label"`` of `predict`. For labels the mean is the averaged probabilities, and under
            `LogScore` the averaged density.
        groups
            As in `fit`; by default the fit's own column. The fit must not have seen these groups.
            A hierarchical model draws their effects from the population, as under `new_groups`.
        loss
            By default the fit's own, and for the label its error rate. Another changes no
            prediction, and scores the label as a certain one. An automatic scale comes from the
            training rows.
        against
            Another `Fit` of the same response, which never saw these rows either, or
            ``"constant"`` for the training rows' best one. `risk_bound` is then on this fit's loss
            minus that one's, and is negative if a gain is proven.

        Returns
        -------
        Certificate

        References
        ----------
        Langford (2005). Tutorial on practical prediction theory for classification.

        Examples
        --------
        >>> import pacbayes_pymc as pb
        >>> from sklearn.datasets import load_diabetes
        >>> patients = load_diabetes(as_frame=True, scaled=False).frame
        >>> fit = pb.fit("target ~ .", patients[:200], random_seed=1, progressbar=False)
        >>> fit.certify(patients[200:], predictor="mean", against="constant").risk_bound < 0
        True
        """
        delta = self._delta_for(data, delta)
        fits = [self, *_rivals(against)]
        ensembles = [own._certification.average.ensemble for own in fits]
        scoring, price = _scoring(fits, loss, predictor)
        if against is not None:
            difference.check_comparable(ensembles, scoring)
        for own, ensemble in zip(fits, ensembles, strict=True):
            holdout.check_predictor(predictor, scoring, own._certification.loss, ensemble.outcome)
            data, groups = ensemble.usable(data, True, groups)
        if ensembles[0].split.timeline:
            if predictor not in ("draw", "mean", "label") or groups is not None:
                raise PacBayesError(
                    "Under `order` the bound is on the forecasts' `mean` or `label` at later "
                    "steps. Leave out `predictor` and `groups`."
                )
            later = [
                forward.later_rows(own._future, own._certification.loss, data, scoring, predictor)
                for own in fits
            ]
            found: Certificate = (
                forward.on_later_rows(later[0], ensembles[0], scoring, delta, price)
                if against is None
                else difference.on_later_rows(later, ensembles, scoring, delta, price)
            )
            found = replace(found, predictor="label" if predictor == "label" else "mean")
        elif against is None:
            held = self._held_out(data, groups, scoring)
            found = holdout.certificate(held, scoring, predictor, delta, price)
        else:
            groups = _groups_column(fits) if groups is None else groups
            both = _held_out_by_all(fits, data, groups, scoring)
            found = difference.on_fresh_rows(both, scoring, predictor, delta, price)
        more = [] if loss is None else [_STATED]
        if isinstance(scoring, Squared) and any(scoring != x._certification.loss for x in fits):
            more.append("a prediction outside that range is replaced by its nearer end")
        return replace(found, assumptions=(*found.assumptions, *more))

    def audit(
        self,
        data: Any,
        metrics: Any = None,
        by: Any = None,
        threshold: float | None = None,
        delta: float | None = None,
        *,
        groups: Any = None,
    ) -> pd.DataFrame:
        """Bound rates and the loss in each subgroup, by random rows that the fit never saw.

        All limits in the table hold together with probability ``1 - delta``. Rows are refused as
        by `certify`, and so is a fit with an `order`.

        Parameters
        ----------
        data
            The fresh rows, with their responses.
        metrics
            Any of ``"error"``, ``"sensitivity"``, ``"specificity"``, ``"precision"``,
            ``"coverage"`` (of `predict`'s 90% intervals) and ``"loss"``; by default all that apply.
            Of two labels the second is the positive one; of more, each in turn. The loss is the
            fit's: of the `mean` or the averaged probabilities, and under `ZeroOne` or a `Custom`
            loss for labels, of the decision.
        by
            A column's name, a label for each row, or a list of either.
        threshold
            Decide for the second of two labels where its averaged probability is above this. By
            default the decision is `predict`'s `label`.
        delta
            By default the fit's own.
        groups
            As in `certify`. Each figure is then a mean over the groups that have rows for it, of
            the group's own rate or loss.

        Returns
        -------
        DataFrame
            For each metric and subgroup: the `estimate`, its limits `lower` and `upper`, and the
            number `n` of rows or groups behind it. Without any, the limits are 0 and 1. Its
            ``attrs`` hold the `assumptions` and the `scope`, as a certificate has them.

        Examples
        --------
        >>> import pacbayes_pymc as pb
        >>> from sklearn.datasets import load_diabetes
        >>> patients = load_diabetes(as_frame=True, scaled=False).frame
        >>> fit = pb.fit("target ~ .", patients[:200], random_seed=1, progressbar=False)
        >>> fit.audit(patients[200:], "coverage", by="sex")["n"].tolist()
        [125, 117]
        """
        delta = self._delta_for(data, delta)
        ensemble = self._certification.average.ensemble
        if ensemble.split.timeline:
            raise PacBayesError(
                "An audit's limits need independent rows, and under `order` the rows may depend on "
                "each other. fit.certify(later_rows, loss=...) bounds a loss of the forecasts, "
                "and with predictor='label' their error rate."
            )
        names = audit.checked_metrics(ensemble, metrics, threshold)
        held = self._held_out(data, groups, self._certification.loss)
        subgroups = Subgroups.read(by, data, held)
        fit: Any = self

        def intervals() -> pd.DataFrame:
            return fit.predict(held.data, new_groups=held.fresh.split.grouped)

        return audit.table(held, names, subgroups, threshold, delta, intervals)

    def _delta_for(self, data: Any, delta: float | None) -> float:
        if data is None:
            raise PacBayesError(
                "A hold-out bound needs rows that the fit never saw, and None means the training "
                "rows. Pass fresh rows, or read `fit.certificate`."
            )
        return self._certification.delta if delta is None else check_number("delta", delta, 0, 1)

    def _held_out(self, data: Any, groups: Any, loss: Loss) -> holdout.HeldOut:
        found = self._certification
        training = self._diagnosis.sample
        return holdout.HeldOut.of(training, found.loss, found.pool, data, groups, loss)


def _held_out_by_all(
    fits: list[HoldoutMethods], data: Any, groups: Any, loss: Loss
) -> list[holdout.HeldOut]:
    """Of two fits to one table, that which can tell more rows apart says which are copies.

    To a fit of few columns, rows that merely tie look like them.
    """
    ensembles = [own._certification.average.ensemble for own in fits]
    ours, theirs = (own.first.data.rows for own in (ensembles[0], ensembles[-1]))
    is_one_table = ours.index.equals(theirs.index) and np.array_equal(ours.y, theirs.y)
    distinct = [
        max(len(np.unique(own.fingerprint(own.rows).keyed)) for own in ensemble.data.values())
        for ensemble in ensembles
    ]
    coarse, fine = int(np.argmin(distinct)), int(np.argmax(distinct))
    knows_more = fits[coarse]._certification.pool or any(
        own.earlier_rows() for own in ensembles[coarse].classes.values()
    )
    if (
        coarse == fine
        or groups is not None
        or knows_more
        or not is_one_table
        or any(own.split.groups for own in ensembles)
    ):
        return [own._held_out(data, groups, loss) for own in fits]
    judged = fits[fine]._held_out(data, None, loss)
    other = fits[coarse]._held_out(data, EACH_ROW, loss)
    if len(other.y) == len(judged.y):  # or else the two are refused
        fresh = replace(other.fresh, split=judged.fresh.split)
        own = premises.of_scores(ensembles[coarse], loss)
        other = replace(other, fresh=fresh, assumptions=(*judged.assumptions, *own))
    return [judged, other][:: 1 if coarse else -1]


def _rivals(against: Any) -> list[HoldoutMethods]:
    if isinstance(against, HoldoutMethods):
        return [against]
    if against is None or (isinstance(against, str) and against == "constant"):
        return []
    given = repr(against) if isinstance(against, str) else f"of type {type(against).__name__}"
    raise PacBayesError(f"against must be a Fit or 'constant', but is {given}.")


def _scoring(fits: list[HoldoutMethods], stated: Loss | None, predictor: str) -> tuple[Loss, float]:
    """Return the loss with its size, and its price in nats.

    Only a size that some third fit has chosen has one, since that may have seen the fresh rows.
    """
    average, own = fits[0]._certification.average, fits[0]._certification.loss
    loss = ZeroOne() if predictor == "label" else own
    if stated is not None:
        loss = checked_loss(average.ensemble, stated, with_rows=False)
    learned = (x._certification.average.tempering.loss for x in fits)
    has_no_density = any(x is not None and not x._reads_density for x in learned)
    if loss._reads_density and average.ensemble.outcome.labels is None and has_no_density:
        raise PacBayesError(
            f"{loss!r} scores a density, and a fit that has learned from a loss has none. Pass a "
            "`loss` for the predictions, such as pb.losses.ClippedSquared()."
        )
    if not isinstance(loss, _Automatic) or any(loss == x._certification.loss for x in fits):
        return loss, 0.0
    if not loss._needs_scale:
        return loss, loss._price
    if isinstance(own, _Automatic) and own._price and own._size_name == loss._size_name:
        return loss._near(own._size), 0.0
    average.ensemble.require_row_scores("No loss can be certified")
    return scaled_to(average, loss), 0.0


def _groups_column(fits: list[HoldoutMethods]) -> Any:
    """Rows that come in groups for one fit do so for both."""
    stated = (own._certification.average.ensemble.split.groups for own in fits)
    columns = list(dict.fromkeys(own.column for own in stated if own and own.column is not None))
    if len(columns) > 1:
        raise PacBayesError(
            f"The two fits have their groups in different columns, {listing(columns)}. Say by "
            "`groups` which of them are independent."
        )
    return columns[0] if columns else None
