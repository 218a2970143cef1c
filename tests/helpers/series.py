"""Simulated series, with the truth about each row given the ones before it."""

import numpy as np
import pandas as pd

import pacbayes_pymc as pb


def autoregression(n, phi, rng, level=0.0):
    """The noise has a standard deviation of 1, and `truth` is the conditional mean."""
    noise = rng.normal(size=n + 1)
    y = np.empty(n + 1)
    y[0] = noise[0] / np.sqrt(1 - phi**2) if phi < 1 else 0.0
    for t in range(n):
        y[t + 1] = phi * y[t] + noise[t + 1]
    table = {"t": np.arange(n), "y": y[1:] + level, "previous": y[:-1] + level}
    return pd.DataFrame(table).assign(truth=phi * y[:-1] + level)


def seasonal(n, seed=0):
    rng = np.random.default_rng(seed)
    t = np.arange(n)
    y = 20 + 0.1 * t + np.array([2, 0, -3, 1])[t % 4] + rng.normal(size=n)
    return pd.DataFrame({"t": t, "quarter": t % 4, "x": rng.normal(size=n), "y": y})


def panel(units, steps, seed=0):
    parts = [
        autoregression(steps, 0.6, np.random.default_rng([seed, unit])).assign(unit=f"u{unit}")
        for unit in range(units)
    ]
    return pd.concat(parts, ignore_index=True)


def least_squares(formula, *terms):
    """One model under priors so flat that its mean is that of least squares."""
    return pb.Subsets(formula, coefficient_prior="g", g=1e8, always=list(terms))
