"""Every model of `gallery.py`: its means beside NUTS's, and its file.

Then the coverage of intervals for schools that a hierarchy has never seen. Name some models
to run only those: `-censored -spline`.
"""

import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import gallery
import numpy as np
import pandas as pd
import pymc as pm
from common import QUIET, report, timed

import pacbayes_pymc as pb

FOLDS = 5
# Its modes are many, so no run has well-defined means.
WITHOUT_MEANS = ["network"]


def largest_gap(ours: Any, model: pm.Model) -> float:
    theirs = pm.sample(
        1000,
        chains=4,
        model=model,
        nuts_sampler="nutpie",
        target_accept=0.9,
        **QUIET,
        random_seed=0,
    ).posterior
    gaps = []
    for rv in model.free_RVs:
        own, peer = (trace[rv.name].to_numpy() for trace in (ours, theirs))
        gaps.append(np.abs(own.mean(axis=(0, 1)) - peer.mean(axis=(0, 1))) / peer.std(axis=(0, 1)))
    return max(np.max(own) for own in gaps)


def measure(name: str) -> None:
    model, held_out = getattr(gallery, name)()
    seconds, fit = timed(lambda: pb.bma(model, random_seed=0, **QUIET))
    report(f"{name}: seconds", seconds)
    with tempfile.TemporaryDirectory() as folder:
        fit.save(Path(folder) / "fit.nc")
        again = pb.load(Path(folder) / "fit.nc", model)
    same = str(again) == str(fit)
    if held_out is not None:
        same &= again.risk(held_out) == fit.risk(held_out)
    report(f"{name}: the same after saving and loading", same, least=1)
    if name not in WITHOUT_MEANS:
        gap = largest_gap(fit.traces["model"].posterior, model)
        report(f"{name}: largest gap between means, in sd", gap, most=0.15)


def new_schools() -> None:
    """The model of each fold has no place for that fold's schools."""
    pupils = pd.concat(gallery.pupils())
    folds = np.random.default_rng(0).permutation(pupils.school.max() + 1)[pupils.school] % FOLDS
    pupils["school"] = pupils.school.astype(str)
    covered = []
    for fold in range(FOLDS):
        train = pupils[folds != fold]
        codes, labels = pd.factorize(train.school)
        with pm.Model(coords={"place": labels}) as model:
            a = pm.Normal("a", pm.Normal("centre"), pm.HalfNormal("spread"), dims="place")
            mu = a[pm.Data("school", codes)] + gallery.linear(train, ["reading"])
            pm.Normal("y", mu, pm.HalfNormal("sigma"), observed=train.y, shape=mu.shape)
        test = pupils[folds == fold]
        table = pb.fit(model, random_seed=fold, **QUIET).predict(test, new_groups=True)
        covered += list((table.lower <= test.y) & (test.y <= table.upper))
    report("new schools: coverage of 90% intervals", np.mean(covered), least=0.85, most=0.95)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    names = [own.__name__ for own in (*gallery.SMALL, *gallery.LARGE)]
    for name in [word[1:] for word in sys.argv[1:] if word[1:] in names] or names:
        measure(name)
    new_schools()
