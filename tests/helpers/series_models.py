"""PyMC models of a series, as users write them. Each is built on the table that it is given."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt

from pacbayes_pymc.classes.pymc.specification import ModelClass
from pacbayes_pymc.core.draws import Sampling
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.data import Table
from pacbayes_pymc.data.split import Split

SAMPLING = Sampling(300, 1, Seed(0))


def series_table(n, seed=0, phi=0.7):
    """An AR(1) with a predictor."""
    rng = np.random.default_rng(seed)
    x, y = rng.exponential(size=n), np.zeros(n + 1)
    for t in range(n):
        y[t + 1] = phi * y[t] + 0.5 * x[t] + rng.normal()
    return pd.DataFrame({"t": np.arange(n), "x": x, "lag": y[:-1], "y": y[1:]})


def series_of(model, table=None, steps=None):
    specification = model if isinstance(model, ModelClass) else ModelClass(model)
    data = specification._in_time()._read(None if table is None else Table(table))
    size = len(data.rows)
    bound = data.bind(Split(np.arange(size), None), Seed(0))
    return bound.series(np.arange(size) if steps is None else np.asarray(steps))


def with_mean(mean):
    """Make a builder of a normal model from a function of the table and of its two containers."""

    def build(d):
        with pm.Model(coords={"time": d["t"]}) as model:
            x, y = pm.Data("x", d["x"], dims="time"), pm.Data("y_data", d["y"], dims="time")
            pm.Normal("y", mean(d, x, y), pm.HalfNormal("sigma", 2), observed=y, dims="time")
        return model

    return build


def decayed(values, decay):
    start = pt.zeros((), dtype="float64")
    return pytensor.scan(
        lambda new, old, decay: new + decay * old, values, [start], [decay], return_updates=False
    )


def shifted(values, back=1):
    return pt.concatenate([pt.zeros(back), values[:-back]])


def slope():
    return pm.Normal("b")


@with_mean
def adstock(d, x, y):
    return slope() * decayed(x, pm.Beta("decay", 2, 2))


@with_mean
def convolution(d, x, y):
    lags = pt.stack([x, *(shifted(x, back) for back in (1, 2, 3))], axis=1)
    return slope() * lags @ pm.Beta("decay", 2, 2) ** np.arange(4)


@with_mean
def running_sum(d, x, y):
    return slope() * pt.cumsum(x) / 50


@with_mean
def trend(d, x, y):
    return slope() * pt.arange(len(d)) / len(d)


@with_mean
def shifted_response(d, x, y):
    return slope() * shifted(y) + pm.Normal("c") * x


@with_mean
def smoothing(d, x, y):
    share = pm.Beta("share", 2, 2)
    return shifted(decayed(share * y, 1 - share))


@with_mean
def plain_lag(d, x, y):
    return slope() * d["lag"].to_numpy()


@with_mean
def lag_and_shift(d, x, y):
    return slope() * pm.Data("lag", d["lag"], dims="time") + pm.Normal("c") * shifted(x)


@with_mean
def walk(d, x, y):
    start = pm.Normal.dist(0, 3)
    spread = pm.HalfNormal("spread")
    return pm.GaussianRandomWalk("level", sigma=spread, init_dist=start, dims="time") + slope() * x


@with_mean
def fixed_walk(d, x, y):
    return pm.GaussianRandomWalk("level", sigma=0.5, init_dist=pm.Normal.dist(0, 3), shape=len(d))


@with_mean
def summed_normals(d, x, y):
    steps = pm.HalfNormal("spread") * pm.Normal("z", shape=len(d) - 1)
    return pt.concatenate([[pm.Normal("start", 0, 3)], steps]).cumsum()


@with_mean
def latent_ar(d, x, y):
    rho = pm.Normal("rho", 0, 0.3, shape=3)
    return pm.AR("level", rho, 0.5, constant=True, init_dist=pm.Normal.dist(), shape=len(d))


@with_mean
def coded_walk(d, x, y):
    level = pm.GaussianRandomWalk(
        "level", sigma=0.5, init_dist=pm.Normal.dist(0, 3), shape=d["t"].nunique()
    )
    return level[pm.Data("t", d["t"], dims="time")]


def observed_ar(d, order=1, constant=True, first=None, container=False):
    with pm.Model() as model:
        rho = pm.Normal("rho", 0, 0.5, shape=order + constant)
        y = pm.Data("y_data", d["y"]) if container else d["y"].to_numpy()
        first = pm.Normal.dist(0, 3) if first is None else first
        pm.AR("y", rho, pm.HalfNormal("sigma", 2), constant=constant, init_dist=first, observed=y)
    return model


def observed_walk(d):
    with pm.Model(coords={"time": d["t"]}) as model:
        terms = {"mu": pm.Normal("drift"), "sigma": pm.HalfNormal("sigma", 2)}
        first = pm.Normal.dist(0, 3)
        pm.GaussianRandomWalk("y", **terms, init_dist=first, observed=d["y"], dims="time")
    return model
