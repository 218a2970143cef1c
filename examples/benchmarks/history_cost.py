"""The time and memory of learning a prior, and of a later fit under it, as the tasks grow."""

import numpy as np
import pandas as pd
from common import peak_gigabytes, report, timed
from tasks import SEEDED, regression, simulated

import pacbayes_pymc as pb


def learn(classes: object, tasks: pd.DataFrame, count: int) -> tuple[float, pb.MixturePrior]:
    return timed(
        lambda: pb.learn_prior(classes, tasks[tasks["task"] < count], task="task", **SEEDED)
    )


def later_fit(classes: object, rows: pd.DataFrame, prior: pb.MixturePrior) -> float:
    return timed(lambda: pb.fit(classes, rows, prior=prior, **SEEDED).summary())[0]


rng = np.random.default_rng(0)
families = rng.normal(0, 1.5, (3, 5))
old = simulated(rng, families, range(200), 50)
new = simulated(rng, families, range(1), 10)
columns = list(old.columns.drop(["task", "y"]))
kinds = {"PyMC": regression(columns, 0, 4), "formula": "y ~ " + "+".join(columns)}
for kind, classes in kinds.items():
    learn(classes, old, 3)  # builds the graphs
    few = learn(classes, old, 20)[0]
    many, prior = learn(classes, old, 200)
    report(f"{kind}: 200 tasks ({many:.1f} s) over 20 ({few:.1f} s)", many / few, most=15)
    report("  a later fit with its summary, seconds", later_fit(classes, new, prior))
report("peak memory, GB", peak_gigabytes())
