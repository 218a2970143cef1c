import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import special

import pacbayes_pymc as pb
from tests.helpers.figures import assert_readable
from tests.helpers.models import QUICK, TINY, draws_of, tolerate_warnings, trial

TABLE = trial()
pytestmark = tolerate_warnings


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def averages(ax):
    return [line for line in ax.lines if line.get_alpha() is None]


def test_the_band_is_the_honest_interval_of_the_mean():
    table = trial(150)
    table["y"] = table.x + np.random.default_rng(0).normal(size=150) * table.x
    fit = pb.fit(pb.Subsets("y ~ x", always="x"), table, **QUICK)
    ax = pb.plot_curve(fit, "x", prob=0.8)
    end = fit.estimate(lambda draws: draws["Intercept"] + draws["x"] * table.x.max(), prob=0.8)
    assert end.stretch["average"] > 1.1
    assert averages(ax)[0].get_ydata()[-1] == pytest.approx(end.table["mean"]["average"])
    corners = ax.collections[1].get_paths()[0].vertices
    ends = np.unique(corners[corners[:, 0] == table.x.max(), 1])
    np.testing.assert_allclose(ends, end.table.loc["average", ["lower", "upper"]])


@pytest.mark.slow
def test_a_factor_groups_and_odd_names():
    table = TABLE.assign(site=TABLE.site.replace("west", r"$\west$"))
    fit = pb.bma({"_plain": "y ~ x", r"$\rich$": "y ~ site * t"}, table, **TINY)
    ax = pb.plot_curve(fit, "site", by="t")
    assert_readable(ax)
    assert [own.split(" (")[0] for own in legend(ax)] == ["t = 0", "t = 1", *fit.weights.index]
    assert [own.get_text() for own in ax.get_xticklabels()] == sorted(set(table.site))
    for t, line in enumerate(averages(ax)):
        gaps = fit.effect("site", by="t").table.loc["average"]["mean"].xs(t, level="t")
        np.testing.assert_allclose(line.get_ydata()[1:] - line.get_ydata()[0], gaps)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "options", "link", "label"),
    [
        ("wins ~ x", {"family": "binomial", "trials": "n"}, special.expit, "wins per trial"),
        ("wins ~ x + offset(log(n))", {"family": "poisson"}, np.exp, "wins per unit of exposure"),
        ("won ~ x", {"family": "binomial"}, special.expit, "p(won = 1)"),
    ],
)
def test_counts_show_as_rates(formula, options, link, label):
    table = trial(500)
    fit = pb.bma(pb.Subsets(formula, **options), table, **TINY)
    ax = pb.plot_curve(fit, "x")
    x, curve = averages(ax)[0].get_data()
    linear = draws_of(fit.idata, "Intercept")[:, None] + draws_of(fit.idata, "beta") * x
    np.testing.assert_allclose(curve, link(linear).mean(axis=0))
    assert ax.get_ylabel() == label
    assert ax.collections[0].get_offsets()[:, 1].max() < 1.01


def test_a_refusal_leaves_no_figure():
    fit = pb.bma("y ~ x + age", TABLE, **TINY)
    for arguments, message in [
        ((fit, "x", "age"), "a plot can tell 10 apart"),
        ((fit, "dose"), "The predictors are 'x', 'age'"),
        ((fit, "x", None, TABLE), "ax must be"),
        ((fit.effect("x"), "x"), "for the type Fit"),
    ]:
        with pytest.raises(pb.PacBayesError, match=message):
            pb.plot_curve(*arguments)
    assert not plt.get_fignums()
