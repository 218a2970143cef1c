"""A `scan` takes each step for all particles at once."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

from pacbayes_pymc.classes.pymc.interpreter.loops import Loop
from pacbayes_pymc.classes.pymc.interpreter.program import Batched


def test_taps_vectors_indices_and_further_outputs():
    rates, x, picks = pt.vector(), pt.matrix(), pt.lvector()

    def step(row, pick, second_last, last, total, rates):
        new = row + rates[pick] * last - rates[0] * second_last
        return new, total + new.sum(), new[pick] ** 2

    starts = [{"initial": pt.ones((2, 3)) * rates[1], "taps": [-2, -1]}, rates[0] * 0, None]
    outputs = pytensor.scan(step, [x, picks], starts, [rates], return_updates=False)
    rng = np.random.default_rng(0)
    theta, feed = rng.random((7, 2)), {x: rng.random((6, 3)), picks: rng.integers(2, size=6)}
    function = Batched([rates], outputs)
    found = function([theta], feed)
    assert function.slowness is None
    for own, *results in zip(theta, *found, strict=True):
        states = [np.full(3, own[1])] * 2
        for row, pick in zip(feed[x], feed[picks], strict=True):
            states.append(row + own[pick] * states[-1] - own[0] * states[-2])
        states = np.array(states[2:])
        expected = states, states.sum(axis=1).cumsum(), states[range(6), feed[picks]] ** 2
        for ours, theirs in zip(results, expected, strict=True):
            np.testing.assert_allclose(ours, theirs)


STEPS = {
    "arithmetic": lambda x, last, a: (x - a[0] * last) / (1 + a[1] ** 2) + abs(last) ** a[0],
    "choices": lambda x, last, a: pt.switch((x > last) & ~(a[0] >= x), pt.clip(x, 0, a[1]), -last),
    "extremes": lambda x, last, a: pt.maximum(pt.log(x), last) + pt.minimum(a[0], pt.sqrt(x)),
    "links": lambda x, last, a: pt.sigmoid(last * a[0]) + pt.softplus(x) * pt.tanh(last - a[1]),
    "functions": lambda x, last, a: pt.sin(last) + pt.cos(x) * pt.expm1(a[0]) + pt.gammaln(a[1]),
    "sums": lambda x, last, a: pt.logsumexp(pt.outer(a, last)[::-1] + x, axis=0),
    "matrices": lambda x, last, a: pt.inc_subtensor((pt.outer(a, a) @ last)[1], x[0]) - last.max(),
    "by numpy": lambda x, last, a: pt.erf(last) + a * x,
}


@pytest.mark.parametrize("name", STEPS)
def test_the_machine_agrees_with_pytensor(name, monkeypatch):
    """With more particles than it takes at once, and with undefined values."""
    a, x = pt.vector(shape=(2,)), pt.matrix(shape=(None, 2))
    output = pytensor.scan(STEPS[name], [x], [a * 0.5], [a], return_updates=False)
    monkeypatch.setattr(Loop, "_by_machine" if name == "by numpy" else "_by_numpy", None)
    rng = np.random.default_rng(0)
    theta, series = rng.random((70, 2)), rng.normal(1, 0.7, (9, 2))
    function = Batched([a], [output])
    (found,) = function([theta], {x: series})
    assert function.slowness is None
    reference = pytensor.function([a, x], output, mode="FAST_COMPILE")
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found, [reference(own, series) for own in theta], rtol=1e-9)
