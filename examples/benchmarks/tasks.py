"""The tasks and the model that the benchmarks of learned priors share."""

import numpy as np
import pandas as pd
import pymc as pm
from common import QUIET, frame, shared_folder

import pacbayes_pymc as pb

SEEDED = {"random_seed": 0, **QUIET}


def regression(columns: list[str], centre: float, spread: float) -> pb.ModelClass:
    with pm.Model() as model:
        x = pm.Data("x", np.zeros((2, len(columns))))
        mu = pm.Normal("a", centre, 2 * spread) + x @ pm.Normal("b", 0, spread, shape=len(columns))
        pm.Normal("y", mu, pm.HalfNormal("sigma", 2 * spread), observed=pm.Data("held", [0.0, 1.0]))
    return pb.ModelClass(model, inputs={"x": columns})


def schools(rng: np.random.Generator) -> tuple[pd.DataFrame, pd.Series]:
    """Return MathAchieve's pupils, shuffled, and a mask of those in 80 random schools."""
    pupils = pd.read_csv(shared_folder() / "data" / "tasks_mathachieve.csv").drop(columns="MEANSES")
    pupils = pupils.rename(columns={"MathAch": "y"})
    pupils = pupils.sample(frac=1, random_state=0, ignore_index=True)
    return pupils, pupils["task"].isin(rng.permutation(pupils["task"].unique())[:80])


def simulated(
    rng: np.random.Generator, families: np.ndarray, tasks: range, rows: int
) -> pd.DataFrame:
    parts = []
    for task in tasks:
        beta = families[task % len(families)] + rng.normal(0, 0.1, 5)
        x = rng.standard_normal((rows, 5))
        parts.append(frame(x, x @ beta + rng.standard_normal(rows)).assign(task=task))
    return pd.concat(parts, ignore_index=True)
