"""A `scan` takes each step for all particles at once."""

import numpy as np
import pytensor
import pytensor.tensor as pt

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
