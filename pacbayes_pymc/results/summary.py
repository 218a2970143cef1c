"""The summary of a fit, as text and as HTML."""

import textwrap
from dataclasses import dataclass
from html import escape

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.average import Average
from pacbayes_pymc.averaging.reading import WHY_DROPPED
from pacbayes_pymc.averaging.terms import TermTables
from pacbayes_pymc.certificates import premises
from pacbayes_pymc.certificates.certificate import wrapped
from pacbayes_pymc.certificates.certification import Certification
from pacbayes_pymc.core.class_prior import BASE
from pacbayes_pymc.diagnostics.checks import EXACT_FIT, INDEPENDENCE, MIXING, TOO_SURE
from pacbayes_pymc.forecasting.backtest import HEDGED

# So that a summary fits on a screen.
_SHOWN_TERMS = 15
_SHOWN_COMPONENTS = 5
_NUMBER = "{:.3f}".format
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


@dataclass(frozen=True, eq=False)
class Section:
    """A heading with a table or with lines of text, and perhaps a note on how to read it."""

    heading: str
    body: pd.DataFrame | str
    note: str = ""


class Summary(str):
    """Text that shows itself without quotes, and as HTML in a notebook."""

    _html: str = ""
    __slots__ = ("__dict__",)

    @classmethod
    def of(cls, title: str, sections: list[Section]) -> "Summary":
        """Lay out a title and its sections."""
        text = [wrapped(title)]
        html = [f"<p><strong>{escape(title)}</strong></p>"]
        for section in sections:
            html.append(f"<p><strong>{escape(section.heading)}</strong></p>")
            if isinstance(body := section.body, str):
                html.append(f'<p style="white-space: pre-wrap">{escape(body)}</p>')
            else:
                body = body.apply(_rounded_up)
                html.append(body.to_html(float_format=_NUMBER, na_rep="n/a"))
                body = body.to_string(float_format=_NUMBER, na_rep="n/a", index_names=False)
            if section.note:
                html.append(f"<p>{escape(section.note)}</p>")
                body += "\n" + wrapped(section.note)
            text.append(f"{section.heading}\n{textwrap.indent(body, '  ')}")
        summary = cls("\n\n".join(text))
        summary._html = "\n".join(html)
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html


def summarise(certification: Certification, rule: str) -> Summary:
    """Return the weights, the certificate and the diagnostics."""
    average = certification.average
    sections = [_weights(average)]
    if TermTables.exist(average):
        terms = TermTables(average)
        leading = terms.leading(_SHOWN_TERMS)
        heading = "Terms, with Monte Carlo errors"
        if average.is_stack:
            heading = "Terms, by their share of the stack (which is no probability)"
        elif not average.has_probabilities:
            heading = "Terms, by their share of the tempered fit (which is no probability)"
        notes = []
        if (labels := average.ensemble.outcome.labels) is not None and labels != (0, 1):
            notes.append(f"The coefficients are log odds of {labels[1]!r} against {labels[0]!r}.")
        if terms.shrinks:
            notes.append(_SELECTION)
        sections.append(Section(heading, leading, " ".join(notes)))
    if average.components is not None:
        leading = average.components.head(_SHOWN_COMPONENTS).rename_axis(None)
        sections.append(Section("Components of the prior that fit best", leading))
    found = certification.certificate
    statement = found._brief() if found else wrapped(f"No certificate: {certification.obstacle}.")
    sections.append(Section("Certificate", statement))
    sections.append(Section("Diagnostics", _diagnostics(certification)))
    return Summary.of(_title(average, rule), sections)


def _title(average: Average, rule: str) -> str:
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


def _weights(average: Average) -> Section:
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


def _diagnostics(certification: Certification) -> str:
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
        return _bullets(remarks)
    checks = diagnosis.checks
    # These two only gather warnings that stand among the remarks already.
    failed = checks["remedy"][~checks["passed"]].drop([MIXING, EXACT_FIT], errors="ignore")
    if INDEPENDENCE in failed and str(certification.obstacle) in failed[INDEPENDENCE]:
        failed[INDEPENDENCE] = TOO_SURE  # the cause stands above
    passed = ", ".join(checks.index[checks["passed"]])
    verdict = f"No problem was found. Checked: {passed}."
    if remarks or not checks["passed"].all():
        verdict = f"Checked without a finding: {passed}."
    lines = [_bullets([*remarks, *failed]), wrapped(verdict) if passed else ""]
    return "\n".join(filter(None, lines))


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


def _bullets(lines: list[str]) -> str:
    """Wrap each line as an item of a list."""
    return "\n".join(wrapped(f"- {line}", indent="  ") for line in lines)


def _rounded_up(column: pd.Series) -> pd.Series:
    """Only what is exact shows an error of 0.000."""
    return np.ceil(1000 * column) / 1000 if str(column.name).startswith("±") else column
