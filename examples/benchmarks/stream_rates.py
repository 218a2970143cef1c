"""How many rows the online learners take in a second, beside River's linear models."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
from common import frame, report
from river import linear_model, preprocessing

import pacbayes_pymc as pb

# The rivals take turns, so that a busy moment of the machine slows them alike.
FIRST, TURN, TURNS = 10_000, 1000, 20
rng = np.random.default_rng(0)
x = rng.standard_normal((FIRST + TURN * (TURNS + 1), 10))
y = x @ rng.normal(0, 0.5, 10) + rng.standard_normal(len(x))
table = frame(x)
with_factor = table.iloc[:, :8].assign(group=rng.choice(["a", "b", "c"], len(x)))


def linear_class(labelled: bool) -> pm.Model:
    with pm.Model() as model:
        score = pm.Normal("level") + pm.Data("x", x[:2]) @ pm.Normal("beta", shape=10)
        if labelled:
            pm.Bernoulli("y", logit_p=score, observed=[0, 1])
        else:
            pm.Normal("y", score, pm.HalfNormal("sigma"), observed=[0.0, 1.0])
    return model


def row_by_row(learner: Any, data: Any, y: np.ndarray, predicting: bool = True) -> Callable:
    """Learn the first rows, which for `OnlineGibbs` take exact moves. Return the loop."""
    is_matrix = isinstance(data, np.ndarray)
    rows = [{"x": own} for own in data] if is_matrix else data.to_dict("records")
    pairs = list(zip(rows, y.tolist(), strict=True))

    def loop(part: slice) -> None:
        for row, response in pairs[part]:
            if predicting:
                learner.predict_one(row)
            learner.learn_one(row, response)

    if isinstance(learner, pb.OnlineGibbs):
        learner.learn_many({"x": data[:FIRST]} if is_matrix else data[:FIRST], y[:FIRST])
    else:
        loop(slice(FIRST))
    return loop


def rates(rivals: dict[str, Callable[[slice], Any]]) -> dict[str, float]:
    """Return rows for each second of CPU time. The first turn, which may compile, is free."""
    seconds = dict.fromkeys(rivals, 0.0)
    for first in range(FIRST, len(x), TURN):
        for name, rival in rivals.items():
            start = time.process_time()
            rival(slice(first, first + TURN))
            seconds[name] += (first > FIRST) * (time.process_time() - start)
    return {name: TURN * TURNS / own for name, own in seconds.items()}


def loops(labelled: bool) -> dict[str, float]:
    loss = pb.losses.ZeroOne() if labelled else pb.losses.ClippedSquared(3)
    peer = linear_model.LogisticRegression() if labelled else linear_model.LinearRegression()
    gibbs = partial(pb.OnlineGibbs, loss=loss, random_seed=0)
    rivals = {
        "River": (preprocessing.StandardScaler() | peer, table),
        "OnlineGradientDescent": (pb.OnlineGradientDescent(loss=loss), table),
        "OnlineDisintegrated": (pb.OnlineDisintegrated(loss=loss, random_seed=0), table),
        "OnlineGibbs, a PyMC class": (gibbs(linear_class(labelled)), x),
        "OnlineGibbs, a formula": (gibbs("y ~ ."), table),
        "OnlineGibbs, a factor": (gibbs("y ~ ."), with_factor),
    }
    return rates({name: row_by_row(*own, y > 0 if labelled else y) for name, own in rivals.items()})


for kind in ("numbers", "labels"):
    found = loops(kind == "labels")
    theirs = found.pop("River")
    report(f"{kind}, predict_one and learn_one: River with its scaler, rows a second", theirs)
    for name, rate in found.items():
        report(f"  {name}, over that", rate / theirs, least=0.2 if "Gibbs" in name else 0.8)
    slowing = found["OnlineGibbs, a formula"] / found["OnlineGibbs, a factor"]
    report("  time with a factor over that without", slowing, most=2)

loss = pb.losses.ClippedSquared(3)
single, whole = (pb.OnlineGibbs(linear_class(False), loss=loss, random_seed=0) for _ in range(2))
whole.learn_many({"x": x[:FIRST]}, y[:FIRST])
many = np.tile(x, (2, 1)) + rng.normal(0, 0.01, (2 * len(x), 10)), np.tile(y, 2)
linear = [pb.OnlineDisintegrated, pb.OnlineGradientDescent]
found = rates(
    {
        "River": row_by_row(linear_model.LinearRegression(), table, y, predicting=False),
        "one": row_by_row(single, x, y, predicting=False),
        "many": lambda part: whole.learn_many({"x": x[part]}, y[part]),
    }
    | {own.__name__: lambda _, own=own: own(loss=loss).learn_many(*many) for own in linear}
)
report("OnlineGibbs.learn_many, rows a second", found["many"])
report("OnlineGibbs.learn_one alone, rows a second", found["one"])
for own in linear:
    ratio = found[own.__name__] * len(many[1]) / TURN / found["River"]
    report(f"{own.__name__}.learn_many over River's learn_one, unscaled", ratio)
