"""Learned priors beside no history and a hierarchical model, with 10 rows in each new task."""

import numpy as np
import pandas as pd
import pymc as pm
from common import report, timed
from tasks import SEEDED, regression, schools, simulated

import pacbayes_pymc as pb


def hierarchical(
    train: pd.DataFrame, test: pd.DataFrame, columns: list[str], spread: float
) -> float:
    """Fit varying intercepts and slopes to all tasks at once by NUTS; return the test error."""
    codes, tasks = pd.factorize(train["task"])
    x, new = (np.column_stack([np.ones(len(d)), d[columns]]) for d in (train, test))
    with pm.Model():
        shape = (len(tasks), x.shape[1])
        z = pm.Normal("z", shape=shape) * pm.HalfNormal("tau", spread, shape=shape[1])
        beta = pm.Deterministic("beta", pm.Normal("mean", 0, 4 * spread, shape=shape[1]) + z)
        mu = (beta[codes] * x).sum(axis=1)
        pm.Normal("y", mu, pm.HalfNormal("sigma", 2 * spread), observed=train["y"])
        trace = pm.sample(400, tune=400, chains=1, compute_convergence_checks=False, **SEEDED)
    means = trace.posterior["beta"].mean(["chain", "draw"]).to_numpy()
    return float(np.mean(((means[tasks.get_indexer(test["task"])] * new).sum(1) - test["y"]) ** 2))


def score(
    classes: object, new: pd.DataFrame, prior: pb.MixturePrior | None, scale: float
) -> np.ndarray:
    """Return the test error over all new tasks, and the mean bound and KL of their certificates."""
    errors, bounds = [], []
    for _, rows in new.groupby("task"):
        train, test = rows[:10], rows[10:]
        fit = pb.fit(classes, train, prior=prior, loss=pb.losses.ClippedSquared(scale), **SEEDED)
        errors += list((fit.predict(test, None)["mean"] - test["y"]) ** 2)
        bounds += [(c.risk_bound, c.kl)] if (c := fit.certificate) else []
    return np.array([np.mean(errors), *np.mean(bounds, axis=0)])


def study(
    old: pd.DataFrame, new: pd.DataFrame, centre: float, spread: float, peer: bool
) -> dict[str, tuple[float, float]]:
    """Return, for a PyMC class and a formula, the error over no history's and the peer's."""
    columns, first = list(old.columns.drop(["task", "y"])), new.groupby("task").cumcount() < 10
    pooled = (
        hierarchical(pd.concat([old, new[first]]), new[~first], columns, spread) if peer else np.nan
    )
    kinds = {
        "PyMC, vague priors": regression(columns, 0, 2 * spread),
        "PyMC, informed priors": regression(columns, centre, spread),
        "formula": "y ~ " + "+".join(columns),
    }
    ratios = {}
    for kind, classes in kinds.items():
        seconds, prior = timed(lambda: pb.learn_prior(classes, old, task="task", **SEEDED))  # noqa: B023
        plain, informed = (score(classes, new, p, 3 * spread) for p in (None, prior))
        print(
            f"  {kind}: learned in {seconds:.0f} s; error, bound and KL {plain.round(3)} without "
            f"history, {informed.round(3)} with it; hierarchical error {pooled:.3f}"
        )
        ratios[kind] = informed[0] / plain[0], informed[0] / pooled
    return ratios


rng = np.random.default_rng(0)
pupils, past = schools(rng)
print("MathAchieve")
for kind, (to_plain, to_peer) in study(pupils[past], pupils[~past], 12, 5, True).items():
    report(f"  {kind} over no history", to_plain, most=0.88)
    report(f"  {kind} over the hierarchical model", to_peer, most=1.03)

families = rng.normal(0, 1.5, (3, 5))
old, new = simulated(rng, families, range(30), 50), simulated(rng, families, range(30, 60), 210)
print("Three families")
for kind, (_, to_peer) in study(old, new, 0, 2, True).items():
    report(f"  {kind} over the hierarchical model", to_peer, most=1)
print("History that is wrong on purpose")
for kind, (to_plain, _) in study(
    simulated(rng, -families, range(30), 50), new, 0, 2, False
).items():
    report(f"  {kind} over no history", to_plain, most=1.15)
