"""PAC-Bayes certificates from the training rows, against the prior or against a pilot."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pacbayes_pymc._betting import mixed_bets_bound
from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.ensemble import Ensemble
from pacbayes_pymc.certificates import premises
from pacbayes_pymc.certificates.baseline import Guessing
from pacbayes_pymc.certificates.certificate import PAC_BAYES_BOUNDS, Certificate
from pacbayes_pymc.certificates.measuring import Measured
from pacbayes_pymc.certificates.pilot import Pilot, StatedOptions, pilot_records
from pacbayes_pymc.certificates.sampled_losses import MANY_UNITS, LossSampler
from pacbayes_pymc.core.protocols import for_each, naming
from pacbayes_pymc.core.reference import Blend, Reference
from pacbayes_pymc.core.weights import log_of
from pacbayes_pymc.errors import listing
from pacbayes_pymc.losses import Loss

REFERENCES = ("pilot", "prior")
# The lower of two bounds is kept, so they share δ. The prior's is the fallback for few rows or many
# parameters, unless it was learned, and so may be as sharp as the pilot's.
_PRIOR_DELTA_SHARE = 0.1
_LEARNED_PRIOR_DELTA_SHARE = 0.5
# The prior's share of a pilot's reference, for a mode that the pilot has missed.
_PRIOR_SHARE = 0.03
# What the limits on the losses of many units take.
_SAMPLING_DELTA_SHARE = 0.02


@dataclass(frozen=True, eq=False)
class CandidateBound:
    """One way to certify: a reference over all classes, and the table's `rows` it has not seen."""

    name: str
    rows: np.ndarray
    references: dict[str, Reference]
    class_weights: np.ndarray
    delta_share: float = 1.0

    def kl(self, average: Average) -> float:
        """Return Σ ρ ln(ρ/p) over the draws, which takes the place of the KL in every bound."""
        log_priors = dict(zip(average.posteriors, log_of(self.class_weights), strict=True))
        kl = 0.0
        for share in average.shares:
            draws = average.posteriors[share.name].draws
            with naming(share.name), np.errstate(all="ignore"):
                log_masses = self.references[share.name].log_masses(draws)[draws.weights > 0]
            kl += share.weights @ (np.log(share.weights) - log_masses - log_priors[share.name])
        return max(0.0, float(kl)) if np.isfinite(kl) else math.inf


@dataclass(frozen=True, eq=False)
class Certifier:
    """Applies a PAC-Bayes bound to averages of one ensemble. It fits any pilot on first use.

    Attributes
    ----------
    sized_by_pilot
        Whether the loss was automatic when this fit was asked for, so that the pilot may size it.
    """

    ensemble: Ensemble
    stated: StatedOptions
    sized_by_pilot: bool

    @cached_property
    def pilot(self) -> Pilot | None:
        """The classes on the pilot rows, if one was asked for and could help."""
        records = pilot_records(self.ensemble) if self.stated.reference == "pilot" else 0
        return Pilot(self.ensemble, records, self.stated) if records else None

    @cached_property
    def pilot_loss(self) -> Loss | None:
        """The loss, if the pilot fixes its size."""
        may_serve = self.stated.loss._reads_density or self.ensemble.split.holds_back
        return self.pilot.own_loss() if self.sized_by_pilot and may_serve and self.pilot else None

    @cached_property
    def candidates(self) -> list[CandidateBound]:
        """The ways to certify, each on more rows than the one before."""
        ensemble = self.ensemble
        split = ensemble.split
        thrifty = self.stated.reference == "pilot"
        loss = self.stated.loss
        priors = for_each(ensemble.classes, lambda _, own: own.references.own_prior(loss, thrifty))
        countable = premises.countable_rows(ensemble)
        prior = CandidateBound("prior", split.certified & countable, priors, ensemble.prior_weights)
        if self.pilot is None:
            return [prior]
        rows = ~split.first(self.pilot.records) & countable
        if not countable.all() and split.count(rows) < premises.FEWEST_UNITS:
            return [prior]
        blends = {
            name: Blend(reference, priors[name], _PRIOR_SHARE)
            for name, reference in self.pilot.references.items()
        }
        pilot = CandidateBound("pilot", rows, priors | blends, self.pilot.class_weights)
        if split.holds_back:  # the prior could be certified on no more rows
            return [pilot]
        learned = any(own.prior and own.prior.summaries for own in ensemble.classes.values())
        share = _LEARNED_PRIOR_DELTA_SHARE if learned else _PRIOR_DELTA_SHARE
        return [replace(pilot, delta_share=1 - share), replace(prior, delta_share=share)]

    def obstacle(self, average: Average) -> str | None:
        """Look for weight on a class that every reference rules out, as the KL is then infinite."""
        first = dict(zip(self.ensemble.members, self.ensemble.prior_weights, strict=True))
        if ruled_out := [name for name in average.counting() if not first[name]]:
            return (
                f"the first class_weights gave {listing(ruled_out)} no weight, and a bound must "
                "keep to those (fit with some weight for every class, or use fit.certify on "
                "held-out rows)"
            )
        return None

    def _scale_price(self, candidate: CandidateBound, loss: Loss) -> float:
        if candidate.name == "prior" or self.pilot is None:
            return loss._price
        return 0.0 if loss == self.pilot_loss else self.pilot.price(loss)

    def _bound(
        self, candidate: CandidateBound, average: Average, loss: Loss, measured: Measured
    ) -> Certificate:
        bound, delta, n = self.stated.bound, self.stated.delta, measured.n
        kl = candidate.kl(average) + self._scale_price(candidate, loss)
        kl -= math.log(candidate.delta_share)
        if self.ensemble.split.size >= MANY_UNITS:
            kl -= math.log1p(-_SAMPLING_DELTA_SHARE)
        if bound == "betting":
            pilot = self.pilot if candidate.name == "pilot" else None
            guess = pilot.bet_guess(loss, n, delta) if pilot else None
            nats = kl + math.log(1 / delta)
            risk_bound = max(mixed_bets_bound(own, nats, n, guess) for own in measured.spreads)
        else:
            risk_bound = PAC_BAYES_BOUNDS[bound](measured.risk, kl, n, delta)
        numbers = risk_bound, measured.risk, kl, n, delta
        return Certificate(*numbers, bound, loss, (), reference=candidate.name)

    def _measured(self, average: Average, loss: Loss, stream: str) -> Iterator[Measured]:
        """Yield the losses for each candidate, measuring each row once.

        A frequent row that was taken for copies may have fallen among the rows that are set aside.
        So the copies come from the whole table.
        """
        ensemble = self.ensemble
        split = ensemble.split
        codes = split.group_codes
        delta = _SAMPLING_DELTA_SHARE * self.stated.delta / (len(self.candidates) + 1)
        sampler = LossSampler(self.stated.sampling.seed.child("losses", stream), delta)
        copies = None
        if split.copies.any():
            copies = sampler.measure(average, loss, ensemble.table, split.copies, codes)
        codes = None if codes is None else codes[split.weighed]
        done = split.copies
        spreads = []
        for candidate in self.candidates:
            if (new := (candidate.rows & ~done)[split.weighed]).any():
                spreads.append(sampler.measure(average, loss, ensemble.rows, new, codes))
            done = done | candidate.rows
            yield Measured(sum(spreads[1:], spreads[0]), split.count(candidate.rows), copies)

    def objective(self, average: Average, loss: Loss, stream: str = "search") -> Certificate:
        """Return the lowest bound, without its premises. It is a certificate only with those.

        It then needs a `stream` of random numbers by which nothing has been chosen.
        """
        stated = self.stated
        if premises.has_too_few_units(self.ensemble):
            return Certificate(1.0, np.nan, np.nan, 0, stated.delta, stated.bound, loss, ())
        pairs = zip(self.candidates, self._measured(average, loss, stream), strict=True)
        found = [self._bound(candidate, average, loss, measured) for candidate, measured in pairs]
        return min(found, key=lambda own: (own.risk_bound, own.kl / own.n))

    def certificate(self, average: Average, loss: Loss) -> Certificate:
        """Return the bound with its premises. The caller must have ruled out any obstacle."""
        ensemble = self.ensemble
        found = self.objective(average, loss, "certificate")
        (candidate,) = (own for own in self.candidates if own.name == found.reference)
        price = self._scale_price(candidate, loss)
        assumptions = premises.of_training_rows(ensemble, loss, price, candidate.name == "pilot")
        found = replace(found, assumptions=assumptions, units=premises.units(ensemble.split))
        guesses = Guessing(average, ensemble.table, ensemble.split)
        return guesses.beside(found, candidate.rows, Average.row_losses)
