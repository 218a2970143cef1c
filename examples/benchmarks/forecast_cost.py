"""What `order=` costs for PyMC classes: a fit with its summary, over the same without an order.

`--latent` adds a latent random walk on 500 rows, which takes some minutes.
"""

import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
from common import QUIET, report, timed

import pacbayes_pymc as pb

HORIZON = 12


def simulated(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x, y = rng.exponential(size=rows), np.zeros(rows + 1)
    for t in range(rows):
        y[t + 1] = 0.6 * y[t] + 0.5 * x[t] + rng.normal()
    return pd.DataFrame({"t": np.arange(rows), "x": x, "lag": y[:-1], "y": y[1:]})


def observe(d: pd.DataFrame, mean: Any) -> None:
    pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=d["y"], shape=mean.shape)


def regression(d: pd.DataFrame) -> None:
    observe(d, pm.Normal("a") + pm.Normal("b") * pm.Data("x", d["x"]))


def lagged(d: pd.DataFrame) -> None:
    earlier = pm.Normal("rho") * pm.Data("lag", d["lag"])
    observe(d, pm.Normal("a") + pm.Normal("b") * pm.Data("x", d["x"]) + earlier)


def autoregression(d: pd.DataFrame) -> None:
    rho, sigma = pm.Normal("rho", 0, 0.5, shape=3), pm.HalfNormal("sigma", 2)
    pm.AR("y", rho, sigma, constant=True, init_dist=pm.Normal.dist(0, 3), observed=d["y"])


def adstock(d: pd.DataFrame) -> None:
    x, decay = pm.Data("x", d["x"]), pm.Beta("decay", 2, 2)
    stock = pytensor.scan(
        lambda new, old, decay: new + decay * old, x, [pt.zeros(())], [decay], return_updates=False
    )
    observe(d, pm.Normal("a") + pm.Normal("b") * stock)


def running_sum(d: pd.DataFrame) -> None:
    x = pm.Data("x", d["x"])
    observe(d, pm.Normal("a") + pm.Normal("b") * x + pm.Normal("c") * x.cumsum() / len(d))


def weeks(d: pd.DataFrame) -> None:
    effects = pm.HalfNormal("spread") * pm.Normal("z", shape=52)
    week, x = pm.Data("week", d["t"] % 52), pm.Data("x", d["x"])
    observe(d, pm.Normal("a") + pm.Normal("b") * x + effects[week])


def latent_walk(d: pd.DataFrame) -> None:
    level = pm.HalfNormal("spread") * pm.Normal("z", shape=len(d)).cumsum()
    observe(d, pm.Normal("a", 0, 3) + level + pm.Normal("b") * pm.Data("x", d["x"]))


def seconds(model: pm.Model, **options: Any) -> float:
    return timed(lambda: pb.fit(model, random_seed=0, **QUIET, **options).summary())[0]


def compare(build: Callable[[pd.DataFrame], None], rows: int, warm: bool = True) -> None:
    with pm.Model() as model:
        build(simulated(rows))
    if warm:  # builds and compiles the graphs
        seconds(model, draws=100, chains=1)
        seconds(model, draws=100, chains=1, order="rows", horizon=rows // 10)
    plain = seconds(model)
    for horizon in (1, HORIZON):
        ordered = seconds(model, order="rows", horizon=horizon)
        name = f"{build.__name__}, {rows} rows, horizon {horizon}"
        report(f"{name}: {ordered:.1f} s over {plain:.1f} s", ordered / plain, most=5)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for rows in (500, 5000):
        for build in (regression, lagged, autoregression, adstock, running_sum, weeks):
            compare(build, rows)
    if "--latent" in sys.argv:
        compare(latent_walk, 500, warm=False)
