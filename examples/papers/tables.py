"""Tables 2 to 6 and Figure 3 of Huang, Huang, Li and Li, Meta-Learning PAC-Bayes Priors in Model
Averaging.

RBM, SBS and HDR minimise McAllester's bound at δ = 0.01. The default `pb.fit` and classical BMA
stand beside them. Each cell is a mean ± its standard error.
"""

import argparse
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from itertools import product
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import pacbayes_pymc as pb
from pacbayes_pymc.comparison.peers import peer_average
from pacbayes_pymc.results.prediction import predict

sys.path.insert(0, str(Path(__file__).parents[1] / "benchmarks"))
from common import CURVED, EXAMPLE_1, correlated_rows, frame, linear_truth

PAPER = {"temper": "loss", "learning_rate": "bound", "bound": "mcallester", "delta": 0.01}
SMALL = {"draws": 250, "chains": 2, "progressbar": False}
PUBLISHED = {"population": False, "base_share": 0}
READINGS = {"HDR": PUBLISHED, "HDR, subsets": PUBLISHED | {"carry": "subsets"}, "fit+history": {}}
BGS = ["WT2", "HT2", "WT9", "HT9", "LG9", "ST18", "HT18"]

Truth = Callable[[np.ndarray], np.ndarray]
Trial = Callable[[int], pd.DataFrame]


def sample(
    rng: np.random.Generator, truth: Truth, n: int, d: int, rho: float, sigma: float
) -> pd.DataFrame:
    x = correlated_rows(rng, n, d, rho)
    return frame(x, truth(x) + sigma * rng.standard_normal(n))


@cache
def history(reading: str, *models: int) -> pb.MixturePrior:
    """Learn from Example 1's data with ρ = 0 and σ = 1, by one of the `READINGS`."""
    rng = np.random.default_rng(10**6)
    tasks = [sample(rng, linear_truth(EXAMPLE_1[m][2]), *EXAMPLE_1[m][:2], 0.0, 1) for m in models]
    return pb.learn_prior("y ~ .", tasks, random_seed=0, progressbar=False, **READINGS[reading])


def scores(train: pd.DataFrame, test: pd.DataFrame, seed: int, **others: pb.Fit) -> pd.DataFrame:
    """Return each method's mean squared prediction error and volatility."""
    options = {"random_seed": seed, **SMALL}
    fits = {"RBM": pb.fit("y ~ .", train, **PAPER, **options), **others}
    fits |= {
        "fit": pb.fit("y ~ .", train, **options),
        "BMA": (bma := pb.bma("y ~ .", train, **options)),
    }
    tables = {name: fit.predict(test) for name, fit in fits.items()}
    # `pb.compare` offers SOIL only under cross-validation, so this reaches inside the package.
    soil = peer_average("soil-bic", bma._average, bma._seed)[0]
    tables["SOIL"] = predict(soil, soil.ensemble.read(test, False), bma.loss, 0.9, bma._seed)
    return pd.DataFrame(
        {
            n: {"MSPE": np.mean((t["mean"] - test["y"]) ** 2), "volatility": t["volatility"].mean()}
            for n, t in tables.items()
        }
    )


def with_batches(truth: Truth, n: int, d: int, rho: float, sigma: float) -> Trial:
    def trial(seed: int) -> pd.DataFrame:
        rng = np.random.default_rng(seed)
        pool, test = sample(rng, truth, 10 * n, d, rho, sigma), sample(rng, truth, 1000, d, rho, 0)
        options = {
            "batch_size": n // 5,
            "strategy": "volatility",
            "random_seed": seed,
            **PAPER,
            **SMALL,
        }
        chosen = pb.sbs(
            "y ~ .", pool.drop(columns="y"), lambda rows: pool["y"][rows.index], **options
        )
        return scores(pool[:n], test, seed, SBS=chosen)

    return trial


def with_history(
    rows: Callable[[np.random.Generator], tuple[pd.DataFrame, pd.DataFrame]], *models: int
) -> Trial:
    def trial(seed: int) -> pd.DataFrame:
        train, test = rows(np.random.default_rng(seed))
        options = {"random_seed": seed, **SMALL}
        fits = {
            name: pb.fit("y ~ .", train, prior=history(name, *models), **(own and PAPER), **options)
            for name, own in READINGS.items()
        }
        return scores(train, test, seed, **fits)

    return trial


def real(path: Path, columns: list[str] | None, response: str, model: int) -> Trial:
    """Columns are matched to the simulated history by position, and standardised to its scale."""
    data = pd.read_csv(path, usecols=columns)[columns or slice(None)]
    x, y = data.drop(columns=response).to_numpy(float), data[response].to_numpy(float)

    def trial(seed: int) -> pd.DataFrame:
        test, train = np.split(np.random.default_rng(seed).permutation(len(y)), [10])
        table = frame(
            (x - x[train].mean(0)) / x[train].std(0), (y - y[train].mean()) / y[train].std()
        )
        return (
            with_history(lambda _: (table.iloc[train], table.iloc[test]), model)(seed)
            * y[train].var()
        )

    return trial


def trials(arguments: argparse.Namespace) -> Iterator[tuple[str, Trial]]:
    if arguments.which in "234":
        n, d, leading = EXAMPLE_1[int(arguments.which) - 1]
        for rho, sigma in product((0.0, 0.9), (1, 5)):
            yield f"ρ = {rho:g}, σ = {sigma}", with_batches(linear_truth(leading), n, d, rho, sigma)
    elif arguments.which == "5":
        for name, truth in CURVED.items():
            yield f"Model {name[1]}", with_batches(truth, 50, 8, 0.0, 1)
    elif arguments.which == "6":
        yield "BGS", real(arguments.bgs, BGS, "HT18", 1)
        yield "Bardet", real(arguments.bardet, None, "TRIM32", 3)
    else:
        truth = linear_truth([1, -1, 0, 0, 0.5])
        for sigma in range(1, 6):

            def rows(
                rng: np.random.Generator, sigma: int = sigma
            ) -> tuple[pd.DataFrame, pd.DataFrame]:
                return sample(rng, truth, 20, 10, 0.0, sigma), sample(rng, truth, 1000, 10, 0.0, 0)

            yield f"σ = {sigma}", with_history(rows, 1, 2, 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", choices=[*"23456", "figure3"])
    parser.add_argument("--repetitions", type=int, default=100)
    parser.add_argument(
        "--quick", dest="repetitions", action="store_const", const=3, help="3 repetitions"
    )
    parser.add_argument("--bgs", type=Path, help="the Berkeley Guidance Study's boys, as CSV")
    parser.add_argument(
        "--bardet", type=Path, help="the Bardet data, as CSV with the column TRIM32"
    )
    parser.add_argument("--output", type=Path, default=Path("figure3.png"))
    arguments, errors = parser.parse_args(), {}
    if arguments.which == "6" and not (arguments.bgs and arguments.bardet):
        parser.error("Table 6 needs --bgs and --bardet.")
    warnings.simplefilter("ignore", pb.PacBayesWarning)  # early batches have very few rows
    for name, trial in trials(arguments):
        table = pd.concat([trial(seed) for seed in range(arguments.repetitions)])
        runs = table.groupby(level=0)
        cells = runs.mean().map("{:.3g}".format) + " ± " + runs.sem().map("{:.2g}".format)
        print(f"{name}, {arguments.repetitions} repetitions\n{cells.to_string()}\n", flush=True)
        gaps = table.loc[["MSPE"]].sub(table.loc[["MSPE"], "RBM"], axis=0)
        print("MSPE less RBM's, paired:", gaps.agg(["mean", "sem"]).map("{:.2g}".format), sep="\n")
        errors[name] = runs.mean().loc["MSPE"]
    if arguments.which == "figure3":
        pd.DataFrame(errors).T.plot(marker="o", logy=True, ylabel="MSPE", figsize=(6.8, 4))
        plt.savefig(arguments.output, dpi=80, bbox_inches="tight")


if __name__ == "__main__":
    main()
