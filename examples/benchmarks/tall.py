"""Many rows: PyMC regressions beside nutpie's 4 × 1,000 draws.

Every timed call gets a new model, and so compiles, from caches that a first call has filled.
"""

from functools import partial
from typing import Any

import numpy as np
import nutpie
import pymc as pm
from common import QUIET, peak_gigabytes, report, timed
from scipy import special

import pacbayes_pymc as pb

ROWS = 30_000
SLOPES = np.array([0.5, -0.4, 0.3, 0.2, 0.0])


def simulated(family: str, n: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(n)
    x = rng.standard_normal((n, len(SLOPES))) + 0.5 * rng.standard_normal((n, 1))
    eta = 0.3 + x @ SLOPES
    if family == "poisson":
        return x, rng.poisson(np.exp(eta))
    return x, rng.binomial(1, special.expit(eta))


def regression(family: str, n: int) -> pm.Model:
    x, y = simulated(family, n)
    with pm.Model() as model:
        eta = pm.Normal("a", 0, 2) + pm.Data("x", x) @ pm.Normal("b", shape=len(SLOPES))
        if family == "poisson":
            pm.Poisson("y", pm.math.exp(eta), observed=y)
        else:
            pm.Bernoulli("y", logit_p=eta, observed=y)
    return model


def by_nutpie(model: pm.Model, draws: int = 1000) -> Any:
    compiled = nutpie.compile_pymc_model(model)
    return nutpie.sample(compiled, draws=draws, chains=4, seed=0, progress_bar=False)


def with_summary(model: pm.Model) -> str:
    return str(pb.fit(model, random_seed=0, **QUIET))


def flat(trace: Any) -> np.ndarray:
    return np.column_stack([trace.posterior[x].to_numpy().reshape(4000, -1) for x in "ab"])


def beside_nutpie(family: str) -> None:
    bma = partial(pb.bma, random_seed=0, **QUIET)
    by_nutpie(regression(family, 500), draws=5)
    with_summary(regression(family, 500))
    peer, trace = timed(lambda: by_nutpie(regression(family, ROWS)))
    report(f"{family}: nutpie, seconds", peer)
    seconds, fit = timed(lambda: bma(regression(family, ROWS)))
    report(f"{family}: pb.bma over nutpie", seconds / peer, most=0.4)
    ours, theirs = flat(fit.traces["model"]), flat(trace)
    gaps = np.abs(ours.mean(axis=0) - theirs.mean(axis=0)) / theirs.std(axis=0)
    report(f"{family}: largest gap between means, in sd", gaps.max(), most=0.1)
    ratios = np.abs(np.log(ours.std(axis=0) / theirs.std(axis=0)))
    report(f"{family}: largest relative gap between sd", ratios.max(), most=0.1)
    whole, _ = timed(lambda: with_summary(regression(family, ROWS)))
    report(f"{family}: pb.fit with its summary over nutpie", whole / peer, most=1)
    for name, action, before in [("pb.bma", bma, seconds), ("pb.fit", with_summary, whole)]:
        taller, _ = timed(lambda: action(regression(family, 10 * ROWS)))  # noqa: B023
        report(f"{family}: {name} at ten times the rows, times as long", taller / before, most=10)
    report("peak memory so far, GB", peak_gigabytes(), most=2)


if __name__ == "__main__":
    for family in ("bernoulli", "poisson"):
        beside_nutpie(family)
