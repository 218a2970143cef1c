"""Slow and literal answers for all-subsets regression."""

from itertools import product

import numpy as np
from scipy import special, stats


def hyperprior(kind, n):
    """Return a fine grid of the slab's variance factor, and its log weights."""
    if kind == "g":
        return np.array([n]), np.zeros(1)
    values = np.exp(np.arange(-20, 22, 0.2))
    density = {
        "independent": stats.halfcauchy.logpdf(np.sqrt(values), scale=0.5) - np.log(4 * values) / 2,
        "hyper-g": np.log(0.5) - 1.5 * np.log1p(values),
        "zellner-siow": stats.invgamma.logpdf(values, 0.5, scale=n / 2),
    }[kind]
    return values, density + np.log(0.2 * values)


def brute_force(blocks, y, kind="independent", rate=1.0, log_prior=None):
    """Treat the tempered likelihood as an n-variate normal; return probabilities, means, ln Z."""
    n, centred, scores, means = len(y), y - y.mean(), [], []
    subsets = np.array(list(product([0, 1], repeat=len(blocks))))
    owners = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
    raw = np.hstack(blocks).astype(float)
    z, (values, log_weights) = stats.zscore(raw), hyperprior(kind, n)
    for subset in subsets:
        x = z[:, subset[owners] == 1]
        shape = np.eye(x.shape[1]) if kind == "independent" else np.linalg.inv(x.T @ x)
        spectrum, basis = np.linalg.eigh(x @ shape @ x.T)
        spectrum = np.where(spectrum > 1e-10, spectrum, 0)
        variances, rotated = 1 / rate + values[:, None] * spectrum, basis.T @ centred
        own = log_weights - np.log(rate * variances).sum(axis=1) / 2
        own = own - (rate * n - 1) / 2 * np.log((rotated**2 / variances).sum(axis=1))
        solved = (values * special.softmax(own)) @ (rotated * (spectrum > 0) / variances)
        mean = np.zeros(len(owners))
        mean[subset[owners] == 1] = shape @ x.T @ basis @ solved
        k, p = subset.sum(), len(blocks)
        prior = special.betaln(k + 1, p - k + 1) if log_prior is None else log_prior(subset)
        scores.append((special.logsumexp(own), prior))
        means.append(mean / raw.std(axis=0))
    evidence, priors = np.array(scores).T
    weights, size = special.softmax(evidence + priors), rate * n
    constant = (
        special.gammaln((size - 1) / 2) - (size - 1) / 2 * np.log(np.pi) - np.log(4 * size) / 2
    )
    constant -= np.log(10 * y.std() * np.log(1e4))
    log_z = special.logsumexp(evidence + priors) - special.logsumexp(priors) + constant
    return weights @ subsets, weights @ means, log_z


def columns(data):
    return [data[[name]].to_numpy() for name in data.columns.drop("y")], data["y"].to_numpy()
