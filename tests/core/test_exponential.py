import numpy as np

from pacbayes_pymc.core.compiling import compiled
from pacbayes_pymc.core.exponential import exp


@compiled
def each(values):
    return np.array([exp(value) for value in values])


def test_agrees_with_numpy():
    values = np.random.default_rng(0).uniform(-707, 707, 10_000)
    values = np.append(values, values / 700)
    np.testing.assert_allclose(each(values), np.exp(values), rtol=3e-13)
    assert each(np.array([0.0, -np.inf, -800.0, np.nan])).tolist() == [1, 0, 0, 0]
