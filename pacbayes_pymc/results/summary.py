"""What a fit's summary says."""

import pandas as pd

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.reading import WHY_DROPPED
from pacbayes_pymc.averaging.terms import TermTables, scales_of
from pacbayes_pymc.certificates import premises
from pacbayes_pymc.certificates.certification import Certification
from pacbayes_pymc.core.class_prior import BASE
from pacbayes_pymc.diagnostics.checks import EXACT_FIT, INDEPENDENCE, MIXING, TOO_SURE
from pacbayes_pymc.forecasting.backtest import HEDGED
from pacbayes_pymc.results.layout import Section, Summary

# So that a summary fits on a screen.
_SHOWN_TERMS = 15
_SHOWN_COMPONENTS = 5
# The usual threshold of substantial evidence, here for the base prior against the history.
_CONFLICT_BAYES_FACTOR = 3
_SELECTION = (
    "The default prior predicts well, but keeps weak terms in. To select terms, as by "
    "fit.median_model, use coefficient_prior='zellner-siow'."
)
_RULES = {
    "auto": ", chosen by cross-validation",
    "bound": ", chosen by the bound",
    "noise": ", chosen by the labels' noise",
    "confidence": ", lowered because the posterior at rate 1 is over-confident",
    "backtest": ", chosen by the backtest",
    "kept": ", as nothing speaks for a lower one",
}


def summarise(certification: Certification, rule: str) -> Summary:
    """Return the weights, the certificate and the diagnostics."""
    average = certification.average
    sections = [
        weights(average),
        terms(average) if TermTables.exist(average) else None,
        components(average),
        certificate(certification),
        Section("Diagnostics", diagnostics(certification)),
    ]
    return Summary.of(title(average, rule), list(filter(None, sections)))


def terms(average: Average) -> Section:
    """Return the formulas' leading terms."""
    tables = TermTables(average)
    heading = "Terms, with Monte Carlo errors"
    if average.is_stack:
        heading = "Terms, by their share of the stack (which is no probability)"
    elif not average.has_probabilities:
        heading = "Terms, by their share of the tempered fit (which is no probability)"
    notes = []
    if (labels := average.ensemble.outcome.labels) is not None and labels != (0, 1):
        scale = " or ".join(dict.fromkeys(scales_of(average).values())) or "log odds"
        notes.append(f"The coefficients are {scale} of {labels[1]!r} against {labels[0]!r}.")
    if tables.shrinks:
        notes.append(_SELECTION)
    leading = tables.leading(_SHOWN_TERMS)
    if len(leading) < len(tables.inclusion):
        notes.insert(0, f"These are the top {len(leading)} of {len(tables.inclusion)}.")
    return Section(heading, leading, " ".join(notes))


def components(average: Average) -> Section | None:
    """Return those of a learned prior, if there is one."""
    if average.components is None:
        return None
    leading = average.components.head(_SHOWN_COMPONENTS).rename_axis(None)
    return Section("Components of the prior that fit best", leading)


def certificate(certification: Certification) -> Section:
    """Return its gist, or why there is none."""
    found = certification.certificate
    reason = f"No certificate: {certification.obstacle}."
    return Section("Certificate", found._brief() if found else [reason])


def title(average: Average, rule: str) -> str:
    """Say what was fitted, and how."""
    ensemble = average.ensemble
    tempering = average.tempering
    count = len(ensemble.members)
    dropped = f" ({ensemble.dropped} rows were dropped, {WHY_DROPPED})" if ensemble.dropped else ""
    # A Potential that is the whole likelihood has one value, which stands for unknown rows.
    rows = f" on {ensemble.size} rows" * (ensemble.size > 1)
    return (
        f"Average of {count} class{'es' * (count > 1)} for {ensemble.outcome.name!r}"
        f"{rows}{dropped}: the {'loss' if tempering.loss else 'likelihood'} at "
        f"learning rate {tempering.rate:.3g}{_RULES.get(rule, '')}"
    )


def weights(average: Average) -> Section:
    """Return those of the classes."""
    posteriors = average.posteriors.values()
    table = {
        "weight": average.weights,
        "± weight": average.weighting.errors(average),
        "ln Z": [posterior.log_normalizer for posterior in posteriors],
        "± ln Z": [posterior.error for posterior in posteriors],
    }
    frame = pd.DataFrame(table, list(average.posteriors))
    if average.weighting.follows_evidence:
        return Section("Weights, with Monte Carlo errors", frame)
    rule = average.weighting.name
    rule = "the evidence and the backtest, half each" if rule == HEDGED else rule
    return Section(f"Weights, by {rule}", frame.dropna(axis=1, how="all"))


def diagnostics(certification: Certification) -> list[str]:
    """Return what went badly, and which checks were passed."""
    diagnosis = certification.diagnosis
    average = diagnosis.average
    by_class = [
        f"{name}: {remark}"
        for name, posterior in average.posteriors.items()
        for remark in (*diagnosis.warnings(name), *posterior.notes)
    ]
    copies = premises.copies_note(average.ensemble)
    remarks = list(filter(None, [_conflict(average.components), *by_class, copies]))
    if not diagnosis.has_checks:
        needs = "its classes and its loss" if average.tempering.is_custom else "its classes"
        remarks.append(f"The file holds no checks. With {needs}, fit.checks runs them.")
        return [f"- {own}" for own in remarks]
    checks = diagnosis.checks
    # These two only gather warnings that stand among the remarks already.
    failed = checks["remedy"][~checks["passed"]].drop([MIXING, EXACT_FIT], errors="ignore")
    if INDEPENDENCE in failed and str(certification.obstacle) in failed[INDEPENDENCE]:
        failed[INDEPENDENCE] = TOO_SURE  # the cause stands above
    passed = ", ".join(checks.index[checks["passed"]])
    verdict = f"No problem was found. Checked: {passed}."
    if remarks or not checks["passed"].all():
        verdict = f"Checked without a finding: {passed}."
    return [f"- {own}" for own in (*remarks, *failed)] + [verdict] * bool(passed)


def _conflict(components: pd.DataFrame | None) -> str | None:
    if components is None or BASE not in components.index:
        return None
    before, after = components.loc[BASE]
    if after <= 0.5 or after * (1 - before) <= _CONFLICT_BAYES_FACTOR * before * (1 - after):
        return None
    return (
        f"The data conflict with the history: the base prior's weight rose from {before:.2f} to "
        f"{after:.2f}, so the past tasks count for little. Check that they are comparable."
    )
