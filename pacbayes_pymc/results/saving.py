"""What a fit's file holds."""

from typing import Any

import numpy as np

from pacbayes_pymc.core import loss_records
from pacbayes_pymc.core.draws import Posterior
from pacbayes_pymc.core.protocols import ClassWithData
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.results.export import MOST_CELLS, equally_weighted
from pacbayes_pymc.results.fitted import Fitted

# Part of the file format: how many rows and draws a witness has.
_WITNESS_ROWS = 50
_WITNESS_DRAWS = 8
# The results by term that a posterior may lack.
OPTIONAL_TABLES = ("prior_inclusion", "sizes", "best_predictive")


def witness(own: ClassWithData, theta: np.ndarray) -> np.ndarray:
    """Return a few predictions, by which `load` recognises the class that was fitted."""
    n = len(own.rows)
    rows = own.rows.take(np.linspace(0, n - 1, min(n, _WITNESS_ROWS)).astype(int))
    return own.predictor.witness(theta[:: max(1, len(theta) // _WITNESS_DRAWS)], rows)


def _tables(posterior: Posterior) -> dict[str, Any]:
    tables = {}
    if terms := posterior.terms:
        tables["inclusion"] = terms.inclusion()
        tables["coefficients"] = terms.coefficients()
        tables["models"] = terms.models()
        optional = {name: getattr(terms, name) for name in OPTIONAL_TABLES}
        tables |= {name: table() for name, table in optional.items() if table}
    if posterior.components:
        tables["components"] = posterior.components()
    return tables


def _class_record(fitted: Fitted, name: str) -> dict[str, Any]:
    own = fitted.average.ensemble.classes[name]
    posterior = fitted.average.posteriors[name]
    draws = posterior.draws
    variables = own.variables(equally_weighted(draws), by_row=False)
    outcome = own.outcome
    return {
        "log_normalizer": posterior.log_normalizer,
        "error": posterior.error,
        "warnings": fitted.warnings(name),
        "centre": posterior.centre,
        "tables": _tables(posterior),
        "shrinks": bool(posterior.terms and posterior.terms.shrinks),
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
        "source": dict(own.data.source),
        "shown": own.data.shown,
        "witness": witness(own, draws.theta),
        "outcome": {
            "name": outcome.name,
            "discrete": outcome.discrete,
            "labels": outcome.labels,
            "values": outcome.values,
        },
        "response": own.rows.y,
        "index": own.rows.index,
        "notes": posterior.notes,
        "prior": own.prior and own.prior.to_record(),
        "row_dim": own.row_dim,
        "quirks": vars(own.quirks),
        "rounded": own.predictor.rounded,
    }


def fit_record(fitted: Fitted) -> dict[str, Any]:
    """Describe a fit in plain values and arrays."""
    average = fitted.average
    settings = fitted.settings
    ensemble = average.ensemble
    tempering = average.tempering
    if not ensemble.has_code:
        raise PacBayesError(
            "This fit was loaded without its classes. Copy its file, or load it with `classes`."
        )
    affordable = ensemble.size * len(average.draw_weights) <= MOST_CELLS
    loo = fitted.loo if affordable and tempering.loss is None and not ensemble.joint else None
    return {
        "classes": {name: _class_record(fitted, name) for name in average.posteriors},
        "prior_weights": ensemble.prior_weights,
        "weights": {
            "log": average.log_weights,
            "errors": average.weighting.errors(average),
            "name": average.weighting.name,
        },
        "records": ensemble.split.records,
        "groups": ensemble.split.groups and ensemble.split.groups.to_record(),
        "dropped": ensemble.dropped,
        "rate": tempering.rate,
        "row_weights": tempering.weights,
        "learned_from_loss": tempering.loss is not None,
        "loss": loss_records.to_record(fitted.loss),
        "bound": settings.bound,
        "delta": settings.delta,
        "rule": settings.rule,
        "seed": (settings.seed.entropy, settings.seed.path),
        "pool": settings.pool and settings.pool().to_record(),
        "obstacle": fitted.obstacle,
        "certificate": fitted.certificate and fitted.certificate._to_record(),
        "path": fitted.path,
        "checks": fitted.checks,
        "widens": settings.widens,
        "loo": loo and dict(vars(loo)),
    }
