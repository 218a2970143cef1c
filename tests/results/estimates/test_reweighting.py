"""A reweighted fit equals a refit, but for its certificate's reference."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pacbayes_pymc as pb
from tests.helpers.formulas import table
from tests.helpers.models import DEFAULT, QUICK, TINY, tolerate_warnings
from tests.helpers.nested import CLASSES

pytestmark = tolerate_warnings
FORMULAS = {"a": "y ~ x0 + x1", "b": "y ~ x0 + x1 + x2", "c": "y ~ x0 + x1 + x3"}
WEIGHTS = {"c": 8, "a": 1, "b": 0}


def fitted(**options):
    return pb.fit(FORMULAS, table(), **TINY | {"learning_rate": 0.7} | options)


@pytest.fixture(scope="module")
def first():
    return fitted()


@pytest.mark.parametrize("weighting", ["evidence", "stacking"])
def test_it_equals_a_refit(weighting):
    found = fitted(weighting=weighting).reweight(WEIGHTS)
    refit = fitted(weighting=weighting, class_weights=WEIGHTS)
    for name in ("weights", "terms", "coefficients", "checks", "model_size"):
        assert getattr(found, name).equals(getattr(refit, name)), name
    assert found.predict().equals(refit.predict())
    assert found.estimate("x3").table.equals(refit.estimate("x3").table)
    assert found.loo().elpd == refit.loo().elpd
    assert found.loss == refit.loss
    assert found.summary().split("Certificate")[0] == refit.summary().split("Certificate")[0]


@given(st.lists(st.floats(1e-6, 1e6), min_size=3, max_size=3))
def test_the_weights_follow_bayes_rule(first, weights):
    expected = first.weights * weights
    np.testing.assert_allclose(first.reweight(weights).weights, expected / expected.sum())


def test_it_shares_the_draws_and_leaves_the_first_fit_as_it_was():
    fit, untouched = (pb.bma(CLASSES, **TINY) for _ in range(2))
    other = fit.reweight([0, 1, 50])
    assert other._average.posteriors == fit._average.posteriors
    assert other.certificate.risk_bound in other.path["risk_bound"].to_numpy()
    assert fit.path.equals(untouched.path)
    assert fit.summary() == untouched.summary()
    assert other.reweight(None).certificate == fit.certificate


def test_the_certificate_pays_for_the_move():
    fit = fitted(reference="prior", loss=pb.losses.ClippedSquared(3), class_weights=[1, 1, 1e-9])
    moved = fit.reweight([0, 0, 1]).certificate
    refit = fitted(reference="prior", loss=fit.loss, class_weights=[0, 0, 1]).certificate
    assert moved.empirical_risk == refit.empirical_risk
    assert moved.kl == pytest.approx(refit.kl + np.log(2e9))


def test_a_class_that_was_ruled_out_has_no_certificate():
    other = fitted(class_weights=WEIGHTS).reweight(None)
    assert other.certificate is None
    assert "the first class_weights gave 'b' no weight" in " ".join(other.summary().split())
    assert (other.path["objective"] == 1).all()
    assert other.reweight([1, 0, 1]).certificate.risk_bound < 1


@pytest.mark.slow
def test_files(first, tmp_path):
    other = first.reweight(WEIGHTS)
    other.save(tmp_path / "other.nc")
    for again in (pb.load(tmp_path / "other.nc", FORMULAS), pickle.loads(pickle.dumps(other))):
        assert again.certificate.risk_bound == other.certificate.risk_bound
        assert again.summary() == other.summary()
    for classes in (None, FORMULAS):
        back = pb.load(tmp_path / "other.nc", classes).reweight(None)
        np.testing.assert_allclose(back.weights, first.weights)
        assert back.certificate is None
        assert "a file does not hold all that" in back.summary()
    assert back.loo().elpd == pytest.approx(first.loo().elpd)


def test_a_stack_says_that_it_takes_little_notice():
    with pytest.warns(pb.PacBayesWarning, match="only rule classes out"):
        fitted(weighting="stacking").reweight([1, 2, 3])


def test_bad_weights(first):
    with pytest.raises(pb.PacBayesError, match="one weight for each of 'a', 'b', 'c'"):
        first.reweight({"a": 1})


@pytest.mark.slow
def test_traces_and_learned_priors():
    stack = pb.from_traces(dict(pb.bma(CLASSES, **QUICK).traces), CLASSES).reweight([1, 0, 0])
    assert stack.weights.tolist() == [1, 0, 0]
    assert "a sampler's own draws" in stack.summary()
    tasks = [table(seed=seed) for seed in (5, 6, 7)]
    fit = fitted(prior=pb.learn_prior(FORMULAS, tasks, splits=1, **DEFAULT))
    other = fit.reweight([1, 2, 3])
    expected = np.exp(fit.log_normalizer) * [1, 2, 3]
    np.testing.assert_allclose(other.weights, expected / expected.sum())
    assert other.certificate.risk_bound < 1
    assert other.component_weights.sum() == pytest.approx(1)


def with_the_reference_following(fit):
    """The broken twin: certify as if the new weights had been stated beforehand."""
    certification = fit._certification
    certifier = replace(certification.certifier, ensemble=certification.average.ensemble)
    return replace(certification, certifier=certifier).certificate


@pytest.mark.slow
def test_the_bound_holds_for_weights_that_are_picked_by_their_result():
    """Each class guesses coin tosses by a column of other tosses, so every risk is one half."""
    count, n = 24, 16
    classes = {}
    for k in range(count):
        with pm.Model() as classes[f"x{k}"]:
            odds = pm.Normal("slope", 1, 0.01) * pm.Data(f"x{k}", np.resize([1.0, -1.0], n))
            pm.Bernoulli("y", logit_p=odds, observed=pm.Data("y_data", np.arange(n) % 2))
    rng, failures = np.random.default_rng(0), []
    options = {"loss": pb.losses.ZeroOne(), "delta": 0.3, "reference": "prior", "groups": "rows"}
    for seed in range(12):
        rows = pd.DataFrame(rng.choice([-1.0, 1.0], (n, count)), columns=list(classes))
        y = rng.integers(2, size=n)
        fit = pb.bma(classes, rows.assign(y=y), **TINY | {"random_seed": seed}, **options)
        picked = fit.reweight(1.0 * (fit.weights.index == fit.weights.idxmax()))
        both = picked.certificate, with_the_reference_following(picked)
        failures.append([own.risk_bound < 0.5 for own in both])
    honest, twin = np.mean(failures, axis=0)
    assert honest <= options["delta"] < twin
