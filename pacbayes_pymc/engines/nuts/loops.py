"""A frame's map and its gradient, compiled, since they surround every call of a density."""

import numpy as np

from pacbayes_pymc.core.compiling import compiled


@compiled
def colour(
    white: np.ndarray, normal: tuple, hierarchy: tuple
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each point's θ and the hierarchy's log volume; and for `pull`, its v and scales."""
    mean, unit, directions, growths = normal
    leaders, _, _, means, log_scales, farthest = hierarchy
    size, columns = white.shape
    theta = np.empty((size, columns))
    log_volumes = np.zeros(size)
    kept = np.zeros((size, 2, columns))
    for i in range(size):
        inner = kept[i, 0]
        scales = kept[i, 1]
        _stretch(white[i], directions, growths, inner)
        for j in range(columns):
            inner[j] = mean[j] + unit[j] * inner[j]
            theta[i, j] = means[0, j]
        for k in range(len(leaders)):
            lead = min(max(_lead(inner, hierarchy, k), -farthest), farthest)
            for j in range(columns):
                theta[i, j] += lead * means[k + 1, j]
                scales[j] += lead * log_scales[k, j]
        for j in range(columns):
            log_volumes[i] += scales[j]
            scales[j] = np.exp(scales[j]) if len(leaders) else 1.0
            theta[i, j] += scales[j] * inner[j]
    return theta, log_volumes, kept


@compiled
def pull(forces: np.ndarray, kept: np.ndarray, normal: tuple, hierarchy: tuple) -> np.ndarray:
    """Turn the gradients of a log density of θ into those of the white points' log density."""
    _, unit, directions, growths = normal
    leaders, _, whitening, means, log_scales, farthest = hierarchy
    size, columns = forces.shape
    pulled = np.empty((size, columns))
    on_inner = np.empty(columns)
    for i in range(size):
        force = forces[i]
        inner = kept[i, 0]
        scales = kept[i, 1]
        for j in range(columns):
            on_inner[j] = force[j] * scales[j]
        for k in range(len(leaders)):
            if abs(_lead(inner, hierarchy, k)) >= farthest:
                continue
            on_lead = 0.0
            for j in range(columns):
                on_lead += force[j] * means[k + 1, j]
                on_lead += (1 + force[j] * scales[j] * inner[j]) * log_scales[k, j]
            for place in range(len(leaders)):
                on_inner[leaders[place]] += whitening[place, k] * on_lead
        for j in range(columns):
            on_inner[j] *= unit[j]
        _stretch(on_inner, directions, growths, pulled[i])
    return pulled


@compiled
def _stretch(
    vector: np.ndarray, directions: np.ndarray, growths: np.ndarray, result: np.ndarray
) -> None:
    """Lengthen a vector along orthonormal directions, each by the factor 1 + its growth."""
    for j in range(len(vector)):
        result[j] = vector[j]
    for k in range(len(growths)):
        along = 0.0
        for j in range(len(vector)):
            along += directions[k, j] * vector[j]
        along *= growths[k]
        for j in range(len(vector)):
            result[j] += along * directions[k, j]


@compiled
def _lead(inner: np.ndarray, hierarchy: tuple, k: int) -> float:
    leaders, centre, whitening = hierarchy[:3]
    total = 0.0
    for place in range(len(leaders)):
        total += (inner[leaders[place]] - centre[place]) * whitening[place, k]
    return total
