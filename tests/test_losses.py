import numpy as np
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pacbayes_pymc as pb
from pacbayes_pymc.losses import (
    BoundedLog,
    Brier,
    ClippedAbsolute,
    ClippedSquared,
    Custom,
    Hinge,
    Squared,
    ZeroOne,
)

FOR_NUMBERS = [ClippedSquared(2), ClippedAbsolute(2), Squared(-3, 3)]
FOR_LABELS = [ZeroOne(), Brier(), Hinge(), BoundedLog()]


def random_case(loss, rng, labels=3):
    if loss in FOR_NUMBERS:
        return rng.normal(0, 1.2, (2, 300)), rng.uniform(-3, 3, 300)
    return rng.dirichlet(np.full(labels, 0.5), (2, 300)), rng.integers(labels, size=300)


def test_values_by_hand():
    assert ClippedSquared(2)([1, 9], [0, 0]).tolist() == [0.25, 1]
    assert ClippedAbsolute(2)([1, 9], [0, 0]).tolist() == [0.5, 1]
    assert Squared(0, 4)([1, 9], [0, 2]).tolist() == [1 / 16, 1 / 4]
    assert ZeroOne()([0.9, 0.2], [1, 1]).tolist() == [0, 1]
    assert Brier()([[0.5, 0.5, 0]], [2]).tolist() == [0.75]
    assert Hinge()([1 / (1 + np.exp(-0.25))], [1]) == pytest.approx(0.75)
    assert BoundedLog()([0, 1], [1, 1]) == pytest.approx([1, 0])
    assert Custom(lambda p, y: abs(p - y), 4)([1], [0]) == 0.25


@pytest.mark.parametrize("loss", FOR_NUMBERS + FOR_LABELS, ids=repr)
@given(seed=st.integers(0, 1000))
def test_range_and_claimed_convexity(loss, seed):
    (a, b), y = random_case(loss, np.random.default_rng(seed))
    assert 0 <= loss(a, y).min() <= loss(a, y).max() <= 1
    middle = loss((loss._restrict(a) + loss._restrict(b)) / 2, y)
    assert (middle <= (loss(a, y) + loss(b, y)) / 2 + 1e-12).all() == loss.convex


@pytest.mark.parametrize("loss", FOR_LABELS, ids=repr)
def test_two_labels_may_be_one_probability(loss):
    (p, _), y = random_case(loss, np.random.default_rng(0), labels=2)
    np.testing.assert_allclose(loss(p[:, 1], y), loss(p, y), atol=1e-9)


@pytest.mark.parametrize("loss", FOR_NUMBERS + FOR_LABELS, ids=repr)
def test_graph_agrees_with_numpy(loss):
    (p, _), y = random_case(loss, np.random.default_rng(0))
    graph = loss._formula(pt, pt.as_tensor(p), pt.as_tensor(y))
    np.testing.assert_allclose(graph.eval(mode="FAST_COMPILE"), loss(p, y), atol=1e-7)


@given(st.floats(1e-6, 1e6))
def test_scale_grid_follows_powers_of_ten(scale):
    chosen = ClippedSquared()._near(scale)
    assert abs(np.log10(chosen.scale / scale)) <= 1 / 16 + 1e-9
    assert ClippedSquared()._near(chosen.scale * 1000).scale == pytest.approx(chosen.scale * 1000)
    assert chosen._price == pytest.approx(np.log(257))


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: ClippedSquared(0), "scale"),
        (lambda: ClippedSquared("big"), "scale"),
        (lambda: ClippedSquared()([1], [1]), "no scale yet"),
        (lambda: Squared(1, 1), "high"),
        (lambda: Squared(0, 1)([0], [2]), "outside the range"),
        (lambda: Custom(lambda p, y: p - y, 1)([5], [0]), "outside its stated range"),
        (lambda: Custom(lambda p, y: 0.5, 1)([5, 1], [0, 1]), "one loss for each"),
    ],
)
def test_bad_losses(action, message):
    with pytest.raises(pb.PacBayesError, match=message):
        action()
