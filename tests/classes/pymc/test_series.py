"""PyMC models go through a series without seeing its later rows, and go on from its end."""

from dataclasses import replace
from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pacbayes_pymc as pb
from pacbayes_pymc.core.draws import Tempering
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.core.series import Ahead, Feed
from tests.helpers import series_models as models
from tests.helpers.series_models import SAMPLING, series_of, series_table, shifted, slope, with_mean

WHOLE = series_table(44)
DATA, LATER = WHOLE[:40], WHOLE[40:]
BAYES = Tempering(1.0)
BY_SMC = replace(SAMPLING, engine="smc")


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def ahead_of(rows, *feeds, scored=False):
    return Ahead(rows if scored else rows.drop(columns="y"), np.arange(1, len(rows) + 1), feeds)


def draws_at(series, size=4000, **values):
    parameters = series.predictor.binding.parameters
    return parameters.unconstrain({name: np.array([x] * size) for name, x in values.items()})


def backtest(series, size=40, first=12, last=20, horizon=3):
    """Return all numbers of a backtest up to an origin, with a refit on the way."""
    rows, rng, found = np.arange(size), np.random.default_rng(0), []
    earlier = series.before(rows < first, BAYES, BY_SMC, None)
    earlier = series.before(rows < first + 2, BAYES, BY_SMC, earlier)
    for origin in (last - 2, last):
        earlier.learn(rows < origin, BAYES, rng)
        ahead = Ahead({}, np.arange(1, horizon + 1))
        paths = earlier.paths(earlier.some_draws(50, rng), rows[origin:][:horizon], ahead, Seed(1))
        found += [paths.means, paths.responses, earlier.posterior.log_normalizer + earlier.log_gain]
    return np.concatenate([np.ravel(own) for own in found])


def with_other_later_rows(table):
    """Change the responses from the last origin on, and the predictors beyond its horizon."""
    other = table.copy()
    other.loc[20:, "y"] = 50 - 3 * other["y"][20:]
    other.loc[23:, "x"] *= -7
    return other.assign(lag=other["y"].shift(fill_value=0.0))


@with_mean
def centred(d, x, y):
    return slope() * (x - x.mean())


@with_mean
def plain_carry_over(d, x, y):
    return slope() * pt.cumsum(d["x"].to_numpy()) / 50


@with_mean
def divided_by_length(d, x, y):
    return slope() * pt.cumsum(x) / x.shape[0]


@pytest.mark.parametrize(
    "build",
    [
        models.convolution,
        models.observed_ar,
        *map(slow, [models.adstock, models.smoothing, models.plain_lag, models.summed_normals]),
        *map(slow, [models.coded_walk, plain_carry_over, divided_by_length]),
    ],
)
def test_later_rows_change_no_earlier_forecast(build):
    ours, theirs = (series_of(build(own)) for own in (DATA, with_other_later_rows(DATA)))
    assert ours.obstacle is None
    assert ours.carries_over
    np.testing.assert_array_equal(backtest(ours), backtest(theirs))


def test_they_do_change_those_of_a_centred_model_which_gets_no_certificate():
    ours, theirs = (series_of(centred(own)) for own in (DATA, with_other_later_rows(DATA)))
    assert not np.array_equal(backtest(ours), backtest(theirs))
    assert "depends on later rows" in ours.obstacle
    with pytest.raises(pb.PacBayesError, match=r"cannot be continued.*data\['x'\].mean"):
        ours.after(draws_at(ours, 5, b=1.0, sigma=1.0), ahead_of(LATER), Seed(0))


@pytest.mark.parametrize(
    ("mean", "reason"),
    [
        (lambda d, x, y: slope() * y, "its own step"),
        (lambda d, x, y: slope() * d["y"].to_numpy(), "its own step"),
        (lambda d, x, y: slope() * pt.roll(y, -1), "later rows"),
        (lambda d, x, y: pm.Normal("b", y.mean()) * x, "the prior of 'b' reads the rows"),
        (lambda d, x, y: slope() * (2 * d["lag"].to_numpy() + 1), "copy"),
        (lambda d, x, y: slope() * np.roll(d["y"], 1), "copy"),
        slow(lambda d, x, y: slope() * pt.cumsum(y), "its own step"),
        slow(lambda d, x, y: slope() * shifted(y) / y.max(), "later rows"),
        slow(lambda d, x, y: slope() * (x - x.min()), "later rows"),
        slow(lambda d, x, y: slope() * pt.cumsum(x[::-1])[::-1], "later rows"),
    ],
)
def test_what_knows_the_future_is_an_obstacle(mean, reason):
    assert reason in series_of(with_mean(mean)(DATA)).obstacle


def test_so_is_a_spread_that_reads_its_own_response():
    with pm.Model() as model:
        y = pm.Data("y_data", DATA["y"])
        pm.Normal("y", pm.Normal("a"), 1 + abs(y), observed=y)
    assert "its own step" in series_of(model).obstacle


def test_counts_may_set_the_next_rate():
    with pm.Model() as model:
        y = pm.Data("y_data", DATA["y"].abs().astype(int))
        pm.ZeroInflatedPoisson("y", 0.9, 1 + pm.Beta("b", 1, 2) * shifted(y), observed=y)
    assert series_of(model).obstacle is None


def test_a_level_may_start_at_the_first_response():
    assert series_of(with_mean(lambda d, x, y: y[0] + slope() * x)(DATA)).obstacle is None


def geometric(x, decay):
    return np.array([x[: t + 1] @ decay ** np.arange(t, -1, -1) for t in range(len(x))])


X = WHOLE["x"].to_numpy()


@pytest.mark.parametrize(
    ("build", "values", "expected"),
    [
        (models.adstock, {"decay": 0.9}, geometric(X, 0.9)),
        (models.convolution, {"decay": 0.9}, np.convolve(X, 0.9 ** np.arange(4))[:44]),
        (models.running_sum, {}, X.cumsum() / 50),
        (models.trend, {}, np.arange(44) / 40),
    ],
)
def test_carry_over_goes_on_from_the_training_rows(build, values, expected):
    series = series_of(build(DATA))
    theta = draws_at(series, 3, b=2.0, sigma=1.0, **values)
    paths = series.after(theta, ahead_of(LATER, scored=True), Seed(0), scored=True)
    np.testing.assert_allclose(paths.means[0], 2 * expected[40:])
    densities = stats.norm.logpdf(LATER["y"], 2 * expected[40:])
    np.testing.assert_allclose(paths.log_densities[0], densities, rtol=1e-6)
    assert not np.allclose(expected[:4], expected[40:])  # as a series that starts afresh would have


def check_ar1(responses, phi, sigma, inputs):
    """Compare draws × steps with an AR(1) that goes on from the table's last response."""
    steps = np.arange(1, responses.shape[1] + 1)
    mean = phi**steps * DATA["y"].iloc[-1] + geometric(inputs, phi)
    spread = sigma * np.sqrt(np.cumsum(phi ** (2 * steps - 2)))
    np.testing.assert_allclose((responses.mean(axis=0) - mean) / spread, 0, atol=0.06)
    np.testing.assert_allclose(responses.std(axis=0), spread, rtol=0.05)


@pytest.mark.parametrize(
    ("build", "values", "phi", "inputs"),
    [
        (models.observed_ar, {"rho": [0.5, 0.8]}, 0.8, np.full(4, 0.5)),
        (models.observed_walk, {"drift": 0.5}, 1.0, np.full(4, 0.5)),
        (models.shifted_response, {"b": 0.8, "c": 1.0}, 0.8, X[40:]),
        (models.plain_lag, {"b": 0.8}, 0.8, np.zeros(4)),
    ],
)
def test_several_steps_ahead_match_an_ar1(build, values, phi, inputs):
    series = series_of(build(DATA))
    theta = draws_at(series, sigma=1.5, **values)
    check_ar1(series.after(theta, ahead_of(LATER), Seed(0)).responses, phi, 1.5, inputs)
    # Rows that read the true responses are each one step ahead.
    told = series.after(theta, ahead_of(LATER, scored=True), Seed(0), scored=True)
    np.testing.assert_allclose(told.means[0], phi * LATER["lag"] + inputs)
    with pytest.raises(AssertionError):
        check_ar1(told.responses, phi, 1.5, inputs)


def test_a_lag_is_fed_while_a_predictor_carries_over():
    series = series_of(models.lag_and_shift(DATA))
    ahead = ahead_of(LATER, Feed("lag", (), np.arange(4) > 0, lambda drawn, at: drawn[:, at - 1]))
    paths = series.after(draws_at(series, b=0.8, c=2.0, sigma=1.5), ahead, Seed(0))
    check_ar1(paths.responses, 0.8, 1.5, 2 * X[39:43])


@pytest.mark.parametrize(
    ("order", "constant", "first", "container"),
    [
        (1, False, None, True),
        (3, True, pm.Normal.dist([0, 1, 2], [3, 2, 1]), False),
        (2, True, pm.StudentT.dist(3), False),
        slow(2, False, pm.MvNormal.dist([0, 1], [[2, 1], [1, 2]]), True),
    ],
)
def test_an_ar_keeps_its_density_also_on_another_table(order, constant, first, container):
    build = partial(models.observed_ar, order=order, constant=constant, first=first)
    series = series_of(build(DATA[:25], container=container), DATA)
    rho = np.linspace(0.5, -0.2, order + constant)
    theta = draws_at(series, 1, rho=rho, sigma=1.3)
    terms = series.predictor.log_likelihood(theta, series.predictor.binding.rows)
    first = pm.Normal.dist(0, 3) if first is None else first
    ar = pm.AR.dist(rho, 1.3, constant=constant, init_dist=first, shape=40)
    assert terms.shape == (1, 40)
    assert terms.sum() == pytest.approx(pm.logp(ar, DATA["y"].to_numpy()).eval(mode="FAST_COMPILE"))


def test_a_model_in_time_follows_set_data():
    model = models.observed_ar(DATA, container=True)
    series_of(model)
    pm.set_data({"y_data": DATA["x"]}, model)
    np.testing.assert_array_equal(series_of(model).predictor.binding.rows.y, DATA["x"])


def kalman(y, steps=None, step=0.5, noise=1.0):
    """Return a local level's means and variances before each row, and ln Z after it."""
    mean, variance, total, found = 0.0, 9.0, 0.0, []
    for value, moves in zip(
        y, np.diff(range(len(y)) if steps is None else steps, prepend=0), strict=True
    ):
        variance += moves * step**2
        if not np.isnan(value):
            total += stats.norm.logpdf(value, mean, np.sqrt(variance + noise**2))
        found.append((mean, variance, total))
        gain = 0 if np.isnan(value) else variance / (variance + noise**2)
        mean, variance = mean + gain * np.nan_to_num(value - mean), (1 - gain) * variance
    return np.array(found).T


def local_level(y, kind, times=None):
    count = len(y) if times is None else int(times.max()) + 1
    with pm.Model(coords={"time": range(count)}) as model:
        first = pm.Normal.dist(0, 3)
        if kind == "sum":
            level = pt.concatenate(
                [[pm.Normal("start", 0, 3)], pm.Normal("z", 0, 0.5, shape=count - 1)]
            ).cumsum()
        elif kind == "ar":
            level = pm.AR("level", [1.0], 0.5, init_dist=first, shape=count)
        else:
            level = pm.GaussianRandomWalk("level", sigma=0.5, init_dist=first, dims="time")
        pm.Normal("y", level if times is None else level[pm.Data("t", times)], 1.0, observed=y)
    return model


@pytest.mark.filterwarnings("ignore:Data in y contains missing values")
@pytest.mark.parametrize("kind", ["walk", *map(slow, ["sum", "ar", "panel", "gaps"])])
def test_latent_states_match_a_kalman_filter(kind):
    y = DATA["y"].to_numpy()[:24].copy()
    steps = np.arange(24) // (2 if kind == "panel" else 1)
    if kind == "gaps":
        y[[3, 15]] = np.nan
    means, variances, totals = kalman(y, steps)
    kept = np.flatnonzero(~np.isnan(y))
    shuffled = np.argsort(kept % 2, kind="stable") if kind == "panel" else np.arange(len(kept))
    rows = kept[shuffled]
    own = np.unique(steps[rows], return_inverse=True)[1]
    model = local_level(y[rows], kind, steps[rows]) if kind == "panel" else local_level(y, kind)
    series = series_of(model, steps=own)
    assert series.obstacle is None
    rng = np.random.default_rng(0)
    earlier = series.before(own < 7, BAYES, replace(BY_SMC, draws=2000), None)
    for origin in range(8, own.max(), 3):
        assert earlier.learn(own < origin - origin % 2, BAYES, rng)  # `paths` must catch up
        here = np.flatnonzero(own == origin)
        ahead = Ahead({}, np.ones(len(here), dtype=int))
        levels = earlier.paths(earlier.some_draws(2000, rng), here, ahead, Seed(origin)).means[:, 0]
        row = rows[here[0]]
        assert levels.mean() == pytest.approx(means[row], abs=0.15)
        assert levels.var() == pytest.approx(variances[row], rel=0.25)
        total = earlier.posterior.log_normalizer + earlier.log_gain
        assert total == pytest.approx(totals[row - 1], abs=0.4)


@pytest.mark.parametrize(
    ("build", "values", "mean", "variance"),
    [
        (models.fixed_walk, {"level": X[:40]}, X[39], 0.25 * np.arange(1, 5)),
        (models.coded_walk, {"level": X[:40]}, X[39], 0.25 * np.arange(1, 5)),
        (
            models.summed_normals,
            {"z": X[:39], "start": 1.0, "spread": 0.5},
            1 + X[:39].sum() / 2,
            0.25 * np.arange(1, 5),
        ),
        slow(
            models.latent_ar,
            {"level": X[:40], "rho": [0.0, 0.0, 0.5]},
            X[[38, 39, 38, 39]] * [0.5, 0.5, 0.25, 0.25],
            0.25 * np.array([1, 1, 1.25, 1.25]),
        ),
    ],
)
def test_latent_states_go_on_from_where_they_ended(build, values, mean, variance):
    series = series_of(build(DATA))
    levels = series.after(draws_at(series, sigma=1.0, **values), ahead_of(LATER), Seed(0)).means
    np.testing.assert_allclose(levels.mean(axis=0), mean, atol=0.06)
    np.testing.assert_allclose(levels.var(axis=0), variance, rtol=0.1)


@pytest.mark.parametrize("engine", ["smc", slow("nuts")])
def test_moved_draws_have_the_posterior_and_ln_z_of_their_rows(engine):
    table = series_table(200)
    with pm.Model() as model:
        pm.Normal(
            "y",
            pm.Normal("a") + slope() * pm.Data("x", table["x"]),
            1.5,
            observed=table["y"],
            shape=200,
        )
    series, earlier = series_of(model), None
    for size in (20, 60, 200):
        earlier = series.before(
            np.arange(200) < size, BAYES, replace(SAMPLING, engine=engine), earlier
        )
        design, y = np.column_stack([np.ones(size), table["x"][:size]]), table["y"][:size]
        covariance = np.linalg.inv(np.eye(2) + design.T @ design / 1.5**2)
        spread = np.sqrt(np.diag(covariance))
        exact = stats.multivariate_normal.logpdf(y, None, design @ design.T + 1.5**2 * np.eye(size))
        assert earlier.posterior.log_normalizer == pytest.approx(exact, abs=0.6)
        misses = earlier.theta.mean(axis=0) - covariance @ design.T @ y / 1.5**2
        np.testing.assert_allclose(misses / spread, 0, atol=0.3)
        np.testing.assert_allclose(earlier.theta.std(axis=0), spread, rtol=0.2)


def test_constraints_and_other_data_stay_but_what_reads_the_rows_does_not():
    def build(d):
        with pm.Model() as model:
            a, b, c = pm.Normal("a", 0, 5), pm.Normal("b", 0, 5), pm.Normal("c", 0, 5)
            x = pm.Normal("x", c, observed=d["x"])
            pm.Potential("negative", pt.switch(a < 0, 0, -np.inf))
            pm.Potential("peek", -pt.sum((a - d["y"].to_numpy()) ** 2))
            pm.Normal("trial", b, 0.01, observed=[3.0, 3.0])
            pm.Normal("y", a + b * x, 5, observed=d["y"])
        return pb.ModelClass(model, response="y", potentials="prior")

    ours, theirs = (series_of(build(own)) for own in (DATA, with_other_later_rows(DATA)))
    np.testing.assert_array_equal(backtest(ours), backtest(theirs))
    a, b, _ = ours.before(np.arange(40) < 12, BAYES, SAMPLING, None).theta.T
    assert a.max() < 0
    assert b.mean() == pytest.approx(3, abs=0.01)
    assert ours.obstacle is None
    assert "nothing in 'negative'" in ours.assumptions[-1]
    assert "'trial'" in ours.assumptions[-1]


@with_mean
def gaussian_process(d, x, y):
    return pm.MvNormal(
        "f", np.zeros(len(d)), 0.9 ** np.abs(np.subtract.outer(X[:40], X[:40])) + np.eye(40)
    )


@with_mean
def tied_walk(d, x, y):
    level = pm.Normal("level", shape=len(d))
    pm.Potential("smooth", -pt.sum(pt.diff(level) ** 2))
    return level


@pytest.mark.parametrize(
    ("build", "rows", "reason"),
    [
        (gaussian_process, LATER, "'f' belong to the training rows.*HSGP"),
        (tied_walk, LATER, "'level' belong to the training rows"),
        (plain_carry_over, LATER, "put every predictor in a pm.Data"),
        (divided_by_length, LATER, "change with the number of rows"),
        (models.coded_walk, LATER.assign(t=range(4)), "go back before the last, 39"),
    ],
)
def test_what_cannot_be_continued_is_refused(build, rows, reason):
    series = series_of(build(DATA))
    theta = series.predictor.binding.parameters.draw(5, np.random.default_rng(0))
    with pytest.raises(pb.PacBayesError, match=reason):
        series.after(theta, ahead_of(rows), Seed(0))


@pytest.mark.slow
def test_a_latent_gp_on_a_container_goes_on_by_its_conditional():
    def kernel(times):
        return np.exp(-np.abs(np.subtract.outer(times, times)) / 5)

    with pm.Model() as model:
        times = pm.Data("t", np.arange(40.0))[:, None]
        f = pm.gp.Latent(cov_func=pm.gp.cov.Matern12(1, 5)).prior("f", X=times)
        pm.Normal("y", f, 1, observed=DATA["y"])
    series = series_of(model)
    last = (np.linalg.cholesky(kernel(np.arange(40))) @ X[:40])[-1]
    levels = series.after(draws_at(series, f_rotated_=X[:40]), ahead_of(LATER), Seed(0)).means
    kept = kernel(np.arange(5))[0, 1:]
    np.testing.assert_allclose(levels.mean(axis=0), kept * last, atol=0.06)
    np.testing.assert_allclose(levels.var(axis=0), 1 - kept**2, rtol=0.1)


def test_a_backtest_that_cannot_be_right_is_refused():
    with pytest.raises(pb.PacBayesError, match="not in the order of time"):
        series_of(models.observed_ar(DATA), steps=np.arange(40)[::-1])
    with pm.Model() as joint:
        pm.MvNormal("y", pm.Normal("a") * np.ones(40), np.eye(40) + 0.5, observed=DATA["y"])
    with pytest.raises(pb.PacBayesError, match="is joint"):
        series_of(joint)
    hidden = series_of(with_mean(lambda d, x, y: slope() * (2 * d["lag"].to_numpy() + 1))(DATA))
    with pytest.raises(pb.PacBayesError, match=r"only one step.*each lag in a pm.Data"):
        backtest(hidden)


def test_a_panel_that_is_sorted_by_unit_has_a_backtest_but_cannot_go_on():
    series = series_of(
        with_mean(lambda d, x, y: slope() * x.reshape((2, -1)).cumsum(axis=1).ravel())(DATA),
        steps=np.arange(40) % 20,
    )
    assert series.obstacle is None
    earlier = series.before(np.arange(40) % 20 < 8, BAYES, SAMPLING, None)
    paths = earlier.paths(earlier.theta, np.array([8, 28]), Ahead({}, np.ones(2, int)), Seed(0))
    np.testing.assert_allclose(
        paths.means, np.outer(earlier.theta[:, 0], [X[:9].sum(), X[20:29].sum()])
    )
    with pytest.raises(pb.PacBayesError, match="not in the order of time"):
        series.after(earlier.theta, ahead_of(LATER), Seed(0))


def test_a_group_that_enters_late_is_first_drawn_from_its_population():
    groups = np.where(np.arange(40) < 30, np.arange(40) % 2, 2)
    with pm.Model() as model:
        effects = pm.Normal("effects", 0, 2, shape=3)[pm.Data("group", groups)]
        pm.Normal(
            "y", effects, 1, observed=np.where(groups == 2, 4, 0) + X[:40], shape=effects.shape
        )
    series = series_of(model)
    assert series.obstacle is None
    earlier = series.before(np.arange(40) < 30, BAYES, SAMPLING, None)
    assert earlier.theta[:, 2].std() == pytest.approx(2, rel=0.2)
    later = series.before(np.arange(40) < 40, BAYES, SAMPLING, earlier)
    assert later.theta[:, 2].mean() == pytest.approx((4 + X[30:40]).sum() / 10.25, abs=0.1)
