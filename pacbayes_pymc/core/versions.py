"""Everything that differs between PyMC 5 with ArviZ 0.x and PyMC 6 with ArviZ 1.x."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

# PyMC 6.5's frozen model is a sibling of `pm.Model`.
MODEL_TYPES = (pm.Model, getattr(pm, "FrozenModel", pm.Model))


def inner_graph(op: Any) -> Any:
    """Return the graph inside an `OpFromGraph`, with nodes that can be cloned."""
    return op.fgraph.unfreeze() if hasattr(op.fgraph, "unfreeze") else op.fgraph


def _arviz() -> Any:
    import arviz

    return arviz


def _is_legacy() -> bool:
    return bool(_arviz().__version__.startswith("0."))


def as_inference_data(groups: Mapping[str, xr.Dataset]) -> Any:
    """Bundle groups in the container that the installed ArviZ reads."""
    if _is_legacy():
        return _arviz().InferenceData(**groups)
    return xr.DataTree.from_dict(dict(groups))


def elpd_type() -> type:
    """Return the class of what ``az.loo`` returns."""
    if _is_legacy():
        return _arviz().ELPDData
    from arviz_stats.utils import ELPDDataLOO

    return ELPDDataLOO


def elpd_arguments(**fields: Any) -> dict[str, Any]:
    """Return the arguments of that class, given the fields that it has in ArviZ 1.x."""
    if not _is_legacy():
        return fields
    renamed = {"elpd": "elpd_loo", "p": "p_loo", "elpd_i": "loo_i"}
    return {"data": list(fields.values()), "index": [renamed.get(x, x) for x in fields]}


def _diagnose(name: str, chains: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        data = xr.Dataset({"x": (("chain", "draw", "parameter"), chains)})
        return np.asarray(getattr(_arviz(), name)(data)["x"])


def r_hat(chains: np.ndarray) -> np.ndarray:
    """Return R-hat of chains × draws × parameters."""
    return _diagnose("rhat", chains)


def effective_size(chains: np.ndarray) -> np.ndarray:
    """Return the bulk effective sample size of chains × draws × parameters."""
    return _diagnose("ess", chains)


def smooth_ratios(log_ratios: np.ndarray, exact: bool) -> tuple[np.ndarray, np.ndarray]:
    """Pareto-smooth rows × draws of log importance ratios; return normalised ones, and each k.

    The ratios of an `exact`, finite posterior are only normalised.
    """
    size = log_ratios.shape[1]
    smoothed, shapes = np.full(log_ratios.shape, -np.log(size)), np.zeros(len(log_ratios))
    # With a constant tail there is nothing to smooth, and the Pareto fit would fail.
    varies = np.zeros(len(log_ratios), dtype=bool)
    if size > 25 and not exact:
        place = size - size // 40 - 5
        varies = log_ratios.max(axis=1) > np.partition(log_ratios, place, axis=1)[:, place]
    flat = log_ratios[~varies] - log_ratios[~varies].max(axis=1, keepdims=True)
    smoothed[~varies] = flat - np.log(np.exp(flat).sum(axis=1, keepdims=True))
    if varies.any():
        with np.errstate(all="ignore"):
            if _is_legacy():
                smoothed[varies], shapes[varies] = _arviz().psislw(log_ratios[varies])
            else:
                from arviz_stats.base import array_stats

                # This version takes log-likelihoods, and negates them itself.
                smoothed[varies], shapes[varies] = array_stats.psislw(-log_ratios[varies], axis=-1)
    return smoothed, shapes
