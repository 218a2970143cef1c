"""Five chosen batches of ten rows from a pool of up to 500, against 50 random rows.

Name parts to run only those: -real -labels -example1 -example2 -pool.
Add -volatility for the published rule.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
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
    timed,
)
from tables import LABELS, REGRESSIONS

import pacbayes_pymc as pb

OPTIONS = {"draws": 250, "chains": 2, **QUIET}
STRATEGY = "volatility" if "-volatility" in sys.argv else "robust"
PARTS = {word[1:] for word in sys.argv[1:] if word.startswith("-")} - {"volatility"}
REPEATS = 20
# Random rows are cheap to fit, so their error is a mean over so many choices from each pool.
RANDOM_CHOICES = 4
Problem = tuple[pd.DataFrame, pd.DataFrame]


def ratio(problems: Iterator[Problem], family: str = "gaussian") -> float:
    """Return the mean test error from chosen rows over that from random ones."""
    subsets = pb.Subsets("y ~ .", family=family)
    found = []
    for seed, (pool, test) in enumerate(problems):
        options = {"random_seed": seed, **OPTIONS}
        measure = pool["y"].reindex
        chosen = pb.sbs(
            subsets,
            pool.drop(columns="y"),
            lambda rows, measure=measure: measure(rows.index),
            strategy=STRATEGY,
            **options,
        )
        random = [pb.fit(subsets, pool[50 * k :][:50], **options) for k in range(RANDOM_CHOICES)]
        means = [fit.predict(test, None) for fit in (chosen, *random)]
        found.append(
            [np.mean((own.get("mean", own.iloc[:, -1]) - test["y"]) ** 2) for own in means]
        )
    errors = np.mean(found, axis=0)
    return errors[0] / errors[1:].mean()


def splits(table: pd.DataFrame) -> Iterator[Problem]:
    size = min(500, 2 * len(table) // 3)
    for seed in range(REPEATS):
        rows = table.sample(frac=1, random_state=seed)
        yield rows[:size], rows[size:][:3000]


def simulated(truth: Callable, d: int, rho: float, sigma: float) -> Iterator[Problem]:
    for seed in range(REPEATS):
        rng = np.random.default_rng([seed, d, int(10 * rho + sigma)])
        x, new = correlated_rows(rng, 500, d, rho), correlated_rows(rng, 1000, d, rho)
        yield frame(x, truth(x) + sigma * rng.standard_normal(len(x))), frame(new, truth(new))


def together(ratios: Iterator[tuple[str, float]], most: float | None = None) -> None:
    logs = []
    for name, value in ratios:
        report(name, value)
        logs.append(np.log(value))
    report("geometric mean", np.exp(np.mean(logs)), most=most)


def large_pools() -> None:
    for size in (100_000, 1_000_000):
        x = np.random.default_rng(0).standard_normal((size, 10))
        design = pb.SequentialDesign("y ~ .", frame(x), strategy=STRATEGY, random_seed=0, **QUIET)
        first, rows = timed(design.ask)
        design.tell(rows.assign(y=rows["x1"] + rows["x2"] ** 2))
        print(f"pool of {size}: first ask {first:.2f} s, second {timed(design.ask)[0]:.2f} s")
    report("peak memory, GB", peak_gigabytes(), most=2)


if __name__ == "__main__":
    warnings.simplefilter("ignore", pb.PacBayesWarning)  # early batches have very few rows
    if "real" in PARTS or not PARTS:
        together(((name, ratio(splits(load()))) for name, load in REGRESSIONS.items()), 0.96)
    if "labels" in PARTS or not PARTS:
        together((name, ratio(splits(load()), "binomial")) for name, load in LABELS.items())
    if "example1" in PARTS or not PARTS:
        _, d, leading = EXAMPLE_1[1]
        settings = product((0.0, 0.9), (1, 5))
        truth = linear_truth(leading)
        together(
            ((f"Example 1, ρ, σ = {own}", ratio(simulated(truth, d, *own))) for own in settings),
            0.6,
        )
    if "example2" in PARTS or not PARTS:
        for name, truth in CURVED.items():
            report(f"Example 2, {name}", ratio(simulated(truth, 8, 0.0, 1)), most=1)
    if "pool" in PARTS or not PARTS:
        large_pools()
