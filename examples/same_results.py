"""Show that a change to the code changes no result.

    python examples/same_results.py before.json    # records, if the file does not exist
    python examples/same_results.py before.json    # after the change: compares

Every entry point runs with a fixed seed. A sampler amplifies the last digit of a sum, so a record
holds only for the machine and the libraries that made it. Further arguments name the cases to run.
"""

import json
import pickle
import sys
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import bambi
import numpy as np
import pandas as pd
import pymc as pm
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPRegressor

import pacbayes_pymc as pb

SEEDED = {"random_seed": 1, "progressbar": False}
SMALL = SEEDED | {"draws": 100, "chains": 2}
# Sums may be taken in another order.
TOLERANCE = 1e-9

Results = dict[str, object]


def rows(n: int, seed: int = 0, columns: int = 3) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n, columns))).add_prefix("x")
    return table.assign(y=1 + table["x0"] + 0.4 * table["x1"] + rng.normal(size=n))


def labels(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(y=(table["y"] > 1).astype(int))


def counts(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(y=np.exp(table["y"] / 2).round())


def with_factor(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(g=np.resize(["a", "b", "c"], len(table)))


def regression(names: list[str], kind: str = "normal") -> pm.Model:
    table = rows(30, 9, 14)
    with pm.Model() as model:
        slopes = pm.Normal("slopes", shape=len(names))
        if kind == "indicators":
            slopes = slopes * pm.Bernoulli("on", 0.5, shape=len(names))
        if kind == "constrained":
            pm.Potential("positive", pm.math.switch(slopes[0] > 0, 0.0, -np.inf))
        terms = [slopes[j] * pm.Data(name, table[name]) for j, name in enumerate(names)]
        mean = pm.Normal("intercept", 0, 3) + sum(terms)
        if kind == "logistic":
            pm.Bernoulli("y", logit_p=mean, observed=pm.Data("seen", labels(table)["y"]))
        else:
            pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=pm.Data("seen", table["y"]))
    return model


def with_sites(table: pd.DataFrame, sites: int = 12) -> pd.DataFrame:
    site = np.random.default_rng(len(table)).integers(sites, size=len(table))
    return table.assign(site=site, y=table["y"] + np.sin(site))


def hierarchy(table: pd.DataFrame) -> pm.Model:
    with pm.Model(coords={"place": range(12)}) as model:
        effects = pm.Normal("effects", 0, pm.HalfNormal("spread"), dims="place")
        line = pm.Normal("intercept") + pm.Normal("slope") * pm.Data("x0", table["x0"])
        mean = line + effects[pm.Data("site", table["site"])]
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=pm.Data("seen", table["y"]))
    return model


def two_components() -> pm.Model:
    with pm.Model() as model:
        y = np.random.default_rng(0).normal(np.resize([-3, 3], 40))
        pm.NormalMixture("y", [0.5, 0.5], pm.Normal("centres", 0, 4, shape=2), 1, observed=y)
    return model


DATA, FRESH = rows(60), rows(25, 1)
LINES = {"one": regression(["x0"]), "two": regression(["x0", "x1"])}
RIDGE = pb.Estimator(Ridge(), {"alpha": pm.LogNormal.dist(1, 2)}, trainings=5)


def of_fit(fit: pb.Fit, classes: object, fresh: pd.DataFrame = FRESH) -> Results:
    found = {
        "summary": fit.summary(),
        "weights": fit.weights,
        "ln Z": fit.log_normalizer,
        "bound": fit.certificate and fit.certificate.risk_bound,
        "path": fit.path,
        "predict": fit.predict(fresh),
        "training": fit.predict(prob=None),
        "risk": fit.risk(fresh),
        "idata": fit.idata.posterior_predictive["y"].to_numpy()[:, :5],
    }
    for name, read in {
        "holdout": lambda: str(fit.certify(fresh)),
        "loo": lambda: fit.loo().pointwise,
        "coefficients": lambda: fit.coefficients,
        "models": fit.top_models,
        "components": lambda: fit.component_weights,
    }.items():
        try:
            found[name] = read()
        except pb.PacBayesError as error:
            found[name] = str(error)
    for name, trace in fit.traces.items():
        found[f"trace {name}"] = {key: x.to_numpy()[:, :5] for key, x in trace.posterior.items()}
    with tempfile.TemporaryDirectory() as folder:
        fit.save(path := Path(folder) / "fit.nc")
        found["loaded"] = pb.load(path).summary()
        found["rebound"] = pb.load(path, classes, loss=fit.loss).predict(fresh)
    found["pickled"] = pickle.loads(pickle.dumps(fit)).predict(fresh[:3])
    return found


def fitted(
    classes: object, data: pd.DataFrame = DATA, fresh: pd.DataFrame = FRESH, **options: object
) -> Results:
    return of_fit(pb.fit(classes, data, **SMALL | options), classes, fresh)


def in_threads() -> Results:
    with ThreadPoolExecutor(2) as executor:
        return fitted(LINES, executor=executor, learning_rate=1)


def with_history(classes: object, change: object = pd.DataFrame, **options: object) -> Results:
    tasks = [change(rows(30, seed)) for seed in range(10, 13)]
    prior = pb.learn_prior(classes, tasks, splits=2, **SEEDED)
    with tempfile.TemporaryDirectory() as folder:
        prior.save(path := Path(folder) / "prior.nc")
        loaded = pb.MixturePrior.load(path)
    return {
        "weights": prior.weights,
        "classes": prior.class_weights,
        "fit": fitted(classes, change(DATA[:20]), change(FRESH), prior=loaded, **options),
        "own rows": pb.bma(classes, tasks[0], prior=prior, **SMALL).summary(),
    }


def from_traces() -> Results:
    model = LINES["two"]
    past = pb.bma(model, rows(40, 5), **SMALL)
    prior = pb.MixturePrior.from_traces([past, past.traces["model"]], model)
    applied = prior.apply(model)
    stream = pb.OnlineGibbs(model, prior=prior, particles=50, random_seed=1)
    stream.learn_many(FRESH, FRESH["y"])
    return {
        "fit": pb.bma(model, DATA, prior=prior, **SMALL).summary(),
        "applied": pb.bma(applied, DATA, **SMALL).summary(),
        "stream": repr(stream),
    }


def generated_models() -> Results:
    found = {}
    for family, change in {"gaussian": pd.DataFrame, "binomial": labels, "poisson": counts}.items():
        model = pb.Subsets("y ~ x0 + x1", family=family).to_pymc(change(DATA))
        found[family] = pb.bma(model, change(FRESH), **SMALL | {"chains": 1}).summary()
    joint = pb.joint_model(LINES, DATA, learning_rate=0.5)
    return found | {"joint": joint.point_logps(round_vals=12)}


def certified() -> Results:
    model = LINES["two"]
    trace = pb.bma(model, **SMALL).traces["model"]
    loss = pb.losses.ClippedSquared(3)
    models = {"plain": model, "rate": pb.temper(model, 0.5), "loss": pb.temper(model, 3, loss)}
    return {name: pb.certify(trace, own, **SMALL).summary() for name, own in models.items()}


def of_traces() -> Results:
    fit = pb.from_traces(dict(pb.bma(LINES, **SMALL).traces), LINES, random_seed=1)
    return {"summary": fit.summary(), "predict": fit.predict(FRESH)}


def from_estimates() -> Results:
    prior = pb.MixturePrior.from_estimates([0.8, 1.1, 1.3], [0.2, 0.3, 0.2], LINES["one"], "slopes")
    return {
        "fit": pb.bma(LINES["one"], DATA, prior=prior, **SMALL).summary(),
        "described": prior.summary(),
        "worth": prior.effective_rows(LINES["one"]),
    }


def designed(classes: object, **options: object) -> Results:
    pool = rows(120, 2)
    fit = pb.sbs(
        classes, pool.drop(columns="y"), lambda x: pool["y"][x.index], batches=3, **SMALL | options
    )
    with tempfile.TemporaryDirectory() as folder:
        fit.design.save(path := Path(folder) / "design.nc")
        asked = pb.SequentialDesign.load(path, classes).ask()
    return {"history": fit.design.history, "asked": asked, "fit": of_fit(fit, classes)}


def streamed(learner: object, classes: object = None, table: pd.DataFrame | None = None) -> Results:
    table = rows(260, 3) if table is None else table
    x, y = table.drop(columns="y"), table["y"]
    learner.learn_many(x[:250], y[:250])
    with tempfile.TemporaryDirectory() as folder:
        learner.save(path := Path(folder) / "learner.nc")
        learner = type(learner).load(path, classes)
    for row in range(250, 260):
        learner.learn_one(x.iloc[row].to_dict(), y[row])
    return {
        "text": repr(learner) + str(learner.training_certificate),
        "history": learner.history,
        "prediction": learner.predict_one(x.iloc[0].to_dict()),
        "regret": learner.regret(x[:120], y[:120]),
    }


def wrappers() -> Results:
    x = DATA.drop(columns="y")
    regressor = pb.PACBayesRegressor(random_state=1).fit(x, DATA["y"])
    classifier = pb.PACBayesClassifier(draws=50, random_state=1).fit(x, DATA["y"] > 1)
    return {
        "numbers": regressor.predict(x),
        "labels": classifier.predict_proba(x),
        "certificates": [str(regressor.certificate_), str(classifier.certificate_)],
    }


def subsets(formula: str = "y ~ .", **options: object) -> pb.Subsets:
    return pb.Subsets(formula, **options)


BY_BOUND = {"temper": "loss", "learning_rate": "bound"}
STACKED = {"weighting": "stacking"}
SITES = with_sites(DATA)
MIXED = bambi.Model("y ~ x0 + (1 | site)", SITES)
SQUARED = pb.losses.ClippedSquared()
NETWORK = pb.Estimator(MLPRegressor(hidden_layer_sizes=3, max_iter=20), trainings=3)
CASES = {
    "pymc": lambda: fitted(LINES, class_weights=[1, 2]),
    "pymc in threads": in_threads,
    "pymc by the bound": lambda: fitted(LINES, **BY_BOUND),
    "pymc with gradients": lambda: fitted(
        regression([f"x{j}" for j in range(13)]), rows(60, 0, 13), rows(9, 1, 13), learning_rate=1
    ),
    "pymc with indicators": lambda: fitted(regression(["x0", "x1"], "indicators"), learning_rate=1),
    "pymc with a constraint": lambda: fitted(regression(["x0"], "constrained"), bound="catoni"),
    "pymc labels": lambda: fitted(regression(["x0"], "logistic"), labels(DATA), labels(FRESH)),
    "both kinds": lambda: fitted(LINES | {"terms": "y ~ .", "few": "y ~ x0"}),
    "copies": lambda: fitted("y ~ .", pd.concat([DATA, DATA[:9]], ignore_index=True)),
    "formula": lambda: fitted("y ~ x0 * g + scale(x1)", with_factor(DATA), with_factor(FRESH)),
    "groups": lambda: fitted(hierarchy(SITES), SITES, with_sites(FRESH), groups="site"),
    "nuts": lambda: fitted(hierarchy(SITES), SITES, with_sites(FRESH), engine="nuts"),
    "bambi": lambda: fitted(MIXED, SITES, with_sites(FRESH)),
    "modes": lambda: {"summary": pb.bma(two_components(), **SMALL).summary()},
    "stacked": lambda: fitted({"a": "y ~ x0", "b": regression(["x1"]), "c": RIDGE}, **STACKED),
    "rounded": lambda: fitted(
        {"normal": "y ~ x0", "poisson": subsets("y ~ x0", family="poisson")},
        counts(DATA),
        counts(FRESH),
    ),
    "offset": lambda: fitted(
        subsets("y ~ x0 + offset(x1)", family="negative-binomial"), counts(DATA), counts(FRESH)
    ),
    "sorted by time": lambda: fitted("y ~ x0", DATA.assign(y=DATA["y"].cumsum())),
    "formula searched": lambda: fitted("y ~ .", rows(50, 0, 28), rows(9, 1, 28)),
    "formula by the bound": lambda: fitted("y ~ .", **BY_BOUND),
    "formula by a loss": lambda: fitted("y ~ .", temper="loss", loss=pb.losses.Squared(-9, 9)),
    "formula by a function": lambda: fitted(
        "y ~ x0",
        temper="loss",
        learning_rate=2,
        loss=pb.losses.Custom(lambda a, b: np.tanh(abs(a - b)), 1),
        draws=20,
    ),
    **{
        f"formula under {prior}": lambda prior=prior: fitted(subsets(coefficient_prior=prior))
        for prior in ("g", "hyper-g", "zellner-siow", "bic")
    },
    "binomial": lambda: fitted(subsets(family="binomial"), labels(DATA), labels(FRESH)),
    "binomial by a loss": lambda: fitted(
        subsets(family="binomial", coefficient_prior="g"),
        labels(DATA),
        labels(FRESH),
        temper="loss",
        loss=pb.losses.BoundedLog(),
    ),
    "poisson": lambda: fitted(
        subsets(family="poisson", coefficient_prior="g"), counts(DATA), counts(FRESH)
    ),
    "estimator": lambda: fitted({"ridge": RIDGE, "plain": pb.Estimator(Ridge())}),
    "estimator of labels": lambda: fitted(
        pb.Estimator(LogisticRegression(), {"C": [0.1, 1]}), labels(DATA), labels(FRESH), **BY_BOUND
    ),
    "history of pymc": lambda: with_history(LINES["one"], learning_rate=1),
    "history of a formula": lambda: with_history("y ~ ."),
    "history of labels": lambda: with_history(subsets(family="binomial"), labels, learning_rate=1),
    "history of an estimator": lambda: with_history(RIDGE),
    "history of a network": lambda: with_history(NETWORK),
    "history from traces": from_traces,
    "history from estimates": from_estimates,
    "history of a hierarchy": lambda: with_history(hierarchy(SITES), with_sites, learning_rate=1),
    "generated models": generated_models,
    "certify": certified,
    "fit of traces": of_traces,
    "compare a formula": lambda: {"table": pb.compare("y ~ .", DATA, folds=2, **SMALL)},
    "compare pymc": lambda: {"table": pb.compare(LINES, DATA, folds=2, **SMALL)},
    "compare estimators": lambda: {"table": pb.compare(RIDGE, DATA, folds=2, **SMALL)},
    "design of a formula": lambda: designed("y ~ .", bound="kl"),
    "design by the bound": lambda: designed(LINES["one"], bound="kl", **BY_BOUND),
    "gibbs": lambda: streamed(pb.OnlineGibbs(LINES, particles=60, random_seed=1), LINES),
    "disintegrated": lambda: streamed(pb.OnlineDisintegrated(loss=SQUARED, random_seed=1)),
    "disintegrated pymc": lambda: streamed(
        pb.OnlineDisintegrated(LINES["two"], loss=SQUARED, random_seed=1), LINES["two"]
    ),
    "gibbs of a formula": lambda: streamed(
        pb.OnlineGibbs("y ~ .", particles=60, random_seed=1), "y ~ ."
    ),
    "descent": lambda: streamed(
        pb.OnlineGradientDescent(loss=pb.losses.Hinge()), table=labels(rows(260, 3))
    ),
    "scikit-learn": wrappers,
}


def flattened(name: str, value: object) -> dict[str, list]:
    """Return each result as a list of numbers or of text."""
    if isinstance(value, pd.DataFrame):
        value = dict(value.drop(columns="seconds", errors="ignore").items())
    if isinstance(value, dict):
        parts = [flattened(f"{name} / {key}", part) for key, part in value.items()]
        return {key: found for part in parts for key, found in part.items()}
    array = np.ravel(value)
    return {name: (array if array.dtype.kind in "biuf" else array.astype(str)).tolist()}


def agree(before: list | None, after: list | None) -> bool:
    if before is None or after is None or len(before) != len(after):
        return False
    if any(isinstance(item, str) for item in before + after):
        return before == after
    return np.allclose(before, after, TOLERANCE, TOLERANCE, equal_nan=True)


def main(path: Path, names: list[str]) -> int:
    recorded = json.loads(path.read_text()) if path.exists() else None
    results, changed = {}, 0
    for name in names or CASES:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", pb.PacBayesWarning)
            found = CASES[name]()
        said = [str(w.message) for w in caught if w.category is pb.PacBayesWarning]
        results[name] = after = flattened(name, found | {"warnings": said})
        before = after if recorded is None else recorded[name]
        for key in before | after:
            if not agree(before.get(key), after.get(key)):
                changed += 1
                print(f"{key}\n  was {before.get(key)!s:.900}\n  is  {after.get(key)!s:.900}")
    count = sum(map(len, results.values()))
    if recorded is None:
        path.write_text(json.dumps(results))
        print(f"Recorded {count} results of {len(results)} cases.")
    else:
        print(f"{changed} of {count} results have changed.")
    return int(changed > 0)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
