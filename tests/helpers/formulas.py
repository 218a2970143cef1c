"""Tables and classes for the tests of formulas."""

import numpy as np
import pandas as pd
from scipy import special

import pacbayes_pymc as pb
from pacbayes_pymc.classes.subsets.formula.matrix import DesignMatrix
from pacbayes_pymc.data import Table
from tests.helpers.models import shared_table

TERMS = ["a", "b", "c"]


def cases(family, n=80, seed=0):
    """Rows with an offset `t`, whole weights `w` and trials `n`, of which only `a` and `b` act."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, 4)), columns=[*TERMS, "t"])
    data = data.assign(w=rng.integers(1, 4, n), n=rng.integers(1, 9, n))
    linear = (0.5 + 0.5 * data["a"] + 0.2 * data["b"] + data["t"]).to_numpy()
    y = {
        "gaussian": rng.normal(linear),
        "student-t": linear + rng.standard_t(4, n),
        "binomial": rng.binomial(data["n"], special.expit(linear)),
        "poisson": rng.poisson(np.exp(linear)),
        "negative-binomial": rng.poisson(np.exp(linear) * rng.gamma(2, 0.5, n)),
        "gamma": np.exp(linear) * rng.gamma(2, 0.5, n),
    }
    return data.assign(y=y[family])


def class_for(family, **options):
    trials = {"trials": "n"} if family == "binomial" else {}
    return pb.Subsets("y ~ a + b + c + offset(t)", family=family, **trials, **options)


def design_of(formula, data):
    return DesignMatrix(pb.Subsets(formula), Table(data))


def table(n=40, d=4, seed=0, noise=1.0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, d)) + 0.6 * rng.normal(size=(n, 1))
    data = pd.DataFrame(x, columns=[f"x{j}" for j in range(d)])
    return data.assign(y=1 + x[:, 0] + 0.4 * x[:, min(1, d - 1)] + noise * rng.normal(size=n))


def with_factor(n=60, seed=0):
    data = table(n, 2, seed).assign(g=np.resize(["a", "b", "c"], n))
    return data.assign(y=data["y"] + 0.7 * (data["g"] == "b") * (1 + data["x1"]))


def crime():
    data = shared_table("data/uscrime.csv")
    return np.log(data.drop(columns="So")).assign(So=data["So"])
