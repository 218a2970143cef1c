"""Where the interpreter is wrong or fails, PyTensor takes over, and the summary says so."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pacbayes_pymc as pb
from pacbayes_pymc.classes.pymc.binding import Binding
from pacbayes_pymc.classes.pymc.interpreter import kernels, program
from tests.helpers.differential import X, Y, expression_model

SMALL = {"draws": 50, "chains": 2, "random_seed": 1, "progressbar": False}
THETA = np.array([[-1.0], [0.3], [2.0]])


def curve():
    with pm.Model() as model:
        pm.Normal("y", pt.sigmoid(pm.Normal("b") * pm.Data("x", X[:, 0])), 1, observed=Y)
    return model


def exact(theta):
    return stats.norm.logpdf(Y, special.expit(theta * X[:, 0]))


def failing(x):
    raise TypeError("broken")


@pytest.mark.parametrize("broken", [lambda x: special.expit(1.01 * x), failing])
def test_a_broken_kernel_is_caught(monkeypatch, broken):
    monkeypatch.setitem(kernels._SCALAR, "Sigmoid", broken)
    binding = Binding(curve())
    assert "does not reproduce" in binding.model.slowness
    sent = cloudpickle.loads(cloudpickle.dumps(binding.model))  # as to another process
    with ThreadPoolExecutor(4) as pool:
        calls = [
            pool.submit(m.log_likelihood, THETA, binding.rows) for m in [binding.model, sent] * 8
        ]
    for call in calls:
        np.testing.assert_allclose(call.result(), exact(THETA))


def test_the_slow_path_gives_the_same_fit_and_is_reported(monkeypatch):
    fast = pb.bma(curve(), **SMALL)
    monkeypatch.setitem(kernels._SCALAR, "Sigmoid", np.tanh)
    with ThreadPoolExecutor(2) as pool:
        slow = pb.bma(curve(), executor=pool, **SMALL)
    assert slow.log_normalizer.iloc[0] == pytest.approx(fast.log_normalizer.iloc[0])
    assert "slow path" in " ".join(str(slow.summary()).split())
    assert "slow path" not in " ".join(str(fast.summary()).split())


def test_broken_prior_draws_are_caught(monkeypatch):
    second = kernels._SCALAR["Second"]
    monkeypatch.setitem(kernels._SCALAR, "Second", lambda model, x: 1 + second(model, x))
    binding = Binding(curve())
    assert "prior draws" in binding.model.slowness
    draws = binding.parameters.draw(500, np.random.default_rng(0))
    assert stats.kstest(draws[:, 0], "norm").pvalue > 1e-3


def test_a_kernel_that_fails_only_later_hands_over(monkeypatch):
    def fussy(x):
        return failing(x) if np.abs(x).max() > 50 else special.expit(x)

    monkeypatch.setitem(kernels._SCALAR, "Sigmoid", fussy)
    binding = Binding(curve())
    found = binding.model.log_likelihood(100 * THETA, binding.rows)
    np.testing.assert_allclose(found, exact(100 * THETA))


def test_a_model_is_checked_once(monkeypatch):
    model = curve()
    Binding(model)
    calls = []
    monkeypatch.setattr(program.Original, "__call__", lambda *at: calls.append(at))
    assert Binding(model).model.slowness is None
    assert not calls


@pytest.mark.parametrize(
    ("case", "reason"), [("sort", "no fast code for Sort"), ("mask of a parameter", "at once")]
)
def test_a_node_without_a_fast_kernel_is_reported(case, reason):
    assert reason in Binding(expression_model(case)).model.slowness


def test_selections_of_different_lengths_are_not_batched():
    with pm.Model() as model:
        b = pm.HalfNormal("b", shape=2)
        pm.Normal("y", b[b < 50].sum() * X[:, 0], observed=Y)  # no prior draw is left out
    binding = Binding(model)
    found = binding.model.predict(np.log([[1, 2], [1, 99]]), binding.rows)
    np.testing.assert_allclose(found, np.outer([3, 1], X[:, 0]))


@pytest.mark.slow
def test_fits_in_threads_change_nothing_global():
    def state():
        return list(warnings.filters), pytensor.config.cxx, pytensor.config.mode

    pb.bma(curve(), **SMALL).loo()  # imports may add filters
    before = state()
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda model: pb.bma(model, **SMALL), [curve() for _ in range(3)]))
    assert state() == before
    assert len({fit.log_normalizer.iloc[0] for fit in found}) == 1


@pytest.mark.parametrize("centred", [True, False])
def test_a_hierarchy_and_its_gradient_take_all_particles_at_once(centred, monkeypatch):
    """With dims, the number of groups is read from a shape, which no particle can change."""
    with pm.Model(coords={"group": range(15)}) as model:
        centre, spread = pm.Normal("centre"), pm.Exponential("spread", 1)
        if centred:
            effects = pm.Normal("effects", centre, spread, dims="group")
        else:
            effects = centre + spread * pm.Normal("offsets", dims="group")
        groups = pm.Data("groups", np.arange(len(Y)) % 15, dims="row")
        pm.Normal("y", effects[groups], pm.Exponential("sigma", 1), observed=Y, dims="row")
    binding = Binding(model)
    theta = binding.parameters.draw(7, np.random.default_rng(0))
    slow_calls = []
    monkeypatch.setattr(
        program._WithFallback, "_one_by_one", lambda *arguments: slow_calls.append(1)
    )
    for term in [*binding.parameters.prior.target, binding.model.energy(binding.rows, None, None)]:
        assert np.isfinite(term.gradient(theta)).all()
    assert not slow_calls
