"""Left-out scores that cover some rows only, or have no Pareto k."""

import copy

import arviz as az
import numpy as np
import pandas as pd
import pytest

import pacbayes_pymc as pb
from pacbayes_pymc.averaging.loo import LeaveOneOut
from pacbayes_pymc.results.elpd import for_arviz


def scores(values, **more):
    pointwise = pd.Series(values, 10 + np.arange(len(values)), name="elpd")
    return LeaveOneOut(pointwise, (pointwise * np.nan).rename("pareto_k"), **more)


def test_arviz_compares_scores_of_later_rows():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(30, 2)), columns=["x", "y"])
    average = pb.bma("y ~ x", table, random_seed=0, progressbar=False)._average
    found = {
        name: for_arviz(average, scores(rng.normal(mean, 0.1, 20), left_out="the future"))
        for name, mean in {"worse": -2, "better": -1}.items()
    }
    assert list(az.compare(found).index) == ["better", "worse"]
    better = copy.deepcopy(found["better"])
    assert better.left_out == "the future"
    assert repr(better).endswith("on 20 rows, with the future left out.")
    assert not better.warning


def test_the_standard_error_counts_units():
    values = np.array([-1.0, -2.0, -4.0])
    grouped = scores(values.repeat(9), left_out="groups", units=np.arange(3).repeat(9))
    assert grouped.se == pytest.approx(9 * np.sqrt(3) * values.std())
    assert scores(values.repeat(9)).se == pytest.approx(grouped.se / 3)
