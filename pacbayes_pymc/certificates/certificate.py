"""A proven bound on the risk, and the sentence that states it."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from decimal import ROUND_FLOOR, Decimal
from typing import NamedTuple

from pacbayes_pymc import bounds, losses
from pacbayes_pymc.averaging.certified import has_certified
from pacbayes_pymc.certificates.prose import paragraphs_text
from pacbayes_pymc.certificates.sampled_losses import MANY_UNITS
from pacbayes_pymc.losses import Loss, _Clipped, _up

# A higher bound prints as 1.
_VACUOUS = 0.999
# More rows are no remedy if it would take this many times as many, and the fit's own loss is within
# this share of guessing's.
_MOST_GROWTH = 50
_LEAST_LEAD = 0.05
# Fewer units say nothing of whether a model is any good.
_FEWEST_TO_JUDGE = 15

PAC_BAYES_BOUNDS: dict[str, Callable[[float, float, int, float], float]] = {
    "betting": bounds.betting,
    "kl": bounds.kl,
    "mcallester": bounds.mcallester,
    "pinsker": bounds.pinsker,
    "catoni": bounds.catoni,
}


def confidence(delta: float) -> str:
    """Print 1 − δ, never rounding it up."""
    percent = (100 * (1 - Decimal(repr(delta)))).quantize(Decimal("1e-8"), ROUND_FLOOR)
    return f"{min(percent, Decimal('99.99999999')).normalize():f}%"


def rounded(value: float) -> str:
    """Print three digits."""
    return f"{float(f'{value:.3g}'):g}"


class Capping(NamedTuple):
    """What a cap hides: the `share` of errors that reach it, and the `error` without it.

    That and the error of `guessing` without a cap are measured, in the response's units.
    """

    share: float
    error: float
    guessing: float


@dataclass(frozen=True, repr=False)
class Certificate:
    """With probability ``1 - delta``, the risk on new rows is at most `risk_bound`.

    The risk is the expected loss of the `predictor`, by default one draw, picked at random from the
    fit's weighted draws. Printing the certificate gives the statement in full.

    Parameters
    ----------
    risk_bound, empirical_risk, kl, n, delta, bound, loss, assumptions
        The attributes below. Fits and learners make certificates; you need not.

    Attributes
    ----------
    risk_bound
        The bound, on the loss's scale from 0 to 1.
    empirical_risk
        The mean loss on the certified rows. From 50,000 on, it is a close upper limit.
    kl
        The divergence from the reference in nats. It includes the price of an automatic loss scale,
        and that of keeping the better of two references.
    n
        The number of certified `units`.
    delta
        The probability with which the statement may be false.
    bound
        The name of the function in `pb.bounds` that gave `risk_bound`, ``"holdout"`` or
        ``"forward"``.
    loss
        The loss, with its scale filled in.
    assumptions
        What must be true for the statement to hold.
    baseline
        The loss of guessing on the certified rows: of the best constant, or for `LogScore` of the
        responses' own density. It is an estimate. It is None for a stream, which keeps no rows,
        and for rows that all have one response.
    knows_exposure
        Whether guessing had each row's offset or trials.
    prediction_baseline
        Guessing's error under the `prediction_cap`, to set beside the `prediction_bound` of a draw.
    capping
        For a clipped loss: the `share` of measured errors that reach the cap, and without a cap
        the fit's measured `error` and that of `guessing`.
    scope
        Which new rows the bound is for, if only for some.
    reference
        What the divergence is from: the ``"pilot"`` or the ``"prior"``.
    predictor
        ``"draw"``, or the column of `Fit.predict` that a hold-out bound is on.
    units
        What counts as independent: ``"rows"``, distinct ``"records"``, or ``"groups"``. A
        forward bound counts ``"steps"``, which need not be.

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> fit = pb.fit("target ~ age + bmi + bp", patients, random_seed=1, progressbar=False)
    >>> fit.certificate.empirical_risk < fit.certificate.risk_bound < 1
    True
    """

    risk_bound: float
    empirical_risk: float
    kl: float
    n: int
    delta: float
    bound: str
    loss: Loss
    assumptions: tuple[str, ...]
    _: KW_ONLY
    baseline: float | None = None
    reference: str = "prior"
    predictor: str = "draw"
    units: str = "rows"
    scope: str = ""
    knows_exposure: bool = False
    capping: Capping | None = None
    prediction_baseline: float | None = None

    @property
    def vacuous(self) -> bool:
        """Whether the bound says nothing, being 1 to three digits."""
        return self.risk_bound > _VACUOUS

    @property
    def informative(self) -> bool | None:
        """Whether the bound is below the `baseline`, if there is one, and not just by its cap."""
        if self.baseline is None:
            return None
        cap = self.capping
        loses_uncapped = cap is not None and cap.share > 0 and cap.error >= cap.guessing
        return bool(self.risk_bound < self.baseline) and not loses_uncapped

    @property
    def prediction_bound(self) -> float | None:
        """The bound on a point prediction's error, in the response's units; None for labels.

        For a draw's certificate that is the column `certified` of `Fit.predict`, and otherwise the
        `predictor`. The error is the root mean squared or the mean absolute one, as in the loss.
        """
        return self.loss._in_units(self.risk_bound) if has_certified(self.loss) else None

    @property
    def prediction_cap(self) -> float | None:
        """The size at which `prediction_bound` cuts errors off, if it does."""
        if self.prediction_bound is None or not isinstance(self.loss, _Clipped):
            return None
        return self.loss._point_cap if self.predictor == "draw" else float(self.loss.scale)

    @property
    def _leads_with_point(self) -> bool:
        """Under its lower cap, the point prediction's loss is bounded by twice a draw's."""
        return (
            bool(self.prediction_cap)
            and self.predictor == "draw"
            and 2 * self.risk_bound < _VACUOUS
        )

    def _point_claim(self) -> str:
        words = self.loss._with_size(self.prediction_cap)._in_brief(2 * self.risk_bound)
        subject = replace(self, predictor="certified")._subject()
        claim = f"With probability at least {confidence(self.delta)}, {subject} {words}"
        guess, bound = self.prediction_baseline, self.prediction_bound
        if guess is None or bound is None:
            return f"{claim}."
        verdict = "which it beats" if bound < guess else "which this bound does not beat"
        if bound < guess and not self.informative:
            verdict = "but the fit is ahead only by the cap"
        return f"{claim}; guessing scores {rounded(guess)} under that cap, {verdict}."

    def _brief(self) -> list[str]:
        """Return the claim and the verdict for a summary, and the assumptions in one line."""
        claim = (
            self._point_claim()
            if self._leads_with_point
            else f"{self._claim(brief=True)} {self._verdict()}"
        )
        if self.loss.convex and self.prediction_bound is not None and self.informative:
            claim += " It covers `mean` too."
        return [claim, f"Assumes {self._gist}: see print(fit.certificate)."]

    @property
    def _gist(self) -> str:
        return f"independent {self.units}, unseen by priors and settings"

    def __repr__(self) -> str:
        return paragraphs_text(self._paragraphs())

    def _paragraphs(self) -> list[str]:
        parts = (
            self._claim(),
            self._cap(),
            self._verdict(),
            self._remedy(),
            self._consequence(),
            self._evidence(),
        )
        paragraphs = [" ".join(filter(None, parts))]
        if self._leads_with_point:
            draw = f"A random posterior draw's {self.loss._in_words(self.risk_bound)}."
            paragraphs = [self._point_claim(), " ".join(filter(None, [draw, *parts[1:]]))]
        return paragraphs + [f"- Assumes that {own}." for own in self.assumptions]

    def _claim(self, brief: bool = False) -> str:
        if self.vacuous:
            return "The bound is vacuous: it is the loss's largest value, and proves nothing."
        words = (self.loss._in_brief if brief else self.loss._in_words)(self.risk_bound)
        return f"With probability at least {confidence(self.delta)}, {self._subject()} {words}."

    def _subject(self) -> str:
        mean = "averaged probabilities'" if self.loss._for_labels else "averaged prediction's"
        owners = {
            "draw": "a random posterior draw's",
            "mean": "the whole posterior's" if self.loss._reads_density else f"the {mean}",
            "median": "the `median` prediction's",
            "certified": "the `certified` prediction's",
            "label": "the majority vote's (`label`)",
        }
        scope = f" {self.scope}," if self.scope else ""
        units = "groups" if self.units == "groups" else "rows"
        return f"on new {units}{scope} {owners[self.predictor]}"

    @property
    def _measured_on(self) -> str:
        return "held-out" if self.bound == "holdout" else "training"

    def _cap(self) -> str:
        if self.capping is None or self.vacuous:
            return ""
        share, error, guessing = self.capping
        rows = self._measured_on
        if not share:
            return f"No error on the {rows} rows was seen to reach the cap."
        percent = f"{float(f'{100 * share:.2g}'):g}%" if share >= 0.001 else "under 0.1%"
        return (
            f"On the {rows} rows {percent} of the errors reach the cap; "
            f"uncapped, the error there is {rounded(error)}, and guessing's {rounded(guessing)}."
        )

    def _verdict(self) -> str:
        """Compare with guessing."""
        if self.baseline is None:
            return ""
        guess = rounded(self.loss._in_units(self.baseline))
        if self.loss._in_units(self.baseline) != self.baseline:
            guess += f" ({self.baseline:.3g})"
        how = "from the offset or trials alone" if self.knows_exposure else "without the predictors"
        capped = " under the cap" if self.capping and self.capping.share else ""
        opening = f"Guessing {how} scores {guess}{capped}"
        if self.informative:
            return f"{opening}, so this beats guessing."
        if self.risk_bound < self.baseline:
            return f"{opening}, but the fit is ahead only because its large errors are capped."
        return f"{opening}, so this does not show that the fit beats guessing."

    def _remedy(self) -> str:
        """Say what would help, if the bound does not beat guessing."""
        if self.baseline is None or self.risk_bound < self.baseline:
            return ""
        units = "groups" if self.units == "groups" else "rows"
        if self.n < _FEWEST_TO_JUDGE:
            return f"It takes more {units} to tell."
        lead = self.baseline - self.empirical_risk
        growth = self._growth_needed(lead) if lead > 0 else math.inf
        if growth > _MOST_GROWTH and lead <= _LEAST_LEAD * self.baseline:
            return (
                f"Even on these {units} the fit is little or no better by this loss, so it needs a "
                f"better model, better predictors or another loss more than it needs more {units}."
            )
        needed = f"Roughly {float(f'{max(2, growth):.1g}'):g} times as many"
        if self.vacuous or growth > _MOST_GROWTH:
            needed = "A model with fewer parameters, or far more"
        return f"{needed} {units} would show it, if the measured loss holds up."

    def _growth_needed(self, lead: float) -> float:
        """Return the factor on n that shrinks the gap to `lead`. Its parts fall as 1/n and 1/√n."""
        gap = self.risk_bound - self.empirical_risk
        quick = min(gap, (self.kl - math.log(self.delta)) * (1 - self.risk_bound) / self.n)
        slow = gap - quick
        return ((slow + math.sqrt(slow**2 + 4 * lead * quick)) / (2 * lead)) ** 2

    def _consequence(self) -> str:
        """Say what follows for the columns of `Fit.predict`, leaving out whatever is empty."""
        if self.vacuous or self.predictor != "draw" or self.informative is False:
            return ""
        if self.loss.convex:
            average = "probabilities" if self.loss._for_labels else "prediction"
            if self.loss._reads_density:
                average = "predictive density"
            average += " (`mean`)" * (self.loss._for_labels is False)
            return f"The loss is convex, so the same bound covers the averaged {average}."
        if isinstance(self.loss, losses.Custom):
            return "No average, median or vote of the draws is covered."
        if not self.loss._for_labels:
            return ""  # the point prediction's claim has come first
        if (doubled := 2 * self.risk_bound) >= (
            _VACUOUS if self.baseline is None else self.baseline
        ):
            return "To bound `label` itself, use fit.certify(fresh_rows, predictor='label')."
        return (
            f"The majority vote (`label`) has an error rate of at most {_up(doubled)}; the "
            "arg-max of the averaged probabilities is not covered."
        )

    def _evidence(self) -> str:
        evidence = f"{self.empirical_risk:.3g} measured on {self.n} {self.units}"
        if self.n >= MANY_UNITS:  # the losses may have been sampled
            evidence = f"at most {rounded(self.empirical_risk)} on {self.n} {self.units}"
        if self.n == 1:
            evidence = evidence.removesuffix("s")
        if self.kl:
            evidence += f", KL {self.kl:.1f}"
        if self.reference == "pilot":
            evidence += " from a fit to the others"
        return f"({self.bound} bound; {evidence}.)"
