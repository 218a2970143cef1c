"""Reading a fit back from its file."""

from dataclasses import replace
from typing import Any

import numpy as np

from pacbayes_pymc import io, losses
from pacbayes_pymc.averaging.average import EVIDENCE, Average, Stored
from pacbayes_pymc.averaging.ensemble import Ensemble, SavedClass, SavedEnsemble, split
from pacbayes_pymc.averaging.loo import LeaveOneOut
from pacbayes_pymc.averaging.reading import ReadTable, matched
from pacbayes_pymc.averaging.refits import Refits
from pacbayes_pymc.certificates.baseline import baseline
from pacbayes_pymc.certificates.certificate import Certificate
from pacbayes_pymc.certificates.certification import Certification
from pacbayes_pymc.certificates.forward import ForwardCertificate, ForwardCertification
from pacbayes_pymc.certificates.pilot import StatedOptions
from pacbayes_pymc.certificates.training import Certifier
from pacbayes_pymc.classes import specifications
from pacbayes_pymc.classes.pymc.history.mixture_model import MIXTURE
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
from pacbayes_pymc.diagnostics.checks import Check
from pacbayes_pymc.diagnostics.diagnosis import Diagnosis
from pacbayes_pymc.errors import PacBayesError, listing
from pacbayes_pymc.forecasting.backtest import Backtest
from pacbayes_pymc.forecasting.diagnosis import ForwardDiagnosis
from pacbayes_pymc.results.result import Fit
from pacbayes_pymc.results.saving import witness

# Another machine or library may sum in another order: shares of a prediction, and of their spread.
_RELATIVE_TOLERANCE = 1e-6
_ABSOLUTE_TOLERANCE = 1e-9
_OTHER_WEIGHTS = (
    "a file does not hold all that a bound for other weights needs (reweight before saving, or use "
    "fit.certify on held-out rows)"
)


def load(path: io.PathLike, classes: Any = None, *, loss: losses.Loss | None = None) -> Fit:
    """Read a fit that `Fit.save` wrote. No code from the file is run.

    Parameters
    ----------
    path
        The file.
    classes
        The classes that were fitted, which are needed to predict, and to compute what was not read
        before saving. Without them the weights, the certificate and the posterior draws are there.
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
    if given is not None and set(given) != set(stored):
        raise PacBayesError(f"The file's classes are {listing(stored)}, not {listing(given)}.")
    is_passed, loss = loss is not None, io.saved_loss(record["loss"], loss)
    if isinstance(loss, losses.Custom) and not is_passed:
        vars(loss.function)["saved_threshold"] = record["threshold"]
    weights = record["weights"]
    ensemble = _without_code(record) if given is None else _with_code(record, given)
    certifier = _certifier(record, ensemble, loss) if given and record["certifier"] else None
    certified = ensemble.classes if certifier else {}
    kinds = {name: own.references.draws for name, own in certified.items()}
    energy = _other_loss(record["energy"], record, loss)
    average = Average(
        ensemble,
        Tempering(record["rate"], energy, record["row_weights"]),
        {name: _posterior(own, kinds.get(name, Draws)) for name, own in stored.items()},
        Stored(weights["log"], weights["errors"], weights["name"]) if weights else EVIDENCE,
    )
    has_code = given is not None and (is_passed or not average.tempering.is_custom)
    certification = _certification(record, average, loss, certifier, has_code)
    diagnosis = certification.diagnosis
    # What the file holds stands as it is, whatever this release would find.
    if record["loo"]:
        diagnosis.loo = LeaveOneOut(**record["loo"])
    if record["calibration"]:
        diagnosis.calibration = Calibration(**record["calibration"])
    if record["checks"] is not None:
        diagnosis.checks = record["checks"]
    if record["independence"] is not None:
        diagnosis.independence = [Check(*own) for own in record["independence"]]
    if record["path"] is not None:
        certification.path = record["path"]
    certification.obstacle = record["obstacle"]
    certification.pool = io.from_record(Fingerprint, record["pool"])
    certification.certificate = _certificate(record["certificate"], average.ensemble, loss)
    return Fit(certification, record["rule"])


def _other_loss(own: Any, record: Any, loss: losses.Loss) -> Any:
    """Only the fit's own `loss` can have got its function back."""
    return loss if own == record["loss"] else io.from_record(losses.Loss, own)  # type: ignore[type-abstract]


def _certifier(record: Any, ensemble: Ensemble, loss: losses.Loss) -> Certifier:
    """It serves the path alone. Its weights are the first ones, of a fit that was reweighted."""
    own = record["certifier"]
    assert ensemble.sampling is not None
    stated = StatedOptions(
        _other_loss(own["loss"], record, loss),
        _other_loss(own["energy"], record, loss),
        own["rate"],
        record["bound"],
        own["reference"],
        record["delta"],
        replace(ensemble.sampling, seed=Seed(*record["seed"])),
    )
    first = replace(ensemble, prior_weights=own["prior_weights"])
    return Certifier(first, stated, own["sized_by_pilot"])


def _certification(
    record: Any, average: Average, loss: losses.Loss, certifier: Certifier | None, has_code: bool
) -> Certification:
    # Checks that an older file lacks might contradict its certificate.
    has_checks = record["checks"] is not None or (has_code and record["independence"] is not None)
    found = average, Seed(*record["seed"]), record["widens"], record["findings"], has_checks
    stated = loss, record["bound"], record["delta"]
    if not record["backtest"]:
        withheld, errors = record["obstacle"] or _OTHER_WEIGHTS, record["errors_tried"]
        return Certification(Diagnosis(*found), *stated, certifier, withheld, errors_tried=errors)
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


def _posterior(record: dict[str, Any], kind: type[Draws]) -> Posterior:
    tables = {name: table.copy for name, table in record["tables"].items()}
    components = tables.pop("components", None)
    return KnownPosterior(
        record["log_normalizer"],
        io.from_record(kind, record["draws"]),
        record["error"],
        record["warnings"],
        record["centre"],
        record["notes"],
        TermResults(**tables, shrinks=record["shrinks"], scale=record["scale"]) if tables else None,
        components,
    )


def _without_code(record: dict[str, Any]) -> Ensemble:
    members = {}
    for name, own in record["classes"].items():
        outcome, rows = Outcome(**own["outcome"]), Rows({}, own["response"], own["index"])
        drawn = Variables(**own["variables"])
        members[name] = SavedClass(outcome, rows, own["row_dim"], drawn, own["source"])
    # Only the classes could say which rows were set aside, and nothing is left that would ask.
    groups = io.from_record(Groups, record["groups"])
    timeline = io.from_record(Timeline, record["timeline"])
    unknown = Split(np.zeros(0, dtype=int), record["records"], groups=groups, timeline=timeline)
    return SavedEnsemble(members, record["prior_weights"], unknown, record["dropped"])


def _with_code(record: dict[str, Any], given: dict[str, Specification]) -> Ensemble:
    draws, chains, seed, engine = record["sampling"]
    sampling = Sampling(draws, chains, Seed(*seed), engine=engine)
    stored = record["classes"]
    if timeline := io.from_record(Timeline, record["timeline"]):
        given = for_each(given, lambda _, own: own._in_time())
    read = for_each(stored, lambda name, own: _read_again(given[name], own))
    rounded = [name for name, own in stored.items() if own["rounded"]]
    groups = io.from_record(Groups, record["groups"])
    table = ReadTable(matched(read), rounded, record["records"], groups, record["dropped"])
    ensemble = split(replace(table, timeline=timeline), record["prior_weights"], sampling.seed)
    classes = for_each(ensemble.classes, lambda name, own: _recognised(own, stored[name]))
    refits = Refits(sampling, record["refits"])
    return replace(ensemble, members=classes, sampling=sampling, reopened=True, refits=refits)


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
        # In older files, the model from `MixturePrior.apply` had that variable too.
        differ = (set(names) ^ set(record["variables"]["values"])) - {MIXTURE}
        same = found.shape == expected.shape and not differ
    except (ValueError, IndexError, KeyError):
        same = False
    slack = _ABSOLUTE_TOLERANCE * np.nanstd(expected)
    if not same or not np.allclose(found, expected, _RELATIVE_TOLERANCE, slack, equal_nan=True):
        raise PacBayesError(
            "This is not the class that was fitted: it predicts differently from the saved draws. "
            "Pass the same model, or load without `classes`."
        )
    return replace(own, quirks=Quirks(**record["quirks"]))
