"""A proven bound on the risk, and the sentence that states it."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Decimal
from typing import Any

from pacbayes_pymc import bounds, losses
from pacbayes_pymc.losses import Loss, _up

# Printed text is wrapped to fit a notebook's cell and an ordinary terminal.
WIDTH = 88

PAC_BAYES_BOUNDS: dict[str, Callable[[float, float, int, float], float]] = {
    "kl": bounds.kl,
    "mcallester": bounds.mcallester,
    "pinsker": bounds.pinsker,
    "catoni": bounds.catoni,
}


def _confidence(delta: float) -> str:
    """Print 1 − δ, never rounding it up."""
    percent = (100 * (1 - Decimal(repr(delta)))).quantize(Decimal("1e-8"), ROUND_FLOOR)
    return f"{min(percent, Decimal('99.99999999')).normalize():f}%"


@dataclass(frozen=True, repr=False)
class Certificate:
    """With probability ``1 - delta``, the risk on new rows is at most `risk_bound`.

    The risk is the expected loss of one draw, picked at random from the fit's weighted draws.
    Printing the certificate gives the statement in full.

    Attributes
    ----------
    risk_bound
        The bound, on the loss's scale from 0 to 1.
    empirical_risk
        The draws' mean loss on the certified rows.
    kl
        The divergence from the prior in nats, including the price of an automatic loss scale.
    n
        The number of certified rows.
    delta
        The probability with which the statement may be false.
    bound
        The name of the function in `pb.bounds` that gave `risk_bound`.
    loss
        The loss, with its scale filled in.
    assumptions
        What must be true for the statement to hold.
    """

    risk_bound: float
    empirical_risk: float
    kl: float
    n: int
    delta: float
    bound: str
    loss: Loss
    assumptions: tuple[str, ...]

    @property
    def vacuous(self) -> bool:
        """Whether the bound says nothing, being 1 to three digits."""
        return self.risk_bound > 0.999

    def __repr__(self) -> str:
        evidence = f"{self.empirical_risk:.3g} measured on {self.n} rows"
        if self.bound != "holdout":
            evidence += f", KL {self.kl:.1f}"
        statement = (
            f"With probability at least {_confidence(self.delta)}, {self._subject()} "
            f"{self.loss._in_words(self.risk_bound)}. {self._consequence()} "
            f"({self.bound} bound; {evidence}.)"
        )
        lines = textwrap.wrap(statement, WIDTH)
        for assumption in self.assumptions:
            lines += textwrap.wrap(f"- Assumes that {assumption}.", WIDTH, subsequent_indent="  ")
        return "\n".join(lines)

    def _subject(self) -> str:
        return "on new rows a random posterior draw's expected"

    def _consequence(self) -> str:
        doubled = _up(min(1.0, 2 * self.risk_bound))
        if self.vacuous:
            return "This is vacuous: more rows or a tighter prior are needed."
        if self.loss.convex:
            average = "probabilities" if self.loss._for_labels else "prediction (`mean`)"
            return f"The loss is convex, so the same bound covers the averaged {average}."
        if isinstance(self.loss, losses.ZeroOne | losses.Hinge):
            return (
                f"The majority vote (`label`) has an error rate of at most {doubled}; the arg-max "
                "of the averaged probabilities is not covered."
            )
        if isinstance(self.loss, losses.Custom):
            return "No average, median or vote of the draws is covered."
        return (
            f"The draws' `median` has an expected loss of at most {doubled}; their `mean` is not "
            "covered, as the loss is not convex."
        )

    def _to_record(self) -> dict[str, Any]:
        return {
            "risk_bound": self.risk_bound,
            "empirical_risk": self.empirical_risk,
            "kl": self.kl,
            "n": self.n,
            "delta": self.delta,
            "bound": self.bound,
            "loss": losses._to_record(self.loss),
            "assumptions": self.assumptions,
        }

    @classmethod
    def _from_record(cls, record: dict[str, Any], loss: Loss) -> "Certificate":
        return cls(
            record["risk_bound"],
            record["empirical_risk"],
            record["kl"],
            record["n"],
            record["delta"],
            record["bound"],
            loss,
            record["assumptions"],
        )
