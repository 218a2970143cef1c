"""The time of `fit.save`, over that of the fit with its certificate, in CPU seconds.

Name some tables to run only those: `-model -wide`.
"""

import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from common import QUIET, frame, report

import pacbayes_pymc as pb


def logistic(rows: int, columns: int) -> tuple[pm.Model, None]:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, columns))
    y = x @ rng.normal(0, 0.5, columns) > rng.logistic(size=rows)
    with pm.Model() as model:
        mean = pm.Normal("a") + pm.Data("x", x) @ pm.Normal("b", shape=columns)
        pm.Bernoulli("y", logit_p=mean, observed=pm.Data("labels", y.astype(int)))
    return model, None


def formula(rows: int, columns: int) -> tuple[str, pd.DataFrame]:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, columns))
    return "y ~ .", frame(x, x[:, :3] @ [1, 2, 0.5] + rng.standard_normal(rows))


def labelled(rows: int, columns: int) -> tuple[str, pd.DataFrame]:
    """With a column of text, and text for an index."""
    text, table = formula(rows, columns)
    table["site"] = np.random.default_rng(1).choice(["north", "south", "west"], rows)
    return text, table.set_axis([f"case {number}" for number in range(rows)])


TABLES = {
    "model": (logistic, 30_000, 5),
    "tall": (formula, 100_000, 10),
    "text": (labelled, 100_000, 10),
    "taller": (formula, 1_000_000, 10),
    "wide": (formula, 200, 2000),
}


def spent(action: Callable[[], Any]) -> tuple[float, Any]:
    start = time.process_time()
    result = action()
    return time.process_time() - start, result


def certified(classes: Any, data: Any, **options: Any) -> pb.Fit:
    fit = pb.fit(classes, data, random_seed=1, **options, **QUIET)
    assert fit.certificate is not None
    return fit


def measure(name: str, path: Path) -> None:
    build, rows, columns = TABLES[name]
    certified(*build(200, 5), draws=20).save(path)  # imports, and loads what is compiled
    given = build(rows, columns)
    fitting, fit = spent(lambda: certified(*given))
    saving = spent(lambda: fit.save(path))[0]
    label = f"{build.__name__}, {rows:,} × {columns:,}"
    report(f"{label}: save ({saving:.2f} s) over fit ({fitting:.1f} s)", saving / fitting, most=0.2)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        for name in [word[1:] for word in sys.argv[1:] if word[1:] in TABLES] or TABLES:
            measure(name, Path(folder) / "fit.nc")
