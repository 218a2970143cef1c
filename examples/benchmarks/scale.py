"""Many parameters and many rows, in a regression whose ln Z has a closed form."""

import numpy as np
import pymc as pm
from common import QUIET, peak_gigabytes, report, timed
from scipy import stats

import pacbayes_pymc as pb


def run(n: int, d: int) -> tuple[float, float]:
    """Return the seconds for the weights and the certificate, and the error of ln Z."""
    rng = np.random.default_rng(n + d)
    x = rng.standard_normal((n, d)) + 0.5 * rng.standard_normal((n, 1))
    y = x @ rng.standard_normal(d) + rng.standard_normal(n)
    with pm.Model() as model:
        pm.Normal("y", pm.Data("x", x) @ pm.Normal("beta", shape=d), 1, observed=y)
    precision = np.eye(d) + x.T @ x
    mean = np.linalg.solve(precision, x.T @ y)
    exact = (
        stats.norm.logpdf(y - x @ mean).sum() - (mean @ mean + np.linalg.slogdet(precision)[1]) / 2
    )
    seconds, fit = timed(lambda: pb.bma(model, random_seed=0, **QUIET))
    return seconds + timed(lambda: fit.certificate)[0], abs(fit.log_normalizer["model"] - exact)


seconds, error = run(500, 100)
report("100 parameters, error of ln Z", error, most=0.5)
report("100 parameters, seconds", seconds)
for rows in (10_000, 30_000, 100_000):
    seconds, error = run(rows, 5)
    print(
        f"{rows} rows: {seconds:.1f} s, {1e3 * seconds / rows:.3f} ms a row, ln Z off by "
        f"{error:.3f}"
    )
report("peak memory, GB", peak_gigabytes(), most=2)
