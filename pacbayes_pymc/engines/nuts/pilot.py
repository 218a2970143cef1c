"""nutpie's NUTS on a density of ours. Its draws guide the frozen runs, and are never certified."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pacbayes_pymc.core.threads import cores
from pacbayes_pymc.engines.problem import Density

CHAINS = 4
# Enough to fit a frame to, and to choose a rate by.
_DRAWS = 250
# Trajectories of more than 2⁷ steps mean poor coordinates, which a second run in a frame mends.
_DEEPEST = 7
# In seconds. Around a quicker gradient, threads only wait for Python's lock.
_SLOW_GRADIENT = 4e-5
_TIMED_CALLS = 5


@dataclass(frozen=True)
class Effort:
    """How long NUTS tunes, and for what acceptance rate."""

    tune: int
    acceptance: float


FROM_AFAR = Effort(tune=250, acceptance=0.8)
IN_A_FRAME = Effort(tune=100, acceptance=0.85)


@dataclass(frozen=True, eq=False)
class Chains:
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


def run(density: Density, starts: np.ndarray, effort: Effort, rng: np.random.Generator) -> Chains:
    """Run the chains, each from any of the `starts`."""
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    def start(seed: int) -> np.ndarray:
        return starts[np.random.default_rng(seed).integers(len(starts))].copy()

    def recorder(*_: int) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
        return lambda position: {"position": position.copy()}

    columns = starts.shape[1]
    model = from_pyfunc(
        columns,
        lambda: density,
        recorder,
        [np.dtype(float)],
        [(columns,)],
        ["position"],
        make_initial_point_fn=start,
    )
    # A blocking call would swallow Ctrl-C, and return the draws that it has.
    sampler = nutpie.sample(
        model,
        draws=_DRAWS,
        tune=effort.tune,
        chains=CHAINS,
        cores=min(CHAINS, cores()) if is_slow(density, starts[0]) else 1,
        seed=int(rng.integers(2**63)),
        save_warmup=False,
        progress_bar=False,
        blocking=False,
        maxdepth=_DEEPEST,
        target_accept=effort.acceptance,
    )
    try:
        trace = sampler.wait()
    except KeyboardInterrupt:
        sampler.cancel()
        raise
    return Chains(
        trace.posterior["position"].to_numpy(),
        float(trace.sample_stats["diverging"].mean()),
        float(trace.sample_stats["maxdepth_reached"].mean()),
    )
