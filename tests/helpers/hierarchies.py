"""A normal hierarchy, and its ln Z by quadrature."""

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special, stats

CENTRE_SD = 3.0


def grouped(groups, each=4, spread=0.7, seed=0):
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(groups), each)
    y = 1 + rng.normal(0, spread, groups)[group] + rng.normal(size=len(group))
    return pd.DataFrame({"group": group, "y": y})


def hierarchy(table, centred):
    with pm.Model(coords={"place": [f"p{k}" for k in range(table.group.max() + 1)]}) as model:
        group = pm.Data("group", table.group)
        centre = pm.Normal("centre", 0, CENTRE_SD)
        spread = pm.HalfNormal("spread", 1)
        if centred:
            effect = pm.Normal("effect", centre, spread, dims="place")
        else:
            effect = centre + spread * pm.Normal("z", dims="place")
        pm.Normal(
            "y", effect[group], pm.HalfNormal("sigma", 2), observed=table.y, shape=group.shape
        )
    return model


def by_quadrature(table, rate=1.0):
    """Return ln Z and the mean of the spread. The effects and the centre integrate exactly."""
    means = table.groupby("group").y.mean().to_numpy()
    groups = len(means)
    each = len(table) // groups
    within = np.square(table.y - means[table.group]).sum()
    step = 0.002
    spread = np.arange(step / 2, 2, step)[:, None]
    sigma = np.arange(0.5, 2, step)
    variance = spread**2 + sigma**2 / (rate * each)
    shared = variance + groups * CENTRE_SD**2
    log_terms = (
        -rate * (len(table) * np.log(2 * np.pi * sigma**2) + within / sigma**2) / 2
        + groups / 2 * np.log(sigma**2 / (rate * each))
        - ((groups - 1) * np.log(variance) + np.log(shared)) / 2
        - (groups * means.var() / variance + groups * means.mean() ** 2 / shared) / 2
        + stats.halfnorm.logpdf(spread, 0, 1)
        + stats.halfnorm.logpdf(sigma, 0, 2)
    )
    log_normalizer = special.logsumexp(log_terms) + 2 * np.log(step)
    return log_normalizer, (special.softmax(log_terms) * spread).sum()


def clusters(groups, each, predictors=1, seed=0, first=0):
    """Groups with effects and predictors of their own, of which only `x0` matters."""
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(groups), each)
    x = rng.normal(size=(groups, predictors))[group]
    w, noise = rng.normal(size=(2, len(group)))
    y = x[:, :1].sum(axis=1) + w / 2 + rng.normal(size=groups)[group] + 0.3 * noise
    return pd.DataFrame(x).add_prefix("x").assign(w=w, y=y, group=first + group)
