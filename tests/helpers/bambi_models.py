"""Rows for Bambi's models, and Bambi's own predictions of them."""

import numpy as np
import pandas as pd

from tests.helpers.models import DEFAULT

SMALL = {**DEFAULT, "draws": 100, "chains": 2, "engine": "smc"}


def rows(size, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "x": rng.normal(5, 2, size),
            "kind": rng.choice(["p", "q", "r"], size),
            "g": 300 + np.arange(size) % 4,
            "n": rng.integers(5, 20, size),
            "stop": rng.choice(["none", "none", "right"], size),
        },
        index=np.arange(size) + 1000 * seed,
    )
    y = table.x + (table.kind == "q") + table.g % 2 + rng.normal(size=size)
    wins = rng.binomial(table.n, 1 / (1 + np.exp(5 - table.x)))
    grade = pd.cut(y + rng.normal(size=size), [-99, 5, 7, 99], labels=["low", "mid", "high"])
    passed = np.where(grade == "low", "no", "yes")
    return table.assign(y=y, wins=wins, losses=table.n - wins, grade=grade, passed=passed)


TRAIN = rows(80, 0)


FRESH = rows(30, 1)


def by_bambi(model, fit, table):
    """Return the mean of Bambi's own main parameter, from our trace."""
    model.build()
    found = model.predict(fit.traces["model"], data=table, inplace=False)
    return found.posterior[model.family.likelihood.parent].mean(["chain", "draw"]).to_numpy()
