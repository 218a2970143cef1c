"""Files of format 1 keep the way in which that format read columns and labels."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import pacbayes_pymc as pb

FOLDER = Path(__file__).parents[1] / "fixtures"
SMALL = {"draws": 20, "chains": 1, "random_seed": 0, "progressbar": False}


def rows(seed=0, n=48):
    """The cell of the first levels of g and h is empty."""
    rng = np.random.default_rng(seed)
    cells = np.array(["aq", "bp", "bq", "cp", "cq", "ar", "br", "cr"])[np.arange(n) % 8]
    data = pd.DataFrame({"g": [c[0] for c in cells], "h": [c[1] for c in cells]}, dtype=object)
    data["k"] = rng.integers(3, size=n)
    data["day"] = [f"2020-01-{1 + i % 16:02}" for i in range(n)]
    data["y"] = data["k"] + 2.0 * (data["g"] == "b") + rng.normal(size=n)
    return data


def labelled(labels, seed=0):
    data = rows(seed)
    return data[["g", "k"]].assign(y=labels[np.asarray(data["y"] > 1.5, dtype=int)])


FORMULAS = {
    "aliased": pb.Subsets("y ~ g * h", coefficient_prior="g"),
    "mapped": "y ~ g.map({'a': 0, 'b': 5, 'c': 1}) + C(k) - absent",
    "dated": "y ~ k + day",
}
BY_DTYPE = make_column_transformer(
    (OneHotEncoder(), make_column_selector(dtype_include="category")),
    ("passthrough", make_column_selector(dtype_include=float)),
)
WEIGHTED = pb.Estimator(
    make_pipeline(BY_DTYPE, LogisticRegression(class_weight={1: 5})), trainings=1
)
NUMBERED = labelled(np.array([1, 2]))
NETWORK = pb.Estimator(SGDClassifier("log_loss", learning_rate="constant", eta0=0.05), trainings=2)
BACKWARDS = pd.Categorical(["low", "high"], ["low", "high"])


def test_formulas_keep_their_columns(tmp_path):
    fit = pb.load(FOLDER / "columns-v1.nc", FORMULAS)
    fit.save(tmp_path / "again.nc")
    for own in (fit, pb.load(tmp_path / "again.nc", FORMULAS)):
        np.testing.assert_allclose(
            own.predict(rows(1)[:2])["mean"], [1.0256580857211655, 3.3492740636873957]
        )


def test_a_column_that_some_term_takes_for_a_factor_is_whole_in_all():
    fit = pb.load(FOLDER / "whole-numbers-v1.nc", "y ~ I(k & 1):g + C(k)")
    np.testing.assert_allclose(
        fit.predict(rows(1)[:2])["mean"], [1.2161274302618312, 3.4409194421013494]
    )


def test_an_estimator_is_trained_on_codes_and_floats_again():
    fit = pb.load(FOLDER / "class-weight-v1.nc", WEIGHTED)
    np.testing.assert_allclose(
        fit.predict(NUMBERED[:2])["p(2)"], [0.8501878626876186, 0.9514914420503086], rtol=1e-6
    )


def test_a_saved_network_keeps_the_order_of_its_outputs():
    prior = pb.MixturePrior.load(FOLDER / "network-v1.nc")
    frozen = pb.Estimator(clone(NETWORK.estimator).set_params(eta0=1e-9), trainings=2)
    data = labelled(BACKWARDS, seed=5).drop(columns="g")
    fit = pb.fit(frozen, data, prior=prior, **SMALL)
    np.testing.assert_allclose(fit.predict({"k": [0, 2]})["p(low)"], [0.48577, 0.25618], atol=1e-4)
