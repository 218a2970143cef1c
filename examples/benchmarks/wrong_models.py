"""Subsets when every model is wrong: noise that is not constant, and outliers."""

import warnings

import numpy as np
from common import EXAMPLE_1, QUIET, frame, linear_truth, report

import pacbayes_pymc as pb

# With 50 rows a formula can fit the first example exactly, and says so each time.
warnings.filterwarnings("ignore", "The fit is exact")


def inliers(rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Grünwald and van Ommen's example: half of the rows are exactly zero."""
    hard = rng.random((n, 1)) < 0.5
    x = rng.standard_normal((n, 50)) * hard
    truth = 0.1 * x[:, :4].sum(axis=1)
    return x, truth, truth + hard[:, 0] * rng.normal(0, np.sqrt(1 / 20), n)


for n in (50, 100, 200):
    errors = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        (x, _, y), (new, truth, _) = inliers(rng, n), inliers(rng, 2000)
        nested = pb.Subsets("y ~ .", candidates="nested")
        fits = [m(nested, frame(x, y), random_seed=seed, **QUIET) for m in (pb.fit, pb.bma)]
        errors.append([np.mean((f.predict(frame(new), None)["mean"] - truth) ** 2) for f in fits])
    tempered, classical = np.mean(errors, axis=0)
    report(
        f"inliers, {n} rows: fit {tempered:.4f} over bma {classical:.4f}",
        tempered / classical,
        most=0.5,
    )

n, d, leading = EXAMPLE_1[1]
for share, most in [(0.0, None), (0.1, 0.2)]:
    errors = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        x, new = rng.standard_normal((n, d)), rng.standard_normal((1000, d))
        y, truth = linear_truth(leading)(x) + rng.standard_normal(n), linear_truth(leading)(new)
        y[: int(share * n)] += rng.normal(0, 20, int(share * n))
        fits = [m("y ~ .", frame(x, y), random_seed=seed, **QUIET) for m in (pb.rbm, pb.bma)]
        errors.append([np.mean((f.predict(frame(new), None)["mean"] - truth) ** 2) for f in fits])
    robust, classical = np.mean(errors, axis=0)
    report(
        f"{share:.0%} outliers: rbm {robust:.3f} over bma {classical:.3f}",
        robust / classical,
        most=most,
    )
