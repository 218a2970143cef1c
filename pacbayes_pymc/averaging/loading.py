"""Reading a fit back from its file."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NoReturn

import numpy as np

from pacbayes_pymc import io, losses
from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.loo import LeaveOneOut
from pacbayes_pymc.averaging.reopened import ReopenedEnsemble
from pacbayes_pymc.averaging.result import Fit, Settings
from pacbayes_pymc.averaging.saving import witness
from pacbayes_pymc.classes import specifications
from pacbayes_pymc.core.certificate import Certificate
from pacbayes_pymc.core.class_prior import ClassPrior
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.protocols import (
    Candidate,
    Draws,
    KnownPosterior,
    Posterior,
    Sampling,
    Specification,
    Tempering,
    Variables,
    naming,
)
from pacbayes_pymc.data import Fingerprint, Outcome, Rows, Table
from pacbayes_pymc.data.split import Split
from pacbayes_pymc.errors import PacBayesError, listing


def load(path: io.PathLike, classes: Any = None, *, loss: losses.Loss | None = None) -> Fit:
    """Read a fit that `Fit.save` wrote. No code from the file is run.

    Parameters
    ----------
    path
        The file.
    classes
        The classes that were fitted, which are needed to predict. Without them the weights, the
        certificate, the path and the posterior draws are there.
    loss
        A `pb.losses.Custom` loss again, since a file holds only its name.
    """
    given = None if classes is None else specifications(classes)
    with io.opened(path, "Fit") as record:
        return fit_from_record(record, given, loss)


def fit_from_record(
    record: dict[str, Any], given: dict[str, Specification] | None, loss: losses.Loss | None
) -> Fit:
    """Undo `fit_record`."""
    stored, seed = record["classes"], Seed(*record["seed"])
    split = Split(seed, record["records"])
    if given is not None and set(given) != set(stored):
        raise PacBayesError(f"The file's classes are {listing(stored)}, not {listing(given)}.")
    loss = losses._restored(record["loss"], loss)
    posteriors = {name: _posterior(own) for name, own in stored.items()}
    candidates: dict[str, Candidate] = {}
    for name, own in stored.items():
        with naming(name):
            candidates[name] = (
                _Absent(own) if given is None else _rebound(given[name], name, own, split)
            )
    tempering = Tempering(
        record["rate"], loss if record["learned_from_loss"] else None, record["row_weights"]
    )
    ensemble = ReopenedEnsemble(candidates, record["prior_weights"], split.records)
    average = Average(ensemble, tempering, posteriors)
    pool = record["pool"] and partial(Fingerprint.from_record, record["pool"])
    fit = Fit(
        average, Settings(loss, record["bound"], record["delta"], record["rule"], seed, pool=pool)
    )
    certificate = record["certificate"] and Certificate._from_record(record["certificate"], loss)
    vars(fit).update(certificate=certificate, path=record["path"], _obstacle=record["obstacle"])
    if record["loo"] is not None:
        vars(fit)["_loo"] = LeaveOneOut(record["loo"]["pointwise"], record["loo"]["pareto_k"])
    return fit


def _posterior(record: dict[str, Any]) -> Posterior:
    draws = record["draws"]
    return KnownPosterior(
        record["log_normalizer"],
        Draws(
            draws["theta"],
            draws["weights"],
            draws["log_masses"],
            draws["chains"],
            draws["trace_size"],
        ),
        record["error"],
        record["warnings"],
        record["centre"],
        {name: table.copy for name, table in record["tables"].items()},
    )


def _rebound(
    specification: Specification, name: str, record: dict[str, Any], split: Split
) -> Candidate:
    theta, expected = record["draws"]["theta"], record["witness"]
    conventions = record["conventions"]
    if conventions == 1:
        specification = specification._with_first_conventions()
    if record["prior"]:
        specification = specification._with_prior(ClassPrior.from_record(record["prior"]))
    candidate = specification._bind(
        Table(record["source"]), Sampling(1, 1, split.seed.child("class", name)), split
    )
    try:
        found = witness(candidate, theta)
        names = candidate.variables(theta[:1], by_row=False).values
        same = found.shape == expected.shape and set(names) == set(record["variables"]["values"])
    except (ValueError, IndexError, KeyError):
        same = False
    if not same or not np.allclose(found, expected, 1e-6, 1e-9 * np.nanstd(expected), True):
        raise PacBayesError(
            "This is not the class that was fitted: it predicts differently from the saved draws. "
            "Pass the same model, or load without `classes`."
        )
    candidate.notes = record["notes"]
    candidate.conventions = conventions
    return candidate


class _Absent(Candidate):
    """Stands in for a class whose code is not at hand."""

    can_predict = False

    def __init__(self, record: dict[str, Any]) -> None:
        self.outcome = Outcome(*(record["outcome"][key] for key in ("name", "discrete", "labels")))
        self.rows = Rows({}, record["response"], record["index"])
        self.notes, self.row_dim = record["notes"], record["row_dim"]
        self._variables = Variables(
            *(record["variables"][key] for key in ("values", "dims", "coords"))
        )

    @property
    def source(self) -> Mapping[Any, Any]:
        return {}

    def variables(self, theta: np.ndarray, by_row: bool) -> Variables:
        return self._variables

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise PacBayesError(
            "A file holds no code, so this needs the classes: use pb.load(path, classes)."
        )

    read = preview = posterior = predict = log_likelihood = simulate = _refuse
