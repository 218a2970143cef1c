"""The time of `estimate` and `effect` beside that of the fit, and their growth with the rows."""

import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from common import QUIET, report, timed

import pacbayes_pymc as pb

# Every choice of three covariates.
ADJUSTMENTS = [
    [name for name, used in zip("abc", flags, strict=True) if used]
    for flags in product((False, True), repeat=3)
]


def rows(n: int, family: str) -> pd.DataFrame:
    rng = np.random.default_rng(n)
    table = pd.DataFrame(rng.normal(size=(n, 3)), columns=list("abc"))
    table["x"] = 0.5 * table["a"] + rng.normal(size=n)
    table["treated"] = rng.integers(2, size=n)
    linear = 0.4 * table["x"] + 0.3 * table["treated"] + 0.3 * table["a"]
    if family == "binomial":
        return table.assign(y=rng.binomial(1, 1 / (1 + np.exp(-linear))))
    return table.assign(y=linear + rng.normal(size=n))


def model(table: pd.DataFrame, family: str, others: list[str]) -> pm.Model:
    with pm.Model() as found:
        linear = pm.Normal("level", 0, 2)
        for name in ["x", "treated", *others]:
            linear += pm.Normal(f"b_{name}") * pm.Data(name, table[name])
        if family == "binomial":
            pm.Bernoulli("y", logit_p=linear, observed=table["y"])
        else:
            pm.Normal("y", linear, pm.HalfNormal("sigma", 2), observed=table["y"])
    return found


def formula(table: pd.DataFrame, family: str, others: list[str]) -> pb.Subsets:
    return pb.Subsets("y ~ " + " + ".join(["x", "treated", *others]), family=family)


def fitted(kind: Callable[..., Any], family: str, n: int) -> pb.Fit:
    table = rows(n, family)
    classes = {"+".join(own) or "none": kind(table, family, own) for own in ADJUSTMENTS}
    return pb.fit(classes, table, random_seed=1, **QUIET)


def questions(fit: pb.Fit, kind: Callable[..., Any]) -> dict[str, Callable[[], Any]]:
    return {
        "estimate": partial(fit.estimate, "b_x" if kind is model else "x"),
        "contrast": partial(fit.effect, "treated"),
        "slope": partial(fit.effect, "x"),
    }


def beside_the_fit() -> None:
    for kind, family in product((formula, model), ("gaussian", "binomial")):
        for ask in questions(fitted(kind, family, 100), kind).values():
            ask()  # imports and compiled loops are no part of either time
        seconds, fit = timed(partial(fitted, kind, family, 1000))
        name = f"eight {family} {kind.__name__}s, 1,000 rows"
        report(f"{name}: seconds to fit", seconds)
        for question, ask in questions(fit, kind).items():
            report(f"{name}: seconds for the {question}", timed(ask)[0], most=round(seconds, 2))


def growth() -> None:
    sizes = 4000, 32_000
    fits = [fitted(formula, "gaussian", n) for n in sizes]
    small, large = (questions(fit, formula) for fit in fits)
    report("megabytes in one class's draws × 32,000 rows", 4000 * sizes[1] * 8 / 1e6)
    for question, ask in large.items():
        ratio = timed(ask)[0] / timed(small[question])[0]
        report(f"{question}: time for 8 times the rows", ratio, most=10)
        tracemalloc.start()
        ask()
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        report(f"{question}: peak megabytes on 32,000 rows", peak, most=100)


if __name__ == "__main__":
    warnings.simplefilter("ignore", pb.PacBayesWarning)
    beside_the_fit()
    growth()
