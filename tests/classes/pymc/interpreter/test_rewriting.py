"""The rewrites that save NumPy calls keep every value, also an undefined one."""

import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.graph.traversal import toposort

from pacbayes_pymc.classes.pymc.interpreter.program import Original
from pacbayes_pymc.classes.pymc.interpreter.rewriting import FEWER_CALLS, rewritten

X = pt.vector()
POWER = pt.exp(X)


@pytest.mark.parametrize(
    ("output", "name", "left"),
    [
        (pt.switch(X > 1, pt.softplus(-X), pt.softplus(X)), "Softplus", 1),
        (pt.switch(X > 1, pt.exp(-X), POWER) + POWER, "Exp", 2),
        (pt.le(pt.sigmoid(X), np.ones(1)), "Sigmoid", 0),
        (pt.le(pt.sigmoid(X), np.full(1, 0.9)), "Sigmoid", 1),
    ],
)
def test_fewer_calls(output, name, left):
    (fewer,) = rewritten([output], FEWER_CALLS)
    feed = {X: np.array([-np.inf, -800, -1, 0, 2, 800, np.inf, np.nan])}
    np.testing.assert_array_equal(*Original([fewer, output])(feed))
    ops = [type(getattr(node.op, "scalar_op", None)).__name__ for node in toposort([fewer])]
    assert ops.count(name) == left
