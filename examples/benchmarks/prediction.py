"""The default `pb.fit` against BAS, paired by seed over 21 settings.

BAS's errors come from the folder of public files. Without it, BAS is run on the simulated settings.
"""

import sys
from itertools import product

import numpy as np
import pandas as pd
from common import (
    CURVED,
    EXAMPLE_1,
    QUIET,
    correlated_rows,
    frame,
    has_shared_folder,
    in_r,
    linear_truth,
    r_has,
    report,
    shared_folder,
)

import pacbayes_pymc as pb

SEEDS = 10
REAL = {
    "bgs": ("bgs_boys.csv", "HT18 ~ WT2 + HT2 + WT9 + HT9 + LG9 + ST18"),
    "bardet": ("bardet.csv", "TRIM32 ~ ."),
}


def problem(setting: str, seed: int) -> tuple[str, pd.DataFrame, pd.DataFrame]:
    """Return the formula, the training rows, and test rows with what they should predict."""
    rng = np.random.default_rng(seed)
    if setting in REAL:
        data = pd.read_csv(shared_folder() / "data" / REAL[setting][0])
        order = rng.permutation(len(data))
        return REAL[setting][1], data.iloc[order[10:]], data.iloc[order[:10]]
    example, *parts = setting.split("_")
    if example == "ex1":
        n, d, leading = EXAMPLE_1[int(parts[0][1:])]
        truth, rho, sigma = linear_truth(leading), float(parts[1][3:]), float(parts[2][1:])
    elif example == "ex2":
        n, d, truth, rho, sigma = 50, 8, CURVED[parts[0]], 0.0, 1.0
    else:
        n, d, truth, rho, sigma = 20, 10, linear_truth([1, -1, 0, 0, 0.5]), 0.0, float(parts[0][1:])
    x, noise = correlated_rows(rng, n, d, rho), rng.standard_normal(n)
    new = correlated_rows(rng, 1000, d, rho)
    return "y ~ .", frame(x, truth(x) + sigma * noise), frame(new, truth(new))


def errors(setting: str, seed: int) -> tuple[float, float]:
    """Return our error, and that of the training mean, which checks that the data are the same."""
    formula, train, test = problem(setting, seed)
    fit, response = pb.fit(formula, train, random_seed=seed, **QUIET), formula.split()[0]
    ours = np.mean((fit.predict(test, prob=None)["mean"] - test[response]) ** 2)
    return ours, np.mean((train[response].mean() - test[response]) ** 2)


def by_bas(setting: str, seed: int) -> float:
    """Under Zellner–Siow's prior, with at most n/2 terms if there are as many columns as rows."""
    _, train, test = problem(setting, seed)
    n, d = len(train), train.shape[1] - 1
    prior = f"tr.beta.binomial(1, 1, {n // 2})" if d >= n else "beta.binomial(1, 1)"
    search = "method='MCMC', MCMC.iterations=20000" if d > 15 else "method='BAS'"
    code = (
        f"library(BAS); set.seed({seed}); f <- bas.lm(y ~ ., d, prior='JZS', modelprior={prior}, "
        f"{search}); b <- coef(f)$postmean; x <- scale(new[names(new) != 'y'], f$mean.x, FALSE); "
        "cat(b[1] + x %*% b[-1])"
    )
    return float(np.mean((in_r(code, d=train, new=test) - test["y"]) ** 2))


def peer_errors() -> pd.DataFrame:
    if has_shared_folder():
        return pd.read_csv(shared_folder() / "reference" / "peer_errors.csv")
    if not r_has("BAS"):
        sys.exit()
    settings = [f"ex1_m{m}_rho{r}_s{s}" for m, r, s in product(EXAMPLE_1, (0, 0.9), (1, 5))]
    settings += [f"ex2_{name}" for name in CURVED] + [f"ex3_s{s}" for s in range(1, 6)]
    rows = [(*own, by_bas(*own)) for own in product(settings, range(SEEDS))]
    return pd.DataFrame(rows, columns=["setting", "seed", "bas"])


if __name__ == "__main__":
    ratios = {}
    for setting, peers in peer_errors().groupby("setting"):
        ours, plain = np.array([errors(setting, seed) for seed in peers["seed"]]).T
        np.testing.assert_allclose(plain, peers.get("mean", plain), rtol=1e-4)
        ratios[setting] = ours.mean() / peers["bas"].mean()
        report(f"{setting}, {len(peers)} seeds", ratios[setting])
    report("geometric mean", np.exp(np.mean(np.log(list(ratios.values())))), most=0.94)
    report("worst setting", max(ratios.values()), most=1.25)
