"""Another sampler's draws."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from pacbayes_pymc.errors import PacBayesError


@dataclass(frozen=True, eq=False)
class Trace:
    """Each variable as chains × draws × its own axes.

    Attributes
    ----------
    labels
        For each variable, the labels along each of its own axes.
    diverged
        The share of draws that diverged.
    data
        The observed and the constant data that the sampler saw, as far as the trace has them.
    log_densities
        Chains × draws of the log density that the sampler reported, if it did.
    rate, from_loss
        How the posterior was tempered, if the trace says so, as this package's own do.
    has_predictions
        Whether PyMC 6 may have added predictive draws, with which it overwrites `data`.
    """

    values: dict[str, np.ndarray]
    labels: dict[str, list[np.ndarray]]
    diverged: float
    data: dict[str, np.ndarray]
    log_densities: np.ndarray | None = None
    rate: float | None = None
    from_loss: bool = False
    has_predictions: bool = False

    @classmethod
    def of(cls, idata: Any) -> "Trace":
        """Read ArviZ data."""
        if not hasattr(idata, "posterior") or not idata.posterior.data_vars:
            raise PacBayesError("idata has no posterior. Pass what pm.sample or pm.fit returned.")
        values = {}
        labels = {}
        for name, array in idata.posterior.data_vars.items():
            ordered = array.transpose("chain", "draw", ..., missing_dims="ignore")
            values[name] = ordered.to_numpy()
            labels[name] = [ordered[dim].to_numpy() for dim in ordered.dims[2:]]
        statistics = idata.sample_stats if hasattr(idata, "sample_stats") else {}
        diverged = float(statistics["diverging"].mean()) if "diverging" in statistics else 0.0
        groups = [getattr(idata, name, None) for name in ("observed_data", "constant_data")]
        held = [group.data_vars for group in groups if group is not None]
        data = {name: array.to_numpy() for group in held for name, array in group.items()}
        reported = [statistics[name] for name in ("lp", "logp") if name in statistics]
        facts = idata.posterior.attrs
        rate = facts.get("learning_rate")
        return cls(
            values,
            labels,
            diverged,
            data,
            reported[0].transpose("chain", "draw", ...).to_numpy() if reported else None,
            None if rate is None else float(rate),
            facts.get("tempered") == "loss",
            rate is None and isinstance(idata, xr.DataTree) and "posterior_predictive" in idata,
        )

    @property
    def chains(self) -> int:
        """The number of chains."""
        return len(next(iter(self.values.values())))

    @property
    def flat(self) -> dict[str, np.ndarray]:
        """Each variable with its chains one after the other."""
        return {name: own.reshape(-1, *own.shape[2:]) for name, own in self.values.items()}

    def thinned(self, enough: int) -> "Trace":
        """Keep evenly spaced draws, at least `enough` if there are so many."""
        step = max(1, self.chains * next(iter(self.values.values())).shape[1] // enough)
        return replace(self, values={name: own[:, ::step] for name, own in self.values.items()})
