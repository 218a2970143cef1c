"""Three small classes: `pb.bma` beside `pm.sample_smc`, 4 × 1,000 draws each.

Each contender runs in a process of its own, first with an empty compile cache and then with the
cache that it left. Imports are timed too.
"""

import json
import os
import subprocess
import sys
import tempfile
import time

START = time.perf_counter()

import numpy as np  # noqa: E402
import pymc as pm  # noqa: E402
from common import QUIET, report, timed  # noqa: E402
from scipy import special, stats  # noqa: E402

RNG = np.random.default_rng(11)
X = RNG.normal(size=100)
Y = 1 + 2 * X + 0.2 * X**2 + RNG.standard_t(8, 100)
KINDS = {"linear": (2, None), "quadratic": (3, None), "student": (2, 4)}


def build(terms: int, nu: int | None) -> pm.Model:
    with pm.Model() as model:
        mu = pm.Data("x", np.vander(X, terms)) @ pm.Normal("beta", 0, 3, shape=terms)
        sigma = pm.HalfNormal("sigma", 2)
        if nu:
            pm.StudentT("y", nu=nu, mu=mu, sigma=sigma, observed=Y)
        else:
            pm.Normal("y", mu, sigma, observed=Y)
    return model


def reference(terms: int, nu: int | None) -> float:
    """Return ln Z by plain importance sampling in SciPy, good to about 0.002."""
    design = np.vander(X, terms)
    centre = [*np.linalg.lstsq(design, Y)[0], 0.0]
    proposal = stats.multivariate_t(centre, 0.015 * np.eye(terms + 1), df=6, seed=0)
    theta = proposal.rvs(400_000)
    beta, sigma = theta[:, :-1], np.exp(theta[:, -1:])
    noise = stats.t(nu) if nu else stats.norm()
    log_weights = (
        (noise.logpdf((Y - beta @ design.T) / sigma) - np.log(sigma)).sum(axis=1)
        + stats.norm.logpdf(beta, 0, 3).sum(axis=1)
        + (stats.halfnorm.logpdf(sigma, 0, 2) + np.log(sigma))[:, 0]
        - proposal.logpdf(theta)
    )
    return float(special.logsumexp(log_weights) - np.log(len(theta)))


def ours(classes: dict[str, pm.Model], seed: int) -> list[float]:
    import pacbayes_pymc as pb

    return pb.bma(classes, random_seed=seed, **QUIET).log_normalizer.tolist()


def peer(classes: dict[str, pm.Model], seed: int) -> list[float]:
    found = []
    for model in classes.values():
        trace = pm.sample_smc(
            1000, chains=4, model=model, random_seed=seed, compute_convergence_checks=False, **QUIET
        )
        steps = trace.sample_stats["log_marginal_likelihood"].to_numpy().ravel()
        values = np.concatenate([np.atleast_1d(np.array(step, dtype=float)) for step in steps])
        found.append(float(special.logsumexp(values[np.isfinite(values)]) - np.log(4)))
    return found


def contend(name: str) -> None:
    run = {"ours": ours, "peer": peer}[name]
    classes = {kind: build(*options) for kind, options in KINDS.items()}
    values = [run(classes, 0)]
    first = time.perf_counter() - START
    again, _ = timed(lambda: values.append(run(classes, len(values))), 3)
    print(json.dumps({"first": first, "again": again, "values": values}))


def main() -> None:
    exact, results = [reference(*options) for options in KINDS.values()], {}
    for name in ("ours", "peer"):
        with tempfile.TemporaryDirectory() as cache:
            flags = {"PYTENSOR_FLAGS": f"base_compiledir={cache}", "NUMBA_CACHE_DIR": cache}
            for state in ("cold", "warm"):
                command = [sys.executable, __file__, name]
                done = subprocess.run(
                    command, env=os.environ | flags, capture_output=True, check=True
                )
                results[name, state] = json.loads(done.stdout.splitlines()[-1])
                report(f"{name}, first call, {state} cache, seconds", results[name, state]["first"])
        report(f"{name}, repeated call, seconds", results[name, "warm"]["again"])
        errors = np.array(results[name, "warm"]["values"]) - exact
        report(f"{name}, root mean squared error of ln Z", np.sqrt(np.mean(errors**2)))
    for state, call, least in [("warm", "again", 25), ("cold", "first", 1), ("warm", "first", 1)]:
        ratio = results["peer", state][call] / results["ours", state][call]
        report(f"speed-up, {call}, {state} cache", ratio, least=least)


if __name__ == "__main__":
    contend(sys.argv[1]) if sys.argv[1:] in (["ours"], ["peer"]) else main()
