"""What one task says about a model's variables: some draws of each, with their labels."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.core.class_prior import TaskSummary
from pacbayes_pymc.core.trace import Trace
from pacbayes_pymc.engines.densities.normals import Normals

KIND = "PyMC"
# Under this key a summary may hold the level that each factor's contrasts are measured against.
REFERENCES = "reference levels"
MOST_DRAWS = 1000  # of each variable in a summary: enough for a mixture, and small in a file
_DRAWS_OF_NORMALS = 8000
# False in some saved summaries. Fits under those have their draws laid out for other variables: all
# effects by group are learned, and nothing `ordered` or LKJ.
HIERARCHIES = "hierarchies"


def summary_of(
    values: Mapping[str, np.ndarray], dims: Mapping[str, Any], coords: Mapping[str, Any]
) -> TaskSummary:
    """Keep some draws of each variable, as a trace holds them, with their labels."""
    kept = {}
    for name, draws in values.items():
        if draws.dtype.kind == "f":
            places = np.linspace(0, len(draws) - 1, min(len(draws), MOST_DRAWS)).astype(int)
            kept[name] = np.array(draws[places], dtype=float)
    own = {name: tuple(dims.get(name, ())) for name in kept}
    used = {dim for names in own.values() for dim in names}
    return {
        "kind": KIND,
        HIERARCHIES: True,
        "values": kept,
        "dims": own,
        "coords": {d: pd.Index(coords[d]) for d in used if d in coords},
    }


def summary_of_trace(trace: Any, by_row: set[Any]) -> TaskSummary:
    """Summarise ArviZ data, but for the variables along the rows' dims."""
    values = Trace.of(trace).flat
    posterior = trace.posterior
    dims = {own: tuple(map(str, posterior[own].dims[2:])) for own in values}
    coords = {str(dim): labels.to_numpy() for dim, labels in posterior.coords.items()}
    # ArviZ numbers an unlabelled axis itself, and those numbers must not be taken for labels.
    coords = {dim: labels for dim, labels in coords.items() if "_dim_" not in dim}
    values = {own: draws for own, draws in values.items() if not by_row & set(dims[own])}
    return summary_of(values, dims, coords)


def summary_of_normals(name: str, normals: Normals) -> TaskSummary:
    """Describe one number by a mixture, and by draws in case the model transforms it."""
    draws = normals.density.draw(_DRAWS_OF_NORMALS, np.random.default_rng(0))[:, 0]
    own = [normals.weights, normals.means, normals.covariances]
    return summary_of({}, {}, {}) | {"values": {name: draws}, "dims": {name: ()}, "normals": own}


def variables_in(summaries: Iterable[TaskSummary]) -> set[str]:
    """Return the names of the PyMC variables of which these summaries have draws."""
    return {name for summary in summaries for name in summary.get("values", ())}
