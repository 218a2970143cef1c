"""An estimator gets the user's dtypes and labels, and leaves the process as it was."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn.base import clone
from sklearn.compose import (
    TransformedTargetRegressor,
    make_column_selector,
    make_column_transformer,
)
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Lasso, LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import pacbayes_pymc as pb
from tests.helpers.formulas import table, with_factor
from tests.helpers.models import DEFAULT, QUICK

NUMBERS = table(100, 3)
MIXED = with_factor(90)


def assert_as_by_hand(estimator, data, new=None):
    """Compare with scikit-learn, trained on the rows that the fit did not hold back."""
    fit = pb.fit(pb.Estimator(estimator, trainings=1), data, **QUICK)
    training = data.drop(index=fit.predict().index)
    own = clone(estimator).fit(training.drop(columns="y"), np.asarray(training["y"]))
    new = (data if new is None else new).drop(columns="y")
    found = fit.predict(new)
    if hasattr(own, "predict_proba"):
        chances = found[f"p({own.classes_[-1]})"]
        np.testing.assert_allclose(chances, own.predict_proba(new)[:, -1], atol=1e-9)
    elif hasattr(own, "classes_"):
        np.testing.assert_array_equal(found["label"], own.predict(new))
    else:
        np.testing.assert_allclose(found["mean"], own.predict(new))
    return fit


@pytest.mark.parametrize("kind", [LogisticRegression, RidgeClassifier])
@pytest.mark.parametrize("dtype", [None, "backwards"])
@pytest.mark.parametrize("labels", [(1, 2), (-1, 1), ("no", "yes"), (False, True)])
def test_class_weights_go_to_the_label_that_they_name(kind, labels, dtype):
    y = np.where(NUMBERS["y"] > 1, *labels)
    data = NUMBERS.assign(y=pd.Categorical(y, labels[::-1]) if dtype else y)
    assert_as_by_hand(kind(class_weight={labels[0]: 20}), data)


class OnlyCodes(GaussianNB):
    def fit(self, X, y):
        return super().fit(X, np.asarray(y, dtype=int))


def test_an_estimator_that_takes_only_codes_gets_them():
    flags = NUMBERS["y"] > 1
    fit = pb.fit(pb.Estimator(OnlyCodes()), NUMBERS.assign(y=np.where(flags, "b", "a")), **QUICK)
    clean = pb.fit(pb.Estimator(GaussianNB()), NUMBERS.assign(y=flags), **QUICK)
    np.testing.assert_allclose(fit.predict()["p(b)"], clean.predict()["p(True)"])
    assert "refused the labels" in fit.summary()


def test_every_dtype_arrives_in_training_in_new_rows_and_in_past_tasks():
    k = np.arange(90) % 3
    dtypes = [object, "string", pd.CategoricalDtype(["c", "b", "a"], ordered=True)]
    columns = [MIXED["g"].astype(dtype) for dtype in dtypes]
    columns += [pd.Series(k).astype(dtype) for dtype in ("int8", "Int64", "int32[pyarrow]")]
    columns += [pd.Series(k > 0).astype(dtype) for dtype in (bool, "boolean")]
    x = pd.concat(columns, axis=1, keys=list("abcdefgh")).assign(x=MIXED["x0"])
    seen = []

    def record(frame):
        seen.append(frame.dtypes.tolist())
        return frame[["x"]]

    spy = pb.Estimator(make_pipeline(FunctionTransformer(record), Ridge()), trainings=1)
    data = x.assign(y=MIXED["y"])
    pb.fit(spy, data, **QUICK).predict(x[:2].to_dict("list"))
    pb.learn_prior(spy, [data[:45], data[45:]], splits=1, **DEFAULT)
    assert len(seen) > 4
    assert all(own == x.dtypes.tolist() for own in seen)


@pytest.mark.parametrize("dtype", [object, "string"])
def test_columns_are_picked_by_dtype_and_unseen_levels_are_up_to_the_estimator(dtype):
    def pipeline(unknown):
        text = OneHotEncoder(handle_unknown=unknown), make_column_selector(dtype_include=dtype)
        return make_pipeline(make_column_transformer(text, remainder="passthrough"), Ridge())

    data = MIXED.astype({"g": dtype})
    new = data.assign(g="other").astype({"g": dtype})
    assert_as_by_hand(pipeline("ignore"), data, pd.concat([data, new]))
    with pytest.raises(pb.PacBayesError, match="'g' has the unseen levels 'other'"):
        assert_as_by_hand(pipeline("error"), data).predict(new)


def test_messy_numbers_give_the_clean_result():
    clean = (8 * NUMBERS).round()
    ridge = pb.Estimator(Ridge(), {"alpha": [1]})
    expected = pb.fit(ridge, clean, **QUICK)
    fractions = NUMBERS[:5]
    for data in [
        *(clean.astype(dtype) for dtype in ("int16", "float32", "Int64", "int64[pyarrow]", object)),
        clean.map(Decimal),
    ]:
        fit = pb.fit(ridge, data, **QUICK)
        pd.testing.assert_frame_equal(fit.predict(fractions), expected.predict(fractions))


@pytest.mark.parametrize("target", ["y", ("y", "")])
def test_the_response_in_a_multi_index_is_no_predictor(target, tmp_path):
    names = [("y", "") if name == "y" else (name, "mean") for name in NUMBERS]
    nested = NUMBERS.set_axis(pd.MultiIndex.from_tuples(names), axis=1)
    ridge = pb.Estimator(Ridge(), target=target, trainings=1)
    pb.fit(ridge, nested, **QUICK).save(tmp_path / "fit.nc")
    fit = pb.load(tmp_path / "fit.nc", ridge)
    flat = pb.fit(pb.Estimator(Ridge(), trainings=1), NUMBERS, **QUICK)
    pd.testing.assert_frame_equal(fit.predict(nested), flat.predict(NUMBERS))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([f"P{i}" for i in range(100)], "identifiers in 'extra'"),
        (pd.date_range("2020", periods=100), "dates in 'extra'"),
        (pd.date_range("2020", periods=100).strftime("%d.%m.%Y"), "dates in 'extra'"),
        ([[1, 2]] * 100, "'extra' holds collections"),
    ],
)
def test_a_column_that_the_estimator_cannot_take_is_named(values, message):
    with pytest.raises(pb.PacBayesError, match=message):
        pb.fit(pb.Estimator(Ridge(), trainings=1), NUMBERS.assign(extra=values), **QUICK)


def test_an_identifier_that_the_pipeline_drops_is_harmless():
    steps = make_pipeline(make_column_transformer(("drop", "id"), remainder="passthrough"), Ridge())
    data = NUMBERS.assign(id=[f"P{i}" for i in range(100)])
    assert assert_as_by_hand(steps, data, data.assign(id="new")).certificate is not None


REGRESSORS = [("ridge", Ridge()), ("lasso", Lasso())]
CLASSIFIERS = [("logistic", LogisticRegression()), ("bayes", GaussianNB())]


@pytest.mark.parametrize(
    "estimator",
    [
        ensemble.StackingRegressor(REGRESSORS, cv=2),
        make_pipeline(ensemble.StackingRegressor(REGRESSORS, cv=2)),
        ensemble.VotingRegressor(REGRESSORS),
        TransformedTargetRegressor(Ridge(), func=np.arcsinh, inverse_func=np.sinh),
        GridSearchCV(ensemble.StackingRegressor(REGRESSORS, cv=2), {"cv": [2]}, cv=2),
        ensemble.StackingClassifier(CLASSIFIERS, cv=2),
        ensemble.VotingClassifier(CLASSIFIERS),
        ensemble.VotingClassifier(CLASSIFIERS, voting="soft"),
        OneVsRestClassifier(LogisticRegression()),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
@pytest.mark.slow
def test_meta_estimators(estimator):
    labels = pd.qcut(NUMBERS["y"], 3, ["low", "mid", "high"]).astype(str)
    data = NUMBERS.assign(y=labels) if "Classifier" in repr(estimator) else NUMBERS
    assert assert_as_by_hand(estimator, data).certificate is not None


def test_a_fitted_part_deep_in_a_hyperparameter_voids_the_certificate():
    frozen = FrozenEstimator(Ridge().fit(NUMBERS.drop(columns="y"), NUMBERS["y"]))
    choices = {"estimators": [[("old", make_pipeline(frozen))]]}
    fit = pb.fit(pb.Estimator(ensemble.VotingRegressor(REGRESSORS), choices), NUMBERS, **QUICK)
    assert fit.certificate is None
    assert "fitted before" in " ".join(fit.summary().split())


def test_threads_leave_the_warnings_as_they_were_and_report_convergence():
    hasty = pb.Estimator(Lasso(1e-4), {"max_iter": [1, 1000], "tol": np.geomspace(1e-7, 1e-6, 12)})

    def summary(executor):
        return pb.fit(hasty, NUMBERS, executor=executor, **QUICK).summary()

    summary(None)  # imports may add filters
    with warnings.catch_warnings(record=True) as caught, ThreadPoolExecutor(4) as pool:
        before = list(warnings.filters), warnings.showwarning
        assert "12 of 24 trainings stopped" in summary(pool)
        assert (warnings.filters, warnings.showwarning) == before
        warnings.warn("still heard", UserWarning, stacklevel=1)
    assert [str(warning.message) for warning in caught] == ["still heard"]
