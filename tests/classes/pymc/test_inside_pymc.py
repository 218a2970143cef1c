import numpy as np
import pymc as pm
import pytest

import pacbayes_pymc as pb
from tests.helpers.models import DEFAULT, QUICK, Exact, conjugate, draws_of, linear_data

X, Y = linear_data(30, 2, seed=3)
NUTS = {"draws": 1000, "tune": 400, "chains": 1, "compute_convergence_checks": False} | DEFAULT
LOSS = pb.losses.ClippedAbsolute(2.0)


def log_density(model, beta):
    return model.compile_logp(mode="FAST_COMPILE")({"beta": beta})


def test_potentials_have_the_stated_density_and_draw_as_graphs():
    from scipy.stats import norm

    beta = np.array([0.3, -0.2])
    prior, likelihood = norm.logpdf(beta).sum(), norm.logpdf(Y, X @ beta).sum()
    with pm.Model() as powered:
        dist = pm.Normal.dist(X @ pm.Normal("beta", shape=2), 1)
        pb.TemperedLikelihood("y", dist, observed=Y, learning_rate=0.5)
    with pm.Model() as gibbs:
        pb.LossPotential("y", LOSS, X @ pm.Normal("beta", shape=2), observed=Y, learning_rate=4)
    original = conjugate(X, Y, initval=np.ones(2))
    custom = pb.losses.Custom(lambda p, y: np.minimum(abs(p - y), 2), 2)
    for model in (powered, pb.temper(original, 0.5)):
        assert log_density(model, beta) == pytest.approx(prior + 0.5 * likelihood)
        assert "y_tempering" in pm.model_to_graphviz(model).source
    for model in (gibbs, pb.temper(original, 4, LOSS), pb.temper(original, 4, custom)):
        assert log_density(model, beta) == pytest.approx(prior - 4 * LOSS(X @ beta, Y).sum())
        assert "Potential" in pm.model_to_graphviz(model).source
    assert log_density(original, beta) == pytest.approx(prior + likelihood)


def test_tempered_copy_has_its_own_data(curves):
    model = curves[0]["line"]
    copy = pb.temper(model, 0.5)
    pm.set_data({"x": np.zeros(3), "y_data": np.ones(3)}, copy, coords={"row": range(3)})
    assert copy["mu"].eval(mode="FAST_COMPILE").shape == (3,)
    assert model["x"].get_value().shape == (80,) == (int(model.dim_lengths["row"].get_value()),)


@pytest.mark.slow
def test_nuts_agrees_with_fit_and_can_be_certified():
    model, exact = conjugate(X, Y), Exact(X, Y, 0.4)
    tempered = pb.temper(model, 0.4)
    idata = pm.sample(model=tempered, **NUTS)
    np.testing.assert_allclose(draws_of(idata, "beta").mean(axis=0), exact.mean, atol=0.04)
    np.testing.assert_allclose(draws_of(idata, "beta").var(axis=0), np.diag(exact.covariance), 0.2)
    certified, direct = (
        pb.certify(idata, tempered, **DEFAULT),
        pb.fit(model, learning_rate=0.4, **DEFAULT),
    )
    assert certified.learning_rate == 0.4
    assert certified.log_normalizer["model"] == pytest.approx(exact.log_normalizer, abs=0.05)
    assert certified.certificate.risk_bound == pytest.approx(
        direct.certificate.risk_bound, abs=0.01
    )


@pytest.mark.slow
def test_loss_potential_is_sampled_and_certified():
    with pm.Model() as model:
        mu = pm.Data("x", X) @ pm.Normal("beta", shape=2)
        pb.LossPotential("y", LOSS, mu, observed=Y, learning_rate=4)
        idata = pm.sample(**NUTS)
    certified = pb.certify(idata, model, **DEFAULT)
    direct = pb.fit(conjugate(X, Y), temper="loss", loss=LOSS, learning_rate=4, **DEFAULT)
    assert certified.certificate.risk_bound == pytest.approx(
        direct.certificate.risk_bound, abs=0.01
    )
    np.testing.assert_allclose(
        certified.predict({"x": X[:3]}), direct.predict({"x": X[:3]}), atol=0.15
    )
    again = pb.certify(idata, pb.temper(conjugate(X, Y), 4, LOSS), **DEFAULT)
    assert again.certificate.kl == pytest.approx(direct.certificate.kl, abs=0.15)


@pytest.mark.slow
def test_advi_is_certified():
    model = conjugate(X, Y)
    approximation = pm.fit(3000, model=model, **DEFAULT)
    fit = pb.certify(approximation, model, LOSS, reference="prior", **DEFAULT)
    assert fit.certificate.kl == pytest.approx(Exact(X, Y).kl, abs=0.1)


@pytest.mark.slow
def test_sample_smc_on_the_joint_model_agrees():
    classes = {"narrow": conjugate(X, Y), "wide": conjugate(X, Y, 2)}
    fit = pb.fit(classes, learning_rate=0.4, class_weights=[1, 2], **DEFAULT)
    joint = pb.joint_model(classes, learning_rate=0.4, class_weights=[1, 2])
    assert len(joint.potentials) == 1
    assert "model_class" in pm.model_to_graphviz(joint).source
    idata = pm.sample_smc(3000, model=joint, chains=1, compute_convergence_checks=False, **DEFAULT)
    wide = draws_of(idata, "model_class") == 1
    assert wide.mean() == pytest.approx(fit.weights["wide"], abs=0.08)
    ours = draws_of(fit.traces["wide"], "beta").mean(axis=0)
    np.testing.assert_allclose(draws_of(idata, "wide::beta")[wide].mean(axis=0), ours, atol=0.06)


def test_joint_model_takes_data(curves):
    classes, data, _ = curves
    joint = pb.joint_model(classes, data[:7], learning_rate=0.5)
    assert joint["line::x"].get_value().shape == (7,)


def test_misuse_is_named(curves):
    model = conjugate(X, Y)
    with pytest.raises(pb.PacBayesError, match="tempered already"):
        pb.fit(pb.temper(model, 0.5))
    with pytest.raises(pb.PacBayesError, match="no scale yet"):
        pb.temper(model, 1, pb.losses.ClippedSquared())
    with pytest.raises(pb.PacBayesError, match="trace lacks 'beta'"):
        pb.certify(curves[2].traces["line"], model, **QUICK)
    with model:
        pm.Potential("tilt", model["beta"][0])
    with pytest.raises(pb.PacBayesError, match="'tilt'"):
        pb.joint_model(model)
