"""Models, data and closed forms that the tests share."""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

QUICK = {"draws": 300, "chains": 2, "random_seed": 1, "progressbar": False}
TINY = {"draws": 60, "chains": 1, "random_seed": 1, "progressbar": False}
DEFAULT = {"random_seed": 1, "progressbar": False}

tolerate_warnings = pytest.mark.filterwarnings("ignore::pacbayes_pymc.PacBayesWarning")


def shared_table(name):
    path = Path(__file__).parents[3] / "shared" / name
    if not path.exists():
        pytest.skip(f"the reference file {name} is not beside this checkout")
    return pd.read_csv(path)


def curve_data(n, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    return pd.DataFrame({"x": x, "y": 1 + 2 * x + 0.2 * x**2 + rng.normal(size=n)})


def polynomial(data, degree=1):
    with pm.Model(coords={"row": np.arange(len(data)), "power": range(1, degree + 1)}) as model:
        x = pm.Data("x", data["x"].to_numpy(), dims="row")
        slope = pm.Normal("slope", 0, 2, dims="power")
        mu = pm.Normal("intercept", 0, 2) + sum(slope[k] * x ** (k + 1) for k in range(degree))
        mu = pm.Deterministic("mu", mu, dims="row")
        observed = pm.Data("y_data", data["y"].to_numpy(), dims="row")
        pm.Normal("y", mu, pm.HalfNormal("sigma", 2), observed=observed, dims="row")
    return model


def linear_data(n, d, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, d)) + 0.5 * rng.normal(size=(n, 1))
    return x, x @ rng.normal(size=d) + rng.normal(size=n)


def conjugate(x, y, spread=1.0, **options):
    """y ~ N(x·beta, 1) with beta ~ N(0, spread²)."""
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, spread, shape=x.shape[1], **options)
        pm.Normal("y", pm.Data("x", x) @ beta, 1, observed=pm.Data("y_data", y))
    return model


def unknown_noise(x, y, indicators=0):
    """y ~ N(x·beta, σ²) with wide priors. The last `indicators` columns may be left out."""
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 10, shape=x.shape[1])
        if indicators:
            on = pm.Bernoulli("on", 0.5, shape=indicators)
            beta = beta * pm.math.concatenate([np.ones(x.shape[1] - indicators), on])
        mu, sigma = pm.Data("x", x) @ beta, pm.HalfNormal("sigma", 10)
        pm.Normal("y", mu, sigma, observed=pm.Data("y_data", y))
    return model


def strong_signal(n, d, noise):
    """The last column has no effect."""
    rng = np.random.default_rng(3)
    x = rng.normal(size=(n, d))
    return x, x[:, :-1] @ rng.normal(0, 8, d - 1) + noise * rng.normal(size=n)


def log_normalizer_of_unknown_noise(x, y):
    """Integrate beta in closed form, and ln σ on a grid."""
    grid, step = np.linspace(-12, 6, 9001, retstep=True)
    u, singular, _ = np.linalg.svd(x)
    variances = np.exp(2 * grid)[:, None] + np.pad(100 * singular**2, (0, len(y) - len(singular)))
    scores = stats.norm.logpdf(u.T @ y, 0, np.sqrt(variances)).sum(axis=1)
    return special.logsumexp(scores + stats.halfnorm.logpdf(np.exp(grid), 0, 10) + grid, b=step)


class Exact:
    """The tempered posterior of `conjugate`; `rate` may be one number per row."""

    def __init__(self, x, y, rate=1.0, mean=0.0, covariance=1.0):
        d, rate = x.shape[1], np.broadcast_to(rate, len(y))
        mean = np.broadcast_to(mean, d)
        covariance = covariance * np.eye(d) if np.ndim(covariance) == 0 else covariance
        precision = np.linalg.inv(covariance)
        self.covariance = np.linalg.inv(precision + (x.T * rate) @ x)
        self.mean = self.covariance @ (precision @ mean + x.T @ (rate * y))
        self.log_normalizer = (
            rate @ stats.norm.logpdf(y, x @ self.mean)
            + stats.multivariate_normal.logpdf(self.mean, mean, covariance)
            - stats.multivariate_normal.logpdf(self.mean, self.mean, self.covariance)
        )
        gap, ratio = self.mean - mean, precision @ self.covariance
        self.kl = (np.trace(ratio) + gap @ precision @ gap - d - np.linalg.slogdet(ratio)[1]) / 2


def logistic(x, y):
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 1, shape=x.shape[1])
        pm.Bernoulli("y", logit_p=pm.Data("x", x) @ beta, observed=pm.Data("y_data", y))
    return model


def draws_of(trace, name):
    values = trace.posterior[name].to_numpy()
    return values.reshape(-1, *values.shape[2:])


def predictions(learner, x, y):
    found = []
    for row, response in zip(x.to_dict("records"), y, strict=True):
        found.append(learner.predict_one(row))
        learner.learn_one(row, response)
    return np.array(found)


def trial(n=60, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "t": rng.integers(2, size=n),
            "x": rng.uniform(0.2, 3, n),
            "age": rng.integers(20, 60, n),
            "site": rng.choice(["north", "south", "west"], n),
            "n": rng.integers(3, 30, n),
            "w": rng.integers(1, 4, n),
        },
        index=np.arange(n)[::-1] + 100,
    )
    chance = special.expit(table.x + table.t - 2)
    return table.assign(
        y=0.5 * table.t + 0.5 * table.x + rng.normal(size=n),
        won=rng.binomial(1, chance),
        wins=rng.binomial(table.n, chance),
    )
