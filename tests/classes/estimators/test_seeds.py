"""One seed gives one result, also where an estimator draws from a global generator."""

# ruff: noqa: NPY002

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.feature_selection import SelectKBest, mutual_info_regression
from sklearn.linear_model import LassoCV, Ridge
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline

import pacbayes_pymc as pb
from tests.helpers.formulas import table
from tests.helpers.models import DEFAULT, tolerate_warnings


class Shaky(Ridge):
    def fit(self, x, y):
        return super().fit(x, y + random.random() + np.random.normal(size=len(y)))


@tolerate_warnings
@pytest.mark.parametrize(
    "estimator",
    [
        Shaky(),
        pytest.param(LassoCV(cv=KFold(3, shuffle=True)), marks=pytest.mark.slow),
        pytest.param(
            make_pipeline(SelectKBest(mutual_info_regression, k=2), Ridge()), marks=pytest.mark.slow
        ),
    ],
)
def test_the_global_generators_are_seeded_and_put_back(estimator):
    data, own = table(60, 4), pb.Estimator(estimator, trainings=6)
    first = pb.bma(own, data, **DEFAULT).predict(data)
    np.random.random(), random.random()
    before = repr(np.random.get_state()), random.getstate()
    with ThreadPoolExecutor(3) as threads:
        assert pb.bma(own, data, executor=threads, **DEFAULT).predict(data).equals(first)
    assert before == (repr(np.random.get_state()), random.getstate())
