"""A forest plot shows the numbers of its table."""

import copy

import matplotlib.pyplot as plt
import numpy as np
import pytest

import pacbayes_pymc as pb
from tests.helpers.figures import assert_readable, visible_labels
from tests.helpers.models import QUICK, TINY, curve_data

ODD = "<b>$a_$ & é</b>, a name that is long enough to push a plot of the usual width off its page"


@pytest.fixture(scope="module")
def fit():
    rows = curve_data(30).assign(g=np.tile(["a", "$b_$", "c"], 10), z=np.sin(np.arange(30)))
    return pb.bma({"average": "y ~ x", ODD: "y ~ x + z", "two\nlines": "y ~ ."}, rows, **QUICK)


def names(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def segments(ax, *places):
    return np.array([own for place in places for own in ax.collections[place].get_segments()])


def test_intervals_means_weights_and_spikes_are_the_tables(fit):
    estimate = fit.estimate("z")
    table = estimate.table
    assert_readable(ax := pb.plot_forest(estimate))
    assert names(ax) == ["average_", ODD, "two lines", "average", "present"]
    np.testing.assert_allclose(segments(ax, 0, 2)[..., 0], table[["lower", "upper"]][1:])
    points = np.vstack([ax.collections[place].get_offsets() for place in (1, 3)])
    np.testing.assert_allclose(points, np.c_[table["mean"][1:], 1:5])
    texts = [own.get_text() for own in ax.texts]
    assert texts[2::2] == [f"{weight:.3f}" for weight in table["weight"]]
    assert texts[3] == "absent"
    assert all(ax.figure.bbox.contains(*own.get_window_extent().max) for own in ax.texts)
    spikes = segments(ax, 4)
    assert (spikes[..., 0] == 0).all()
    np.testing.assert_allclose(spikes[..., 1].mean(axis=1), range(4), atol=1e-12)
    heights = np.ptp(spikes[..., 1], axis=1)
    assert heights[3] == pytest.approx(fit.weights @ heights[:3])
    assert heights[0] > heights[1:].max()
    assert ax.lines[0].get_xdata() == [0, 0]


def test_elements_get_a_block_each_or_only_their_averages(fit):
    estimate = fit.estimate("g")
    assert_readable(ax := pb.plot_forest(estimate))
    assert names(ax)[::6] == ["column: g[T.a]", "column: g[T.c]"]
    second = estimate.table.xs("g[T.c]", level=1)
    np.testing.assert_allclose(
        ax.collections[3].get_offsets()[2:], np.c_[second["mean"][3:], 10:12]
    )
    ax = pb.plot_forest(fit.estimate("beta"), most=3)
    assert ax.get_title() == "Averages (3 of 4)"
    means = fit.estimate("beta").table.loc["average", "mean"]
    np.testing.assert_allclose(ax.collections[1].get_offsets()[:, 0], means[:3])


def test_of_many_classes_the_heaviest_are_shown():
    rows = curve_data(30)
    classes = {f"c{k}": pb.Subsets("y ~ x", g=2.0**k, coefficient_prior="g") for k in range(12)}
    fit = pb.bma(classes, rows, **TINY)
    assert_readable(ax := pb.plot_forest(fit.estimate("x"), most=6))
    assert set(names(ax)[:5]) == set(fit.weights.nlargest(5).index)
    assert ax.get_title() == "Classes (5 of 12)"


@pytest.mark.parametrize("power", [0.02, 1, 5, 30])
def test_a_ratio_has_a_logarithmic_axis_with_ticks(fit, power):
    ax = pb.plot_forest(fit.estimate(lambda draws: np.exp(power * draws["z"]), absent=1))
    assert_readable(ax)
    assert ax.get_xscale() == "log"
    assert ax.lines[0].get_xdata() == [1, 1]
    assert len(visible_labels(ax, "x")) >= 3


def test_a_far_null_does_not_squeeze_the_intervals_and_no_table_changes(fit):
    estimate = fit.estimate(lambda draws: 1000 + draws["x"])
    before = copy.deepcopy(estimate.table)
    own = plt.subplots(figsize=(5, 3))[1]
    assert pb.plot_forest(estimate, own) is own
    assert own.get_xlim()[0] > 990
    assert own.figure.get_figwidth() == 5
    assert estimate.table.equals(before)


def test_a_fit_is_refused(fit):
    with pytest.raises(pb.PacBayesError, match="Estimate, not Fit"):
        pb.plot_forest(fit)


def test_a_quantity_that_is_surely_present_has_one_average(fit):
    assert names(pb.plot_forest(fit.estimate("x")))[-2:] == ["two lines", "average"]
