"""Large jobs on a local Dask cluster of two workers, over the same jobs on one core.

Name some jobs to run only those: `-classes -backtest`. `--small` cuts them to a fifth.
"""

import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import combinations
from typing import Any

import dask
import numpy as np
import pandas as pd
import pymc as pm
from common import QUIET, frame, report, timed
from distributed import Client, LocalCluster

import pacbayes_pymc as pb

SEEDED = {"random_seed": 1, **QUIET}
Job = Callable[..., Any]


def regression(table: pd.DataFrame, columns: tuple[str, ...]) -> pm.Model:
    """With Student's t for the noise, so that no closed form or shortcut applies."""
    with pm.Model() as model:
        mean = pm.Normal("a") + sum(pm.Normal(f"b_{x}") * pm.Data(x, table[x]) for x in columns)
        noise = {"nu": pm.Gamma("nu", 2, 0.1), "sigma": pm.HalfNormal("sigma", 2)}
        pm.StudentT("y", mu=mean, **noise, observed=table["y"], shape=mean.shape)
    return model


def simulated(rows: int, seed: int = 0) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, 5))
    return frame(x, x @ rng.normal([1, 0.5, 0, 0, 0], 0.1) + rng.standard_t(5, rows))


def subsets(table: pd.DataFrame, count: int) -> dict[str, pm.Model]:
    chosen = [own for size in range(1, 5) for own in combinations(table.columns[:5], size)]
    return {" + ".join(own): regression(table, own) for own in chosen[:count]}


def classes(fifths: int, entry: Job = pb.fit) -> Job:
    table = simulated(1000)
    models = subsets(table, 6 * fifths)

    def job(**options: Any) -> Any:
        fit = entry(models, table, **options)
        return fit.weights.tolist(), fit.log_normalizer.tolist(), fit.learning_rate

    return job


def backtest(fifths: int) -> Job:
    table = simulated(100 * fifths).rename_axis("t").reset_index()
    models = subsets(table.drop(columns="t"), 6)
    return lambda **options: pb.fit(models, table, order="t", **options).backtest.to_json()


def new_tasks(fifths: int) -> Job:
    past = [simulated(50, seed) for seed in range(4)]
    new = [simulated(50, 100 + seed) for seed in range(8 * fifths)]
    model = regression(past[0], ("x1", "x2"))
    prior = pb.learn_prior(model, past, **SEEDED)

    def job(**options: Any) -> Any:
        found = prior.certify(model, new, rows=10, **options)
        return found.risk_bound, found.empirical_risk, found.without_history.risk_bound

    return job


JOBS = {
    "bma": ("thirty PyMC classes, pb.bma", lambda fifths: classes(fifths, pb.bma)),
    "classes": ("thirty PyMC classes, pb.fit", classes),
    "backtest": ("a backtest of six PyMC classes", backtest),
    "tasks": ("prior.certify on 40 tasks", new_tasks),
}


@contextmanager
def one_core() -> Iterator[None]:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def measure(name: str, job: Job, twin: Job, client: Client) -> None:
    """The twin has models of its own, so that each builds its graphs."""

    def spent() -> np.ndarray:
        return np.array([time.process_time(), *client.run(time.process_time).values()])

    start = spent()
    with one_core():
        serial, expected = timed(lambda: job(**SEEDED))
    middle = spent()
    spread, found = timed(lambda: twin(executor=client.get_executor(), **SEEDED))
    here, *workers = spent() - middle
    assert found == expected, "The results differ."
    print(
        f"{name}: the same results. CPU seconds: {(middle - start)[0]:.1f} alone; "
        f"{here:.1f} in the client, and {workers[0]:.1f} and {workers[1]:.1f} in the workers"
    )
    report(f"{name}: {spread:.1f} s over {serial:.1f} s on one core", spread / serial, most=0.65)


def warm_up() -> None:
    """Import, and load what is compiled."""
    warnings.simplefilter("ignore")
    pb.bma(regression(simulated(20), ("x1",)), draws=20, **SEEDED)


if __name__ == "__main__":
    # Dask's default makes the C library return each large array's pages, which triples the time.
    dask.config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None})
    dask.config.set({"distributed.worker.profile.enabled": False})  # it needs a core's tenth
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster,
        Client(cluster) as client,
    ):
        warm_up()
        client.run(warm_up)
        for key in [word[1:] for word in sys.argv[1:] if word[1:] in JOBS] or JOBS:
            name, build = JOBS[key]
            fifths = 1 if "--small" in sys.argv else 5
            measure(name, build(fifths), build(fifths), client)
