"""Reading a fit back from its file."""

from dataclasses import replace
from typing import Any

import numpy as np

from pacbayes_pymc import io, losses
from pacbayes_pymc.averaging.average import EVIDENCE, Average, Stored
from pacbayes_pymc.averaging.ensemble import Ensemble, SavedClass, SavedEnsemble, split
from pacbayes_pymc.averaging.loo import LeaveOneOut
from pacbayes_pymc.averaging.reading import ReadTable, in_one_order
from pacbayes_pymc.averaging.refits import Refits
from pacbayes_pymc.certificates.baseline import baseline
from pacbayes_pymc.certificates.certificate import Certificate
from pacbayes_pymc.certificates.certification import Certification
from pacbayes_pymc.certificates.forward import ForwardCertificate, ForwardCertification
from pacbayes_pymc.classes import specifications
from pacbayes_pymc.core.class_prior import ClassPrior
from pacbayes_pymc.core.draws import (
    Draws,
    KnownPosterior,
    Posterior,
    Sampling,
    Tempering,
    TermResults,
    Variables,
)
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.protocols import ClassData, ClassWithData, Specification, for_each
from pacbayes_pymc.data import Fingerprint, Outcome, Rows
from pacbayes_pymc.data.groups import Groups
from pacbayes_pymc.data.quirks import Quirks
from pacbayes_pymc.data.split import Split
from pacbayes_pymc.data.table import SavedTable
from pacbayes_pymc.data.timeline import Timeline
from pacbayes_pymc.diagnostics.calibration import Calibration
from pacbayes_pymc.diagnostics.diagnosis import Diagnosis
from pacbayes_pymc.errors import PacBayesError, listing
from pacbayes_pymc.forecasting.backtest import Backtest
from pacbayes_pymc.forecasting.diagnosis import ForwardDiagnosis
from pacbayes_pymc.results.estimates.evidence import CHAINS, DRAWS
from pacbayes_pymc.results.result import Fit
from pacbayes_pymc.results.saving import witness

# Another machine or library may sum in another order: shares of a prediction, and of their spread.
_RELATIVE_TOLERANCE = 1e-6
_ABSOLUTE_TOLERANCE = 1e-9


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

    Returns
    -------
    Fit

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> fit = pb.fit("target ~ age + bmi + bp", patients, random_seed=1, progressbar=False)
    >>> fit.save("fit.nc")
    >>> pb.load("fit.nc").certificate.risk_bound == fit.certificate.risk_bound
    True
    """
    given = None if classes is None else specifications(classes)
    with io.opened(path, "Fit") as record:
        return _fit(record, given, loss)


def _fit(
    record: dict[str, Any], given: dict[str, Specification] | None, loss: losses.Loss | None
) -> Fit:
    """Undo `fit_record`."""
    stored = record["classes"]
    seed = Seed(*record["seed"])
    if given is not None and set(given) != set(stored):
        raise PacBayesError(f"The file's classes are {listing(stored)}, not {listing(given)}.")
    is_passed, loss = loss is not None, io.saved_loss(record["loss"], loss)
    if isinstance(loss, losses.Custom) and not is_passed:
        vars(loss.function)["saved_threshold"] = record["threshold"]
    energy = loss if record["learned_from_loss"] else None
    weights = record["weights"]
    average = Average(
        _without_code(record) if given is None else _with_code(record, given, seed),
        Tempering(record["rate"], energy, record["row_weights"]),
        {name: _posterior(own) for name, own in stored.items()},
        Stored(weights["log"], weights["errors"], weights["name"]) if weights else EVIDENCE,
    )
    certification = _certification(record, average, seed, loss)
    diagnosis = certification.diagnosis
    # What the file holds stands as it is, whatever this release would find.
    if record["loo"]:
        diagnosis.loo = LeaveOneOut(**record["loo"])
    if record["calibration"]:
        diagnosis.calibration = Calibration(**record["calibration"])
    if diagnosis.has_checks:
        diagnosis.checks = record["checks"]
    certification.obstacle = record["obstacle"]
    certification.path = record["path"]
    certification.pool = io.from_record(Fingerprint, record["pool"])
    certification.certificate = _certificate(record["certificate"], average.ensemble, loss)
    return Fit(certification, record["rule"])


def _certification(record: Any, average: Average, seed: Seed, loss: losses.Loss) -> Certification:
    found = average, seed, record["widens"], (), record["checks"] is not None
    stated = loss, record["bound"], record["delta"]
    if not record["backtest"]:
        return Certification(Diagnosis(*found), *stated)
    backtest = io.from_record(Backtest, record["backtest"], loss=loss)
    if isinstance(loss, losses.Custom):  # only this one has its function
        method = replace(backtest.method, loss=loss, learned=backtest.method.learned and loss)
        backtest = replace(backtest, method=method)
    return ForwardCertification(ForwardDiagnosis(*found, backtest=backtest), *stated)


def _certificate(record: Any, ensemble: Ensemble, loss: losses.Loss) -> Certificate | None:
    """Where a file's baseline is NaN, for unknown, its responses give one."""
    kind = ForwardCertificate if ensemble.split.timeline else Certificate
    certificate = record and io.from_record(kind, record, loss=loss)
    if certificate is None or certificate.baseline is None or not np.isnan(certificate.baseline):
        return certificate
    try:
        return replace(certificate, baseline=baseline(loss, ensemble.outcome, ensemble.y))
    except PacBayesError:  # a custom loss that was not passed again
        return replace(certificate, baseline=None)


def _posterior(record: dict[str, Any]) -> Posterior:
    tables = {name: table.copy for name, table in record["tables"].items()}
    components = tables.pop("components", None)
    return KnownPosterior(
        record["log_normalizer"],
        io.from_record(Draws, record["draws"]),
        record["error"],
        record["warnings"],
        record["centre"],
        record["notes"],
        TermResults(**tables, shrinks=record["shrinks"]) if tables else None,
        components,
    )


def _without_code(record: dict[str, Any]) -> Ensemble:
    members = {}
    for name, own in record["classes"].items():
        outcome, rows = Outcome(**own["outcome"]), Rows({}, own["response"], own["index"])
        members[name] = SavedClass(outcome, rows, own["row_dim"], Variables(**own["variables"]))
    # Only the classes could say which rows were set aside, and nothing is left that would ask.
    groups = io.from_record(Groups, record["groups"])
    timeline = io.from_record(Timeline, record["timeline"])
    unknown = Split(np.zeros(0, dtype=int), record["records"], groups=groups, timeline=timeline)
    return SavedEnsemble(members, record["prior_weights"], unknown, record["dropped"])


def _with_code(record: dict[str, Any], given: dict[str, Specification], seed: Seed) -> Ensemble:
    stored = record["classes"]
    if timeline := io.from_record(Timeline, record["timeline"]):
        given = for_each(given, lambda _, own: own._in_time())
    read = for_each(stored, lambda name, own: _read_again(given[name], own))
    rounded = [name for name, own in stored.items() if own["rounded"]]
    groups = io.from_record(Groups, record["groups"])
    table = ReadTable(in_one_order(read), rounded, record["records"], groups, record["dropped"])
    ensemble = split(replace(table, timeline=timeline), record["prior_weights"], seed)
    classes = for_each(ensemble.classes, lambda name, own: _recognised(own, stored[name]))
    refits = Refits(Sampling(DRAWS, CHAINS, seed))
    return replace(ensemble, members=classes, reopened=True, refits=refits)


def _read_again(specification: Specification, record: dict[str, Any]) -> ClassData:
    if record["prior"]:
        specification = specification._with_prior(io.from_record(ClassPrior, record["prior"]))
    table = SavedTable(record["source"], Quirks(**record["quirks"]), record["shown"])
    return specification._read(table)


def _recognised(own: ClassWithData, record: dict[str, Any]) -> ClassWithData:
    theta = record["draws"]["theta"]
    expected = record["witness"]
    try:
        found = witness(own, theta)
        names = own.variables(theta[:1], by_row=False).values
        same = found.shape == expected.shape and set(names) == set(record["variables"]["values"])
    except (ValueError, IndexError, KeyError):
        same = False
    slack = _ABSOLUTE_TOLERANCE * np.nanstd(expected)
    if not same or not np.allclose(found, expected, _RELATIVE_TOLERANCE, slack, equal_nan=True):
        raise PacBayesError(
            "This is not the class that was fitted: it predicts differently from the saved draws. "
            "Pass the same model, or load without `classes`."
        )
    return replace(own, quirks=Quirks(**record["quirks"]))
