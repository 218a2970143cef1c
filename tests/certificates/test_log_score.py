"""The bounded log score, on counts whose true risk is a sum."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import Ridge

import pacbayes_pymc as pb
from pacbayes_pymc.classes.noise import _NOISE_DEGREES
from pacbayes_pymc.losses import LogScore
from tests.helpers.certificates import with_kl_set_to_zero
from tests.helpers.models import QUICK, TINY, curve_data, draws_of, polynomial, tolerate_warnings

pytestmark = tolerate_warnings

densities = st.floats(0, 5)


@given(densities, densities, st.floats(0.01, 3), st.floats(0.5, 12))
def test_it_is_a_convex_log_density_in_nats(first, second, top, span):
    loss = LogScore(top, span)
    ours, theirs, middle = loss([first, second, (first + second) / 2], [0, 0, 0])
    assert 0 <= middle <= (ours + theirs) / 2 + 1e-12 <= 1 + 1e-12
    nats = -np.log(min(first, top) + top * np.exp(-span))
    assert loss._in_units(ours) == pytest.approx(nats, abs=1e-9)


def poisson(d):
    with pm.Model() as model:
        linear = pm.Data("x", np.zeros((3, d))) @ pm.Normal("beta", shape=d)
        pm.Poisson("y", pm.math.exp(2 + linear), observed=[1, 2, 3])
    return model


def fit_and_risk(model, n, d, seed, mean_of):
    rng = np.random.default_rng(seed)
    x, new = rng.normal(size=(n, d)), rng.normal(size=(300, d))
    data = {"x": x, "y": rng.poisson(mean_of(x))}
    fit = pb.bma(model, data, loss=LogScore(), **TINY | {"random_seed": seed})
    counts = np.arange(60)[:, None]
    means = np.exp(2 + draws_of(fit.traces["model"], "beta")[::3] @ new.T)
    losses = fit.loss(stats.poisson.pmf(counts[:, None], means), 0).mean(axis=1)
    chances = stats.poisson.pmf(counts, mean_of(new))
    return fit, 1 - ((1 - losses) * chances).sum(axis=0).mean()


@pytest.mark.slow
def test_counts_are_covered_and_only_thanks_to_the_kl():
    def mean_of(x):
        return np.exp(2 + 0.7 * x[:, 0])

    narrow, wide = poisson(2), poisson(30)
    for seed in range(12):
        fit, risk = fit_and_risk(narrow, 400, 2, seed, mean_of)
        assert risk < fit.certificate.risk_bound < fit.certificate.baseline
    found = [fit_and_risk(wide, 25, 30, seed, mean_of) for seed in range(25)]
    assert np.mean([fit.certificate.risk_bound < risk for fit, risk in found]) <= 0.05
    assert np.mean([with_kl_set_to_zero(fit).risk_bound < risk for fit, risk in found]) > 0.4


@pytest.mark.parametrize("kind", ["pymc", "formula", "estimator"])
def test_every_kind_is_scored_by_its_own_density(kind, tmp_path):
    data, fresh = curve_data(300), curve_data(2000, seed=1)
    ridge = pb.Estimator(Ridge(), {"alpha": [1]}, target="y", trainings=1)
    classes = {"pymc": polynomial(data), "formula": "y ~ x", "estimator": ridge}[kind]
    fit = pb.bma(classes, data, loss=LogScore(), **QUICK)
    best_line = stats.norm.pdf(fresh["y"], 1.2 + 2 * fresh["x"], np.sqrt(1.08))
    assert fit.risk(fresh) == pytest.approx(fit.loss(best_line, fresh["y"]).mean(), abs=0.012)
    assert fit.risk(fresh) < fit.certificate.risk_bound < 0.25
    averaged = fit.certify(fresh, predictor="mean")
    assert averaged.empirical_risk <= fit.risk(fresh)
    assert averaged.informative
    fit.save(tmp_path / "fit.nc")
    assert pb.load(tmp_path / "fit.nc").certificate == fit.certificate


def test_a_formulas_sigma_is_paid_for():
    """The masses must average a function of σ as the reference's own density does."""
    fit = pb.bma("y ~ x", curve_data(100), loss=LogScore(0.4), draws=2000, random_seed=1)
    reference = fit._certification.certifier.pilot.references["model"]
    draws = fit._average.posteriors["model"].draws
    sigma = draws.theta[:, -1]
    near = np.exp(-np.square((draws.theta - draws.theta.mean(0)) / draws.theta.std(0)))
    grid = np.linspace(0.01, 5, 2000)
    on_grid = np.exp(-np.square((grid - sigma.mean()) / sigma.std()))
    density = stats.t.pdf(np.log(grid), _NOISE_DEGREES, reference.centre, reference.spread) / grid
    assert np.trapezoid(density, grid) == pytest.approx(1, abs=0.01)
    without = np.exp(reference.others.log_masses(draws)) @ near[:, :-1].prod(axis=1)
    ours = np.exp(reference.log_masses(draws)) @ near.prod(axis=1)
    assert ours == pytest.approx(without * np.trapezoid(density * on_grid, grid), rel=0.1)


def test_a_tempered_model_learns_from_the_density():
    data = curve_data(20)
    model, loss = polynomial(data), LogScore(0.5)
    point = {"slope": [2.0], "intercept": 1.0, "sigma_log__": 0.0}
    expected = -3 * loss(stats.norm.pdf(data["y"], 1 + 2 * data["x"]), data["y"]).sum()
    tempered = pb.temper(model, 3, loss)
    potential = tempered.compile_logp(tempered.potentials, mode="FAST_COMPILE")
    assert potential(point) == pytest.approx(expected)
    joint = pb.joint_model({"m": model}, learning_rate=3, loss=loss)
    point = {f"m::{name}": value for name, value in point.items()} | {"model_class": 0}
    assert joint.compile_logp(joint.potentials, mode="FAST_COMPILE")(point) == pytest.approx(
        expected
    )


def test_where_there_is_no_density_it_is_refused():
    loss = LogScore(0.5)
    with pm.Model(), pytest.raises(pb.PacBayesError, match="no likelihood"):
        pb.LossPotential(
            "y", loss, pm.Normal("a") + np.zeros(3), observed=[1, 2, 3], learning_rate=1
        )
    with pytest.raises(pb.PacBayesError, match="scores a density"):
        pb.OnlineGibbs(polynomial(curve_data(5)), loss=loss)
    with pytest.raises(pb.PacBayesError, match="scores a density"):
        pb.OnlineGradientDescent(loss=loss)


@pytest.mark.parametrize("kind", ["pymc", "formula"])
@pytest.mark.slow
def test_it_can_be_learned_from(kind):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 1))
    y = rng.poisson(np.exp(2 + 0.5 * x[:, 0])) + 300 * (np.arange(80) < 8)
    classes = poisson(1) if kind == "pymc" else pb.Subsets("y ~ x", family="poisson")
    fit = pb.rbm(classes, pd.DataFrame({"x": x[:, 0], "y": y}), loss=LogScore(), **TINY)
    assert fit.predict({"x": [1.0]})["median"].item() == pytest.approx(np.exp(2.5), rel=0.2)


def test_a_gaussian_formula_has_no_sigma_to_learn_it_with():
    with pytest.raises(pb.PacBayesError, match="has no σ"):
        pb.rbm("y ~ x", curve_data(30), loss=LogScore(), **TINY)


@pytest.mark.parametrize("source", ["container", "array"])
def test_a_likelihood_that_reads_the_response_is_no_density(source):
    data = curve_data(60)
    with pm.Model() as model:
        y = pm.Data("y_data", data["y"])
        size = abs(y if source == "container" else data["y"].to_numpy())
        sigma = pm.HalfNormal("share") * size + 0.01
        pm.Normal("y", pm.Normal("b") * pm.Data("x", data["x"]), sigma, observed=y)
    fit = pb.bma(model, loss=LogScore(), **TINY)
    assert fit.certificate is None
    assert "no density to score" in " ".join(fit.summary().split())
    assert pb.bma(model, **TINY).certificate is not None


def test_noise_does_not_beat_guessing_however_many_rows():
    for seed in range(3):
        x, y = np.random.default_rng(seed).normal(size=(2, 40_000))
        c = pb.bma("y ~ x", {"x": x, "y": y}, loss=LogScore(), **TINY).certificate
        assert c.baseline < c.empirical_risk + 1e-4
        assert not c.informative


@pytest.mark.parametrize(("slope", "unit"), [(0.0, 1), (0.0, 300), (1.5, 0.1)])
@pytest.mark.slow
def test_censored_times_beat_guessing_only_with_a_signal(slope, unit):
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    times, ends = unit * rng.exponential(np.exp(slope * x)), unit * rng.exponential(2, 2000)
    with pm.Model() as model:
        linear = pm.Normal("a") + pm.Normal("b") * pm.Data("x", x)
        mean = pm.Deterministic("mean", unit * pm.math.exp(linear))
        upper = pm.Data("upper", np.where(times > ends, ends, np.inf))
        observed = pm.Data("t_data", np.minimum(times, ends))
        pm.Censored("t", pm.Exponential.dist(1 / mean), None, upper, observed=observed)
    c = pb.bma(pb.ModelClass(model, prediction="mean"), loss=LogScore(), **TINY).certificate
    assert c.informative == (slope > 0)
    assert c.empirical_risk < 0.5


@pytest.mark.slow
@pytest.mark.parametrize("constant", [0, np.log(2 * np.pi) / 2])
def test_a_custom_likelihood_must_be_normalised(constant):
    data = curve_data(40)
    with pm.Model() as model:
        mu = pm.Deterministic("mu", pm.Normal("b") * pm.Data("x", data["x"]))
        pm.CustomDist(
            "y", mu, logp=lambda y, mu: -((y - mu) ** 2) / 2 - constant, observed=data["y"]
        )
    fit = pb.bma(pb.ModelClass(model, "mu"), loss=LogScore(), **TINY)
    assert (fit.certificate is None) == (constant == 0)
