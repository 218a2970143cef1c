"""Calibration and residuals on held-out rows."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

import pacbayes_pymc as pb
from tests.helpers.figures import assert_readable
from tests.helpers.formulas import table
from tests.helpers.models import QUICK, TINY


@pytest.mark.slow
def test_held_out_numbers_show_what_the_training_rows_cannot():
    fit, fresh = pb.bma("y ~ .", table(300), **QUICK), table(400, seed=1, noise=2)
    probs, shares = pb.plot_calibration(fit, fresh).lines[0].get_data()
    exact = 2 * stats.norm.cdf(stats.norm.ppf((1 + probs) / 2) / 2) - 1
    np.testing.assert_allclose(shares, exact, atol=0.07)
    fresh.loc[17, "y"] += 50
    ax = pb.plot_residuals(fit, data=fresh)
    np.testing.assert_allclose(ax.lines[1].get_xdata(), fit.predict(fresh)["mean"])
    assert ax.texts[0].get_text() == "17"
    own = plt.subplots()[1]
    assert pb.plot_calibration(fit, own) is pb.plot_residuals(fit, fresh, own) is own


@pytest.mark.parametrize("rare", [0, 1])
def test_a_rare_label_has_exact_bars_on_axes_that_show_it(rare):
    rows = table(3000, 2).assign(y=lambda x: np.where(x["y"] > 5, rare, 1 - rare))
    fit, fresh = pb.bma(pb.Subsets("y ~ 1", family="binomial"), rows[:1000], **TINY), rows[1000:]
    ax = pb.plot_calibration(fit, fresh)
    ((bottom, top),) = ax.collections[0].get_segments()
    count = int((fresh["y"] == rare).sum())
    exact = stats.binomtest(count, 2000).proportion_ci(1 - 2 * stats.norm.sf(2))
    assert (bottom[1], top[1]) == pytest.approx(exact)
    assert ax.get_ylim()[1] < 0.03
    assert ax.get_xlabel().endswith(f"of {rare}")
    assert_readable(ax)
    assert_readable(pb.plot_residuals(fit, fresh))
