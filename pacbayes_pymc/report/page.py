"""What a report says, in which order, and what it keeps back."""

import hashlib
import platform
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from html import escape
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc._version import __version__
from pacbayes_pymc.averaging.ensemble import Ensemble, SavedClass
from pacbayes_pymc.averaging.terms import TermTables
from pacbayes_pymc.certificates.prose import paragraphs_html
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.plots.checks import plot_calibration
from pacbayes_pymc.plots.fits import plot_weights
from pacbayes_pymc.plots.forest import plot_forest
from pacbayes_pymc.plots.terms import plot_inclusion
from pacbayes_pymc.report.figures import bars_of, figure
from pacbayes_pymc.results import summary
from pacbayes_pymc.results.estimates.estimate import Estimate
from pacbayes_pymc.results.layout import Section, table_html
from pacbayes_pymc.results.result import Fit

_LIBRARIES = ("pymc", "pytensor", "arviz", "numpy", "scipy", "pandas")
# Where a diagnostic quotes a row's value, or names rows.
_OF_ROWS = re.compile(
    r", such as [-+\d.e]+,(?= drag)|, such as [-+\d.e]+(?=,)|Their index is .*?\. (?=Check them)",
    re.DOTALL,
)
_PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; color: #1b1b1b; background: #fff; max-width: 46em;
  margin: 0 auto; padding: 0 1em 3em; overflow-wrap: break-word }}
h1 {{ font-size: 1.5em; line-height: 1.25 }}
h2 {{ font-size: 1.2em; margin-top: 1.8em; border-bottom: 1px solid #ccc }}
table {{ border-collapse: collapse; font-size: .9em; font-variant-numeric: tabular-nums }}
th, td {{ padding: .2em .5em; border-bottom: 1px solid #e3e3e3; text-align: right }}
td {{ white-space: nowrap }}
tbody th {{ text-align: left; font-weight: normal; vertical-align: top }}
ul {{ padding-left: 1.2em }}
figure {{ margin: 1em 0; break-inside: avoid }}
img {{ max-width: 100% }}
figcaption {{ font-size: .9em; color: #555 }}
</style>
</head>
<body>
<h1>{title}</h1>
{body}
</body>
</html>
"""


def page(fit: Fit, estimates: Any, question: str | None) -> str:
    """Return the HTML."""
    if not isinstance(question, str | None):
        raise PacBayesError(f"question must be text, but is of type {type(question).__name__}.")
    chosen = _chosen(fit, estimates)
    parts = [paragraphs_html([f"{summary.title(fit._average, fit._rule)}."])]
    for heading, estimate in chosen:
        parts += _estimate(heading, estimate)
    parts += [*_weights(fit), *_certificate(fit), *_checks(fit), _origin(fit).html("h2")]
    title = question or f"What predicts {fit._average.ensemble.outcome.name}?"
    return _PAGE.format(title=escape(title), body="\n".join(parts))


def _chosen(fit: Fit, given: Any) -> list[tuple[str, Estimate]]:
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        pairs = [(None, x) for x in (given if isinstance(given, list | tuple) else [given])]
    found = []
    for heading, asked in pairs:
        estimate = asked if isinstance(asked, Estimate) else fit.estimate(asked)
        if estimate._average is not fit._average:
            raise PacBayesError(f"The estimate of {estimate.name} is from another fit.")
        if fit._average.ensemble.size in estimate.draws.shape[2:]:
            raise PacBayesError(
                f"The estimate of {estimate.name} has a value for each row, and a report holds no "
                "rows. Estimate their mean, or some of them, by a function of the draws."
            )
        own = estimate._section().heading
        found.append((f"{'Estimate' if heading is None else heading}: {own}", estimate))
    return found


def _estimate(heading: str, estimate: Estimate) -> Iterator[str]:
    section = estimate._section()
    table = estimate.table.round({"weight": 3})[["mean", "lower", "upper", "weight"]]
    yield replace(section, heading=heading, body=table).html("h2")
    caption = "Each model's estimate, and their average."
    if estimate._may_be_absent:
        caption += " A line 'present' leaves out the models that lack the quantity."
    yield figure(partial(plot_forest, estimate), caption)


def _weights(fit: Fit) -> Iterator[str]:
    average = fit._average
    note = (
        "A class is one of the models that are averaged. ± is the error from sampling by computer."
    )
    yield replace(summary.weights(average), note=note).html("h2")
    if len(average.posteriors) > 1:
        yield figure(partial(plot_weights, fit), "How much each class counts in the average.")
    if TermTables.exist(average) and len(fit.inclusion):
        yield summary.terms(average).html("h2")
        yield figure(partial(plot_inclusion, fit), "The weight of the models that have each term.")
    if components := summary.components(average):
        yield components.html("h2")


def _certificate(fit: Fit) -> Iterator[str]:
    if (found := fit.certificate) is None:
        yield summary.certificate(fit._certification).html("h2")
        return
    meaning = (
        "A certificate is a proven bound on the error. It does not assume that a model is right."
    )
    yield Section("Certificate", [meaning, *found._paragraphs()]).html("h2")
    yield figure(
        partial(bars_of, found), "The bound is of use if it is below the loss of guessing."
    )


def _checks(fit: Fit) -> Iterator[str]:
    findings = [_OF_ROWS.sub("", own) for own in summary.diagnostics(fit._certification)]
    yield Section("Checks", findings).html("h2")
    if fit._diagnosis.has_checks:
        passed = fit.checks["passed"].map({True: "yes", False: "NO"})
        yield table_html(fit.checks[["value", "limit"]].assign(passed=passed), "{:.3g}".format)
        with suppress(PacBayesError):  # not every fit has such predictions
            caption = "What the fit expects of rows that it is not shown, against what they are."
            yield figure(partial(plot_calibration, fit, None), caption)


def _origin(fit: Fit) -> Section:
    libraries = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    return Section(
        "Origin",
        [
            f"- Seed: {fit._seed.entropy}",
            f"- SHA-256 of the columns that the classes read: {data_hash(fit._average.ensemble)}",
            f"- This page was written by pacbayes_pymc {__version__}, on Python "
            f"{platform.python_version()}, with {libraries}. It holds no rows.",
        ],
    )


def data_hash(ensemble: Ensemble) -> str:
    """Hash the columns' names and values, whatever their order, dtypes or index."""
    columns = set()
    for member in ensemble.members.values():
        source = member.source if isinstance(member, SavedClass) else member.data.source
        for name, values in source.items():
            flat = np.asarray(values).ravel()
            flat = flat.astype(float) + 0.0 if flat.dtype.kind in "biuf" else flat.astype(str)
            hashed = pd.util.hash_array(flat if flat.dtype.kind == "f" else flat.astype(object))
            columns.add(hashlib.sha256(ascii(name).encode() + hashed.tobytes()).digest())
    return hashlib.sha256(b"".join(sorted(columns))).hexdigest()
