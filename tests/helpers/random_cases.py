"""Small random problems, each with a twin in another row order and in other units."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pacbayes_pymc as pb

LOSSES = pb.losses
DTYPES = ["float64", "float32", "Float64", "int64", "int16", "Int32", "object"]
LABELS = [(0, 1), (False, True), ("no", "yes"), (1, 2)]
# Powers of ten, since an automatic scale lies on a grid that only these leave in place.
UNITS = [1e-6, 1e-3, 0.1, 100.0, 1e5]


@dataclass(frozen=True)
class Problem:
    """Arguments of `pb.fit`. The response is `shift` + `unit` times that of the plain problem."""

    classes: Any
    data: pd.DataFrame
    options: dict
    unit: float = 1.0
    shift: float = 0.0


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


@cache
def regression(family, columns):
    """The units are data of the model, so that its priors can follow those of the rows."""
    with pm.Model() as model:
        units = pm.Data("units", np.ones(6))
        linear = pm.Normal("level", 0, 2)
        for place, name in enumerate(columns):
            column = pm.Data(name, np.zeros(3)) / units[place]
            linear += pm.Normal(f"slope_{name}", 0, 0.2) * column
        observed = pm.Data("y_data", np.zeros(3, float if family == "gaussian" else int))
        if family == "gaussian":
            noise = units[-1] * pm.HalfNormal("sigma", 2)
            pm.Normal("y", units[-1] * linear, noise, observed=observed)
        elif family == "binomial":
            pm.Bernoulli("y", logit_p=linear, observed=observed)
        else:
            pm.Poisson("y", pm.math.exp(linear), observed=observed)
    return model


class Case:
    """All that one seed decides."""

    def __init__(self, seed):
        self.seed = seed
        self.rng = rng = np.random.default_rng(seed)
        self.kind = pick(rng, ["formula"] * 4 + ["two formulas", "pymc", "pymc", "estimator"])
        self.family = pick(rng, ["gaussian", "gaussian", "binomial", "poisson"])
        self.rows = pick(rng, [2, 3, 4, 6, 12, 25, 25, 40, 40, 60, 60, 120])
        self.columns = tuple("abcde"[: rng.integers(1, 3 if self.kind == "pymc" else 6)])
        self.table = self._table()
        self.dtypes = {name: pick(rng, DTYPES) for name in self.columns}
        self.labels = pick(rng, LABELS)
        self.subsets = self._subsets()
        self.options = self._options()
        self.loss = self._loss()

    def __repr__(self):
        shown = ("seed", "kind", "family", "rows", "dtypes", "labels", "subsets", "options", "loss")
        return repr({name: getattr(self, name) for name in shown})

    def _table(self):
        """Predictors are small whole numbers, which every dtype holds exactly."""
        rng = self.rng
        x = np.round(
            rng.normal(0, 8, (self.rows, len(self.columns))) + rng.normal(0, 4, (self.rows, 1))
        )
        linear = x @ (rng.normal(0, 0.06, x.shape[1]) * (rng.random(x.shape[1]) < 0.6))
        responses = {
            "gaussian": linear + pick(rng, [0.1, 1.0]) * rng.standard_t(5, self.rows),
            "binomial": rng.binomial(1, special.expit(2 * linear)),
            "poisson": rng.poisson(np.exp(1 + linear / 2)),
        }
        table = pd.DataFrame(x, columns=self.columns).assign(y=responses[self.family])
        if "formula" in self.kind and self.rows >= 25 and rng.random() < 0.3:
            table["group"] = rng.permutation(np.resize(["u", "v", "w"], self.rows))
        return table

    def _subsets(self):
        rng = self.rng
        if "formula" not in self.kind:
            return {}
        restriction = [{}, {}, {"candidates": "nested"}, {"max_terms": 2}, {"always": "a"}]
        return {
            "coefficient_prior": pick(rng, ["independent"] * 3 + ["g", "hyper-g", "zellner-siow"]),
            "model_prior": pick(rng, ["beta-binomial", "uniform", 0.3]),
            **pick(rng, restriction),
        }

    def _options(self):
        rng = self.rng
        return {
            "temper": pick(rng, ["likelihood", "likelihood", "loss"]),
            "learning_rate": pick(rng, ["auto", "auto", "bound", 1.0, 1.0, 0.5, 0.1, 2.0]),
            "bound": pick(rng, ["kl", "catoni", "pinsker", "mcallester"]),
        }

    def _loss(self):
        if self.family == "binomial":
            return pick(self.rng, [LOSSES.ZeroOne, LOSSES.Brier, LOSSES.Hinge, LOSSES.BoundedLog])()
        return pick(self.rng, [LOSSES.ClippedSquared, LOSSES.ClippedAbsolute])()

    def _classes(self, units):
        if self.kind == "pymc":
            models = {"all": regression(self.family, self.columns)}
            if len(self.columns) > 1:
                models["first"] = regression(self.family, self.columns[:1])
            for model in models.values():
                pm.set_data({"units": units}, model=model)
            return models
        if self.kind == "estimator":
            last = LogisticRegression() if self.family == "binomial" else Ridge()
            return pb.Estimator(make_pipeline(StandardScaler(), last))
        every = pb.Subsets("y ~ .", family=self.family, **self.subsets)
        if self.kind == "formula":
            return every
        return {"every": every, "one": pb.Subsets("y ~ a", family=self.family)}

    def _labelled(self, table):
        if self.family != "binomial":
            return table
        return table.assign(y=np.array(self.labels)[table["y"]])

    def plain(self):
        """Return the problem in the drawn dtypes."""
        data = self._labelled(self.table).astype(self.dtypes)
        return Problem(self._classes(np.ones(6)), data, {**self.options, "loss": self.loss})

    def twin(self, fit):
        """Return it shuffled and in other units, with the choices that `fit` made."""
        rng = np.random.default_rng([self.seed, 1])
        units = rng.choice(UNITS, 6)
        unit = units[-1] if self.family == "gaussian" else 1.0
        shift = 1000 * unit * (self.family == "gaussian" and self.kind != "pymc")
        data = self._labelled(self.table).copy()
        data[list(self.columns)] *= units[: len(self.columns)]
        loss = fit.loss
        if self.family == "gaussian":
            data["y"] = shift + unit * data["y"]
            loss = type(loss)(unit * loss.scale)
        # An estimator holds back rows by their position, so another order is another problem.
        if self.kind != "estimator":
            data = data.iloc[rng.permutation(self.rows)]
        options = {**self.options, "learning_rate": fit.learning_rate, "loss": loss}
        return Problem(self._classes(units), data, options, unit, shift)
