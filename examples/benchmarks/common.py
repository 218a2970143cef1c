"""What the benchmarks share: timing, reporting and simulated data."""

import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

QUIET = {"progressbar": False}

# Example 1 of Huang, Huang, Li and Li: rows, columns and the leading coefficients.
EXAMPLE_1 = {
    1: (50, 8, [3, 1.5, 0, 0, 2]),
    2: (150, 50, [1, 2, 3, 2, 0.75]),
    3: (50, 50, [1, 1 / 2, 1 / 3, 1 / 4, 1 / 5, 1 / 6]),
}
# Example 2 of the same paper.
CURVED = {
    "m1": lambda x: 1 + np.sin(x[:, 0]) + np.cos(x[:, 1]),
    "m2": lambda x: 1 + np.sin(x[:, 0] + x[:, 1]),
}


def timed(action: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """Return the median seconds of an action, and its last result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = action()
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds)), result


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def report(
    name: str, value: float, *, most: float | None = None, least: float | None = None
) -> None:
    """Print a figure, and how it stands to its target."""
    limits = {"at least": least, "at most": most}
    target = ", ".join(f"{words} {own:g}" for words, own in limits.items() if own is not None)
    met = (least is None or value >= least) and (most is None or value <= most)
    verdict = f"  (target: {target}; {'met' if met else 'MISSED'})" if target else ""
    print(f"{name}: {value:.4g}{verdict}", flush=True)


def correlated_rows(rng: np.random.Generator, n: int, d: int, rho: float) -> np.ndarray:
    lags = np.abs(np.subtract.outer(np.arange(d), np.arange(d)))
    return rng.standard_normal((n, d)) @ np.linalg.cholesky(rho**lags).T


def linear_truth(leading: list[float]) -> Callable[[np.ndarray], np.ndarray]:
    return lambda x: 1 + x[:, : len(leading)] @ leading


def frame(x: np.ndarray, y: np.ndarray | None = None) -> pd.DataFrame:
    table = pd.DataFrame(x, columns=[f"x{j + 1}" for j in range(x.shape[1])])
    return table if y is None else table.assign(y=y)


def r_has(package: str) -> bool:
    """Whether R can load a peer. If not, say that its part is left out."""
    loading = ["Rscript", "-e", f"library({package})"]
    if shutil.which("Rscript") and not subprocess.run(loading, capture_output=True).returncode:
        return True
    print(f"R lacks {package}, so that part is left out.")
    return False


def in_r(code: str, **tables: pd.DataFrame) -> np.ndarray:
    """Run code that has the tables under their names. Return the numbers that it prints."""
    with tempfile.TemporaryDirectory() as folder:
        for name, table in tables.items():
            table.to_csv(Path(folder) / name, index=False)
            code = f"{name} <- read.csv('{name}'); {code}"
        printed = subprocess.check_output(["Rscript", "-e", code], cwd=folder)
    return np.array(printed.split(), dtype=float)


def _named_folder() -> Path:
    given = [word for word in sys.argv[1:] if not word.startswith("-")]
    return Path(given[0]) if given else Path(__file__).resolve().parents[3] / "shared"


def has_shared_folder() -> bool:
    return (_named_folder() / "data").is_dir()


def shared_folder() -> Path:
    """Return the folder with `data/` and `reference/`: the first argument, or `../shared`."""
    if not has_shared_folder():
        print(f"The rest is left out: it needs the public data sets in {_named_folder() / 'data'}.")
        sys.exit()
    return _named_folder()
