"""What `predict` returns for numbers and for labels."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pacbayes_pymc as pb
from tests.helpers.models import (
    DEFAULT,
    QUICK,
    Exact,
    conjugate,
    draws_of,
    linear_data,
    logistic,
)


def test_predictions_against_the_closed_form():
    x, y = linear_data(12, 2)
    new, exact = 2 * linear_data(5, 2, seed=1)[0], Exact(x, y)
    variance = np.einsum("ij,jk,ik->i", new, exact.covariance, new)
    table = pb.bma(conjugate(x, y), **DEFAULT).predict({"x": new}, prob=0.8)
    assert list(table) == ["mean", "median", "lower", "upper", "volatility", "certified"]
    np.testing.assert_allclose(table[["mean", "median"]].T, [new @ exact.mean] * 2, atol=0.08)
    np.testing.assert_allclose(table["volatility"], variance, rtol=0.1)
    interval = stats.norm.interval(0.8, new @ exact.mean, np.sqrt(1 + variance))
    np.testing.assert_allclose(table[["lower", "upper"]].T, interval, atol=0.15)


def test_a_row_is_predicted_alike_in_any_company(curves):
    _, data, fit = curves
    new = data.set_axis([f"row {i}" for i in range(80)])
    pd.testing.assert_frame_equal(fit.predict(new[["x"]].iloc[[7]]), fit.predict(new).iloc[[7]])


def test_labels_as_text_vote_and_probabilities():
    x, y = linear_data(60, 2)
    model = logistic(x, y > 0)
    fit = pb.bma(model, {"x": x, "y": np.where(y > 0, "sí", "no")}, **QUICK)
    table, scores = fit.predict({"x": x}), draws_of(fit.traces["model"], "beta") @ x.T
    assert list(table) == ["label", "volatility", "p(no)", "p(sí)"]
    assert (table["label"] == np.where((scores > 0).mean(axis=0) > 0.5, "sí", "no")).all()
    np.testing.assert_allclose(table["p(sí)"], stats.logistic.cdf(scores).mean(axis=0))
    assert fit.certificate == pb.bma(model, **QUICK).certificate
    with pytest.raises(pb.PacBayesError, match="unseen levels 'quizá'"):
        fit.risk({"x": x[:1], "y": ["quizá"]})
