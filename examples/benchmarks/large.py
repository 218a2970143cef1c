"""Large PyMC models: `pb.bma`, `pb.fit` and `pb.certify` beside nutpie, 4 × 1,000 draws each.

Every timed call gets a new model, and so compiles, from caches that a first call has filled. The
models are those of `gallery.py`. Name some to run only those: `-levels -hsgp`.
"""

import sys
import warnings
from collections.abc import Callable
from typing import Any

import arviz as az
import gallery
import numpy as np
import nutpie
import pymc as pm
import xarray as xr
from common import QUIET, peak_gigabytes, report, timed

import pacbayes_pymc as pb

# The most time that `pb.bma` and `pb.fit` with its certificate should take, in nutpie's.
LIMITS = {
    "levels": (1.5, 3),
    "slopes": (1.5, 3),
    "horseshoe": (1.5, 3),
    "hsgp": (1.5, 3),
    "lecturers": (4, None),
    "network": (2, None),
}


def by_nutpie(model: pm.Model, seed: int, draws: int = 1000) -> Any:
    compiled = nutpie.compile_pymc_model(model)
    tune = None if draws == 1000 else draws
    return nutpie.sample(compiled, draws=draws, tune=tune, chains=4, seed=seed, progress_bar=False)


def seconds(name: str, action: Callable[[pm.Model, int], Any]) -> tuple[float, Any]:
    """Return the time for a new model, and the result."""
    model = getattr(gallery, name)()[0]
    return timed(lambda: action(model, 0))


def flat(trace: Any, model: pm.Model) -> np.ndarray:
    arrays = [trace.posterior[rv.name].to_numpy() for rv in model.free_RVs]
    return np.concatenate([x.reshape(*x.shape[:2], -1) for x in arrays], axis=2)


def least_ess(draws: np.ndarray) -> float:
    return float(az.ess(xr.Dataset({"x": (("chain", "draw", "column"), draws)}))["x"].min())


def certified(fit: pb.Fit) -> pb.Fit:
    assert fit.certificate is not None
    return fit


def measure(name: str) -> None:
    most_bma, most_fit = LIMITS[name]
    model = getattr(gallery, name)()[0]
    by_nutpie(model, 0, draws=5)
    if name != "network":
        pb.bma(model, draws=16, chains=1, **QUIET)
    peer, trace = seconds(name, by_nutpie)
    report(f"{name}: nutpie, seconds", peer)
    time, fit = seconds(name, lambda own, seed: pb.bma(own, random_seed=seed, **QUIET))
    report(f"{name}: pb.bma over nutpie", time / peer, most=most_bma)
    report(
        f"{name}: warns that ln Z is unreliable", "ln Z is unreliable" in " ".join(str(fit).split())
    )
    ours = flat(fit.traces["model"], model)
    theirs = flat(trace, model)
    if name != "network":
        report(f"{name}: least ESS over nutpie's", least_ess(ours) / least_ess(theirs), least=0.5)
        gaps = np.abs(ours.mean(axis=(0, 1)) - theirs.mean(axis=(0, 1))) / theirs.std(axis=(0, 1))
        report(f"{name}: largest gap between means, in sd", gaps.max(), most=0.15)
        time, _ = seconds(name, lambda own, seed: pb.certify(trace, own, random_seed=seed, **QUIET))
        report(f"{name}: pb.certify over nutpie", time / peer, most=1)
        time, _ = seconds(
            name, lambda own, seed: certified(pb.certify(trace, own, random_seed=seed, **QUIET))
        )
        report(f"{name}: pb.certify with its certificate over nutpie", time / peer)
    time, fit = seconds(name, lambda own, seed: certified(pb.fit(own, random_seed=seed, **QUIET)))
    report(f"{name}: pb.fit with its certificate over nutpie", time / peer, most=most_fit)
    report(f"{name}: certificate", fit.certificate.risk_bound)
    report(f"{name}: held-out loss", fit.risk(getattr(gallery, name)()[1]))
    report(f"{name}: peak memory so far, GB", peak_gigabytes(), most=3)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in [word[1:] for word in sys.argv[1:] if word[1:] in LIMITS] or LIMITS:
        measure(name)
