import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import pacbayes_pymc as pb
from pacbayes_pymc.averaging.stacking import stacking_weights
from pacbayes_pymc.comparison.peers import soil
from tests.helpers.formulas import table, with_factor
from tests.helpers.models import QUICK, TINY


@pytest.mark.slow
def test_all_methods_on_a_formula():
    result = pb.compare("y ~ .", table(90, 5), folds=3, **QUICK)
    assert list(result.index) == [
        "fit",
        "rbm",
        "bma",
        "bic",
        "best",
        "stacking",
        "pseudo-bma",
        "soil-bic",
        "soil-arm",
        "constant",
    ]
    assert result["error"]["constant"] > 2
    result = result.drop(index="constant")
    assert result["error"].between(0.7, 1.5).all()
    assert result["coverage"].between(0.78, 0.97).all()
    assert result["log_score"].between(-1.7, -1.25).all()
    assert result["certificate"].notna().tolist() == [True] * 3 + [False] * 6
    assert (result["excess_se"] < result["error_se"]).all()
    assert pb.plot_comparison(result).get_yticklabels()[0].get_text() == result["error"].idxmin()
    plt.close("all")


def test_leave_one_out_error_of_least_squares():
    data = table(15, 2)
    x = np.column_stack([np.ones(15), data[["x0", "x1"]]])
    hat = x @ np.linalg.pinv(x)
    press = np.square((data["y"] - hat @ data["y"]) / (1 - np.diag(hat)))
    subsets = pb.Subsets("y ~ .", always=["x0", "x1"])
    row = pb.compare(subsets, data, ["bic"], folds=15, **TINY).loc["bic"]
    assert [row["error"], row["error_se"]] == pytest.approx([press.mean(), press.sem()])


def test_pymc_classes_with_their_own_rows(curves):
    result = pb.compare(curves[0], methods=["bma", "bic", "best", "stacking"], folds=2, **QUICK)
    assert result.loc["bma", "error"] == pytest.approx(result.loc["bic", "error"], rel=0.1)
    assert np.ptp(result["error"]) < 2 * result["error_se"].min()
    with pytest.raises(pb.PacBayesError, match="does not apply"):
        pb.compare(curves[0], methods=["soil-arm"], **QUICK)


def test_labels_and_a_rare_level():
    data = with_factor().assign(y=lambda d: np.where(d["y"] > 1, "yes", "no"))
    data.loc[0, "g"] = "rare"
    with pytest.warns(pb.PacBayesWarning, match="1 rows were not scored"):
        result = pb.compare(
            pb.Subsets("y ~ x0 + g", family="binomial"), data, ["bma", "best"], 2, **QUICK
        )
    assert (result["error"] < 0.25).all()
    assert result["coverage"].isna().all()


def test_stacking_finds_the_optimum():
    scores = np.random.default_rng(0).normal(size=(3, 50))
    best = optimize.minimize(
        lambda v: -np.log(special.softmax(v) @ np.exp(scores)).sum(), np.zeros(3)
    )
    np.testing.assert_allclose(
        stacking_weights(scores, np.ones(len(scores))), special.softmax(best.x), atol=2e-3
    )


def test_soil_bic_on_two_columns_by_hand():
    data = table(30, 2, noise=1.5)
    x, y = data[["x0", "x1"]].to_numpy(), data["y"].to_numpy()
    x, scores, fits = (x - x.mean(axis=0)) / x.std(axis=0), [], []
    for size in range(3):
        design = np.column_stack([np.ones(30), x[:, :size]])
        fit, rss = np.linalg.lstsq(design, y)[:2]
        complexity = size * np.log(2 * np.e / max(size, 1)) + 2 * np.log(size + 2)
        scores.append(-15 * np.log(rss[0]) - size * np.log(30) / 2 - complexity)
        fits.append(np.pad(fit, (0, 2 - size)))
    centre = soil(x, y, False, np.random.default_rng(0)).centre
    np.testing.assert_allclose(centre[:3], special.softmax(scores) @ fits, atol=1e-7)


@pytest.mark.parametrize("order", [None, pytest.param("rows", marks=pytest.mark.slow)])
def test_the_classical_rows_use_no_history(order):
    rng = np.random.default_rng(0)

    def task(n):
        x = rng.normal(size=(n, 5))
        return pd.DataFrame(x, columns=list("abcde")).assign(y=x.sum(axis=1) + rng.normal(size=n))

    prior = pb.learn_prior("y ~ .", [task(80) for _ in range(3)], random_seed=1, progressbar=False)
    new, options = task(30 if order else 15), {"order": order, **QUICK}
    classical = ["bma", "best", "constant"]
    found = pb.compare("y ~ .", new, [*classical, "bma-history"], prior=prior, **options)["error"]
    pd.testing.assert_series_equal(
        found[classical], pb.compare("y ~ .", new, classical, **options)["error"]
    )
    assert found["bma-history"] < 0.9 * found["bma"]
    with pytest.raises(pb.PacBayesError, match="needs a learned `prior`"):
        pb.compare("y ~ .", new, "bma-history", **options)
