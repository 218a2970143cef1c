"""The permuted-pixel experiment (Table 7), with two convolutional networks and a dense one.

Each task swaps 200 pairs of pixels. The new tasks' images are never seen by the history.
It needs the extra `torch`.
"""

import argparse
import gzip
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import numpy as np
import pymc as pm
import torch
from sklearn.datasets import load_digits
from skorch import NeuralNetClassifier
from torch import nn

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
    return (pixels / 16).astype(np.float32), labels


def swaps(pixels: int, rng: np.random.Generator) -> np.ndarray:
    order = np.arange(pixels)
    for pair in rng.integers(pixels, size=(round(200 * pixels / 784), 2)):
        order[pair] = order[pair[::-1]]
    return order


def convolutional(side: int, channels: tuple[int, ...]) -> nn.Module:
    """Each convolution halves the image's side."""
    layers: list[nn.Module] = [nn.Unflatten(1, (1, side, side))]
    for before, after in pairwise((1, *channels)):
        layers += [nn.Conv2d(before, after, 5, stride=2, padding=2), nn.ELU()]
        side = (side + 1) // 2
    dense = nn.Linear(channels[-1] * side**2, 50), nn.ELU(), nn.Linear(50, 10)
    return nn.Sequential(*layers, nn.Flatten(), *dense)


def fully_connected(side: int) -> nn.Module:
    return nn.Sequential(nn.Linear(side**2, 100), nn.ReLU(), nn.Linear(100, 10))


def network(module: Callable[..., nn.Module], passes: int, **sizes: object) -> NeuralNetClassifier:
    return NeuralNetClassifier(
        module,
        criterion=nn.CrossEntropyLoss,
        optimizer=torch.optim.Adam,
        lr=0.002,
        max_epochs=passes,
        batch_size=100,
        train_split=None,
        iterator_train__shuffle=True,
        verbose=0,
        **{f"module__{name}": value for name, value in sizes.items()},
    )


def networks(side: int, passes: int, trainings: int, holdout: float) -> dict[str, pb.Estimator]:
    random = {
        "optimizer__weight_decay": pm.LogNormal.dist(-9, 1.5),
        "lr": pm.LogNormal.dist(-6.3, 0.4),
    }
    architectures = {
        "one convolution": network(convolutional, passes, side=side, channels=(8,)),
        "two convolutions": network(convolutional, passes, side=side, channels=(10, 20)),
        "dense": network(fully_connected, passes, side=side),
    }
    return {
        name: pb.Estimator(
            own.set_params(optimizer__weight_decay=0.0),
            random,
            trainings=trainings,
            holdout=holdout,
        )
        for name, own in architectures.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=DEBIAN, help="a folder of IDX files")
    parser.add_argument(
        "--past", type=int, nargs="+", default=[1, 10], help="numbers of past tasks"
    )
    parser.add_argument("--new", type=int, default=5, help="the number of new tasks")
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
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
    side = round(x.shape[1] ** 0.5)
    torch.manual_seed(0)
    alone = []
    for train, held_out in new:
        single = network(convolutional, 25, side=side, channels=(10, 20))
        single.fit(train["x"], train["y"].astype(np.int64))
        alone.append(1 - single.score(held_out["x"], held_out["y"]))
    print(f"one network from scratch: error {np.mean(alone):.4f}", flush=True)
    options = {"random_seed": 0, "progressbar": False}
    for count in [0, *arguments.past]:
        prior = (
            pb.learn_prior(networks(side, 6, 1, 0.05), past[:count], splits=3, **options)
            if count
            else None
        )
        found = []
        for train, held_out in new:
            fit = pb.fit(networks(side, 15, 2, 0.15), train, prior=prior, bound="kl", **options)
            found.append(
                (
                    np.mean(fit.predict(held_out)["label"] != held_out["y"]),
                    fit.certificate.risk_bound,
                )
            )
        error, bound = np.mean(found, axis=0)
        print(
            f"{count} past tasks: error {error:.4f}, {error / np.mean(alone):.3f} of that; "
            f"standard error {np.std(found, axis=0, ddof=1)[0] / len(found) ** 0.5:.4f}; "
            f"certificate {bound:.3f}; weights in the last task {fit.weights.round(2).to_dict()}",
            flush=True,
        )


if __name__ == "__main__":
    main()
