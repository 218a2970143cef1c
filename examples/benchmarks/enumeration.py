"""Subsets beside R's BMS (Debian: r-cran-bms), timed in the same run."""

import subprocess
import sys

import numpy as np
import pandas as pd
from common import QUIET, frame, in_r, peak_gigabytes, r_has, report, shared_folder, timed
from tables import from_r

import pacbayes_pymc as pb

G_PRIOR = pb.Subsets("y ~ .", coefficient_prior="g", model_prior="uniform")


def bms(data: pd.DataFrame, options: str) -> tuple[float, pd.Series]:
    """Return BMS's seconds and inclusion probabilities."""
    found = in_r(
        f"library(BMS); t <- system.time(f <- bms(d, {options}, mprior='uniform', "
        "user.int=FALSE))[3]; cat(t, coef(f, order.by.pip=FALSE)[, 1])",
        d=data[["y", *data.columns.drop("y")]],
    )
    return found[0], pd.Series(found[1:], data.columns.drop("y"))


def simulated(n: int, d: int) -> pd.DataFrame:
    rng = np.random.default_rng(d)
    x = rng.standard_normal((n, d))
    return frame(x, x[:, :5] @ [1, 0.5, 0.3, 0.2, 0.1] + rng.standard_normal(n))


def ours(subsets: pb.Subsets, data: pd.DataFrame, repeats: int) -> tuple[float, pd.Series]:
    return timed(lambda: pb.bma(subsets, data, **QUIET).inclusion, repeats)


crime = from_r("MASS", "UScrime", "y")
crime = np.log(crime.drop(columns="So")).assign(So=crime["So"])
report("first call in this process, seconds", ours(G_PRIOR, crime, 1)[0])
if "--first-call" in sys.argv:
    sys.exit()
print("and in a new process:", end=" ", flush=True)
subprocess.run([sys.executable, __file__, "--first-call"], check=True)

for data, least in [(crime, 25), (simulated(200, 20), 100)] if r_has("BMS") else ():
    seconds, inclusion = ours(G_PRIOR, data, 5)
    theirs, reference = bms(data, "g='UIP', mcmc='enumerate'")
    gap = (inclusion - reference).abs().max()
    print(
        f"{len(inclusion)} predictors: {seconds:.4f} s, BMS {theirs:.2f} s, largest gap {gap:.0e}"
    )
    report("  speed-up", theirs / seconds, least=least)
report("25 predictors, seconds", ours(G_PRIOR, simulated(200, 25), 1)[0], most=10)
report("peak memory, GB", peak_gigabytes(), most=1)

for n in (100_000, 1_000_000):
    data = simulated(n, 20)
    seconds, fit = timed(lambda: pb.fit("y ~ .", data, **QUIET))  # noqa: B023
    certifying = timed(lambda: fit.certificate)[0]  # noqa: B023
    name = f"{n:,} rows: certificate ({certifying:.1f} s) over fit ({seconds:.1f} s)"
    report(name, certifying / seconds, most=2 if n > 100_000 else None)
report("peak memory, GB", peak_gigabytes(), most=2)

SHARED = shared_folder()
growth = pd.read_csv(SHARED / "data" / "growth_fls.csv")
truth = pd.read_csv(SHARED / "reference" / "growth_inclusion.csv", index_col="term")["inclusion"]
subsets = pb.Subsets("y ~ .", coefficient_prior="g", g=41**2, model_prior="uniform")
runs = [ours(subsets, growth, 1) for _ in range(11)][1:]
theirs, inclusion = bms(growth, "g=41^2, burn=0, iter=200000")
seconds = np.median([seconds for seconds, _ in runs])
print(f"growth: {seconds:.2f} s; BMS {theirs:.2f} s, error {(inclusion - truth).abs().max():.3f}")
report(
    "  largest inclusion error, worst of 10",
    max((x - truth).abs().max() for _, x in runs),
    most=0.01,
)
report("  share of BMS's time", seconds / theirs, most=0.1)

bardet = pd.read_csv(SHARED / "data" / "bardet.csv")
seconds = timed(lambda: pb.fit("TRIM32 ~ .", bardet, **QUIET).inclusion, 3)[0]
report(f"Bardet, default fit ({seconds:.1f} s) over BMS's time on growth", seconds / theirs, most=1)
