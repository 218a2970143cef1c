"""Online learners beside River's linear models, which the `benchmarks` extra installs."""

import tracemalloc

import numpy as np
import pandas as pd
import pymc as pm
from common import report, timed
from river import linear_model
from sklearn.datasets import load_breast_cancer
from tables import california, pima

import pacbayes_pymc as pb


def linear_class(d: int, labelled: bool) -> pm.Model:
    with pm.Model() as model:
        score = pm.Normal("intercept") + pm.Data("x", np.zeros((2, d))) @ pm.Normal("beta", shape=d)
        if labelled:
            pm.Bernoulli("y", logit_p=score, observed=[0, 1])
        else:
            pm.Normal("y", score, pm.HalfNormal("sigma"), observed=[0.0, 1.0])
    return model


def by_the_past(values: np.ndarray) -> np.ndarray:
    """Standardise each row by the rows before it, and drop the first 20."""
    past = pd.DataFrame(values).expanding()
    scaled = (values - past.mean().shift().to_numpy()) / past.std().shift().replace(0, 1).to_numpy()
    return np.clip(scaled[20:], -10, 10)


def progressive(x: np.ndarray, y: np.ndarray, seed: int, forgetting: float) -> dict[str, float]:
    """Return each learner's error rate, or its squared error."""
    labelled = y.dtype == bool
    loss = pb.losses.ZeroOne() if labelled else pb.losses.Squared(-50, 50)
    ours = {
        "Gibbs": pb.OnlineGibbs(
            linear_class(x.shape[1], labelled), loss=loss, forgetting=forgetting, random_seed=seed
        ),
        "OPBD": pb.OnlineDisintegrated(loss=loss, random_seed=seed),
        "OGD": pb.OnlineGradientDescent(loss=loss),
    }
    found = {}
    for name, learner in ours.items():
        learner.learn_many({"x": x} if name == "Gibbs" else x, y)
        found[name] = learner.certificate.empirical_risk * (1 if labelled else 100**2)
    river, total = (
        linear_model.LogisticRegression() if labelled else linear_model.LinearRegression(),
        0.0,
    )
    for row, response in zip(map(dict, map(enumerate, x.tolist())), y.tolist(), strict=True):
        total += (np.clip(float(river.predict_one(row)), -50, 50) - response) ** 2
        river.learn_one(row, response)
    return found | {"River": total / len(y)}


def contest(
    name: str, streams: list[tuple[np.ndarray, np.ndarray]], forgetting: float = 0.0
) -> None:
    means = pd.DataFrame(
        [progressive(x, y, seed, forgetting) for seed, (x, y) in enumerate(streams)]
    ).mean()
    report(
        f"{name} {means.round(4).to_dict()}: Gibbs over the best other",
        means["Gibbs"] / means[1:].min(),
        most=1.02,
    )


def scaled(table: pd.DataFrame, labelled: bool) -> tuple[np.ndarray, np.ndarray]:
    values = by_the_past(table.to_numpy(float))
    return values[:, :-1], table.iloc[20:, -1].to_numpy(bool) if labelled else values[:, -1]


def drifting(seed: int, n: int = 10_000) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    x, beta = rng.standard_normal((n, 10)), np.repeat(rng.normal(0, 0.5, (5, 10)), n // 5, axis=0)
    return x, (x * beta).sum(axis=1) + rng.standard_normal(n)


houses = california()
for name, table in [
    ("breast cancer", load_breast_cancer(as_frame=True).frame),
    ("Pima", pima()),
]:
    contest(name, [scaled(table.sample(frac=1, random_state=seed), True) for seed in range(5)])
shuffled = [scaled(houses.sample(frac=1, random_state=seed), False) for seed in range(2)]
contest("California, shuffled", shuffled)
contest("California, in the file's order", [scaled(houses, False)])
contest("abrupt drift, forgetting 0.01", [drifting(seed) for seed in range(3)], 0.01)

learner = pb.OnlineGibbs(linear_class(8, False), random_seed=0)
learner.learn_many({"x": shuffled[0][0]}, shuffled[0][1])
report(
    "California, certificate less observed loss",
    learner.certificate.risk_bound - learner.certificate.empirical_risk,
    most=0.05,
)

x, y = (values[:200_000] for values in drifting(0, 1_000_000))
learner = pb.OnlineGibbs(linear_class(10, False), random_seed=0)
learner.learn_many({"x": x[:10_000]}, y[:10_000])  # the first rows take exact moves
tracemalloc.start()
for part in range(1, 6):
    seconds = timed(lambda: learner.learn_many({"x": x}, y))[0]
    held = tracemalloc.get_traced_memory()[0] / 1e6
    print(f"{200_000 * part} rows: {held:.2f} MB held, {200_000 / seconds:.0f} rows a second")
