"""Three conjugate classes, a null among them, with their exact marginal likelihoods."""

import numpy as np
import pandas as pd
import pymc as pm

from tests.helpers.models import Exact

NAMES = ["null", "one", "two"]
ROWS = pd.DataFrame(np.random.default_rng(2).normal(size=(30, 3)), columns=["a", "b", "y"])
ROWS["y"] += 0.5 + 0.5 * ROWS["a"]


def nested(slopes):
    with pm.Model() as model:
        mu = pm.Normal("level", 0, 1)
        if slopes:
            slope = pm.Normal("slope", 0, 1, shape=slopes)
            mu += sum(
                slope[k] * pm.Data(x, ROWS[x].to_numpy()) for k, x in enumerate("ab"[:slopes])
            )
        pm.Normal("y", mu, 1, observed=pm.Data("y_data", ROWS["y"].to_numpy()))
    return model


CLASSES = {name: nested(slopes) for slopes, name in enumerate(NAMES)}


def exact_log_normalizers(scale=1.0, rows=ROWS):
    """With this sd for the slopes' prior."""
    x = np.column_stack([np.ones(len(rows)), scale * rows[["a", "b"]]])
    found = [Exact(x[:, : 1 + k], rows["y"].to_numpy()).log_normalizer for k in range(3)]
    return pd.Series(found, NAMES)
