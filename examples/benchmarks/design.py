"""Five chosen batches from a pool of ten times their size, against as many random rows."""

import warnings
from itertools import product

import numpy as np
import pandas as pd
from common import (
    CURVED,
    EXAMPLE_1,
    QUIET,
    correlated_rows,
    frame,
    linear_truth,
    peak_gigabytes,
    report,
    shared_folder,
    timed,
)

import pacbayes_pymc as pb

OPTIONS = {"draws": 250, "chains": 2, **QUIET}
warnings.simplefilter("ignore", pb.PacBayesWarning)  # early batches have very few rows


def errors(pool: pd.DataFrame, test: pd.DataFrame, seed: int, shares: list[float]) -> list[float]:
    """Return the test error from random rows, and then from chosen ones at each random share."""
    n = len(pool) // 10
    fits = [pb.fit("y ~ .", pool[:n], random_seed=seed, **OPTIONS)]
    for share in shares:
        options = {"batch_size": n // 5, "random_share": share, "random_seed": seed, **OPTIONS}
        fits.append(
            pb.sbs("y ~ .", pool.drop(columns="y"), lambda rows: pool["y"][rows.index], **options)
        )
    return [np.mean((fit.predict(test, None)["mean"] - test["y"]) ** 2) for fit in fits]


def simulated(
    truth: object, n: int, d: int, rho: float, sigma: float, shares: list[float]
) -> np.ndarray:
    found = []
    for seed in range(20 if d < 10 else 5):
        rng = np.random.default_rng([seed, n, d, int(10 * rho + sigma)])
        x, new = correlated_rows(rng, 10 * n, d, rho), correlated_rows(rng, 1000, d, rho)
        pool = frame(x, truth(x) + sigma * rng.standard_normal(len(x)))
        found.append(errors(pool, frame(new, truth(new)), seed, shares))
    means = np.mean(found, axis=0)
    return means[1:] / means[0]


ratios = []
for (model, (n, d, leading)), rho, sigma in product(EXAMPLE_1.items(), (0.0, 0.9), (1, 5)):
    ratios += [*simulated(linear_truth(leading), n, d, rho, sigma, [0.0])]
    report(f"Example 1, Model {model}, ρ = {rho}, σ = {sigma}", ratios[-1])
report("geometric mean", np.exp(np.mean(np.log(ratios))), most=0.55)

for name, truth in CURVED.items():
    print(
        f"Example 2, {name}, random share 0 and 0.5:",
        simulated(truth, 50, 8, 0.0, 1, [0.0, 0.5]).round(2),
    )
houses = (
    pd.read_csv(shared_folder() / "data" / "california.csv")
    .dropna()
    .rename(columns={"median_house_value": "y"})
)
shuffled = [houses.sample(frac=1, random_state=seed) for seed in range(20)]
means = np.mean(
    [errors(rows[:1000], rows[1000:], seed, [0.0, 0.5]) for seed, rows in enumerate(shuffled)],
    axis=0,
)
print("California, 100 rows, random share 0 and 0.5:", (means[1:] / means[0]).round(2))

for size in (100_000, 1_000_000):
    x = np.random.default_rng(0).standard_normal((size, 10))
    design = pb.SequentialDesign("y ~ .", frame(x), random_seed=0, **QUIET)
    first, rows = timed(design.ask)
    design.tell(rows.assign(y=rows["x1"] + rows["x2"] ** 2))
    print(f"pool of {size}: first ask {first:.2f} s, second {timed(design.ask)[0]:.2f} s")
report("peak memory, GB", peak_gigabytes(), most=2)
