"""Classes are weighed on the same observations and the same measure."""

import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import logsumexp
from sklearn.dummy import DummyRegressor

import pacbayes_pymc as pb

SOME = {"draws": 300, "chains": 2, "random_seed": 1, "progressbar": False}
RARE = np.repeat([0, 1, 2], [282, 17, 1])
COUNTS = np.random.default_rng(0).poisson(4, 60)
AMOUNTS = np.r_[np.zeros(10), np.random.default_rng(0).gamma(2, 3, 30)]
TIMES = np.minimum(2 * np.random.default_rng(0).weibull(1.3, 60), 2)
DIED = TIMES < 2


def normal_logp(value, mu, sigma):
    return pm.logp(pm.Normal.dist(mu, sigma), value)


def normal_dist(mu, sigma, size):
    return pm.Normal.dist(mu, sigma, size=size)


def custom(logp, **options):
    return lambda a, s, y: pm.CustomDist("y", a, s, logp=logp, observed=y, **options)


LIKELIHOODS = {
    "normal": lambda a, s, y: pm.Normal("y", a, s, observed=y),
    "poisson": lambda a, s, y: pm.Poisson("y", pm.math.exp(a), observed=y),
    "hurdle": lambda a, s, y: pm.HurdleGamma("y", 0.7, 2, s, observed=y),
    "tobit": lambda a, s, y: pm.Censored("y", pm.Normal.dist(a, s), 0, None, observed=y),
    "censored": lambda a, s, y: pm.Censored("y", pm.Exponential.dist(s), None, 2, observed=y),
    "stopped": lambda a, s, y: pm.Censored(
        "y", pm.Poisson.dist(s), None, np.where(DIED, np.inf, y), observed=y
    ),
    "own hurdle": custom(lambda v, a, s: np.log(0.5) + (v > 0) * normal_logp(v, a, s)),
    "own tobit": custom(
        lambda v, a, s: pt.switch(v > 0, normal_logp(v, a, s), pm.logcdf(pm.Normal.dist(a, s), 0))
    ),
    "own survival": custom(lambda v, a, s: DIED * pt.log(s) - s * v),
    "own poisson": custom(lambda v, a, s: v * a - pt.exp(a) - pt.gammaln(v + 1)),
    "no factorial": custom(lambda v, a, s: v * a - pt.exp(a), dtype="int64"),
    "no constant": custom(lambda v, a, s: -(((v - a) / s) ** 2) / 2 - pt.log(s)),
    "dist": custom(lambda v, a, s: -(((v - a) / s) ** 2) / 2 - pt.log(s), dist=normal_dist),
    "weighted": custom(lambda v, a, s: (1 + DIED) * normal_logp(v, a, s), dist=normal_dist),
    "joint": custom(lambda v, a, s: normal_logp(v, a, s).sum()),
}


def model_of(kind, y):
    with pm.Model() as model:
        LIKELIHOODS[kind](pm.Normal("a", 0, 2), pm.HalfNormal("s", 2), y)
    return model


def log_normalizers(fit):
    return np.array([own.log_normalizer for own in fit._average.posteriors.values()])


def on_grid(y, mu, sigma, censored=False):
    """Return each distinct count's log chance under rounding, with its frequency."""
    values, counts = np.unique(y, return_counts=True)
    lower = np.where(censored & (values == 0), -np.inf, values - 0.5)
    above = [stats.norm.sf(x, mu[..., None], sigma[..., None]) for x in (lower, values + 0.5)]
    return np.log(np.maximum(above[0] - above[1], 1e-300)), counts


def grid(low, high):
    mu, log_sigma = np.meshgrid(np.linspace(low, high, 400), np.linspace(-3, 2, 400))
    sigma = np.exp(log_sigma)
    log_cell = np.log((high - low) * 5 / 399**2)
    log_prior = stats.norm.logpdf(mu, 0, 2) + stats.halfnorm.logpdf(sigma, 0, 2) + log_sigma
    return mu, sigma, log_cell, log_prior


@pytest.mark.parametrize(
    ("kind", "y", "span"),
    [
        ("normal", COUNTS, (2, 6)),
        pytest.param("normal", RARE, (-0.5, 0.5), marks=pytest.mark.slow),
        pytest.param("own tobit", RARE, (-8, 1), marks=pytest.mark.slow),
    ],
)
def test_beside_counts_a_density_has_the_evidence_of_rounding(kind, y, span):
    mu, sigma, log_cell, log_prior = grid(*span)
    chances, counts = on_grid(y, mu, sigma, censored=kind == "own tobit")
    fit = pb.bma({kind: model_of(kind, y), "poisson": model_of("poisson", y)}, **SOME)
    exact = logsumexp(chances @ counts + log_prior) + log_cell
    assert log_normalizers(fit)[0] == pytest.approx(exact, abs=0.15)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The leave-one-out score of 1 rows")
def test_a_rounded_class_keeps_its_posterior_and_scores_counts(tmp_path):
    classes = {"normal": model_of("normal", RARE), "poisson": model_of("poisson", RARE)}
    fit = pb.bma(classes, class_weights=[1, 0], **SOME | {"draws": 500})
    mu, sigma, _, log_prior = grid(-0.1, 0.2)
    chances, counts = on_grid(RARE, mu, sigma)
    densities = stats.norm.logpdf(np.arange(3), mu[..., None], sigma[..., None])
    without = (log_prior + densities @ counts)[..., None] - densities
    exact = logsumexp(without + chances, axis=(0, 1)) - logsumexp(without, axis=(0, 1))
    assert fit.loo().elpd == pytest.approx(exact @ counts, abs=0.7)
    assert fit.predict()["mean"][0] == pytest.approx(RARE.mean(), abs=0.005)
    assert (fit.idata.posterior_predictive["y"] == 1).mean() == pytest.approx(0.047, abs=0.01)
    fit.save(tmp_path / "fit.nc")
    for again in (pb.load(tmp_path / "fit.nc", classes), pickle.loads(pickle.dumps(fit))):
        pd.testing.assert_frame_equal(again.predict(), fit.predict())
    stacked = pb.from_traces({name: fit.traces[name] for name in classes}, classes)
    assert stacked.weights["poisson"] > 0.9


@pytest.mark.slow
def test_formulas_and_estimators_are_rounded_too():
    table = pd.DataFrame({"y": np.random.default_rng(0).permutation(RARE), "x": 0.0})
    poisson = pb.Subsets("y ~ 1", family="poisson")
    classes = {"normal": "y ~ 1", "poisson": poisson}
    mu, sigma, log_cell, _ = grid(-0.5, 0.5)
    chances, counts = on_grid(RARE, mu, sigma)
    exact = logsumexp(chances @ counts) + log_cell - np.log(10 * RARE.std() * np.log(1e4))
    fit = pb.bma(classes, table, random_seed=1, progressbar=False)
    assert log_normalizers(fit)[0] == pytest.approx(exact, abs=0.1)
    with pytest.raises(pb.PacBayesError, match="too narrow"):
        pb.bma(classes, table.clip(upper=1), **SOME)
    table["y"] = np.random.default_rng(0).poisson(0.3, 300)
    scores = pb.compare(classes, table, ["bma", "stacking", "rbm"], 2, **SOME)["log_score"]
    assert np.allclose(scores[:2], stats.poisson.logpmf(table["y"], 0.3).mean(), atol=0.02)
    assert np.isnan(scores["rbm"])
    constant = pb.Estimator(DummyRegressor(), target="y")
    assert pb.bma({"mean": constant, "poisson": poisson}, table, **SOME).weights["mean"] < 0.1


@pytest.mark.parametrize(
    ("first", "second", "y", "message"),
    [
        ("hurdle", "normal", AMOUNTS, r"'hurdle' gives a probability to 10 observed values \(0.0"),
        ("normal", "tobit", AMOUNTS.round(), "'tobit' gives a probability"),
        ("censored", "normal", TIMES, "change with the unit"),
        (
            "poisson",
            "stopped",
            COUNTS,
            f"'stopped' takes {(~DIED).sum()} observed values .* censored",
        ),
        ("joint", "poisson", COUNTS, 'dtype="int64"'),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("own hurdle", "normal", AMOUNTS, "change with the unit"),
                ("own survival", "normal", TIMES, "change with the unit"),
                ("no constant", "normal", AMOUNTS, "does not integrate or sum to 1"),
                ("dist", "normal", AMOUNTS, "does not integrate or sum to 1"),
                ("normal", "weighted", TIMES, "give their rows different weights"),
                ("no factorial", "poisson", COUNTS, "does not integrate or sum to 1"),
            ]
        ),
    ],
)
def test_other_measures_are_refused(first, second, y, message):
    with pytest.raises(pb.PacBayesError, match=message):
        pb.fit({kind: model_of(kind, y) for kind in (first, second)}, **SOME)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "second", "y"),
    [("own survival", "censored", TIMES), ("own poisson", "poisson", COUNTS)],
)
def test_one_likelihood_written_twice_has_one_evidence(first, second, y):
    classes = {kind: pb.ModelClass(model_of(kind, y)) for kind in (first, second)}
    assert np.ptp(log_normalizers(pb.bma(classes, **SOME))) < 0.1


def survival(observes, constrained=False):
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 3)
        if observes:
            pm.Exponential("y", rate, observed=TIMES[DIED])
        else:
            pm.Potential("deaths", pm.logp(pm.Exponential.dist(rate), TIMES[DIED]))
        pm.Potential("survivors", -rate * TIMES[~DIED])
        if constrained:
            pm.Potential("low", pt.switch(rate < 0.5, 0, -1e10))
    return model


@pytest.mark.parametrize(
    ("observes", "constrained", "rate"),
    [(True, False, 1.0), pytest.param(False, True, 0.5, marks=pytest.mark.slow)],
)
def test_potentials_may_be_the_likelihood(observes, constrained, rate):
    own = pb.ModelClass(survival(observes, constrained), potentials="likelihood")
    fit = pb.fit({"a": own, "b": own}, learning_rate=rate, **SOME)
    prior = stats.gamma(2, scale=1 / 3)
    after = stats.gamma(2 + rate * DIED.sum(), scale=1 / (3 + rate * TIMES.sum()))
    exact = prior.logpdf(1) - rate * TIMES.sum() - after.logpdf(1)
    exact += constrained * (after.logcdf(0.5) - prior.logcdf(0.5))
    assert log_normalizers(fit) == pytest.approx([exact] * 2, abs=0.15)
    assert fit.certificate is None
    assert "posterior" in fit.traces["a"]


def test_a_potential_that_reshapes_must_be_explained():
    model = survival(observes=True)
    with pytest.raises(pb.PacBayesError, match="'survivors' does more than rule values out"):
        pb.fit({"a": model, "b": model})
    classes = {own: pb.ModelClass(model, potentials=own) for own in ("prior", "likelihood")}
    with pytest.raises(pb.PacBayesError, match="use one in every class"):
        pb.fit(classes)
    with pytest.raises(pb.PacBayesError, match='potentials="likelihood"'):
        pb.fit(survival(observes=False))


@pytest.mark.slow
@pytest.mark.parametrize("with_indicator", [False, True])
def test_a_prior_needs_no_constant(with_indicator):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 2))
    y = x @ [1, -2] + 0.01 * rng.normal(size=300)

    def regression(prior):
        with pm.Model() as model:
            mu = (
                x
                @ prior("b", 0.0, 3.0, shape=2)
                * (pm.Bernoulli("on", 0.5) if with_indicator else 1)
            )
            pm.Normal("y", mu, pm.HalfNormal("s"), observed=y)
        return model

    def bare(*arguments, shape):
        return pm.CustomDist(
            *arguments,
            logp=lambda b, mu, sigma: -((b / sigma) ** 2) / 2,
            random=lambda mu, sigma, rng, size: rng.normal(mu, sigma, size),
            shape=shape,
        )

    fit = pb.bma({"plain": regression(pm.Normal), "bare": regression(bare)}, **SOME)
    assert np.ptp(log_normalizers(fit)) < 0.2
    if not with_indicator:  # the masses add up to the prior's, of wherever the draws are
        plain, other = (own.draws.log_masses for own in fit._average.posteriors.values())
        assert np.median(other) == pytest.approx(np.median(plain), abs=0.5)


@pytest.mark.parametrize(
    "logp",
    [
        lambda v, rho: normal_logp(v[1:], rho * v[:-1], 1).sum(),
        lambda v, rho: normal_logp(v[1:], rho * v[:-1], 1),
        lambda v, rho: normal_logp(v, rho * pt.concatenate([[0.0], v[:-1]]), 1),
    ],
)
def test_a_logp_that_reads_the_previous_value_is_joint(logp):
    y = np.random.default_rng(0).normal(size=50).cumsum()
    with pm.Model() as model:
        pm.CustomDist("y", pm.Normal("rho"), logp=logp, observed=y)
    fit = pb.fit(model, **SOME)
    trace = fit.traces["model"]
    exact = y[1:] @ y[:-1] / (1 + y[:-1] @ y[:-1])
    assert trace.posterior["rho"].mean() == pytest.approx(exact, abs=0.01)
    assert "posterior_predictive" not in trace
    with pytest.raises(pb.PacBayesError, match="joint"):
        fit.predict()


def test_too_many_parameters_are_refused_before_any_is_drawn():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b", shape=(10**6, 10**6)).sum(), observed=COUNTS)
    with pytest.raises(pb.PacBayesError, match="1,000,000,000,000 parameters"):
        pb.fit(model)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*undefined")
def test_a_truncated_count_is_drawn_quietly_even_far_in_a_tail(caplog):
    with pm.Model() as model:
        mu = pm.math.exp(pm.Normal("a", 0, 0.01) + pm.Data("x", np.ones(60)))
        pm.Truncated("y", pm.Poisson.dist(mu), 2, 5, observed=COUNTS.clip(2, 5), shape=mu.shape)
    drawn = pb.bma(model, **SOME).sample_predictive({"x": [1.0, 4.0]}).predictions["y"]
    chances = stats.poisson.pmf(np.arange(2, 6), np.exp([[1], [4]]))
    exact = chances @ np.arange(2, 6) / chances.sum(axis=1)
    assert drawn.mean(["chain", "draw"]).to_numpy() == pytest.approx(exact, abs=0.12)
    assert "Rewrite failure" not in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["poisson", "hurdle"])
def test_a_stream_refuses_two_measures(kind):
    def model(kind):
        with pm.Model() as model:
            a = pm.Normal("a") * pm.Data("x", np.ones(2))
            LIKELIHOODS[kind](a, pm.HalfNormal("s") * pm.math.exp(a), pm.Data("held", [1, 2]))
        return model

    learner = pb.OnlineGibbs({own: model(own) for own in (kind, "normal")}, particles=100)
    with pytest.raises(pb.PacBayesError, match="'normal' for measurements"):
        learner.learn_one({"x": 1.0}, 2.0)
