"""What a fit's file holds: its certificate, what else is computed, and what the rest needs."""

from dataclasses import astuple
from typing import Any

import numpy as np

from pacbayes_pymc import io
from pacbayes_pymc.averaging.ensemble import SavedEnsemble
from pacbayes_pymc.averaging.excerpts import equally_weighted
from pacbayes_pymc.certificates.certification import Certification
from pacbayes_pymc.certificates.training import Certifier
from pacbayes_pymc.core.draws import Draws, Posterior
from pacbayes_pymc.core.protocols import ClassWithData
from pacbayes_pymc.data import Outcome
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.losses import Custom, Loss

# Part of the file format: how many rows and draws a witness has.
_WITNESS_ROWS = 50
_WITNESS_DRAWS = 8
# So many probabilities show how a loss decides.
_PROBES = 2000


def witness(own: ClassWithData, theta: np.ndarray) -> np.ndarray:
    """Return a few predictions, by which `load` recognises the class that was fitted."""
    n = len(own.rows)
    rows = own.rows.take(np.linspace(0, n - 1, min(n, _WITNESS_ROWS)).astype(int))
    return own.predictor.witness(theta[:: max(1, len(theta) // _WITNESS_DRAWS)], rows)


def _tables(posterior: Posterior) -> dict[str, Any]:
    lazy = (vars(posterior.terms) if posterior.terms else {}) | {"components": posterior.components}
    return {name: table() for name, table in lazy.items() if callable(table)}


def _class_record(certification: Certification, name: str) -> dict[str, Any]:
    own = certification.average.ensemble.classes[name]
    posterior = certification.average.posteriors[name]
    draws = posterior.draws
    return {
        "log_normalizer": posterior.log_normalizer,
        "error": posterior.error,
        "warnings": posterior.warnings,
        "centre": posterior.centre,
        "tables": _tables(posterior),
        "shrinks": bool(posterior.terms and posterior.terms.shrinks),
        "scale": posterior.terms.scale if posterior.terms else "",
        "draws": io.to_record(draws, own.references.draws if certification.certifier else Draws),
        "variables": io.to_record(own.variables(equally_weighted(draws), by_row=False)),
        "source": dict(own.data.source),
        "shown": own.data.shown,
        "witness": witness(own, draws.theta),
        "outcome": io.to_record(own.outcome),
        "response": own.rows.y,
        "index": own.rows.index,
        "notes": posterior.notes,
        "prior": io.to_record(own.prior),
        "row_dim": own.row_dim,
        "quirks": io.to_record(own.quirks),
        "rounded": own.predictor.rounded,
    }


def _threshold(loss: Loss, outcome: Outcome) -> float | None:
    """Return the probability above which a loss decides for the second of two labels.

    So a file can decide without a custom function. Of more labels, any number says that the
    likeliest is taken. None says that no such rule holds.
    """
    if outcome.labels is None or not isinstance(loss, Custom):
        return None
    rng = np.random.default_rng(0)
    chances = rng.dirichlet(np.ones(len(outcome.labels)), _PROBES)
    if outcome.width > 1:
        return 0.5 if (loss._decisions(chances, outcome.width) == chances.argmax(1)).all() else None
    low, high = 0.0, 1.0
    while low < (middle := (low + high) / 2) < high:
        low, high = (low, middle) if loss._decisions(np.array([middle]), 1)[0] else (middle, high)
    return low if (loss._decisions(chances[:, 1], 1) == (chances[:, 1] > low)).all() else None


def _certifier_record(certifier: Certifier) -> dict[str, Any]:
    stated = certifier.stated
    return {
        "prior_weights": certifier.ensemble.prior_weights,
        "loss": io.to_record(stated.loss),
        "energy": io.to_record(stated.energy),
        "rate": stated.rate,
        "reference": stated.reference,
        "sized_by_pilot": certifier.sized_by_pilot,
    }


def _lazy_results(certification: Certification) -> dict[str, Any]:
    """Give None for each that is not computed, unless a search or a backtest has done its work."""
    diagnosis, average = certification.diagnosis, certification.average
    found = vars(certification) | vars(diagnosis)
    if certification.bounds_tried or average.ensemble.split.timeline:
        found["path"] = certification.path
    if average.ensemble.split.timeline:
        found["checks"] = diagnosis.checks
        found["loo"] = None if average.tempering.loss else diagnosis.loo
    elif diagnosis.has_checks:
        found["independence"] = diagnosis.independence
    return {
        "independence": found.get("independence"),
        "path": found.get("path"),
        "checks": found.get("checks"),
        "loo": io.to_record(found.get("loo")),
        "calibration": io.to_record(found.get("calibration")),
    }


def fit_record(certification: Certification, rule: str) -> dict[str, Any]:
    """Describe a fit in plain values and arrays."""
    average = certification.average
    diagnosis = certification.diagnosis
    ensemble = average.ensemble
    tempering = average.tempering
    if isinstance(ensemble, SavedEnsemble):
        raise PacBayesError(
            "This fit was loaded without its classes. Copy its file, or load it with `classes`."
        )
    sampling = ensemble.sampling
    assert sampling is not None
    assert ensemble.refits is not None
    return {
        "classes": {name: _class_record(certification, name) for name in average.posteriors},
        "prior_weights": ensemble.prior_weights,
        "weights": {
            "log": average.log_weights,
            "errors": average.weighting.errors(average),
            "name": average.weighting.name,
        },
        "records": ensemble.split.records,
        "groups": io.to_record(ensemble.split.groups),
        "timeline": io.to_record(ensemble.split.timeline),
        "backtest": io.to_record(getattr(diagnosis, "backtest", None)),
        "dropped": ensemble.dropped,
        "rate": tempering.rate,
        "row_weights": tempering.weights,
        "energy": io.to_record(tempering.loss),
        "loss": io.to_record(certification.loss),
        "threshold": _threshold(certification.loss, ensemble.outcome),
        "bound": certification.bound,
        "delta": certification.delta,
        "rule": rule,
        "seed": astuple(diagnosis.seed),
        "sampling": (sampling.draws, sampling.chains, astuple(sampling.seed), sampling.engine),
        "refits": ensemble.refits.asked,
        "pool": io.to_record(certification.pool),
        "obstacle": certification.obstacle,
        "certificate": io.to_record(certification.certificate),
        "certifier": certification.certifier and _certifier_record(certification.certifier),
        "errors_tried": certification.errors_tried,
        "widens": diagnosis.widens,
        "findings": diagnosis.findings,
        **_lazy_results(certification),
    }
