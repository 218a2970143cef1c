"""The batched NumPy evaluation against PyMC's own, one particle at a time."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from pacbayes_pymc.classes.pymc.binding import Binding
from pacbayes_pymc.engines.particles import gradient

RNG = np.random.default_rng(0)
X, GROUP, Y = RNG.normal(size=(30, 3)), np.arange(30) % 7, RNG.normal(size=30)


def student():
    mu = pm.Data("x", X) @ pm.Laplace("b", 0, 1, shape=3)
    pm.StudentT("y", nu=pm.Gamma("nu", 4, 1), mu=mu, sigma=pm.HalfCauchy("s", 1), observed=Y)


def softmax():
    scores = pm.Data("x", X) @ pm.Normal("b", shape=(3, 7))
    pm.Categorical("y", logit_p=scores, observed=GROUP)


def ordinal():
    cuts = pm.Normal("c", [-5, 0, 5], 1, transform=pm.distributions.transforms.ordered)
    pm.OrderedLogistic("y", eta=X @ pm.Normal("b", shape=3), cutpoints=cuts, observed=GROUP % 4)


def correlated():
    root, _, _ = pm.LKJCholeskyCov("root", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
    effect, group = pm.MvNormal("e", np.zeros(2), chol=root, shape=(7, 2)), pm.Data("g", GROUP)
    pm.Normal("y", effect[group, 0] + effect[group, 1] * X[:, 0], 1, observed=Y)


def mixture():
    pm.NormalMixture("y", pm.Dirichlet("w", np.ones(2)), pm.Normal("m", shape=2), 1, observed=Y)


def inflated():
    mu = pt.exp(pm.ZeroSumNormal("z", shape=7)[pm.Data("g", GROUP)])
    pm.ZeroInflatedPoisson("y", psi=pm.Beta("psi", 2, 2), mu=mu, observed=GROUP // 2)


@pytest.mark.parametrize(
    "build",
    [
        student,
        softmax,
        *(
            pytest.param(x, marks=pytest.mark.slow)
            for x in (ordinal, correlated, mixture, inflated)
        ),
    ],
)
def test_densities_and_gradients_match_pymc(build):
    with pm.Model() as model:
        build()
    binding = Binding(model)
    parameters, rows = binding.parameters, binding.rows
    parameters.wants_gradients = True
    theta = parameters.draw(5, np.random.default_rng(1))
    target = {**parameters.prior.target, binding.model.energy(rows, None, None): 1.0}

    def log_density(theta):
        return sum(term.values(theta) for term in target)

    reference = model.compile_fn(model.logp(), mode="FAST_COMPILE")
    names, values = [x.name for x in model.value_vars], parameters.split(theta)
    expected = [reference({n: v[j] for n, v in zip(names, values, strict=True)}) for j in range(5)]
    np.testing.assert_allclose(log_density(theta), expected, rtol=1e-7)
    step = 1e-6 * np.random.default_rng(2).normal(size=theta.shape)
    change = (log_density(theta + step) - log_density(theta - step)) / 2
    np.testing.assert_allclose((gradient(target, theta) * step).sum(axis=1), change, rtol=1e-3)
    assert binding.model.separate
    simulated = binding.model.simulate(theta[[0] * 400], rows, np.random.default_rng(3))
    if binding.outcome.labels is None and build is not student:
        error = simulated.mean(axis=0) - binding.model.predict(theta[:1], rows)[0]
        assert (np.abs(error) < 4.5 * simulated.std(axis=0) / 20 + 0.01).all()


def test_one_invalid_particle_spoils_no_other():
    with pm.Model() as model:
        pm.Normal("y", 0, pm.Normal("s", 1, 1), observed=Y)
    binding = Binding(model)
    values = binding.model.log_likelihood(np.array([[1.0], [-1.0]]), binding.rows)
    assert np.isfinite(values[0]).all()
    assert not np.isfinite(values[1]).any()


def test_wide_logits_stay_finite():
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("a") * X[:, 0], observed=Y > 0)
    binding = Binding(model)
    assert np.isfinite(binding.model.log_likelihood(np.array([[5000.0]]), binding.rows)).all()
