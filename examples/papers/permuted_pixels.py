"""The permuted-pixel experiment (Table 7), with dense networks of two architectures.

Each task swaps 200 pairs of pixels. The new tasks' images are never seen by the history.
"""

import argparse
import gzip
import warnings
from pathlib import Path

import numpy as np
import pymc as pm
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

import pacbayes_pymc as pb

DEBIAN = Path("/usr/share/datasets/fashion-mnist")


def read_idx(folder: Path, pattern: str) -> np.ndarray:
    """Read the first IDX file of bytes that matches, zipped or not."""
    path = min(folder.glob(pattern))
    raw = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return np.frombuffer(raw, np.uint8, offset=4 + 4 * raw[3]).reshape(
        np.frombuffer(raw, ">i4", raw[3], 4)
    )


def images(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    if any(folder.glob("train*images*")):
        pixels = read_idx(folder, "train*images*")
        return pixels.reshape(len(pixels), -1) / np.float32(255), read_idx(folder, "train*labels*")
    print(f"There are no IDX files in {folder}, so this uses scikit-learn's small digits.")
    pixels, labels = load_digits(return_X_y=True)
    return pixels / 16, labels


def swaps(pixels: int, rng: np.random.Generator) -> np.ndarray:
    order = np.arange(pixels)
    for pair in rng.integers(pixels, size=(round(200 * pixels / 784), 2)):
        order[pair] = order[pair[::-1]]
    return order


def networks(passes: int, trainings: int, holdout: float) -> dict[str, pb.Estimator]:
    random = {
        "alpha": pm.LogNormal.dist(-5, 1.5),
        "learning_rate_init": pm.LogNormal.dist(-6.5, 0.4),
    }
    return {
        " × ".join(map(str, layers)): pb.Estimator(
            MLPClassifier(layers, max_iter=passes, batch_size=100),
            random,
            trainings=trainings,
            holdout=holdout,
        )
        for layers in [(100,), (100, 50)]
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=DEBIAN, help="a folder of IDX files")
    parser.add_argument(
        "--past", type=int, nargs="+", default=[1, 3, 10], help="numbers of past tasks"
    )
    parser.add_argument("--new", type=int, default=3, help="the number of new tasks")
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    warnings.simplefilter("ignore", ConvergenceWarning)
    x, y = images(arguments.folder)
    old, fresh, test = np.split(rng.permutation(len(y)), [len(y) * 2 // 3, len(y) * 11 // 12])

    def task(rows: np.ndarray, order: np.ndarray) -> dict[str, np.ndarray]:
        return {"x": x[rows][:, order], "y": y[rows]}

    past = [
        task(rng.permutation(old)[:10_000], swaps(x.shape[1], rng))
        for _ in range(max(arguments.past))
    ]
    orders = [swaps(x.shape[1], rng) for _ in range(arguments.new)]
    new = [(task(rng.permutation(fresh)[:2000], order), task(test, order)) for order in orders]
    alone = [
        1
        - MLPClassifier(max_iter=60, batch_size=100, random_state=0)
        .fit(a["x"], a["y"])
        .score(b["x"], b["y"])
        for a, b in new
    ]
    print(f"one network from scratch: error {np.mean(alone):.4f}", flush=True)
    options = {"random_seed": 0, "progressbar": False}
    for count in [0, *arguments.past]:
        prior = (
            pb.learn_prior(networks(12, 1, 0.05), past[:count], splits=3, **options)
            if count
            else None
        )
        found = []
        for train, held_out in new:
            fit = pb.fit(networks(25, 5, 0.15), train, prior=prior, bound="kl", **options)
            found.append(
                (
                    np.mean(fit.predict(held_out)["label"] != held_out["y"]),
                    fit.certificate.risk_bound,
                )
            )
        error, bound = np.mean(found, axis=0)
        print(
            f"{count} past tasks: error {error:.4f}, {error / np.mean(alone):.3f} of that; "
            f"certificate {bound:.3f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
