"""Past tasks, their traces and their estimates."""

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pacbayes_pymc.core.versions import as_inference_data


def task(beta, n, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, len(beta)))
    return {"x": x, "y": x @ beta + rng.normal(size=n)}


def frame(beta, n, seed):
    data = task(beta, n, seed)
    return pd.DataFrame(data["x"], columns=[f"x{j}" for j in range(len(beta))]).assign(
        y=3 + data["y"]
    )


def trace(coords=None, dims=None, **values):
    arrays = {
        name: (
            (
                "chain",
                "draw",
                *(dims or {}).get(name, [f"{name}_dim_{i}" for i in range(x.ndim - 1)]),
            ),
            x[None],
        )
        for name, x in values.items()
    }
    return as_inference_data({"posterior": xr.Dataset(arrays, coords)})


def prior_draws(model, names, size=2000):
    return pm.draw([model[name] for name in names], size, random_seed=0, mode="FAST_COMPILE")


def estimated(value=0.5, error=0.2):
    with pm.Model() as model:
        effect = pm.Normal("effect", 0, 3)
        pm.Normal("y", effect, pm.Data("error", [error]), observed=pm.Data("seen", [value]))
    return model
