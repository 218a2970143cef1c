"""What must hold for any small problem, tried on seeded random ones."""

import re
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import pacbayes_pymc as pb
from tests.helpers.random_cases import Case

QUICK_CASES = 20
ALL_CASES = 340
DRAWS = 200
CHAINS = 3
# From this many rows on, every case has a fit.
ENOUGH_ROWS = 25
# The only warnings that such data can deserve. After any of them, two fits need not agree.
DESERVED = re.compile(
    "too few for a bound|sd is infinite|is too high for labels|draws miss most rows"
    "|ln Z is noisy|Poor mixing|chains disagree|a longer funnel"
)


@dataclass(frozen=True)
class Answer:
    """A fit's results, in the plain problem's units and row order."""

    fit: pb.Fit
    warned: bool
    prediction: pd.Series
    spread: pd.Series
    log_normalizer: np.ndarray
    errors: np.ndarray


def answer(case, problem, seed):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = pb.fit(
            problem.classes,
            problem.data,
            **problem.options,
            weighting="evidence",  # the twin states its rate, and so would not stack
            draws=DRAWS,
            chains=CHAINS,
            random_seed=seed,
            progressbar=False,
        )
        table = fit.predict().sort_index()
        summary = " ".join(fit.summary().split())
        check_fit(case, fit, table)
    ours = [w for w in caught if not issubclass(w.category, DeprecationWarning | FutureWarning)]
    for warning in ours:
        assert warning.category is pb.PacBayesWarning, warning
        assert (cause := DESERVED.search(str(warning.message))), warning
        assert cause[0] in summary or cause[0] == "too few for a bound"
    prediction = table.iloc[:, -1] if case.family == "binomial" else table["mean"]
    log_normalizer = fit.log_normalizer.to_numpy()
    if problem.options["temper"] == "likelihood":  # a density, which has the response's unit
        log_normalizer = log_normalizer + fit.learning_rate * len(table) * np.log(problem.unit)
    return Answer(
        fit,
        bool(ours),
        (prediction - problem.shift) / problem.unit,
        np.sqrt(table["volatility"]) / problem.unit,
        log_normalizer,
        np.array([posterior.error for posterior in fit._average.posteriors.values()]),
    )


def check_fit(case, fit, table):
    assert (fit.weights >= 0).all()
    assert fit.weights.sum() == pytest.approx(1)
    assert np.isfinite(fit.log_normalizer).all()
    assert not table.isna().any(axis=None)
    if (certificate := fit.certificate) is None:
        assert case.rows < ENOUGH_ROWS
    else:
        assert 0 <= certificate.empirical_risk <= certificate.risk_bound <= 1
    if "formula" in case.kind:
        assert fit.inclusion.between(0, 1 + 1e-9).all()
        assert not fit.coefficients.isna().any(axis=None)


def check_agreement(case, first, second):
    """Allow five standard errors, if a tenth of the draws are effective."""
    relative = 5 * np.sqrt(2 / (DRAWS * CHAINS / 10))
    spread = np.maximum(first.spread, second.spread)
    assert (abs(first.prediction - second.prediction) <= relative * spread + 1e-5).all()
    # Errors that come from a few chains are themselves uncertain.
    allowed = 5 * np.hypot(first.errors, second.errors)
    allowed += np.where(allowed > 0, 0.25, 1e-4)
    assert (abs(first.log_normalizer - second.log_normalizer) <= allowed).all()
    assert abs(first.fit.weights - second.fit.weights).max() <= allowed.sum() / 4
    if "formula" in case.kind:
        sampled = first.errors.any()
        assert abs(first.fit.inclusion - second.fit.inclusion).max() <= (0.2 if sampled else 1e-5)


def check_case(seed):
    """Return how far the case went: to a refusal, a warning, or agreement with its twin."""
    case = Case(seed)
    print(case)
    try:
        first = answer(case, case.plain(), seed)
    except pb.PacBayesError as error:
        if case.rows >= ENOUGH_ROWS or not re.search("rows|constant|only one class", str(error)):
            raise
        return "refused"
    # The seed decides which rows an estimator holds back.
    second = answer(case, case.twin(first.fit), seed + (case.kind != "estimator"))
    if first.warned or second.warned:
        return "warned"
    check_agreement(case, first, second)
    return "agreed"


@pytest.mark.parametrize(
    "start",
    [
        pytest.param(start, marks=[pytest.mark.slow] * (start >= QUICK_CASES))
        for start in range(0, ALL_CASES, 20)
    ],
)
def test_random_cases(start):
    outcomes = [check_case(seed) for seed in range(start, start + 20)]
    assert outcomes.count("agreed") >= 8, "too few cases came as far as the comparison"
