"""Example 1, Model 1 (σ = 1) as one Gaussian PyMC regression, with and without outliers."""

import numpy as np
import pymc as pm
from common import EXAMPLE_1, QUIET, linear_truth, report

import pacbayes_pymc as pb

n, d, leading = EXAMPLE_1[1]
truth = linear_truth(leading)
with pm.Model() as model:
    mu = pm.Normal("a", 0, 10) + pm.Data("x", np.zeros((n, d))) @ pm.Normal("b", 0, 10, shape=d)
    pm.Normal("y", mu, pm.HalfNormal("sigma", 10), observed=pm.Data("y_data", np.zeros(n)))

for share, most in [(0.0, 1.5), (0.1, 0.2)]:
    errors = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        x, new = rng.standard_normal((n, d)), rng.standard_normal((300, d))
        y = truth(x) + rng.standard_normal(n)
        y[: int(share * n)] += rng.normal(0, 20, int(share * n))
        fits = [m(model, {"x": x, "y": y}, random_seed=seed, **QUIET) for m in (pb.rbm, pb.bma)]
        errors.append([np.mean((f.predict({"x": new})["mean"] - truth(new)) ** 2) for f in fits])
    robust, classical = np.mean(errors, axis=0)
    print(f"{share:.0%} outliers: error of rbm {robust:.3f}, of bma {classical:.3f}")
    report("  ratio", robust / classical, most=most)
