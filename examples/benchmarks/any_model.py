"""Every model of `gallery.py` in the shared folder: its means beside NUTS's, and its file.

Then the coverage of intervals for counties that the radon model has never seen. Name some models
to run only those: `-survival -votes`.
"""

import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from common import QUIET, report, shared_folder, timed

import pacbayes_pymc as pb

sys.path.append(str(shared_folder()))
import gallery

FOLDS = 5
# Its modes are many, so no run has well-defined means.
WITHOUT_MEANS = ["network"]


def largest_gap(ours: Any, model: pm.Model) -> float:
    theirs = pm.sample(
        2000,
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


def new_counties() -> None:
    """The model of each fold has no place for that fold's counties."""
    homes = pd.concat(gallery.homes())
    folds = np.random.default_rng(0).permutation(homes.county.max() + 1)[homes.county] % FOLDS
    homes["county"] = homes.county.astype(str)
    covered = []
    for fold in range(FOLDS):
        train = homes[folds != fold]
        codes, labels = pd.factorize(train.county)
        with pm.Model(coords={"place": labels}) as model:
            a = pm.Normal(
                "a", pm.Normal("centre", 0, 10), pm.Exponential("spread", 1), dims="place"
            )
            mu = a[pm.Data("county", codes)] + pm.Normal("b", 0, 10) * pm.Data("floor", train.floor)
            pm.Normal("y", mu, pm.Exponential("sigma", 1), observed=train.y, shape=mu.shape)
        test = homes[folds == fold]
        table = pb.fit(model, random_seed=fold, **QUIET).predict(test, new_groups=True)
        covered += list((table.lower <= test.y) & (test.y <= table.upper))
    report("new counties: coverage of 90% intervals", np.mean(covered), least=0.85, most=0.95)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    names = [own.__name__ for own in (*gallery.SMALL, *gallery.OTHER, *gallery.LARGE)]
    for name in [word[1:] for word in sys.argv[1:] if word[1:] in names] or names:
        measure(name)
    new_counties()
