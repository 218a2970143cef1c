"""What a fit's file holds."""

from typing import TYPE_CHECKING, Any

import numpy as np

from pacbayes_pymc import io, losses
from pacbayes_pymc.averaging.export import MOST_CELLS, equally_weighted
from pacbayes_pymc.core.protocols import Candidate, Posterior
from pacbayes_pymc.data import Rows
from pacbayes_pymc.errors import PacBayesError

if TYPE_CHECKING:
    from pacbayes_pymc.averaging.result import Fit


def witness(candidate: Candidate, theta: np.ndarray) -> np.ndarray:
    """Return a few predictions, by which `load` recognises the class that was fitted."""
    rows: Rows = candidate.rows
    spread = np.linspace(0, len(rows) - 1, min(len(rows), 50)).astype(int)
    return candidate.predict(theta[:: max(1, len(theta) // 8)], rows.take(spread))


def _class_record(candidate: Candidate, posterior: Posterior) -> dict[str, Any]:
    draws = posterior.draws
    variables = candidate.variables(equally_weighted(draws), by_row=False)
    outcome = candidate.outcome
    return {
        "log_normalizer": posterior.log_normalizer,
        "error": posterior.error,
        "warnings": posterior.warnings,
        "centre": posterior.centre,
        "tables": {name: build() for name, build in posterior.tables.items()},
        "draws": {
            "theta": draws.theta,
            "weights": draws.weights,
            "log_masses": draws.log_masses,
            "chains": draws.chains,
            "trace_size": draws.trace_size,
        },
        "variables": {
            "values": variables.values,
            "dims": variables.dims,
            "coords": variables.coords,
        },
        "source": dict(candidate.source),
        "witness": witness(candidate, draws.theta),
        "outcome": {"name": outcome.name, "discrete": outcome.discrete, "labels": outcome.labels},
        "response": candidate.rows.y,
        "index": candidate.rows.index,
        "notes": candidate.notes,
        "prior": candidate.prior and candidate.prior.to_record(),
        "row_dim": candidate.row_dim,
        "conventions": candidate.conventions,
    }


def fit_record(fit: "Fit") -> dict[str, Any]:
    """Describe a fit in plain values and arrays."""
    average, settings = fit._average, fit._settings
    ensemble, tempering = average.ensemble, average.tempering
    if not ensemble.first.can_predict:
        raise PacBayesError(
            "This fit was loaded without its classes. Copy its file, or load it with `classes`."
        )
    affordable = len(ensemble.first.rows) * len(average.draw_weights) <= MOST_CELLS
    loo = fit._loo if affordable and tempering.loss is None else None
    return {
        "classes": {
            name: _class_record(ensemble.candidates[name], posterior)
            for name, posterior in average.posteriors.items()
        },
        "prior_weights": ensemble.prior_weights,
        "records": ensemble.records,
        "rate": tempering.rate,
        "row_weights": tempering.weights,
        "learned_from_loss": tempering.loss is not None,
        "loss": losses._to_record(fit.loss),
        "bound": settings.bound,
        "delta": settings.delta,
        "rule": settings.rule,
        "seed": (settings.seed.entropy, settings.seed.path),
        "pool": settings.pool and settings.pool().to_record(),
        "obstacle": fit._obstacle,
        "certificate": fit.certificate and fit.certificate._to_record(),
        "path": fit.path,
        "loo": loo and {"pointwise": loo.pointwise, "pareto_k": loo.pareto_k},
    }


def save_fit(fit: "Fit", path: io.PathLike) -> None:
    """Write a fit."""
    io.save(path, "Fit", fit_record(fit))
