"""The default `pb.fit` against BAS's recorded errors, paired by seed over 21 settings."""

import numpy as np
import pandas as pd
from common import (
    CURVED,
    EXAMPLE_1,
    QUIET,
    correlated_rows,
    frame,
    linear_truth,
    report,
    shared_folder,
)

import pacbayes_pymc as pb

SHARED = shared_folder()
REAL = {
    "bgs": ("bgs_boys.csv", "HT18 ~ WT2 + HT2 + WT9 + HT9 + LG9 + ST18"),
    "bardet": ("bardet.csv", "TRIM32 ~ ."),
}


def problem(setting: str, seed: int) -> tuple[str, pd.DataFrame, pd.DataFrame]:
    """Return the formula, the training rows, and test rows with what they should predict."""
    rng = np.random.default_rng(seed)
    if setting in REAL:
        data = pd.read_csv(SHARED / "data" / REAL[setting][0])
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


if __name__ == "__main__":
    ratios = {}
    for setting, peers in pd.read_csv(SHARED / "reference" / "peer_errors.csv").groupby("setting"):
        ours, plain = np.array([errors(setting, seed) for seed in peers["seed"]]).T
        np.testing.assert_allclose(plain, peers["mean"], rtol=1e-4)
        ratios[setting] = ours.mean() / peers["bas"].mean()
        report(f"{setting}, {len(peers)} seeds", ratios[setting])
    report("geometric mean", np.exp(np.mean(np.log(list(ratios.values())))), most=0.94)
    report("worst setting", max(ratios.values()), most=1.25)
