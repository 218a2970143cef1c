"""NUTS as the pilot: who gets it, ln Z against exact answers, and masses that stay unbiased."""

import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pacbayes_pymc as pb
from pacbayes_pymc.classes.pymc.binding import Binding
from pacbayes_pymc.classes.pymc.engine import prefers_nuts
from pacbayes_pymc.core.draws import Sampling, Tempering
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.engines.densities.preconditioner import Preconditioner
from pacbayes_pymc.engines.frozen_schedule import Start
from pacbayes_pymc.engines.nuts import sampler
from pacbayes_pymc.engines.nuts.annealing import NutsAnnealer
from pacbayes_pymc.engines.nuts.frozen_annealing import FrozenAnnealing
from pacbayes_pymc.engines.particles import LogFactor
from pacbayes_pymc.engines.problem import Problem
from tests.helpers.hierarchies import by_quadrature, grouped, hierarchy
from tests.helpers.models import DEFAULT, tolerate_warnings

slow = pytest.mark.slow
SHORT = {**DEFAULT, "draws": 64, "chains": 2}


def regression(columns, rows=50, prior=pm.Normal, likelihood=None):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, columns))
    y = x[:, 0] + rng.normal(size=rows)
    with pm.Model() as model:
        mean = pm.Data("x", x) @ prior("b", shape=columns)
        if likelihood is None:
            pm.Normal("y", mean, 1, observed=y, shape=mean.shape)
        else:
            likelihood(mean, y)
    return model, x, y


def switching(mean, y):
    pm.NormalMixture("y", [0.5, 0.5], pt.stack([mean, -mean], 1), 1, observed=y)


def periodic(mean, y):
    pm.Normal("y", pt.sin(mean), 1, observed=y)


def inflated(mean, y):
    pm.ZeroInflatedPoisson("y", 0.5, pt.exp(mean), observed=np.abs(y).round())


@pytest.mark.parametrize(
    ("columns", "rows", "likelihood", "expected"),
    [
        (3, 50, None, False),
        (30, 50, None, True),
        (3, 10_000, None, True),
        (30, 50, switching, False),
        (30, 50, periodic, False),
        (30, 50, inflated, True),
        (501, 50, periodic, True),
    ],
)
def test_the_model_decides_on_its_pilot(columns, rows, likelihood, expected):
    model, _, _ = regression(columns, rows, likelihood=likelihood)
    assert prefers_nuts(Binding(model)) == expected


def test_what_a_pilot_cannot_do_is_refused_with_its_cause():
    def flags(name, shape):
        return pm.Bernoulli(name, 0.5, shape=shape)

    with pytest.raises(pb.PacBayesError, match="'b' takes whole numbers"):
        pb.bma(regression(3, prior=flags)[0], engine="nuts", **SHORT)
    with pytest.raises(pb.PacBayesError, match=r"limit for SMC is 500.*whole numbers"):
        pb.bma(regression(501, prior=flags)[0], **SHORT)
    wide = regression(501)[0]
    with pytest.raises(pb.PacBayesError, match="limit for engine='smc' is 500"):
        pb.bma(wide, engine="smc", **SHORT)
    with pytest.raises(pb.PacBayesError, match="limit for a stream is 500"):
        pb.OnlineGibbs(wide)
    loss = pb.losses.Custom(lambda prediction, y: 1.0 * (np.abs(prediction - y) > 1), 1)
    with pytest.raises(pb.PacBayesError, match="has no gradient"):
        pb.fit(wide, temper="loss", loss=loss, learning_rate=1, **SHORT)
    with pytest.raises(pb.PacBayesError, match="engine must be"):
        pb.bma(wide, engine="hmc")


@slow
@pytest.mark.parametrize(
    ("groups", "spread", "centred", "tolerance"),
    [
        (100, 0.7, True, 0.2),
        (100, 0.7, False, 0.2),
        (100, 0.3, True, 0.2),
        (100, 0.3, False, 0.2),
        (2000, 0.7, True, 0.5),
        (2000, 0.7, False, 0.5),
        (20_000, 0.7, False, 0.5),
    ],
)
@tolerate_warnings
def test_ln_z_of_a_hierarchy_agrees_with_quadrature(groups, spread, centred, tolerance):
    table = grouped(groups, spread=spread)
    draws = 1000 if groups < 10_000 else 200
    fit = pb.bma(hierarchy(table, centred), draws=draws, **DEFAULT)
    exact, mean_spread = by_quadrature(table)
    assert fit.log_normalizer.item() == pytest.approx(exact, abs=tolerance)
    spreads = np.exp(fit._average.posteriors["model"].draws.theta[:, 1])
    assert spreads.mean() == pytest.approx(mean_spread, abs=0.2 * spreads.std())


@slow
@tolerate_warnings
def test_a_tempered_hierarchy_agrees_with_quadrature():
    table = grouped(100, each=8)
    fit = pb.fit(hierarchy(table, False), learning_rate=0.5, **DEFAULT)
    assert fit.log_normalizer.item() == pytest.approx(by_quadrature(table, 0.5)[0], abs=0.2)


def plain_problem():
    """A standard normal prior on three numbers, and a normal likelihood around 1."""
    prior = LogFactor(lambda theta: stats.norm.logpdf(theta).sum(axis=1))

    def density(theta):
        value = -(theta @ theta + 3 * np.log(2 * np.pi)) / 2 - (theta - 1) @ (theta - 1)
        return value, 2 - 3 * theta

    return Problem(
        prior=Start(lambda size, rng: rng.normal(size=(size, 3)), {prior: 1.0}),
        potential=None,
        constraints=(),
        energy=None,
        labels=np.array(["a", "b", "b"]),
        discrete=np.zeros(3, dtype=bool),
        normalised=True,
        flat_loss=False,
        rows=0,
        smooth=lambda tempering: density,
        doubtful=None,
        constrain=None,
        unconstrain=None,
    )


@slow
@pytest.mark.parametrize("twin", [None, "the better of two runs", "no volume"])
def test_masses_are_unbiased_whatever_the_warmup_did(twin, monkeypatch):
    """The warm-up's draws are in the wrong place, and the run has three stages."""
    rng = np.random.default_rng(0)
    wrong = rng.normal(-0.3, 1, (4, 50, 3))
    monkeypatch.setattr(sampler, "run", lambda *_: sampler.NutsChains(wrong))
    annealer = NutsAnnealer(plain_problem(), Sampling(20, 1, Seed(0)))
    warmup = annealer._warmups.at(Tempering(1.0))
    hierarchy = replace(
        warmup.preconditioner.hierarchy,
        leaders=np.array([0]),
        centre=np.zeros(1),
        whitening=np.ones((1, 1)),
        means=np.zeros((2, 3)),
        log_scales=np.array([[0, 0.3, 0.1]]),
    )
    normal = warmup.preconditioner.normal.standard(3)._replace(mean=np.full(3, -0.3))
    askew = Preconditioner(normal, hierarchy)
    frozen = FrozenAnnealing(askew, warmup.density, warmup.fold, warmup.theta, Seed(1).rng())
    frozen._move, frozen.stages = warmup.frozen._move, 3
    if twin == "no volume":
        colour = Preconditioner.colour
        monkeypatch.setattr(
            Preconditioner, "colour", lambda own, white: (colour(own, white)[0], 0.0)
        )
    sums = []
    for _ in range(1500):
        run = frozen.run(20, rng)
        if twin == "the better of two runs":
            run = max(run, frozen.run(20, rng), key=lambda own: own.log_normalizer)
        masses = np.exp(annealer.log_masses(run.theta, run.log_normalizer - run.log_densities))
        sums.append(masses @ np.exp(-np.square(run.theta - 0.8).sum(axis=1)))
    exact = (np.exp(-(0.8**2) / 3) / np.sqrt(3)) ** 3
    error = np.std(sums) / np.sqrt(len(sums))
    assert error < 0.02 * exact
    assert (abs(np.mean(sums) - exact) < 3.5 * error) == (twin is None)


@slow
@tolerate_warnings
def test_the_bound_holds_on_coin_flips_and_fails_without_its_kl():
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        x = pm.Data("x", np.zeros((40, 40)))
        score = x @ pm.Normal("b", shape=40)
        pm.Bernoulli("y", logit_p=score, observed=pm.Data("labels", np.arange(40) % 2))
    held = []
    twin_held = []
    for seed in range(20):
        data = {"x": rng.normal(size=(40, 40)), "y": rng.integers(2, size=40)}
        found = pb.bma(model, data, **SHORT | {"random_seed": seed, "chains": 1}).certificate
        held.append(found.risk_bound >= 0.5)
        twin_held.append(pb.bounds.kl(found.empirical_risk, 0, found.n, found.delta) >= 0.5)
    assert all(held)
    assert not any(twin_held)


@slow
@tolerate_warnings
def test_the_reference_ignores_every_row_outside_the_pilot_and_one_compilation_serves(monkeypatch):
    compiled = []
    function = pytensor.function

    def counting(*arguments, **options):
        compiled.append(options.get("mode") == "NUMBA")
        return function(*arguments, **options)

    monkeypatch.setattr(pytensor, "function", counting)
    table = grouped(60)
    model = hierarchy(table, True)
    first = pb.fit(model, table, **SHORT)
    ensemble = first._average.ensemble
    outside = ~ensemble.split.first(first._certification.certifier.pilot.records)
    second = pb.fit(model, table.assign(y=table.y + 3 * outside), **SHORT)
    draws = first._average.posteriors["model"].draws
    masses = [
        fit._certification.certifier.candidates[0].references["model"].log_masses(draws)
        for fit in (first, second)
    ]
    np.testing.assert_array_equal(*masses)
    assert len(first.path) > 3
    assert sum(compiled) == 1


@slow
@tolerate_warnings
def test_one_seed_gives_one_result_whatever_runs_it(monkeypatch, tmp_path):
    table = grouped(30)
    model = hierarchy(table, False)
    fit = pb.bma(model, **SHORT)
    theta = fit._average.posteriors["model"].draws.theta
    monkeypatch.setattr(sampler, "is_slow", lambda *_: True)
    for executor in (None, ThreadPoolExecutor(2), ProcessPoolExecutor(1, get_context("spawn"))):
        again = pb.bma(model, executor=executor, **SHORT)
        np.testing.assert_array_equal(again._average.posteriors["model"].draws.theta, theta)
        if executor:
            executor.shutdown()
    assert pickle.loads(pickle.dumps(fit)).certificate.risk_bound == fit.certificate.risk_bound
    fit.save(tmp_path / "fit.nc")
    assert pb.load(tmp_path / "fit.nc", model).predict(table).equals(fit.predict(table))


def halved(name, shape):
    """A standard normal whose density lacks its constant."""
    return pm.CustomDist(
        name,
        logp=lambda b: -(b**2) / 2,
        random=lambda rng, size: rng.normal(size=size),
        shape=shape,
    )


def positive(name, shape):
    b = pm.Normal(name, shape=shape)
    pm.Potential("tilt", b[0] / 2)
    return b


def ordered(name, shape):
    return pm.Normal(name, shape=shape, transform=pm.distributions.transforms.ordered)


@slow
@tolerate_warnings
@pytest.mark.parametrize("prior", [halved, positive, ordered])
def test_priors_that_do_not_integrate_to_one_are_normalised(prior):
    model, x, y = regression(3, 10, prior)
    fit = pb.bma(model, engine="nuts", **DEFAULT)
    b = np.random.default_rng(1).normal(size=(10**6, 3))
    b = {halved: b, positive: b + np.array([0.5, 0, 0]), ordered: np.sort(b)}[prior]
    exact = special.logsumexp(stats.norm.logpdf(y, b @ x.T).sum(axis=1)) - np.log(len(b))
    assert fit.log_normalizer.item() == pytest.approx(exact, abs=0.15)
    options = {"reference": "prior", "loss": fit.loss, **DEFAULT}
    nuts, smc = (pb.bma(model, engine=own, **options).certificate for own in ("nuts", "smc"))
    assert nuts.kl == pytest.approx(smc.kl, abs=0.25)


@slow
@tolerate_warnings
def test_a_rare_constraint_has_its_mass_found_by_annealing():
    """One prior draw in 3.6 million is in order, and the rows say nothing."""
    with pm.Model() as model:
        b = ordered("b", 10)
        pm.Normal("y", 1e-9 * b[0], 1, observed=np.array([-1.0, 0, 1]))
    fit = pb.bma(model, engine="nuts", **DEFAULT)
    assert fit.log_normalizer.item() == pytest.approx(stats.norm.logpdf([-1, 0, 1]).sum(), abs=0.2)


@slow
@tolerate_warnings
def test_a_loss_gives_the_same_posterior_under_both_pilots():
    model, _, _ = regression(4, 200)
    options = {"temper": "loss", "learning_rate": 2, "loss": pb.losses.ClippedSquared(3), **DEFAULT}
    nuts, smc = (pb.fit(model, engine=own, **options) for own in ("nuts", "smc"))
    assert nuts.log_normalizer.item() == pytest.approx(smc.log_normalizer.item(), abs=0.1)
    assert nuts.certificate.risk_bound == pytest.approx(smc.certificate.risk_bound, rel=0.05)


@slow
@tolerate_warnings
def test_a_start_may_have_a_zero_in_its_gradient():
    x = np.linspace(4, 10, 60)
    y = 2 * np.maximum(x - 7, 0) + np.random.default_rng(0).normal(0, 0.3, 60)
    with pm.Model() as model:
        knot = pm.Uniform("knot", 0, 10, default_transform=None)
        hinge = pm.Normal("slope", 0, 3) * pt.maximum(x - pt.maximum(knot, 4), 0)
        pm.Normal("y", hinge + pm.Normal("b", 0, 0.01, shape=30).sum(), 0.3, observed=y)
    fit = pb.bma(model, engine="nuts", **SHORT)
    assert np.median(fit._average.posteriors["model"].draws.theta[:, 0]) == pytest.approx(
        7, abs=0.2
    )


@slow
def test_separate_modes_and_divergences_reach_the_summary(monkeypatch):
    with pm.Model() as model:
        b = pm.Normal("b", shape=6)
        pm.Normal("y", (b**2)[np.arange(60) % 6], 0.1, observed=np.linspace(0.9, 1.1, 60))
    with pytest.warns(pb.PacBayesWarning) as caught:
        fit = pb.bma(model, engine="nuts", **SHORT)
    assert any("ln Z is unreliable" in str(own.message) for own in caught)
    assert np.isnan(fit._average.posteriors["model"].error)
    assert "chains disagree on 'b'" in " ".join(str(fit).split())
    run = sampler.run
    monkeypatch.setattr(sampler, "run", lambda *given: replace(run(*given), diverged=0.05))
    with pytest.warns(pb.PacBayesWarning, match=r"5.0% of the NUTS draws diverged.*non-centring"):
        fit = pb.bma(regression(4, 200)[0], engine="nuts", **DEFAULT)
    assert "diverged" in str(fit)


@slow
@tolerate_warnings
def test_a_model_without_a_gradient_keeps_smc_and_says_so():
    class Opaque(pytensor.graph.Op):
        itypes = otypes = (pt.dvector,)

        def perform(self, node, inputs, outputs):
            outputs[0][0] = inputs[0].copy()

    model, _, _ = regression(25, prior=lambda name, shape: Opaque()(pm.Normal(name, shape=shape)))
    assert "takes SMC" in str(pb.bma(model, reference="prior", **SHORT))
    with pytest.raises(pb.PacBayesError, match="cannot compile the model's gradient"):
        pb.bma(model, engine="nuts", **SHORT)


@slow
@tolerate_warnings
@pytest.mark.parametrize("engine", ["smc", "nuts"])
def test_prior_draws_that_underflow_do_not_count_against_a_constraint(engine):
    y = np.random.default_rng(0).normal(size=50)
    with pm.Model() as model:
        pm.Potential("nothing", 0 * pm.Normal("idle"))
        pm.Normal("y", 0, tau=pm.Gamma("tau", 0.001, 0.001), observed=y)
    exact = stats.multivariate_t(shape=np.eye(50), df=0.002).logpdf(y)
    found = pb.bma(model, engine=engine, **DEFAULT).log_normalizer.item()
    assert found == pytest.approx(exact, abs=0.15)
