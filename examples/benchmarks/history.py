"""Learned priors beside no history and a hierarchical model, with 10 rows in each new task.

Name parts to run only those: MathAchieve Exam Contraception simulated.
"""

import sys
import warnings

import numpy as np
import pandas as pd
import pymc as pm
from common import report
from scipy.special import expit
from tasks import SEEDED, halves, real, regression, respond, simulated

import pacbayes_pymc as pb

# The centre and spread that one would guess for each response. Labels have none.
STUDIES = {"MathAchieve": (12, 5), "Exam": (0, 1), "Contraception": (0, None)}
PARTS = sys.argv[1:] or [*STUDIES, "simulated"]
OPTIONS = {"draws": 500, "chains": 2, **SEEDED}


def hierarchical(
    train: pd.DataFrame, test: pd.DataFrame, columns: list[str], spread: float | None
) -> float:
    """Fit varying intercepts and slopes to all tasks at once by NUTS; return the test error."""
    codes, tasks = pd.factorize(train["task"])
    x, new = (np.column_stack([np.ones(len(d)), d[columns]]) for d in (train, test))
    unit = spread or 1.0
    with pm.Model():
        shape = (len(tasks), x.shape[1])
        z = pm.Normal("z", shape=shape) * pm.HalfNormal("tau", unit, shape=shape[1])
        beta = pm.Deterministic("beta", pm.Normal("mean", 0, 4 * unit, shape=shape[1]) + z)
        respond((beta[codes] * x).sum(axis=1), spread, train["y"].to_numpy())
        trace = pm.sample(500, tune=400, chains=1, compute_convergence_checks=False, **SEEDED)
    draws = trace.posterior["beta"].to_numpy()[0]
    linear = (draws[:, tasks.get_indexer(test["task"])] * new).sum(axis=2)
    means = (expit(linear) if spread is None else linear).mean(axis=0)
    return float(np.mean((means - test["y"]) ** 2))


def score(classes: object, new: pd.DataFrame, prior: pb.MixturePrior | None) -> pd.Series:
    """Return the test error, the coverage, and the share and the mean of the certificates."""
    errors = []
    covered = []
    bounds = []
    for _, rows in new.groupby("task"):
        test = rows[10:]
        fit = pb.fit(classes, rows[:10], prior=prior, **OPTIONS)
        found = fit.predict(test)
        errors += list((found.get("mean", found.iloc[:, -1]) - test["y"]) ** 2)
        if "lower" in found:
            covered += list(test["y"].between(found["lower"], found["upper"]))
        if prior is not None:
            bounds.append(fit.certificate.risk_bound if fit.certificate else np.nan)
    certified = pd.Series(bounds, dtype=float)
    figures = {"error": np.mean(errors), "coverage": pd.Series(covered, dtype=float).mean()}
    return pd.Series(figures | {"certified": certified.notna().mean(), "bound": certified.mean()})


def study(old: pd.DataFrame, new: pd.DataFrame, centre: float, spread: float | None) -> None:
    columns = list(old.columns.drop(["task", "y"]))
    first = new.groupby("task").cumcount() < 10
    peer = hierarchical(pd.concat([old, new[first]]), new[~first], columns, spread)
    family = "binomial" if spread is None else "gaussian"
    kinds = {
        "PyMC": regression(columns, centre, spread),
        "formula": pb.Subsets("y ~ " + "+".join(columns), family=family),
    }
    for kind, classes in kinds.items():
        informed = score(classes, new, pb.learn_prior(classes, old, task="task", **SEEDED))
        report(f"  {kind}: error over the hierarchical model's", informed["error"] / peer)
        report(
            "    over that without history", informed["error"] / score(classes, new, None)["error"]
        )
        print("   ", informed.drop("error").round(3).to_dict(), flush=True)


warnings.simplefilter("ignore", pb.PacBayesWarning)
for name in STUDIES.keys() & PARTS:
    print(name)
    study(*halves(real(name), np.random.default_rng(0)), *STUDIES[name])
if "simulated" in PARTS:
    rng = np.random.default_rng(0)
    families = rng.normal(0, 1.5, (3, 5))
    new = simulated(rng, families, range(30, 60), 210)
    for title, past in {"Three families": families, "History that is wrong": -families}.items():
        print(title)
        study(simulated(rng, past, range(30), 50), new, 0, 2)
