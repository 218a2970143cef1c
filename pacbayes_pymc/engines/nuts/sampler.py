"""nutpie's NUTS on a density of ours. Its draws guide the frozen runs, and are never certified."""

import time
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pacbayes_pymc.core.threads import cores
from pacbayes_pymc.engines.problem import Density

CHAINS = 4
# Trajectories of more than 2⁷ steps mean poor coordinates, which a preconditioner mends.
_DEEPEST = 7
# In seconds. Around a quicker gradient, threads only wait for Python's lock.
_SLOW_GRADIENT = 4e-5
_TIMED_CALLS = 5
_FLAT = 1e-30


@dataclass(frozen=True)
class Effort:
    """How long each chain tunes, for what acceptance rate, and how many draws it then makes."""

    tune: int
    acceptance: float
    draws: int


# Enough to fit a preconditioner to, and to choose a rate by. With that of a nearby posterior there
# is little left to tune, and the draws are nearly independent.
FROM_AFAR = Effort(tune=200, acceptance=0.8, draws=250)
AGAIN = Effort(tune=100, acceptance=0.85, draws=250)
NEARBY = Effort(tune=50, acceptance=0.8, draws=150)


@dataclass(frozen=True, eq=False)
class NutsChains:
    """Chains × draws × columns of positions, and the shares of troubled draws.

    A draw is `cut_short` if its trajectory reached the limit on its length.
    """

    positions: np.ndarray
    diverged: float = 0.0
    cut_short: float = 0.0


def is_slow(density: Density, point: np.ndarray) -> bool:
    """Whether threads would pay. The clock may decide this, as no result depends on it."""
    seconds = []
    for _ in range(_TIMED_CALLS):
        start = time.perf_counter()
        density(point)
        seconds.append(time.perf_counter() - start)
    return min(seconds) > _SLOW_GRADIENT


def run(
    density: Density, starts: np.ndarray, effort: Effort, rng: np.random.Generator
) -> NutsChains:
    """Run one chain from each of the `starts`."""
    launches = [partial(_launch, density, x, effort, int(rng.integers(2**63))) for x in starts]
    at_once = cores() if is_slow(density, starts[0]) else 1
    samplers: list[Any] = []
    traces: list[Any] = []
    try:
        while len(traces) < len(launches):
            samplers += [launch() for launch in launches[len(samplers) : len(traces) + at_once]]
            traces.append(samplers[len(traces)].wait())
    except KeyboardInterrupt:
        for sampler in samplers[len(traces) :]:
            sampler.cancel()
        raise
    return NutsChains(
        np.concatenate([trace.posterior["position"] for trace in traces]),
        float(np.mean([trace.sample_stats["diverging"] for trace in traces])),
        float(np.mean([trace.sample_stats["maxdepth_reached"] for trace in traces])),
    )


def _launch(density: Density, start: np.ndarray, effort: Effort, seed: int) -> Any:
    """Start a chain in the background. nutpie could not tell several which start is whose."""
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    def sloping(point: np.ndarray) -> tuple[float, np.ndarray]:
        """nutpie refuses a zero in a gradient, and takes its first scales from the start's."""
        value, force = density(point)
        if force.all():
            return value, force
        return value, np.where(force == 0, 1.0 if (point == start).all() else _FLAT, force)

    model = from_pyfunc(
        len(start),
        lambda: sloping,
        lambda *_: lambda position: {"position": position.copy()},
        [np.dtype(float)],
        [start.shape],
        ["position"],
        make_initial_point_fn=lambda _: start.copy(),
    )
    return nutpie.sample(
        model,
        draws=effort.draws,
        tune=effort.tune,
        chains=1,
        seed=seed,
        save_warmup=False,
        progress_bar=False,
        blocking=False,  # a blocking call swallows Ctrl-C, and returns the draws that it has
        maxdepth=_DEEPEST,
        target_accept=effort.acceptance,
    )
