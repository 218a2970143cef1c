"""A stream's intervals, whose guarantee is an inequality that no sequence may break."""

import math

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import pacbayes_pymc as pb
from pacbayes_pymc.online import conformal
from pacbayes_pymc.online.intervals import Calibration

SLACK = 33
N = 600
TIME = np.arange(N)
NOISE = np.random.default_rng(0).normal(size=N)
LOSS = pb.losses.ClippedSquared(3)
SEQUENCES = {
    "drift": TIME**2 / 100 + NOISE,
    "jumps": 1e4 * (TIME // 70 % 2) + NOISE,
    "exploding": 1.5**TIME * NOISE,
    "shrinking": 0.5**TIME * NOISE,
    "ties": np.where(TIME % 7, 0.0, 3.0),
    "counts that end": np.where(TIME < 300, np.round(NOISE**2), NOISE - 5),
}


def worst_stretch(missed, prob):
    """Return the most misses beyond their share, in any rows running."""
    excess = np.append(0, np.cumsum(np.subtract(missed, 1 - prob)))
    return (excess - np.minimum.accumulate(excess)).max()


def descent():
    return pb.OnlineGradientDescent(loss=LOSS)


def replayed(learner, rows, y, probs=(0.9,)):
    """Return rows × probs × ends."""
    found = []
    for row, value in zip(rows, y, strict=True):
        found.append([learner.predict_interval(row, prob) for prob in probs])
        learner.learn_one(row, value)
    return np.array(found)


def misses(ends, y):
    return ~((y >= ends[..., 0].T) & (y <= ends[..., 1].T))


def line(n=N):
    x = pd.DataFrame({"x": np.random.default_rng(1).normal(size=n)})
    return x, x.to_dict("records"), 2 * x["x"].to_numpy() + NOISE[:n]


def model(counts=False):
    with pm.Model() as found:
        score = pm.Normal("a") + pm.Normal("b") * pm.Data("x", np.zeros(2))
        if counts:
            pm.Poisson("y", pm.math.exp(score), observed=[0, 1])
        else:
            pm.Normal("y", score, 1.0, observed=[0.0, 1.0])
    return found


@pytest.mark.parametrize("name", SEQUENCES)
def test_hostile_sequences_are_covered_by_finite_nested_intervals(name):
    y, probs = SEQUENCES[name], (0.5, 0.873, 0.9)
    ends = replayed(descent(), [{"x": 0.0}] * N, y, probs)
    assert all(worst_stretch(*own) <= SLACK for own in zip(misses(ends, y), probs, strict=True))
    assert np.isfinite(ends[1:]).all()
    assert (np.diff(ends[1:], axis=1) * [-1, 1] >= 0).all()


def against_an_adversary(interval, learn, prob):
    """Each response lies just outside, wherever there is an outside."""
    missed = []
    for _ in range(200):
        upper = interval(prob)[1]
        missed.append(upper < math.inf)
        learn(upper * 1.01 + 0.3 if missed[-1] else 0.5)
    return worst_stretch(missed, prob)


@pytest.mark.parametrize("prob", [0.3, 0.9, 0.975, 0.9997, 1 - 1e-9])
def test_an_adversary_gains_no_more_than_the_slack(prob):
    learner, row = descent(), {"x": 0.0}
    found = against_an_adversary(
        lambda p: learner.predict_interval(row, p), lambda y: learner.learn_one(row, y), prob
    )
    assert found <= SLACK


def test_a_fixed_quantile_fails_the_same_test():
    seen = [1.0]
    found = against_an_adversary(lambda p: (0, np.quantile(seen[-500:], p)), seen.append, 0.9)
    assert found > SLACK


def test_it_is_the_feedback_that_passes_it(monkeypatch):
    track = conformal.track

    def forgetful(new, rates, levels, *rest):
        return track(new, rates, np.array([0 * levels[0], levels[1]]), *rest)

    monkeypatch.setattr(conformal, "track", forgetful)
    with pytest.raises(AssertionError):
        test_an_adversary_gains_no_more_than_the_slack(0.9)


FLOATS = st.floats(allow_nan=False, allow_infinity=False)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.floats(), FLOATS | st.none(), st.integers(1, 60)), max_size=8),
    st.floats(0.001, 0.999999),
)
def test_any_floats_are_covered(runs, prob):
    """None stands for the number next to the interval."""
    calibration, missed = Calibration(), [False]
    for centre, value, length in runs:
        for _ in range(length):
            lower, upper = calibration.interval(centre, centre, prob)
            y = np.nan_to_num(math.nextafter(upper, math.inf)) if value is None else value
            assert lower <= upper
            missed.append(not lower <= y <= upper)
            calibration = calibration.after(np.array([centre]), np.array([y]))
    assert worst_stretch(missed, prob) <= SLACK


def test_steady_noise_gets_nearly_its_own_quantiles():
    _, rows, y = line()
    ends = replayed(descent(), rows, y, (0.5, 0.9))
    assert 1 - misses(ends, y).mean(axis=1) == pytest.approx([0.5, 0.9], abs=0.02)
    ratios = np.diff(ends[100:]).mean(axis=0).ravel() / (2 * stats.norm.ppf([0.75, 0.95]))
    assert ratios == pytest.approx(1.05, abs=0.1)


def test_one_outlier_does_not_widen_the_next_intervals():
    y = np.append(NOISE, 1e9)
    lower, upper = Calibration().after(0 * y, y).interval(0.0, 0.0, 0.9)
    assert upper - lower < 5


LEARNERS = {
    "descent": (descent, None),
    "disintegrated": (lambda: pb.OnlineDisintegrated(loss=LOSS, random_seed=1), None),
    "model": (lambda: pb.OnlineGibbs(model(), particles=50, random_seed=1), model),
    "formula": (
        lambda: pb.OnlineGibbs("y ~ x", particles=50, burn_in=6, random_seed=1),
        lambda: "y ~ x",
    ),
}


@pytest.mark.parametrize(
    "name", ["descent", *(pytest.param(own, marks=pytest.mark.slow) for own in [*LEARNERS][1:])]
)
def test_asking_batches_and_files_change_nothing(name, tmp_path):
    make, classes = LEARNERS[name]
    x, rows, y = line(300)
    asked = replayed(make(), rows, y, (0.8,))[:, 0]
    assert asked[0].tolist() == [-math.inf, math.inf]
    assert worst_stretch(misses(asked, y), 0.8) <= SLACK
    learner = make()
    for start, stop in [(0, 4), (4, 20), (20, 290)]:
        learner.learn_many(x[start : stop - 2], y[start : stop - 2])
        for place in (stop - 2, stop - 1):
            learner.learn_one(rows[place], y[place])
        learner.save(tmp_path / "learner.nc")
        learner = type(learner).load(tmp_path / "learner.nc", classes and classes())
        lower, upper = learner.predict_interval(rows[stop], 0.8)
        assert (lower, upper) == pytest.approx(asked[stop])
        assert lower < learner.predict_one(rows[stop]) < upper


@pytest.mark.slow
def test_counts_get_whole_ends_that_widen_with_the_mean():
    x, rows, _ = line()
    y = np.random.default_rng(2).poisson(np.exp(1 + x["x"]))
    learner = pb.OnlineGibbs(model(counts=True), particles=100, random_seed=1)
    ends = replayed(learner, rows, y)[1:, 0]
    assert (ends == np.abs(ends.round())).all()
    missed = misses(ends, y[1:])
    assert missed.mean() == pytest.approx(0.1, abs=0.03)
    assert missed[x["x"][1:] > 1].mean() < 0.25


def test_a_stated_range_holds_the_interval():
    learner = pb.OnlineGradientDescent(loss=pb.losses.Squared(-1, 2))
    assert learner.predict_interval({"x": 1.0}) == (-1, 2)


def test_memory_does_not_grow():
    y = np.tile(NOISE, 10)
    few, many = (Calibration().after(0 * own, own) for own in (NOISE, y))
    assert (len(few.scores), len(few.errors)) == (len(many.scores), len(many.errors))


def test_a_refused_batch_leaves_no_trace():
    x, rows, y = line(50)
    learner = descent()
    learner.learn_many(x, y)
    before = learner.predict_interval(rows[0])
    with pytest.raises(pb.PacBayesError):
        learner.learn_many(x, np.append(y[1:], np.nan))
    assert learner.predict_interval(rows[0]) == before


def test_labels_and_impossible_shares_are_refused():
    with pytest.raises(pb.PacBayesError, match="label, which has no interval"):
        pb.OnlineGradientDescent(loss=pb.losses.ZeroOne()).predict_interval({"x": 1.0})
    for prob in (0, 1, 90, math.nan, "0.9"):
        with pytest.raises(pb.PacBayesError, match="prob must be"):
            descent().predict_interval({"x": 1.0}, prob)


def test_river_completes_the_row():
    pytest.importorskip("river")
    wrapped = pb.to_river(descent())
    replayed(wrapped, *line(30)[1:])
    assert wrapped.predict_interval({}, 0.5) == wrapped.learner.predict_interval({"x": 0.0}, 0.5)
    assert wrapped.clone().predict_interval({}) == (-math.inf, math.inf)
