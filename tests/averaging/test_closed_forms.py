import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import integrate, special, stats

import pacbayes_pymc as pb
from tests.helpers.models import (
    DEFAULT,
    QUICK,
    Exact,
    conjugate,
    draws_of,
    linear_data,
    log_normalizer_of_unknown_noise,
    strong_signal,
    tolerate_warnings,
    unknown_noise,
)

FROM_PRIOR = DEFAULT | {"reference": "prior"}


@pytest.mark.parametrize(
    ("d", "rate", "tolerance"),
    [(1, 0.3, 0.1), (3, 1, 0.1), (10, 0.3, 0.1), (10, 3, 0.1), (30, 1, 0.2)],
)
def test_normalizer_kl_and_moments(d, rate, tolerance):
    x, y = linear_data(100, d)
    exact = Exact(x, y, rate)
    loss = pb.losses.ClippedSquared(3)
    fit = pb.fit(conjugate(x, y), learning_rate=rate, loss=loss, **FROM_PRIOR)
    beta, spread = draws_of(fit.traces["model"], "beta"), np.sqrt(np.diag(exact.covariance))
    assert fit.log_normalizer["model"] == pytest.approx(exact.log_normalizer, abs=tolerance)
    assert fit.certificate.kl == pytest.approx(exact.kl, abs=2 * tolerance)
    assert (np.abs(beta.mean(axis=0) - exact.mean) < 0.08 * spread).all()
    np.testing.assert_allclose(beta.std(axis=0), spread, rtol=0.06)


@pytest.mark.parametrize(("d", "noise", "indicators"), [(9, 1, 0), (6, 1e-4, 0), (7, 0.1, 1)])
@pytest.mark.slow
def test_a_strong_signal_with_unknown_noise(d, noise, indicators):
    """On the way from the prior, σ and the coefficients' spread collapse together at once."""
    x, y = strong_signal(100, d, noise)
    exact = [log_normalizer_of_unknown_noise(x[:, : d - k], y) for k in range(indicators + 1)]
    exact = special.logsumexp(exact, b=1 / len(exact))
    fit = pb.bma(unknown_noise(x, y, indicators), **DEFAULT)
    assert fit.log_normalizer["model"] == pytest.approx(exact, abs=0.1)
    rough = fit._average.ensemble.engines["model"].preview(fit._average.tempering)
    assert rough.log_normalizer == pytest.approx(exact, abs=1.5)


def test_neither_initval_nor_units_change_the_normalizer():
    x, y = linear_data(60, 3)
    units = np.array([1e5, 1, 1e-5])
    classes = {
        "plain": conjugate(x, y),
        "initval": conjugate(x, y, initval=np.full(3, 9.0)),
        "scaled": conjugate(x * units, y, 1 / units),
    }
    fit = pb.bma(classes, **DEFAULT)
    np.testing.assert_allclose(fit.log_normalizer, Exact(x, y).log_normalizer, atol=0.05)


def test_same_class_twice_and_prior_weights():
    model = conjugate(*linear_data(50, 2))
    assert pb.bma({"a": model, "b": model}, **QUICK).weights["a"] == pytest.approx(0.5, abs=0.03)
    fit = pb.bma(
        {"a": model, "b": model, "c": model}, class_weights={"c": 0, "b": 3, "a": 1}, **QUICK
    )
    np.testing.assert_allclose(fit.weights, [0.25, 0.75, 0], atol=0.03)
    assert np.isfinite(fit.certificate.kl)


def test_huge_normalizers_give_finite_weights():
    x, y = linear_data(60, 1)
    y = y + 100 * np.random.default_rng(5).normal(size=60)
    fit = pb.bma({"a": conjugate(x, y), "b": conjugate(x, y, 1.01)}, **DEFAULT)
    exact = np.array([Exact(x, y, covariance=v).log_normalizer for v in (1, 1.01**2)])
    assert exact.max() < -250_000
    np.testing.assert_allclose(fit.weights, special.softmax(exact), atol=0.02)


def test_counts():
    y = np.random.default_rng(0).poisson(4, 40)
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 0.5), observed=y)
    a, b = 2 + 0.5 * y.sum(), 0.5 + 0.5 * 40
    exact = (
        2 * np.log(0.5) + special.gammaln(a) - a * np.log(b) - 0.5 * special.gammaln(y + 1).sum()
    )
    fit = pb.fit(model, learning_rate=0.5, **DEFAULT)
    assert fit.log_normalizer["model"] == pytest.approx(exact, abs=0.05)
    row = fit.predict({"anything": [0]}).iloc[0]
    assert row["mean"] == pytest.approx(a / b, rel=0.01)
    assert [row["lower"], row["upper"]] == pytest.approx(
        stats.nbinom.ppf([0.05, 0.95], a, b / (b + 1)), abs=1
    )


def test_simplex_and_many_labels():
    y = np.repeat([0, 1, 2, 3], [5, 20, 10, 2])
    with pm.Model() as model:
        pm.Categorical("y", pm.Dirichlet("p", np.full(4, 2.0)), observed=y)
    a = 2 + np.bincount(y)
    exact = special.gammaln(a).sum() - special.gammaln(a.sum()) + special.gammaln(8)
    fit = pb.bma(model, **DEFAULT)
    assert fit.log_normalizer["model"] == pytest.approx(exact, abs=0.05)
    row = fit.predict().iloc[0]
    assert row["label"] == 1
    np.testing.assert_allclose(
        row[[f"p({k})" for k in range(4)]].astype(float), a / a.sum(), atol=0.01
    )


@pytest.mark.parametrize("from_the_prior", [False, True])
@pytest.mark.slow
def test_discrete_variables(from_the_prior, monkeypatch):
    if from_the_prior:
        monkeypatch.setattr(
            "pacbayes_pymc.classes.pymc.graph.structure.Structure.is_normalised", False
        )
    x, y = linear_data(30, 3, seed=4)
    with pm.Model() as model:
        beta = pm.Bernoulli("on", 0.3, shape=3) * pm.Normal("beta", shape=3)
        pm.Normal("y", x @ beta, 1, observed=y)
    subsets = np.array(list(np.ndindex(2, 2, 2)))
    scores = [
        Exact(x * s, y).log_normalizer + stats.bernoulli.logpmf(s, 0.3).sum() for s in subsets
    ]
    fit = pb.bma(model, **DEFAULT)
    assert fit.log_normalizer["model"] == pytest.approx(special.logsumexp(scores), abs=0.1)
    on = draws_of(fit.traces["model"], "on")
    np.testing.assert_allclose(on.mean(axis=0), special.softmax(scores) @ subsets, atol=0.04)


@pytest.mark.parametrize(("groups", "kind"), [(6, "centred"), (16, "shifted"), (5, "zero-sum")])
@pytest.mark.slow
def test_hierarchical_model(groups, kind):
    rng = np.random.default_rng(0)
    group = np.arange(80) % groups
    y, design = rng.normal(size=groups)[group] + rng.normal(size=80), np.eye(groups)[group]
    with pm.Model() as model:
        tau = pm.HalfNormal("tau", 1)
        if kind == "centred":
            effect = pm.Normal("effect", 0, tau, shape=groups)
        elif kind == "shifted":
            effect = tau * pm.Normal("z", shape=groups)
        else:
            effect, design = pm.ZeroSumNormal("effect", tau, shape=groups), design - 1 / groups
        pm.Normal("y", effect[pm.Data("group", group)], 1, observed=y)
    grid = np.linspace(0.01, 5, 200)
    scores = [Exact(design, y, covariance=t**2).log_normalizer for t in grid]
    exact = special.logsumexp(scores + stats.halfnorm.logpdf(grid), b=grid[1] - grid[0])
    fit = pb.bma(model, **DEFAULT)
    assert fit.log_normalizer["model"] == pytest.approx(exact, abs=0.1)
    assert fit.certificate is not None


def test_masses_of_two_far_modes():
    y = 25 + np.random.default_rng(0).normal(size=20)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a", 1, 4) ** 2, 1, observed=y)
    a = draws_of(pb.bma(model, **DEFAULT).traces["model"], "a")
    assert (a > 0).mean() == pytest.approx(special.expit(2 * 5 / 16), abs=0.03)


@pytest.mark.parametrize("rate", [0.2, 3])
@pytest.mark.filterwarnings("ignore:.*the loss is flat")
def test_gibbs_posterior_against_quadrature(rate):
    x, y = linear_data(30, 1, seed=2)
    loss, grid = pb.losses.ClippedAbsolute(2), np.linspace(-60, 60, 60_001)
    factor = np.exp(-rate * loss(grid[:, None] * x.T, y[None]).sum(axis=1))
    density = stats.norm.pdf(grid, 0, 10) * factor
    z = integrate.trapezoid(density, grid)
    fit = pb.fit(conjugate(x, y, 10), temper="loss", loss=loss, learning_rate=rate, **FROM_PRIOR)
    assert fit.log_normalizer["model"] == pytest.approx(np.log(z), abs=0.08)
    kl = integrate.trapezoid(density / z * np.log(factor / z), grid)
    assert fit.certificate.kl == pytest.approx(kl, abs=0.15)


def test_a_users_constraint_is_untempered_normalised_and_paid_for():
    x, y = linear_data(20, 1, seed=3)
    y = y - x[:, 0] * (Exact(x, y).mean - 0.2)
    with conjugate(x, y) as model:
        beta = model["beta"][0]
        pm.Potential("positive", pt.switch(beta > 0, -beta, -np.inf))
    grid = np.linspace(0, 6, 6001)
    tilted = stats.norm.pdf(grid) * np.exp(-grid)
    density = tilted * np.exp(0.5 * stats.norm.logpdf(y, grid[:, None] * x.T).sum(axis=1))
    z = integrate.trapezoid(density, grid)
    fit = pb.fit(model, learning_rate=0.5, loss=pb.losses.ClippedSquared(3), **DEFAULT)
    assert fit.log_normalizer["model"] == pytest.approx(
        np.log(z / integrate.trapezoid(tilted, grid)), abs=0.06
    )
    kl = integrate.trapezoid(special.rel_entr(density / z, stats.norm.pdf(grid)), grid)
    assert fit.certificate.kl == pytest.approx(kl, abs=0.06)


def test_ordered_transform_is_a_normalised_constraint():
    rng = np.random.default_rng(0)
    x = np.eye(3)[np.arange(60) % 3]
    y = x @ [-3, 0, 3] + rng.normal(size=60)
    ordered = conjugate(x, y, 2, transform=pm.distributions.transforms.ordered, initval=[-1, 0, 1])
    fit, exact = (
        pb.bma(ordered, loss=pb.losses.ClippedSquared(3), **FROM_PRIOR),
        Exact(x, y, covariance=4),
    )
    assert fit.log_normalizer["model"] == pytest.approx(exact.log_normalizer + np.log(6), abs=0.08)
    assert fit.certificate.kl == pytest.approx(exact.kl, abs=0.1)


def test_circular_and_dependent_bounds():
    y = 1 + np.random.default_rng(0).normal(size=10)
    with pm.Model() as circular:
        pm.Normal("y", pm.VonMises("a", 0, 1), 1, observed=y)
    with pm.Model() as nested:
        pm.Normal("y", pm.Uniform("a", 0, pm.Gamma("top", 2, 1)), 1, observed=y)
    grid = np.linspace(-np.pi, np.pi, 4001)
    likelihood = stats.norm.pdf(y, grid[:, None]).prod(axis=1)
    priors = [stats.vonmises.pdf(grid, 1), stats.expon.pdf(grid)]
    fit = pb.bma({"circular": circular, "nested": nested}, **DEFAULT)
    exact = np.log(integrate.trapezoid(likelihood * priors, grid))
    np.testing.assert_allclose(fit.log_normalizer, exact, atol=0.06)


def test_loo_matches_exact_tempered_leave_one_out():
    x, y = linear_data(25, 2, seed=6)
    designs, exact = {"both": x, "first": x * [1, 0.3]}, []
    for row in range(25):
        fits = [Exact(d, y, 0.4 * (np.arange(25) != row)) for d in designs.values()]
        densities = [
            stats.norm.pdf(y[row], d[row] @ f.mean, np.sqrt(1 + d[row] @ f.covariance @ d[row]))
            for d, f in zip(designs.values(), fits, strict=True)
        ]
        exact.append(np.log(special.softmax([f.log_normalizer for f in fits]) @ densities))
    classes = {name: conjugate(design, y) for name, design in designs.items()}
    loo = pb.fit(classes, learning_rate=0.4, **DEFAULT).loo()
    np.testing.assert_allclose(loo.pointwise, exact, atol=0.05)
    assert loo.elpd == pytest.approx(sum(exact), abs=0.15)


def test_priors_picked_by_an_index_or_given_as_a_table():
    x, y = linear_data(15, 1, seed=4)
    with pm.Model() as picked:
        spread = pt.as_tensor([0.5, 2.0])[pm.Categorical("z", [0.5, 0.5])]
        pm.Normal("y", pm.Normal("b", 0, spread) * x[:, 0], 1, observed=y)
    with pm.Model() as table:
        grid = np.linspace(-6, 6, 500)
        pm.Normal("y", pm.Interpolated("b", grid, stats.norm.pdf(grid)) * x[:, 0], 1, observed=y)
    narrow, plain, wide = (Exact(x, y, covariance=v).log_normalizer for v in (0.25, 1, 4))
    fit = pb.bma({"picked": picked, "table": table}, **DEFAULT)
    np.testing.assert_allclose(
        fit.log_normalizer, [np.logaddexp(narrow, wide) - np.log(2), plain], atol=0.1
    )


@pytest.mark.slow
def test_a_change_point_with_many_plausible_places():
    t = np.arange(400)
    y = 0.3 * (t >= 250) + np.random.default_rng(0).normal(size=400)
    with pm.Model() as model:
        after = pm.Data("t", t) >= pm.DiscreteUniform("place", 0, 399)
        pm.Normal("y", pm.Normal("jump") * after, 1, observed=y)
    scores = np.array([Exact(1.0 * (t >= k)[:, None], y).log_normalizer for k in t])
    fit = pb.bma(model, **DEFAULT)
    exact = special.logsumexp(scores, b=1 / 400)
    assert fit.log_normalizer["model"] == pytest.approx(exact, abs=0.1)
    place = draws_of(fit.traces["model"], "place")
    assert place.mean() == pytest.approx(special.softmax(scores) @ t, abs=0.1 * place.std())


@pytest.mark.parametrize("dtype", ["bool", "uint8"])
def test_a_narrow_type_does_not_multiply_the_priors_mass(dtype):
    x, y = linear_data(30, 1)
    with pm.Model() as model:
        wrapping = pm.DiscreteUniform("idle", 0, 1 if dtype == "bool" else 255, dtype=dtype)
        beta = pm.Bernoulli("on", 0.5, dtype=dtype) * pm.Normal("beta", shape=1)
        pm.Normal("y", x @ beta + 0.0 * wrapping, 1, observed=y)
    exact = special.logsumexp([Exact(k * x, y).log_normalizer for k in (0, 1)], b=0.5)
    assert pb.bma(model, **DEFAULT).log_normalizer["model"] == pytest.approx(exact, abs=0.1)


@pytest.mark.slow
def test_one_discrete_variable_picks_the_chance_of_another():
    y = np.array([0.3, 1.2, 0.8])
    with pm.Model() as model:
        chance = pt.as_tensor([0.1, 0.5, 0.9])[pm.Categorical("z", [0.2, 0.3, 0.5])]
        pm.Normal("y", pm.Bernoulli("k", chance), 1, observed=y)
    exact = special.logsumexp([stats.norm.logpdf(y, k).sum() for k in (0, 1)], b=[0.38, 0.62])
    assert pb.bma(model, **DEFAULT).log_normalizer["model"] == pytest.approx(exact, abs=0.05)


@pytest.mark.slow
@tolerate_warnings
def test_pilots_that_settle_in_different_modes_are_pooled():
    """One pilot often misses the best subset."""
    rng = np.random.default_rng(1)
    x = 0.1 * rng.normal(size=(30, 8)) + rng.normal(size=(30, 1))
    y = 40 * x[:, 0] - 20 * x[:, 1] + rng.normal(size=30)
    with pm.Model() as model:
        beta = pm.Bernoulli("on", 0.5, shape=8) * pm.Normal("beta", 0, 2000, shape=8)
        pm.Normal("y", x @ beta, 1, observed=y)
    scores = [Exact(x * s, y, covariance=2000**2).log_normalizer for s in np.ndindex((2,) * 8)]
    exact = special.logsumexp(scores, b=1 / 256)
    for seed in (1, 2, 3):
        found = pb.bma(model, **DEFAULT | {"random_seed": seed})._average.posteriors["model"]
        assert abs(found.log_normalizer - exact) < 3 * found.error < 1


def test_whole_numbers_that_no_density_can_weigh_are_refused():
    with pm.Model() as transformed:
        log = pm.distributions.transforms.log
        k = pm.Censored("k", pm.Poisson.dist(5), lower=1, upper=20, default_transform=log)
        pm.Normal("y", k, 1, observed=[7.0, 8.0])
    with pytest.raises(pb.PacBayesError, match="cannot have a transform"):
        pb.bma(transformed, **QUICK)
    with pm.Model() as huge:
        pm.Normal("y", pm.Poisson("k", 1e15) / 1e15, 1, observed=[1.0, 2.0])
    with pytest.raises(pb.PacBayesError, match="priors allow valid"):
        pb.bma(huge, **QUICK)
