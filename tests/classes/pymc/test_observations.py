"""Several observed variables, missing values, rows of several values, and joint likelihoods."""

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytest
from scipy import special, stats

import pacbayes_pymc as pb
from tests.helpers.models import DEFAULT, tolerate_warnings

slow = pytest.mark.slow
SMALL = {**DEFAULT, "draws": 300, "chains": 2}
imputing = pytest.mark.filterwarnings("ignore:Data in", "ignore:invalid value encountered in cast")
NOISE = np.array([[1.0, 0.6], [0.6, 2.0]])


def rows(size, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=size)
    u, v = (np.outer(x, [1, -1]) + rng.multivariate_normal([0, 0], NOISE, size)).T
    return pd.DataFrame({"x": x, "u": u, "v": v})


TRAIN = rows(40)


def evidence(design, y, noise=None, rate=1.0):
    """Return ln Z and the posterior mean, for standard normal coefficients."""
    noise = np.eye(len(y)) if noise is None else noise
    covariance = design @ design.T + noise / rate
    constant = (1 - rate) * np.linalg.slogdet(2 * np.pi * noise)[1] - len(y) * np.log(rate)
    log_normalizer = stats.multivariate_normal(cov=covariance).logpdf(y) + constant / 2
    return log_normalizer, design.T @ np.linalg.solve(covariance, y)


def log_z(fit):
    return fit.log_normalizer.iloc[0]


def paired(order=("u", "v")):
    with pm.Model() as model:
        mean = pm.Normal("b") * pm.Data("x", TRAIN.x)
        for name in order:
            pm.Normal(name, mean if name == "u" else -mean, 1, observed=TRAIN[name])
    return model


def multivariate():
    with pm.Model(coords={"part": ["u", "v"]}) as model:
        mean = pm.Data("x", TRAIN.x, dims="row")[:, None] * pm.Normal("b", dims="part")
        pm.MvNormal("y", mean, NOISE, observed=TRAIN[["u", "v"]], dims=("row", "part"))
    return model


def apart():
    with pm.Model() as model:
        b = pm.Normal("b")
        pm.Normal("u", b, 1, observed=TRAIN.u[:25])
        pm.Normal("v", 2 * b, 1, observed=TRAIN.v[25:])
    return model


def reopened(fit, classes, tmp_path):
    fit.save(tmp_path / "fit.nc")
    assert str(pb.load(tmp_path / "fit.nc", classes)) == str(fit)
    assert "model_class" in pb.load(tmp_path / "fit.nc").idata.posterior
    return pb.load(tmp_path / "fit.nc", classes)


def test_two_observed_variables_with_common_rows_count_each_row_once(tmp_path):
    model = paired()
    fit = pb.fit(model, learning_rate=0.5, **SMALL)
    exact, slope = evidence(np.r_[TRAIN.x, -TRAIN.x][:, None], np.r_[TRAIN.u, TRAIN.v], rate=0.5)
    assert log_z(fit) == pytest.approx(exact, abs=0.05)
    fresh = rows(500, 1)
    means = fit.predict(fresh)["mean"]
    np.testing.assert_allclose(means, np.outer(fresh.x, [1, -1]) * slope, rtol=0.03)
    assert list(means) == ["u", "v"]
    assert isinstance(fit.loss, pb.losses.LogScore)
    assert fit.certificate.n <= len(TRAIN)
    assert fit.risk(fresh) < fit.certificate.risk_bound
    with pytest.raises(pb.PacBayesError, match="training rows"):
        fit.certify(TRAIN)
    with pytest.raises(pb.PacBayesError, match="scores one number"):
        pb.fit(model, loss=pb.losses.ClippedSquared())
    trace = fit.traces["model"]
    b = trace.posterior["b"].to_numpy()[..., None]
    np.testing.assert_allclose(
        trace.untempered_log_likelihood["v"], stats.norm.logpdf(TRAIN.v, -b * TRAIN.x.values)
    )
    assert reopened(fit, model, tmp_path).predict(fresh).equals(fit.predict(fresh))


@slow
def test_multivariate_rows_agree_with_their_closed_form(tmp_path):
    model = multivariate()
    fit = pb.bma(model, **DEFAULT)
    design = np.kron(TRAIN[["x"]], np.eye(2))
    y = TRAIN[["u", "v"]].to_numpy().ravel()
    noise = np.kron(np.eye(40), NOISE)
    exact, slopes = evidence(design, y, noise)
    assert log_z(fit) == pytest.approx(exact, abs=0.05)
    without = [
        evidence(design[k], y[k], noise[k][:, k])[0] for k in np.arange(80) // 2 != np.c_[:40]
    ]
    np.testing.assert_allclose(fit.loo().pointwise, exact - np.array(without), atol=0.06)
    fresh = rows(2000, 1)
    table = fit.predict(fresh)
    np.testing.assert_allclose(table["mean"], np.outer(fresh.x, slopes), rtol=0.03)
    covered = (table["lower"] < fresh[["u", "v"]]) & (fresh[["u", "v"]] < table["upper"])
    np.testing.assert_allclose(covered.mean(), 0.9, atol=0.03)
    turned = {"x": fresh.x, "y": fresh[["v", "u"]]}
    assert fit.risk(turned) == fit.risk(fresh) < fit.certificate.risk_bound
    drawn = fit.sample_predictive({"x": [0.0]}).predictions["y"].to_numpy().reshape(-1, 2)
    np.testing.assert_allclose(np.cov(drawn.T), NOISE, atol=0.15)
    assert reopened(fit, model, tmp_path).predict(fresh).equals(table)


@slow
def test_classes_must_model_the_same_observations(tmp_path):
    classes = {"one": paired(), "turned": paired(("v", "u")), "joint": multivariate()}
    fit = pb.bma(classes, **SMALL)
    assert fit.log_normalizer["one"] == pytest.approx(fit.log_normalizer["turned"], abs=0.05)
    assert set(fit.idata.posterior_predictive) == {"u", "v"}
    assert reopened(fit, classes, tmp_path).predict(TRAIN).equals(fit.predict(TRAIN))
    with pytest.raises(pb.PacBayesError, match="different responses"):
        pb.bma({"both": paired(), "one": paired(("u",))}, **SMALL)
    with pytest.raises(pb.PacBayesError, match="observations besides the response"):
        pb.bma({"both": pb.ModelClass(paired(), response="u"), "one": paired(("u",))}, **SMALL)
    with pytest.raises(pb.PacBayesError, match="'w' is not observed"):
        pb.bma(pb.ModelClass(paired(), response="w"), **SMALL)


@slow
@pytest.mark.parametrize("engine", ["smc", "nuts"])
def test_a_named_response_keeps_the_others_in_ln_z_and_out_of_the_pilot(engine):
    chosen = pb.ModelClass(paired(), response="u")
    fit = pb.fit(chosen, learning_rate=0.5, engine=engine, **SMALL)
    exact, _ = evidence(np.r_[TRAIN.x, -TRAIN.x][:, None], np.r_[TRAIN.u, TRAIN.v], rate=0.5)
    assert log_z(fit) == pytest.approx(exact, abs=0.05)
    assert fit.certify(rows(50, 1)[["x", "u"]]).n == 50
    with pytest.raises(pb.PacBayesError, match="training rows"):
        fit.certify(TRAIN[["x", "u"]])
    other = pb.fit(chosen, TRAIN.assign(v=-TRAIN.u), learning_rate=0.5, engine=engine, **SMALL)
    assert log_z(other) != pytest.approx(exact, abs=1)
    draws = fit._average.posteriors["model"].draws
    masses = [
        x._certification.certifier.candidates[0].references["model"].log_masses(draws)
        for x in (fit, other)
    ]
    np.testing.assert_array_equal(*masses)


@slow
def test_variables_without_common_rows_are_scored_by_value_and_not_certified(tmp_path):
    model = apart()
    fit = pb.bma(model, **DEFAULT)
    design = np.repeat([1.0, 2], [25, 15])[:, None]
    y = np.r_[TRAIN.u[:25], TRAIN.v[25:]]
    exact, _ = evidence(design, y)
    assert log_z(fit) == pytest.approx(exact, abs=0.03)
    without = [evidence(design[k], y[k])[0] for k in ~np.eye(40, dtype=bool)]
    np.testing.assert_allclose(fit.loo().pointwise, exact - np.array(without), atol=0.08)
    assert fit.certificate is None
    with pytest.raises(pb.PacBayesError, match="response='u'"):
        fit.predict(TRAIN)
    assert reopened(fit, model, tmp_path).loo().elpd == fit.loo().elpd
    assert pb.bma(pb.ModelClass(model, response="u"), **SMALL).certificate.n <= 25
    with pm.Model() as single:
        pm.Binomial("y", 20, pm.Beta("p", 2, 3), observed=7)
    assert log_z(pb.fit(single, **SMALL)) == pytest.approx(
        stats.betabinom.logpmf(7, 20, 2, 3), abs=0.05
    )


@slow
@pytest.mark.parametrize("rate", [1, 0.5])
def test_a_marginal_gp_agrees_with_quadrature(rate, tmp_path):
    x = TRAIN[["x"]].to_numpy()
    with pm.Model() as model:
        process = pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, ls=1.5))
        process.marginal_likelihood("u", x, TRAIN.u.to_numpy(), sigma=pm.HalfNormal("sigma", 2))
    fit = pb.fit(model, learning_rate=rate, **SMALL)
    kernel = np.exp(-np.square(x - x.T) / 4.5)
    sigmas = np.arange(0.3, 3, 0.01)
    terms = [
        stats.multivariate_normal(cov=kernel + s**2 * np.eye(40)).logpdf(TRAIN.u) for s in sigmas
    ]
    exact = special.logsumexp(rate * np.array(terms) + stats.halfnorm.logpdf(sigmas, 0, 2), b=0.01)
    assert log_z(fit) == pytest.approx(exact, abs=0.05)
    assert fit.certificate is None
    assert fit.traces["model"].posterior_predictive["u"].shape == (2, 300, 40)
    for withheld in (fit.loo, fit.predict, fit.risk, lambda: pb.rbm(model)):
        with pytest.raises(pb.PacBayesError, match="is joint"):
            withheld()
    with pytest.raises(pb.PacBayesError, match="only to the data that it holds"):
        pb.bma(model, rows(40, 1))
    assert log_z(reopened(fit, model, tmp_path)) == log_z(fit)


@slow
def test_an_autoregression_weighs_as_much_as_its_likelihood_says(tmp_path):
    y = TRAIN.u.to_numpy()
    with pm.Model() as series:
        pm.AR("u", pm.Normal("rho", shape=1), sigma=1, init_dist=pm.Normal.dist(), observed=y)
    classes = {"series": series, "line": paired(("u",))}
    fit = pb.fit(classes, **SMALL)
    exact = evidence(y[:-1, None], y[1:])[0] + stats.norm.logpdf(y[0])
    assert fit.learning_rate == 1
    assert log_z(fit) == pytest.approx(exact, abs=0.05)
    assert "is joint" in str(fit)
    assert fit.idata.posterior["model_class"].mean() > 0.9
    assert reopened(fit, classes, tmp_path).weights.equals(fit.weights)


@slow
@imputing
def test_rows_without_a_response_are_left_out_and_drawn(tmp_path):
    table = TRAIN.assign(u=TRAIN.u.mask(TRAIN.index % 8 == 0), clinic=TRAIN.index // 2)
    with pm.Model() as model:
        pm.Normal("u", pm.Normal("b") * pm.Data("x", table.x), 1, observed=table.u)
    known = table.dropna()
    exact, slope = evidence(known[["x"]].to_numpy(), known.u, rate=0.5)
    for data in (None, known, table):
        fit = pb.fit(model, data, learning_rate=0.5, **SMALL)
        assert log_z(fit) == pytest.approx(exact, abs=0.05)
    assert fit.loo().pointwise.index.equals(known.index)
    drawn = fit.traces["model"].posterior["u_unobserved"].mean(["chain", "draw"])
    np.testing.assert_allclose(drawn, slope * table.x[::8], atol=0.15)
    assert fit.certificate.n <= 35
    assert reopened(fit, model, tmp_path).predict(TRAIN).equals(fit.predict(TRAIN))
    assert pb.bma(model, table, groups="clinic", **SMALL).certificate.units == "groups"
    errors = pb.compare(model, table, ["bma"], folds=2, **SMALL)["error"]
    assert errors.item() == pytest.approx(np.mean((known.u - slope * known.x) ** 2), rel=0.2)


@slow
@imputing
def test_a_missing_predictor_is_integrated_out_and_its_rows_are_not_certified(tmp_path):
    missing = TRAIN.index % 8 == 0
    with pm.Model() as model:
        x = pm.Normal("x", observed=TRAIN.x.mask(missing))
        pm.Normal("u", pm.Normal("b") * x, 1, observed=TRAIN.u)
    fit = pb.bma(model, reference="prior", **DEFAULT)
    b = np.arange(-3, 3, 0.002)[:, None]
    known = stats.norm.logpdf(TRAIN.u, b * TRAIN.x.values) + stats.norm.logpdf(TRAIN.x)
    terms = np.where(missing, stats.norm.logpdf(TRAIN.u, 0, np.hypot(1, b)), known).sum(axis=1)
    terms += stats.norm.logpdf(b[:, 0])
    assert log_z(fit) == pytest.approx(special.logsumexp(terms, b=0.002), abs=0.05)
    assert fit.certificate.n == 35
    fresh = rows(30, 1)
    slope = special.softmax(terms) @ b[:, 0]
    np.testing.assert_allclose(fit.predict(fresh)["mean"], slope * fresh.x, rtol=0.02)
    assert reopened(fit, model, tmp_path).predict(fresh).equals(fit.predict(fresh))
    with pytest.raises(pb.PacBayesError, match="Missing or infinite values in 'x'"):
        fit.predict(fresh.assign(x=np.nan))
    with pytest.raises(pb.PacBayesError, match="rows that it was built with"):
        pb.bma(model, rows(40, 1))


@slow
@tolerate_warnings
def test_the_bound_on_paired_rows_holds_and_fails_if_each_value_counts():
    """Twenty copies of one coin flip in each row are one piece of evidence, not twenty."""
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        p = pm.Uniform("p")
        pm.Bernoulli("y", p, observed=pm.Data("seen", np.eye(30, 20)), shape=(30, 20))
    loss = pb.losses.LogScore(top=1, span=30)
    held = []
    twin_held = []
    for seed in range(30):
        y = np.repeat(rng.random((30, 1)) < 0.1, 20, axis=1) | (np.arange(30)[:, None] == 0)
        fit = pb.bma(model, {"y": y}, loss=loss, groups="rows", **SMALL | {"random_seed": seed})
        truth = fit.risk({"y": np.repeat(np.arange(10)[:, None] == 0, 20, axis=1)})
        found = fit.certificate
        held.append(found.risk_bound >= truth)
        twin_held.append(pb.bounds.kl(found.empirical_risk, 0, 200 * found.n, 0.05) >= truth)
    assert all(held)
    assert np.mean(twin_held) < 0.9


@slow
def test_named_dims_give_what_the_ordinary_model_does(tmp_path):
    table = TRAIN.assign(g=TRAIN.index % 3)
    with pm.Model(coords={"row": range(40), "group": list("abc"), "part": range(2)}) as model:
        effects = pmd.ZeroSumNormal("z", core_dims="group", dims=("group", "part")).sum("part")
        mean = effects.isel(group=pmd.Data("g", table.g.to_numpy(), dims=("row",)))
        mean = pmd.Deterministic(
            "mean", mean + pmd.Normal("b") * pmd.Data("x", table.x.to_numpy(), dims=("row",))
        )
        pmd.Normal("u", mean, 1, observed=pmd.as_xtensor(table.u.to_numpy(), dims=("row",)))
    centred = np.sqrt(2) * (np.eye(3) - 1 / 3)
    for data in (None, table[:30]):
        fit = pb.bma(model, data, **SMALL)
        own = table if data is None else data
        design = np.c_[centred[own.g], own.x]
        exact, coefficients = evidence(design, own.u)
        assert log_z(fit) == pytest.approx(exact, abs=0.1)
    np.testing.assert_allclose(fit.predict(own)["mean"], design @ coefficients, atol=0.08)
    assert fit.traces["model"].posterior["z"].sizes["group"] == 3
    assert reopened(fit, model, tmp_path).predict(table).equals(fit.predict(table))
    assert pb.temper(model, 0.5).potentials


def test_plain_arrays_are_answered_with_the_change_that_is_needed():
    with pm.Model() as model:
        pm.Normal("u", pm.Normal("b") * TRAIN.x.to_numpy(), 1, observed=TRAIN.u)
    with pytest.raises(pb.PacBayesError, match=r'x = pm.Data\("x", x\)\n.*shape=x.shape\[0\]'):
        pb.bma(model, **SMALL).predict(TRAIN)


@slow
@imputing
def test_variables_that_lack_different_rows_are_not_paired():
    with pm.Model() as model:
        b = pm.Normal("b")
        pm.Normal("u", b, observed=TRAIN.u.mask(TRAIN.index == 0))
        pm.Normal("v", b, observed=TRAIN.v.mask(TRAIN.index == 39))
    fit = pb.bma(model, **SMALL)
    exact, _ = evidence(np.ones((78, 1)), np.r_[TRAIN.u[1:], TRAIN.v[:-1]])
    assert log_z(fit) == pytest.approx(exact, abs=0.1)
    assert fit.certificate is None


@slow
def test_a_prior_with_named_dims_may_not_read_the_rows():
    with pm.Model(coords={"row": range(40)}) as model:
        seen = pmd.as_xtensor(TRAIN.u.to_numpy(), dims=("row",))
        pmd.Normal("u", pmd.Normal("a", seen.mean(), 1), 1, observed=seen)
    assert "the prior of 'a' reads the rows" in " ".join(str(pb.bma(model, **SMALL)).split())


@slow
def test_a_table_is_not_paired_in_silence_with_what_it_cannot_replace():
    with pytest.raises(pb.PacBayesError, match="other values for 'v'"):
        pb.bma(pb.ModelClass(apart(), response="u"), TRAIN, **SMALL)


@slow
def test_a_custom_likelihood_reads_the_new_rows_of_a_further_variable():
    with pm.Model() as model:
        x = pm.Normal("x", pm.Normal("centre"), observed=TRAIN.x)
        pm.CustomDist(
            "u",
            pm.Normal("b") * x,
            dist=lambda m, size: pm.Normal.dist(m, size=size),
            observed=TRAIN.u,
        )
    slope = evidence(TRAIN[["x"]].to_numpy(), TRAIN.u)[1]
    found = pb.bma(model, **SMALL).predict({"x": [1.0, -2.0]})["mean"]
    np.testing.assert_allclose(found, slope * [1, -2], rtol=0.03)
