"""The folds of `compare`, and counts that are too large."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import pacbayes_pymc as pb
from pacbayes_pymc.averaging import ensemble, reading
from pacbayes_pymc.classes import specifications
from pacbayes_pymc.comparison import cross_validation
from pacbayes_pymc.comparison.folds import deal
from pacbayes_pymc.core.execution import Seed
from pacbayes_pymc.data.split import Split
from tests.helpers.models import TINY, curve_data, polynomial, tolerate_warnings

BINARY = pb.Subsets("y ~ x", family="binomial")
COUNTS = pb.Subsets("y ~ x", family="poisson")


def bound(classes, data, seed=0):
    return ensemble.bind(specifications(classes), data, Seed(seed))


def rare(values, n=200):
    return curve_data(n).assign(y=np.pad(values, (0, n - len(values))))


@pytest.mark.parametrize(("classes", "values"), [(BINARY, [1] * 5), (COUNTS, [1, 1, 2, 3, 7])])
def test_each_fold_gets_its_share_of_rare_responses(classes, values):
    for seed in range(10):
        folds = deal(bound(classes, rare(values), seed), 5)
        assert sorted(folds[:5]) == [0, 1, 2, 3, 4]
        assert np.bincount(folds).tolist() == [40] * 5


@pytest.mark.parametrize("classes", [BINARY, COUNTS, "y ~ x"])
def test_one_positive_is_refused_before_any_fit(classes, monkeypatch):
    monkeypatch.delattr(cross_validation, "run")
    with pytest.raises(pb.PacBayesError, match="same in all but 1 of the records, so the folds"):
        pb.compare(classes, rare([1]), **TINY)


@tolerate_warnings
def test_two_positives_are_enough():
    table = pb.compare(BINARY, rare([1, 1]), ["bma"], folds=2, **TINY)
    assert table["error"].item() == pytest.approx(0.01, abs=0.003)  # the Brier score of 1%


def test_levels_of_two_rows_are_always_split():
    levels = [f"pair {k // 2}" for k in range(20)] + ["common"] * 40
    for seed in range(10):
        folds = deal(bound("y ~ x + g", curve_data(60).assign(g=levels), seed), 2)
        assert (folds[0:20:2] != folds[1:20:2]).all()


def test_copies_share_a_fold():
    records = np.arange(60) % 20
    classes = bound("y ~ x", curve_data(60))
    classes = replace(classes, split=Split(records, records))
    folds = deal(classes, 5)
    assert (folds.reshape(3, 20) == folds[:20]).all()
    assert np.bincount(folds).tolist() == [12] * 5
    with pytest.raises(pb.PacBayesError, match="only 20 distinct records"):
        deal(classes, 21)


@tolerate_warnings
def test_copies_count_once_in_the_scores(monkeypatch):
    def records_of(read, rows, groups):
        return pd.factorize(rows["model"].y)[0]

    monkeypatch.setattr(reading, "records_of", records_of)
    data = curve_data(20)
    once, thrice = (
        pb.compare(pb.Subsets("y ~ x", always="x"), pd.concat([data] * copies), "bic", **TINY)
        for copies in (1, 3)
    )
    columns = ["error", "error_se"]
    pd.testing.assert_frame_equal(thrice[columns], once[columns])


def test_an_error_in_one_fold_says_so():
    data = curve_data(4)
    with pytest.raises(pb.PacBayesError, match="On the 2 rows outside fold 1 of 2"):
        pb.compare(pb.Estimator(Ridge(), target="y", holdout=0.5), data, "rbm", 2, **TINY)


DATA = curve_data(20)
CALLS = {
    "fit": lambda **counts: pb.fit("y ~ x", DATA, **counts),
    "certify": lambda **counts: pb.certify(None, polynomial(DATA), **counts),
    "compare": lambda **counts: pb.compare("y ~ x", DATA, **counts),
    "sbs": lambda **counts: pb.sbs("y ~ x", DATA[["x"]], lambda rows: rows["x"], **counts),
}


@pytest.mark.parametrize("call", CALLS)
def test_huge_counts_are_refused_before_the_rows_are_read(call, monkeypatch):
    monkeypatch.delattr(ensemble, "table_for")
    for counts, message in [
        ({"draws": 10**9}, "draws is 1,000,000,000, and the limit is 10,000,000"),
        ({"chains": 10**6}, "chains is 1,000,000, and the limit is 10,000"),
        ({"draws": np.int32(10**6), "chains": np.int32(5000)}, "draws × chains is 5,000,000,000"),
    ]:
        with pytest.raises(pb.PacBayesError, match=message):
            CALLS[call](**counts)


def test_a_huge_batch_is_refused_unless_the_pool_is_small():
    with pytest.raises(pb.PacBayesError, match="batch_size is 1,000,000,000"):
        pb.SequentialDesign("y ~ x", bounds={"x": (0, 1)}, batch_size=10**9)
    assert len(pb.SequentialDesign("y ~ x", DATA[["x"]], batch_size=10**9).ask()) == 20
