"""The point prediction whose capped error is never above the draws' clipped loss."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeRegressor

import pacbayes_pymc as pb
from pacbayes_pymc.averaging.certified import certified, valid_range
from pacbayes_pymc.losses import ClippedAbsolute, ClippedSquared, _Clipped
from tests.helpers.certificates import said
from tests.helpers.models import DEFAULT, QUICK, TINY

LOSSES = [ClippedSquared(2.0), ClippedAbsolute(2.0)]


def cloud(seed):
    """Up to four lumps, of any width from a point to several scales. One may be undefined."""
    rng = np.random.default_rng(seed)
    lumps = rng.integers(4, size=rng.integers(1, 60))
    centres, widths = rng.normal(size=(2, 4)) * 10 ** rng.uniform(-2, 0.7, (2, 1))
    draws = centres[lumps] + widths[lumps] * rng.normal(size=len(lumps))
    if seed % 7 == 0:
        draws[lumps == 0] = rng.choice([np.nan, np.inf, 1e12])
    return draws, rng.dirichlet(np.full(len(draws), rng.choice([0.3, 30])))


def mean_losses(draws, weights, loss, y):
    return weights @ np.fmin(loss(draws[:, None], y), 1)


def largest_excess(point, draws, weights, loss):
    y = np.linspace(-25, 25, 5001)
    capped = np.fmin(np.abs(y - point), loss._point_cap) / loss.scale
    return np.max(capped**loss._exponent - mean_losses(draws, weights, loss, y))


def point_of(draws, weights, loss, offset=0.0):
    with np.errstate(all="ignore"):
        return certified(np.array([weights @ draws + offset]), draws[:, None], weights, loss)[0]


def test_the_check_value():
    draws, weights, loss = np.array([0, 0, 0, 10.0]), np.full(4, 0.25), ClippedSquared(np.sqrt(2))
    end = 1 - np.sqrt(2 / 3)
    assert valid_range(draws, weights, loss) == pytest.approx((-end, end))
    assert point_of(draws, weights, loss) == pytest.approx(0.18350, abs=5e-6)
    assert largest_excess(2.5, draws, weights, loss) > 0.2  # the mean itself


@settings(max_examples=150)
@given(st.integers(0, 10**6), st.sampled_from(LOSSES), st.sampled_from([0, 0.01]))
def test_its_capped_error_is_below_the_draws_loss_at_every_response(seed, loss, offset):
    draws, weights = cloud(seed)
    assert largest_excess(point_of(draws, weights, loss, offset), draws, weights, loss) < 1e-9


@given(st.integers(0, 10**6), st.sampled_from(LOSSES))
def test_the_range_is_the_widest(seed, loss):
    draws, weights = cloud(seed)
    y = np.linspace(-25, 25, 50_001)
    below = y[mean_losses(draws, weights, loss, y) < 0.5]
    if len(below) and np.abs(below).max() < 24:
        expected = below.max() - loss._point_cap, below.min() + loss._point_cap
        assert valid_range(draws, weights, loss) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_higher_cap_is_caught(loss):
    """Of two equal lumps far apart, no point is near both."""
    draws, weights = np.array([0.0, 9.0]), np.array([0.5, 0.5])
    assert largest_excess(point_of(draws, weights, loss), draws, weights, loss) < 1e-9
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_Clipped, "_point_cap", 1.05 * loss._point_cap)
        assert min(largest_excess(x, draws, weights, loss) for x in np.linspace(-2, 11, 53)) > 0.01


def lines(n, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 2))
    return pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": x @ [2, 1] + rng.normal(size=n)})


def either_slope():
    with pm.Model() as model:
        mean = pm.Normal("slope", 0, 3) * pm.Data("a", np.zeros(3))
        pm.Normal("y", mean, pm.HalfNormal("sigma", 3), observed=pm.Data("held", np.zeros(3)))
    return model


@pytest.mark.parametrize(
    "classes",
    [
        lambda: "y ~ a + b",
        either_slope,
        lambda: pb.Estimator(DecisionTreeRegressor(), {"max_depth": [2, 3, 4]}, target="y"),
    ],
)
def test_every_kind_of_class_has_it_on_near_and_far_rows(classes, tmp_path):
    given = classes()
    fit, new = pb.fit(given, lines(120, 0), **QUICK), lines(300, 1)
    new[250:] *= 40
    found, certificate = fit.predict(new), fit.certificate
    assert (found["certified"] == found["mean"])[:250].mean() > 0.95
    errors = np.minimum((found["certified"] - new.y) ** 2, certificate.prediction_cap**2)
    rows = fit._average.ensemble.read(new, response=True)
    assert (errors <= fit.loss.scale**2 * fit._average.row_losses(rows, fit.loss) + 1e-9).all()
    assert certificate.prediction_bound == pytest.approx(
        fit.loss.scale * certificate.risk_bound**0.5
    )
    fit.save(tmp_path / "fit.nc")
    assert pb.load(tmp_path / "fit.nc", given).predict(new).equals(found)
    assert said(pb.load(tmp_path / "fit.nc").certificate) == said(certificate)


def test_it_is_the_exact_mean_also_where_the_draws_hardly_scatter():
    found = pb.fit("y ~ a + b", lines(5000, 0), **DEFAULT).predict(lines(300, 1))
    assert (found["certified"] == found["mean"]).mean() > 0.98


def test_the_certificate_leads_with_it_and_the_summary_is_brief():
    table = lines(300, 0)
    fit = pb.fit("y ~ a + b", table, loss=ClippedSquared(4), reference="prior", **TINY)
    found = fit.certificate
    y = table.y[fit._average.ensemble.split.certified].to_numpy()
    guesses = np.minimum((np.linspace(-1, 1, 2001)[:, None] - y) ** 2, 8).mean(axis=1)
    assert found.prediction_baseline == pytest.approx(np.sqrt(guesses.min()), rel=1e-3)
    first = said(found).split(". ")[0]
    assert all(words in first for words in ("`certified`", "above 2.828", "guessing scores"))
    section = str(fit.summary()).split("Certificate\n")[1].split("\n\n")[0].splitlines()
    assert len(section) <= 4
    assert "print(fit.certificate)" in section[-1]


def test_the_regressor_predicts_it():
    table = lines(40, 0)
    x, far = table[["a", "b"]].to_numpy(), np.array([[0.5, 0.5], [300.0, -600.0]])
    model = pb.PACBayesRegressor(random_state=1).fit(x, table.y)
    given = {"draws": 500, "chains": 2, "random_seed": 1, "progressbar": False}
    fit = pb.fit("y ~ x0 + x1", {"x0": x[:, 0], "x1": x[:, 1], "y": table.y}, **given)
    expected = fit.predict({"x0": far[:, 0], "x1": far[:, 1]})["certified"]
    np.testing.assert_allclose(model.predict(far), expected)


@pytest.mark.slow
def test_the_bound_covers_the_point_prediction():
    """With as many useless columns as rows allow, the measured loss alone does not."""
    failures = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame(rng.normal(size=(1080, 11)), columns=[*"abcdefghij", "y"])
        given = pb.Subsets("y ~ .", coefficient_prior="g", always=list("abcdefghij"))
        fit = pb.bma(given, table[:80], delta=0.1, **TINY | {"random_seed": seed})
        found, new = fit.certificate, table[80:]
        errors = np.minimum(np.abs(fit.predict(new)["certified"] - new.y), found.prediction_cap)
        limits = [found.prediction_bound, fit.loss._in_units(found.empirical_risk)]
        failures.append(np.sqrt(np.mean(errors**2)) > np.array(limits))
    bound, twin = np.sum(failures, axis=0)
    assert bound <= 4 < 9 < twin
