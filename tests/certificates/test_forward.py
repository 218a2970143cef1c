"""The forward certificate, against conditional risks that are known."""

import numpy as np
import pandas as pd
import pytest
import scipy

import pacbayes_pymc as pb
from pacbayes_pymc.certificates.forward import forward_bound
from tests.helpers.certificates import said
from tests.helpers.models import TINY
from tests.helpers.series import autoregression, panel, seasonal

NOISE = scipy.stats.norm.ppf((np.arange(400) + 0.5) / 400)


def drifting(n, rng):
    truth = np.cumsum(rng.normal(0, 0.3, n)) + 0.002 * np.arange(n) ** 2
    table = pd.DataFrame({"t": np.arange(n), "truth": truth, "y": truth + rng.normal(size=n)})
    return table.assign(previous=table.y.shift(fill_value=0.0))


PROCESSES = {
    "autoregression": lambda n, rng: autoregression(n, 0.98, rng),
    "drifting mean": drifting,
    "random walk": lambda n, rng: autoregression(n, 1.0, rng),
}


def true_risk(loss, means, truth, steps):
    errors = (means - truth).to_numpy()[:, None] - NOISE
    return pd.Series(loss(errors, 0 * errors).mean(axis=1)).groupby(np.asarray(steps)).mean().mean()


def is_plausible(failures, delta):
    return sum(failures) <= scipy.stats.binom.ppf(0.99, len(failures), delta)


@pytest.mark.slow
@pytest.mark.parametrize("process", PROCESSES)
def test_the_bound_covers_the_conditional_risk(process):
    delta = 0.1
    failures = {"forward": [], "later rows": [], "measured": [], "as if independent": []}
    for seed in range(40):
        table = PROCESSES[process](60, np.random.default_rng(seed))
        past, later = table[:44], table[44:]
        classes = {"line": "y ~ t", "lag": "y ~ previous"} if seed % 2 else "y ~ t"
        options = TINY | {"delta": delta, "random_seed": seed}
        fit = pb.fit(classes, past, order="t", horizon=1 + (seed % 4 == 0), **options)
        found = fit.backtest
        risk = true_risk(fit.loss, found["mean"], past.truth[found.index], found.index)
        failures["forward"].append(risk > fit.certificate.risk_bound)
        failures["measured"].append(risk > fit.certificate.empirical_risk)
        risk = true_risk(fit.loss, fit.forecast(later)["mean"], later.truth, later.t)
        failures["later rows"].append(risk > fit.certify(later).risk_bound)
        plain = pb.bma("y ~ t", past, groups="rows", **options)
        risk = true_risk(plain.loss, plain.predict(later, None)["mean"], later.truth, later.t)
        failures["as if independent"].append(risk > plain.certificate.risk_bound)
    found = {name: is_plausible(own, delta) for name, own in failures.items()}
    assert found == {name: name in ("forward", "later rows") for name in failures}


def test_the_bound_covers_risks_that_follow_the_losses():
    """A loss makes the next one likelier, so the mean risk is itself random."""
    rng = np.random.default_rng(0)
    losses, risks = np.zeros((2, 31, 300))
    for step in range(1, 31):
        risks[step] = 0.04 + 0.5 * losses[step - 1]
        losses[step] = rng.random(300) < risks[step]
    losses, risks = losses[1:].T, risks[1:].mean(axis=0)
    assert is_plausible([forward_bound(own, 0.05) for own in losses] < risks, 0.05)
    by_normality = losses.mean(axis=1) + 1.645 * scipy.stats.sem(losses, axis=1)
    assert not is_plausible(by_normality < risks, 0.05)


@pytest.fixture(scope="module")
def walk():
    table = autoregression(60, 1.0, np.random.default_rng(1), level=50)
    return table, pb.fit("y ~ previous", table[:50], order="t", **TINY)


def test_it_measures_the_backtest_and_both_guesses(walk):
    table, fit = walk
    found, rows = fit.certificate, table[15:50]
    so_far = table.y.expanding().mean().shift()[15:50]
    assert (found.n, found.units, found.predictor) == (35, "steps", "mean")
    assert found.empirical_risk == pytest.approx(fit.loss(fit.backtest["mean"], rows.y).mean())
    assert found.empirical_risk == pytest.approx(fit.backtest["loss"].mean())
    last, mean = (fit.loss(own, rows.y).mean() for own in (rows.previous, so_far))
    assert found.guesses == pytest.approx({"the last value": last, "the mean so far": mean})
    assert found.baseline == pytest.approx(min(last, mean))
    assert "promises nothing" in said(found)


def test_later_rows_are_scored_as_they_are_forecast(walk):
    table, fit = walk
    later = table[50:]
    found = fit.certify(later.sample(frac=1, random_state=0))
    assert found.n == 10
    assert found.empirical_risk == pytest.approx(
        fit.loss(fit.forecast(later)["mean"], later.y).mean()
    )
    with pytest.raises(pb.PacBayesError, match="5 of these rows do not come after"):
        fit.certify(table[45:])
    with pytest.raises(pb.PacBayesError, match="repeat others, or rows that it has seen"):
        fit.certify(pd.concat([later, table[30:50]]).drop(columns="t"))
    with pytest.raises(pb.PacBayesError, match="repeat others"):
        fit.certify(pd.concat([later] * 5).drop(columns="t"))
    with pytest.raises(pb.PacBayesError, match="own response"):
        fit.certify(later.assign(previous=later.y))


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.assign(previous=x.previous.round(1)),
        lambda x: x.assign(y=x.y + 3 * (x.t == 9)),
        lambda x: pd.concat([x, x[-1:]], ignore_index=True),
        lambda x: pd.concat([x, x.assign(y=-x.y, previous=-x.previous)], ignore_index=True),
    ],
    ids=["rounded", "revised", "one tie", "a panel without groups"],
)
def test_an_untidy_lag_does_not_see_beyond_its_origin(change):
    table = change(autoregression(60, 1.0, np.random.default_rng(4)))
    found = pb.bma("y ~ previous", table, order="t", horizon=6, **TINY).certificate
    errors = (table.y - table.previous) ** 2
    assert found.capping.error > 1.4 * np.sqrt(errors.mean())  # of one step
    assert "took them as given" not in said(found)


def test_other_columns_are_named_as_known_at_the_origin():
    table = seasonal(40).assign(high=lambda own: own.y.shift().rolling(3).max()).dropna()
    found = pb.bma("y ~ t + C(quarter) + high", table, order="t", horizon=4, **TINY).certificate
    assert "the values of 'high' were known at each origin" in said(found)


def test_a_step_of_a_panel_counts_once():
    table = panel(6, 12).query("unit != 'u0' or t < 9")
    fit = pb.bma("y ~ previous", table, order="t", groups="unit", **TINY)
    by_step = fit.backtest["loss"].groupby(table.t).mean()
    assert fit.certificate.n == len(by_step) == 8
    assert fit.certificate.risk_bound == pytest.approx(forward_bound(by_step.to_numpy(), 0.05))


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        (lambda y: y.shift(-1), "a later response"),
        (lambda y: y.diff(), "own response"),
        (lambda y: y.rolling(3).mean(), "own response"),
        (lambda y: y.rolling(5, center=True).mean(), "a later response"),
        (lambda y: y.rolling(3, center=True).mean().round(2), "a later response"),
        (lambda y: y.diff().round(1), "own response"),
        (lambda y: y.groupby(y.index % 8).transform("mean"), "a mean of responses"),
        (lambda y: y.shift().rolling(3).mean(), None),
        (lambda y: np.log(y.shift(4)), None),
    ],
)
def test_a_column_that_knows_its_response_voids_it(column, cause):
    table = seasonal(56)
    table = table.assign(made=column(table.y)).dropna()
    fit = pb.bma("y ~ made", table, order="t", **TINY)
    assert (fit.certificate is None) == bool(cause)
    assert (cause or "With probability") in said(fit.summary())


def test_a_scale_from_another_fit_is_paid_for(walk):
    table, fit = walk
    again = pb.fit("y ~ previous", table[:50], order="t", loss=fit.loss, **TINY).certificate
    assert (fit.certificate.kl, again.kl) == (0, pytest.approx(np.log(257)))
    assert again.risk_bound > fit.certificate.risk_bound
