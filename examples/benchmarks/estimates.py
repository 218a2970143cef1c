"""The intervals of `fit.estimate` under a wrong likelihood, and their width under a right one."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from common import QUIET, frame, report

import pacbayes_pymc as pb

SEEDS = range(300)
SLOPES = np.array([1.0, -1.0, 0.5, 0.0, 0.0, 0.0])
# A table, its true slopes, its class, and further arguments of the fit.
Case = tuple[pd.DataFrame, np.ndarray, pb.Subsets, dict[str, Any]]


def measurements(rows: int, noise: Callable[[np.ndarray], Any], rng: np.random.Generator) -> Case:
    x = rng.normal(size=(rows, len(SLOPES)))
    return frame(x, x @ SLOPES + noise(x) * rng.normal(size=rows)), SLOPES, pb.Subsets("y ~ ."), {}


def in_groups(rng: np.random.Generator) -> Case:
    """The first predictor and a part of the noise are shared by each group's eight rows."""
    groups = np.repeat(np.arange(30), 8)
    x = rng.normal(size=(len(groups), len(SLOPES)))
    x[:, 0] = rng.normal(size=30)[groups]
    y = x @ SLOPES + rng.normal(size=30)[groups] + rng.normal(size=len(groups))
    return frame(x, y), SLOPES, pb.Subsets("y ~ ."), {"groups": groups}


def counts(shape: float | None, rng: np.random.Generator) -> Case:
    x = rng.normal(size=(200, len(SLOPES)))
    mean = np.exp(1.5 + x @ SLOPES / 2) * (rng.gamma(shape, 1 / shape, len(x)) if shape else 1)
    return frame(x, rng.poisson(mean)), SLOPES / 2, pb.Subsets("y ~ .", family="poisson"), {}


WRONG = {
    "noise |x1|, 100 rows": partial(measurements, 100, lambda x: np.abs(x[:, 0])),
    "noise |x1|, 400 rows": partial(measurements, 400, lambda x: np.abs(x[:, 0])),
    "noise exp(x1 / 2), 100 rows": partial(measurements, 100, lambda x: np.exp(x[:, 0] / 2)),
    "30 groups": in_groups,
    "over-dispersed counts": partial(counts, 2.0),
}
RIGHT = {
    "right Gaussian, 100 rows": partial(measurements, 100, lambda x: 1.0),
    "right Gaussian, 400 rows": partial(measurements, 400, lambda x: 1.0),
    "right Poisson": partial(counts, None),
}


def intervals(make: Callable[[np.random.Generator], Case], method: Any) -> Iterator[np.ndarray]:
    """Yield whether each slope is covered, and the width of its interval."""
    for seed in SEEDS:
        table, slopes, own, options = make(np.random.default_rng(seed))
        fit = method(own, table, random_seed=seed, draws=500, chains=2, **QUIET, **options)
        found = fit.estimate("beta").table.loc["average"]
        covered = (found["lower"] <= slopes) & (slopes <= found["upper"])
        yield np.array([covered, found["upper"] - found["lower"]])


def main() -> None:
    for name, make in (WRONG | RIGHT).items():
        ours, classical = (np.mean(list(intervals(make, own)), axis=0) for own in (pb.fit, pb.bma))
        beside = f"(pb.bma {classical[0].min():.2f})"
        report(f"{name}: coverage of the worst slope {beside}", ours[0].min(), least=0.87)
        if name in RIGHT:
            ratio = ours[1].sum() / classical[1].sum()
            report(f"{name}: width over the posterior's", ratio, most=1.08)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
