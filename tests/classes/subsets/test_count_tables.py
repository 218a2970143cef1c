"""A table of counts gives the results of a row for each case."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import pacbayes_pymc as pb
from tests.helpers.formulas import cases, class_for
from tests.helpers.models import DEFAULT, QUICK, tolerate_warnings

pytestmark = tolerate_warnings

RNG = np.random.default_rng(0)
PEOPLE = pd.DataFrame(RNG.integers(3, size=(1500, 2)), columns=["a", "b"])
PEOPLE["y"] = RNG.binomial(1, special.expit(1.2 * PEOPLE["a"] + 0.6 * PEOPLE["b"] - 1.8))
TABLE = PEOPLE.value_counts().rename("w").reset_index()


def classes(**options):
    return {x: pb.Subsets(f"y ~ {x}", family="binomial", always=x, **options) for x in "ab"}


@pytest.mark.parametrize("weighting", ["auto", "evidence", "stacking"])
@pytest.mark.slow
def test_weights_and_leave_one_out(weighting):
    options = QUICK | {"weighting": weighting, "groups": "rows"}
    table, people = (
        pb.fit(classes(weights="w"), TABLE, **options),
        pb.fit(classes(), PEOPLE, **options),
    )
    np.testing.assert_allclose(table.weights, people.weights, atol=0.02)
    for name, tolerance in {"elpd": 2, "se": 0.5, "p": 2}.items():
        found, expected = (getattr(fit.loo(), name, 0) for fit in (table, people))
        assert found == pytest.approx(expected, abs=tolerance)
    assert "cells of a table" in table.summary()


def test_compare_holds_out_cases():
    options = QUICK | {"methods": ["bma", "constant"], "folds": 3}
    table = pb.compare(classes(weights="w"), TABLE, **options)
    people = pb.compare(classes(), PEOPLE, groups="rows", **options)
    columns = ["error", "error_se", "log_score"]
    np.testing.assert_allclose(table[columns], people[columns], rtol=0.03)


def test_two_shares_are_no_labels():
    data = pd.DataFrame({"arm": ["a", "b"], "p": [0.3, 0.36], "k": [30, 36], "n": 100})
    shares = pb.bma(pb.Subsets("p ~ arm", family="binomial", weights="n"), data, **DEFAULT)
    counts = pb.bma(pb.Subsets("k ~ arm", family="binomial", trials="n"), data, **DEFAULT)
    assert shares.inclusion.item() == pytest.approx(counts.inclusion.item(), abs=0.01)


@pytest.mark.slow
def test_weights_of_any_size():
    data = cases("poisson", 200)
    data["u"] = data["w"] + 0.5
    subsets = class_for("poisson", weights="u")
    usual, large = (pb.fit(subsets, data.assign(u=c * data["u"]), **QUICK) for c in (1, 1000.1))
    np.testing.assert_allclose(large.coefficients["sd"][:3], usual.coefficients["sd"][:3], rtol=0.4)
    by_aic = class_for("poisson", weights="u", coefficient_prior="aic")
    small = pb.bma(by_aic, data.assign(u=1 / 200), **QUICK)
    assert small.inclusion.min() > 0.1
    assert "mean of 1" in " ".join(small.summary().split())


def test_classes_must_share_their_weights():
    data = cases("poisson").assign(v=lambda d: d["w"].to_numpy()[::-1])
    with pytest.raises(pb.PacBayesError, match="different weights"):
        pb.bma({x: class_for("poisson", weights=x) for x in "vw"}, data)


@pytest.mark.parametrize("family", ["binomial", "gamma"])
@pytest.mark.slow
def test_intervals_from_a_loss_hold_possible_values_only(family):
    data = cases(family)
    found = pb.rbm(class_for(family), data, **QUICK).predict(data)
    assert found["lower"].min() >= 0
    assert family == "gamma" or (found["upper"] <= data["n"]).all()


def test_dropped_rows_leave_the_groups_index_checked():
    data = cases("gaussian").assign(a=lambda d: d["a"].mask(d.index == 0))
    data.index //= 2
    with pytest.raises(pb.PacBayesError, match="index"):
        pb.bma(class_for("gaussian", missing="drop"), data, groups=data["n"][::-1])
