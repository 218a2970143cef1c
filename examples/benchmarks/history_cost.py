"""The time and memory of learning a prior, and of a later fit under it, as the tasks grow."""

import numpy as np
import pandas as pd
from common import peak_gigabytes, report, timed
from tasks import SEEDED, regression, schools, simulated

import pacbayes_pymc as pb


def learn(classes: object, tasks: pd.DataFrame) -> tuple[float, pb.MixturePrior]:
    return timed(lambda: pb.learn_prior(classes, tasks, task="task", **SEEDED))


def later_fit(classes: object, rows: pd.DataFrame, prior: pb.MixturePrior) -> float:
    return timed(lambda: pb.fit(classes, rows, prior=prior, **SEEDED).summary())[0]


rng = np.random.default_rng(0)
pupils, past = schools(rng)
model = regression(list(pupils.columns.drop(["task", "y"])), 0, 10)
pb.bma(model, pupils[:40], **SEEDED)  # builds the graphs, for both sides
each = timed(lambda: [pb.bma(model, rows, **SEEDED) for _, rows in pupils[past].groupby("task")])[0]
seconds = learn(model, pupils[past])[0]
report(
    f"80 schools: learning ({seconds:.1f} s) over each pb.bma ({each:.1f} s)",
    seconds / each,
    most=3,
)

families = rng.normal(0, 1.5, (3, 5))
old, new = simulated(rng, families, range(800), 50), simulated(rng, families, range(1), 10)
columns = list(old.columns.drop(["task", "y"]))
for kind, classes in {
    "PyMC": regression(columns, 0, 4),
    "formula": "y ~ " + "+".join(columns),
}.items():
    for count in (200, 800):
        seconds, prior = learn(classes, old[old["task"] < count])
        print(
            f"{kind}, {count} tasks: learning {seconds:.0f} s, a later fit "
            f"{later_fit(classes, new, prior):.1f} s, peak memory {peak_gigabytes():.2f} GB",
            flush=True,
        )
